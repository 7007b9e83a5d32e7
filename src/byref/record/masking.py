"""Takes credentials out of records. No I/O."""

from collections.abc import Callable
from typing import Any

import msgspec

from byref.record.wire import ID_FIELDS, MAX_FEEDBACK, Record
from byref.values.credential_patterns import find, is_secret, is_suspect
from byref.values.credentials import MASK, Masker
from byref.values.jsonform import encodable, map_texts

# These fields hold ids, links and fixed words, which neither masking nor cutting may change.
_KEPT = {*ID_FIELDS.values(), "type", "start_time", "end_time", "parent_run_id", "parent_call_id"}
_KEPT |= {"tool_name", "tool_call_ids", "model_call_id", "tools_from", "sources", "bad_arguments", "sent"}
_KEPT |= {"trace_id", "span_id", "parent_span_id", "inner_span_ids", "status_code", "finish_reason"}
Change = Callable[[str, Any], Any]


def mask_record(record: Record, masker: Masker | None = None, encoded: bytes | None = None) -> Record:
    """The record without credentials: itself if it surely had none, else a copy.

    `masker` knows the secrets of the record's run, and learns those of this record. `encoded` is the
    record's JSON, if the caller has it already.
    """
    masker, encoded = masker or Masker(), encoded or encode(record)
    if not (masker.may_repeat(encoded) or is_suspect(encoded)):
        return record

    def mask(name: str, value: Any) -> Any:
        if name == "tool_definitions" and isinstance(value, str):
            return _masked_definitions(value, masker)
        if type(value) is int and not is_secret(name, value):  # a count, even if it equals someone's PIN
            return value
        return masker.mask({name: value}).popitem()[1]

    known = masker.known
    masked = rewrite(record, mask)
    # An earlier field may repeat a secret that a later one has named.
    if masker.known is not known and masker.may_repeat(encode(masked)):
        masked = rewrite(masked, mask)
    if masked["type"] == "feedback" and isinstance(masked.get("text"), str):
        masked["text"] = masked["text"][:MAX_FEEDBACK]  # a mask can be longer than its secret
    return masked


def _masked_definitions(text: str, masker: Masker) -> str:
    """Tool definitions name parameters such as `password` but give them no values, so names do not count."""
    for start, end, _ in sorted(find(text).by_shape, reverse=True):
        text = text[:start] + MASK + text[end:]
    for secret in masker.known.values():
        text = text if secret.whole_word else secret.masked_in(text)
    return text


def rewrite(record: Record, change: Change) -> Record:
    """A copy with `change(name, value)` applied to all content, and the changed calls marked as such."""
    result = {
        name: value if name in _KEPT or name == "history" else change(name, value)
        for name, value in record.items()
    }
    if result.get("args") != record.get("args"):
        result["args_masked"] = True
    if isinstance(history := record.get("history"), dict) and isinstance(history.get("messages"), list):
        result["history"] = history | {"messages": [_rewrite_message(m, change) for m in history["messages"]]}
    elif history is not None:
        result["history"] = change("history", history)
    return result


def _rewrite_message(message: Any, change: Change) -> Any:
    result = change("message", message)
    if result == message or not isinstance(message, dict):
        return result
    # `native` is the provider's signed copy of the message, and `form` says that the content is the
    # result's exact value. Neither is true of a changed message. A `digest` could confirm a guessed secret.
    extra = result["byref"] if isinstance(result.get("byref"), dict) else {}
    extra = {name: value for name, value in extra.items() if name not in ("native", "form", "digest")}
    if message.get("role") == "tool":
        extra["masked"] = True
    elif isinstance(calls := message.get("tool_calls"), list):
        changed = [old for old, new in zip(calls, result["tool_calls"], strict=True) if old != new]
        ids = [call.get("id") for call in changed if isinstance(call, dict)]
        before = extra["masked"] if isinstance(extra.get("masked"), list) else []
        if ids:
            extra["masked"] = before + [call_id for call_id in ids if call_id not in before]
    result.pop("byref", None)
    return result | {"byref": extra} if extra else result


_encode = msgspec.json.Encoder().encode


def encode(record: Record) -> bytes:
    """A record as JSON."""
    try:
        return _encode(record)
    except UnicodeEncodeError:
        return _encode(map_texts(record, encodable))
