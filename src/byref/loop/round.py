"""The scheduler: when each call of one reply runs."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from byref import bridge
from byref.errors import Abort, CallError
from byref.events import ApprovalNeeded, CallStarted, Event, current_call
from byref.loop.approval import Held
from byref.loop.job import Job, unknown_tool
from byref.loop.ledger import INTERRUPTED, Ledger, log
from byref.loop.scope import SourceFailed
from byref.loop.setup import Setup
from byref.messages import ToolCall
from byref.refs.marking import may_hold_references
from byref.refs.results import Results
from byref.tools import read_result
from byref.tools.arguments import Resolved, fetched
from byref.tools.rendering import collect
from byref.tools.tool import Tool
from byref.workspace.hooks import Call, Stop, around, call_back

AFTER_ERROR = "Not run: the turn ended with an error first."

Arguments = dict[str, Any]


class Round(Ledger):
    def __init__(self, setup: Setup, results: Results | None, emit: Callable[[Event], None]) -> None:
        super().__init__(setup, results, emit)
        self.gate: Callable[[], Awaitable[None]] | None = None  # awaited before each effect
        self._may_start_early = True
        self._error: BaseException | None = None  # for the caller, once running calls have ended
        self._first_held: float = math.inf  # no call after this position may start
        self._accepted: asyncio.Event | None = None
        self._slots: asyncio.Semaphore | None = None
        self._saving: asyncio.Lock | None = None

    def offer(self, call: ToolCall) -> None:
        """Take a call of a reply that is still streaming, and start it if that is safe."""
        job = self.add(call)
        self._may_start_early &= job.read_only and not (job.tool and job.tool.approve)
        if self._may_start_early:
            self._accepted = self._accepted or asyncio.Event()
            self._spawn(job, None)

    def accept(self, calls: Sequence[ToolCall] = (), *, named: bool = True) -> None:
        super().accept(calls, named=named)
        if self._accepted is not None:
            self._accepted.set()
        if self._error is not None:
            self._skip(self.jobs, AFTER_ERROR)

    def tasks(self) -> list[asyncio.Task[None]]:
        return [job.task for job in self.jobs if job.task is not None]

    async def run(self) -> bool:
        """Run every call that can run. False if some wait for approval."""
        self._first_held = math.inf
        running: list[Job] = []  # since the last call that ran alone
        effects: list[asyncio.Future[Any]] = []  # what a read-only call has to wait for
        try:
            for job in self.jobs:
                if job.task is None and not job.done:
                    if self.setup.runs_alone(job.tool):
                        await _finish(running)
                        running, effects = [], []
                        await self._advance(job, None)  # no task of its own: this is the common case
                        continue
                    if job.read_only and len(effects) > 1:  # as one, or each would wait for all anew
                        effects = [asyncio.gather(*effects, return_exceptions=True)]
                    self._spawn(job, effects[0] if job.read_only and effects else None)
                running.append(job)
                if job.task is not None and not job.read_only:
                    effects.append(job.task)
            await _finish(running)
        except BaseException:
            await bridge.cancel_and_wait(self.tasks())
            self.cancel()
            raise
        finally:
            self._slots = self._saving = None  # a paused round may go on under another event loop
            for job in self.jobs:
                job.task = None
        if self._error is not None:
            raise self._error
        return all(job.done for job in self.jobs)

    def _spawn(self, job: Job, after: asyncio.Future[Any] | None) -> None:
        self._slots = self._slots or asyncio.Semaphore(self.setup.max_concurrency)
        job.task = asyncio.create_task(self._advance(job, after))

    async def _advance(self, job: Job, after: asyncio.Future[Any] | None) -> None:
        """Take a call as far as it can go: to its result, or to a wait for approval."""
        try:
            if after is not None:
                await asyncio.wait([after])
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
        except BaseException as error:  # from a callback, or meant for the caller
            self._error = self._error or error
            if job.started_at is not None and isinstance(error, Abort):
                self.fail(job, "error", "The turn was aborted.", error)
            elif job.started_at is not None:
                self.fail(job, "unknown", INTERRUPTED)
            self._skip(self.jobs, AFTER_ERROR)

    async def _arguments(self, job: Job) -> Arguments | None:
        """The arguments to run with, or None if the call has failed or has to wait.

        Behind a held call, others that need approval are prepared too, so that one pause shows them all.
        """
        tool = job.tool
        if job.done or (job.position > self._first_held and not (tool and tool.approve)):
            return None
        if job.held is None:
            try:
                prepared = await self._prepare(job)
            except CallError as error:
                self.fail(job, "skipped" if isinstance(error, SourceFailed) else "invalid", str(error), error)
                return None
            except Abort:
                raise
            except Exception as error:  # from a validator of the user's, say
                self.fail(job, "error", _describe(error), error)
                return None
            if prepared is None or tool is None or job.done:
                return None
            if not tool.approve:
                return prepared[1]
            held = Held(tool, *prepared)
            if not await self._needs_approval(tool, held):
                return held.arguments()
            job.held = held
            self.emit(ApprovalNeeded(job.call, job.ref, held.arguments()))
        if job.pending and self.setup.approve is not None:
            self.decide(job, await call_back(self.setup.approve, self.setup.place, self.view(job)))
        if job.pending:
            self._first_held = min(self._first_held, job.position)
        return job.held.arguments() if job.approved and not job.done else None

    async def _needs_approval(self, tool: Tool, held: Held) -> bool:
        if not callable(tool.approve):
            return True
        try:
            arguments = tool.signature.defaults | held.arguments()  # a default can need approval too
            return bool(await call_back(tool.approve, self.setup.place, arguments))
        except Abort:
            raise
        except Exception:
            log.exception("The approval predicate of %s failed, so the call is held", tool.name)
            return True

    async def _prepare(self, job: Job) -> tuple[Arguments, Arguments] | None:
        """The arguments before and after validation, or None if they depend on a held call."""
        call, tool, scope = job.call, job.tool, self._scope
        if tool is None:
            raise CallError(call.problem or unknown_tool(call.name, list(self.setup.tools)))
        arguments = call.get_arguments()
        only_reads = call.name == read_result.NAME
        if scope is None or not (only_reads or may_hold_references(call.arguments)):
            return arguments, tool.validate(arguments, from_json=True)
        marked, references = scope.mark(read_result.with_reference(arguments) if only_reads else arguments)
        if not references:
            return marked, tool.validate(marked, from_json=True)
        job.sources = scope.sources(references)
        needed = scope.jobs_needed(job, references)
        await _finish(needed)
        if not all(other.done for other in needed):
            return None
        passes_on = self.setup.executor_for(tool) is not None and not tool.approve
        values = {ref.name: scope.value_of(ref.name) for ref in references}
        values = await fetched(tool, references, values, leave_remote=passes_on)
        resolved = Resolved(tool, marked, references, values)
        if only_reads:
            return resolved.validate()
        job.unwritten = resolved.unwritten()
        if not resolved.iterators:
            return resolved.validate()
        if self._accepted is not None and self._unconfirmed is not None:
            await self._accepted.wait()  # using one up cannot be undone
        if job.position > self._first_held:
            return None
        scope.use_up(resolved)
        # Reading it runs the user's code, which may block, or need the caller's thread as a cursor does.
        return await self.setup.place(resolved.validate)  # type: ignore[no-any-return]

    async def _execute(self, job: Job, arguments: Arguments) -> None:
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
            if setup.around_call is None:
                value = await self._invoke(job, tool, arguments)
            else:
                proceed = partial(self._invoke_changed, job)
                value = await around(
                    setup.around_call, self.view(job, arguments), proceed, setup.place_for(tool)
                )
            self.succeed(job, value)
        except Stop as stop:
            self.succeed(job, stop)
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

    async def _invoke(self, job: Job, tool: Tool, arguments: Arguments) -> Any:
        bound = tool.bind(arguments, job.call.id, self.setup.deps)
        executor = self.setup.executor_for(tool)
        try:
            if executor is None:
                if tool.yields and self.results is None:  # nothing else could ever run its body
                    bound = partial(collect, bound)
                return await tool.execute(bound, self.setup.place_for(tool))
            return await bridge.within(tool.timeout, executor.run(tool, bound, self._inline_limit(job)))
        except bridge.TimedOut:  # here, since a hook may catch it while the tool is still running
            if not tool.read_only:
                self._skip(
                    [other for other in self.jobs[job.position + 1 :] if not other.read_only],
                    f"Not run: the earlier call to {tool.name} timed out, and may still be running.",
                )
            raise

    async def _invoke_changed(self, job: Job, call: Call) -> Any:
        return await self._invoke(job, call.tool, call.arguments)

    async def _save(self, checkpoint: Callable[[], Awaitable[Any]]) -> None:
        self._saving = self._saving or asyncio.Lock()
        async with self._saving:  # or an older state could overwrite a newer one
            await checkpoint()


async def _finish(jobs: Sequence[Job]) -> None:
    tasks = {job.task for job in jobs if job.task is not None and not job.task.done()}
    if tasks:
        await asyncio.wait(tasks)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # its message only counts them
        return "; ".join(dict.fromkeys(map(_describe, error.exceptions)))
    if isinstance(error, KeyError):  # its message is nothing but the key
        return f"KeyError: {error}"
    return str(error) or type(error).__name__
