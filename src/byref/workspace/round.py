"""The calls of one reply, and what becomes of each. A round runs nothing: the scheduler does that."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from byref.errors import CallError
from byref.events import ApprovalNeeded, CallFinished, CallProgress, CallStarted, Event, Failure
from byref.messages import Message, ToolCall
from byref.refs.results import FAILED, Entry, Results
from byref.tools.built_in import BuiltIn
from byref.tools.rendering import CHARACTERS_PER_TOKEN
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool
from byref.workspace import outcomes
from byref.workspace.approval import HeldArguments
from byref.workspace.calls import NOT_BEGUN, CallRecord, Status, move
from byref.workspace.hooks import Call, Decision, Stop
from byref.workspace.options import Config
from byref.workspace.outcomes import Returned
from byref.workspace.room import Room

Decisions = Mapping[str, Decision]

MAX_PROGRESS_MESSAGE = 1_000  # characters


class Delegate(Protocol):
    """Does the work of a delegated call through child calls, and finishes that call after the last."""

    @property
    def pending(self) -> list[Call]: ...

    def pending_ids(self) -> list[str]: ...

    def check_decisions(self, decisions: Decisions) -> None: ...

    def decide(self, decisions: Mapping[str, Any]) -> None: ...

    def interrupt(self) -> None:
        """Give a result to the child calls that were under way."""

    def skip_the_rest(self, message: str) -> None:
        """Give a result to the child calls that have not begun."""

    def child_records(self) -> Sequence[CallRecord]:
        """What has to be stored with the round."""


class Ending(Struct):
    """How a call ended, beyond what its record says."""

    result: Returned | None
    at: float
    unwritten: int = 0  # about the characters of arguments that references spared the model
    bad_arguments: tuple[str, ...] = ()
    traceback: str | None = None


class Round:
    """Until its reply is complete and `accept` is called, no name, value or event leaves a round.

    `results` is None if its calls get no names. `withheld` names the tools that the request did not offer.
    """

    parent: CallRecord | None = None  # the call that made these, if they are child calls
    parent_id: str | None = None

    def __init__(self, config: Config, results: Results | None, withheld: Collection[str] = ()) -> None:
        self.config = config
        self.results = results
        self.withheld = withheld
        self.calls: list[CallRecord] = []
        self.accepted = False
        self.changes: list[CallRecord] = []  # a call for each change of status, for those who save the round
        self.positions: dict[str, int] = {}  # by call id
        self.names: dict[str, str] = {}  # each call's name, by that name and by its id
        self.by_name: dict[str, CallRecord] = {}
        self.held: dict[str, HeldArguments] = {}  # by call id
        self.inputs: dict[str, dict[str, Any]] = {}  # by call id: what each of its references gave
        self.delegates: dict[str, Delegate] = {}  # by the id of the delegated call
        self.early: dict[str, Ending] = {}  # by call id, until the round is accepted
        self.room = Room(config, self.calls)
        self._ending: BaseException | None = None
        self._listener: Callable[[Event], None] | None = None
        self._unsent: list[Event] = []

    # Taking calls in

    def add(self, call: CallRecord, *, named: bool = True) -> CallRecord:
        """Add a call, and name it unless it comes with a name."""
        if call.status == "waiting":
            tool = self.target_of(call)
            call.read_only = tool is None or tool.read_only  # A call to no tool has no effect either.
        self.positions[call.id] = len(self.calls)
        self.calls.append(call)
        if self.results is not None and (named or call.ref):
            name = call.ref = call.ref or self.results.name_at(0 if self.accepted else len(self.by_name))
            self.names[name] = self.names[call.id] = name
            self.by_name[name] = call
            if self.accepted:
                self.results.claim(name, call.id)
        return call

    def is_start_of(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the complete reply's calls begin with those that were added while it streamed."""
        return [call.as_written() for call in self.calls] == list(calls[: len(self.calls)])

    def accept(self, calls: Sequence[ToolCall] = (), *, named: bool = True) -> None:
        """The reply is complete: its names are taken, and calls that started early count."""
        self.accepted = True
        if self.results is not None:
            for name, call in self.by_name.items():
                self.results.claim(name, call.id)
        for new in calls[len(self.calls) :]:
            self.add(CallRecord(new.id, new.name, new.arguments, new.problem), named=named)
        if self.early or self._unsent:
            self._publish_early_calls()
        if self._ending is not None:
            self.end(self._ending)

    def _publish_early_calls(self) -> None:
        listener, self._listener = self._listener, None
        early, self.early = self.early, {}
        for call_id, ending in early.items():
            self._publish(self.calls[self.positions[call_id]], ending)
        self.listen(listener)

    # Looking at them

    def tool_of(self, call: CallRecord) -> Tool | None:
        return None if call.name in self.withheld else self.config.tools.get(call.name)

    def target_of(self, call: CallRecord) -> Tool | None:
        """The tool whose rules hold for a call. For `call_each` that is the one that it names."""
        tool = self.tool_of(call)
        if not (isinstance(tool, BuiltIn) and tool.calls_another):
            return tool
        with contextlib.suppress(CallError):
            name = call.as_written().get_arguments().get("tool")
            if isinstance(name, str) and name not in self.withheld:
                return self.config.tools.get(name)
        return None

    def offered_names(self) -> list[str]:
        return [name for name in self.config.tools if name not in self.withheld]

    def inline_limit(self, tool: Tool) -> int | None:
        return None if self.results is None else tool.inline_limit or self.config.shown_whole

    @property
    def ending(self) -> BaseException | None:
        """A `Stop`, or an error for the caller. No call starts once there is one."""
        return self._ending

    @property
    def finished(self) -> bool:
        return all(call.finished for call in reversed(self.calls))

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for approval, with the arguments that will run."""
        pending = []
        for call in self.calls:
            if call.status == "held":
                pending.append(self.for_hooks(call, self.held[call.id].copy()))
            elif call.status == "delegated":
                pending += self.delegates[call.id].pending
        return pending

    def pending_ids(self) -> list[str]:
        inner = (call_id for delegate in self.delegates.values() for call_id in delegate.pending_ids())
        return [*(call.id for call in self.calls if call.status == "held"), *inner]

    def for_hooks(self, call: CallRecord, arguments: dict[str, Any]) -> Call:
        return Call(call.id, call.name, arguments, self.config.tools[call.name], self.config.deps)

    def messages(self) -> list[Message]:
        """The results, in the order of their calls."""
        return [self.message_of(call) for call in self.calls]

    def message_of(self, call: CallRecord) -> Message:
        is_last = call is self.calls[-1]
        return call.to_message(self.results.name_at() if is_last and self.results is not None else None)

    # Events

    def listen(self, listener: Callable[[Event], None] | None) -> None:
        """Send the events to `listener`, beginning with those that nobody has had yet."""
        self._listener = listener
        if self._unsent:
            events, self._unsent = self._unsent, []
            for event in events:
                self.report(event)

    def report(self, event: Event) -> None:
        if self._listener is None or not self.accepted:
            self._unsent.append(event)
            return
        try:
            self._listener(event)
        except Exception as error:  # It is for the caller, and says nothing about the call.
            self.end(error)

    # Approval

    def hold(self, call: CallRecord, arguments: HeldArguments) -> None:
        self.held[call.id] = arguments
        self.change(call, "held")
        self.ask_again(call)

    def ask_again(self, call: CallRecord) -> None:
        """Show a held or approved call as it is now, and wait for a decision on that."""
        if call.status == "approved":
            self.change(call, "held")
        arguments, inputs = self.held[call.id].copy(), self.inputs.get(call.id, {})
        self.report(
            ApprovalNeeded(call.as_written(), call.ref, self.parent_id, arguments, call.sources, inputs)
        )

    def unreported_endings(self) -> list[str]:
        """The ids of calls that have finished without anybody hearing of it, as in a restore."""
        return [event.id for event in self._unsent if isinstance(event, CallFinished)]

    # From the start to the result

    def change(self, call: CallRecord, status: Status) -> None:
        move(call, status)
        self.changes.append(call)

    def start(self, call: CallRecord) -> None:
        """Announce a call that is starting. If it must not run after all, it is finished afterwards."""
        now = time.time()
        if call.status == "starting":
            self.report(self._started(call, now))
        if call.status == "starting":  # A listener's error would have ended the round.
            call.started_at = now
            self.change(call, "running")

    def _started(self, call: CallRecord, at: float) -> CallStarted:
        inputs, delegate = self.inputs.get(call.id, {}), self.delegates.get(call.id)
        children = delegate.child_records() if delegate else ()
        items = sum(not child.finished for child in children) if isinstance(delegate, Round) else None
        return CallStarted(call.as_written(), call.ref, self.parent_id, at, call.sources, inputs, items)

    def delegated(self) -> tuple[CallStarted, ...]:
        """The calls whose child calls have yet to finish, as if they started now."""
        return tuple(self._started(call, time.time()) for call in self.calls if call.status == "delegated")

    def report_progress(self, call: CallRecord, progress: float, total: float | None, message: str) -> None:
        if call.status == "running":  # A tool that has timed out may still be at work.
            message = message[:MAX_PROGRESS_MESSAGE]
            self.report(CallProgress(call.as_written(), call.ref, self.parent_id, progress, total, message))

    def delegate(self, call: CallRecord, delegate: Delegate) -> None:
        """Leave a call to its child calls."""
        call.started_at = time.time()
        self.delegates[call.id] = delegate
        self.change(call, "delegated")
        self.changes += delegate.child_records()
        self.report(self._started(call, call.started_at))

    def succeed(self, call: CallRecord, result: Returned, unwritten: int = 0) -> None:
        """`unwritten` is about the characters of arguments that references spared the model."""
        self._finish(call, "done", Ending(result, time.time(), unwritten))

    def fail(
        self, call: CallRecord, failure: Failure, message: str, error: BaseException | None = None
    ) -> None:
        if call.finished:
            return
        if call.changed_arguments:
            message = f"{message}\n{outcomes.changed_note(call)}"
        call.content = outcomes.failure_text(call.name, message)
        ending = Ending(None, time.time())
        if failure in ("error", "unknown") and error is not None:
            ending.traceback = outcomes.log_failure(f"Tool {call.name} failed", error)
        elif failure == "invalid" and isinstance(error, BadArguments):
            ending.bad_arguments = error.parameters
        self._finish(call, failure, ending)

    def _finish(self, call: CallRecord, status: Status, ending: Ending) -> None:
        self.change(call, status)
        self.delegates.pop(call.id, None)
        call.inner_state = None
        if self.held.pop(call.id, None):
            call.stored_arguments = None
        if self.accepted:
            self._publish(call, ending)
        else:
            self.early[call.id] = ending

    def _publish(self, call: CallRecord, ending: Ending) -> None:
        """Keep a finished call's result under its name, and report it."""
        value, spared = None, 0
        if (result := ending.result) is not None:
            if self.results is not None:  # Without references, nothing could get at what a preview hides.
                result = self.room.fitted(call, self.target_of(call), result)
            if call.changed_arguments:
                result = outcomes.with_note(result, outcomes.changed_note(call))
            call.content, call.exact = result.content, result.exact
            value, spared = result.value, result.hidden + ending.unwritten
        if self.results is not None and call.ref is not None:
            if result is None or result.no_value:
                self.results.forget(call.ref, (result and result.no_value) or FAILED)
            else:
                shown = (result.content, result.exact) if result.exact else None
                self.results.keep(call.ref, Entry(value, shown), result.size)
        self.report(
            CallFinished(
                call.as_written(),
                call.ref,
                self.parent_id,
                call.content,
                call.failure,
                call.started_at,
                ending.at,
                value,
                call.sources,
                ending.bad_arguments,
                ending.traceback,
                spared // CHARACTERS_PER_TOKEN,
                self.inputs.pop(call.id, {}),
                result is not None and result.is_preview,
            )
        )

    # Ending early

    def skip(self, calls: Iterable[CallRecord], message: str) -> None:
        for call in calls:
            if call.status in NOT_BEGUN:
                self.fail(call, "skipped", message)
            elif call.id in self.delegates:
                self.delegates[call.id].skip_the_rest(message)

    def skip_the_rest(self, message: str) -> None:
        self.skip(self.calls, message)

    def skip_effects_after(self, call: CallRecord, message: str) -> None:
        later = self.calls[self.positions[call.id] + 1 :]
        self.skip([other for other in later if not other.read_only], message)

    def end(self, cause: BaseException) -> None:
        """Let no further call start. The first error is the one for the caller, and it outranks a `Stop`."""
        if self._ending is not None and cause is not self._ending:
            if isinstance(self._ending, Stop) and not isinstance(cause, Stop):
                self._ending = cause
            return
        self._ending = cause
        self.skip_the_rest(outcomes.AFTER_STOP if isinstance(cause, Stop) else outcomes.AFTER_ERROR)

    def abandon(self, message: str) -> None:
        """Give a result to every call that has none, without running anything more."""
        self.interrupt()
        self.skip_the_rest(message)

    def cancel(self) -> None:
        """Abandon the round. If it waits for a person it stays paused, so that the question stands."""
        if not self.config.approve and self.pending_ids():
            self.interrupt()
        else:
            self.abandon(outcomes.CANCELLED)

    def interrupt(self) -> None:
        for call in self.calls:
            if call.status == "running":
                self.fail(call, "unknown", outcomes.INTERRUPTED)
            elif call.status == "starting":
                self.fail(call, "skipped", outcomes.CANCELLED)
            elif call.id in self.delegates:
                self.delegates[call.id].interrupt()
