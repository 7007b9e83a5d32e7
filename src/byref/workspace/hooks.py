"""What the user's hooks see of a call, what they can answer, and how they are called."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Generic, Self, TypedDict, Unpack

from typing_extensions import TypeVar

from byref import bridge
from byref.tools.tool import Tool

Deps = TypeVar("Deps", default=Any)
Subject = TypeVar("Subject")


class CallChanges(TypedDict, total=False):
    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool
    deps: Any


@dataclass(frozen=True)
class Call(Generic[Deps]):
    """A call that is ready to run: its references are resolved and its arguments validated.

    Attributes:
        id: The call's id, which `resume` takes.
        name: The tool's name.
        arguments: The arguments by parameter, as the function will get them.
        tool: The tool.
        deps: The object that was given as `deps=`.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    tool: Tool = field(repr=False, compare=False)
    deps: Deps = field(default=None, repr=False, compare=False)  # type: ignore[assignment]

    def replace(self, **changes: Unpack[CallChanges]) -> Self:
        """A copy with other `arguments`, or another `id`, `name`, `tool` or `deps`, to pass to `next`."""
        return replace(self, **changes)


@dataclass(frozen=True)
class Deny:
    """A refusal of a call. Give it to `resume`, or return it from `approve` or `around_call`.

    Attributes:
        reason: What the model is told.
    """

    reason: str = ""

    def __bool__(self) -> bool:
        return False


Decision = bool | Deny | Call[Any]
"""An answer about a held call. `call.replace(arguments=...)` allows it with those arguments."""


class Stop(Exception):
    """Return or raise this in a tool or a hook to end the turn. `value` becomes `reply.output`."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


def call_back(function: Callable[..., Any], run_plain: bridge.ThreadRunner, *args: Any) -> Awaitable[Any]:
    """Call a function of the user's. `run_plain` takes a plain one to a thread, to keep the loop free."""
    return bridge.call(lambda: function(*args), None if bridge.is_async(function) else run_plain)


def around_all(
    hooks: Sequence[Callable[..., Any]],
    subject: Subject,
    proceed: Callable[[Subject], Awaitable[Any]],
    run_plain: bridge.ThreadRunner,
) -> Awaitable[Any]:
    """Run hooks inside each other, with the first outermost."""
    first, *others = hooks
    inner = partial(around_all, others, proceed=proceed, run_plain=run_plain) if others else proceed
    return _around(first, subject, inner, run_plain)


async def _around(
    hook: Callable[..., Any],
    subject: Subject,
    proceed: Callable[[Subject], Awaitable[Any]],
    run_plain: bridge.ThreadRunner,
) -> Any:
    """Run `hook(subject, next)`. For a plain hook `next` blocks, and for an async one it is awaited."""
    loop = asyncio.get_running_loop()
    under_way: list[asyncio.Task[Any]] = []
    over = False

    async def proceed_for_thread(changed: Subject) -> Any:
        if over:  # The hook's thread has outlived a cancelled turn.
            raise asyncio.CancelledError
        if task := asyncio.current_task():
            under_way.append(task)
        return await proceed(changed)

    def next_(changed: Subject = subject) -> Any:
        return (
            proceed(changed) if bridge.on_thread_of(loop) else bridge.run(proceed_for_thread(changed), loop)
        )

    try:
        return await call_back(hook, run_plain, subject, next_)
    finally:
        over = True
        await bridge.cancel_and_wait(under_way)
