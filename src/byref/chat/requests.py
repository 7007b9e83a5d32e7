"""A turn's requests to the model: their hook, their budget, their chunks, and the calls that start early."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import copy_context

from byref import bridge
from byref.chat.conversation import Conversation
from byref.chat.options import Progress
from byref.chat.plan import Plan
from byref.chat.sizes import RequestSize
from byref.errors import UsageError
from byref.events import Event, ReasoningDelta, ReplyFinished, RequestStarted, TextDelta
from byref.messages import Chunk, Reply, Usage
from byref.models.checks import ReplyCheck
from byref.models.request import Request
from byref.workspace.hooks import Stop, around
from byref.workspace.scheduler import Caller, Scheduler


class OverBudget(Exception):
    """The next request would take the message past its `token_budget`."""


class Requester:
    """Makes a turn's requests, and is the listener of each."""

    def __init__(
        self,
        conversation: Conversation,
        progress: Progress,
        plan: Plan,
        caller: Caller,
        emit: Callable[[Event], None],
        sender: bridge.StreamSender | None,
        inside_request: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._inside_request = inside_request
        self.usage = Usage()
        self._conversation = conversation
        self._progress = progress
        self._plan = plan
        self._caller = caller
        self._emit = emit
        self._sender = sender
        self._count = 0
        self._size = RequestSize()
        self._miscount = 0  # the provider's count for the last request, less our estimate
        # Calls that start early outlive a hook and the thread that it waits on, so they take this context.
        self._context = copy_context()
        self._dropped: list[asyncio.Task[None]] = []
        # These are about the step under way, for which a hook may make several requests.
        self._may_start_early = False
        self._offered: Request | None = None  # as the hook was given it
        self._withheld: set[str] = set()
        self._replies: list[tuple[Reply, set[str]]] = []  # each with the tools that its request lacked
        self._early: Scheduler | None = None
        self._text_was_sent = False
        self._first_token_at: float | None = None

    async def take(self, request: Request, *, may_start_early: bool) -> tuple[Reply, Scheduler | None]:
        """The reply, and if it has calls a scheduler for them, which may have started some."""
        self._may_start_early, self._offered, self._replies = may_start_early, request, []
        self._withheld = set()
        try:
            hook = self._plan.around_request
            if hook is not None and len(everything := self._conversation.workspace.config.tools) > len(
                request.tools
            ):
                self._offered = request.replace(
                    tools=tuple(everything.values())
                )  # It can remove deferred ones.
            reply = await (self._send(request) if hook is None else self._send_through(hook, self._offered))
            early = self._early
            if early and not (
                early.round.is_start_of(reply.tool_calls) and early.round.withheld == self._withheld
            ):
                self._drop_early_calls()
        except BaseException:
            self._drop_early_calls()
            raise
        finally:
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
        self._emit(RequestStarted(self._count, request.model.name, time.time(), request))

    async def _send(self, request: Request) -> Reply:
        withheld: set[str] = set()
        if self._offered is not None and request.tools is not self._offered.tools:
            withheld = {tool.name for tool in self._offered.tools} - {tool.name for tool in request.tools}
        workspace = self._conversation.workspace
        if len(workspace.tools) < len(workspace.config.tools):
            deferred = workspace.config.tools.keys() - workspace.tools.keys()
            request = request.replace(
                tools=tuple(tool for tool in request.tools if tool.name not in deferred)
            )
        budget, estimate = self._plan.token_budget, 0
        if budget is not None:
            estimate = self._size.of(request.messages, request.tools, references=workspace.references)
            if self._progress.tokens + max(estimate + self._miscount, 1) > budget:
                raise OverBudget
        self._begin(request)
        self._withheld = withheld
        listener = self if self._sender is not None or self._may_start_early else None
        with self._inside_request():
            reply = await request.model.complete(request, listener)
        self._replies.append((reply, withheld))
        if budget is not None and reply.usage.input_tokens:
            self._miscount = reply.usage.input_tokens - estimate
        self.usage += reply.usage
        self._conversation.usage += reply.usage  # A checkpoint has to have it, so this cannot wait.
        self._progress.tokens += reply.usage.total_tokens
        self._emit(ReplyFinished(reply, self._count, self._first_token_at, time.time()))
        return reply

    async def _send_through(self, hook: Callable[..., object], request: Request) -> Reply:
        # While a plain hook waits on the caller's thread, that thread could not take the stream's events.
        run_plain = self._plan.run_plain if self._sender is None else bridge.in_worker
        reply = await around(hook, request, self._send, run_plain)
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
        self._withheld = self._withheld.union(*(withheld for _, withheld in self._replies))
        reply = ReplyCheck(request, None).settle(reply)
        if not self._replies:  # It comes from a cache, say.
            self._begin(request)
            if self._sender is not None and reply.text:
                self._sender.send([TextDelta(reply.text)])
            self._emit(ReplyFinished(reply.replace(usage=Usage()), self._count, None, time.time()))
        return reply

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
            self._sender.send(events)

    def _offer(self, chunk: Chunk) -> None:
        self._early = self._early or self._new_scheduler()
        for call in chunk.tool_calls:
            self._early.offer(call)

    def restart(self) -> bool:
        self._drop_early_calls()
        return not self._text_was_sent
