"""A turn as its provider sent it, kept so that it can be sent back.

The text and the calls already stand in the message, so the native form keeps only their places:

    {"origin": "anthropic@api.anthropic.com", "parts": [
        {"raw": {"type": "thinking", ...}},     what the message has no place for, verbatim
        {"text": 12, "with": {...}},            the next 12 characters of the text, and their other fields
        {"call": true, "with": {...}}]}         the next call

It also has "model", and "thought" if the text began with reasoning between tags. That goes back in front
of the text, but to the same model only.

So nothing is stored twice, and an edit of the text or of a call is what gets sent.
"""

import re

from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.protocols.fields import Fields

PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # a call id that every provider takes
UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="  # Gemini's signature for another model's call

Part = tuple[str | ToolCall | None, Fields]  # text, a call, or None for a part that is all fields


def to_native(origin: str, model: str, parts: list[Part], thought: str = "") -> Fields | None:
    """The native form of a reply's parts, or None if text and calls say it all."""
    # A gateway may pack a signature into an id, and needs that id back as it is.
    if not thought and not any(
        fields or (type(value) is ToolCall and value.id and not PORTABLE_ID.fullmatch(value.id))
        for value, fields in parts
    ):
        return None
    stored: list[Fields] = []
    for value, fields in parts:
        if value is None:
            stored.append({"raw": fields})
        else:
            place: Fields = {"text": len(value)} if isinstance(value, str) else {"call": True}
            stored.append(place | {"with": fields} if fields else place)
    return {"origin": origin, "model": model, "parts": stored} | ({"thought": thought} if thought else {})


def native_of(message: Message, origin: str) -> Fields | None:
    """The message's native form, if it came from `origin`. Nobody else could read its signatures."""
    native = (message.get(EXTRA) or {}).get("native")
    return native if isinstance(native, dict) and native.get("origin") == origin else None


def to_parts(message: Message, calls: list[ToolCall], native: Fields | None) -> list[Part]:
    """The parts to send: the native ones, unless an edit has changed the turn's shape."""
    text = text_of(message.get("content"))
    if native:
        try:
            return _filled(native["parts"], text, calls)
        except (ValueError, KeyError, TypeError):
            pass
    parts: list[Part] = [(text, {})] if text else []
    return parts + [(call, {}) for call in calls]


def with_thought(parts: list[Part], thought: str) -> list[Part]:
    """The parts, with this in front of their text."""
    at = next((at for at, (value, _) in enumerate(parts) if value is not None), len(parts))
    if at < len(parts) and isinstance(text := parts[at][0], str):
        return [*parts[:at], (thought + text, parts[at][1]), *parts[at + 1 :]]
    return [*parts[:at], (thought, {}), *parts[at:]]


def without_text(parts: list[Part], length: int) -> list[Part]:
    """The parts, less this many characters at the start of their text."""
    kept: list[Part] = []
    for value, fields in parts:
        if isinstance(value, str):
            value, length = value[length:], max(length - len(value), 0)
        if value != "" or fields:
            kept.append((value, fields))
    return kept


def _filled(stored: list[Fields], text: str, calls: list[ToolCall]) -> list[Part]:
    lengths = [place["text"] for place in stored if "text" in place]
    if text and len(lengths) == 1:
        lengths = [len(text)]
    if sum(lengths) != len(text) or sum("call" in place for place in stored) != len(calls):
        raise ValueError("the turn was edited")
    parts: list[Part] = []
    next_calls, next_lengths, at = iter(calls), iter(lengths), 0
    for place in stored:
        if "raw" in place:
            parts.append((None, dict(place["raw"])))
        elif "call" in place:
            parts.append((next(next_calls), dict(place.get("with", ()))))
        else:
            start, at = at, at + next(next_lengths)
            parts.append((text[start:at], dict(place.get("with", ()))))
    return parts
