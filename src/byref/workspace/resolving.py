"""Finds what a call's references point to: earlier results, and earlier calls of the same reply."""

from typing import Any

from byref.errors import CallError
from byref.events import Source
from byref.refs.marking import Marker, may_hold_references
from byref.refs.results import NAMES_SHOWN
from byref.tools import read_result
from byref.tools.arguments import Resolved
from byref.tools.tool import Tool
from byref.workspace.calls import CallRecord
from byref.workspace.outcomes import unknown_tool
from byref.workspace.round import Round


class SourceFailed(CallError):
    """The call is not at fault: one that it refers to has failed."""


class WrittenArguments:
    """A call's arguments as the model wrote them, with the references among them. Raises `CallError`."""

    def __init__(self, round_: Round, call: CallRecord, tool: Tool | None = None) -> None:
        tool = tool or round_.tool_of(call)
        if tool is None:
            offered = [name for name in round_.config.tools if name not in round_.withheld]
            raise CallError(call.problem or unknown_tool(call.name, offered))
        self.tool = tool
        self.marked = call.as_written().get_arguments()
        self.references = []
        self._round = round_
        self._call = call
        self.only_pages = call.name == read_result.NAME  # It shows a value, and takes none.
        if round_.results is not None and (self.only_pages or may_hold_references(call.arguments)):
            marker = Marker(round_.results, round_.names)
            self.marked = marker.mark(
                read_result.with_reference(self.marked) if self.only_pages else tool.decode(self.marked)
            )
            self.references = marker.found
            self._results = round_.results

    def sources(self) -> tuple[Source, ...]:
        def call_id(name: str) -> str | None:
            call = self._round.by_name.get(name)
            return call.id if call else self._results.call_ids.get(name)

        return tuple(Source(ref.argument, str(ref), ref.name, call_id(ref.name)) for ref in self.references)

    def calls_needed(self) -> list[CallRecord]:
        """The calls of this reply that it refers to. They all come before it, so there can be no cycle."""
        by_name, positions = self._round.by_name, self._round.positions
        needed = [by_name[ref.name] for ref in self.references if ref.name in by_name]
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
        return {ref.name: self._value_of(ref.name) for ref in self.references}

    def _value_of(self, name: str) -> Any:
        call = self._round.by_name.get(name)
        if call is not None and call.status != "done":
            what = "failed" if call.finished else "has not run"
            raise SourceFailed(f"Not run: it needs {name}, and that call ({call.name}) {what}.")
        early = self._round.early_results.get(name)
        return self._results.use(name) if early is None else early.value

    def filled(self, values: dict[str, Any]) -> Resolved:
        return Resolved(self.tool, self.marked, self.references, values)

    def use_up(self, resolved: Resolved) -> None:
        """Claim the iterators among the values. Each serves one call."""
        taken: dict[int, Any] = {}
        for reference, iterator in resolved.iterators:
            if id(iterator) in taken or id(iterator) in self._results.used_iterators:
                verb = "is" if iterator is resolved.parts[str(reference)] else "holds"
                raise CallError(
                    f"{reference} {verb} an iterator, which can be used only once. Call its tool again."
                )
            taken[id(iterator)] = iterator
        self._results.used_iterators |= taken
