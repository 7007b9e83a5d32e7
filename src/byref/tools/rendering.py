"""Turns a tool's result into what the model is shown."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from msgspec import Struct

from byref.messages import Content, ToolResponse
from byref.values.jsonform import SCALARS, NoJsonForm, encodable, is_a, to_json, to_loose_text, to_text
from byref.values.parts import BINARY
from byref.values.previews import custom_preview, preview
from byref.values.remote import Remote
from byref.values.sizes import estimate, text_size
from byref.values.tables import as_table

INLINE_LIMIT = 8_000  # characters; past this, with references on, the model sees a preview
CUT_LIMIT = 400_000  # with references off, since then the model is the only way to the next tool
CHARACTERS_PER_TOKEN = 4

_WRITE_LIMIT = 40 * CUT_LIMIT  # a value that will be cut is still written out, unless that would take long
_MORE = "[Cut: the tool was stopped here.]"


class Shown(Struct, frozen=True):
    content: Content
    form: str | None = None  # "text" or "json" if the value can be read back from the content
    size: int = 0  # about the bytes that the value holds
    hidden: int = 0  # about the characters that the model was spared


def show(value: Any, inline_limit: int | None) -> Shown:
    """`inline_limit` is None with references off."""
    if isinstance(value, ToolResponse):
        blocks = [
            block | {"text": show(block["text"], inline_limit).content} if block["type"] == "text" else block
            for block in value.content
        ]
        return Shown(blocks, size=estimate(value.content)[0])
    if isinstance(value, Remote):
        return Shown(value.preview, hidden=max(value.characters - len(value.preview), 0))
    kind = type(value)
    try:
        if kind is str:
            text = value
        elif kind is int:
            text = str(value)
        elif kind in SCALARS:
            text = to_json(value)
        elif inline_limit is None:
            text = _all_of(value)
        else:
            text = to_text(value) if text_size(value, 2 * inline_limit) <= 2 * inline_limit else None
    except Exception:  # no JSON form, or a broken one. The tool has run, so this must not fail its call
        text = None
    if text is not None:
        if inline_limit is None:
            return Shown(cut(text, CUT_LIMIT))
        if len(text) <= inline_limit:
            content = encodable(text)
            return Shown(content, _form(value, content), size=len(text))
    size, characters = estimate(value)
    content = encodable(preview(value))
    if inline_limit is None and characters > CUT_LIMIT:
        content += f"\n[Cut: the result has about {characters:,} characters, so only a preview is shown.]"
    return Shown(content, size=size, hidden=max(characters - len(content), 0) if inline_limit else 0)


def _all_of(value: Any) -> str | None:
    """With references off, what a preview leaves out is lost. So write out even what is not JSON."""
    size = text_size(value, _WRITE_LIMIT)
    try:
        return to_text(value) if size <= _WRITE_LIMIT else None
    except NoJsonForm:
        return to_loose_text(value, _in_words) if size <= CUT_LIMIT else None


def _in_words(part: Any) -> Any:
    if custom_preview(part) is None:
        if is_a(part, "numpy", "ndarray"):
            return (part.astype(str) if part.dtype.kind in "mM" else part).tolist()
        if as_table(part) is not None:
            from byref.values.reader import read

            return read(part, limit=_WRITE_LIMIT)
        has_text = any("__str__" in vars(base) for base in type(part).__mro__[:-1])
        if has_text and not isinstance(part, (*BINARY, BaseException)):
            return str(part)
    return preview(part, CUT_LIMIT)


def collect(start: Callable[[], Any]) -> Any:
    """What a generator function yields, as a list. It is stopped once that is too long to show."""
    items = start()
    if not isinstance(items, Iterator | AsyncIterator):  # a decorator has already read it
        return items
    found: list[Any] = []
    room = CUT_LIMIT

    def is_full_with(item: Any) -> bool:
        nonlocal room
        found.append(item)
        room -= text_size(item, room) + 2
        return room < 0

    async def collect_async(items: AsyncIterator[Any]) -> list[Any]:
        async for item in items:
            if is_full_with(item):
                return [*found, _MORE]
        return found

    if isinstance(items, AsyncIterator):
        return collect_async(items)
    for item in items:
        if is_full_with(item):
            return [*found, _MORE]
    return found


def cut(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[:limit]}\n[Cut: only the first {limit:,} of {len(text):,} characters are shown.]"
    return encodable(text)


def _form(value: Any, content: str) -> str | None:
    if type(value) is str:
        return "text" if content == value else None
    if type(value) is float:
        return "json" if value - value == 0 else None
    if type(value) in SCALARS or (type(value) in (dict, list) and json.loads(content) == value):
        return "json"
    return None
