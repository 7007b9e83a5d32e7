"""Takes each call of a round along the one way: resolve, validate, approve, checkpoint, hook, run, record."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct

from byref import bridge
from byref.errors import Abort, CallError
from byref.events import ProgressListener, current_call, progress_listener
from byref.messages import ToolCall
from byref.tools.arguments import fetched
from byref.tools.iterators import with_items_read
from byref.tools.tool import Tool
from byref.values.sizes import is_large
from byref.workspace import outcomes
from byref.workspace.approval import Arguments, HeldArguments
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call, Deny, Stop, around, call_back
from byref.workspace.nesting import Approver, OuterCall, outer_call
from byref.workspace.order import CallQueue, Ticket
from byref.workspace.resolving import SourceFailed, WrittenArguments
from byref.workspace.round import Decisions, Round

T = TypeVar("T")

MAX_QUESTIONS = 3  # to an `approve` function, about a call whose objects keep changing


class Caller(Struct, frozen=True):
    """What the scheduler needs from whoever waits for the round."""

    run_plain: bridge.ThreadRunner  # takes plain functions to a thread, unless their options ask for a worker
    before_effect: Callable[[], Awaitable[None]] | None = None  # A stream's reader catches up here.
    checkpoint: Callable[[], Awaitable[None]] | None = None  # awaited before and after each effect


class ReadyArguments(Struct, frozen=True):
    """A call's arguments before and after validation."""

    given: Arguments
    validated: Arguments
    source_values: dict[str, Any] = {}
    unwritten: int = 0  # about the characters that references spared the model


