"""What a back end is given: one request, and a listener for its streamed reply."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, Unpack

from msgspec import Struct, field, structs

from byref.messages import Chunk, Message, ToolChoice

if TYPE_CHECKING:
    from byref.models.model import Model
    from byref.tools.tool import Tool


class References(Struct, frozen=True):
    """What a call in the reply may refer to. A back end that enforces schemas has to admit these."""

    values: Mapping[str, Any]
    next_number: int  # the reply's first call will be named f"r{next_number}"


class RequestChanges(TypedDict, total=False):
    model: Model
    messages: list[Message]
    tools: Sequence[Tool]
    provider_tools: Sequence[Mapping[str, Any]]
    tool_choice: ToolChoice | None
    parallel_tool_calls: bool | None
    settings: Mapping[str, Any]
    output_schema: dict[str, Any] | None
    references: References | None
    compacted: bool
    used_ids: Container[str] | None
    memo: dict[Any, Any] | None
    frozen_messages: bool
    deps: Any


class Request(Struct, frozen=True, kw_only=True):
    """One request, as a back end and `around_request` get it.

    The messages belong to the caller: to change them, `replace` them with copies.
    """

    model: Model
    """The model that is asked."""
    messages: list[Message]
    """Dicts in the Chat Completions shape. The system text, if any, is the first."""
    tools: tuple[Tool, ...] = ()
    """The tools that the model is offered."""
    provider_tools: Sequence[Mapping[str, Any]] = ()
    """The definitions of tools that the provider runs itself, such as its web search."""
    tool_choice: ToolChoice | None = None
    """Whether the model may or must call a tool. None leaves it to the provider."""
    parallel_tool_calls: bool | None = None
    """False asks for at most one call in the reply."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `Settings` that were given, such as max_tokens and temperature."""
    output_schema: dict[str, Any] | None = None
    """The JSON Schema of an object that a typed answer may be held to. The messages ask for it in words."""
    references: References | None = None
    """What a call may refer to, or None with references off."""
    compacted: bool = False
    """Earlier messages differ from those for which the model's reasoning was signed."""
    used_ids: Container[str] | None = None
    """The ids of all calls so far. With None they are collected from the messages."""
    memo: dict[Any, Any] | None = None
    """A dict that lasts as long as the chat, in which a back end may keep what it has encoded."""
    frozen_messages: bool = False
    """Nobody changes a message in place, so a back end can tell an old one by its identity."""
    deps: Any = None
    """In `around_request`, the object that the chat was given as `deps`. No back end gets it."""

    def __repr__(self) -> str:
        # It leaves out `deps`, which must never reach a log.
        return f"<Request to {self.model.name}: {len(self.messages)} messages, {len(self.tools)} tools>"

    def replace(self, **changes: Unpack[RequestChanges]) -> Request:
        """A copy in which the named fields have other values.

        A hook may want another `model`, `messages`, `tools`, `provider_tools`, `tool_choice`,
        `parallel_tool_calls` or `settings`.
        The rest are for back ends: `output_schema`, `references`, `compacted`, `used_ids`, `memo`
        and `frozen_messages`. Only hooks see `deps`.
        """
        return structs.replace(self, **changes)


class Listener(Protocol):
    """Takes a reply's chunks as they arrive."""

    def add(self, chunks: list[Chunk]) -> None:
        """Take the chunks of one read. An empty list says that output has begun."""

    def restart(self) -> bool:
        """Forget all chunks, for a retry. False if someone has seen them, so the error has to be raised."""
