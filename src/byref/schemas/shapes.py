"""Writes a JSON Schema as the short text that tells a model the shape of a result.

[{id: int, assignee: str|null, status: "open"|"closed", note?: str}]
"""

import json
from typing import Any

from byref.schemas.walking import Schema, followed, types_of

MAX_LENGTH = 500
CLASS_MARK = "x-python-class"  # a keyword of our own, which names a type that JSON does not have

_ANY = "any"
_SAYS_NOTHING = {_ANY, "null", "dict", "list"}
_TYPE_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "null"}
_MAX_CHOICES = 12
_MAX_VISITS = 2_000
# The levels of objects and the fields of each that are written. The first pair that fits is used.
_DETAILS = ((8, 100), (3, 100), (2, 100), (1, 100), (1, 24), (1, 12), (1, 4))


class _TooManyParts(Exception):
    """The schema has too many parts to write at this level of detail."""


def shape_of(schema: Schema) -> str:
    """At most `MAX_LENGTH` characters. Empty if the schema says nothing of use, or is malformed."""
    for levels, fields in _DETAILS:
        try:
            text = _ShapeWriter(schema, fields).write(schema, levels)
        except (_TooManyParts, RecursionError):
            continue
        except (TypeError, AttributeError, ValueError):  # a server's faulty schema must not cost its tool
            return ""
        if len(text) <= MAX_LENGTH:
            return "" if text in _SAYS_NOTHING else text
    return ""


class _ShapeWriter:
    def __init__(self, root: Schema, max_fields: int) -> None:
        self._root = root
        self._max_fields = max_fields
        self._visits = 0
        self._open: set[str] = set()  # the `$ref`s that are being written
        self._recursive: set[str] = set()

    def write(self, schema: Any, levels: int) -> str:
        return "|".join(self._choices(schema, levels))

    def _choices(self, schema: Any, levels: int) -> list[str]:
        """The text of each alternative that the schema allows."""
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise _TooManyParts
        if not isinstance(schema, dict):
            return [_ANY]
        ref = "#" if schema is self._root and "$ref" not in schema else schema.get("$ref")
        if ref is None:
            return self._alternatives(schema, levels)
        # A shape that holds itself is named where it starts, and only named inside.
        name = "".join(filter(str.isalnum, ref.rpartition("/")[2])).lstrip("0123456789") or "Self"
        if ref in self._open:
            self._recursive.add(ref)
            return [name]
        self._open.add(ref)
        choices = self._alternatives(followed(schema, self._root), levels)
        self._open.remove(ref)
        return [f"({name} = {'|'.join(choices)})"] if ref in self._recursive else choices

    def _alternatives(self, schema: Schema, levels: int) -> list[str]:
        if "allOf" in schema:
            parts = schema["allOf"]
            if len(parts) == 1 and "properties" not in schema:
                return self._choices(parts[0], levels)
            schema = self._merged(schema)
        values = [schema["const"]] if "const" in schema else schema.get("enum", ())
        branches = schema.get("anyOf") or schema.get("oneOf")
        if 0 < len(values) <= _MAX_CHOICES:
            choices = [json.dumps(value, ensure_ascii=False) for value in values]
        elif values and all(isinstance(value, str) for value in values):
            choices = ["str"]
        elif branches and "properties" not in schema:
            choices = [choice for branch in branches for choice in self._choices(branch, levels)]
        elif CLASS_MARK in schema:
            items = self.write(schema.get("items"), levels)
            choices = [schema[CLASS_MARK] + ("" if items == _ANY else f"[{items}]")]
        else:
            implied = "object" if "properties" in schema else "array" if "items" in schema else _ANY
            choices = [self._typed(kind, schema, levels) for kind in types_of(schema) or [implied]]
        choices += ["null"] if schema.get("nullable") is True else []  # as OpenAPI writes it
        return [_ANY] if _ANY in choices else list(dict.fromkeys(choices))

    def _merged(self, schema: Schema) -> Schema:
        """One object with the fields of all parts of an `allOf`."""
        parts = [followed(part, self._root) for part in schema["allOf"]] + [schema]
        properties = {key: field for part in parts for key, field in part.get("properties", {}).items()}
        required = [key for part in parts for key in part.get("required", ())]
        return schema | {"properties": properties, "required": required} if properties else schema

    def _typed(self, kind: str, schema: Schema, levels: int) -> str:
        if kind == "object":
            return self._object(schema, levels)
        if kind != "array":
            return _TYPE_NAMES.get(kind, _ANY)
        items = schema.get("prefixItems") or schema.get("items")
        if isinstance(items, list):  # a tuple
            return f"[{', '.join(self.write(item, levels) for item in items)}]"
        text = self.write(items, levels)
        return "list" if text == _ANY else f"[{text}]"

    def _object(self, schema: Schema, levels: int) -> str:
        properties = schema.get("properties")
        if not properties:
            key = self.write(schema.get("propertyNames"), levels)
            value = self.write(schema.get("additionalProperties"), levels)
            return "dict" if value == _ANY else f"dict[{'str' if key == _ANY else key}, {value}]"
        if not levels:
            return "{…}"
        required = schema.get("required", ())
        fields = [
            f"{_key(name)}{'' if name in required else '?'}: {self.write(field, levels - 1)}"
            for name, field in list(properties.items())[: self._max_fields]
        ]
        return f"{{{', '.join([*fields, '…'] if len(fields) < len(properties) else fields)}}}"


def _key(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)
