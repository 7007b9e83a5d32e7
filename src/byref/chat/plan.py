"""How one turn is to go: the chat's options and the message's, checked and put together."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from byref import bridge
from byref.chat.conversation import Conversation
from byref.chat.options import MAX_STEPS, MessageOptions
from byref.chat.output import TypedAnswer
from byref.chat.showing import Presenter
from byref.errors import UsageError
from byref.events import Event
from byref.messages import Message, ToolChoice
from byref.models.model import Model
from byref.models.settings import SETTINGS, check_settings
from byref.workspace.options import check_count

_NOT_SETTINGS = MessageOptions.__optional_keys__ - SETTINGS.keys() | {"output"}


class Saver(Protocol):
    """Keeps a running chat somewhere, as a chat file does."""

    def observe(self, event: Event) -> None: ...

    async def save(self) -> None:
        """Awaited before and after each effect, and before a round enters the history."""


class Plan(Struct, kw_only=True):
    model: Model
    provider_tools: Sequence[Mapping[str, Any]]
    system: Message | None
    settings: Mapping[str, Any]
    max_steps: int
    token_budget: int | None
    cost_budget: float | None
    tool_choice: ToolChoice | None
    parallel_tool_calls: bool | None
    answer: TypedAnswer | None
    presenter: Presenter | None  # None if the user gets the model's text as it is
    compact_at: int | None
    around_request: Sequence[Callable[..., Any]]
    run_plain: bridge.ThreadRunner  # takes the user's plain functions to a thread
    checkpoint: Callable[[], Awaitable[None]] | None
    savers: Sequence[Saver]


def make_plan(conversation: Conversation, options: Mapping[str, Any], **of_the_chat: Any) -> Plan:
    """Raises `UsageError` for an option of the message that is unknown or has a wrong value."""
    workspace = conversation.workspace
    for name in options.keys() & {"tools", "system", "tc_refs"}:
        raise UsageError(
            f"{name} cannot change within a chat, since prompt caches and signed reasoning depend on it. "
            f"Make another: Chat(model, {name}=..., state=chat.state())."
        )
    max_steps, token_budget = options.get("max_steps", MAX_STEPS), options.get("token_budget")
    check_count("max_steps", max_steps, 0)
    if token_budget is not None:
        check_count("token_budget", token_budget, 0)
    cost_budget = options.get("cost_budget")
    if cost_budget is not None and not (type(cost_budget) in (int, float) and cost_budget >= 0):
        raise UsageError(f"cost_budget must be a number of dollars from 0 up, not {cost_budget!r}.")
    choice = None if options.get("tool_choice") is None else ToolChoice.of(options["tool_choice"])
    if choice and choice.name and choice.name not in workspace.tools:
        if choice.name in workspace.config.tools:
            raise UsageError(f"tool_choice names {choice.name}, which is deferred. Leave out its defer=True.")
        known = ", ".join(workspace.tools) or "none"
        raise UsageError(f"tool_choice names {choice.name!r}, and the chat's tools are: {known}.")
    answer = None if options.get("output") is None else TypedAnswer(options["output"], workspace)
    return Plan(
        system=conversation.system_message(),
        settings=check_settings(
            {name: value for name, value in options.items() if name not in _NOT_SETTINGS}
        ),
        max_steps=max_steps,
        token_budget=token_budget,
        cost_budget=cost_budget,
        tool_choice=choice,
        parallel_tool_calls=options.get("parallel_tool_calls"),
        answer=answer,
        presenter=Presenter(workspace, answer) if answer or workspace.config.expand_answers else None,
        **of_the_chat,
    )
