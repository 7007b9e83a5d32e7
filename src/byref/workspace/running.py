"""A call that has started: its hook, its tool, and the note of what came of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from msgspec import structs

from byref import bridge
from byref.errors import Abort, CallError, OutcomeUnknown
from byref.events import Failure, current_call, progress_listener
from byref.tools.built_in import BuiltIn
from byref.tools.iterators import with_items_read
from byref.tools.tool import Tool
from byref.values.sizes import is_large
from byref.workspace import deciding, outcomes
from byref.workspace.approval import Arguments
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call, Deny, Stop, around_all
from byref.workspace.nesting import Approver, OuterCall, outer_call
from byref.workspace.pausing import Surroundings, Work
from byref.workspace.round import Round

if TYPE_CHECKING:
    from byref.workspace.compute import Computation


class RunningCall:
    """`run_children` runs a round of the child calls that code makes."""

    def __init__(
        self,
        round_: Round,
        call: CallRecord,
        surroundings: Surroundings,
        approver: Approver | None,
        run_children: Callable[[Round], Awaitable[Any]],
    ) -> None:
        self._round = round_
        self._call = call
        self._tool = round_.config.tools[call.name]
        self._surroundings = surroundings
        self._inside = OuterCall(approver)
        self._run_children = run_children
        self._computation: Computation | None = None
        self._work = cast("Work | None", round_.delegates.get(call.id))

    def run(self, arguments: Arguments, unwritten: int) -> Awaitable[None]:
        """`unwritten` is about the characters of arguments that references spared the model."""
        if self._work is None:
            return self._run(arguments, unwritten)
        return self._run_delegated(self._work, arguments, unwritten)

    async def _run_delegated(self, work: Work, arguments: Arguments, unwritten: int) -> None:
        with work.under_way():
            await self._run(arguments, unwritten)

    async def _run(self, arguments: Arguments, unwritten: int) -> None:
        round_, call, tool, hooks = self._round, self._call, self._tool, self._round.config.around_call
        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        tokens = current_call.set(call.id), outer_call.set(self._inside)
        progress_token = progress_listener.set(partial(self._report_progress, task.get_loop()))
        try:
            if not hooks:
                value = await self._invoke(tool, arguments, round_.config.deps)
            else:
                shown = round_.for_hooks(call, arguments)
                value = await around_all(hooks, shown, self._invoke_for_hook, self._thread_for(tool))
        except Stop as stop:
            await self._record(stop, unwritten)
        except Abort:
            raise
        except bridge.TimedOut as error:
            round_.fail(call, "timeout", f"The call {error}, so its outcome is unknown.")
        except (Exception, asyncio.CancelledError) as error:
            # If the task is being cancelled, the cancellation is ours and not the tool's own.
            if task.cancelling() == cancellations and not self._is_paused():
                self._fail(error, arguments)
        else:
            if not self._is_paused():
                await self._record(value, unwritten)
        finally:
            current_call.reset(tokens[0])
            outer_call.reset(tokens[1])
            progress_listener.reset(progress_token)
            self._inside.approver = None  # A chat that outlives the tool has no parent to ask.
            if round_.results is not None and not call.read_only:
                for source in call.sources:
                    round_.results.report_change(source.name, certain=False)
        if task.cancelling() > cancellations:  # The tool may have swallowed it.
            raise asyncio.CancelledError

    def _report_progress(
        self, loop: asyncio.AbstractEventLoop, progress: float, total: float | None, message: str
    ) -> None:
        if bridge.on_thread_of(loop):
            self._round.report_progress(self._call, progress, total, message)
            return
        with contextlib.suppress(RuntimeError):  # The tool has outlived the loop.
            loop.call_soon_threadsafe(self._round.report_progress, self._call, progress, total, message)

    def _is_paused(self) -> bool:
        return self._work is not None and bool(self._work.pending_ids())

    def _fail(self, error: BaseException, arguments: Arguments) -> None:
        call, message = self._call, outcomes.describe(error)
        if not isinstance(self._tool, BuiltIn):
            failure: Failure = "unknown" if isinstance(error, OutcomeUnknown) else "error"
            self._round.fail(call, failure, outcomes.with_arguments(message, call.sources, arguments), error)
        else:  # A mistake in the model's code is nothing for the program's log.
            self._round.fail(call, "error", message, None if isinstance(error, CallError) else error)

    async def _record(self, value: Any, unwritten: int) -> None:
        round_, call = self._round, self._call
        if isinstance(value, Deny):
            deciding.decide(round_, {call.id: value})
            return
        stop = value if isinstance(value, Stop) else None
        value = value if stop is None else stop.value
        limit = round_.inline_limit(self._tool)
        if self._computation is None:
            describe = partial(outcomes.returned, value, limit, self._inside.left_paused())
        else:
            describe = partial(self._computation.returned, value, limit)
        try:
            result = await bridge.in_worker(describe) if is_large(value) else describe()
        except asyncio.CancelledError:  # The tool has run, so its result is kept all the same.
            round_.succeed(call, describe(), unwritten)
            raise
        round_.succeed(call, result, unwritten)
        if stop is not None:
            round_.end(stop)

    def _thread_for(self, tool: Tool) -> bridge.ThreadRunner:
        return (
            self._surroundings.run_plain if self._round.config.kind_of(tool) == "alone" else bridge.in_worker
        )

    async def _invoke_for_hook(self, changed: Call) -> Any:
        return await self._invoke(changed.tool, changed.arguments, changed.deps)

    async def _invoke(self, tool: Tool, arguments: Arguments, deps: Any) -> Any:
        if isinstance(tool, BuiltIn):
            return await self._invoke_built_in(tool, arguments)
        round_, call, executor = self._round, self._call, self._round.config.executor_for(tool)
        bound = tool.bind(arguments, call.id, deps)
        try:
            if self._work is not None and tool.function is self._tool.function:  # A hook may swap the tool.
                surroundings = structs.replace(self._surroundings, run_plain=self._thread_for(tool))
                return await bridge.within(tool.timeout, self._work.advance(arguments, surroundings))
            if executor is not None:  # Only a result with a name can stay where it was made.
                limit = None if round_.results is None else round_.inline_limit(tool)
                return await bridge.within(tool.timeout, executor.run(tool, bound, limit))
            if round_.results is None:  # Without a name, nothing else could ever read an iterator.
                bound = partial(with_items_read, bound)
            return await tool.execute(bound, self._thread_for(tool))
        except bridge.TimedOut:  # This is handled here, since a hook may catch it while the tool still runs.
            if not tool.read_only:
                message = f"Not run: the earlier call to {tool.name} timed out, and may still be running."
                round_.skip_effects_after(call, message)
            raise

    async def _invoke_built_in(self, tool: BuiltIn, arguments: Arguments) -> Any:
        # These are imported here, so that a program that never uses them does not load them.
        if tool.job == "find_tools":
            from byref.workspace.find_tools import find_tools

            return await bridge.in_worker(find_tools, self._round, arguments["query"])
        from byref.workspace.compute import Computation

        self._computation = Computation(self._round, self._call, self._run_children)
        return await self._computation.run(arguments["code"], arguments.get("variables", {}))
