"""The JSON Schema that a call's arguments are generated under. It admits only references that can fit."""

import inspect
import re
from collections.abc import Container, Iterable, Mapping
from numbers import Number
from types import UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from byref.refs.syntax import reference_to
from byref.schemas.walking import Schema, followed
from byref.tools.tool import Tool
from byref.values.jsonform import public_fields
from byref.values.kinds import field_names

_STEP = r"(\.[A-Za-z_][A-Za-z0-9_]*|\[(-?[0-9]+|\*|-?[0-9]*:-?[0-9]*|'[^'`\"\\\n]+')\])"
_FLAT = (str, int, float, bool, type(None))
_MAX_KEYS = 50
_MAX_SCHEMA_DEPTH = 8


class Kind(NamedTuple):
    """What a name holds, or will hold. The class `object` means that it is not known."""

    classes: tuple[type, ...] = (object,)
    keys: tuple[str, ...] = ()  # of a dict or a record, if they are known

    @property
    def is_structured(self) -> bool:
        """Known to be more than a number or a string."""
        return any(one is not object and one not in _FLAT for one in self.classes)

    def may_be(self, *wanted: type) -> bool:
        try:
            return any(
                issubclass(one, other) or issubclass(other, one) for one in self.classes for other in wanted
            )
        except TypeError:  # a protocol with data members
            return True


def _keys(keys: Iterable[Any]) -> tuple[str, ...]:
    return (
        () if not all(isinstance(key, str) and not re.search("[`'\n]", key) for key in keys) else tuple(keys)
    )


def kind_of(value: Any) -> Kind:
    fields = value if type(value) is dict else public_fields(value)
    return Kind((type(value),), _keys(fields) if fields and len(fields) <= _MAX_KEYS else ())


def kind_returned(tool: Tool) -> Kind:
    """What the tool's return annotation promises."""
    try:
        annotation = get_type_hints(inspect.unwrap(tool.function)).get("return", object)  # type: ignore[arg-type]
    except (NameError, TypeError):
        return Kind()
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    origins = [get_origin(option) or option for option in options]
    classes = tuple(one if isinstance(one, type) and one is not Any else object for one in origins)
    if hasattr(annotation, "__required_keys__"):  # a TypedDict, which `issubclass` refuses
        return Kind((dict,), _keys(annotation.__annotations__))
    return Kind(classes, _keys(field_names(annotation)))


class Slots(NamedTuple):
    """What the next call may refer to."""

    kinds: Mapping[str, Kind] = {}
    objects: tuple[type, ...] = ()  # the types that some tool takes by reference only
    dollar_text: bool = True  # may a string that is no reference start with a dollar sign?
    # By tool, the parameters that the model has guessed. They now take references only.
    guessed: Mapping[str, Mapping[str, tuple[type, ...]]] = {}

    def after(self, name: str | None, tool: Tool) -> "Slots":
        return self._replace(kinds={**self.kinds, name: kind_returned(tool)}) if name else self

    def can_call(self, tool: Tool) -> bool:
        """False while a required reference-only parameter has nothing to refer to."""
        required = tool.parameters.get("required", ())
        return all(self._for_object(types) for name, types in self._by_reference(tool) if name in required)

    def is_supplied(self, tool: Tool, *, by: Tool) -> bool:
        """Whether the result of `by`, as a whole, fits each parameter that the model had guessed."""
        return all(kind_returned(by).may_be(*classes) for classes in self.guessed[tool.name].values())

    def _by_reference(self, tool: Tool) -> Iterable[tuple[str, tuple[type, ...]]]:
        return {**tool.reference_only, **self.guessed.get(tool.name, {})}.items()

    def schema(self, tool: Tool) -> Schema:
        parts = [_parts(name, kind) for name, kind in self.kinds.items() if set(kind.classes) - set(_FLAT)]
        plain = [name for name, kind in self.kinds.items() if set(kind.classes) - set(self.objects)]
        # A whole dict never fits a number, so there the model has to write a path.
        scalars = [name for name in plain if self.kinds[name].may_be(*_FLAT, Number)]
        options = {"any": [*map(_whole, plain), *parts], "scalar": [*map(_whole, scalars), *parts]}
        if not self.dollar_text:
            # Else a small model starts a reference where it has none, and has to make one up.
            started = (rf"\$`{re.escape(name)}`" for name in plain)
            texts = {"type": "string", "pattern": rf"^(({'|'.join(['[^$]', *started])})(.|\n)*)?$"}
            options["text"] = [texts, *options["any"]]
        definitions = {which: {"anyOf": some} for which, some in options.items() if some}
        schema = _shape({"additionalProperties": False, **tool.parameters}, tool.parameters, definitions)
        for name, types in self._by_reference(tool):
            schema["properties"][name] = {"anyOf": slot} if (slot := self._for_object(types)) else False
        return {**schema, "type": "object", "$defs": definitions}

    def _for_object(self, types: tuple[type, ...]) -> list[Schema]:
        kinds = self.kinds.items()
        return [
            *(_whole(name) for name, kind in kinds if kind.may_be(*types)),
            *(_parts(name, kind) for name, kind in kinds if kind.keys or kind.may_be(Mapping, list, tuple)),
        ]


def _whole(name: str) -> Schema:
    return {"const": reference_to(name)}


def _parts(name: str, kind: Kind) -> Schema:
    steps = (f".{key}" if key.isidentifier() else f"['{key}']" for key in kind.keys)
    first = "|".join(map(re.escape, steps)) or _STEP
    return {"type": "string", "pattern": rf"^\$`{re.escape(name)}({first}){_STEP}{{0,7}}`$"}


def _shape(schema: Any, root: Schema, references: Container[str], depth: int = 0) -> Schema:
    """The schema's shape alone, since the tool checks bounds and patterns. Its parts admit references."""
    if not isinstance(schema, dict) or depth > _MAX_SCHEMA_DEPTH:
        return {}

    def part(inner: Any) -> Schema:
        shape = _shape(inner, root, references, depth + 1)
        types = {str(option.get("type")) for option in shape.get("anyOf", [shape])}
        if shape == {"type": "string"} and "text" in references:
            return {"$ref": "#/$defs/text"}
        which = "scalar" if types <= {"integer", "number", "boolean", "null"} else "any"
        if which not in references or shape in ({}, {"type": "string"}):
            return shape
        return {"anyOf": [shape, {"$ref": f"#/$defs/{which}"}]}

    if "$ref" in schema:
        return _shape(followed(schema, root), root, references, depth + 1)
    if (options := schema.get("anyOf") or schema.get("oneOf")) and "properties" not in schema:
        return {"anyOf": [_shape(option, root, references, depth + 1) for option in options]}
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
