"""Visits the schemas inside a JSON Schema, and follows `$ref`s. Nothing here changes its input."""

import re
from collections.abc import Callable, Container, Iterator
from typing import Any
from urllib.parse import unquote, urljoin

Schema = dict[str, Any]

MAX_INLINED_NODES = 5000

# Where a schema keeps other schemas. A walk must go by these, since a property may be named like a keyword.
UNION_KEYWORDS = ("allOf", "anyOf", "oneOf")
PART_KEYWORDS = {
    *("items", "prefixItems", "additionalItems"),
    *("properties", "patternProperties", "additionalProperties"),
}
_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_ALL_KEYWORDS = {
    *UNION_KEYWORDS,
    *PART_KEYWORDS,
    *_BY_NAME,
    *("not", "if", "then", "else", "contains", "propertyNames", "unevaluatedProperties", "unevaluatedItems"),
}

# A `$ref` to the root or to an entry of its `$defs`, which is all that providers can follow.
SIMPLE_REF = re.compile(r"#(/\$defs/[^/]+)?")


def types_of(schema: Schema) -> list[str]:
    """The JSON types that a schema names. With none, it allows all."""
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def map_children(
    schema: Schema, change: Callable[[Schema], Any], keywords: Container[str] = _ALL_KEYWORDS
) -> Schema:
    """A copy of the schema with `change` applied to each schema directly inside it, under these keywords."""

    def changed(child: Any) -> Any:
        return change(child) if isinstance(child, dict) else child

    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if isinstance(value, list):
            copy[keyword] = [changed(child) for child in value]
        elif keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: changed(child) for name, child in value.items()}
        else:
            copy[keyword] = changed(value)
    return copy


def walk(schema: Schema, depth: int = 0) -> Iterator[tuple[Schema, int]]:
    """The schema and each one inside it, with how many objects deep it is. It follows no `$ref`."""
    depth += "properties" in schema
    yield schema, depth
    children: list[Schema] = []
    map_children(schema, children.append)
    for child in children:
        yield from walk(child, depth)


def target_of(root: Schema, ref: str) -> Schema:
    """The schema inside `root` that a `$ref` names, by pointer, anchor or id. Else one that admits all."""
    address, _, fragment = ref.partition("#")
    node: Any = root
    if address:
        base = root.get("$id", "")
        node = _first(root, lambda part: urljoin(base, part.get("$id", "")) == urljoin(base, address))
    if fragment and not fragment.startswith("/"):
        return _first(node, lambda part: part.get("$anchor") == fragment or part.get("$id") == f"#{fragment}")
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(node, dict) else None
    return node if isinstance(node, dict) else {}


def _first(schema: Schema, fits: Callable[[Schema], bool]) -> Schema:
    return next((part for part, _ in walk(schema) if fits(part)), {})


def followed(schema: Schema, root: Schema) -> Schema:
    """The schema with its own `$ref`, if it has one, replaced by the keywords of the target."""
    seen = set()
    while isinstance(ref := schema.get("$ref"), str) and ref not in seen:
        seen.add(ref)
        schema = target_of(root, ref) | {key: value for key, value in schema.items() if key != "$ref"}
    return schema


def hoisted(schema: Schema) -> Schema:
    """A copy in which each `$ref` names an entry of `$defs`, so that it survives a change of shape.

    Schemas made from zod point into their own properties, as in "#/properties/rows/items".
    """
    names: dict[str, str] = {}
    refs: list[str] = []
    taken = set(schema.get("$defs", ()))

    def repoint(node: Schema) -> Schema:
        node = map_children(node, repoint)
        if isinstance(ref := node.get("$ref"), str) and not SIMPLE_REF.fullmatch(ref):
            if ref not in names:
                name = re.sub(r"\W", "_", ref.rpartition("/")[2], flags=re.ASCII)
                while name in taken:
                    name += "_"
                taken.add(name)
                names[ref] = name
                refs.append(ref)
            node["$ref"] = f"#/$defs/{names[ref]}"
        return node

    root = repoint({key: value for key, value in schema.items() if key != "definitions"})
    for ref in refs:  # it grows as targets are read
        root.setdefault("$defs", {})[names[ref]] = repoint(target_of(schema, ref))
    return root


class _CannotInline(Exception):
    """The schema is recursive, or would grow too large."""


def inline(schema: Schema) -> Schema:
    """The schema with each `$ref` written out, since some models never see `$defs`.

    One that is recursive, or would grow too large, is returned as it is.
    """
    budget = iter(range(MAX_INLINED_NODES))

    def expand(node: Schema, within: tuple[str, ...]) -> Schema:
        if next(budget, None) is None or node.get("$ref") in within:
            raise _CannotInline
        if isinstance(reference := node.get("$ref"), str):
            siblings = {key: value for key, value in node.items() if key != "$ref"}
            return expand(target_of(schema, reference), (*within, reference)) | expand(siblings, within)
        node = {
            key: value for key, value in node.items() if key not in ("$defs", "definitions", "discriminator")
        }
        return map_children(node, lambda child: expand(child, within))

    try:
        return expand(schema, ("#",))
    except _CannotInline:
        return schema
