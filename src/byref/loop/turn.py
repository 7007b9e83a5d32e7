"""The tool loop: from one message to the reply that ends the turn."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from byref import bridge
from byref.errors import CallError, ContextOverflowError, ReplyError
from byref.events import CallFinished, Event, RoundFinished, TurnFinished, TurnStarted
from byref.loop.compaction import Gauge
from byref.loop.conversation import Conversation, ignore
from byref.loop.job import Job
from byref.loop.output import Output
from byref.loop.round import Round
from byref.loop.setup import Setup
from byref.loop.step import Steps
from byref.messages import Message, Reply, ToolCall, ToolChoice, Usage, text_of
from byref.models.model import Model
from byref.models.request import References, Request
from byref.tools import read_result
from byref.tools.rendering import show
from byref.workspace.hooks import Deny, Stop

MAX_STEPS = 10
MAX_OUTPUT_RETRIES = 2
MAX_CUT_REPLIES = 3  # in a row

NO_TOOLS = ToolChoice("none")


@dataclass(kw_only=True, slots=True)
class Plan:
    """How one turn is to go."""

    model: Model
    system: Message | None
    compact_at: int | None = None
    max_steps: int = MAX_STEPS
    token_budget: int | None = None
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    output: Output | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


class Turn:
    def __init__(
        self,
        conversation: Conversation,
        setup: Setup,
        plan: Plan,
        observers: Sequence[Callable[[Event], None]],
        sender: bridge.StreamSender | None,
    ) -> None:
        self._conversation = conversation
        self._setup = setup
        self._plan = plan
        self._observers = observers
        self._sender = sender
        self._tools = tuple(setup.tools.values())
        self._steps = Steps(conversation, setup, self._emit, sender)
        self._unanswered: list[Message] = []  # in the history, but in no finished round yet
        self._saved_tokens = 0
        # Streaming costs a little, so it is worth it only if a tool could start early.
        self._streams = sender is not None or any(
            tool.read_only and not tool.approve and tool.name != read_result.NAME for tool in self._tools
        )
        self._gauge = None if plan.compact_at is None else Gauge(plan.compact_at, plan.system, self._tools)

    def _emit(self, event: Event) -> None:
        if type(event) is CallFinished:
            self._saved_tokens += event.saved_tokens
        for observe in self._observers:
            observe(event)
        if self._sender is not None:
            self._sender.send_soon(event)

    async def run(self, message: Message | None, decisions: Mapping[Job, bool | Deny]) -> Reply:
        conversation, system = self._conversation, self._plan.system
        try:
            self._emit(TurnStarted((message or {}).get("content"), (system or {}).get("content")))
            conversation.compaction.refresh(conversation.hist)
            reply = await self._settle_open_round(message is not None, decisions)
            if message is not None:
                self._say(message)
            reply = reply or await self._loop()
        except Stop as stop:
            self._leave_round()
            reply = _stopped(stop)
        except BaseException as error:
            if conversation.round is not None:
                self._leave_round()
            elif self._unanswered and not isinstance(error, asyncio.CancelledError):
                conversation.withdraw(len(self._unanswered))  # else sending it again would say it twice
            raise
        finally:
            saved = Usage(saved_tokens=self._saved_tokens)
            conversation.usage += saved
            usage = self._steps.usage + saved
            del self._steps  # it points back at us, and would keep large results until the next collection
            if conversation.round is not None:
                conversation.round.emit, conversation.round.gate = ignore, None
        reply = reply.replace(usage=usage)
        self._emit(TurnFinished(reply))
        return reply

    def _leave_round(self) -> None:
        if (round_ := self._conversation.round) is not None:
            round_.cancel()
            if all(job.done for job in round_.jobs):
                self._commit()

    def _say(self, message: Message) -> None:
        self._conversation.extend([message])
        self._unanswered.append(message)

    async def _settle_open_round(
        self, superseded: bool, decisions: Mapping[Job, bool | Deny]
    ) -> Reply | None:
        """Deal with a round that was paused, restored, or left without results at the end of the history."""
        conversation = self._conversation
        if conversation.round is None and not superseded:
            conversation.reopen_last_round(self._setup)
        if (round_ := conversation.round) is None:
            return None
        round_.emit = self._emit
        if superseded:
            for job in round_.jobs:
                if job.pending:
                    round_.decide(job, Deny("The user sent a new message instead."))
            round_.abandon("Not run: the user sent a new message first.")
            self._commit()
            return None
        for job, decision in decisions.items():
            round_.decide(job, decision)
        return await self._run_round(round_)

    async def _loop(self) -> Reply:
        plan, conversation = self._plan, self._conversation
        choice, rounds, cut_replies, output_retries = plan.tool_choice, 0, 0, 0
        while True:
            if plan.token_budget is not None and self._steps.usage.total_tokens >= plan.token_budget:
                return Reply(finish_reason="budget")
            closing = rounds >= plan.max_steps
            if closing:
                choice = NO_TOOLS if self._tools else None
            reply, round_ = await self._ask(choice, may_start_early=self._streams and not closing)
            if choice != NO_TOOLS:
                choice = None
            if closing:
                native = None if reply.tool_calls else reply.native
                reply = reply.replace(tool_calls=[], native=native, finish_reason="max_steps")
            if not reply.tool_calls:
                self._finish_round([reply.to_message()])
                if plan.output is None or reply.finish_reason == "refusal":
                    return reply
                try:
                    return reply.replace(output=await plan.output.read(reply.text))
                except CallError as error:
                    if closing or reply.finish_reason == "length":
                        return reply
                    if (output_retries := output_retries + 1) > MAX_OUTPUT_RETRIES:
                        raise ReplyError(
                            f"The model gave no valid output in {output_retries} tries. {error}"
                        ) from None
                    self._say({"role": "user", "content": f"{error}\n{plan.output.instruction()}"})
                    continue
            rounds += 1
            cut_replies = cut_replies + 1 if reply.finish_reason == "length" else 0
            conversation.asked, conversation.round = reply.to_message(), round_
            conversation.used_ids.update(call.id for call in reply.tool_calls)
            round_.emit = self._emit
            round_.accept(reply.tool_calls, named=not cut_replies)
            if ending := await self._run_round(round_):
                return ending
            if cut_replies == MAX_CUT_REPLIES:
                return reply.replace(tool_calls=[])

    async def _run_round(self, round_: Round) -> Reply | None:
        """Run the round under way. Returns a reply if the turn ends with it."""
        round_.gate = None if self._sender is None else self._sender.caught_up
        if not await round_.run():
            asked = self._conversation.asked or {}
            calls = [ToolCall.from_dict(call) for call in asked["tool_calls"]]
            return Reply(text=text_of(asked.get("content")), tool_calls=calls, finish_reason="paused")
        self._commit()
        return None if round_.stop is None else _stopped(round_.stop)

    def _commit(self) -> None:
        self._unanswered = []
        self._emit(RoundFinished(self._conversation.commit()))

    def _finish_round(self, messages: list[Message]) -> None:
        self._unanswered = []
        self._conversation.extend(messages)
        self._emit(RoundFinished(messages))

    async def _ask(self, choice: ToolChoice | None, *, may_start_early: bool) -> tuple[Reply, Round]:
        if self._sender is not None:
            await self._sender.caught_up()
        gauge, conversation = self._gauge, self._conversation
        overflow = None
        while True:
            compacted = gauge and gauge.check(
                conversation.compaction, conversation.hist, overflowed=bool(overflow)
            )
            if compacted:
                self._emit(compacted)
            elif overflow:
                raise _with_advice(overflow, "compact_at shortens only tool results, and too few are left.")
            try:
                reply, round_ = await self._steps.take(self._request(choice), may_start_early=may_start_early)
            except ContextOverflowError as error:
                if gauge is None:
                    raise _with_advice(
                        error, "To shorten old results in time, use Chat(compact_at=TOKENS)."
                    ) from None
                if overflow:
                    raise _with_advice(
                        error, "Compacting once was not enough. Set compact_at lower."
                    ) from None
                overflow = error
                continue
            if gauge is not None:
                gauge.learn(conversation.compaction, reply.usage.input_tokens)
            return reply, round_

    def _request(self, choice: ToolChoice | None) -> Request:
        conversation, plan = self._conversation, self._plan
        view, results = conversation.compaction.view(conversation.hist), conversation.results
        return Request(
            model=plan.model,
            messages=[plan.system, *view] if plan.system else view.copy(),
            tools=self._tools,
            tool_choice=choice,
            parallel_tool_calls=plan.parallel_tool_calls,
            settings=plan.settings,
            references=References(results, results.next_number) if conversation.references else None,
            compacted=conversation.compaction.stubbed > 0,
            used_ids=conversation.used_ids,
            memo=conversation.memo,
        )


def _stopped(stop: Stop) -> Reply:
    text = "" if stop.value is None else text_of(show(stop.value, None).content)
    return Reply(text=text, finish_reason="stopped", output=stop.value)


def _with_advice(error: ContextOverflowError, advice: str) -> ContextOverflowError:
    error.args = (f"{error}\n{advice}",)
    return error
