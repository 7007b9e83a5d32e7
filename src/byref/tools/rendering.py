"""Turns a tool's result into what the model is shown."""

import json
from typing import Any

from msgspec import Struct

from byref.jsonform import SCALARS, encodable, to_json, to_text
from byref.messages import Content, ToolResponse
from byref.refs.previews import preview
from byref.refs.remote import Remote
from byref.refs.sizes import estimate, text_size

INLINE_LIMIT = 8_000  # characters; past this, with references on, the model sees a preview
CUT_LIMIT = 400_000  # with references off, since then the model is the only way to the next tool
CHARACTERS_PER_TOKEN = 4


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
    # A value that will be cut is still written out, unless that would take long.
    limit = CUT_LIMIT * 20 if inline_limit is None else inline_limit
    try:
        if kind is str:
            text = value
        elif kind in SCALARS:
            text = to_json(value)
        else:
            text = to_text(value) if text_size(value, 2 * limit) <= 2 * limit else None
    except Exception:  # no JSON form, or a broken one. The tool has run, so this must not fail its call
        text = None
    if text is not None and inline_limit is None:
        return Shown(cut(text, CUT_LIMIT))
    if text is not None and len(text) <= limit:
        content = encodable(text)
        return Shown(content, _form(value, content), size=len(text))
    size, characters = estimate(value)
    content = encodable(preview(value))
    if inline_limit is None and characters > CUT_LIMIT:
        content += f"\n[Cut: the result has about {characters:,} characters, so only a preview is shown.]"
    return Shown(content, size=size, hidden=max(characters - len(content), 0) if inline_limit else 0)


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
