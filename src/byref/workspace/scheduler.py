"""Takes each call of a round along the one way: resolve, validate, approve, checkpoint, hook, run, record."""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TypeVar

from msgspec import Struct

from byref import bridge
from byref.errors import Abort, CallError
from byref.messages import ToolCall
from byref.tools.built_in import BuiltIn
from byref.tools.tool import Tool
from byref.values.sizes import is_large
from byref.workspace import approving, deciding, outcomes
from byref.workspace.approval import Arguments
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Stop
from byref.workspace.nesting import Approver, outer_call
from byref.workspace.order import CallQueue, Ticket
from byref.workspace.pausing import PausingTool, Surroundings, may_pause
from byref.workspace.preparing import ReadyArguments, Waits, prepare, prepare_items
from byref.workspace.resolving import SourceFailed
from byref.workspace.round import Decisions, Round
from byref.workspace.running import RunningCall

T = TypeVar("T")

_NO_SLOT = nullcontext()


class Caller(Struct, frozen=True):
    """What the scheduler needs from whoever waits for the round."""

    run_plain: bridge.ThreadRunner  # takes plain functions to a thread, unless their options ask for a worker
    before_effect: Callable[[], Awaitable[None]] | None = None  # A stream's reader catches up here.
    checkpoint: Callable[[], Awaitable[None]] | None = None  # awaited before and after each effect
    events: bridge.StreamSender | None = None  # takes the events of sub-agents, which are not the round's own
    # A call runs inside this, also one that starts before its event. It takes the call's id and name, and
    # those of its parent.
    inside_call: Callable[[str, str, tuple[str, str] | None], AbstractContextManager[None]] | None = None


class _Locks(Struct):
    """What a round shares with the rounds of its child calls. Each is made when it is first needed."""

    slots: asyncio.Semaphore | None = None  # one for each tool that runs beside others
    saving: asyncio.Lock | None = None


