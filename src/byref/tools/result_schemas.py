"""Describes what a return annotation promises, as a JSON Schema of the value that paths go into.

pydantic's schemas would not do. They describe a value before validation or after serialisation, and results
are neither: every field is there, a `Decimal` is one, and any class may occur.
"""

import enum
import types
import typing
from collections import abc
from pathlib import PurePath
from typing import Any

import typing_extensions

from byref.messages import ToolResponse
from byref.schemas.shapes import CLASS_MARK
from byref.schemas.walking import Schema
from byref.values.jsonform import to_plain
from byref.values.kinds import adapter_for

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_WRAPPERS = (typing.Annotated, typing.Required, typing.NotRequired, typing_extensions.ReadOnly)
_MAX_DEPTH = 30  # a generic class can hold ever new versions of itself


def result_schema(annotation: Any) -> Schema:
    """Any part that cannot be read admits every value."""
    describer = _Describer()
    return describer.describe(annotation, {}, 0) | {"$defs": describer.definitions}


class _Describer:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[Any, str] = {}

    def describe(self, annotation: Any, variables: dict[Any, Schema], depth: int) -> Schema:
        """`variables` has the schema for each type variable of the class that the annotation stands in."""
        try:
            return self._describe(annotation, variables, depth + 1) if depth < _MAX_DEPTH else {}
        except Exception:  # such as a name that is imported only for type checkers
            return {}

    def _describe(self, annotation: Any, variables: dict[Any, Schema], depth: int) -> Schema:
        origin, given = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
        if origin in _WRAPPERS:
            return self.describe(given[0], variables, depth)
        if origin is typing.Literal:
            return {"enum": to_plain(given)}
        if isinstance(origin, typing.NewType):
            return self.describe(origin.__supertype__, variables, depth)
        if isinstance(origin, typing.TypeVar):
            return variables.get(origin, {})
        parts = [self.describe(part, variables, depth) for part in given]
        if origin in (typing.Union, types.UnionType):
            return {"anyOf": parts}
        if origin in (abc.Awaitable, abc.Coroutine):
            return parts[-1]
        if origin is tuple and given and given[-1] is not ...:
            return {"type": "array", "prefixItems": parts}
        if type(origin).__name__ == "TypeAliasType" or _field_types(origin) is not None:
            return self._defined(origin, parts, depth)
        return _of_class(type(None) if origin is None else origin, parts)

    def _defined(self, origin: Any, parts: list[Schema], depth: int) -> Schema:
        """A reference to the definition of a record or a type alias, either of which may hold itself."""
        key = origin, repr(parts)
        if key not in self._names:
            name = "".join(filter(str.isalnum, origin.__name__))
            while name in self.definitions:
                name += "_"
            self._names[key], self.definitions[name] = name, {}
            variables = dict(zip(getattr(origin, "__parameters__", ()), parts, strict=False))
            if (fields := _field_types(origin)) is None:
                self.definitions[name] = self.describe(origin.__value__, variables, depth)
            else:
                self.definitions[name] = {
                    "type": "object",
                    "properties": {field: self.describe(fields[field], variables, depth) for field in fields},
                    "required": [
                        field for field in fields if not _may_be_absent(origin, field, fields[field])
                    ],
                }
        return {"$ref": f"#/$defs/{self._names[key]}"}


def _field_types(cls: Any) -> dict[str, Any] | None:
    if typing_extensions.is_typeddict(cls):
        return typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
    return adapter_for(cls).field_types(cls) if isinstance(cls, type) else None


def _may_be_absent(cls: Any, name: str, annotation: Any) -> bool:
    """A `TypedDict` does not see the markers in annotations that were written as text."""
    marker = typing.get_origin(annotation)
    is_optional = name in getattr(cls, "__optional_keys__", ()) and marker is not typing.Required
    return is_optional or marker is typing.NotRequired


def _of_class(cls: Any, parts: list[Schema]) -> Schema:
    first, second = [*parts, {}, {}][:2]
    if not isinstance(cls, type) or cls in (Any, object, ToolResponse):
        return {}
    if issubclass(cls, enum.Enum):
        return {} if issubclass(cls, enum.Flag) else {"enum": to_plain(list(cls))}
    if kind := next((name for base, name in _JSON_TYPES.items() if issubclass(cls, base)), None):
        return {"type": kind}
    if issubclass(cls, PurePath) or cls.__name__ == "UUID":
        return {"type": "string"}
    if issubclass(cls, abc.Mapping):
        return {"type": "object", "propertyNames": first, "additionalProperties": second}
    if issubclass(cls, abc.Iterator | abc.AsyncIterator) or cls in (abc.Iterable, abc.AsyncIterable):
        return {CLASS_MARK: "Iterable" if cls is abc.Iterable else "Iterator", "items": first}
    is_list = issubclass(cls, abc.Sequence | abc.Set) and not issubclass(cls, bytes | bytearray | memoryview)
    return (
        {"type": "array", "items": first} if is_list or cls is abc.Collection else {CLASS_MARK: cls.__name__}
    )
