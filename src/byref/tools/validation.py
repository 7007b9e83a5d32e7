"""Checks arguments against a function's annotations, by the same rules wherever a value came from."""

import json
from decimal import Decimal
from functools import cached_property
from typing import Any, NotRequired, get_args, get_origin

import msgspec
from pydantic_core import ValidationError

from byref.schemas.slots import Slot, map_values
from byref.tools.compiled import DECIMAL_MARK, SPELLINGS_MARK, CompiledFields
from byref.tools.compiling import compile_fields
from byref.tools.nested import find_all, is_json
from byref.tools.non_finite import has_non_finite, read_as_non_finite
from byref.tools.signature import BadArguments
from byref.values.adapter import SLICE, slices
from byref.values.json_text import PreciseNumber
from byref.values.jsonform import SCALARS

Arguments = dict[str, Any]

_SIMPLE_TYPES = frozenset({str, int, bool, type(None)})


class ArgumentValidator:
    """Validates a dict with these fields. `rest` is the type under any other key, or None for no others."""

    def __init__(self, fields: dict[str, Any], rest: Any) -> None:
        self._fields, self._rest = fields, rest
        self.compiled = compile_fields(fields, rest)
        self._without: dict[tuple[str, ...], CompiledFields] = {(): self.compiled}

    def validate(self, arguments: Arguments, *, from_json: bool) -> Arguments:
        """The arguments as the function takes them. Raises `BadArguments`."""
        given = arguments
        if self.compiled.needs_respelling or (
            not _is_simple(arguments) and find_all(arguments, PreciseNumber)
        ):
            given = self._fitted(arguments)
        if from_json and given is arguments and not self.compiled.classes:
            try:
                validated = self._run([(self.compiled, msgspec.json.encode(given))])
            except UnicodeEncodeError:
                raise BadArguments([((), "a string holds half of a surrogate pair")]) from None
        else:
            validated = self._run_in_slices(arguments, given)
        if not _is_simple(validated) and has_non_finite(validated):
            faults = [
                ([name], f"{text!r:.60} is not a finite number")
                for name, value in arguments.items()
                for text in read_as_non_finite(value, validated.get(name, validated))
            ]
            if faults:
                raise BadArguments(faults)
        return validated

    def _fitted(self, arguments: Arguments) -> Arguments:
        """The arguments with each number and key in the form that pydantic needs to lose nothing."""
        return {
            name: map_values(value, self.compiled.slot.child(name), _fit)
            if self.compiled.needs_respelling or find_all(value, PreciseNumber)
            else value
            for name, value in arguments.items()
        }

    def _run_in_slices(self, arguments: Arguments, fitted: Arguments) -> Arguments:
        """pydantic lets no other thread run while it validates, so it gets a long list a slice at a time."""
        long = [
            name
            for name, value in fitted.items()
            if type(value) is list and len(value) > SLICE and name in self._sliceable_lists
        ]
        validated = self._run(self._split(arguments, fitted | {name: [] for name in long}))
        return validated | {name: self._run_on_long_list(name, fitted[name]) for name in long}

    def _run_on_long_list(self, name: str, items: list[Any]) -> list[Any]:
        compiled, validated = self._sliceable_lists[name], []
        for part in slices(len(items)):
            try:
                validated += self._run([(compiled, {name: items[part]})])[name]
            except BadArguments as refusal:
                faults = [((name, part.start + at, *rest), text) for (_, at, *rest), text in refusal.faults]
                raise BadArguments(faults) from None
        return validated

    @cached_property
    def _sliceable_lists(self) -> dict[str, CompiledFields]:
        """The list parameters with no rule that has to see the whole list, or the other arguments."""
        return {
            name: compile_fields({name: field})
            for name, field in self._fields.items()
            if get_origin(get_args(field)[0] if get_origin(field) is NotRequired else field) is list
            and "Validator(" not in repr(field)
            and not self.compiled.is_strict
        }

    def _split(
        self, arguments: Arguments, fitted: Arguments
    ) -> list[tuple[CompiledFields, Arguments | bytes]]:
        """Each strict parameter that was given JSON, as JSON, and then all other arguments as they are.

        A strict type takes a date, a tuple or a model in its JSON form only when it validates JSON.
        """
        others = dict(fitted)
        parts: list[tuple[CompiledFields, Arguments | bytes]] = []
        apart = []
        for name, field in self._strict_fields.items():
            key = next((key for key in (*field.schema["properties"], name) if key in others), None)
            if key is not None and is_json(arguments[key]):
                parts.append((field, json.dumps({key: others.pop(key)}, default=str).encode()))
                apart.append(name)
        if (remaining := self._without.get(tuple(apart))) is None:
            fields = {name: field for name, field in self._fields.items() if name not in apart}
            remaining = self._without[tuple(apart)] = compile_fields(fields, self._rest)
        return [*parts, (remaining, others)]

    @cached_property
    def _strict_fields(self) -> dict[str, CompiledFields]:
        if not self.compiled.is_strict:
            return {}
        each = {name: compile_fields({name: field}) for name, field in self._fields.items()}
        return {name: compiled for name, compiled in each.items() if compiled.is_strict}

    def _run(self, parts: list[tuple[CompiledFields, Arguments | bytes]]) -> Arguments:
        validated: Arguments = {}
        faults = []
        for compiled, part in parts:
            try:
                validated |= compiled.validate(part)
            except ValidationError as error:
                faults += error.errors(include_url=False, include_context=False)
        if faults:
            raise BadArguments((fault["loc"], self._explain(fault)) for fault in faults)
        return validated

    def _explain(self, fault: Any) -> str:
        given = fault["input"]
        got = (
            f"{given!r:.60}"
            if type(given) in SCALARS or type(given) is str
            else f"a {given.__class__.__name__}"
        )
        if fault["type"] == "missing":
            return "required, but missing"
        if fault["type"] == "extra_forbidden" and len(fault["loc"]) == 1:
            names = ", ".join(self.compiled.schema["properties"])
            return f"no such parameter. The parameters are: {names or 'none'}"
        if fault["type"] == "is_instance_of" and isinstance(given, str | list | dict):
            return f'{fault["msg"]}, so pass a reference to one, such as "$`r1`" (got {got})'
        return f"{fault['msg']} (got {got})"


def _is_simple(arguments: Arguments) -> bool:
    """Most calls hold nothing that is or contains a fraction, and are spared the searches."""
    return _SIMPLE_TYPES.issuperset(map(type, arguments.values()))


def _fit(value: Any, slot: Slot) -> Any:
    if isinstance(value, PreciseNumber):
        takes_decimal = any(DECIMAL_MARK in branch for branch in slot.branches)
        return Decimal(value.text) if takes_decimal else float(value)
    if type(value) is dict and any(branch.get(SPELLINGS_MARK) for branch in slot.branches):
        return {_respelt(key, value, slot): item for key, item in value.items()}
    return value


def _respelt(key: str, given: Arguments, slot: Slot) -> str:
    """The key as the schema shows it, unless that one is given too or the members of a union disagree."""
    spellings = {
        branch.get(SPELLINGS_MARK, {}).get(key, key)
        for branch in slot.branches
        if key in branch.get("properties", ()) or branch.get("additionalProperties")
    }
    return spellings.pop() if len(spellings) == 1 and not spellings & given.keys() else key