class Scheduler:
    """Runs a round until it ends or pauses. Rounds that share a `queue` keep their order among each other."""

    def __init__(self, round_: Round, caller: Caller, queue: CallQueue | None = None) -> None:
        self.round = round_
        self._config = round_.config
        self._caller = caller
        self._queue = queue or CallQueue()
        self._outer = outer_call.get()
        self._locks = _Locks()
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by call id
        self._ready: dict[str, ReadyArguments] = {}  # by call id, while the call advances
        self._first_held = math.inf  # No call after this position may start.
        self._may_start_early = True
        self._reply_is_complete: asyncio.Event | None = None

    def offer(self, written: ToolCall) -> None:
        """Take a call of a reply that is still streaming, and start it if that is safe."""
        call = self.round.add(CallRecord(written.id, written.name, written.arguments, written.problem))
        tool = self.round.tool_of(call)
        self._may_start_early &= tool is None or (tool.read_only and not may_pause(tool))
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
                deciding.decide(round_, decisions)
            if round_.held:
                await approving.hold_again_if_changed(
                    round_, (c for c in round_.calls if c.status == "approved")
                )
            for call in round_.calls:
                if call.finished or call.id in self._tasks:
                    continue
                ticket = self._queue.join(self._config.kind_of(round_.target_of(call)))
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
                await approving.note_changes_before_the_pause(round_)
        except BaseException:
            await bridge.cancel_and_wait(self.tasks())
            round_.cancel()
            raise
        if round_.ending is not None and not isinstance(round_.ending, Stop):
            raise round_.ending
        return round_.finished

    async def run_one(self, call: CallRecord) -> None:
        """Run one call of the accepted round, and leave the others to whoever runs those."""
        try:
            await self._advance(call, self._queue.join("alone"))
        except BaseException:
            self.round.interrupt()
            raise
        if self.round.ending is not None and not isinstance(self.round.ending, Stop):
            raise self.round.ending

    def _spawn(self, call: CallRecord, ticket: Ticket) -> None:
        task = self._tasks[call.id] = asyncio.create_task(self._advance(call, ticket))
        task.add_done_callback(lambda _: self._queue.leave(ticket))

    async def _advance(self, call: CallRecord, ticket: Ticket) -> None:
        """Take a call as far as it can go: to its result, or to a wait for approval."""
        tool = self.round.tool_of(call)
        try:
            if ticket.turn is not None:
                await ticket.turn
            if isinstance(self.round.delegates.get(call.id), Round) or (
                isinstance(tool, BuiltIn) and tool.calls_another
            ):
                await self._advance_children(call)
            elif ticket.kind == "alone" or isinstance(tool, BuiltIn):  # Code leaves the slots to its calls.
                if (arguments := await self._allowed_arguments(call, tool)) is not None:
                    await self._execute(call, tool, arguments)
            else:
                await self._advance_in_a_slot(call, tool)
        except asyncio.CancelledError:
            raise
        except BaseException as error:  # It comes from a callback, or is meant for the caller.
            if call.status == "running" and isinstance(error, Abort):
                self.round.fail(call, "error", "The turn was aborted.", error)
            elif call.status == "running":
                self.round.fail(call, "unknown", outcomes.INTERRUPTED)
            self.round.end(error)
        finally:
            self._ready.pop(call.id, None)

    async def _advance_in_a_slot(self, call: CallRecord, tool: Tool | None) -> None:
        slot = self._locks.slots = self._locks.slots or asyncio.Semaphore(self._config.max_concurrency)
        # An item's arguments are copies. Unless it may have to be shown, they are made in its slot.
        slot_comes_first = self.round.parent is not None and not may_pause(tool)
        async with slot if slot_comes_first else _NO_SLOT:
            if (arguments := await self._allowed_arguments(call, tool)) is not None:
                async with _NO_SLOT if slot_comes_first else slot:
                    await self._execute(call, tool, arguments)

    def _is_behind_a_held_call(self, call: CallRecord) -> bool:
        return self.round.positions[call.id] > self._first_held

    def _may_be_prepared(self, call: CallRecord, tool: Tool | None) -> bool:
        """Behind a held call, others that need approval are prepared too, so that one pause shows all."""
        return not self._is_behind_a_held_call(call) or bool(tool and tool.approve)

    def _pause_at(self, call: CallRecord) -> None:
        self._first_held = min(self._first_held, self.round.positions[call.id])
        if self._outer is not None:
            self._outer.held_inside.append(call)

    # Resolve, validate and approve

    def prepare(self, call: CallRecord, tool: Tool | None = None) -> Awaitable[ReadyArguments | None]:
        """Resolve and validate a call's arguments. None if they depend on a held call. Raises `CallError`."""
        return prepare(self.round, call, self._waits(), tool)

    def _waits(self) -> Waits:
        return Waits(self._wait_for_calls, self._wait_until_certain, self._caller.run_plain)

    def _wait_for_calls(self, calls: list[CallRecord]) -> Awaitable[None]:
        return _wait_for(self._tasks[call.id] for call in calls if call.id in self._tasks)

    async def _wait_until_certain(self, call: CallRecord) -> bool:
        if self._reply_is_complete is not None:
            await self._reply_is_complete.wait()
        return not self._is_behind_a_held_call(call)

    async def _unless_it_fails(self, call: CallRecord, preparing: Awaitable[T]) -> T | None:
        try:
            prepared = await preparing
        except CallError as error:
            self.round.fail(
                call, "skipped" if isinstance(error, SourceFailed) else "invalid", str(error), error
            )
        except Abort:
            raise
        except Exception as error:  # A validator of the user's can raise anything.
            self.round.fail(call, "error", outcomes.describe(error), error)
        return None if call.finished else prepared

    async def _allowed_arguments(self, call: CallRecord, tool: Tool | None) -> Arguments | None:
        """The arguments to run with, or None if the call has failed or has to wait."""
        round_, run_plain = self.round, self._caller.run_plain
        if call.status == "delegated":
            return await self._arguments_again(call)
        if call.status == "waiting":
            if not self._may_be_prepared(call, tool):
                return None
            ready = await self._unless_it_fails(call, self.prepare(call, tool))
            if ready is None or tool is None:
                return None
            self._ready[call.id] = ready
            if not tool.approve or not await approving.hold_if_needed(round_, call, tool, ready, run_plain):
                return ready.validated
        if call.status == "held" and (approver := self._approver()):
            await approving.ask(round_, call, approver, run_plain)
        if call.status == "held":
            self._pause_at(call)
        if call.status != "approved":
            return None
        held = round_.held[call.id]
        return await bridge.in_worker_if(is_large(held.given), held.copy)

    async def _arguments_again(self, call: CallRecord) -> Arguments:
        """For the hooks of work that goes on after a pause. The work needs none, so they may be gone."""
        if call.id in self.round.held:
            return self.round.held[call.id].copy()
        changes: Arguments = json.loads(call.changed_arguments or "{}")
        with suppress(CallError):
            if ready := await self.prepare(call):
                return ready.validated | changes
        return changes

    def _approver(self) -> Approver | None:
        if self._config.approve:
            return Approver(self._config.approve, asyncio.get_running_loop())
        return None if self._outer is None else self._outer.approver

    # Child calls

    async def _advance_children(self, call: CallRecord) -> None:
        round_ = self.round
        if call.status == "waiting" and self._may_be_prepared(call, round_.target_of(call)):
            items = await self._unless_it_fails(call, prepare_items(round_, call, self._waits()))
            if items is not None:
                round_.delegate(call, items)
                items.conclude_if_finished()
        if isinstance(children := round_.delegates.get(call.id), Round):
            await self._run_children(children, may_start=not self._is_behind_a_held_call(call))
        if call.status == "delegated":
            self._pause_at(call)

    def _run_children(self, children: Round, *, may_start: bool = True) -> Awaitable[bool]:
        scheduler = Scheduler(children, self._caller)
        scheduler._locks, scheduler._outer = self._locks, self._outer
        scheduler._first_held = math.inf if may_start else -1
        return scheduler.run()

    # Checkpoint, hook, run and record

    async def _execute(self, call: CallRecord, tool: Tool | None, arguments: Arguments) -> None:
        if self._is_behind_a_held_call(call):
            return
        round_, caller = self.round, self._caller
        is_saved = caller.checkpoint is not None and not call.read_only
        if not call.read_only and caller.before_effect is not None:
            await caller.before_effect()
        if call.finished:
            return
        if isinstance(tool, PausingTool):
            if call.status != "delegated":
                round_.delegate(call, tool.work_for(round_, call))
        else:
            round_.change(call, "starting")
            if is_saved:
                await self._save()
            round_.start(call)
        if call.finished:
            return
        surroundings = Surroundings(caller.run_plain, self._save, caller.events)
        running = RunningCall(round_, call, surroundings, self._approver(), self._run_children)
        unwritten = self._ready[call.id].unwritten if call.id in self._ready else 0
        if caller.inside_call is None:
            await running.run(arguments, unwritten)
        else:
            parent = None if round_.parent is None else (round_.parent.id, round_.parent.name)
            with caller.inside_call(call.id, call.name, parent):
                await running.run(arguments, unwritten)
        if call.status == "delegated":
            self._pause_at(call)
        if is_saved:
            await self._save()

    async def _save(self) -> None:
        if self._caller.checkpoint is not None:
            self._locks.saving = self._locks.saving or asyncio.Lock()
            async with self._locks.saving:  # Otherwise an older state could overwrite a newer one.
                await self._caller.checkpoint()


async def _wait_for(tasks: Iterable[asyncio.Task[None]]) -> None:
    if unfinished := {task for task in tasks if not task.done()}:
        await asyncio.wait(unfinished)
