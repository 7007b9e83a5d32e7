"""Cancellation and deadlines, with the corners of asyncio that they have to get round."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")


def on_thread_of(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether this thread is the one that is running the loop."""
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
            task.exception()  # asyncio logs an exception that nobody has looked at.


async def in_own_task(function: Callable[[], Awaitable[Result]]) -> Result:
    """Await the function, and keep what it does to its task's cancellation count from reaching our task.

    Before Python 3.13, a `TaskGroup` that fails can leave the task that awaits it marked as cancelled.
    """
    if sys.version_info >= (3, 13):
        return await function()

    async def outcome() -> tuple[Any, BaseException | None]:
        try:
            return await function(), None
        except (KeyboardInterrupt, SystemExit) as error:  # Raised by a task, these would end the loop.
            return None, error

    value, error = await asyncio.create_task(outcome())
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


class TimedOut(TimeoutError):
    """Our own deadline passed, as opposed to one inside the awaited code."""


# The deadline of the innermost `within`, and the loop that it belongs to.
_deadline: ContextVar[tuple[asyncio.Timeout, asyncio.AbstractEventLoop] | None]
_deadline = ContextVar("deadline", default=None)


async def within(seconds: float | None, awaitable: Awaitable[Result]) -> Result:
    """Await something, or cancel it after `seconds` and raise `TimedOut`. None means no limit.

    Time that it spends waiting for a free worker thread does not count.
    """
    deadline, outer = asyncio.timeout(seconds), _deadline.get()
    _deadline.set((deadline, asyncio.get_running_loop()))
    try:
        async with deadline:
            return await awaitable
    except TimeoutError:
        if deadline.expired():
            raise TimedOut(f"timed out after {seconds:g} s") from None
        raise
    finally:
        _deadline.set(outer)


@contextlib.contextmanager
def deadline_paused() -> Iterator[None]:
    """Stop the clock of the innermost `within` while the block runs."""
    deadline, loop = _deadline.get() or (None, None)
    if deadline is None or loop is None or not on_thread_of(loop) or (end := deadline.when()) is None:
        yield
        return
    seconds_left = end - loop.time()
    _move(deadline, None)
    try:
        yield
    finally:
        _move(deadline, loop.time() + seconds_left)


def _move(deadline: asyncio.Timeout, end: float | None) -> None:
    with contextlib.suppress(RuntimeError):  # A task can outlive the `within` under which it was made.
        deadline.reschedule(end)
