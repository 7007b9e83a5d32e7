"""MCP's results as Python values, and byref's content as MCP's."""

import json
import re
from base64 import b64decode
from typing import Any

import mcp_types
from mcp_types import BlobResourceContents, ImageContent, TextContent

from byref.messages import Block, Content, ToolResponse

_IMAGE_TYPES = {"image/png", "image/jpeg", "image/gif", "image/webp"}  # providers refuse others
_DATA_URL = re.compile(r"data:([^;,]+);base64,")


def to_value(result: mcp_types.CallToolResult) -> Any:
    """What a reference to the result stands for. An error result is raised."""
    parts = [_part(block) for block in result.content]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise RuntimeError(text or json.dumps(result.structured_content or "The server gave no reason."))
    if any(isinstance(part, dict) for part in parts):
        return ToolResponse(
            f"[{len(part):,} bytes that cannot be shown]" if isinstance(part, bytes) else part
            for part in parts
        )
    if any(isinstance(part, bytes) for part in parts):
        return parts[0] if len(parts) == 1 else parts
    return text if result.structured_content is None else _unwrapped(result.structured_content, text)


def _part(block: mcp_types.ContentBlock) -> str | Block | bytes:
    if isinstance(block, TextContent):
        return block.text
    if isinstance(block, mcp_types.ResourceLink):
        return block.model_dump_json(by_alias=True, exclude_none=True)
    if not isinstance(block, mcp_types.EmbeddedResource):
        return _binary(block.data, block.mime_type)
    if isinstance(block.resource, BlobResourceContents):
        return _binary(block.resource.blob, block.resource.mime_type)
    return block.resource.text


def _binary(data: str, mime_type: str | None) -> Block | bytes:
    if mime_type in _IMAGE_TYPES:
        return {"type": "image_url", "image_url": {"url": f"data:{mime_type};base64,{data}"}}
    return b64decode(data)


def _unwrapped(structured: Any, text: str) -> Any:
    """MCP long required an object here, so servers wrap a string, a number or a list under one key."""
    if not isinstance(structured, dict) or len(structured) != 1:
        return structured
    [(key, value)] = structured.items()
    if value == text:
        return text
    return value if key == "result" and not _is_json_of(structured, text) else structured


def _is_json_of(value: Any, text: str) -> bool:
    try:
        return bool(json.loads(text) == value)
    except ValueError:
        return False


def to_blocks(content: Content) -> list[mcp_types.ContentBlock]:
    if isinstance(content, str):
        return [TextContent(text=content)]
    return [
        TextContent(text=block["text"]) if block["type"] == "text" else _image(block["image_url"]["url"])
        for block in content
    ]


def _image(url: str) -> mcp_types.ContentBlock:
    if inline := _DATA_URL.match(url):
        return ImageContent(data=url[inline.end() :], mime_type=inline[1])
    return mcp_types.ResourceLink(name="image", uri=url)
