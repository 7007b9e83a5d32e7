"""What stays the same through a chat: its tools, its hooks and its limits."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from byref import bridge
from byref.tools import read_result
from byref.tools.rendering import INLINE_LIMIT
from byref.tools.tool import Tool

MAX_CONCURRENCY = 16


class Executor(Protocol):
    """Runs tools somewhere else."""

    def takes(self, tool: Tool) -> bool: ...

    async def run(self, tool: Tool, call: Callable[[], Any], inline_limit: int | None) -> Any:
        """The call's value, or a `Remote` for it. `inline_limit` is None with references off."""


@dataclass(kw_only=True, slots=True)
class Setup:
    tools: Mapping[str, Tool]
    place: bridge.ThreadRunner  # where plain functions run unless their options ask for a worker
    deps: Any = None
    concurrent: bool = False
    max_concurrency: int = MAX_CONCURRENCY
    inline_limit: int = INLINE_LIMIT
    approve: Callable[..., Any] | None = None
    around_call: Callable[..., Any] | None = None
    around_request: Callable[..., Any] | None = None
    checkpoint: Callable[[], Awaitable[Any]] | None = None
    executor: Executor | None = None

    def executor_for(self, tool: Tool) -> Executor | None:
        if self.executor is None or tool.name == read_result.NAME:
            return None
        return self.executor if self.executor.takes(tool) else None

    def runs_alone(self, tool: Tool | None) -> bool:
        if tool is None:
            return not self.concurrent
        return not tool.read_only and not (self.concurrent if tool.concurrent is None else tool.concurrent)

    def place_for(self, tool: Tool) -> bridge.ThreadRunner:
        return self.place if self.runs_alone(tool) else bridge.in_worker
