"""Schemas that admit references, for providers and grammars that hold the model to a schema."""

from typing import Any

from byref.schemas.walking import PART_KEYWORDS, Schema, hoisted, map_children

REFERENCE_PATTERN = r"^\$`[^`]+`$"

_ANNOTATIONS = {"description", "title", "default", "examples", "deprecated"}
_SAME_VALUE_KEYWORDS = {"anyOf", "oneOf", "allOf", "then", "else", "$defs"}


def widen(schema: Schema) -> Schema:
    """A copy of a tool's schema that admits a reference wherever a value may stand."""
    return _widened(hoisted(schema))


def _widened(schema: Schema) -> Schema:
    schema = map_children(map_children(schema, _or_reference, PART_KEYWORDS), _widened, _SAME_VALUE_KEYWORDS)
    # References can make several members fit, and they can stand where the discriminator does.
    return {
        "anyOf" if keyword == "oneOf" and "anyOf" not in schema else keyword: value
        for keyword, value in schema.items()
        if keyword != "discriminator"
    }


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
