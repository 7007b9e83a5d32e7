"""The signature of a tool whose own framework validates and converts its arguments."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from byref.schemas.slots import Slot
from byref.schemas.walking import Schema
from byref.tools.from_schema import SchemaSignature
from byref.tools.signature import BadArguments


class FrameworkSignature:
    """Refuses what the framework would refuse, and leaves the arguments as they are.

    Its tool's function takes the call's id and the dict of arguments.

    Args:
        name: The tool's name.
        parameters: The JSON Schema of the arguments.
        check: Raises pydantic's `ValidationError` for bad arguments. With None, the schema decides.
        returns: The annotation of the result, if it is known.
    """

    portable = False
    description = ""

    def __init__(
        self, name: str, parameters: Schema, check: Callable[[Any], Any] | None, returns: Any = None
    ) -> None:
        self._name, self._check = name, check
        self.parameters: Schema = {"type": "object", "properties": {}} | parameters
        self.annotations: dict[str, Any] = {} if returns is None else {"return": returns}
        self.reference_only: dict[str, tuple[type, ...]] = {}
        self.only_checked: set[str] = set()
        declared = self.parameters["properties"].items()
        self.defaults = {key: s["default"] for key, s in declared if isinstance(s, dict) and "default" in s}

    @cached_property
    def slot(self) -> Slot:
        return Slot.of(self.parameters)

    @cached_property
    def _by_schema(self) -> SchemaSignature:
        return SchemaSignature(self._name, self.parameters)

    def validate(self, arguments: dict[str, Any], *, from_json: bool) -> dict[str, Any]:
        from pydantic_core import ValidationError

        if self._check is None:
            return self._by_schema.validate(arguments, from_json=from_json)
        try:
            self._check(arguments)
        except ValidationError as error:
            faults = error.errors(include_url=False, include_context=False, include_input=False)
            raise BadArguments((fault["loc"], fault["msg"]) for fault in faults) from None
        return arguments

    def bind(
        self, function: Callable[..., Any], arguments: dict[str, Any], call_id: str, deps: Any
    ) -> Callable[[], Any]:
        return partial(function, call_id, arguments)
