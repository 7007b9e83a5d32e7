"""A chat as another's tool. Each call works on a fork, whose state lies in the call's record."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, Self

from msgspec import structs

from byref import bridge, events
from byref.chat import state as states
from byref.chat.conversation import Conversation
from byref.errors import Abort, CallError, OutcomeUnknown
from byref.messages import EXTRA, Reply
from byref.tools.making import tool
from byref.tools.tool import ToolOptions
from byref.workspace import deciding
from byref.workspace.approval import Arguments
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call
from byref.workspace.nesting import OuterCall, outer_call
from byref.workspace.outcomes import INTERRUPTED, describe
from byref.workspace.pausing import Paused, PausingTool, Surroundings
from byref.workspace.round import Decisions, Delegate, Round

EFFECTS_SHOWN = 20

_MAY_HAVE_RUN = ("done", "error", "timeout", "unknown", "running", "delegated")
_CALL_EVENTS = (events.CallStarted, events.CallProgress, events.ApprovalNeeded, events.CallFinished)


class InnerChat(Protocol):
    """What a sub-agent needs of a chat."""

    conversation: Conversation
    _run_plain: bridge.ThreadRunner

    def fork(self) -> Self: ...

    def _restored(self, state: Any) -> Self: ...

    async def _turn(
        self,
        prompt: Any,
        decisions: Decisions | None,
        options: dict[str, Any],
        sender: bridge.StreamSender | None,
    ) -> Reply: ...


class SubAgent(PausingTool):
    """`message_options` hold for each task."""

    def __init__(self, chat: InnerChat, options: ToolOptions, message_options: dict[str, Any]) -> None:
        async def work_alone(task: str, values: dict[str, Any] | None = None) -> Any:
            """Do a task.

            Args:
                task: All that it needs to know, since it does not see this conversation.
                values: Results for it to work on, under names of your choice: {"orders": "$`r1`"}.
            """
            # Outside a workspace, as through `invoke`, nothing could save a pause.
            fork = chat.fork()
            fork._run_plain = bridge.in_worker
            return self.result_of(await fork._turn(task, None, message_options | {"values": values}, None))

        work_alone.__annotations__["return"] = message_options.get("output", str)
        super().__init__(work_alone, tool(work_alone).signature, options)
        self.signature.portable = False
        self.chat = chat
        self.message_options = message_options

    def work_for(self, round_: Round, call: CallRecord, original: Delegate | None = None) -> "Task":
        return Task(self, round_, call, original if isinstance(original, Task) else None)

    def result_of(self, reply: Reply) -> Any:
        """Raises `CallError` unless the turn has ended with an answer."""
        if reply.finish_reason not in ("stop", "stopped"):
            said = f" It said: {reply.text}" if reply.text else ""
            raise CallError(f"The task is not finished: it ended with {reply.finish_reason}.{said}")
        has_output = reply.finish_reason == "stopped" or "output" in self.message_options
        return reply.output if has_output else reply.text


class Task:
    """One call of a sub-agent. Outside, the fork's calls have the ids `CALL_ID/0`, `CALL_ID/1` and so on."""

    def __init__(self, agent: SubAgent, round_: Round, call: CallRecord, original: "Task | None") -> None:
        self._agent = agent
        self._round = round_
        self._call = call
        self._indexes: dict[str, int] = {}  # by the fork's own call ids
        self._is_under_way = False
        self._skipped_with: str | None = None  # the message, if it was to be skipped while it was under way
        self._ran_before: list[str] = []  # the effects of attempts that have ended
        self._chat: InnerChat | None = None  # that of the attempt that has begun and not ended
        if original is not None and original._chat is not None:
            self._chat = original._chat.fork()
        elif call.inner_state is not None:
            self._chat = self._adopted(self._adopted(agent.chat.fork())._restored(call.inner_state))

    def _adopted(self, chat: InnerChat) -> InnerChat:
        workspace, outer = chat.conversation.workspace, self._round.config
        deps = outer.deps if workspace.config.deps is None else workspace.config.deps
        workspace.config.deps, workspace.config.blobs = deps, outer.blobs
        return chat

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        self._is_under_way = True
        try:
            yield
        finally:
            self._is_under_way = False
            if self._skipped_with is not None:
                self.skip_the_rest(self._skipped_with)

    async def advance(self, arguments: Arguments, surroundings: Surroundings) -> Any:
        options, prompt = self._agent.message_options, None
        if self._chat is None:
            self._chat = self._adopted(self._agent.chat.fork())
            options, prompt = options | {"values": arguments.get("values")}, arguments["task"]
        chat, outer = self._chat, outer_call.get()
        chat._run_plain = surroundings.run_plain

        async def checkpoint(state: dict[str, Any]) -> None:
            self._store(state)
            try:
                await surroundings.save()
            except Exception as error:  # It is for the outer chat's caller, not for its model.
                self._round.end(error)
            if self._round.ending is not None:
                raise CallError("The turn has ended.")

        chat.conversation.workspace.config.checkpoint = checkpoint
        approver = outer.approver if outer else None
        if approver is not None:
            outer_id = approver.outer_id
            approver = structs.replace(approver, outer_id=lambda call_id: outer_id(self.outer_id(call_id)))
        sender = surroundings.events and _Forwarder(self, self._round, self._call, surroundings.events)
        token = outer_call.set(OuterCall(approver))
        try:
            reply = await chat._turn(prompt, None, options, sender)
            if reply.finish_reason == "paused" and self._round.ending is None:
                raise Paused
            self._end_attempt()
            return self._agent.result_of(reply)
        except (Abort, Paused):
            raise
        except Exception as error:
            self._end_attempt()
            effects = self._effects()  # If there were any, giving the task again would repeat them.
            raise (OutcomeUnknown if effects else CallError)(f"{describe(error)}{effects}") from error
        finally:
            outer_call.reset(token)
            if self.pending_ids():
                self._store(states.dump(chat.conversation))

    def _end_attempt(self) -> None:
        """A hook that calls it again gives it a new task."""
        self._ran_before, self._chat, self._indexes = self._ran(), None, {}

    def _store(self, state: dict[str, Any]) -> None:
        if not self._call.finished:
            self._call.inner_state = state
            self._round.changes.append(self._call)

    def _effects(self) -> str:
        """What the outer model has to know before it gives the task again."""
        ran = self._ran()
        more = f" and {len(ran) - EFFECTS_SHOWN} more" if len(ran) > EFFECTS_SHOWN else ""
        return f" It had already called: {', '.join(ran[:EFFECTS_SHOWN])}{more}." if ran else ""

    def _ran(self) -> list[str]:
        if self._chat is None:
            return self._ran_before
        conversation, known = self._chat.conversation, len(self._agent.chat.conversation.history.messages)
        tools = conversation.workspace.config.tools
        facts = [m.get(EXTRA, {}) for m in conversation.history.messages[known:] if m["role"] == "tool"]
        ended = [(one.get("tool", ""), one.get("failure", "done")) for one in facts]
        ended += [(call.name, call.status) for call in self._inner_calls()]
        return self._ran_before + [
            f"{name} ({status})"
            for name, status in ended
            if name in tools and not tools[name].read_only and status in _MAY_HAVE_RUN
        ]

    # The fork's calls, as the outer round knows them

    @property
    def _inner_round(self) -> Round | None:
        return None if self._chat is None else self._chat.conversation.workspace.round

    def _inner_calls(self) -> Sequence[CallRecord]:
        return self._inner_round.calls if self._inner_round else ()

    def outer_id(self, call_id: str) -> str:
        assert self._chat is not None
        conversation = self._chat.conversation
        for call in self._inner_calls():
            if call_id.startswith(f"{call.id}/"):
                return self.outer_id(call.id) + call_id.removeprefix(call.id)
        if call_id not in self._indexes:
            replies = [*conversation.history.messages, conversation.reply or {}]
            ids = (call["id"] for reply in replies for call in reply.get("tool_calls") or ())
            self._indexes = {known: index for index, known in enumerate(ids)}
        return f"{self._call.id}/{self._indexes.setdefault(call_id, len(self._indexes))}"

    @property
    def pending(self) -> list[Call]:
        inner = self._inner_round.pending if self._inner_round else []
        return [dataclasses.replace(call, id=self.outer_id(call.id)) for call in inner]

    def pending_ids(self) -> list[str]:
        return [*map(self.outer_id, self._inner_round.pending_ids())] if self._inner_round else []

    def _for_the_fork(self, decisions: Mapping[str, Any]) -> dict[str, Any]:
        inner_ids = self._inner_round.pending_ids() if self._inner_round else []
        return {id_: decisions[self.outer_id(id_)] for id_ in inner_ids if self.outer_id(id_) in decisions}

    def check_decisions(self, decisions: Decisions) -> None:
        if self._inner_round is not None:
            deciding.check_decisions(self._inner_round, self._for_the_fork(decisions))

    def decide(self, decisions: Mapping[str, Any]) -> None:
        if self._chat is not None and self._inner_round is not None:
            deciding.decide(self._inner_round, self._for_the_fork(decisions))
            self._store(states.dump(self._chat.conversation))

    def interrupt(self) -> None:
        if not self.pending_ids():
            self._round.fail(self._call, "unknown", f"{INTERRUPTED}{self._effects()}")

    def skip_the_rest(self, message: str) -> None:
        if self._is_under_way:  # If the turn has ended, it stops at its next checkpoint.
            self._skipped_with = message
        elif not self._call.finished:
            effects = self._effects()
            self._round.fail(self._call, "unknown" if effects else "skipped", f"{message}{effects}")

    def child_records(self) -> Sequence[CallRecord]:
        return ()


class _Forwarder:
    """Passes a fork's events to the outer stream."""

    def __init__(self, task: Task, round_: Round, call: CallRecord, outer: bridge.StreamSender) -> None:
        self._task = task
        self._round = round_
        self._call = call
        self._outer = outer

    def _translated(self, event: events.Event) -> events.Event:
        outer_id = self._task.outer_id
        if isinstance(event, events.SubAgentEvent):
            return structs.replace(event, id=outer_id(event.id))
        if not isinstance(event, _CALL_EVENTS):
            return events.SubAgentEvent(self._call.id, self._call.name, event)
        parent_id = self._call.id if event.parent_id is None else outer_id(event.parent_id)
        call = structs.replace(event.call, id=outer_id(event.id))
        return structs.replace(event, call=call, ref=None, parent_id=parent_id)

    def send(self, items: list[events.Event], /) -> None:
        self._outer.send([*map(self._translated, items)])

    def send_soon(self, item: events.Event, /) -> None:
        self._outer.send_soon(self._translated(item))

    async def caught_up(self) -> None:
        try:
            await self._outer.caught_up()
        except Exception as error:  # A listener's error is for the outer chat's caller, not for its model.
            self._round.end(error)
            raise
