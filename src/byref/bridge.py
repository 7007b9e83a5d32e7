"""Runs async code for sync callers, and sync code for async ones.

All sync calls share one background event loop. The caller's thread waits at a mailbox, where it
takes events in batches and runs the functions that have to stay on that thread.
"""

import asyncio
import atexit
import contextlib
import dis
import inspect
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Coroutine, Generator
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from types import CoroutineType
from typing import Any, Generic, Protocol, Self, TypeVar

from byref.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKER_IDLE_SECONDS = 30
# A plain wait would sleep through Ctrl-C on Windows, and through `_thread.interrupt_main` anywhere.
INTERRUPT_CHECK_SECONDS = 0.1


class Outlet(Protocol):
    """Where streamed work sends its items."""

    def send(self, items: list[Any], /) -> None: ...

    async def caught_up(self) -> None:
        """Return once the reader has taken every item and wants more."""


Work = Callable[[Outlet], Coroutine[Any, Any, Result]]
Place = Callable[[Callable[[], Any]], Awaitable[Any]]  # `in_caller` or `in_worker`

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()
_idle_workers: list[SimpleQueue[Callable[[], None]]] = []
_parents_loops: list[asyncio.AbstractEventLoop | None] = []


def background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if _loop is None:
            loop = asyncio.new_event_loop()
            threading.Thread(target=_serve, args=(loop,), name="byref-loop", daemon=True).start()
            _loop = loop
        return _loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # asyncio lets these two out of the loop. The task that raised one still hands it to its caller.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    if _loop is not None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_loop.shutdown_asyncgens(), _loop).result(timeout=2)


def _forget_parent() -> None:
    global _loop, _loop_lock
    _parents_loops.append(_loop)  # collecting it would unregister sockets that the parent still uses
    _loop, _loop_lock = None, threading.Lock()
    _idle_workers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parent)


def on_thread_of(loop: asyncio.AbstractEventLoop) -> bool:
    return asyncio._get_running_loop() is loop


async def cancel_and_wait(tasks: Collection[asyncio.Future[Any]]) -> None:
    """End the tasks, even if we are cancelled again meanwhile, as anyio does at every `await`."""
    for task in tasks:
        task.cancel()
    while not all(task.done() for task in tasks):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.exception()  # nobody is left to hear of it, and asyncio would log that


async def _on_thread(submit: Callable[[Callable[[], None]], None], function: Callable[[], Result]) -> Result:
    loop = asyncio.get_running_loop()
    future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
    context = copy_context()

    def settle(outcome: tuple[Any, BaseException | None]) -> None:
        if not future.done():
            future.set_result(outcome)

    def job() -> None:
        if future.cancelled():
            return
        outcome: tuple[Any, BaseException | None]
        try:
            outcome = context.run(function), None
        except BaseException as error:
            if submit is not _to_worker and not isinstance(error, Exception):
                raise  # Ctrl-C on the caller's thread, which now cancels the work
            outcome = None, error
        with contextlib.suppress(RuntimeError):  # the loop has closed since
            loop.call_soon_threadsafe(settle, outcome)

    submit(job)
    value, error = await future
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


def _to_worker(job: Callable[[], None]) -> None:
    # Not a ThreadPoolExecutor: a hung tool must not hold up exit, nor nested chats use up a fixed pool.
    try:
        inbox = _idle_workers.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="byref-worker", daemon=True).start()
    inbox.put(job)


