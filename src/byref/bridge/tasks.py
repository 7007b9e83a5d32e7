"""Cancellation and deadlines, with the corners of asyncio that they have to get round."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Collection
from typing import Any, TypeVar

Result = TypeVar("Result")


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


async def in_own_task(function: Callable[[], Awaitable[Result]]) -> Result:
    """Before Python 3.13, a `TaskGroup` that fails can leave the task that awaits it marked as cancelled."""
    if sys.version_info >= (3, 13):
        return await function()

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
