"""Grammars, in llguidance's Lark dialect, that admit only well-formed calls and usable references."""

import inspect
import json
import re
from collections.abc import Collection, Iterable, Mapping
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from byref.jsonform import SCALARS, public_fields
from byref.models.local.template import CallFormat, Template
from byref.refs.syntax import reference_to
from byref.tools.tool import Tool

Schema = dict[str, Any]
# What each name holds, or will hold. `object` stands for a type that is not known.
Kinds = Mapping[str, tuple[type, ...]]

_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_PATH = r"(\.[A-Za-z_][A-Za-z0-9_]*|\[(-?[0-9]+|\*|-?[0-9]*:-?[0-9]*|'[^'`\"\\\n]+')\])"
_FLAT = (*SCALARS, str)  # no path leads into these, JSON in a string aside
_MAX_SCHEMA_DEPTH = 8
_ANY_TEXT = r"/(.|\n)*/"


def kinds_returned(tool: Tool) -> tuple[type, ...]:
    """The classes that the tool's return annotation names."""
    try:
        annotation = get_type_hints(inspect.unwrap(tool.function)).get("return", object)  # type: ignore[arg-type]
    except (NameError, TypeError):
        return (object,)
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    classes = [get_origin(option) or option for option in options]
    return tuple(kind if isinstance(kind, type) and kind is not Any else object for kind in classes)


def kinds_held(values: Mapping[str, Any]) -> dict[str, tuple[type, ...]]:
    # A record's parts can be anything, as a dict's can.
    return {
        name: (type(value), *(() if public_fields(value) is None else (dict,)))
        for name, value in values.items()
    }


def _references(whole: Iterable[str], parts: Iterable[str]) -> list[Schema]:
    """Schemas for references to the `whole` of some results, and to `parts` of others."""
    options: list[Schema] = [{"const": reference_to(name)} for name in whole]
    if names := "|".join(map(re.escape, parts)):
        options.append({"type": "string", "pattern": rf"^\$`({names}){_PATH}{{1,8}}`$"})
    return options


def _may_be(kinds: tuple[type, ...], wanted: tuple[type, ...]) -> bool:
    try:
        return any(issubclass(kind, wanted) or issubclass(one, kind) for kind in kinds for one in wanted)
    except TypeError:  # a protocol with data members
        return True


def _object_slot(wanted: tuple[type, ...], kinds: Kinds) -> list[Schema]:
    return _references(
        (name for name, held in kinds.items() if _may_be(held, wanted)),
        (name for name, held in kinds.items() if _may_be(held, (Mapping, list, tuple))),
    )


def can_call(tool: Tool, kinds: Kinds) -> bool:
    """False while a required reference-only parameter has nothing to refer to."""
    required = tool.parameters.get("required", ())
    return all(
        _object_slot(wanted, kinds) for name, wanted in tool.reference_only.items() if name in required
    )


def value_schema(schema: Any, root: Schema, reference: Schema | None = None, depth: int = 0) -> Schema:
    """The schema's shape alone, each part of it open to `reference`. The tool checks bounds and patterns."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return {}

    def part(inner: Any) -> Schema:
        shape = value_schema(inner, root, reference, depth + 1)
        return {"anyOf": [shape, reference]} if reference and shape not in ({}, {"type": "string"}) else shape

    if "$ref" in schema:
        target: Any = root
        for key in schema["$ref"].split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        return value_schema(target, root, reference, depth + 1)
    if (options := schema.get("anyOf") or schema.get("oneOf")) and "properties" not in schema:
        return {"anyOf": [value_schema(option, root, reference, depth + 1) for option in options]}
    if "const" in schema or schema.get("enum"):
        return {"enum": schema.get("enum") or [schema["const"]]}
    shape = {"type": schema["type"]} if "type" in schema else {}
    if "items" in schema and "prefixItems" not in schema:
        shape["items"] = part(schema["items"])
    others = schema.get("additionalProperties")
    if properties := schema.get("properties"):
        shape["properties"] = {name: part(inner) for name, inner in properties.items()}
        shape["required"] = [name for name in schema.get("required", ()) if name in properties]
        shape["additionalProperties"] = part(others) if others else False
    elif others is not None:
        shape["additionalProperties"] = part(others) if others else False
    return shape


def arguments_schema(tool: Tool, kinds: Kinds) -> Schema:
    with_parts = (name for name, held in kinds.items() if not all(kind in _FLAT for kind in held))
    options = _references(kinds, with_parts)
    parameters = {"additionalProperties": False, **tool.parameters, "type": "object"}
    schema = value_schema(parameters, tool.parameters, {"$ref": "#/$defs/reference"} if options else None)
    properties = schema.get("properties", {})
    for name, wanted in tool.reference_only.items():
        properties[name] = {"anyOf": slot} if (slot := _object_slot(wanted, kinds)) else False
    return {**schema, "type": "object", **({"$defs": {"reference": {"anyOf": options}}} if options else {})}


def literal(text: str, template: Template) -> str:
    """The rule for exactly this text. Control tokens are named by their ids."""
    parts = [part for part in template.token_pattern.split(text) if part]
    rules = (
        f"<[{template.tokens[part]}]>" if part in template.tokens else json.dumps(part) for part in parts
    )
    return " ".join(rules) or '""'


def one_of(texts: Iterable[str], template: Template) -> str:
    return f"({' | '.join(literal(text, template) for text in texts)})"


def _first_mark(opening: str) -> tuple[str, str]:
    """The opening's first tag or word, after which a call has to follow, and the rest of it."""
    found = re.match(r"\s*(<[^>]*>|\[[A-Z_]+\]|\S*)", opening)
    assert found is not None
    return found[1], opening[found.end() :]


def text_grammar(opening: str, template: Template) -> str:
    """A reply with no call. Text never holds a control token."""
    mark, _ = _first_mark(opening)
    if not mark.startswith("<") or mark in template.tokens:
        return f"start: {_ANY_TEXT}"
    # Barring the whole tag would let the model begin it, and then have to misspell it.
    return f"start: TEXT\nTEXT: /[^<](.|\\n)*/ & ~({_ANY_TEXT} {json.dumps(mark[:5])} {_ANY_TEXT})"


def start_grammar(opening: str, heads: Iterable[str], template: Template, *, text: bool) -> str:
    """The start of a reply: `opening` and one of `heads`, which prose may precede or replace if `text`."""
    if not text:
        return f"start: {literal(opening, template)} {one_of(heads, template)}"
    mark, rest = _first_mark(opening)
    rest = f"{literal(rest, template)} {one_of(heads, template)}"
    if mark in template.tokens:
        return f"start: TEXT | TEXT? {literal(mark, template)} {rest}\nTEXT: {_ANY_TEXT}"
    return f"start: TEXT | prose {rest}\nprose[lazy]: TEXT {json.dumps(mark)}\nTEXT: {_ANY_TEXT}"


def call_grammar(
    space: str, schema: Schema, form: CallFormat, heads: Collection[str], template: Template
) -> str:
    """One call's arguments, and then the end of the reply or the next call's head."""
    endings = literal(form.closing, template)
    if heads:
        endings += f" | {literal(form.between, template)} {one_of(heads, template)}"
    rule = json.dumps({"x-guidance": _SPACING, **schema})
    return f"start: {json.dumps(space)} arguments ({endings})\narguments: %json {rule}"
