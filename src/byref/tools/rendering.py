"""Turns a tool's result into what the model is shown."""

import contextlib
import json
from typing import Any

from msgspec import Struct, structs

from byref.files import File, file_in
from byref.messages import Block, Content, Exact, ToolResponse
from byref.values.excerpts import excerpt
from byref.values.jsonform import SCALARS, NoJsonForm, encodable, to_json, to_loose_text, to_text
from byref.values.parts import BINARY, as_table
from byref.values.previews import custom_preview, preview, whole_table
from byref.values.sizes import estimate, text_size

INLINE_LIMIT = 8_000  # characters; past this, with references on, the model sees a preview
CUT_LIMIT = 400_000  # with references off, since then the model is the only way to the next tool
CHARACTERS_PER_TOKEN = 4

_WRITE_LIMIT = 40 * CUT_LIMIT  # of a longer value the start says too little, so it gets a preview


class Shown(Struct, frozen=True):
    """What the model is shown of a result, and what that says about the result."""

    content: Content
    exact: Exact | None = None  # set if the value can be read back from the content
    size: int = 0  # about the bytes that the value holds
    hidden: int = 0  # about the characters that the model was spared
    is_preview: bool = False  # It shows less than all of the value.


def show(value: Any, inline_limit: int | None) -> Shown:
    """The value itself if it fits `inline_limit`, else a preview. The limit is None with references off."""
    if isinstance(value, ToolResponse):
        blocks = [_within_limit(block, inline_limit) for block in value.content]
        return Shown(blocks, size=estimate(value.content)[0], is_preview=blocks != value.content)
    if isinstance(value, File):
        return structs.replace(show(ToolResponse(value), inline_limit), size=len(value.data))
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
            if text is None and (start := _start_of(value)) is not None:
                return Shown(start, is_preview=True)
        else:
            text = _inline(value, inline_limit)
    except Exception:  # a class of the user's failed. The tool has run, so this must not fail its call
        text = None
    if text is not None:
        if inline_limit is None:
            return Shown(cut(text, CUT_LIMIT), is_preview=len(text) > CUT_LIMIT)
        if len(text) <= inline_limit:
            content = encodable(text)
            exact = _how_exact(value, content)
            return Shown(content, exact, size=len(text) if exact else estimate(value)[0])
    size, characters = estimate(value)
    content = encodable(preview(value))
    if inline_limit is None and characters > CUT_LIMIT:
        content += f"\n[Cut: the result has about {characters:,} characters, so only a preview is shown.]"
    hidden = max(characters - len(content), 0) if inline_limit else 0
    return Shown(content, size=size, hidden=hidden, is_preview=True)


def _within_limit(block: Block, inline_limit: int | None) -> Block:
    """A text file is cut too, since a request that is too long would end the chat."""
    if block["type"] == "text":
        return block | {"text": show(block["text"], inline_limit).content}
    file = file_in(block)
    if file is None or file.kind != "text" or file.is_link or file.size <= CUT_LIMIT:
        return block
    return File(cut(file.text(), CUT_LIMIT).encode(), name=file.name, media_type=file.media_type).to_block()


def _inline(value: Any, limit: int) -> str | None:
    """The whole value as text, or None if it is plainly too long or has no text."""
    if as_table(value, 0) is not None:
        return None if custom_preview(value) is not None else whole_table(value, limit)
    if text_size(value, 2 * limit) > 2 * limit:
        return None
    try:
        return to_text(value)
    except NoJsonForm:
        if type(value) not in (dict, list, tuple):
            return None
    # A table or an object among the data is described in its place, so that it costs none of the rest.
    return to_loose_text(value, lambda part: f"<{whole_table(part, limit) or preview(part)}>", _registered)


def _registered(part: Any) -> str | None:
    text = custom_preview(part)
    return None if text is None else f"<{text}>"


def _start_of(value: Any) -> str | None:
    """The start of a long container, without writing the rest. None for a table or a very long value."""
    characters = estimate(value)[1]
    if characters > _WRITE_LIMIT or as_table(value, 0) is not None:
        return None
    start = excerpt(value, CUT_LIMIT + 1)
    if len(start) <= CUT_LIMIT:  # its length lies in tables, which an excerpt only names
        return None
    total = f"about {max(characters, 2 * CUT_LIMIT):,}"
    return encodable(f"{start[:-1]}\n[Cut: only the first {CUT_LIMIT:,} of {total} characters are shown.]")


def _all_of(value: Any) -> str | None:
    """With references off, what a preview leaves out is lost. So write out even what is not JSON."""
    if text_size(value, 2 * CUT_LIMIT) > 2 * CUT_LIMIT:
        return None
    try:
        return to_text(value)
    except NoJsonForm:
        return to_loose_text(value, _in_words)


def _in_words(part: Any) -> Any:
    if custom_preview(part) is None:
        if (table := as_table(part, 0)) is not None:
            is_array = not table.is_frame and not table.is_series
            return table.items() if is_array else whole_table(part, _WRITE_LIMIT) or preview(part, CUT_LIMIT)
        has_text = any("__str__" in vars(base) for base in type(part).__mro__[:-1])
        if has_text and not isinstance(part, (*BINARY, BaseException)):
            with contextlib.suppress(Exception):
                return str(part)
    return preview(part, CUT_LIMIT)


def cut(text: str, limit: int) -> str:
    """The text, or its first `limit` characters with a note that says so."""
    if len(text) > limit:
        text = f"{text[:limit]}\n[Cut: only the first {limit:,} of {len(text):,} characters are shown.]"
    return encodable(text)


def _how_exact(value: Any, content: str) -> Exact | None:
    if type(value) is str:
        return "text" if content == value else None
    if type(value) is float:
        return "json" if value - value == 0 else None
    if type(value) in SCALARS:
        return "json"
    with contextlib.suppress(Exception):  # an array among the data has no plain answer to `==`
        if type(value) in (dict, list) and json.loads(content) == value:
            return "json"
    return None
