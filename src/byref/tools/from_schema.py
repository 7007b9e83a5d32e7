"""The signature of a tool that is given as JSON Schema."""

from collections.abc import Callable
from functools import partial
from typing import Any

from byref.errors import UsageError
from byref.schemas.slots import Slot
from byref.schemas.walking import Schema, map_children
from byref.tools.nested import find_all
from byref.tools.signature import BadArguments
from byref.values.json_text import PreciseNumber
from byref.values.jsonform import NoJsonForm, to_plain
from byref.values.written_json import parse_json

# Type names of Python that are common in schemas from the wild, and can mean only one thing.
_TYPE_NAMES = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "float": "number",
    "int": "integer",
    "str": "string",
    "bool": "boolean",
}
_JSON_TYPES = {*_TYPE_NAMES.values(), "null"}
_ROOT_KEYWORDS = {"type", "properties", "$ref", "anyOf", "oneOf", "allOf", "additionalProperties", "$schema"}


class SchemaSignature:
    """Checks arguments against the schema as it is written, and converts none of them."""

    portable = False  # its function is often a connection to where the tool really is

    def __init__(self, name: str, schema: Any) -> None:
        import jsonschema_rs

        self.description = ""
        self.annotations: dict[str, Any] = {}
        self.reference_only: dict[str, tuple[type, ...]] = {}
        self.only_checked: set[str] = set()
        try:
            self.parameters = _object_schema(schema)
            self._validator = jsonschema_rs.validator_for(self.parameters, retriever=_never_fetch)
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            place = "/".join(map(str, getattr(error, "instance_path", ())))
            cause = f"{getattr(error, 'message', error)}{f' (at {place})' if place else ''}"
            raise UsageError(f"The parameters of tool {name} are no usable JSON Schema: {cause}") from None
        self.slot = Slot.of(self.parameters)
        declared = self.parameters["properties"].items()
        self.defaults = {key: s["default"] for key, s in declared if isinstance(s, dict) and "default" in s}

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        if not from_json or find_all(arguments, PreciseNumber):
            arguments = {key: _plain(key, value) for key, value in arguments.items()}
        if self._validator.is_valid(arguments):
            return arguments
        raise BadArguments(map(_fault, self._validator.iter_errors(arguments)))

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], call_id: str, deps: Any
    ) -> Callable[[], Any]:
        return partial(function, **arguments)


def _never_fetch(uri: str) -> Any:
    raise ValueError("a $ref may only point into the schema itself")


def _plain(key: str, value: Any) -> Any:
    try:
        return to_plain(value)
    except NoJsonForm as error:
        raise BadArguments([([key], f"this tool takes JSON, and {error}")]) from None


def _fault(error: Any) -> tuple[list[str | int], str]:
    missing = [error.kind.property] if error.schema_path[-1:] == ["required"] else []
    message = error.message  # it starts with the value, which may be long, and ends with the rule
    if len(message) >= 300:
        message = f"{message[:80]}...{message[-200:]}"
    return [*error.instance_path, *missing], message


def _object_schema(schema: Any) -> Schema:
    schema = parse_json(schema) if isinstance(schema, str) else to_plain({} if schema is None else schema)
    if not isinstance(schema, dict):
        raise ValueError("it must be an object")
    if schema and not _ROOT_KEYWORDS & schema.keys():
        if not all(isinstance(part, dict) and _ROOT_KEYWORDS & part.keys() for part in schema.values()):
            raise ValueError('it has no "type" and no "properties", so it looks like example arguments')
        schema = {"properties": schema}
    schema = {"type": "object", "properties": {}} | _repaired(schema)
    if schema["type"] != "object":
        raise ValueError(f'its type must be "object", not {schema["type"]!r}')
    return dict(schema)


def _repaired(schema: Schema) -> Schema:
    schema = map_children(schema, _repaired)
    if isinstance(kind := schema.get("type"), str):
        if kind == "any":
            del schema["type"]
        elif kind.lower() in _JSON_TYPES or kind in _TYPE_NAMES:
            schema["type"] = _TYPE_NAMES.get(kind, kind.lower())
    return schema
