"""The calls of one reply, and what becomes of each. A round runs nothing: the scheduler does that."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from byref.errors import UsageError
from byref.events import ApprovalNeeded, CallFinished, CallProgress, CallStarted, Event, Failure
from byref.messages import Message, ToolCall
from byref.refs.results import FAILED, Entry, Results
from byref.tools.rendering import CHARACTERS_PER_TOKEN
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool
from byref.workspace import outcomes
from byref.workspace.approval import HeldArguments
from byref.workspace.calls import NOT_BEGUN, CallRecord, Status, move
from byref.workspace.hooks import Call, Deny, Stop
from byref.workspace.options import Config
from byref.workspace.outcomes import Returned

Decisions = Mapping[str, bool | Deny]

MAX_PROGRESS_MESSAGE = 1_000  # characters


class Round:
    """Until its reply is complete and `accept` is called, no name, value or event leaves a round.

    `results` is None with references off. `withheld` names the tools that the request did not offer.
    """

    def __init__(self, config: Config, results: Results | None, withheld: Collection[str] = ()) -> None:
        self.config = config
        self.results = results
        self.withheld = withheld
        self.calls: list[CallRecord] = []
        self.accepted = False
        self.ending: BaseException | None = None  # A `Stop`, or an error for the caller. No call starts then.
        self.changes: list[CallRecord] = []  # a call for each change of status, for those who save the round
        self.positions: dict[str, int] = {}  # by call id
        self.names: dict[str, str] = {}  # each call's name, by that name and by its id
        self.by_name: dict[str, CallRecord] = {}
        self.held: dict[str, HeldArguments] = {}  # by call id
        self.early_results: dict[str, Returned] = {}  # by name, until the round is accepted
        self._listener: Callable[[Event], None] | None = None
        self._unsent: list[Event] = []

    # Taking calls in

    def add(self, call: CallRecord, *, named: bool = True) -> CallRecord:
        """Add a call, and name it unless it comes with a name."""
        if call.status == "waiting":
            tool = self.tool_of(call)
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
                if call.finished:
                    self._keep(call, self.early_results.pop(name, None))
        for new in calls[len(self.calls) :]:
            self.add(CallRecord(new.id, new.name, new.arguments, new.problem), named=named)
        self.listen(self._listener)
        if self.ending is not None:
            self.end(self.ending)

    # Looking at them

    def tool_of(self, call: CallRecord) -> Tool | None:
        return None if call.name in self.withheld else self.config.tools.get(call.name)

    def inline_limit(self, tool: Tool) -> int | None:
        return None if self.results is None else tool.inline_limit or self.config.inline_limit

    @property
    def finished(self) -> bool:
        return all(call.finished for call in reversed(self.calls))

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for approval, with the arguments that will run."""
        return [
            self.for_hooks(call, self.held[call.id].copy()) for call in self.calls if call.status == "held"
        ]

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
                self._report(event)

    def _report(self, event: Event) -> None:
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
        self._report(ApprovalNeeded(call.as_written(), call.ref, self.held[call.id].copy()))

    def check_decisions(self, decisions: Decisions) -> None:
        """Raise `UsageError` unless each decision is on a pending call."""
        if not isinstance(decisions, Mapping):
            raise UsageError("resume takes a dict by call id, such as {chat.pending[0].id: True}.")
        pending = [call.id for call in self.calls if call.status == "held"]
        # A call can fail while its state is restored. Whoever decides on it has not heard of that yet.
        known = {*pending, *(event.id for event in self._unsent if isinstance(event, CallFinished))}
        for call_id, decision in decisions.items():
            if call_id not in known:
                listed = ", ".join(pending) or "none"
                raise UsageError(f"No call with the id {call_id!r} is pending. Pending are: {listed}.")
            if not isinstance(decision, bool | Deny):
                raise UsageError(f"The decision on {call_id} must be True, False or Deny(reason).")

    def decide(self, decisions: Mapping[str, Any]) -> None:
        for call_id, decision in decisions.items():
            call = self.calls[self.positions[call_id]]
            if call.finished:
                continue
            if decision is True:  # Nothing else allows a call, since the answer "no" is true as well.
                self.change(call, "approved")
            else:
                reason = decision.reason if isinstance(decision, Deny) else ""
                self.fail(
                    call, "denied", f"The call was denied, and did not run.{reason and f' Reason: {reason}'}"
                )

    # From the start to the result

    def change(self, call: CallRecord, status: Status) -> None:
        move(call, status)
        self.changes.append(call)

    def start(self, call: CallRecord) -> bool:
        """Announce a call that is starting. False if it must not run after all."""
        now = time.time()
        if call.status == "starting":
            self._report(CallStarted(call.as_written(), call.ref, now))
        if call.status != "starting":
            return False
        call.started_at = now
        self.change(call, "running")
        return True

    def report_progress(self, call: CallRecord, progress: float, total: float | None, message: str) -> None:
        if call.status == "running":  # A tool that has timed out may still be at work.
            message = message[:MAX_PROGRESS_MESSAGE]
            self._report(CallProgress(call.as_written(), call.ref, progress, total, message))

    def succeed(self, call: CallRecord, result: Returned, unwritten: int = 0) -> None:
        """`unwritten` is about the characters of arguments that references spared the model."""
        call.content, call.exact = result.content, result.exact
        self._finish(call, "done", result, saved_tokens=(result.hidden + unwritten) // CHARACTERS_PER_TOKEN)

    def fail(
        self, call: CallRecord, failure: Failure, message: str, error: BaseException | None = None
    ) -> None:
        if call.finished:
            return
        call.content = outcomes.failure_text(call.name, message)
        trace = None
        if failure == "error" and error is not None:
            trace = outcomes.log_failure(f"Tool {call.name} failed", error)
        faulty = error.parameters if failure == "invalid" and isinstance(error, BadArguments) else ()
        self._finish(call, failure, None, bad_arguments=faulty, traceback=trace)

    def _finish(self, call: CallRecord, status: Status, result: Returned | None, **details: Any) -> None:
        self.change(call, status)
        if self.held.pop(call.id, None):
            call.stored_arguments = None
        if self.accepted:
            self._keep(call, result)
        elif call.ref and result is not None:
            self.early_results[call.ref] = result
        value = None if result is None else result.value
        times = call.started_at, time.time()
        self._report(
            CallFinished(
                call.as_written(),
                call.ref,
                call.content,
                call.failure,
                *times,
                value,
                call.sources,
                **details,
            )
        )

    def _keep(self, call: CallRecord, result: Returned | None) -> None:
        if self.results is None or call.ref is None:
            return
        if result is None:
            self.results.forget(call.ref, FAILED)
        else:
            shown = (result.content, result.exact) if result.exact else None
            self.results.keep(call.ref, Entry(result.value, shown), result.size)

    # Ending early

    def skip(self, calls: Iterable[CallRecord], message: str) -> None:
        for call in calls:
            if call.status in NOT_BEGUN:
                self.fail(call, "skipped", message)

    def end(self, cause: BaseException) -> None:
        """Let no further call start. The first error is the one for the caller, and it outranks a `Stop`."""
        if self.ending is not None and cause is not self.ending:
            if isinstance(self.ending, Stop) and not isinstance(cause, Stop):
                self.ending = cause
            return
        self.ending = cause
        self.skip(self.calls, outcomes.AFTER_STOP if isinstance(cause, Stop) else outcomes.AFTER_ERROR)

    def abandon(self, message: str) -> None:
        """Give a result to every call that has none, without running anything more."""
        self._interrupt()
        self.skip(self.calls, message)

    def cancel(self) -> None:
        """Abandon the round. If it waits for a person it stays paused, so that the question stands."""
        if self.config.approve is None and any(call.status == "held" for call in self.calls):
            self._interrupt()
            self.skip([call for call in self.calls if call.status == "starting"], outcomes.CANCELLED)
        else:
            self.abandon(outcomes.CANCELLED)

    def _interrupt(self) -> None:
        for call in self.calls:
            if call.status == "running":
                self.fail(call, "unknown", outcomes.INTERRUPTED)
