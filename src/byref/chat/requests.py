"""A turn's requests to the model: their hook, their budget, their chunks, and the calls that start early."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Set
from contextlib import AbstractContextManager
from contextvars import copy_context

from byref import bridge
from byref.chat.conversation import Conversation
from byref.chat.plan import Plan
from byref.chat.showing import Relay
from byref.chat.sizes import RequestSize
from byref.chat.spending import Spending
from byref.errors import UsageError
from byref.events import Event, ReasoningDelta, ReplyFinished, RequestStarted, TextDelta
from byref.messages import Chunk, Reply, Usage
from byref.models.checks import ReplyCheck
from byref.models.request import Request
from byref.workspace.hooks import Stop, around_all
from byref.workspace.round import Round
from byref.workspace.scheduler import Caller, Scheduler


class Requester:
    """Makes a turn's requests, and is the listener of each."""

    def __init__(
        self,
        conversation: Conversation,
        spending: Spending,
        plan: Plan,
        caller: Caller,
        emit: Callable[[Event], None],
        sender: bridge.StreamSender | None,
        inside_request: Callable[[], AbstractContextManager[None]] | None,
    ) -> None:
        self._conversation = conversation
        self._spending = spending
        self._inside_request = inside_request
        self._plan = plan
        self._caller = caller
        self._emit = emit
        self._sender = sender
        self._count = 0
        self._size = RequestSize()
        # Calls that start early outlive a hook and the thread that it waits on, so they take this context.
        self._context = copy_context()
        self._dropped: list[asyncio.Task[None]] = []
        # These are about the step under way, for which a hook may make several requests.
        self._may_start_early = False
        self._withheld: Set[str] = set()
        self._replies: list[tuple[Reply, Set[str]]] = []  # each with the tools that its request lacked
        self._early: Scheduler | None = None
        self._relay: Relay | None = None
        self._text_was_sent = False
        self._first_token_at: float | None = None

    async def take(self, request: Request, *, may_start_early: bool) -> tuple[Reply, Scheduler | None]:
        """The reply, and if it has calls a scheduler for them, which may have started some."""
        self._may_start_early, self._replies = may_start_early, []
        self._withheld = frozenset()
        try:
            reply = await (
                self._send_through_hooks(request) if self._plan.around_request else self._send(request)
            )
            if self._early and not self._still_counts(self._early.round, reply):
                self._drop_early_calls()
        except BaseException:
            self._drop_early_calls()
            raise
        finally:
            self._drop_relay()
            if self._dropped:
                await bridge.cancel_and_wait(self._dropped)
                self._dropped = []
        scheduler, self._early = self._early, None
        return reply, scheduler or (self._new_scheduler() if reply.tool_calls else None)

    def _new_scheduler(self) -> Scheduler:
        return Scheduler(self._conversation.workspace.new_round(self._withheld), self._caller)

    def _begin(self, request: Request) -> None:
        self._drop_early_calls()
        self._text_was_sent, self._first_token_at = False, None
        self._count += 1
        if self._sender is not None and self._plan.presenter is not None:
            self._drop_relay()
            self._relay = Relay(self._plan.presenter, self._sender.send)
        self._emit(RequestStarted(self._count, request.model.name, time.time(), request))

    def _still_counts(self, early: Round, reply: Reply) -> bool:
        return early.is_start_of(reply.tool_calls) and early.withheld == self._withheld

    def _send(self, request: Request, withheld: Set[str] = frozenset()) -> Awaitable[Reply]:
        return (self._make_within_budget if self._spending.is_limited else self._make)(request, withheld)

    async def _make_within_budget(self, request: Request, withheld: Set[str]) -> Reply:
        progress = self._spending.progress
        estimate = self._size.of(request.messages, request.tools, references=request.references is not None)
        tokens = max(estimate + progress.miscount, 1)
        cost = await self._spending.cost_to_check(
            request.model, Usage(tokens, 0, min(progress.cached, tokens))
        )
        with self._spending.reserving(tokens, cost):
            reply = await self._make(request, withheld)
        if reply.usage.input_tokens:
            progress.miscount = reply.usage.input_tokens - estimate
            progress.cached = reply.usage.cached_tokens + reply.usage.cache_write_tokens
        return reply

    async def _make(self, request: Request, withheld: Set[str]) -> Reply:
        self._begin(request)
        self._withheld = withheld
        listener = self if self._sender is not None or self._may_start_early else None
        if self._inside_request is None:
            reply = await request.model.complete(request, listener)
        else:
            with self._inside_request():
                reply = await request.model.complete(request, listener)
        self._replies.append((reply, withheld))
        self._spending.add(reply.usage)
        await self._finish(reply, self._first_token_at)
        return reply

    async def _finish(self, reply: Reply, first_token_at: float | None) -> None:
        at = time.time()
        shown = None if self._relay is None else await self._relay.finish()
        self._emit(ReplyFinished(reply, self._count, first_token_at, at, shown))

    async def _send_for_a_hook(self, request: Request) -> Reply:
        workspace = self._conversation.workspace
        withheld = workspace.config.tools.keys() - {tool.name for tool in request.tools}
        deferred = workspace.config.tools.keys() - workspace.tools.keys()
        tools = tuple(tool for tool in request.tools if tool.name not in deferred)
        return await self._send(request.replace(tools=tools, deps=None), withheld)

    async def _send_through_hooks(self, request: Request) -> Reply:
        config = self._conversation.workspace.config
        # A hook sees deferred tools too, so that it can take them out.
        shown = request.replace(tools=tuple(config.tools.values()), deps=config.deps)
        # While a plain hook waits on the caller's thread, that thread could not take the stream's events.
        run_plain = self._plan.run_plain if self._sender is None else bridge.in_worker
        reply = await around_all(self._plan.around_request, shown, self._send_for_a_hook, run_plain)
        if isinstance(reply, Stop):
            raise reply
        if not isinstance(reply, Reply):
            raise UsageError(
                f"around_request must return a Reply, such as that of next(request), not {reply!r:.60}."
            )
        for sent, withheld in self._replies:
            if reply is sent:
                self._withheld = withheld
                return reply
        # It could be made from any of the hook's requests, so a tool that one of them lacked does not run.
        self._withheld = set(self._withheld).union(*(withheld for _, withheld in self._replies))
        reply = ReplyCheck(request, None).settle(reply)
        if not self._replies:  # It comes from a cache, say.
            self._begin(request)
            if self._sender is not None and reply.text:
                (self._relay or self._sender).send([TextDelta(reply.text)])
            await self._finish(reply.replace(usage=Usage()), None)
        return reply

    def _drop_relay(self) -> None:
        if self._relay is not None:
            self._dropped.append(self._relay.drop())
            self._relay = None

    def _drop_early_calls(self) -> None:
        if self._early is not None:
            for task in self._early.tasks():
                task.cancel()
                self._dropped.append(task)
            self._early = None

    def add(self, chunks: list[Chunk]) -> None:
        self._first_token_at = self._first_token_at or time.time()
        events: list[Event] = []
        for chunk in chunks:
            if chunk.reasoning:
                events.append(ReasoningDelta(chunk.reasoning))
            if chunk.delta:
                events.append(TextDelta(chunk.delta))
            if chunk.tool_calls and self._may_start_early:
                self._context.run(self._offer, chunk)
        if events and self._sender is not None:
            self._text_was_sent = True
            (self._relay or self._sender).send(events)

    def _offer(self, chunk: Chunk) -> None:
        self._early = self._early or self._new_scheduler()
        for call in chunk.tool_calls:
            self._early.offer(call)

    def restart(self) -> bool:
        self._drop_early_calls()
        return not self._text_was_sent
