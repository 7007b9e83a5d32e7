"""One request to the model: its hook, its streamed chunks, and the calls that start early."""

import asyncio
import time
from collections.abc import Callable
from contextvars import copy_context

from byref import bridge
from byref.errors import UsageError
from byref.events import Event, ReasoningDelta, ReplyFinished, RequestStarted, TextDelta
from byref.loop.conversation import Conversation
from byref.loop.round import Round
from byref.loop.setup import Setup
from byref.messages import Chunk, Reply, Usage
from byref.models.checks import ReplyCheck
from byref.models.request import Request
from byref.workspace.hooks import Stop, around


class Steps:
    """Makes a turn's requests, and is the listener of each."""

    def __init__(
        self,
        conversation: Conversation,
        setup: Setup,
        emit: Callable[[Event], None],
        sender: bridge.StreamSender | None,
    ) -> None:
        self.count = 0
        self.usage = Usage()
        self._conversation = conversation
        self._setup = setup
        self._emit = emit
        self._sender = sender
        self._round = conversation.new_round(setup)
        self._context = (
            copy_context()
        )  # for early starts, which outlive a hook and the thread that it waits on
        self._dropped: list[asyncio.Task[None]] = []
        self._may_start_early = False
        self._seen = False
        self._first_token_at: float | None = None
        self._sent: Reply | None = None

    async def take(self, request: Request, *, may_start_early: bool) -> tuple[Reply, Round]:
        """The reply, and a round that holds those of its calls that have started early."""
        self._may_start_early = may_start_early
        self._sent = None
        try:
            if self._setup.around_request is None:
                reply = await self._send(request)
            else:
                reply = await self._send_hooked(self._setup.around_request, request)
            if not self._round.continues(reply.tool_calls):
                self._drop()
        except BaseException:
            self._drop()
            raise
        finally:
            if self._dropped:
                await bridge.cancel_and_wait(self._dropped)
                self._dropped = []
        round_, self._round = self._round, self._conversation.new_round(self._setup)
        return reply, round_

    def _begin(self, request: Request) -> None:
        self._drop()
        self._seen, self._first_token_at = False, None
        self.count += 1
        self._emit(RequestStarted(self.count, request.model.name, time.time(), request))

    async def _send(self, request: Request) -> Reply:
        self._begin(request)
        listener = self if self._sender is not None or self._may_start_early else None
        reply = self._sent = await request.model.complete(request, listener)
        self.usage += reply.usage
        self._conversation.usage += reply.usage  # now, so that a checkpoint has it
        self._emit(ReplyFinished(reply, self.count, self._first_token_at, time.time()))
        return reply

    async def _send_hooked(self, hook: Callable[..., object], request: Request) -> Reply:
        # While a plain hook waits on the caller's thread, that thread could not take the stream's events.
        place = self._setup.place if self._sender is None else bridge.in_worker
        reply = await around(hook, request, self._send, place)
        if isinstance(reply, Stop):
            raise reply
        if not isinstance(reply, Reply):
            raise UsageError(
                f"around_request must return a Reply, such as that of next(request), not {reply!r:.60}."
            )
        if reply is self._sent:
            return reply
        reply = ReplyCheck(request, None).settle(reply)
        if self._sent is None:  # from a cache, say
            self._begin(request)
            if self._sender is not None and reply.text:
                self._sender.send([TextDelta(reply.text)])
            self._emit(ReplyFinished(reply.replace(usage=Usage()), self.count, None, time.time()))
        return reply

    def _drop(self) -> None:
        if self._round.jobs:
            for task in self._round.tasks():
                task.cancel()
                self._dropped.append(task)
            self._round = self._conversation.new_round(self._setup)

    def add(self, chunks: list[Chunk]) -> None:
        self._first_token_at = self._first_token_at or time.time()
        events: list[Event] = []
        for chunk in chunks:
            if chunk.reasoning:
                events.append(ReasoningDelta(chunk.reasoning))
            if chunk.delta:
                events.append(TextDelta(chunk.delta))
            if chunk.tool_calls and self._may_start_early:
                for call in chunk.tool_calls:
                    self._context.run(self._round.offer, call)
        if events and self._sender is not None:
            self._seen = True
            self._sender.send(events)

    def restart(self) -> bool:
        self._drop()
        return not self._seen
