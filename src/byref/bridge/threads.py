"""Runs plain functions for async code: on a worker thread, or on the thread of the sync caller."""

import asyncio
import contextlib
import inspect
import os
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from types import CoroutineType
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from byref.bridge.limits import WorkerLimit
from byref.bridge.tasks import deadline_paused

Result = TypeVar("Result")

WORKER_IDLE_SECONDS = 30

ThreadRunner = Callable[[Callable[[], Any]], Awaitable[Any]]  # Either `in_caller` or `in_worker`.


class ThreadCall:
    """A call of a plain function that a task awaits while another thread makes it."""

    __slots__ = ("_function", "_future", "context", "error", "value")

    def __init__(self, function: Callable[[], Any], loop: asyncio.AbstractEventLoop) -> None:
        self._function = function
        self._future: asyncio.Future[None] = loop.create_future()
        self.context = copy_context()
        self.value: Any = None
        self.error: BaseException | None = None

    def run(self) -> None:
        """Call the function on this thread, unless the task has been cancelled in the meantime."""
        if not self._future.cancelled():
            try:
                self.value = self.context.run(self._function)
            except BaseException as error:
                self.error = error

    def wake_task(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have closed while the function ran.
            self._future.get_loop().call_soon_threadsafe(self._set_done)

    def _set_done(self) -> None:
        if not self._future.done():
            self._future.set_result(None)

    async def result(self) -> Any:
        await self._future
        if self.error is not None:
            raise self.error
        return self.value


# Hands a call to the thread of the sync caller that the current task works for.
send_to_caller: ContextVar[Callable[[ThreadCall], None]] = ContextVar("send_to_caller")

# How many worker threads are blocked until the current code ends, as when a plain tool runs a chat.
_nesting_depth: ContextVar[int] = ContextVar("nesting_depth", default=0)

# Each depth has its own limit, so a function never queues behind those that are waiting for it. The user's
# code and byref's own have separate limits too, so a copy or an encoding never queues behind slow tools.
_limits: WeakKeyDictionary[asyncio.AbstractEventLoop, defaultdict[tuple[int, bool], WorkerLimit]]
_limits = WeakKeyDictionary()

_idle_inboxes: list[SimpleQueue[ThreadCall]] = []  # One for each worker that has nothing to do.

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_inboxes.clear)


def in_worker(function: Callable[..., Result], *args: Any) -> Awaitable[Result]:
    """Run a plain function on a worker thread, in a copy of the current context.

    Give tools and hooks to `call` instead, so that they cannot hold up what is run through here.
    """
    return _run_in_worker(lambda: function(*args), is_user_code=False)


async def in_worker_if(large: bool, function: Callable[[], Result]) -> Result:
    """Work on a large value would hold up the other chats that share the event loop."""
    return await in_worker(function) if large else function()


async def in_caller(function: Callable[..., Result], *args: Any) -> Result:
    """Run a plain function on the thread of the sync caller, in a copy of the current context."""
    thread_call = ThreadCall(lambda: function(*args), asyncio.get_running_loop())
    send_to_caller.get()(thread_call)
    return await thread_call.result()  # type: ignore[no-any-return]


async def call(function: Callable[[], Any], runner: ThreadRunner | None) -> Any:
    """Call the user's code through `runner`, or on the loop if that is None. Await its result if need be."""
    if runner is None:
        value = function()
    elif runner is in_worker:
        value = await _run_in_worker(function, is_user_code=True)
    else:
        value = await runner(function)
    return await value if isinstance(value, (CoroutineType, asyncio.Future)) else value


def is_async(function: Any) -> bool:
    """Whether this is an `async def`, or an object whose `__call__` is one."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def _run_in_worker(function: Callable[[], Any], *, is_user_code: bool) -> Any:
    loop, depth = asyncio.get_running_loop(), _nesting_depth.get()
    if (limits := _limits.get(loop)) is None:
        limits = _limits[loop] = defaultdict(WorkerLimit)
    limit = limits[depth, is_user_code]
    thread_call = ThreadCall(function, loop)
    thread_call.context.run(_nesting_depth.set, depth + 1)
    try:
        if not limit.start_if_free(thread_call):
            with deadline_paused():  # A tool must not time out before it has started.
                await limit.wait_to_start(thread_call)
        _idle_or_new_worker().put(thread_call)
        return await thread_call.result()
    finally:
        limit.release(thread_call)


def _idle_or_new_worker() -> SimpleQueue[ThreadCall]:
    try:
        return _idle_inboxes.pop()
    except IndexError:
        inbox: SimpleQueue[ThreadCall] = SimpleQueue()
        # A ThreadPoolExecutor joins its threads at exit, so one hung tool would keep the process alive.
        threading.Thread(target=_work, args=(inbox,), name="byref-worker", daemon=True).start()
        return inbox


def _work(inbox: SimpleQueue[ThreadCall]) -> None:
    while True:
        try:
            thread_call = inbox.get(timeout=WORKER_IDLE_SECONDS)
        except Empty:
            try:
                _idle_inboxes.remove(inbox)
            except ValueError:
                continue  # The inbox has just been taken from the list, so a call is on its way.
            return
        thread_call.run()
        _idle_inboxes.append(inbox)  # This comes first, so that the task's next call finds this worker.
        thread_call.wake_task()
        del thread_call  # An idle worker must not keep a large result alive.
