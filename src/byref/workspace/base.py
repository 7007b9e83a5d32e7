"""The part of a workspace that every client uses: its tools, its results, and the steps of a round."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Self

from byref import bridge
from byref.errors import UsageError
from byref.messages import Message, ToolCall, text_of
from byref.refs.labels import NOTE, NOTE_FOR_EXPANDING, value_note
from byref.refs.results import Entry, Results
from byref.tools.tool import Tool, instructions_of
from byref.values.sizes import is_large
from byref.workspace import outcomes
from byref.workspace.calls import CallRecord
from byref.workspace.history import adopt_labels, adopt_messages
from byref.workspace.hooks import Call
from byref.workspace.options import Config
from byref.workspace.reopening import reopen
from byref.workspace.round import Round
from byref.workspace.saving import StateWriter, stored_round
from byref.workspace.scheduler import Caller, Scheduler
from byref.workspace.state import OpenRound, ResultsState, escaped
from byref.workspace.stored_results import Blobs, restore_results
from byref.workspace.toolset import tools_for_deferring, tools_for_references

VALUE_INLINE_LIMIT = 1_000


class BaseWorkspace:
    """For each reply a client calls `new_round` and `open`, runs a `Scheduler`, and calls `close`."""

    def __init__(self, config: Config, references: bool, name_prefix: str = "r") -> None:
        self.config = config
        self.results = Results(config.max_result_bytes, name_prefix)
        """The Python values by name. Delete one to free it, or add one of your own under a word."""
        self.references = False
        self.round: Round | None = None  # the latest, until it is closed
        self._uncarried: set[str] = set()  # names that no message carries, so that a state has to
        self._unreadable: dict[str, Any] = {}  # stored values that this process cannot read, by name
        self._writer: StateWriter | None = None
        self._offered = config.tools
        self._add_tools(tools_for_deferring(config))
        if references:
            self.switch_references_on()

    def switch_references_on(self) -> None:
        """Name results from now on, and offer the built-in tools. If that is so already, do nothing."""
        if not self.references:
            self._add_tools(tools_for_references(self.config, self.results))
            self.references = True

    def set_tools(self, tools: Mapping[str, Tool]) -> None:
        """Take these in place of the user's tools, with the built-in ones that go with them."""
        config = self.config
        config.tools, config.index, self._offered = tools, None, tools
        self._add_tools(tools_for_deferring(config))
        if self.references:
            self._add_tools(tools_for_references(config, self.results))

    def _add_tools(self, built_in: list[Tool]) -> None:
        if built_in:
            config = self.config
            config.tools = {**config.tools, **{tool.name: tool for tool in built_in}}
            self._offered = {
                name: tool for name, tool in config.tools.items() if not config.is_deferred(tool)
            }

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools to offer the model by name, the built-in ones included and the deferred ones not."""
        return self._offered

    @property
    def instructions(self) -> str:
        """What the model has to be told of the tools and of references. Add it to your system text."""
        note = NOTE_FOR_EXPANDING if self.config.expand_answers else NOTE
        return "\n\n".join(
            [*instructions_of(self.config.tools.values()), *([note] if self.references else [])]
        )

    # The steps of a round

    def new_round(self, withheld: Collection[str] = ()) -> Round:
        """A round for a reply that is yet to come. The tools named in `withheld` do not run in it."""
        return Round(self.config, self.results if self.references else None, withheld)

    def open(self, round_: Round, calls: Sequence[ToolCall], *, cut_off: bool = False) -> Round:
        """Give a new round its complete reply. The calls of one that was `cut_off` get no names."""
        self.round = round_
        round_.accept(calls, named=not cut_off)
        return round_

    def reopen(self, stored: OpenRound) -> Round:
        """Go on with a round from its records. An effect that had started is reported as unknown."""
        round_ = self.new_round(stored.withheld)
        for call in stored.calls:
            if not call.finished and self.references:
                call.ref = call.ref or self.results.names.get(call.id)
        reopen(round_, stored)
        names = set(round_.by_name)
        self.results.left_history -= names
        self._uncarried -= names
        self.round = round_
        return round_

    def close(self, round_: Round) -> list[Message]:
        """The results of a round whose calls have all finished, as tool messages."""
        if self.round is round_:
            self.round = None
        round_.listen(None)
        self.results.trim(spare=round_.by_name)
        return round_.messages()

    def pending_calls(self) -> list[Call[Any]]:
        """The calls of the open round that wait for approval."""
        return [] if self.round is None else self.round.pending

    # What the model can refer to

    def follow_messages(self, messages: Iterable[Message]) -> None:
        """Take these as the whole history: adopt their results, and fail references to any that have left."""
        carried, present = adopt_messages(self.results, messages)
        self._uncarried = self._other_names(carried)
        self.results.left_history = self._other_names(present)
        for name in self._uncarried:
            if (entry := self.results.entries.get(name)) and entry.shown:
                entry.shown = None
                self.results.report_change(name)

    def follow_labels(self, texts: Iterable[tuple[str, str]]) -> None:
        """The same for a history in a vendor's shape, given the call id and the text of each result."""
        known = set(self.results.call_ids)
        self.results.left_history = self._other_names(adopt_labels(self.results, texts))
        self._uncarried |= self.results.call_ids.keys() - known

    def _other_names(self, names: set[str]) -> set[str]:
        return self.results.call_ids.keys() - names - set(self.round.by_name if self.round else ())

    async def add_values(self, values: Mapping[str, Any]) -> list[str]:
        """Keep the caller's values under their names, and return a line on each for the model."""
        for name in values:
            self.results.check_name(name)
        notes = []
        for name, value in values.items():
            if is_large(value):
                kept = await bridge.in_worker(outcomes.returned, value, VALUE_INLINE_LIMIT)
            else:
                kept = outcomes.returned(value, VALUE_INLINE_LIMIT)
            self.results.keep(name, Entry(kept.value), None)
            notes.append(value_note(name, text_of(kept.content)))
        return notes

    async def resolve_for(self, tool: Tool, arguments: str, run_plain: bridge.ThreadRunner) -> dict[str, Any]:
        """Resolve and validate JSON arguments that belong to no call, such as a typed answer."""
        scheduler = Scheduler(self.new_round(), Caller(run_plain))
        prepared = await scheduler.prepare(CallRecord("", tool.name, arguments), tool)
        assert prepared is not None, "only a call of the same reply can hold it up"
        return prepared.validated

    # States and copies

    def state_fields(self, blobs: Blobs | None = None) -> dict[str, Any]:
        """Its part of a state, as fresh JSON values. Large values go to `blobs`, or else to its own."""
        writer = self._own_writer() if blobs is None else StateWriter(self.results, blobs, follow=False)
        return self._completed(writer.fresh(self.round), copy.deepcopy(self._unreadable))

    async def prepare_checkpoint(self, run_plain: bridge.ThreadRunner) -> None:
        """Encode the values that are new, without holding up the event loop."""
        await self._own_writer().catch_up(run_plain)

    def checkpoint_fields(self) -> dict[str, Any]:
        """Its part of a state, right after `prepare_checkpoint`. It shares parts with earlier checkpoints."""
        return self._completed(self._own_writer().shared(self.round), self._unreadable)

    def _own_writer(self) -> StateWriter:
        self._writer = self._writer or StateWriter(self.results, self.config.blobs)
        return self._writer

    def _completed(self, fields: dict[str, Any], unreadable: dict[str, Any]) -> dict[str, Any]:
        fields["references"] = self.references
        call_ids = self.results.call_ids
        fields["names"] = (
            escaped({call_ids[name]: name for name in self._uncarried}) if self._uncarried else {}
        )
        for name, stored in unreadable.items():
            if name not in self.results:
                fields["results"][name] = stored
                fields["missing"].pop(name, None)
        return fields

    def restore(self, state: ResultsState, messages: Iterable[Message]) -> None:
        """Fill a new workspace from a state and the messages that were stored with it."""
        self._unreadable = escaped(restore_results(state, self.results, self.config.blobs))
        self.follow_messages(messages)
        if state.round is not None:
            self.reopen(state.round)

    def fork_at(self, next_number: int) -> tuple[Self, set[str]]:
        """A fork without the open round, whose next call has this number, and the names that it lacks."""
        closed = copy.copy(self)
        closed.round = None
        other = closed.fork()
        later = other.results.renumber(next_number)
        other._uncarried -= later
        other._unreadable = {name: form for name, form in self._unreadable.items() if name not in later}
        return other, later

    def fork(self) -> Self:
        """A workspace that goes its own way from here. The values of results are shared."""
        other = copy.copy(self)
        other.config, other.results = dataclasses.replace(self.config), self.results.fork()
        other._uncarried, other._writer = self._uncarried.copy(), None
        if self.round is not None:
            other.round = other.new_round(self.round.withheld)
            reopen(other.round, stored_round(self.round), self.round)
        return other


def need_references(tools: Iterable[Tool], *, allowed: bool, expand_answers: bool = False) -> bool:
    """Whether the option or a tool's parameter needs references. Unless they are `allowed`, it raises."""
    if expand_answers and not allowed:
        raise UsageError("expand_answers=True needs references. Leave out tc_refs=False.")
    needy = next((tool for tool in tools if tool.reference_only), None)
    if needy is not None and not allowed:
        raise UsageError(
            f"Parameter {next(iter(needy.reference_only))!r} of tool {needy.name} takes only references, "
            "since its type has no JSON form. Leave out tc_refs=False."
        )
    return expand_answers or needy is not None
