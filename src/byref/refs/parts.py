"""What previews, sizes and pages share: the parts of a value, and the path to each."""

import json
import re
from collections import deque
from collections.abc import Collection, Mapping, Set, ValuesView
from typing import Any

from byref.jsonform import SCALARS, is_a, public_fields, simplify

BINARY = (bytes, bytearray, memoryview)
_COLLECTIONS = (list, tuple, deque, range, Set, ValuesView)
_PLAIN_KEY = re.compile(r"[A-Za-z][A-Za-z0-9_]*")


def parts(value: Any) -> Mapping[Any, Any] | Collection[Any] | None:
    """A mapping for a value with keys or fields, a collection for one with items, else None.

    Nothing is copied or consumed, and only what the value's JSON form would show is offered.
    """
    kind = type(value)
    if kind is dict or kind is list:
        return value  # type: ignore[no-any-return]
    if kind is str or kind in SCALARS:
        return None
    if is_a(value, "pydantic.main", "BaseModel") and _has_serialisers(kind):
        dumped = simplify(value)  # a serialiser may be there to mask a secret
        return dumped if isinstance(dumped, dict | list) else None
    if (fields := public_fields(value)) is not None:
        return fields
    return value if isinstance(value, (Mapping, *_COLLECTIONS)) else None


def _has_serialisers(model: Any) -> bool:
    declared = model.__pydantic_decorators__
    annotations = (type(item).__name__ for field in model.model_fields.values() for item in field.metadata)
    return bool(declared.field_serializers or declared.model_serializers) or any(
        name.endswith("Serializer") for name in annotations
    )


def step(key: Any) -> str:
    """The piece of a path that selects `key`."""
    if type(key) is int:
        return f"[{key}]"
    text = (key if isinstance(key, str) else str(key))[:200]
    if _PLAIN_KEY.fullmatch(text):
        return f".{text}"
    return "[" + json.dumps(text, ensure_ascii=False).replace("`", "\\u0060") + "]"


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"[:limit]
