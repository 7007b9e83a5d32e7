"""Walks a JSON Schema beside a value, to tell what each place in the arguments takes."""

from collections.abc import Callable
from operator import is_
from typing import Any

from byref.schemas.walking import UNION_KEYWORDS, Schema, target_of, types_of
from byref.schemas.widening import REFERENCE_PATTERN


class Slot:
    """A place in the arguments. `branches` are its alternatives; none means that it takes anything."""

    def __init__(self, schemas: list[Any], root: Schema) -> None:
        self.root = root
        self.branches: list[Schema] = []
        seen: set[int] = set()
        while schemas:
            schema = schemas.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            inner = [part for key in UNION_KEYWORDS for part in schema.get(key, ())]
            if "$ref" in schema:
                inner.append(target_of(root, schema["$ref"]))
            schemas += inner
            if not inner or "type" in schema or "properties" in schema:
                self.branches.append(schema)

    @classmethod
    def of(cls, schema: Schema) -> "Slot":
        """The place of a whole value that has this schema."""
        return cls([schema], schema)

    def child(self, key: str | int) -> "Slot":
        """The place of an object's key, or of a list's index."""
        return Slot([part for branch in self.branches for part in _parts(branch, key)], self.root)

    @property
    def takes_reference_only(self) -> bool:
        """Whether it takes an object that has no JSON form, which a model can only refer to."""
        return any(branch.get("pattern") == REFERENCE_PATTERN for branch in self.branches)

    @property
    def takes_plain_text(self) -> bool:
        """A string with a format stands for a date, a path or bytes, which are better passed as they are."""
        return any("string" in types_of(branch) and "format" not in branch for branch in self.branches)

    def takes(self, json_type: str) -> bool:
        """Whether a value of this JSON type is allowed."""
        return not self.branches or any(
            json_type in (types := types_of(branch)) or not types for branch in self.branches
        )

    def names(self, json_type: str) -> bool:
        """Whether the type is asked for by name, and not just allowed."""
        return any(json_type in types_of(branch) for branch in self.branches)

    def requires(self, key: str) -> bool:
        """Whether some alternative needs this key."""
        return any(key in branch.get("required", ()) for branch in self.branches)


def _parts(schema: Schema, key: str | int) -> list[Any]:
    if isinstance(key, int):
        first, rest = schema.get("prefixItems", ()), schema.get("items")
        if isinstance(rest, list):  # a tuple, as drafts before 2020 write it
            first, rest = rest, schema.get("additionalItems")
        return [first[key] if key < len(first) else rest]
    if key in schema.get("properties", ()):
        return [schema["properties"][key]]
    return [schema.get("additionalProperties")]


def map_values(value: Any, slot: Slot, change: Callable[[Any, Slot], Any]) -> Any:
    """Apply `change` to a value and then to its parts. A list or dict is copied only if a part changes."""
    value = change(value, slot)
    if type(value) is list:
        items = [map_values(item, slot.child(index), change) for index, item in enumerate(value)]
        return value if all(map(is_, items, value)) else items
    if type(value) is dict:
        entries = {key: map_values(item, slot.child(str(key)), change) for key, item in value.items()}
        return value if all(map(is_, entries.values(), value.values())) else entries
    return value


def without_filler_nulls(value: Any, slot: Slot) -> Any:
    """A strict schema makes the model write `null` for what it leaves out, so leave those out of a dict."""
    if type(value) is not dict:
        return value
    declared = {key for branch in slot.branches for key in branch.get("properties", ())}
    return {
        key: item
        for key, item in value.items()
        if item is not None or key not in declared or slot.requires(key) or slot.child(key).names("null")
    }
