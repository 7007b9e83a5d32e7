"""Runs the calls of an MCP client in a workspace, with previews and references."""

import asyncio
import contextlib
import secrets
import uuid
from collections.abc import Callable, Collection, Iterable
from typing import Any

from byref import bridge
from byref.errors import Abort
from byref.events import TurnStarted
from byref.messages import Content, ToolCall
from byref.record import wire
from byref.record.api import new_id
from byref.record.chats import ChatRecorder
from byref.record.scope import active_run
from byref.refs.labels import NOTE_FOR_MCP, labelled_for_mcp
from byref.tools import read_result
from byref.tools.making import as_tools
from byref.tools.tool import Tool
from byref.values.jsonform import to_json
from byref.workspace.base import BaseWorkspace
from byref.workspace.hooks import Deny
from byref.workspace.options import Config
from byref.workspace.order import CallQueue
from byref.workspace.outcomes import CANCELLED
from byref.workspace.round import Round
from byref.workspace.scheduler import Caller, Scheduler


class Gateway:
    """Each call is a round of its own. Calls that overlap keep a chat's rules, in order of arrival."""

    def __init__(
        self, tools: Iterable[Any], *, inline_limit: int | None, record: bool, reachable: Collection[str] = ()
    ) -> None:
        by_name = {tool.name: tool for tool in as_tools(tools)}
        # A client approves by a tool's name, which a built-in tool would hide from it.
        config = Config(tools=by_name, inline_limit=inline_limit, reachable=reachable)
        # A client's conversation outlives this process, and its old names must not find new values.
        self._workspace = BaseWorkspace(config, references=True, name_prefix=f"ref_{secrets.token_hex(4)}_")
        self._queue = CallQueue()
        self._record = record
        self._recorder = ChatRecorder(new_id())
        self._run_ids = uuid.uuid4()  # A call has one run, however often it waits for approval.

    @property
    def tools(self) -> list[Tool]:
        """Many clients never show a server's instructions to their model, so one description repeats them."""
        return [
            tool.with_options(description=f"{tool.description}\n\n{NOTE_FOR_MCP}")
            if name == read_result.NAME
            else tool
            for name, tool in self._workspace.tools.items()
        ]

    def begin(self, name: str, arguments: dict[str, Any]) -> Round:
        workspace = self._workspace
        # With the name as its id, an earlier process's names look like ids, so they fail inside a text too.
        return workspace.open(
            workspace.new_round(), [ToolCall(workspace.results.name_at(), name, to_json(arguments))]
        )

    async def run(self, round_: Round, decision: bool | Deny | None = None) -> bool:
        """False if the call or its items wait for a `decision` on approval. Other calls go on meanwhile."""
        [call] = round_.calls
        run_id = str(uuid.uuid5(self._run_ids, call.id))
        queue = None if call.name == read_result.NAME else self._queue  # It reads only finished results.
        with self._recorder.turn([], explicit=self._record, run_id=run_id) as record:
            record(TurnStarted(f"MCP call to {call.name[:200]}", None))
            round_.listen(record)
            try:
                # There is no turn for these to end, and the call has failed.
                with contextlib.suppress(Abort, SystemExit):
                    scheduler = Scheduler(round_, Caller(_in_main_thread), queue)
                    await scheduler.run(
                        None if decision is None else dict.fromkeys(round_.pending_ids(), decision)
                    )
            except asyncio.CancelledError:
                round_.abandon(CANCELLED)
                raise
            if run := active_run.get():
                if not call.finished:
                    run.status(wire.PARTIAL, "Held for approval.")
                elif call.failure:
                    run.status(wire.ERROR, f"The call failed: {call.failure}.")
        if call.finished:
            self._workspace.close(round_)
        return call.finished


def answer(round_: Round) -> Content:
    """A finished call's content, under its reference."""
    [call] = round_.calls
    return (
        call.content
        if call.failure or call.name == read_result.NAME
        else labelled_for_mcp(call.content, call.id)
    )


def _in_main_thread(function: Callable[[], Any]) -> Any:
    """Where the tools were imported: a `sqlite3` connection works nowhere else."""

    def without_exit() -> Any:
        try:
            return function()
        except SystemExit as error:
            raise RuntimeError(f"The tool called sys.exit({error.code!r}).") from error

    return bridge.in_caller(without_exit)
