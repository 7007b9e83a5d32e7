"""One conversation of another framework's agent: its workspace, and the calls of its latest reply.

The framework runs the calls of a reply side by side, on threads or as tasks. Here they take their turns.
"""

import asyncio
import concurrent.futures
import contextlib
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterator, MutableMapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from byref import bridge
from byref.errors import CallError
from byref.files import without_files
from byref.messages import Reply, ToolCall, text_of
from byref.refs.labels import read_label
from byref.refs.marking import may_hold_references
from byref.tools.built_in import is_built_in
from byref.tools.tool import Tool
from byref.values.sizes import is_large
from byref.workspace.calls import CallRecord
from byref.workspace.options import WorkspaceOptions
from byref.workspace.workspace import Workspace

T = TypeVar("T")

CHANGED = "Not run: its arguments were changed, which a built-in tool does not allow."
MANY_BYTES = 1_000_000  # With more results than this, resolving a reference may hold up an event loop.

# Makes a child call through the framework, given the tool's name, the call's id and the arguments.
ChildRunner = Callable[[str, str, dict[str, Any]], Awaitable[Any]]
_child_runner: ContextVar[ChildRunner] = ContextVar("child_runner")


async def run_child(name: str, call_id: str, arguments: dict[str, Any]) -> Any:
    """The function of every tool that stands for one of the framework's."""
    return await _child_runner.get()(name, call_id, arguments)


class Stamp(Struct, frozen=True):
    """Goes into the metadata of a reply, so that a history says which workspace it belongs to."""

    workspace: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    first: Annotated[int, msgspec.Meta(ge=1)]  # the number of the reply's first call
    next: Annotated[int, msgspec.Meta(ge=1)]  # the number after its last


class GivenResult(NamedTuple):
    """A call's result in the framework's history."""

    call_id: str
    content: Any
    failed: bool


