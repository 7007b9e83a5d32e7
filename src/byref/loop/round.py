"""The scheduler: when each call of one reply runs, and what becomes of it."""

import asyncio
import logging
import time
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from byref import bridge
from byref.errors import Abort, CallError, UsageError
from byref.events import ApprovalNeeded, CallFinished, CallStarted, Event, current_call
from byref.loop.approval import Held
from byref.loop.hooks import Call, Deny, Stop, around, call_back
from byref.loop.job import Job, unknown_tool
from byref.loop.scope import Scope, SourceFailed
from byref.loop.setup import Setup
from byref.messages import Message, ToolCall, ToolResponse
from byref.refs.marking import may_hold_references
from byref.refs.results import Results
from byref.refs.sizes import estimate
from byref.tools import read_result
from byref.tools.arguments import Resolved
from byref.tools.rendering import CHARACTERS_PER_TOKEN, INLINE_LIMIT, cut, show
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool

log = logging.getLogger("byref")
log.addHandler(logging.NullHandler())

INTERRUPTED = "The call was interrupted while it ran, so its outcome is unknown."
CANCELLED = "Not run: the turn was cancelled first."


class Round:
    """The calls of one reply. `results` is None with references off.

    Calls may be offered while the reply still streams. Nothing that they do shows until `accept`.
    """

    def __init__(self, setup: Setup, results: Results | None, emit: Callable[[Event], None]) -> None:
        self.setup = setup
        self.results = results
        self.emit = emit
        self.gate: Callable[[], Awaitable[None]] | None = None  # awaited before each effect
        self.jobs: list[Job] = []
        self.stop: Stop | None = None
        self._scope = None if results is None else Scope(results)
        self._unconfirmed: list[Event] | None = []  # events of early starts; None once accepted
        self._may_start_early = True
        self._error: BaseException | None = None
        self._first_held = float("inf")
        self._accepted: asyncio.Event | None = None
        self._slots: asyncio.Semaphore | None = None
        self._saving: asyncio.Lock | None = None

    # The reply arrives

    def offer(self, call: ToolCall) -> None:
        """Take a call of a reply that is still streaming, and start it if that is safe."""
        job = self.add(call)
        self._may_start_early &= job.read_only and not (job.tool and job.tool.approve)
        if self._may_start_early:
            self._accepted = self._accepted or asyncio.Event()
            self._spawn(job, ())

    def add(self, call: ToolCall, ref: str | None = None, *, named: bool = True) -> Job:
        job = Job(call, self.setup.tools.get(call.name), len(self.jobs), ref)
        self.jobs.append(job)
        if self._scope is not None and named:
            self._scope.add(job)
        return job

    def continues(self, calls: Sequence[ToolCall]) -> bool:
        """Whether the complete reply's calls begin with those that were offered."""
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
        if self._accepted is not None:
            self._accepted.set()
        if self.stop is not None or self._error is not None:
            self._skip(self.jobs, "Not run: an earlier call ended the turn.")

    def tasks(self) -> list[asyncio.Task[None]]:
        return [job.task for job in self.jobs if job.task is not None]

    # Scheduling

    async def run(self) -> bool:
        """Run every call that can run. False if some wait for approval."""
        self._first_held = float("inf")
        self._slots = self._slots if self.tasks() else None  # a resumed round may be on another loop
        self._saving = None
        running: list[Job] = []
        try:
            for job in self.jobs:
                if job.task is None and not job.done:
                    if self.setup.runs_alone(job.tool):
                        await _finish(running)
                        running = []
                        await self._advance(job, ())
                        continue
                    self._spawn(
                        job, [other for other in running if not other.read_only] if job.read_only else ()
                    )
                running.append(job)
            await _finish(running)
        except BaseException:
            await bridge.cancel_and_wait(self.tasks())
            self.abandon(CANCELLED)
            raise
        finally:
            for job in self.jobs:
                job.task = None
        if self._error is not None:
            raise self._error
        return all(job.done for job in self.jobs)

    def _spawn(self, job: Job, after: Sequence[Job]) -> None:
        self._slots = self._slots or asyncio.Semaphore(self.setup.max_concurrency)
        job.task = asyncio.create_task(self._advance(job, after))

    async def _advance(self, job: Job, after: Sequence[Job]) -> None:
        """Take a call as far as it can go: to its result, or to a wait for approval."""
        try:
            await _finish(after)
            arguments = await self._arguments(job)
            if arguments is None or job.position > self._first_held:
                return
            if job.task is None or self._slots is None:
                await self._execute(job, arguments)
            else:
                async with self._slots:
                    await self._execute(job, arguments)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # from a callback, or meant for the caller: let running calls end
            self._error = self._error or error
            if job.started_at is not None:
                aborted = isinstance(error, Abort)
                self.fail(job, *(("error", "The turn was aborted.") if aborted else ("unknown", INTERRUPTED)))
            self._skip(self.jobs, "Not run: the turn ended with an error first.")

    # Before a call runs

    async def _arguments(self, job: Job) -> dict[str, Any] | None:
        """The arguments to run with, or None if the call has failed or has to wait."""
        tool = job.tool
        if job.done or (job.position > self._first_held and not (tool and tool.approve)):
            return None
        if job.held is None:
            try:
                prepared = await self._prepare(job)
            except CallError as error:
                self.fail(job, "skipped" if isinstance(error, SourceFailed) else "invalid", str(error), error)
                return None
            except Exception as error:  # a validator of the user's
                self.fail(job, "error", _describe(error), error)
                return None
            if prepared is None or tool is None or job.done:
                return None
            if not tool.approve:
                return prepared[1]
            held = Held(tool, *prepared)
            if callable(tool.approve) and not await self._needs_approval(job, tool.approve, held):
                return None if job.done else prepared[1]
            job.held = held
            self.emit(ApprovalNeeded(job.call, job.ref, held.arguments()))
        if job.pending and self.setup.approve is not None:
            self.decide(job, await call_back(self.setup.approve, self.setup.place, self.view(job)))
        if job.pending:
            self._first_held = min(self._first_held, job.position)
        return job.held.arguments() if job.approved and not job.done else None

    async def _needs_approval(self, job: Job, predicate: Callable[..., Any], held: Held) -> bool:
        try:
            return bool(await call_back(predicate, self.setup.place, held.arguments()))
        except Abort:
            raise
        except Exception:
            log.exception("The approval predicate of %s failed, so the call is held", job.call.name)
            return True

    async def _prepare(self, job: Job) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """The arguments before and after validation, or None if they depend on a held call."""
        call, tool, scope = job.call, job.tool, self._scope
        if tool is None:
            raise CallError(call.problem or unknown_tool(call.name, list(self.setup.tools)))
        arguments = call.get_arguments()
        only_reads = call.name == read_result.NAME
        if scope is None or not (only_reads or may_hold_references(call.arguments)):
            return arguments, tool.validate(arguments, from_json=True)
        marked, references = scope.mark(read_result.with_reference(arguments) if only_reads else arguments)
        job.sources = scope.sources(references)
        needed = scope.jobs_needed(job, references)
        await _finish(needed)
        if not all(other.done for other in needed):
            return None
        resolved = Resolved(marked, references, scope.value_of)
        if only_reads:
            return resolved.validate(tool)
        if resolved.iterators:
            if self._accepted is not None and self._unconfirmed is not None:
                await self._accepted.wait()  # using one up cannot be undone
            if job.position > self._first_held:
                return None
            scope.use_up(resolved)
        job.passed_by_reference = sum(estimate(resolved.parts[str(ref)])[1] for ref in references)
        return resolved.validate(tool)

    # Approval

    def view(self, job: Job, arguments: dict[str, Any] | None = None) -> Call:
        assert job.tool is not None
        if arguments is None:
            arguments = job.held.arguments() if job.held else {}
        return Call(job.call.id, job.call.name, arguments, job.tool, self.setup.deps)

    def check_decisions(self, decisions: Mapping[str, Any]) -> dict[Job, bool | Deny]:
        pending = {job.call.id: job for job in self.jobs if job.pending}
        for call_id, decision in decisions.items():
            if call_id not in pending:
                raise UsageError(
                    f"No call with the id {call_id!r} is pending. Pending are: {', '.join(pending) or 'none'}."
                )
            if not isinstance(decision, bool | Deny):
                raise UsageError(f"The decision on {call_id} must be True, False or Deny(reason).")
        return {pending[call_id]: decision for call_id, decision in decisions.items()}

    def decide(self, job: Job, decision: Any) -> None:
        if decision is True:  # nothing else allows it: not "no", which is true too
            job.approved = True
        else:
            reason = f" Reason: {decision.reason}" if isinstance(decision, Deny) and decision.reason else ""
            self.fail(job, "denied", f"The call was denied, and did not run.{reason}")

    # A call runs

    async def _execute(self, job: Job, arguments: dict[str, Any]) -> None:
        tool, setup = job.tool, self.setup
        assert tool is not None
        if not tool.read_only:
            if self.gate is not None:
                await self.gate()
            if setup.checkpoint is not None and not job.done:
                job.committed = True
                await self._save(setup.checkpoint)
        if job.done:
            return
        job.started_at = time.time()
        self._report(CallStarted(job.call, job.ref, job.started_at))
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        token = current_call.set(job.call.id)
        try:
            place = setup.place_for(tool)
            if setup.around_call is None:
                value = await tool.execute(tool.bind(arguments, job.call.id, setup.deps), place)
            else:
                value = await around(setup.around_call, self.view(job, arguments), self._run_hooked, place)
            self._succeed(job, tool, value)
        except Stop as stop:
            self._succeed(job, tool, stop)
        except Abort:
            raise
        except bridge.TimedOut as error:
            self.fail(job, "timeout", f"The call {error}, so its outcome is unknown.")
        except (Exception, asyncio.CancelledError) as error:
            if task.cancelling() == cancellations:  # else it is our cancellation, not the tool's own
                self.fail(job, "error", _describe(error), error)
        finally:
            current_call.reset(token)
        if task.cancelling() > cancellations:  # even if the tool swallowed it
            raise asyncio.CancelledError
        if not tool.read_only and setup.checkpoint is not None:
            await self._save(setup.checkpoint)

    async def _run_hooked(self, call: Call) -> Any:
        try:
            bound = call.tool.bind(call.arguments, call.id, call.deps)
            return await call.tool.execute(bound, self.setup.place_for(call.tool))
        except bridge.TimedOut:
            self._skip_effects_after(next(job for job in self.jobs if job.call.id == call.id))
            raise  # the hook may catch it, and the tool would still be running

    async def _save(self, checkpoint: Callable[[], Awaitable[Any]]) -> None:
        self._saving = self._saving or asyncio.Lock()
        async with self._saving:  # or an older state could overwrite a newer one
            await checkpoint()

    # A call ends

    def _succeed(self, job: Job, tool: Tool, value: Any) -> None:
        if isinstance(value, Deny):
            self.decide(job, value)
            return
        stop = value if isinstance(value, Stop) else None
        value = stop.value if stop else value
        shown = show(value, None if self.results is None else tool.inline_limit or self.setup.inline_limit)
        job.content, job.form, job.size = shown.content, shown.form, shown.size
        job.value = value.content if isinstance(value, ToolResponse) else value
        written = sum(len(source.reference) + 3 for source in job.sources)
        saved = shown.hidden + max(job.passed_by_reference - written, 0)
        self._settle(job, saved_tokens=saved // CHARACTERS_PER_TOKEN)
        if stop is not None:
            self.stop = self.stop or stop
            self._skip(self.jobs, "Not run: an earlier call ended the turn.")

    def fail(self, job: Job, failure: str, message: str, error: BaseException | None = None) -> None:
        if job.done:
            return
        job.failure = failure
        job.content = cut(f"Error executing {job.call.name[:200]}: {message}", INLINE_LIMIT)
        trace = None
        if failure == "error" and error is not None:
            log.warning("Tool %s failed", job.call.name, exc_info=error)
            trace = "".join(traceback.format_exception(error))
        faulty = error.parameters if failure == "invalid" and isinstance(error, BadArguments) else ()
        self._settle(job, bad_arguments=faulty, traceback=trace)
        if failure == "timeout":
            self._skip_effects_after(job)

    def _skip_effects_after(self, job: Job) -> None:
        if not job.read_only:
            later = [other for other in self.jobs[job.position + 1 :] if not other.read_only]
            self._skip(
                later, f"Not run: the earlier call to {job.call.name} timed out, and may still be running."
            )

    def _skip(self, jobs: list[Job], message: str) -> None:
        for job in jobs:
            if job.started_at is None:
                self.fail(job, "skipped", message)

    def abandon(self, message: str) -> None:
        """Give every call that has no result one, without running anything more."""
        for job in self.jobs:
            if job.started_at is not None:
                self.fail(job, "unknown", INTERRUPTED)
        self._skip(self.jobs, message)

    def _settle(self, job: Job, **details: Any) -> None:
        if self._scope is not None:
            self._scope.keep(job)
        content, now = job.content or "", time.time()
        self._report(
            CallFinished(
                job.call,
                job.ref,
                content,
                job.failure,
                job.started_at,
                now,
                job.value,
                job.sources,
                **details,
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


async def _finish(jobs: Sequence[Job]) -> None:
    if tasks := [job.task for job in jobs if job.task is not None and not job.task.done()]:
        await asyncio.wait(tasks)


def _describe(error: BaseException) -> str:
    if isinstance(error, KeyError):  # its message is nothing but the key
        return f"KeyError: {error}"
    return str(error) or type(error).__name__
