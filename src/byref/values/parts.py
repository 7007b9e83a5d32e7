"""What previews, sizes and pages share: the parts of a value, and the path to each."""

from collections import deque
from collections.abc import Collection, Mapping, Set, ValuesView
from typing import Any

from byref.refs.syntax import format_step
from byref.values.jsonform import SCALARS, is_a, public_fields, simplify

BINARY = (bytes, bytearray, memoryview)
_COLLECTIONS = (list, tuple, deque, range, Set, ValuesView)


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
    piece = format_step(key if type(key) is int else (key if isinstance(key, str) else str(key))[:200])
    return piece.replace("`", "\\u0060")  # a backtick would end the reference


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: max(limit - 1, 0)] + "…"[:limit]
