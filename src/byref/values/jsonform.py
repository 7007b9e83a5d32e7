"""The JSON form of Python values: the one place that says which values have one, and what it is."""

import dataclasses
import datetime
import enum
import json
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

SCALARS = frozenset({int, float, bool, type(None)})

_WRITTEN_AS_TEXT = [
    ("uuid", "UUID"),
    ("pydantic.networks", "AnyUrl"),
    *(("ipaddress", name) for name in ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network")),
]


class NoJsonForm(ValueError):
    """The value, or a part of it, cannot be written as JSON."""


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that we must not import just to ask."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def public_fields(value: Any) -> dict[str, Any] | None:
    """The declared public fields of a record, or None if `value` is not a record.

    Records are dataclasses, pydantic models, named tuples, attrs classes and msgspec structs.
    """
    kind = type(value)
    if hasattr(kind, "__dataclass_fields__"):
        names = [field.name for field in dataclasses.fields(value)]
    elif is_a(value, "pydantic.main", "BaseModel"):
        names = [name for name, field in kind.model_fields.items() if not field.exclude]
        names += value.model_extra or ()
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = list(kind._fields)
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif isinstance(value, msgspec.Struct):
        names = list(value.__struct_fields__)
    else:
        return None
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}


def simplify(value: Any) -> Any:
    """Take one step from a value that `json` does not know towards one that it does."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, Decimal | PurePath):
        return str(value)
    if isinstance(value, datetime.timedelta):
        return msgspec.to_builtins(value)
    if is_a(value, "pydantic.main", "BaseModel"):
        return _dump_model(value)
    if (fields := public_fields(value)) is not None:
        return fields
    if isinstance(value, Mapping) or is_a(value, "sqlite3", "Row"):
        return dict(value)
    if isinstance(value, Set):
        return sorted(value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    if isinstance(value, deque | range | type({}.values())):
        return list(value)
    if is_a(value, "numpy", "number") or is_a(value, "numpy", "bool_"):
        return value.item()
    if any(is_a(value, *name) for name in _WRITTEN_AS_TEXT):
        return str(value)
    raise NoJsonForm(f"a {type(value).__name__} has no JSON form")


def _dump_model(model: Any) -> Any:
    if any(isinstance(field, Iterator) for field in vars(model).values()):
        raise NoJsonForm("writing an iterator as JSON would use it up")
    return model.model_dump(mode="json")  # the model's own serialisers know its secrets and exclusions


def _with_text_keys(value: Any, step: Callable[[Any], Any] = simplify) -> Any:
    if isinstance(value, str) or type(value) in SCALARS:
        return value
    if isinstance(value, dict):
        return {
            to_text(_with_text_keys(key, step)): _with_text_keys(item, step) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_with_text_keys(item, step) for item in value]
    return value if isinstance(value, int | float) else _with_text_keys(step(value), step)


_encode = json.JSONEncoder(ensure_ascii=False, default=simplify).encode


def to_json(value: Any) -> str:
    """JSON text. NaN and infinity keep their names, since `null` would be another value."""
    try:
        try:
            return _encode(value)
        except TypeError:  # keys such as dates, which `json` never offers to `default`
            return _encode(_with_text_keys(value))
    except (ValueError, RecursionError) as error:
        raise NoJsonForm(str(error)) from None


def to_loose_text(value: Any, otherwise: Callable[[Any], Any]) -> str:
    """As `to_text`, with `otherwise(part)` in place of each part that has no JSON form."""

    def step(part: Any) -> Any:
        try:
            return simplify(part)
        except NoJsonForm:
            return otherwise(part)

    return to_text(_with_text_keys(value, step))


def to_plain(value: Any) -> Any:
    """The JSON form as fresh dicts, lists and scalars."""
    return json.loads(to_json(value))


def to_text(value: Any) -> str:
    """A string as it is, a value whose JSON form is a string (a date, a path) as that, the rest as JSON."""
    if type(value) is str:
        return value
    text = to_json(value)
    return str(json.loads(text)) if text[0] == '"' else text


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value with `change` applied to each string."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {change(str(key)): map_texts(item, change) for key, item in value.items()}
    return [map_texts(item, change) for item in value] if isinstance(value, list | tuple) else value


def encodable(text: str) -> str:
    """The text with lone surrogates escaped. File names can hold them, and UTF-8 cannot."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
