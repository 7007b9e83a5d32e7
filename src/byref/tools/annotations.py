"""Turns a function's annotations into a pydantic validator and the schema that a model sees."""

import io
import operator
import types
import typing
from collections.abc import Collection, Iterable
from functools import reduce
from typing import Any

import typing_extensions
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from byref.schemas.walking import Schema
from byref.schemas.widening import REFERENCE_PATTERN
from byref.tools.signature import CallContext

_TypedDict: Any = typing_extensions.TypedDict  # made at run time here, which type checkers cannot follow


class _ForModels(GenerateJsonSchema):
    """Leaves out titles, keeps the order of fields, and asks for references where there is no JSON form."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[type] = []

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def is_instance_schema(self, schema: Any) -> Schema:
        self.classes.append(schema["cls"])
        return {
            "type": "string",
            "pattern": REFERENCE_PATTERN,
            "description": f"A reference to a {schema['cls'].__name__}.",
        }

    def dataclass_schema(self, schema: Any) -> Schema:
        if issubclass(schema["cls"], CallContext):  # the model would get to write it
            raise TypeError("a CallContext has to be a parameter of its own")
        return super().dataclass_schema(schema)

    def callable_schema(self, schema: Any) -> Schema:
        return self.is_instance_schema({"cls": typing.get_origin(typing.Callable)})


def compile_fields(fields: dict[str, Any], rest: Any = None) -> tuple[TypeAdapter[Any], Schema, list[type]]:
    """A validator for a dict with these fields, its schema, and the classes that need references.

    `rest` is the type under any other key. With None there may be no other key.
    """
    converted: dict[Any, Any] = {}
    fields = {name: _portable(annotation, converted) for name, annotation in fields.items()}
    typed_rest = {} if rest in (None, Any) else {"extra_items": _portable(rest, converted)}
    arguments = _TypedDict("Arguments", fields, **typed_rest)
    arguments.__pydantic_config__ = ConfigDict(
        arbitrary_types_allowed=True, extra="forbid" if rest is None else "allow"
    )
    adapter = TypeAdapter(arguments)
    generator = _ForModels()
    schema = generator.generate(adapter.core_schema)
    for named in (schema, *schema.get("$defs", {}).values()):
        named.pop("title", None)
    if rest is None:
        del schema["additionalProperties"]
    return adapter, {"type": "object"} | schema, generator.classes


def _portable(annotation: Any, converted: dict[Any, Any]) -> Any:
    """The annotation, with a stand-in for each part that pydantic refuses or gets wrong."""
    origin = typing.get_origin(annotation) or annotation
    if origin in (typing.IO, typing.TextIO, typing.BinaryIO):  # no file is an instance of these
        return io.IOBase
    if origin in (Iterable, Collection):  # else checked only as the tool reads it, and "ab" is two items
        return types.GenericAlias(list, _portable((*typing.get_args(annotation), Any)[0], converted))
    if typing.is_typeddict(annotation):  # refused before Python 3.12, unless it is from `typing_extensions`
        if annotation not in converted:
            hints = typing.get_type_hints(annotation, include_extras=True)
            twin = converted[annotation] = _TypedDict(annotation.__name__, {})
            twin.__doc__ = annotation.__doc__
            twin.__annotations__.update({name: _portable(hint, converted) for name, hint in hints.items()})
            twin.__required_keys__ = annotation.__required_keys__
            twin.__optional_keys__ = annotation.__optional_keys__
        return converted[annotation]
    parts = getattr(annotation, "__args__", None)
    if not isinstance(parts, tuple) or typing.get_origin(annotation) is typing.Literal:
        return annotation
    new = tuple(_portable(part, converted) for part in parts)
    if all(map(operator.is_, new, parts)):
        return annotation
    if isinstance(annotation, types.UnionType):
        return reduce(operator.or_, new)
    if isinstance(annotation, types.GenericAlias):
        return annotation.__origin__[new]  # type: ignore[index]
    return annotation.copy_with(new)
