"""Tools whose work can pause, be saved and go on later, as a sub-agent's can."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

from msgspec import Struct

from byref import bridge
from byref.tools.tool import Tool
from byref.workspace.approval import Arguments
from byref.workspace.calls import CallRecord
from byref.workspace.round import Delegate, Round


class Paused(Exception):
    """The work waits for approval. A hook that catches this cannot change that."""


class Surroundings(Struct, frozen=True):
    """What the work has from the turn that it is part of."""

    run_plain: bridge.ThreadRunner
    save: Callable[[], Awaitable[None]]  # has the outer checkpoint written, if there is one
    events: bridge.StreamSender | None


class Work(Delegate, Protocol):
    """It keeps its call's `inner_state` such that no effect is repeated after a restore."""

    def under_way(self) -> AbstractContextManager[None]:
        """Surrounds its hooks. Like any call that has started, it is not skipped meanwhile."""

    async def advance(self, arguments: Arguments, surroundings: Surroundings) -> Any:
        """Begin, or go on. Returns the call's result, or raises `Paused`."""


class PausingTool(Tool[..., Any, Any]):
    def work_for(self, round_: Round, call: CallRecord, original: Delegate | None = None) -> Work:
        """A fork of `original`, or else the work of the call's `inner_state`, or else new work.

        Raises `UsageError` if that state is damaged.
        """
        raise NotImplementedError


def may_pause(tool: Tool | None) -> bool:
    """Whether a call to this tool may come to wait for approval."""
    return tool is not None and (bool(tool.approve) or isinstance(tool, PausingTool))
