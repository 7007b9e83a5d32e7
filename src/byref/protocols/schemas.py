"""Tool schemas, adapted to what providers take. Every function returns a copy."""

import json
import re
from collections.abc import Callable
from typing import Any

from byref.schemas.walking import (
    SIMPLE_REF,
    UNION_KEYWORDS,
    Schema,
    followed,
    hoisted,
    inline,
    map_children,
    types_of,
    walk,
)

_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_STRUCTURE = {
    "type",
    "description",
    "properties",
    "required",
    "items",
    "anyOf",
    "enum",
    "const",
    "$ref",
    "$defs",
}
_OPENAI_BOUNDS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minItems",
    "maxItems",
}
_SILENT = {"title", "discriminator", "additionalProperties", "$comment"}


class _Unfit(Exception):
    """The schema cannot be put into the form asked for."""


def portable(schema: Schema) -> Schema:
    """A plain object at the root, and `items` on every array: providers refuse anything else."""
    schema = hoisted(schema)
    root = {key: value for key, value in followed(schema, schema).items() if key not in ("$schema", "$id")}
    properties, required = dict(root.get("properties", {})), list(root.get("required", ()))
    for keyword in UNION_KEYWORDS:
        members = [followed(m, schema) for m in root.pop(keyword, ()) if isinstance(m, dict)]
        choices: dict[str, list[Any]] = {}
        for member in members:
            required += member.get("required", ()) if keyword == "allOf" else ()
            for name, value in member.get("properties", {}).items():
                if value not in choices.setdefault(name, []):
                    choices[name].append(value)
        properties = {name: c[0] if len(c) == 1 else {"anyOf": c} for name, c in choices.items()} | properties
        if keyword != "allOf" and any(groups := [", ".join(m.get("required", ())) for m in members]):
            _note(root, "Give one of these sets of arguments: " + " | ".join(groups))
    for keyword in ("not", "enum"):
        root.pop(keyword, None)
    root |= {"type": "object", "properties": properties}
    if required:
        root["required"] = list(dict.fromkeys(required))
    return _with_items(root)


def _with_items(node: Schema) -> Schema:
    node = map_children(node, _with_items)
    return {**node, "items": {}} if "array" in types_of(node) and "items" not in node else node


def _note(node: Schema, text: str) -> None:
    node["description"] = f"{node['description']} ({text})" if node.get("description") else text


def _closed(node: Any, keeps: Callable[[str, Any], bool], *, root: bool = False) -> Schema:
    """The part of a schema that strict modes share. What `keeps` refuses moves into the description."""
    if not isinstance(node, dict) or node.keys() & {"prefixItems", "patternProperties", "definitions"}:
        raise _Unfit
    if len(node.get("allOf", ())) == 1:
        return _closed({**node["allOf"][0], **{k: v for k, v in node.items() if k != "allOf"}}, keeps)
    if "allOf" in node or {"oneOf", "anyOf"} <= node.keys():
        raise _Unfit
    node = {"anyOf" if key == "oneOf" else key: value for key, value in node.items()}
    if not node.keys() & {"type", "anyOf", "enum", "const", "$ref"}:
        raise _Unfit  # any value at all
    result = {key: value for key, value in node.items() if key in _STRUCTURE or keeps(key, value)}
    if moved := {key: value for key, value in node.items() if key not in result and key not in _SILENT}:
        _note(result, json.dumps(moved, ensure_ascii=False))
    if "object" in types_of(node):
        # Closing a free-form dict would leave it always empty.
        if node.get("additionalProperties", not (root or node.get("properties"))) is not False:
            raise _Unfit
        result |= {"properties": node.get("properties", {}), "additionalProperties": False}
    elif "properties" in node:
        raise _Unfit
    parts = [result.get("items", {}), *result.get("anyOf", ()), *result.get("properties", {}).values()]
    if not all(isinstance(part, dict) for part in parts):
        raise _Unfit  # `true`, `false`, or the list that older drafts write for a tuple
    result = map_children(result, lambda child: _closed(child, keeps))
    if "$ref" in node:
        if not SIMPLE_REF.fullmatch(node["$ref"]):
            raise _Unfit
        if len(result) > 1:
            result["anyOf"] = [{"$ref": result.pop("$ref")}]
    return result


def _openai_keeps(key: str, value: Any) -> bool:
    if key == "pattern":
        return not re.search(r"\(\?<?[=!]", value)
    return key in _OPENAI_BOUNDS or (key == "format" and value in _FORMATS)


def _all_required(node: Schema) -> Schema:
    node = map_children(node, _all_required)
    if "properties" in node:
        required = node.get("required", ())
        node["properties"] = {k: v if k in required else _nullable(v) for k, v in node["properties"].items()}
        node["required"] = list(node["properties"])
    return node


def _nullable(node: Schema) -> Schema:
    members = node.get("anyOf", [node])
    if any("null" in types_of(member) and None in member.get("enum", [None]) for member in members):
        return node
    if "anyOf" in node and "type" not in node:
        return {**node, "anyOf": [*members, {"type": "null"}]}
    rest = {key: value for key, value in node.items() if key != "description"}
    return {"anyOf": [rest, {"type": "null"}]} | {key: node[key] for key in node.keys() - rest.keys()}


def strict_for_openai(schema: Schema) -> Schema | None:
    """OpenAI's strict form, where an optional parameter is a nullable one. None if there is none."""
    try:
        strict = _all_required(_closed(inline(schema), _openai_keeps, root=True))
    except _Unfit:
        return None
    nodes = list(walk(strict))
    properties = sum(len(node.get("properties", ())) for node, _ in nodes)
    choices = sum(len(node.get("enum", ())) for node, _ in nodes)
    return (
        strict if max(depth for _, depth in nodes) <= 10 and properties <= 5000 and choices <= 1000 else None
    )


def for_gemini(node: Schema) -> Schema:
    """The schema without the keywords that Gemini has been seen to refuse."""
    dropped = ("$schema", "title", "examples", "discriminator")
    result = map_children({key: value for key, value in node.items() if key not in dropped}, for_gemini)
    if "const" in result:
        result["enum"] = [result.pop("const")]
    kept = {"$ref", "$defs", "description", "default"} if "$ref" in result else result.keys()
    unfit = [
        key for key in result if key not in kept or key in ("format", "exclusiveMinimum", "exclusiveMaximum")
    ]
    if moved := {key: result.pop(key) for key in unfit}:
        _note(result, json.dumps(moved, ensure_ascii=False))
    return result


def _anthropic_keeps(key: str, value: Any) -> bool:
    return (key == "format" and value in {*_FORMATS, "uri"}) or (key == "minItems" and value in (0, 1))


def strict_for_anthropic(schema: Schema) -> tuple[Schema, int, int] | None:
    """Anthropic's strict form, if there is one, and its counts of optional parameters and of unions."""
    try:
        strict = _closed(inline(schema), _anthropic_keeps, root=True)
    except _Unfit:
        return None
    nodes = [node for node, _ in walk(strict)]
    if any("$ref" in node or any(isinstance(v, dict | list) for v in node.get("enum", ())) for node in nodes):
        return None
    optional = sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in nodes)
    return strict, optional, sum("anyOf" in node or len(types_of(node)) > 1 for node in nodes)
