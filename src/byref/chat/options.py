"""The options of a chat and of a message, and how far the message under way has got."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, Generic, Self

import msgspec
from msgspec import Struct

from byref.events import Event
from byref.messages import Reply, ToolChoice
from byref.models.request import Request
from byref.models.settings import Settings
from byref.values.jsonform import NoJsonForm, to_plain
from byref.workspace.hooks import Deps, Stop
from byref.workspace.options import WorkspaceOptions
from byref.workspace.state import GivenState

MAX_STEPS = 10

# The default of `output`. If that were annotated `TypeForm[Output] | None`, mypy would refuse a union for it.
NO_TYPE: Any = None

Count = Annotated[int, msgspec.Meta(ge=0)]

RequestHook = Callable[[Request, Callable[[Request], Any]], Reply | Stop | Awaitable[Reply | Stop]]
EventListener = Callable[[Event], object]


class ChatOptions(WorkspaceOptions[Deps], Settings, Generic[Deps], total=False):
    """The keywords of a chat. `Chat` describes each."""

    system: str | None
    tc_refs: bool | None
    hist: Iterable[Any] | None
    state: GivenState | None
    expand_answers: bool
    record: bool | None
    compact_at: int | None
    around_request: RequestHook | Sequence[RequestHook] | None
    on_event: EventListener | Sequence[EventListener] | None


class MessageOptions(Settings, total=False):
    """The keywords of a message, apart from `output`. `Chat.__call__` describes each."""

    max_steps: int
    token_budget: int | None
    cost_budget: float | None
    tool_choice: ToolChoice | str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    values: Mapping[str, Any] | None


class Progress(Struct, omit_defaults=True):
    """The message under way. It outlasts pauses, errors and processes, so that its limits do."""

    options: dict[str, Any] = {}  # those that hold for the whole message and have a JSON form
    wants_output: bool = False
    rounds: Count = 0
    tokens: Count = 0
    cost: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    miscount: int = 0  # the provider's count for the last request, less our estimate
    cached: Count = 0  # the tokens of that request which the provider has cached
    cut_replies: Count = 0  # in a row
    output_retries: Count = 0

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """Take note of the message's options."""
        self.wants_output, self.options = options.get("output") is not None, {}
        for name in options.keys() - {"output"}:
            with contextlib.suppress(NoJsonForm):
                self.options[name] = to_plain(options[name])
        return self


def lasting_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that hold for the whole message. `values` and a forced call are for its first step."""
    lasting = {name: value for name, value in options.items() if name not in ("values", "tool_choice")}
    if (choice := options.get("tool_choice")) is not None and ToolChoice.of(choice).type == "none":
        lasting["tool_choice"] = "none"
    return lasting
