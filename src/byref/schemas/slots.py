"""Walks a JSON Schema beside a value, to tell what each place in the arguments takes."""

from typing import Any

from byref.refs.syntax import REFERENCE_PATTERN

Schema = dict[str, Any]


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
            inner = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
            if "$ref" in schema:
                inner.append(self._target(schema["$ref"]))
            schemas += inner
            if not inner or "type" in schema or "properties" in schema:
                self.branches.append(schema)

    @classmethod
    def of(cls, schema: Schema) -> "Slot":
        return cls([schema], schema)

    def _target(self, pointer: str) -> Any:
        target: Any = self.root
        for part in pointer.split("/")[1:]:
            target = (
                target.get(part.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            )
        return target

    def child(self, key: str | int) -> "Slot":
        found = []
        for branch in self.branches:
            if isinstance(key, str):
                found.append(branch.get("properties", {}).get(key, branch.get("additionalProperties")))
            else:
                first = branch.get("prefixItems", ())
                found.append(first[key] if key < len(first) else branch.get("items"))
        return Slot(found, self.root)

    @property
    def takes_reference_only(self) -> bool:
        return any(branch.get("pattern") == REFERENCE_PATTERN for branch in self.branches)

    @property
    def takes_plain_text(self) -> bool:
        """A string with a format stands for a date, a path or bytes, which are better passed as they are."""
        return any("string" in _types(branch) and "format" not in branch for branch in self.branches)

    def takes(self, json_type: str) -> bool:
        return not self.branches or any(
            json_type in (types := _types(branch)) or not types for branch in self.branches
        )

    def names(self, json_type: str) -> bool:
        """Whether the type is asked for by name, and not just allowed."""
        return any(json_type in _types(branch) for branch in self.branches)

    def requires(self, key: str) -> bool:
        return any(key in branch.get("required", ()) for branch in self.branches)


def _types(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def without_filler_nulls(value: Any, slot: Slot) -> Any:
    """A strict schema makes the model write `null` for what it leaves out, so leave those out again."""
    if isinstance(value, list):
        return [without_filler_nulls(item, slot.child(n)) for n, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    declared = {key for branch in slot.branches for key in branch.get("properties", ())}
    return {
        key: without_filler_nulls(item, slot.child(key))
        for key, item in value.items()
        if item is not None or key not in declared or slot.requires(key) or slot.child(key).names("null")
    }
