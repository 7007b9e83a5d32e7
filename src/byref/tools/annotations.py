"""Turns a function's annotations into a pydantic validator and the schema that a model sees."""

import io
import operator
import types
import typing
from collections.abc import Collection, Iterable
from functools import cached_property, reduce
from typing import Any

import typing_extensions
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from byref.schemas.slots import Slot
from byref.schemas.walking import Schema
from byref.schemas.widening import REFERENCE_PATTERN
from byref.tools.compiled import DECIMAL_MARK, SPELLINGS_MARK, CompiledFields
from byref.tools.signature import CallContext

_TypedDict: Any = typing_extensions.TypedDict  # made at run time here, which type checkers cannot follow


class _ForModels(GenerateJsonSchema):
    """Leaves out titles, keeps the order of fields, and asks for references where there is no JSON form."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self.classes: list[type] = []
        self.is_strict = False
        self.has_aliases = False

    def generate_inner(self, schema: Any) -> Schema:
        self.is_strict |= bool(schema.get("strict") or schema.get("config", {}).get("strict"))
        self.has_aliases |= "validation_alias" in schema or "serialization_alias" in schema
        return super().generate_inner(schema)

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


class _ForValidation(_ForModels):
    """Adds what JSON Schema cannot say: where a Decimal stands, and all the spellings of each field."""

    def __init__(self) -> None:
        super().__init__()
        self.names_are_ambiguous = False  # one field is named as another is aliased
        self.by_name_is_enough = True  # pydantic's `by_name` accepts every spelling

    def decimal_schema(self, schema: Any) -> Schema:
        return {"type": ["number", "string"], DECIMAL_MARK: True}

    def model_schema(self, schema: Any) -> Schema:
        self.by_name_is_enough &= not schema.get("custom_init")  # its `__init__` starts a new validation
        return super().model_schema(schema)

    def model_fields_schema(self, schema: Any) -> Schema:
        return self._with_spellings(super().model_fields_schema(schema), schema["fields"])

    def typed_dict_schema(self, schema: Any) -> Schema:
        return self._with_spellings(super().typed_dict_schema(schema), schema["fields"])

    def dataclass_args_schema(self, schema: Any) -> Schema:
        fields = {field["name"]: field for field in schema["fields"]}
        return self._with_spellings(super().dataclass_args_schema(schema), fields)

    def _with_spellings(self, schema: Schema, fields: dict[str, Any]) -> Schema:
        properties = schema["properties"]
        spellings: dict[str, str] = {}
        for name, field in fields.items():
            accepted = [*_aliases(field), name]
            if (shown := next((key for key in accepted if key in properties), None)) is None:
                continue
            self.names_are_ambiguous |= name != shown and name in properties
            written = field.get("serialization_alias", name)
            self.by_name_is_enough &= written in accepted
            spellings |= {key: shown for key in (*accepted, written) if key not in properties}
        others = {key: properties[shown] for key, shown in spellings.items()}
        return schema | {"properties": properties | others, SPELLINGS_MARK: spellings}


def _aliases(field: Any) -> list[str]:
    """The keys under which pydantic looks for a field. It writes choices as a list of paths."""
    alias = field.get("validation_alias", [])
    if isinstance(alias, str):
        return [alias]
    return [path[0] for path in alias if isinstance(path, list) and len(path) == 1]


class AnnotatedFields(CompiledFields):
    """Fields of any type that pydantic knows."""

    def __init__(self, fields: dict[str, Any], rest: Any) -> None:
        converted: dict[Any, Any] = {}
        fields = {name: _portable(annotation, converted) for name, annotation in fields.items()}
        typed_rest = {} if rest in (None, Any) else {"extra_items": _portable(rest, converted)}
        arguments = _TypedDict("Arguments", fields, **typed_rest)
        arguments.__pydantic_config__ = ConfigDict(
            arbitrary_types_allowed=True, extra="forbid" if rest is None else "allow"
        )
        self._adapter = TypeAdapter(arguments)
        generator = _ForModels()
        super().__init__(
            self._adapter.validator, {"type": "object"} | generator.generate(self._adapter.core_schema)
        )
        for named in (self.schema, *self.schema.get("$defs", {}).values()):
            named.pop("title", None)
        if rest is None:
            del self.schema["additionalProperties"]
        self.classes, self.is_strict = generator.classes, generator.is_strict
        if generator.has_aliases:
            marker = _ForValidation()
            self.slot = Slot.of(marker.generate(self._adapter.core_schema))
            self._by_name = not marker.names_are_ambiguous  # else one key would fill two fields
            self.needs_respelling = marker.names_are_ambiguous or not marker.by_name_is_enough

    @cached_property
    def slot(self) -> Slot:
        return Slot.of(_ForValidation().generate(self._adapter.core_schema))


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
