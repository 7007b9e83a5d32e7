"""Schemas that admit references, for providers and grammars that hold the model to a schema."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from byref.refs.syntax import REFERENCE_PATTERN

Schema = dict[str, Any]

# Where a schema keeps other schemas. A walk must go by these, since a property may be named like a keyword.
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_VALUES = {
    "items",
    "prefixItems",
    "additionalItems",
    "additionalProperties",
    "properties",
    "patternProperties",
}
_OTHERS = {"anyOf", "oneOf", "allOf", "not", "if", "then", "else", "contains", "propertyNames"}
_CHILDREN = _BY_NAME | _VALUES | _OTHERS | {"unevaluatedProperties", "unevaluatedItems"}

_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated"}
_INNER_POINTER = re.compile(r"#/(?!\$defs/[^/]+$)")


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


def target_of(root: Schema, pointer: str) -> Schema:
    """The schema that a `$ref` points to, or the one that admits anything."""
    node: Any = root
    for step in unquote(pointer).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        if isinstance(node, list):
            node = dict(zip(map(str, range(len(node))), node, strict=True))
        node = node.get(step) if isinstance(node, dict) else None
    return node if isinstance(node, dict) and pointer.startswith("#") else {}


def hoisted(schema: Schema) -> Schema:
    """A copy in which each `$ref` names an entry of `$defs`, so that it survives a change of shape.

    Schemas made from zod point into their own properties, as in "#/properties/rows/items".
    """
    names: dict[str, str] = {}
    pointers: list[str] = []
    taken = set(schema.get("$defs", ()))

    def repoint(node: Schema) -> Schema:
        node = map_children(node, repoint)
        if isinstance(pointer := node.get("$ref"), str) and _INNER_POINTER.match(pointer):
            if pointer not in names:
                name = re.sub(r"\W", "_", pointer.rpartition("/")[2], flags=re.ASCII)
                while name in taken:
                    name += "_"
                taken.add(name)
                names[pointer] = name
                pointers.append(pointer)
            node["$ref"] = f"#/$defs/{names[pointer]}"
        return node

    root = repoint({key: value for key, value in schema.items() if key != "definitions"})
    for pointer in pointers:  # it grows as targets are read
        root.setdefault("$defs", {})[names[pointer]] = repoint(target_of(schema, pointer))
    return root


def widen(schema: Schema) -> Schema:
    """A copy of a tool's schema that admits a reference wherever a value may stand."""
    return _widened(hoisted(schema))


def _widened(schema: Schema) -> Schema:
    widened = {}
    for keyword, value in schema.items():
        if keyword in _VALUES:
            value = _map_value(keyword, value, _or_reference)
        elif keyword in ("anyOf", "oneOf", "allOf", "then", "else", "$defs", "definitions"):
            value = _map_value(keyword, value, _widened)
        # References can make several members fit, and they can stand where the discriminator does.
        if keyword != "discriminator":
            widened["anyOf" if keyword == "oneOf" and "anyOf" not in schema else keyword] = value
    return widened


def _or_reference(schema: Schema) -> Schema:
    schema = _widened(schema)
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
