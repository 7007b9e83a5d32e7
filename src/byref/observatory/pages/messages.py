"""Recorded messages made fit to show. Any sender can write a history, so no shape is taken for granted."""

from typing import Any, NamedTuple

from byref.observatory.pages.links import ValueAddress
from byref.record.values import as_text


class ContentPart(NamedTuple):
    text: str  # for an image, its URL
    place: ValueAddress
    is_image: bool = False


class RequestedCall(NamedTuple):
    """A call in an assistant's message."""

    id: str
    name: str
    arguments: ContentPart


class RecordedMessage(NamedTuple):
    role: str
    place: ValueAddress
    pieces: list[ContentPart]
    calls: tuple[RequestedCall, ...] = ()
    answers: str = ""  # the id of the call whose result it is
    is_byrefs: bool = False  # byref said it, in the role of the user

    @property
    def text(self) -> str:
        return "\n".join(piece.text for piece in self.pieces if not piece.is_image)


def field(value: Any, *keys: str) -> Any:
    """What lies under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_or_empty(value: Any) -> str:
    return "" if value is None else as_text(value)


def read_message(message: dict[str, Any], place: ValueAddress) -> RecordedMessage:
    role = text_or_empty(message.get("role"))
    listed = message.get("tool_calls")
    calls = tuple(
        RequestedCall(
            text_or_empty(field(call, "id")),
            text_or_empty(field(call, "function", "name")) or "unknown",
            ContentPart(
                text_or_empty(field(call, "function", "arguments")),
                (*place, "tool_calls", index, "function", "arguments"),
            ),
        )
        for index, call in enumerate(listed if isinstance(listed, list) else ())
    )
    return RecordedMessage(
        "system" if role == "developer" else role if role in ("system", "assistant", "tool") else "user",
        place,
        _pieces(message.get("content"), (*place, "content")),
        calls,
        text_or_empty(message.get("tool_call_id")),
        bool(field(message, "byref", "added")),
    )


def _pieces(content: Any, place: ValueAddress) -> list[ContentPart]:
    if not isinstance(content, list):
        return [ContentPart(text, place)] if (text := text_or_empty(content)) else []
    pieces = []
    for index, block in enumerate(content):
        if isinstance(url := field(block, "image_url", "url"), str):
            pieces.append(ContentPart(url, (*place, index, "image_url", "url"), is_image=True))
        elif isinstance(text := field(block, "text"), str):
            pieces.append(ContentPart(text, (*place, index, "text")))
        else:
            pieces.append(ContentPart(as_text(block), (*place, index)))
    return pieces
