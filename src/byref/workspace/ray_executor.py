"""Runs tools as Ray tasks. Large results stay in Ray's object store."""

import asyncio
import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from byref.errors import OutcomeUnknown, UsageError, missing_extra
from byref.files import File
from byref.messages import ToolResponse
from byref.tools.tool import Tool
from byref.values.jsonform import encodable
from byref.values.previews import preview
from byref.values.remote import RemoteValue, StandIn
from byref.values.sizes import estimate
from byref.workspace.hooks import Deny, Stop

LARGE_BYTES = 100_000  # Ray itself hands smaller results straight to the driver
TASK_OPTIONS = {
    "num_cpus",
    "num_gpus",
    "memory",
    "resources",
    "accelerator_type",
    "label_selector",
    "runtime_env",
}


class RayExecutor:
    """For `Chat(executor=...)`. `resources` maps a tool's name to Ray's options, such as `{"num_gpus": 1}`.

    Python functions become tasks. Tools that take a `CallContext`, and those made from a schema (such as
    MCP and file tools), stay in this process unless `resources` names them.

    The options are `num_cpus`, `num_gpus`, `memory`, `resources`, `accelerator_type`, `label_selector` and
    `runtime_env`. Ray's usage reporting is switched off, unless you have set RAY_USAGE_STATS_ENABLED.
    """

    def __init__(self, resources: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self._resources = dict(resources or {})
        for name, options in self._resources.items():
            if unknown := set(options) - TASK_OPTIONS:
                raise UsageError(
                    f"{min(unknown)!r} is no resource option (for tool {name}). "
                    f"The options are: {', '.join(sorted(TASK_OPTIONS))}."
                )
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        if "RAY_ADDRESS" not in os.environ:
            os.environ.setdefault(
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"
            )  # a Ray of our own stays on loopback
        try:
            import ray
        except ImportError:
            raise missing_extra("ray", "RayExecutor") from None
        if not ray.is_initialized():
            ray.init(include_dashboard=False)
        # With no retries Ray neither repeats a lost task nor runs one again to rebuild its result.
        self._task = ray.remote(num_returns=2, max_retries=0)(_run)

    def takes(self, tool: Tool) -> bool:
        """Whether this tool runs on Ray. One that does not runs in your process."""
        return tool.name in self._resources or tool.signature.portable

    async def run(self, tool: Tool, call: Callable[[], Any], inline_limit: int | None) -> Any:
        """Run one call as a Ray task. A chat calls this. A large value stays in the cluster."""
        import ray

        assert isinstance(call, partial)
        inputs: list[Any] = []

        def hand_over(stand_in: StandIn) -> _Input:
            assert isinstance(stand_in.remote, _InObjectStore)
            inputs.append(stand_in.remote.object)
            return _Input(len(inputs) - 1)

        args, keywords = _replaced([list(call.args), call.keywords], StandIn, hand_over)
        task = self._task.options(name=tool.name, **self._resources.get(tool.name, {}))
        summary, value = task.remote(call.func, args, keywords, inline_limit, *inputs)
        try:
            large = await summary
            return await value if large is None else _InObjectStore(*large, object=value)
        except asyncio.CancelledError:
            ray.cancel(summary)
            raise
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, ray.exceptions.RayError):
                raise RuntimeError("An input was lost with its Ray node. Call its tool again.") from error
            raise error.cause from error  # the model gets the message, and the log the worker's traceback
        except ray.exceptions.RayError as error:  # its message names hosts and paths, so it goes to the log
            raise OutcomeUnknown(
                f"Its Ray worker was lost ({type(error).__name__}), so its outcome is unknown."
            ) from error


@dataclass(eq=False)
class _InObjectStore(RemoteValue):
    object: Any = field(kw_only=True)

    def get(self) -> Any:
        import ray

        try:
            return ray.get(self.object)
        except ray.exceptions.RayError as error:
            raise RuntimeError("The result was lost with its Ray node. Call its tool again.") from error


class _Input(NamedTuple):
    position: int


def _replaced(value: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """The arguments with each `kind` replaced. A stand-in is a parameter, or an item of one."""
    if type(value) is kind:
        return replace(value)
    if type(value) is dict:
        return {key: _replaced(item, kind, replace) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, kind, replace) for item in value)
    return value


def _run(
    function: Callable[..., Any],
    args: list[Any],
    keywords: dict[str, Any],
    inline_limit: int | None,
    *inputs: Any,
) -> tuple[Any, Any]:
    """On the worker: what the driver needs to know of a large result (else None), and the result."""
    args, keywords = _replaced([args, keywords], _Input, lambda given: inputs[given.position])
    value = function(*args, **keywords)
    if inspect.iscoroutine(value):
        value = asyncio.run(value)
    if inline_limit is None or isinstance(value, Stop | Deny | ToolResponse | File):
        return None, value
    size, characters = estimate(value)
    if size < max(LARGE_BYTES, 4 * inline_limit):
        return None, value
    return (type(value), encodable(preview(value)), characters, size), value
