"""Runs plain functions for async code: on a worker, or on the thread that waits for the work."""

import asyncio
import contextlib
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from types import CoroutineType
from typing import Any, TypeVar

Result = TypeVar("Result")

WORKER_IDLE_SECONDS = 30

ThreadRunner = Callable[[Callable[[], Any]], Awaitable[Any]]  # `in_caller` or `in_worker`

waiting: ContextVar[Callable[[Callable[[], None]], None]] = ContextVar("waiting")  # hands it a job
_idle_workers: list[SimpleQueue[Callable[[], None]]] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_workers.clear)


async def on_thread(submit: Callable[[Callable[[], None]], None], function: Callable[[], Result]) -> Result:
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
    return on_thread(_to_worker, lambda: function(*args))


def in_caller(function: Callable[..., Result], *args: Any) -> Awaitable[Result]:
    """Run a plain function on the thread that is waiting for this work."""
    return on_thread(waiting.get(), lambda: function(*args))


def is_async(function: Any) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


async def call(function: Callable[[], Any], place: ThreadRunner | None) -> Any:
    """Call a function at `place`, or right here if that is None, and await what it returns if need be."""
    value = function() if place is None else await place(function)
    return await value if isinstance(value, CoroutineType | asyncio.Future) else value
