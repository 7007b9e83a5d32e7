"""What a chat that runs inside a tool gets from the call around it, and reports back to that call."""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from byref import bridge
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call, call_back


class Approver(Struct, frozen=True):
    """The `approve` functions, with the event loop of the chat that they were given to."""

    functions: Sequence[Callable[..., Any]]
    loop: asyncio.AbstractEventLoop
    outer_id: Callable[[str], str] = str  # how that chat knows a call, given the id that the asking chat has

    async def ask(self, function: Callable[..., Any], call: Call, run_plain: bridge.ThreadRunner) -> Any:
        call = call.replace(id=self.outer_id(call.id))
        if bridge.is_async(function) and not bridge.on_thread_of(self.loop):
            # It may wait on a socket or a future, and those belong to one loop.
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(function(call), self.loop))
        return await call_back(function, run_plain, call)


class OuterCall(Struct):
    """A call whose tool is running."""

    approver: Approver | None
    held_inside: list[CallRecord] = []  # calls at which chats inside the tool have paused

    def left_paused(self) -> str | None:
        """What the model has to know if such a call is still held, since the tool's result may not say."""
        names = [call.name for call in self.held_inside if call.status in ("held", "delegated")]
        if not names:
            return None
        listed = ", ".join(dict.fromkeys(names))
        return f"[This work is unfinished. These calls in it wait for approval, and have not run: {listed}]"


outer_call: ContextVar[OuterCall | None] = ContextVar("outer_call", default=None)
