"""What a back end is given: one request, and a listener for its streamed reply."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct, field, structs

from byref.messages import Chunk, Message, ToolChoice

if TYPE_CHECKING:
    from byref.models.model import Model
    from byref.tools.tool import Tool


class References(Struct, frozen=True):
    """What a call in the reply may refer to. A back end that enforces schemas has to admit these."""

    values: Mapping[str, Any]
    next_number: int  # the reply's first call will be named f"r{next_number}"


class Request(Struct, frozen=True, kw_only=True):
    """One request. The messages belong to the caller: to change them, `replace` them with copies."""

    model: Model
    messages: list[Message]  # the system text, if any, is the first
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # max_tokens, temperature, ...
    references: References | None = None  # None with references off
    compacted: bool = False  # earlier messages differ from those that the model's reasoning was signed for
    used_ids: Container[str] | None = None  # the call ids so far, if the caller has them at hand
    memo: dict[Any, Any] | None = None  # lives as long as the chat; a back end may keep encodings here

    def replace(self, **changes: Any) -> Request:
        return structs.replace(self, **changes)


class Listener(Protocol):
    """Takes a reply's chunks as they arrive."""

    def add(self, chunks: list[Chunk]) -> None:
        """Take the chunks of one read. An empty list says that output has begun."""

    def restart(self) -> bool:
        """Forget all chunks, for a retry. False if someone has seen them, so the error has to be raised."""
