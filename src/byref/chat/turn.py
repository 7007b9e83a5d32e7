"""The tool loop: from one message to the reply that ends the turn."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from byref import bridge
from byref.chat.compaction import Compactor
from byref.chat.conversation import Conversation
from byref.chat.digests import add_digests
from byref.chat.options import Progress
from byref.chat.plan import Plan
from byref.chat.prompts import added_message, was_said
from byref.chat.requests import Requester
from byref.chat.savings import Savings
from byref.chat.spending import OverBudget, Spending
from byref.errors import CallError, ContextOverflowError, ReplyError
from byref.events import Event, RoundFinished, TurnFinished, TurnStarted
from byref.messages import Message, Reply, ToolChoice, Usage, citations_of, text_of
from byref.models.request import References, Request
from byref.refs.labels import next_name_note, stated_next_name
from byref.refs.results import UsableResults
from byref.tools.built_in import is_built_in
from byref.tools.rendering import show
from byref.workspace import deciding
from byref.workspace.hooks import Deny, Stop
from byref.workspace.round import Decisions, Round
from byref.workspace.scheduler import Caller, Scheduler

if TYPE_CHECKING:
    from byref.record.otel_spans import TurnSpans

MAX_OUTPUT_RETRIES = 2
MAX_CUT_REPLIES = 3  # in a row

NO_TOOLS = ToolChoice("none")


class Turn:
    def __init__(
        self,
        conversation: Conversation,
        progress: Progress,
        plan: Plan,
        observers: Sequence[Callable[[Event], None]],
        sender: bridge.StreamSender | None,
        spending: Spending,
        spans: "TurnSpans | None" = None,
    ) -> None:
        self._conversation = conversation
        self._workspace = conversation.workspace
        self._progress = progress
        self._plan = plan
        self._observers = observers
        self._sender = sender
        self._tools = tuple(self._workspace.tools.values())
        before_effect = None if sender is None else sender.caught_up
        inside_call = None if spans is None else spans.inside_call
        inside_request = None if spans is None else spans.inside_request
        self._caller = Caller(plan.run_plain, before_effect, plan.checkpoint, sender, inside_call)
        self._spending = spending
        self._requester = Requester(
            conversation, spending, plan, self._caller, self._emit, sender, inside_request
        )
        self._unanswered = 0  # the messages at the end of the history that no reply has followed yet
        self._savings = Savings()
        # Streaming costs a little, so it is worth it only if a tool could start early.
        self._streams = sender is not None or any(
            tool.read_only and not tool.approve and not is_built_in(tool) for tool in self._tools
        )
        self._compactor = None
        if plan.compact_at is not None:
            self._compactor = Compactor(conversation.compaction, plan.compact_at, plan.system, self._tools)

    def _emit(self, event: Event) -> None:
        """Every observer gets the event, even if one of them fails. The first error is then raised."""
        if self._workspace.references:
            event = self._savings.count(event)
        failure = None
        for observe in self._observers:
            try:
                observe(event)
            except Exception as error:
                failure = failure or error
        if self._sender is not None:
            self._sender.send_soon(event)
        if failure is not None:
            raise failure

    async def run(self, said: list[Message], decisions: Decisions) -> Reply:
        conversation, system, shown = self._conversation, self._plan.system, None
        try:
            resumed = () if self._workspace.round is None else self._workspace.round.delegated()
            self._emit(
                TurnStarted(said[0]["content"] if said else None, (system or {}).get("content"), resumed)
            )
            reply = await self._go_on(said, decisions)
            if self._plan.presenter is not None and reply.finish_reason != "stopped":
                shown = await self._plan.presenter.whole(reply.text)
        except Stop as stop:
            self._leave_round()
            reply = _stopped(stop)
        except OverBudget:
            self._take_back_unanswered()
            reply = Reply(finish_reason="budget")
        except BaseException as error:
            self._leave_round()
            if not isinstance(error, asyncio.CancelledError):
                self._take_back_unanswered()
            raise
        finally:
            self._spending.add(Usage(saved_tokens=self._savings.tokens))
            del self._requester  # It points back at this turn, and the cycle would keep large results alive.
            if self._workspace.round is not None:
                self._workspace.round.listen(None)
        if reply.finish_reason != "paused":
            conversation.end_message()
        written = reply.text
        reply = reply.replace(
            text=written if shown is None else shown, usage=self._spending.usage, billed=None
        )
        self._emit(TurnFinished(reply, written))
        return reply

    async def _go_on(self, said: list[Message], decisions: Decisions) -> Reply:
        conversation = self._conversation
        if not said and self._workspace.round is None:
            conversation.reopen_last_round()
        conversation.compaction.refresh(conversation.history.messages)
        if (round_ := self._workspace.round) is not None:
            round_.listen(self._emit)
            if said:
                deciding.decide(
                    round_, dict.fromkeys(round_.pending_ids(), Deny("The user sent a new message instead."))
                )
                round_.abandon("Not run: the user sent a new message first.")
            if ending := await self._run_round(Scheduler(round_, self._caller), decisions):
                return ending
        for message in said:
            self._say(message)
        self._add_notes()
        return await self._loop()

    def _add_notes(self) -> None:
        messages, wanted = self._conversation.history.messages, self._plan.answer
        if wanted is not None and not was_said(instruction := wanted.instruction(), messages):
            self._say(added_message("output", instruction))
        # After an edit, the history may lead the model to expect the wrong name for its next call.
        if self._workspace.references:
            name = self._workspace.results.name_at()
            if stated_next_name(messages) != name:
                self._say(added_message("next_name", next_name_note(name)))

    def _say(self, message: Message) -> None:
        self._conversation.history.extend([message])
        self._unanswered += 1

    def _take_back_unanswered(self) -> None:
        """Otherwise a message that is sent again would be said twice."""
        if self._unanswered:
            self._conversation.history.take_back(self._unanswered)
            if not self._progress.rounds:
                self._conversation.end_message()

    async def _loop(self) -> Reply:
        plan, progress, conversation = self._plan, self._progress, self._conversation
        choice = plan.tool_choice
        while True:
            closing = progress.rounds >= plan.max_steps
            if closing:
                choice = NO_TOOLS if self._tools else None
            reply, scheduler = await self._ask(choice, may_start_early=self._streams and not closing)
            if choice != NO_TOOLS:
                choice = None
            self._unanswered = 0
            if closing:
                native = None if reply.tool_calls else reply.native
                reply = reply.replace(tool_calls=[], native=native, finish_reason="max_steps")
            if scheduler is None or closing:
                if (answer := await self._take_answer(reply)) is not None:
                    return answer
                continue
            progress.rounds += 1
            progress.cut_replies = progress.cut_replies + 1 if reply.finish_reason == "length" else 0
            conversation.reply = reply.to_message()
            for call in reply.tool_calls:
                conversation.history.used_ids.add(call.id)
            scheduler.round.listen(self._emit)
            self._workspace.open(scheduler.round, reply.tool_calls, cut_off=progress.cut_replies > 0)
            if ending := await self._run_round(scheduler):
                return ending
            if progress.cut_replies >= MAX_CUT_REPLIES:
                return reply.replace(tool_calls=[])

    async def _take_answer(self, reply: Reply) -> Reply | None:
        """The reply that ends the turn, or None if the model has been asked to try again."""
        wanted, progress, message = self._plan.answer, self._progress, reply.to_message()
        self._conversation.history.extend([message])
        self._emit(RoundFinished([message]))
        if wanted is None or reply.finish_reason == "refusal":
            return reply
        try:
            return reply.replace(output=await wanted.read(reply.text, self._plan.run_plain))
        except CallError as error:
            if reply.finish_reason in ("max_steps", "length"):
                return reply
            progress.output_retries += 1
            if progress.output_retries > MAX_OUTPUT_RETRIES:
                self._conversation.end_message()
                raise ReplyError(
                    f"The model gave no valid output in {progress.output_retries} tries. {error}"
                ) from None
            self._say(added_message("retry", f"{error}\n{wanted.instruction()}"))
            return None

    async def _run_round(self, scheduler: Scheduler, decisions: Decisions | None = None) -> Reply | None:
        """Run the open round. Returns a reply if the turn ends with it."""
        round_ = scheduler.round
        finished = await scheduler.run(decisions)
        for saver in self._plan.savers:
            await saver.save()
        if not finished:
            said = self._conversation.reply or {}
            return Reply(
                text=text_of(said.get("content")),
                tool_calls=[call.as_written() for call in round_.calls],
                finish_reason="paused",
                citations=citations_of(said),
            )
        if self._observers:  # A chat file or a record may become a test.
            await add_digests(round_)
        self._close(round_)
        return _stopped(round_.ending) if isinstance(round_.ending, Stop) else None

    def _leave_round(self) -> None:
        if (round_ := self._workspace.round) is not None:
            round_.cancel()
            if round_.finished:
                self._close(round_)

    def _close(self, round_: Round) -> None:
        self._emit(RoundFinished(self._conversation.close_round(round_)))

    async def _ask(
        self, choice: ToolChoice | None, *, may_start_early: bool
    ) -> tuple[Reply, Scheduler | None]:
        if self._sender is not None:
            await self._sender.caught_up()
        compactor, messages = self._compactor, self._conversation.history.messages
        overflow = None
        while True:
            if compacted := compactor and compactor.compact_if_needed(messages, overflowed=bool(overflow)):
                self._emit(compacted)
            elif overflow:
                raise _with_advice(overflow, "compact_at shortens only tool results, and too few are left.")
            try:
                reply, scheduler = await self._requester.take(
                    self._request(choice), may_start_early=may_start_early
                )
            except ContextOverflowError as error:
                if compactor is None:
                    advice = "To shorten old results in time, use Chat(compact_at=TOKENS)."
                    raise _with_advice(error, advice) from None
                if overflow:
                    raise _with_advice(
                        error, "Compacting once was not enough. Set compact_at lower."
                    ) from None
                overflow = error
                continue
            if compactor is not None:
                compactor.learn(reply.usage.input_tokens)
            return reply, scheduler

    def _request(self, choice: ToolChoice | None) -> Request:
        conversation, plan, results = self._conversation, self._plan, self._workspace.results
        view = conversation.compaction.view(conversation.history.messages)
        return Request(
            model=plan.model,
            messages=[plan.system, *view] if plan.system else view.copy(),
            tools=self._tools,
            provider_tools=plan.provider_tools,
            tool_choice=choice,
            parallel_tool_calls=plan.parallel_tool_calls,
            settings=plan.settings,
            output_schema=None if plan.answer is None else plan.answer.enforced_schema,
            references=References(UsableResults(results), results.next_number)
            if self._workspace.references
            else None,
            compacted=conversation.compaction.stubbed > 0,
            used_ids=conversation.history.used_ids,
            memo=conversation.memo,
            frozen_messages=not plan.around_request,
        )


def _stopped(stop: Stop) -> Reply:
    text = "" if stop.value is None else text_of(show(stop.value, None).content)
    return Reply(text=text, finish_reason="stopped", output=stop.value)


def _with_advice(error: ContextOverflowError, advice: str) -> ContextOverflowError:
    error.args = (f"{error}\n{advice}",)
    return error
