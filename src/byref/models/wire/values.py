"""Names, ids, images and JSON, as the wire needs them."""

import json
import re
from hashlib import sha256
from typing import Any

import msgspec

from byref.errors import UsageError
from byref.messages import Block, Content
from byref.values.jsonform import map_texts

NO_OUTPUT = "(no output)"
UNSIGNED = (
    "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="  # Gemini's signature for a call that it did not make
)
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")

_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which providers refuse even when it is escaped
        return _encode(map_texts(value, lambda text: text.encode(errors="replace").decode()))


def digest(text: str, length: int) -> str:
    return sha256(json.dumps(text).encode()).hexdigest()[:length]


def wire_name(name: str) -> str:
    """The tool's name, or a stand-in for it that every provider takes."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]|^(?![A-Za-z_])', '_', name)[:55]}_{digest(name, 6)}"


def blocks_of(content: Content | None) -> list[Block]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def image_of(block: Block) -> tuple[str | None, str]:
    """An image block's media type and base64 data, or None and its URL."""
    if block.get("type") != "image_url":
        raise UsageError(f"A message holds text and image_url blocks, not {block.get('type')!r}.")
    url: str = block["image_url"]["url"]
    if not url.startswith("data:"):
        return None, url
    head, _, data = url.partition(",")
    return head[5:].partition(";")[0], data
