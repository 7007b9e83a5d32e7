"""Runs the calls of an MCP client through the engine, with previews and references."""

import asyncio
import contextlib
import secrets
import uuid
from collections.abc import Callable, Iterable
from typing import Any

from byref import bridge
from byref.errors import Abort, UsageError
from byref.events import TurnStarted
from byref.loop.conversation import ignore
from byref.loop.ledger import CANCELLED
from byref.loop.round import Round
from byref.loop.setup import Setup
from byref.messages import Content, ToolCall
from byref.record import wire
from byref.record.chats import ChatRecorder
from byref.record.scope import active_run
from byref.refs.results import Results
from byref.refs.syntax import reference_to
from byref.tools import read_result
from byref.tools.tool import Tool, as_tools
from byref.values.jsonform import to_json
from byref.workspace.hooks import Deny

# Unlike a chat's model, this one cannot foresee names: a client may share us between conversations.
NOTE = """\
Each result of this server's tools starts with its reference, such as [$`ref_ab12cd34_1`]. To pass a result \
to any of these tools, write its reference as the argument, whatever its type: \
{"data": "$`ref_ab12cd34_1`"}. Do not retype results. A path selects a part: \
"$`ref_ab12cd34_1.rows[0].name`", also with ["odd key"], [-1], [2:5] and [*]. Inside a longer string, a \
reference becomes the full text. Long results are shown as previews: references still pass all of it, and \
read_result shows more. Other servers' tools and the user cannot use references."""


class Gateway:
    """Each call is a round of its own. Calls that overlap keep a chat's rules, in order of arrival."""

    def __init__(self, tools: Iterable[Any], *, inline_limit: int, record: bool) -> None:
        by_name = {one.name: one for one in as_tools(tools)}
        if read_result.NAME in by_name:
            raise UsageError(f"{read_result.NAME} is a built-in tool of byref mcp. Rename yours.")
        reader = read_result.read_result_tool()
        # Many clients never show a server's instructions to their model.
        by_name[reader.name] = reader.with_options(description=f"{reader.description}\n\n{NOTE}")
        self.setup = Setup(tools=by_name, place=_in_main_thread, inline_limit=inline_limit)
        # A client's conversation outlives this process, and its old names must not find new values.
        self._results = Results(prefix=f"ref_{secrets.token_hex(4)}_")
        self._record = record
        self._recorder = ChatRecorder(str(uuid.uuid4()))
        self._run_ids = uuid.uuid4()  # a call has one run, however often it waits for approval
        self._under_way: dict[asyncio.Event, Tool] = {}

    def begin(self, name: str, arguments: dict[str, Any]) -> Round:
        round_ = Round(self.setup, self._results, ignore)
        # With the name as its id, an earlier process's names look like ids, so they fail inside a text too.
        round_.accept([ToolCall(self._results.name_at(), name, to_json(arguments))])
        return round_

    async def run(self, round_: Round, decision: bool | Deny | None = None) -> bool:
        """False if the call waits for a `decision` on its approval. Other calls go on meanwhile."""
        [job] = round_.jobs
        run_id = str(uuid.uuid5(self._run_ids, job.call.id))
        with self._recorder.turn([], explicit=self._record, run_id=run_id) as round_.emit:
            round_.emit(TurnStarted(f"MCP call to {job.call.name[:200]}", None))
            if decision is not None:
                round_.decide(job, decision)
            if not job.done:
                await self._run_in_turn(round_)
            if run := active_run.get():
                if not job.done:
                    run.status(wire.PARTIAL, "Held for approval.")
                elif job.failure:
                    run.status(wire.ERROR, f"The call failed: {job.failure}.")
        self._results.trim(spare=1)
        return job.done

    async def _run_in_turn(self, round_: Round) -> None:
        [job] = round_.jobs
        over = asyncio.Event()
        earlier = []
        if job.tool is not None and job.tool.name != read_result.NAME:  # which reads only finished results
            earlier = [done for done, other in self._under_way.items() if self._waits(job.tool, other)]
            self._under_way[over] = job.tool
        try:
            for done in earlier:
                await done.wait()
            with contextlib.suppress(Abort, SystemExit):  # there is no turn to end, and the call has failed
                await round_.run()
        except asyncio.CancelledError:
            round_.abandon(CANCELLED)
            raise
        finally:
            self._under_way.pop(over, None)
            over.set()

    def _waits(self, tool: Tool, earlier: Tool) -> bool:
        alone = self.setup.runs_alone
        return alone(tool) or alone(earlier) or (tool.read_only and not earlier.read_only)


def answer(round_: Round) -> Content:
    """A finished call's content, under its reference."""
    [job] = round_.jobs
    content = job.content or ""
    if job.failure or job.call.name == read_result.NAME:
        return content
    label = f"[{reference_to(job.call.id)}]"
    return f"{label}\n{content}" if isinstance(content, str) else [{"type": "text", "text": label}, *content]


def _in_main_thread(function: Callable[[], Any]) -> Any:
    """Where the tools were imported: a `sqlite3` connection works nowhere else."""

    def without_exit() -> Any:
        try:
            return function()
        except SystemExit as error:
            raise RuntimeError(f"The tool called sys.exit({error.code!r}).") from error

    return bridge.in_caller(without_exit)
