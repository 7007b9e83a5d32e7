"""Reading the fields of a vendor's objects, and writing JSON that a vendor takes."""

import json
from typing import Any

import msgspec

from byref.values.jsonform import map_texts

Fields = dict[str, Any]

_encode = msgspec.json.Encoder().encode
_dump = json.JSONEncoder(ensure_ascii=False).encode


def field(item: Any, name: str, camel_case: str = "") -> Any:
    """A field of an SDK's object or of a dict, or None. Gemini's dicts may spell it in camel case."""
    if isinstance(item, dict):
        return item[camel_case] if camel_case in item else item.get(name)
    return getattr(item, name, None)


def arguments_text(arguments: Any) -> str:
    """A call's arguments as text, whether they came as that or as an object."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else _dump(arguments)


def encode(value: Any) -> bytes:
    """The value as JSON."""
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which providers refuse even when it is escaped
        return _encode(map_texts(value, lambda text: text.encode(errors="replace").decode()))
