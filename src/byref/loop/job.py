"""One call on its way from the model's reply to a result."""

import asyncio
from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from byref.events import Source
from byref.loop.approval import Held
from byref.messages import EXTRA, Content, Message, ToolCall
from byref.refs.labels import labelled
from byref.tools.tool import Tool

TOOLS_SHOWN = 50


class Job(Struct, eq=False):
    call: ToolCall
    tool: Tool | None
    position: int
    ref: str | None  # None with references off, and for the calls of a reply that was cut off
    task: asyncio.Task[None] | None = None
    held: Held | None = None
    approved: bool = False
    committed: bool = False  # a checkpoint may say that it has started
    started_at: float | None = None
    sources: tuple[Source, ...] = ()
    unwritten: int = 0  # about the characters that references spared the model
    content: Content | None = None  # None until the call has its result
    failure: str | None = None
    form: str | None = None
    value: Any = None
    size: int = 0

    @property
    def done(self) -> bool:
        return self.content is not None

    @property
    def read_only(self) -> bool:
        return self.tool is None or self.tool.read_only  # a call to no tool has no effect either

    @property
    def pending(self) -> bool:
        return self.held is not None and not self.approved and self.content is None

    def to_message(self, next_ref: str | None) -> Message:
        content = self.content or ""
        extra: dict[str, Any] = {"tool": self.call.name}
        if self.failure:
            extra["error"] = True
            extra["failure"] = self.failure
        if self.ref:
            content = labelled(content, self.ref, self.call.id, next_ref)
            extra["ref"] = self.ref
            if self.form:
                extra["form"] = self.form
        elif next_ref and isinstance(content, str):
            content += f"\nThe calls of that reply got no names, so your next call is {next_ref}."
        return {"role": "tool", "tool_call_id": self.call.id, "content": content, EXTRA: extra}


def unknown_tool(name: str, known: list[str]) -> str:
    if len(known) > TOOLS_SHOWN:
        nearest = get_close_matches(name[:200], known, TOOLS_SHOWN, 0)
        return f"There is no such tool. The nearest names are: {', '.join(nearest)}."
    return f"There is no such tool. The tools are: {', '.join(known) or 'none'}."
