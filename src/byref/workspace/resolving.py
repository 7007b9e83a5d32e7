"""Finds what a call's references point to: earlier results, and earlier calls of the same reply."""

from typing import Any

from msgspec import Struct

from byref.errors import CallError
from byref.events import Source
from byref.refs.marking import Marker, Reference, may_hold_references
from byref.refs.results import NAMES_SHOWN, Results, no_value
from byref.tools.arguments import Resolved
from byref.tools.tool import Tool
from byref.values.json_text import JsonTexts
from byref.workspace.calls import CallRecord
from byref.workspace.outcomes import unknown_tool
from byref.workspace.round import Round


class SourceFailed(CallError):
    """The call is not at fault: one that it refers to has failed."""


class Marked(Struct):
    """Arguments for a tool, in which references are `Reference` objects. `values` has what those name."""

    tool: Tool
    arguments: dict[str, Any]
    references: list[Reference] = []
    values: dict[str, Any] = {}
    texts: JsonTexts | None = None

    def filled(self, values: dict[str, Any]) -> Resolved:
        return Resolved(self.tool, self.arguments, self.references, values, self.texts)


def tool_for(round_: Round, call: CallRecord) -> Tool:
    """Raises `CallError` if the request offered no such tool."""
    tool = round_.tool_of(call)
    if tool is None:
        raise CallError(call.problem or unknown_tool(call.name, round_.offered_names()))
    return tool


def whole_reference(round_: Round, value: Any, argument: str) -> Reference | None:
    """The reference that is all of an argument that the model typed, if there is one."""
    if round_.results is None or not isinstance(value, str):
        return None
    marked = Marker(round_.results, round_.names).mark(value, argument)
    return marked if isinstance(marked, Reference) else None


def mark(round_: Round, tool: Tool, arguments: dict[str, Any], written: str) -> Marked:
    """Find the references in arguments that the model typed, as all or part of the JSON text `written`."""
    if round_.results is None or not may_hold_references(written):
        return Marked(tool, arguments)
    marker = Marker(round_.results, round_.names)
    return Marked(tool, marker.mark(tool.decode(arguments)), marker.found)


class Sources:
    """The results that a call refers to. Its methods raise `CallError`."""

    def __init__(self, round_: Round, call: CallRecord, references: list[Reference]) -> None:
        assert round_.results is not None
        self._round = round_
        self._results = round_.results
        self._call = call
        self._references = references

    def for_the_record(self) -> tuple[Source, ...]:
        def call_id(name: str) -> str | None:
            call = self._round.by_name.get(name)
            return call.id if call else self._results.call_ids.get(name)

        return tuple(Source(ref.argument, str(ref), ref.name, call_id(ref.name)) for ref in self._references)

    def calls_needed(self) -> list[CallRecord]:
        """The calls of this reply that it refers to. They all come before it, so there can be no cycle."""
        by_name, positions = self._round.by_name, self._round.positions
        needed = [by_name[ref.name] for ref in self._references if ref.name in by_name]
        for other in needed:
            if positions[other.id] >= (own := positions[self._call.id]):
                usable = [name for name in self._results.latest_names() if name not in by_name]
                usable += [name for name, call in by_name.items() if positions[call.id] < own]
                raise CallError(
                    f"This call is {self._call.ref}, so it cannot use {other.ref}, only earlier results. "
                    f"There are: {', '.join(usable[-NAMES_SHOWN:]) or 'none yet'}."
                )
        return needed

    def values(self) -> dict[str, Any]:
        """The value of each name that it refers to. The calls that it needs must have finished."""
        return {ref.name: self._value_of(ref.name) for ref in self._references}

    def _value_of(self, name: str) -> Any:
        call = self._round.by_name.get(name)
        if call is None:
            return self._results.use(name)
        if call.status != "done":
            what = "failed" if call.finished else "has not run"
            raise SourceFailed(f"Not run: it needs {name}, and that call ({call.name}) {what}.")
        if call.incomplete:
            if not self._call.read_only:
                raise SourceFailed(f"Not run: it depends on {name}, and so on items that are not done.")
            self._call.incomplete = True
        early = self._round.early.get(call.id)
        if early is None or early.result is None:
            return self._results.use(name)
        if early.result.no_value:
            raise no_value(name, early.result.no_value)
        return early.result.value


def use_up(resolved: Resolved, results: Results | None) -> None:
    """Claim the iterators among a call's arguments. Each serves one call."""
    assert results is not None, "only a reference can give an iterator"
    taken: dict[int, Any] = {}
    for reference, iterator in resolved.iterators:
        if id(iterator) in taken or id(iterator) in results.used_iterators:
            verb = "is" if iterator is resolved.parts[str(reference)] else "holds"
            raise CallError(
                f"{reference} {verb} an iterator, which can be used only once. Call its tool again."
            )
        taken[id(iterator)] = iterator
    results.used_iterators |= taken
