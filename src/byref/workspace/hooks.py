"""What user code sees of a turn under way, and how that code is called."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from byref import bridge
from byref.tools.tool import Tool

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Call:
    """A call that is ready to run: its references are resolved and its arguments validated."""

    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool = field(repr=False, compare=False)
    deps: Any = field(default=None, repr=False, compare=False)

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)


@dataclass(frozen=True)
class Deny:
    """A refusal of a call, with the reason that the model is told."""

    reason: str = ""

    def __bool__(self) -> bool:
        return False


class Stop(Exception):
    """Return or raise this in a tool or a hook to end the turn. `value` becomes `reply.output`."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


def call_back(function: Callable[..., Any], place: bridge.ThreadRunner, *args: Any) -> Awaitable[Any]:
    """Call user code that may be async or plain. Plain code would block the loop, so it goes to `place`."""
    return bridge.call(lambda: function(*args), None if bridge.is_async(function) else place)


async def around(
    hook: Callable[..., Any],
    subject: Subject,
    proceed: Callable[[Subject], Awaitable[Any]],
    place: bridge.ThreadRunner,
) -> Any:
    """Run `hook(subject, next)`. For a plain hook `next` blocks, and for an async one it is awaited."""
    loop = asyncio.get_running_loop()
    under_way: list[asyncio.Task[Any]] = []
    over = False

    async def proceed_for_thread(changed: Subject) -> Any:
        if over:  # the hook's thread has outlived a cancelled turn
            raise asyncio.CancelledError
        if task := asyncio.current_task():
            under_way.append(task)
        return await proceed(changed)

    def next_(changed: Subject = subject) -> Any:
        return (
            proceed(changed) if bridge.on_thread_of(loop) else bridge.run(proceed_for_thread(changed), loop)
        )

    try:
        return await call_back(hook, place, subject, next_)
    finally:
        over = True
        await bridge.cancel_and_wait(under_way)
