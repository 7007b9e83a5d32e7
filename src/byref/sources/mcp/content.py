"""MCP's results as Python values, and byref's content as MCP's."""

import contextlib
import json
import re
from base64 import urlsafe_b64decode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import mcp_types
from mcp_types import ImageContent, TextContent

from byref.errors import UsageError
from byref.files import file_in
from byref.messages import Block, Content, ToolResponse, to_block

_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_RESULT_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")


def to_value(result: dict[str, Any]) -> Any:
    """What a reference to the result, as the server sent it, stands for. An error result is raised."""
    content = result.get("content") or []
    parts = [_part(block) for block in (content if isinstance(content, list) else [content])]
    texts = [part for part in parts if isinstance(part, str)]
    structured = result.get("structuredContent")
    if structured is None and not parts:  # some servers put their data straight into the result
        structured = {key: part for key, part in result.items() if key not in _RESULT_KEYS} or None
    is_error = result.get("isError") in (True, "true")
    if len(texts) == len(parts) and not is_error:
        return "\n".join(texts) if structured is None else _joined(structured, texts)
    repeats = structured is None or _unwrapped(structured, []) == content or _is_among(structured, texts)
    more = [] if repeats else [structured]
    if is_error:
        raise RuntimeError("\n".join([*texts, *map(_json, more)]) or "The server gave no reason.")
    if any(isinstance(part, dict) for part in parts):
        return ToolResponse(
            f"[{len(part):,} bytes that cannot be shown]" if isinstance(part, bytes) else part
            for part in [*parts, *map(_json, more)]
        )
    return [*parts, *more] if more or len(parts) > 1 else parts[0]


def _part(block: Any) -> str | Block | bytes:
    match block:
        case str(text) | {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "text", "text": data}:
            return _json(data)
        case {"type": "image" | "audio" as kind, "data": str(data)}:
            return _binary(data, is_image=kind == "image")
        case {"resource": {"blob": str(data)} as resource}:
            return _binary(data, is_image=str(resource.get("mimeType")).startswith("image/"))
    return _json(block)  # a link, or a kind that MCP does not have


def _binary(text: str, *, is_image: bool) -> str | Block | bytes:
    prefix = _DATA_URL.match(text)
    try:  # either alphabet, with or without padding
        data = urlsafe_b64decode(text[prefix.end() if prefix else 0 :] + "==")
    except ValueError:
        return f"[{len(text):,} characters of binary data that are no valid Base64]"
    if is_image:
        with contextlib.suppress(UsageError):  # providers take only a few kinds
            if (block := to_block(data))["type"] == "image_url":
                return block
    return data


def _joined(structured: Any, texts: list[str]) -> Any:
    """The structured content, so that paths into it work, with any text that it does not hold itself."""
    value = _unwrapped(structured, texts)
    if value == "\n".join(texts) or _are_items_of(value, texts):
        return value
    fields = structured if isinstance(structured, dict) else {"result": structured}
    strings = {part for part in fields.values() if isinstance(part, str)}
    others = [text for text in texts if text and text not in strings and not _is_among(structured, [text])]
    if not others:
        return value
    if not fields:
        return "\n".join(others)
    key = "text"
    while key in fields:
        key = f"_{key}"
    return {**fields, key: "\n".join(others)}


def _unwrapped(structured: Any, texts: list[str]) -> Any:
    """MCP long required an object here, so servers wrap a string, a number or a list under one key."""
    if not isinstance(structured, dict) or len(structured) != 1:
        return structured
    [(key, value)] = structured.items()
    if value == "\n".join(texts) or (key == "result" and not any(_spells(structured, t) for t in texts)):
        return value
    return structured


def _is_among(structured: Any, texts: list[str]) -> bool:
    """Whether one of the texts spells the structured content, or all that it wraps."""
    wrapped = list(structured.values()) if isinstance(structured, dict) and len(structured) == 1 else []
    return any(_spells(value, text) for value in (structured, *wrapped) for text in texts)


def _are_items_of(value: Any, texts: list[str]) -> bool:
    """The Python SDK gives each item of a list a block of its own."""
    items = list(_items(value)) if isinstance(value, list) else []
    return len(items) == len(texts) and all(map(_spells, items, texts))


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    elif value is not None:
        yield value


def _spells(value: Any, text: str) -> bool:
    """Whether the text says no more than the value: it is the value, its JSON, or as Python prints it."""
    try:
        return bool(value == text or _holds(value, json.loads(text)))
    except (ValueError, RecursionError):
        return text == str(value)


def _holds(value: Any, part: Any) -> bool:
    """Servers fill in defaults for the structured content that the text lacks."""
    if isinstance(value, dict) and isinstance(part, dict) and value != part:
        return all(key in value and _holds(value[key], each) for key, each in part.items())
    if isinstance(value, list) and isinstance(part, list) and value != part:
        return len(value) == len(part) and all(map(_holds, value, part))
    return bool(value == part)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def to_blocks(content: Content) -> list[mcp_types.ContentBlock]:
    if isinstance(content, str):
        return [TextContent(text=content)]
    return list(map(_to_mcp, content))


def _to_mcp(block: Block) -> mcp_types.ContentBlock:
    if block["type"] == "text":
        return TextContent(text=block["text"])
    if (file := file_in(block)) is None:
        return _image(block["image_url"]["url"])
    if file.is_link:
        return mcp_types.ResourceLink(name=file.name, uri=file.url, mime_type=file.media_type)
    if file.kind == "audio":
        return mcp_types.AudioContent(data=file.base64, mime_type=file.media_type)
    fields: dict[str, Any] = {"uri": f"attachment:{quote(file.name)}", "mime_type": file.media_type}
    if file.kind == "text":
        return mcp_types.EmbeddedResource(resource=mcp_types.TextResourceContents(text=file.text(), **fields))
    return mcp_types.EmbeddedResource(resource=mcp_types.BlobResourceContents(blob=file.base64, **fields))


def _image(url: str) -> mcp_types.ContentBlock:
    if inline := _DATA_URL.match(url):
        return ImageContent(data=url[inline.end() :], mime_type=inline[1])
    return mcp_types.ResourceLink(name="image", uri=url)
