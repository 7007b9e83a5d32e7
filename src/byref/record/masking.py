"""Takes credentials out of records. No I/O."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from byref.record.credentials import Span, find, is_header, is_secret, is_suspect
from byref.record.wire import ID_FIELDS, Record
from byref.values.jsonform import encodable, map_texts, to_json

MASK = "[REDACTED]"
MAX_REMEMBERED = 64


class Masker:
    """Masks values. It remembers the secrets that it met, since errors and replies repeat them unnamed."""

    def __init__(self) -> None:
        self.remembered: dict[str, bytes] = {}  # with a part of each that JSON would not escape
        self._learned = 0

    def record(self, record: Record, encoded: bytes | None = None) -> Record:
        """The record without credentials: itself if it had none, else a copy."""
        encoded = encoded or encode(record)
        if not (self._may_repeat(encoded) or is_suspect(encoded)):
            return record
        learned = self._learned
        masked = rewrite(record, self._field)
        return masked if learned == self._learned else rewrite(masked, self._field)

    def _may_repeat(self, encoded: bytes) -> bool:
        return any(part in encoded for part in list(self.remembered.values()))

    def _field(self, name: str, value: Any) -> Any:
        if name == "tool_definitions" and isinstance(value, str):  # it names parameters, but has no values
            return self._replace(value, find(value).shaped)
        return self._named_value(name, value)

    def _named_value(self, name: Any, value: Any) -> Any:
        if not is_secret(name, value):
            return self.value(value)
        if isinstance(value, str):
            self._remember(value)
        return MASK

    def value(self, value: Any) -> Any:
        """A JSON value without credentials."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            # As in {"name": "API_KEY", "value": ...}.
            label = next((value[key] for key in ("name", "key", "Name", "Key") if key in value), None)
            return {
                self.text(key): self._named_value(label if key in ("value", "Value") else key, item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            if len(value) == 2 and isinstance(value[0], str) and is_header(value[0]):
                return [value[0], self._named_value(*value)]
            return [self.value(item) for item in value]
        return value

    def text(self, text: str) -> str:
        """A text without credentials. JSON stays JSON."""
        if len(text) < 6 or is_image(text):
            return text
        found = find(text)
        if found.shaped or found.names:
            for start in 0, text.find("\n") + 1:  # a result's first line may be its label
                with suppress(ValueError, RecursionError):
                    if _JSON_START.match(text, start):
                        head, rest = text[:start], text[start:]
                        masked = self.value(parsed := json.loads(rest, parse_float=_Decimal))
                        return self._replace(head, find(head).spans()) + (
                            rest if masked == parsed else _as_json(masked)
                        )
        return self._replace(text, found.spans())

    def _replace(self, text: str, spans: list[Span]) -> str:
        parts, reached = [], 0
        for start, end in sorted(spans):
            if start >= reached:
                parts += [text[reached:start], MASK]
                self._remember(text[start:end])
            reached = max(reached, end)
        text = "".join(parts) + text[reached:]
        for secret in list(self.remembered):  # another thread may add one
            text = text.replace(secret, MASK)
        return text

    def learn_from(self, other: "Masker") -> None:
        for secret in list(other.remembered):
            self._remember(secret)

    def _remember(self, secret: str) -> None:
        secret = secret.removeprefix("Bearer ")
        # A short or wordlike one would be found in ordinary text too, and a number would be in JSON.
        if 6 <= len(secret) <= 500 and not _WORDLIKE.fullmatch(secret) and secret not in self.remembered:
            self.remembered[secret] = max(_ESCAPED.split(secret), key=len).encode()
            self._learned += 1
            for oldest in list(self.remembered)[:-MAX_REMEMBERED]:
                self.remembered.pop(oldest, None)


_JSON_START = re.compile(r'\s*[{\["]')
_ESCAPED = re.compile(r'["\\]|[^ -~]')
_WORDLIKE = re.compile(r"[A-Za-z_ ]{0,15}|[\d.]+|.*REDACTED.*")


@dataclass
class _Decimal:
    """A number as it was written: a float would lose digits."""

    text: str


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_json, value)) + "]"
    return value.text if isinstance(value, _Decimal) else to_json(value)


def is_image(text: str) -> bool:
    return text.startswith("data:image/") and " " not in text


def mask_record(record: Record) -> Record:
    """The record without credentials: itself if it had none, else a copy."""
    return Masker().record(record)


# Records

_KEPT = {*ID_FIELDS.values(), "type", "start_time", "end_time", "parent_run_id", "parent_call_id"}
_KEPT |= {"tool_name", "tool_call_ids", "model_call_id", "tools_from", "sources", "bad_arguments"}
_KEPT |= {"trace_id", "parent_span_id"}
Change = Callable[[str, Any], Any]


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
    # The provider's own form of the turn is signed, and `form` would vouch for the content as the value.
    extra = result["byref"] if isinstance(result.get("byref"), dict) else {}
    extra = {name: value for name, value in extra.items() if name not in ("native", "form")}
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
