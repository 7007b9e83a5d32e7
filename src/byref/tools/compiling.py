"""Compiles a function's parameters.

Most tools take only strings, numbers, booleans and lists of them. Those go straight to pydantic's core, since
importing the rest of pydantic takes a fifth of a program's start. `annotations.py` handles all other types.
"""

from types import NoneType, UnionType
from typing import Any, NamedTuple, NotRequired, Union, get_args, get_origin

from pydantic_core import SchemaValidator, core_schema

from byref.schemas.walking import Schema
from byref.schemas.widening import REFERENCE_PATTERN
from byref.tools.compiled import CompiledFields

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


class AnyResult:
    """As the type of a parameter, it admits any value, and only by reference."""


class _SimpleType(NamedTuple):
    for_core: core_schema.CoreSchema
    for_models: Schema


def compile_fields(fields: dict[str, Any], rest: Any = None) -> CompiledFields:
    """`rest` is the type under any other key. With None there may be no other key."""
    if rest is None and (simple := _compile_simple(fields)) is not None:
        return simple
    from byref.tools.annotations import AnnotatedFields

    return AnnotatedFields(fields, rest)


def _compile_simple(fields: dict[str, Any]) -> CompiledFields | None:
    for_core, properties, required = {}, {}, []
    for name, field in fields.items():
        is_required = get_origin(field) is not NotRequired
        simple = _simple_type(field if is_required else get_args(field)[0])
        if simple is None:
            return None
        for_core[name] = core_schema.typed_dict_field(simple.for_core, required=is_required)
        properties[name] = simple.for_models
        if is_required:
            required.append(name)
    schema = {"type": "object", "properties": properties} | ({"required": required} if required else {})
    validator = SchemaValidator(core_schema.typed_dict_schema(for_core, extra_behavior="forbid"))
    compiled = CompiledFields(validator, schema)
    compiled.classes = [object] if AnyResult in fields.values() else []
    return compiled


def _simple_type(annotation: Any) -> _SimpleType | None:
    if type(annotation) is type and annotation in _JSON_TYPES:
        return _SimpleType({"type": annotation.__name__}, {"type": _JSON_TYPES[annotation]})
    if annotation is AnyResult:
        return _SimpleType(core_schema.any_schema(), {"type": "string", "pattern": REFERENCE_PATTERN})
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is list and len(parts) == 1 and (item := _simple_type(parts[0])):
        return _SimpleType(
            core_schema.list_schema(item.for_core), {"type": "array", "items": item.for_models}
        )
    if origin in (Union, UnionType) and parts[1:] == (NoneType,) and (value := _simple_type(parts[0])):
        either = {"anyOf": [value.for_models, {"type": "null"}]}
        return _SimpleType(core_schema.nullable_schema(value.for_core), either)
    return None