def _work(inbox: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        try:
            inbox.get(timeout=WORKER_IDLE_SECONDS)()
            _idle_workers.append(inbox)
        except Empty:
            with contextlib.suppress(ValueError):  # just taken from the list, so a job is on its way
                _idle_workers.remove(inbox)
                return


def in_worker(function: Callable[..., Result], *args: Any) -> Awaitable[Result]:
    """Run a plain function on a worker thread, in a copy of the current context."""
    return _on_thread(_to_worker, lambda: function(*args))


def in_caller(function: Callable[..., Result], *args: Any) -> Awaitable[Result]:
    """Run a plain function on the thread that is waiting for this work."""
    return _on_thread(_waiting.get().put, lambda: function(*args))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call(function: Callable[[], Any], place: Place | None) -> Any:
    """Call a function at `place`, or right here if that is None, and await what it returns if need be."""
    value = function() if place is None else await place(function)
    return await value if isinstance(value, CoroutineType | asyncio.Future) else value


def needs_own_task(function: Any) -> bool:
    """Before Python 3.13, a `TaskGroup` that fails can leave the task that awaits it marked as cancelled."""
    if sys.version_info >= (3, 13):
        return False
    code = getattr(function, "__code__", None)
    return code is None or dis.opmap["SEND"] in code.co_code[::2]  # else it awaits nothing


async def in_own_task(function: Callable[[], Awaitable[Result]]) -> Result:
    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await function(), None
        except (KeyboardInterrupt, SystemExit) as error:  # from a task, these would end the loop
            return None, error

    value, error = await asyncio.create_task(outcome())
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


class TimedOut(TimeoutError):
    """Our own deadline passed, as opposed to one inside the awaited code."""


async def within(seconds: float | None, awaitable: Awaitable[Result]) -> Result:
    try:
        async with asyncio.timeout(seconds) as deadline:
            return await awaitable
    except TimeoutError:
        if deadline.expired():
            raise TimedOut(f"timed out after {seconds:g} s") from None
        raise


class _Mailbox:
    """Joins one task on a loop to the thread that waits for it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        if on_thread_of(loop):
            raise UsageError(
                "A sync call would block byref's own event loop, which runs async tools and hooks. "
                "Await the async form here: AsyncChat, ainvoke or astream."
            )
        self.loop = loop
        self.queue: SimpleQueue[list[Any] | Callable[[], None] | None] = SimpleQueue()
        self.task: asyncio.Task[Any] | None = None
        self.finished = False

    def send(self, items: list[Any]) -> None:
        self.queue.put(items)

    async def caught_up(self) -> None:
        await _on_thread(self.queue.put, lambda: None)

    def serve(self, work: Work[Any]) -> Generator[Any, None, None]:
        try:
            self.loop.call_soon_threadsafe(self._start, work, context=copy_context())
            while True:
                try:
                    mail = self.queue.get(timeout=INTERRUPT_CHECK_SECONDS)
                except Empty:
                    continue
                if mail is None:
                    break
                if isinstance(mail, list):
                    yield from mail
                else:
                    mail()
        finally:
            if not self.finished:
                self._stop()
        if self.task is not None:
            self.task.result()

    def _start(self, work: Work[Any]) -> None:
        _waiting.set(self.queue)
        self.task = self.loop.create_task(work(self))
        self.task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[Any] | None) -> None:
        if task is not None and not task.cancelled():
            task.exception()  # if the caller has left, asyncio would log it
        self.finished = True
        self.queue.put(None)

    def _cancel(self) -> None:
        if self.task is None:
            self._finish(None)
        else:
            self.task.cancel()

    def _stop(self) -> None:
        """Cancel the work and wait for it, so that the caller gets control back with all in order."""
        if sys.is_finalizing() or self.loop.is_closed() or self.loop in _parents_loops:
            return
        self.loop.call_soon_threadsafe(self._cancel)
        while not self.finished and not on_thread_of(self.loop):  # the garbage collector can run there
            with contextlib.suppress(Empty):
                self.queue.get(timeout=INTERRUPT_CHECK_SECONDS)


_waiting: ContextVar[SimpleQueue[Any]] = ContextVar("waiting")


def run(coroutine: Coroutine[Any, Any, Result], loop: asyncio.AbstractEventLoop | None = None) -> Result:
    """Wait for a coroutine, on the background loop unless another is given. Ctrl-C cancels it."""
    mailbox = None
    try:
        mailbox = _Mailbox(loop or background_loop())
        deque(mailbox.serve(lambda _: coroutine), maxlen=0)
    finally:
        if mailbox is None or (mailbox.finished and mailbox.task is None):
            coroutine.close()  # it never started, and Python would warn of that
    return _result_of(mailbox.task)  # type: ignore[no-any-return]


def _result_of(task: asyncio.Task[Any] | None) -> Any:
    if task is None or not task.done() or task.cancelled():
        raise UsageError("The stream has no result: read it to its end first.")
    return task.result()


class Stream(Generic[Item, Result]):
    """Items to loop over, then a `result`. The work starts with the loop, and leaving it cancels the work."""

    def __init__(self, work: Work[Result]) -> None:
        self._mailbox = _Mailbox(background_loop())
        self._items: Generator[Item, None, None] | None = self._mailbox.serve(work)
        self._held = False

    def __iter__(self) -> Generator[Item, None, None]:
        items = self._items or (item for item in list[Item]())
        if not self._held:
            self._items = None  # the loop alone holds it now, so that `break` closes it
        return items

    def __next__(self) -> Item:
        return next(self.__enter__().__iter__())

    def __enter__(self) -> Self:
        self._held = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self._items is not None:
            self._items.close()
        elif self._mailbox.task is not None and not self._mailbox.finished:
            self._mailbox._stop()

    @property
    def result(self) -> Result:
        if self._items is not None:
            deque(self._items, maxlen=0)
        return _result_of(self._mailbox.task)  # type: ignore[no-any-return]


class _Channel(Generic[Item, Result]):
    """Joins one task to the coroutine that reads its items."""

    def __init__(self, work: Work[Result]) -> None:
        self.work = work
        self.items: deque[Item] = deque()
        self.task: asyncio.Task[Result] | None = None
        self.closed = False
        self.arrived = asyncio.Event()
        self.wanted = asyncio.Event()

    def send(self, items: list[Item]) -> None:
        self.items.extend(items)
        self.wanted.clear()
        self.arrived.set()

    async def caught_up(self) -> None:
        await self.wanted.wait()

    async def refill(self) -> None:
        if self.task is None and not self.closed:
            self.task = asyncio.create_task(self.work(self))
            self.task.add_done_callback(lambda _: self.arrived.set())
        while not self.items:
            if self.closed or self.task is None:
                raise StopAsyncIteration
            if self.task.done():
                self.closed = True
                self.task.result()
                continue
            self.arrived.clear()
            self.wanted.set()
            try:
                await self.arrived.wait()
            except asyncio.CancelledError:
                await self.close()
                raise

    async def close(self) -> None:
        self.closed = True
        if self.task is not None:
            await cancel_and_wait([self.task])
        self.items.clear()


class _Reader(Generic[Item]):
    """Not an async generator, since those are closed only some time after a `break`."""

    def __init__(self, channel: _Channel[Item, Any]) -> None:
        self._channel = channel
        self._items = channel.items

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if not self._items:
            await self._channel.refill()
        return self._items.popleft()

    def __del__(self) -> None:
        channel, task = self._channel, self._channel.task
        if task is not None and not task.done() and not task.get_loop().is_closed():
            channel.closed = True
            if on_thread_of(task.get_loop()):
                task.cancel()
            else:
                task.get_loop().call_soon_threadsafe(task.cancel)


class AsyncStream(Generic[Item, Result]):
    """`Stream` for `async for`."""

    def __init__(self, work: Work[Result]) -> None:
        self._channel: _Channel[Item, Result] = _Channel(work)
        self._held: _Reader[Item] | None = None

    def __aiter__(self) -> _Reader[Item]:
        return self._held or _Reader(self._channel)

    async def __anext__(self) -> Item:
        self._held = self.__aiter__()
        return await self._held.__anext__()

    async def __aenter__(self) -> Self:
        self._held = self.__aiter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._channel.close()

    @property
    def result(self) -> Result:
        return _result_of(self._channel.task)  # type: ignore[no-any-return]