class Scheduler:
    """Runs a round until it ends or pauses. Rounds that share a `queue` keep their order among each other."""

    def __init__(self, round_: Round, caller: Caller, queue: CallQueue | None = None) -> None:
        self.round = round_
        self._config = round_.config
        self._caller = caller
        self._queue = queue or CallQueue()
        self._outer = outer_call.get()
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by call id
        self._unwritten: dict[str, int] = {}  # by call id
        self._first_held = math.inf  # No call after this position may start.
        self._may_start_early = True
        self._reply_is_complete: asyncio.Event | None = None
        self._slots: asyncio.Semaphore | None = None
        self._saving: asyncio.Lock | None = None

    def offer(self, written: ToolCall) -> None:
        """Take a call of a reply that is still streaming, and start it if that is safe."""
        call = self.round.add(CallRecord(written.id, written.name, written.arguments, written.problem))
        tool = self.round.tool_of(call)
        self._may_start_early &= call.read_only and not (tool and tool.approve)
        if self._may_start_early:
            self._reply_is_complete = self._reply_is_complete or asyncio.Event()
            self._spawn(call, self._queue.join("read_only"))

    def tasks(self) -> list[asyncio.Task[None]]:
        return list(self._tasks.values())

    async def run(self, decisions: Decisions | None = None) -> bool:
        """Run every call of the accepted round that can run. False if some wait for approval.

        An error for the caller is raised once the calls that were running have ended.
        """
        round_ = self.round
        if self._reply_is_complete is not None:
            self._reply_is_complete.set()
        try:
            if decisions:
                round_.decide(decisions)
            if round_.held:
                await self._hold_again_if_changed(call for call in round_.calls if call.status == "approved")
            for call in round_.calls:
                if call.finished or call.id in self._tasks:
                    continue
                ticket = self._queue.join(self._config.kind_of(round_.tool_of(call)))
                if ticket.kind != "alone":
                    self._spawn(call, ticket)
                    continue
                try:  # This is the common case, and it needs no task of its own.
                    await self._advance(call, ticket)
                finally:
                    self._queue.leave(ticket)
            if self._tasks:
                await _wait_for(self._tasks.values())
            if round_.held:
                await self._note_changes_before_the_pause()
        except BaseException:
            await bridge.cancel_and_wait(self.tasks())
            round_.cancel()
            raise
        if round_.ending is not None and not isinstance(round_.ending, Stop):
            raise round_.ending
        return round_.finished

    def _spawn(self, call: CallRecord, ticket: Ticket) -> None:
        self._slots = self._slots or asyncio.Semaphore(self._config.max_concurrency)
        task = self._tasks[call.id] = asyncio.create_task(self._advance(call, ticket))
        task.add_done_callback(lambda _: self._queue.leave(ticket))

    async def _advance(self, call: CallRecord, ticket: Ticket) -> None:
        """Take a call as far as it can go: to its result, or to a wait for approval."""
        try:
            if ticket.turn is not None:
                await ticket.turn
            arguments = await self._allowed_arguments(call)
            if arguments is None or self._is_behind_a_held_call(call):
                return
            if ticket.kind == "alone" or self._slots is None:
                await self._execute(call, arguments)
            else:
                async with self._slots:
                    await self._execute(call, arguments)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # It comes from a callback, or is meant for the caller.
            if call.status == "running" and isinstance(error, Abort):
                self.round.fail(call, "error", "The turn was aborted.", error)
            elif call.status == "running":
                self.round.fail(call, "unknown", outcomes.INTERRUPTED)
            self.round.end(error)

    def _is_behind_a_held_call(self, call: CallRecord) -> bool:
        return self.round.positions[call.id] > self._first_held

    # Resolve and validate

    async def _allowed_arguments(self, call: CallRecord) -> Arguments | None:
        """The arguments to run with, or None if the call has failed or has to wait.

        Behind a held call, others that need approval are prepared too, so that one pause shows them all.
        """
        round_, tool = self.round, self.round.tool_of(call)
        if call.status == "waiting":
            if self._is_behind_a_held_call(call) and not (tool and tool.approve):
                return None
            try:
                prepared = await self.prepare(call)
            except CallError as error:
                round_.fail(
                    call, "skipped" if isinstance(error, SourceFailed) else "invalid", str(error), error
                )
                return None
            except Abort:
                raise
            except Exception as error:  # A validator of the user's can raise anything.
                round_.fail(call, "error", outcomes.describe(error), error)
                return None
            if prepared is None or tool is None or call.finished:
                return None
            self._unwritten[call.id] = prepared.unwritten
            if not tool.approve or not await self._hold_if_needed(call, tool, prepared):
                return prepared.validated
        if call.status == "held":
            await self._ask(call)
        if call.status == "held":
            self._first_held = min(self._first_held, round_.positions[call.id])
            if self._outer is not None:
                self._outer.held_inside.append(call)
        if call.status != "approved":
            return None
        held = round_.held[call.id]
        return await _off_the_loop_if(is_large(held.given), held.copy)

    async def prepare(self, call: CallRecord, tool: Tool | None = None) -> ReadyArguments | None:
        """Resolve and validate a call's arguments. None if they depend on a held call. Raises `CallError`."""
        written = WrittenArguments(self.round, call, tool)
        tool = written.tool
        if not written.references:
            return ReadyArguments(written.marked, tool.validate(written.marked, from_json=True))
        call.sources = written.sources()
        needed = written.calls_needed()
        await _wait_for(self._tasks[other.id] for other in needed if other.id in self._tasks)
        if not all(other.finished for other in needed):
            return None
        source_values = written.values()
        passes_on = self._config.executor_for(tool) is not None and not tool.approve
        values = await fetched(tool, written.references, source_values, leave_remote=passes_on)
        large = any(map(is_large, values.values()))
        resolved = await _off_the_loop_if(large, partial(written.filled, values))

        def validate() -> ReadyArguments:
            unwritten = 0 if written.only_pages else resolved.unwritten()
            return ReadyArguments(*resolved.validate(), source_values, unwritten)

        if written.only_pages or not resolved.iterators:
            return await _off_the_loop_if(large, validate)
        if self._reply_is_complete is not None:
            await self._reply_is_complete.wait()  # Using up an iterator cannot be undone.
        if self._is_behind_a_held_call(call):
            return None
        written.use_up(resolved)
        # Reading it runs the user's code, which may block, or need the caller's thread as a cursor does.
        return await self._caller.run_plain(validate)  # type: ignore[no-any-return]

    # Approve

    async def _hold_if_needed(self, call: CallRecord, tool: Tool, prepared: ReadyArguments) -> bool:
        large = is_large(prepared.given)
        held = await _off_the_loop_if(large, partial(HeldArguments, tool, prepared.given, prepared.validated))
        held.source_values = prepared.source_values
        if callable(tool.approve):
            # A default can need approval too.
            arguments = tool.signature.defaults | await _off_the_loop_if(large, held.copy)
            try:
                if not await call_back(tool.approve, self._caller.run_plain, arguments):
                    return False
            except Abort:
                raise
            except Exception as error:
                outcomes.log_failure(
                    f"The approval predicate of {tool.name} failed, so the call is held", error
                )
        await _off_the_loop_if(large, held.mark_as_seen)
        stored = await _off_the_loop_if(large, held.store)
        if not call.finished:
            call.stored_arguments = stored
            self.round.hold(call, held)
        return True

    def _approver(self) -> Approver | None:
        if self._config.approve is not None:
            return Approver(self._config.approve, asyncio.get_running_loop())
        return None if self._outer is None else self._outer.approver

    async def _ask(self, call: CallRecord) -> None:
        round_, approver = self.round, self._approver()
        if approver is None:
            return
        for _ in range(MAX_QUESTIONS):
            shown = round_.for_hooks(call, round_.held[call.id].copy())
            round_.decide({call.id: await approver.ask(shown, self._caller.run_plain)})
            if call.status == "approved":
                await self._hold_again_if_changed([call])
            if call.status != "held":
                return
        round_.fail(call, "skipped", "Not run: its arguments kept changing while it waited for approval.")

    async def _hold_again_if_changed(self, calls: Iterable[CallRecord]) -> None:
        for call in list(calls):
            if await self._has_changed(call):
                self.round.ask_again(call)

    async def _note_changes_before_the_pause(self) -> None:
        """If the round's own calls changed an object, approvals stand, but open questions show it."""
        for call in self.round.calls:
            if await self._has_changed(call) and call.status == "held":
                self.round.ask_again(call)

    async def _has_changed(self, call: CallRecord) -> bool:
        """Whether an object among a held call's arguments has changed since this was last asked."""
        held = self.round.held.get(call.id)
        if held is None or not held.holds_objects:
            return False
        return await _off_the_loop_if(is_large(held.given), held.mark_as_seen) and not call.finished

    # Checkpoint, hook, run and record

    async def _execute(self, call: CallRecord, arguments: Arguments) -> None:
        round_, caller = self.round, self._caller
        if not call.read_only and caller.before_effect is not None:
            await caller.before_effect()
        if call.finished:
            return
        round_.change(call, "starting")
        if not call.read_only and caller.checkpoint is not None:
            await self._save(caller.checkpoint)
        if not round_.start(call):
            return
        await self._run_and_record(call, self._config.tools[call.name], arguments)
        if not call.read_only and caller.checkpoint is not None:
            await self._save(caller.checkpoint)

    async def _save(self, checkpoint: Callable[[], Awaitable[None]]) -> None:
        self._saving = self._saving or asyncio.Lock()
        async with self._saving:  # Otherwise an older state could overwrite a newer one.
            await checkpoint()

    async def _run_and_record(self, call: CallRecord, tool: Tool, arguments: Arguments) -> None:
        round_, hook = self.round, self._config.around_call
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        inside = OuterCall(self._approver())
        tokens = current_call.set(call.id), outer_call.set(inside)
        progress_token = progress_listener.set(self._progress_listener(call, task.get_loop()))
        try:
            if hook is None:
                value = await self._invoke(call, tool, arguments)
            else:
                proceed = partial(self._invoke_for_hook, call)
                value = await around(hook, round_.for_hooks(call, arguments), proceed, self._thread_for(tool))
        except Stop as stop:
            await self._record(call, tool, stop, inside)
        except Abort:
            raise
        except bridge.TimedOut as error:
            round_.fail(call, "timeout", f"The call {error}, so its outcome is unknown.")
        except (Exception, asyncio.CancelledError) as error:
            if task.cancelling() == cancellations:  # Otherwise the cancellation is ours, not the tool's own.
                round_.fail(call, "error", outcomes.describe(error), error)
        else:
            await self._record(call, tool, value, inside)
        finally:
            current_call.reset(tokens[0])
            outer_call.reset(tokens[1])
            progress_listener.reset(progress_token)
            inside.approver = None  # A chat that outlives the tool has no parent to ask.
            if round_.results is not None and not call.read_only:
                for source in call.sources:
                    round_.results.report_change(source.name, certain=False)
        if task.cancelling() > cancellations:  # The tool may have swallowed it.
            raise asyncio.CancelledError

    def _progress_listener(self, call: CallRecord, loop: asyncio.AbstractEventLoop) -> ProgressListener:
        def listen(progress: float, total: float | None, message: str) -> None:
            if bridge.on_thread_of(loop):
                self.round.report_progress(call, progress, total, message)
                return
            with contextlib.suppress(RuntimeError):  # The tool has outlived the loop.
                loop.call_soon_threadsafe(self.round.report_progress, call, progress, total, message)

        return listen

    async def _record(self, call: CallRecord, tool: Tool, value: Any, inside: OuterCall) -> None:
        round_, unwritten = self.round, self._unwritten.get(call.id, 0)
        if isinstance(value, Deny):
            round_.decide({call.id: value})
            return
        stop = value if isinstance(value, Stop) else None
        value = value if stop is None else stop.value
        describe = partial(outcomes.returned, value, round_.inline_limit(tool), inside.left_paused())
        try:
            result = await bridge.in_worker(describe) if is_large(value) else describe()
        except asyncio.CancelledError:  # The tool has run, so its result is kept all the same.
            round_.succeed(call, describe(), unwritten)
            raise
        round_.succeed(call, result, unwritten)
        if stop is not None:
            round_.end(stop)

    def _thread_for(self, tool: Tool) -> bridge.ThreadRunner:
        return self._caller.run_plain if self._config.kind_of(tool) == "alone" else bridge.in_worker

    async def _invoke_for_hook(self, call: CallRecord, changed: Call) -> Any:
        return await self._invoke(call, changed.tool, changed.arguments)

    async def _invoke(self, call: CallRecord, tool: Tool, arguments: Arguments) -> Any:
        round_, executor = self.round, self._config.executor_for(tool)
        bound = tool.bind(arguments, call.id, self._config.deps)
        try:
            if executor is not None:
                return await bridge.within(tool.timeout, executor.run(tool, bound, round_.inline_limit(tool)))
            if round_.results is None:  # Without references, nothing else could ever read an iterator.
                bound = partial(with_items_read, bound)
            return await tool.execute(bound, self._thread_for(tool))
        except bridge.TimedOut:  # This is handled here, since a hook may catch it while the tool still runs.
            if not tool.read_only:
                later = round_.calls[round_.positions[call.id] + 1 :]
                round_.skip(
                    [other for other in later if not other.read_only],
                    f"Not run: the earlier call to {tool.name} timed out, and may still be running.",
                )
            raise


async def _off_the_loop_if(large: bool, function: Callable[[], T]) -> T:
    """Work on a large value would hold up the other chats that share the event loop."""
    return await bridge.in_worker(function) if large else function()


async def _wait_for(tasks: Iterable[asyncio.Task[None]]) -> None:
    if unfinished := {task for task in tasks if not task.done()}:
        await asyncio.wait(unfinished)
