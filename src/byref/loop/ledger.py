"""The calls of one reply, and what became of each. `Round` adds when they run."""

import logging
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import Any

from byref.errors import UsageError
from byref.events import CallFinished, Event
from byref.loop.job import Job
from byref.loop.scope import Scope
from byref.loop.setup import Setup
from byref.messages import Message, ToolCall, ToolResponse
from byref.refs.results import Results
from byref.tools.rendering import CHARACTERS_PER_TOKEN, INLINE_LIMIT, cut, show
from byref.tools.signature import BadArguments
from byref.workspace.hooks import Call, Deny, Stop

log = logging.getLogger("byref")

INTERRUPTED = "The call was interrupted while it ran, so its outcome is unknown."
CANCELLED = "Not run: the turn was cancelled first."
STOPPED = "Not run: an earlier call ended the turn."


class Ledger:
    """`results` is None with references off. Until `accept`, no name, value or event gets out."""

    def __init__(self, setup: Setup, results: Results | None, emit: Callable[[Event], None]) -> None:
        self.setup = setup
        self.results = results
        self.emit = emit
        self.jobs: list[Job] = []
        self.stop: Stop | None = None
        self._scope = None if results is None else Scope(results)
        self._unconfirmed: list[Event] | None = []  # the events of early starts; None once accepted

    def add(self, call: ToolCall, ref: str | None = None, *, named: bool = True) -> Job:
        job = Job(call, self.setup.tools.get(call.name), len(self.jobs), ref)
        self.jobs.append(job)
        if self._scope is not None and named:
            self._scope.add(job)
        return job

    def continues(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the complete reply's calls begin with those that were added while it streamed."""
        return [job.call for job in self.jobs] == list(calls[: len(self.jobs)])

    def accept(self, calls: Sequence[ToolCall] = (), *, named: bool = True) -> None:
        """The reply is complete: its names are taken, and early starts count."""
        events, self._unconfirmed = self._unconfirmed or (), None
        if self._scope is not None:
            self._scope.confirm()
        for call in calls[len(self.jobs) :]:
            self.add(call, named=named)
        for event in events:
            self.emit(event)
        if self.stop is not None:
            self._skip(self.jobs, STOPPED)

    def view(self, job: Job, arguments: dict[str, Any] | None = None) -> Call:
        """The call as user code sees it: with the arguments that are held, unless others are given."""
        assert job.tool is not None
        if arguments is None:
            arguments = job.held.arguments() if job.held else {}
        return Call(job.call.id, job.call.name, arguments, job.tool, self.setup.deps)

    def check_decisions(self, decisions: Mapping[str, Any]) -> dict[Job, bool | Deny]:
        pending = {job.call.id: job for job in self.jobs if job.pending}
        for call_id, decision in decisions.items():
            if call_id not in pending:
                known = ", ".join(pending) or "none"
                raise UsageError(f"No call with the id {call_id!r} is pending. Pending are: {known}.")
            if not isinstance(decision, bool | Deny):
                raise UsageError(f"The decision on {call_id} must be True, False or Deny(reason).")
        return {pending[call_id]: decision for call_id, decision in decisions.items()}

    def decide(self, job: Job, decision: Any) -> None:
        if decision is True:  # and nothing else: the answer "no" is true too
            job.approved = True
        else:
            reason = f" Reason: {decision.reason}" if isinstance(decision, Deny) and decision.reason else ""
            self.fail(job, "denied", f"The call was denied, and did not run.{reason}")

    def succeed(self, job: Job, value: Any) -> None:
        """Take what a tool or a hook returned."""
        if isinstance(value, Deny):
            self.decide(job, value)
            return
        stop = value if isinstance(value, Stop) else None
        value = value if stop is None else stop.value
        shown = show(value, self._inline_limit(job))
        job.content, job.form, job.size = shown.content, shown.exact, shown.size
        job.value = value.content if isinstance(value, ToolResponse) else value
        self._settle(job, saved_tokens=(shown.hidden + job.unwritten) // CHARACTERS_PER_TOKEN)
        if stop is not None:
            self.stop = self.stop or stop
            self._skip(self.jobs, STOPPED)

    def _inline_limit(self, job: Job) -> int | None:
        assert job.tool is not None
        return None if self.results is None else job.tool.inline_limit or self.setup.inline_limit

    def fail(self, job: Job, failure: str, message: str, error: BaseException | None = None) -> None:
        if job.done:
            return
        job.failure = failure
        job.content = cut(f"Error executing {job.call.name[:200]}: {message}", INLINE_LIMIT)
        trace = None
        if failure == "error" and error is not None:
            raised = type(error), error, _from_the_users_code(error.__traceback__)
            log.warning("Tool %s failed", job.call.name, exc_info=raised)
            trace = "".join(traceback.format_exception(*raised))
        faulty = error.parameters if failure == "invalid" and isinstance(error, BadArguments) else ()
        self._settle(job, bad_arguments=faulty, traceback=trace)

    def abandon(self, message: str) -> None:
        """Give every call that has no result one, without running anything more."""
        self._interrupt()
        self._skip(self.jobs, message)

    def cancel(self) -> None:
        """Abandon the round, unless it waits for a person: then it stays paused, so the question stands."""
        if self.setup.approve is None and any(job.pending for job in self.jobs):
            self._interrupt()
        else:
            self.abandon(CANCELLED)

    def _interrupt(self) -> None:
        for job in self.jobs:
            if job.started_at is not None:
                self.fail(job, "unknown", INTERRUPTED)

    def _skip(self, jobs: list[Job], message: str) -> None:
        for job in jobs:
            if job.started_at is None:
                self.fail(job, "skipped", message)

    def _settle(self, job: Job, **details: Any) -> None:
        if self._scope is not None:
            self._scope.keep(job)
        times = job.started_at, time.time()
        self._report(
            CallFinished(
                job.call, job.ref, job.content or "", job.failure, *times, job.value, job.sources, **details
            )
        )

    def _report(self, event: Event) -> None:
        if self._unconfirmed is None:
            self.emit(event)
        else:
            self._unconfirmed.append(event)

    def messages(self) -> list[Message]:
        """The results, in call order."""
        next_ref = None if self.results is None else self.results.name_at()
        return [job.to_message(next_ref if job is self.jobs[-1] else None) for job in self.jobs]


def _from_the_users_code(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith("byref."):
        frames = frames.tb_next
    return frames
