"""Schemas that admit references, for providers and grammars that hold the model to a schema."""

from collections.abc import Callable
from typing import Any

from byref.refs.syntax import REFERENCE_PATTERN

Schema = dict[str, Any]

# Where a schema keeps other schemas. A walk must go by these, since a property may be named like a keyword.
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas"}
_VALUES = {
    "items",
    "prefixItems",
    "additionalItems",
    "additionalProperties",
    "properties",
    "patternProperties",
}
_OTHERS = {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contains", "propertyNames"}
_CHILDREN = _BY_NAME | _VALUES | _OTHERS

_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated"}


def _map_value(keyword: str, value: Any, change: Callable[[Schema], Any]) -> Any:
    if isinstance(value, list):
        return [change(item) if isinstance(item, dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    if keyword in _BY_NAME:
        return {name: change(item) if isinstance(item, dict) else item for name, item in value.items()}
    return change(value)


def map_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """A copy of the schema with `change` applied to each schema directly inside it."""
    return {
        key: _map_value(key, value, change) if key in _CHILDREN else value for key, value in schema.items()
    }


def widen(schema: Schema) -> Schema:
    """A copy of a tool's schema that admits a reference wherever a value may stand."""
    widened = {}
    for keyword, value in schema.items():
        if keyword in _VALUES:
            value = _map_value(keyword, value, _or_reference)
        elif keyword in ("anyOf", "oneOf", "allOf", "then", "else", "$defs", "definitions"):
            value = _map_value(keyword, value, widen)
        # References can make several members fit, and they can stand where the discriminator does.
        if keyword != "discriminator":
            widened["anyOf" if keyword == "oneOf" and "anyOf" not in schema else keyword] = value
    return widened


def _or_reference(schema: Schema) -> Schema:
    schema = widen(schema)
    rules = {key: value for key, value in schema.items() if key not in _ANNOTATIONS}
    members = rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]
    if any(map(_admits_reference, members)):
        return schema
    notes = {key: value for key, value in schema.items() if key in _ANNOTATIONS}
    return {"anyOf": [*members, {"type": "string", "pattern": REFERENCE_PATTERN}], **notes}


def _admits_reference(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return schema is True
    kind = schema.get("type", "string")
    return (
        (kind == "string" or (isinstance(kind, list) and "string" in kind))
        and schema.keys() <= {"type", "pattern", *_ANNOTATIONS}
        and schema.get("pattern", REFERENCE_PATTERN) == REFERENCE_PATTERN
    )