class AgentConversation:
    """Its methods that return no awaitable may block, and any thread may call them."""

    def __init__(
        self,
        tools: Sequence[Tool],
        options: WorkspaceOptions[Any],
        store: MutableMapping[str, bytes] | None,
        stored: tuple[str, bytes | None] | None = None,
    ) -> None:
        """`stored` is the id and the state of a conversation that is not new."""
        self.id, self.saved = stored or (secrets.token_hex(16), None)
        if store is not None:
            options = options | {"blobs": store, "checkpoint": self._save}
        self.space: Workspace[Any] = Workspace(tools, state=self.saved, **options)
        self.lock = threading.RLock()
        self.stamp: Stamp | None = None  # of the latest reply
        self.answers: dict[str, Any] = {}  # by call id, what the framework was given for a finished call
        self._tools, self._options, self._store = tools, options, store
        self._calls: dict[str, CallRecord] = {}  # by the framework's ids, which may not be the workspace's
        self._in_history: list[str] = []  # the ids of the results before the latest reply
        self._arrived: dict[str, Future[None]] = {}
        self._ended: dict[str, Future[None]] = {}

    # Replies

    def use(self, tools: Sequence[Tool]) -> None:
        with self.lock:
            if tools != self._tools:
                self.space.set_tools(tools)
                self._tools = tools

    def name(
        self, calls: Sequence[ToolCall], earlier: Sequence[GivenResult] | None, stamp: Stamp | None = None
    ) -> Stamp:
        """Make this the latest reply. It has a `stamp` unless it is new."""
        first = stamp.first if stamp else self.space.results.next_number
        history = None if earlier is None else self._history_if_edited(earlier)
        records = self.space.name_calls(Reply(tool_calls=list(calls), id=str(first)), history=history)
        self._calls = {call.id: record for call, record in zip(calls, records, strict=True)}
        self.answers, self._arrived, self._ended = {}, {}, {}
        following = self.space.results.next_number
        self.stamp = stamp or Stamp(self.id, following - len(calls), following)
        return self.stamp

    def _history_if_edited(self, earlier: Sequence[GivenResult]) -> list[dict[str, Any]] | None:
        """None if it has only gained the results of the latest reply, since reading it all takes time."""
        before, self._in_history = self._in_history, [result.call_id for result in earlier]
        kept, gained = self._in_history[: len(before)], self._in_history[len(before) :]
        if before and kept == before and set(gained) == self._calls.keys():
            return None
        return [
            {"role": "tool", "tool_call_id": call_id, "content": content} for call_id, content, _ in earlier
        ]

    def take_note_of(self, results: Sequence[GivenResult]) -> None:
        """Finish the calls that the framework answered itself, as it does when a person refuses one."""
        for call_id, content, failed in results:
            call = self._calls.get(call_id)
            if call is None or call.finished or self._is_running(call_id):
                continue
            if failed:
                self.space.fail(call.id, str(content))
                continue
            self.space.keep(call.id, content)
            if call.ref and isinstance(content, str) and read_label(content):
                del self.space.results[call.ref]  # This is only what was shown of a value that has been lost.

    def give_up_the_rest(self) -> None:
        self.take_note_of([GivenResult(call_id, "It has no result.", True) for call_id in self._calls])

    def fork(self, next_number: int) -> "AgentConversation":
        other = AgentConversation(self._tools, self._options, self._store)
        with self.lock:
            other.space = self.space.fork(next_number=next_number)
        if self._store is not None:  # The fork's checkpoints have to go under its own id.
            other.space = Workspace(self._tools, state=other.space.state(), **other._options)
        return other

    def save(self) -> None:
        if self._store is not None:
            with self.lock:
                self._save(self.space.state())

    def _save(self, state: dict[str, Any]) -> None:
        assert self._store is not None
        with self.lock:
            self._store[self.id] = self.saved = msgspec.json.encode(state)

    # Looking at calls

    def __contains__(self, call_id: object) -> bool:
        return call_id in self._calls

    @property
    def is_busy(self) -> bool:
        return any(map(self._is_running, list(self._ended)))

    def _is_running(self, call_id: str) -> bool:
        return call_id in self._ended and not self._ended[call_id].done()

    def is_built_in(self, call_id: str) -> bool:
        tool = self.space.tools.get(self._calls[call_id].name)
        return tool is not None and is_built_in(tool)

    def only_reads(self, call_id: str) -> bool:
        """Whether it is a call to `compute` or `read_result`."""
        return self.is_built_in(call_id) and self.space.tools[self._calls[call_id].name].read_only

    def has_references(self, call_id: str) -> bool:
        return may_hold_references(self._calls[call_id].arguments)

    def outcome(self, call_id: str) -> tuple[str, bool] | None:
        """What the model is shown of a finished call, and whether it failed. None if it has not finished."""
        call = self._calls[call_id]
        return (text_of(call.to_message()["content"]), call.status != "done") if call.finished else None

    def unfinished_sources(self, call_id: str) -> list[str]:
        """The calls of the same reply that this one refers to, and that have no result yet."""
        if not self.has_references(call_id):
            return []
        with self.lock:
            needed = {call.id for call in self.space.needs(self._calls[call_id].id) if not call.finished}
        return [other for other, call in self._calls.items() if call.id in needed] if needed else []

    # Taking turns

    @contextlib.contextmanager
    def turn_of(self, call_id: str, patience: float = 0) -> Iterator["Wait"]:
        """Count the call as running, and give what it has to wait for first.

        It waits for the calls that it refers to, and a built-in call runs alone. A call that has not got
        here after `patience` seconds is taken to be held by the framework.
        """
        ended: Future[None] = Future()
        with self.lock:
            last_attempt, self._ended[call_id] = self._ended.get(call_id), ended
            if last_attempt is None:
                self._arrived.setdefault(call_id, Future()).set_result(None)
        try:
            yield Wait(self._waits(call_id, last_attempt, patience))
        finally:
            ended.set_result(None)

    def _waits(
        self, call_id: str, last_attempt: Future[None] | None, patience: float
    ) -> Iterator[tuple[Future[None], float | None]]:
        if last_attempt is not None:
            yield last_attempt, None
        runs_alone, sources = self.is_built_in(call_id), self.unfinished_sources(call_id)
        for other, call in self._calls.items():
            if other == call_id:
                return
            if not (runs_alone or other in sources or self.is_built_in(other)):
                continue
            if patience and not call.finished:
                yield self._arrived.setdefault(other, Future()), patience
            if other in self._ended:
                yield self._ended[other], None

    # The steps of a call

    def resolve(self, call_id: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
        """A call's arguments with the values of their references. Raises `CallError`.

        `given` are the arguments that the framework has. Any that a person or a hook has changed stays so.
        """
        call = self._calls[call_id]
        typed = call.as_written().get_arguments()
        given = typed if given is None else given
        if self.is_built_in(call_id) and given != typed:
            raise CallError(CHANGED)
        if not self.has_references(call_id) or call.finished:
            return given
        if not any(key in typed and typed[key] == value for key, value in given.items()):
            return given
        with self.lock:
            resolved = self.space.resolve(call.id)
        return {
            key: resolved.get(key, value) if key in typed and typed[key] == value else value
            for key, value in given.items()
        }

    def keep(self, call_id: str, value: Any) -> str:
        with self.lock:
            content = self.space.keep(self._calls[call_id].id, value)
            self.save()
        return text_of(without_files(content))

    def fail(self, call_id: str, error: CallError | str) -> str:
        with self.lock:
            if outcome := self.outcome(call_id):
                return outcome[0]
            content = self.space.fail(self._calls[call_id].id, error)
            self.save()
        return text_of(content)

    async def run_built_in(self, call_id: str, runner: ChildRunner) -> tuple[str, bool]:
        """Run a call to a built-in tool, and give its `outcome`."""
        if outcome := self.outcome(call_id):
            return outcome
        call, token = self._calls[call_id], _child_runner.set(runner)
        try:
            content = await self.space.arun_call(call.id)
        finally:
            _child_runner.reset(token)
        await self.off_the_loop(self.save)
        return text_of(content), call.status != "done"

    def off_the_loop(self, step: Callable[..., T], *args: Any) -> Awaitable[T]:
        """Take a step on a worker if it could hold up the event loop."""
        is_slow = self._store is not None or self.space.results.size > MANY_BYTES or any(map(is_large, args))
        return bridge.in_worker_if(is_slow, partial(step, *args))


class Wait:
    """What a call waits for: futures, each with its longest wait in seconds."""

    def __init__(self, futures: Iterator[tuple[Future[None], float | None]]) -> None:
        self._futures = ((future, timeout) for future, timeout in futures if not future.done())

    def block(self) -> None:
        for future, timeout in self._futures:
            concurrent.futures.wait([future], timeout)

    async def sleep(self) -> None:
        for future, timeout in self._futures:
            await asyncio.wait([asyncio.wrap_future(future)], timeout=timeout)
