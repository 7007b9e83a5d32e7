"""A chat's options and what it remembers, wired to the loop and the recorder."""

import asyncio
import contextlib
import copy
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

from byref import bridge
from byref.chat.prompts import user_message
from byref.errors import UsageError
from byref.events import Event
from byref.loop import state as states
from byref.loop.conversation import Conversation
from byref.loop.output import Output
from byref.loop.setup import MAX_CONCURRENCY, Executor, Setup
from byref.loop.turn import MAX_STEPS, Plan, Turn
from byref.messages import EXTRA, Message, Reply, ToolChoice, Usage, to_messages
from byref.models.model import Model
from byref.models.settings import check_settings
from byref.record.scope import active_run
from byref.refs.labels import NOTE
from byref.refs.results import MAX_RESULT_BYTES, Results
from byref.tools import read_result
from byref.tools.rendering import INLINE_LIMIT
from byref.tools.tool import Tool, as_tools
from byref.workspace.hooks import Call, Deny, call_back

_FOR_ONE_STEP = ("values", "tool_choice")  # a message's other options hold after a pause too
_MAY_BE_NONE = ("compact_at", "max_result_bytes", "token_budget")


class BaseChat:
    _sync: ClassVar[bool]

    def __init__(
        self,
        model: Model | str,
        tools: Iterable[Any] | None = None,
        *,
        system: str | None = None,
        tc_refs: bool | None = None,
        hist: Iterable[Any] | None = None,
        state: Mapping[str, Any] | str | bytes | None = None,
        deps: Any = None,
        record: bool | None = None,
        concurrent: bool = False,
        max_concurrency: int = MAX_CONCURRENCY,
        inline_limit: int = INLINE_LIMIT,
        max_result_bytes: int | None = MAX_RESULT_BYTES,
        compact_at: int | None = None,
        approve: Callable[[Call], Any] | None = None,
        checkpoint: Callable[[dict[str, Any]], Any] | None = None,
        around_call: Callable[[Call, Any], Any] | None = None,
        around_request: Callable[[Any, Any], Any] | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.model = model
        _check_counts(1, max_concurrency=max_concurrency, inline_limit=inline_limit, compact_at=compact_at)
        _check_counts(0, max_result_bytes=max_result_bytes)
        if not isinstance(system, str | None):
            raise UsageError(f"system must be a string, not {system!r:.80}.")
        _check_callables(
            approve=approve, checkpoint=checkpoint, around_call=around_call, around_request=around_request
        )
        if hist is not None and state is not None:
            raise UsageError("Give hist or state, not both: a state has its own history.")
        stored = None if state is None else states.parse(state)
        self._tools = as_tools(self.model.tools if tools is None else tools)
        if idle := [tool.name for tool in self._tools if tool.function is None]:
            raise UsageError(f"A chat runs its tools, and {idle[0]} is only a schema. Give it function=.")
        self._system = stored.system if system is None and stored else system
        self._record = record
        self._compact_at = compact_at
        self._checkpoint = checkpoint
        self._tc_refs = tc_refs
        self._setup = Setup(
            tools={tool.name: tool for tool in self._tools},
            place=bridge.in_caller if self._sync else bridge.in_worker,
            deps=deps,
            concurrent=concurrent,
            max_concurrency=max_concurrency,
            inline_limit=inline_limit,
            approve=approve,
            around_call=around_call,
            around_request=around_request,
            executor=executor,
        )
        self._conversation = conversation = Conversation(Results(max_result_bytes))
        conversation.hist = [] if hist is None else copy.deepcopy(to_messages(hist))
        self._start_fresh()
        needy = next((tool for tool in self._tools if tool.reference_only), None)
        if tc_refs is False and needy is not None:
            raise UsageError(
                f"Parameter {next(iter(needy.reference_only))!r} of tool {needy.name} takes only references, "
                "since its type has no JSON form. Leave out tc_refs=False."
            )
        had_them = stored.references if stored else any("ref" in m.get(EXTRA, ()) for m in conversation.hist)
        if tc_refs or (tc_refs is None and (needy or had_them or compact_at)):
            self._switch_references_on()
        if stored is not None:
            states.load(stored, conversation, self._setup)
        conversation.adopt_edits()

    def _start_fresh(self) -> None:
        """Set up all that a fork must not share."""
        self._busy = threading.Lock()
        self._task: asyncio.Task[Any] | None = None
        self._paused_options: dict[str, Any] = {}
        self._observers: list[Callable[[Event], None]] = []
        self._recorder: Any = None  # a ChatRecorder, once a turn is recorded
        if (checkpoint := self._checkpoint) is not None:
            chat, place = weakref.proxy(self), self._setup.place
            self._setup.checkpoint = lambda: call_back(checkpoint, place, chat.state())

    def _switch_references_on(self) -> None:
        if read_result.NAME in self._setup.tools:
            raise UsageError(f"With references on, {read_result.NAME} is a built-in tool. Rename yours.")
        self._conversation.references = True
        self._setup.tools = {**self._setup.tools, read_result.NAME: read_result.read_result_tool()}

    @property
    def model(self) -> Model:
        return self._model

    @model.setter
    def model(self, model: Model | str) -> None:
        if not isinstance(model, Model | str):
            raise UsageError(f"The model must be a name or a Model, not {model!r:.80}.")
        self._model = Model(model) if isinstance(model, str) else model

    @property
    def hist(self) -> list[Message]:
        """The messages so far, without the system text. Edits count from the next message on."""
        return self._conversation.hist

    @hist.setter
    def hist(self, messages: Iterable[Any]) -> None:
        self._conversation.hist = messages if isinstance(messages, list) else list(messages)

    @property
    def system(self) -> str | None:
        return self._system

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self._tools

    @property
    def results(self) -> Results:
        """The Python values by name. Delete one to free it."""
        return self._conversation.results

    @property
    def tc_res(self) -> dict[str, Any] | None:
        """The Python values by call id, or None with references off."""
        if not self._conversation.references:
            return None
        results = self.results
        return {call_id: results[name] for call_id, name in results.names.items() if name in results}

    @property
    def usage(self) -> Usage:
        """The sum over all turns so far."""
        return self._conversation.usage

    @property
    def pending(self) -> list[Call]:
        """The calls that wait for approval, with exactly the arguments that will run."""
        round_ = self._conversation.round
        return [] if round_ is None else [round_.view(job) for job in round_.jobs if job.pending]

    def state(self) -> dict[str, Any]:
        """Versioned JSON from which `Chat(model, tools=..., state=...)` goes on, also in another process."""
        if not self._busy.locked():
            self._conversation.adopt_edits()
        elif (
            (task := self._task) and (loop := task.get_loop()).is_running() and not bridge.on_thread_of(loop)
        ):
            return bridge.run(self._dump(), loop)  # from here, the turn could go on halfway through it
        return states.dump(self._conversation, self._system)

    async def _dump(self) -> dict[str, Any]:
        return states.dump(self._conversation, self._system)

    def fork(self) -> Self:
        """A chat that goes its own way from here. The values of results are shared, not copied."""
        if self._busy.locked():
            raise UsageError("A chat cannot be forked while it is working on a message.")
        self._conversation.adopt_edits()
        other = copy.copy(self)
        other._setup = dataclasses.replace(self._setup)
        other._conversation = self._conversation.fork(other._setup)
        other._start_fresh()
        other._paused_options = self._paused_options
        return other

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.chat` file that holds all that `state()` does."""
        from byref.chatfile import saving

        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> Self:
        """A chat from a `.chat` file. The options are those of the constructor."""
        from byref.chatfile import saving

        return saving.load(cls, path, **options)

    async def _turn(
        self,
        prompt: Any,
        decisions: Mapping[str, bool | Deny] | None,
        options: dict[str, Any],
        sender: bridge.StreamSender | None,
    ) -> Reply:
        while not self._busy.acquire(blocking=False):
            # A stream that was just left is still winding down, and is worth the wait.
            if self._task is not None and (not self._task.cancelling() or self._task.get_loop().is_closed()):
                raise UsageError(
                    "This chat is still working on a message. Wait for its reply, close its stream, "
                    "or use one chat for each conversation."
                )
            await asyncio.sleep(0.001)
        try:
            self._task = asyncio.current_task()
            conversation = self._conversation
            conversation.adopt_edits()
            decided = {}
            if not isinstance(decisions, Mapping | None):
                raise UsageError("resume takes a dict by call id, such as {chat.pending[0].id: True}.")
            if conversation.round is not None and prompt is None:
                decided = conversation.round.check_decisions(decisions or {})
                options = self._paused_options | options
            elif decisions:
                raise UsageError(f"No call with the id {next(iter(decisions))!r} is pending: nothing is.")
            elif prompt is None and (
                not conversation.hist or (decisions is not None and self._has_answered())
            ):
                raise UsageError("There is nothing to go on from. Send a message.")
            plan, message = self._plan(prompt, **options)
            self._paused_options = {n: v for n, v in options.items() if n not in _FOR_ONE_STEP}
            with self._recording() as observe:
                observers = self._observers if observe is None else [*self._observers, observe]
                return await Turn(conversation, self._setup, plan, observers, sender).run(message, decided)
        finally:
            self._task = None
            self._busy.release()

    def _has_answered(self) -> bool:
        return self.hist[-1]["role"] == "assistant" and not self.hist[-1].get("tool_calls")

    def _plan(
        self,
        prompt: Any,
        /,
        max_steps: int = MAX_STEPS,
        token_budget: int | None = None,
        tool_choice: Any = None,
        parallel_tool_calls: bool | None = None,
        values: Mapping[str, Any] | None = None,
        output: Any = None,
        **settings: Any,
    ) -> tuple[Plan, Message | None]:
        conversation = self._conversation
        for name in settings.keys() & {"tools", "system", "tc_refs"}:
            raise UsageError(
                f"{name} cannot change within a chat, since prompt caches and signed reasoning depend on it. "
                f"Make another: Chat(model, {name}=..., state=chat.state())."
            )
        _check_counts(0, max_steps=max_steps, token_budget=token_budget)
        if not isinstance(values, Mapping | None):
            raise UsageError('values takes a dict by name, such as values={"sales": table}.')
        if values and not conversation.references:
            if self._tc_refs is False or conversation.hist:
                raise UsageError("values= needs references. Make the chat with tc_refs=True.")
            self._switch_references_on()
        choice = None if tool_choice is None else ToolChoice.of(tool_choice)
        if choice and choice.name and choice.name not in self._setup.tools:
            known = ", ".join(self._setup.tools) or "none"
            raise UsageError(f"tool_choice names {choice.name!r}, and the chat's tools are: {known}.")
        wanted = None if output is None else Output(output, self.results if conversation.references else None)
        system = "\n\n".join(filter(None, (self._system, NOTE if conversation.references else None)))
        plan = Plan(
            model=self.model,
            system={"role": "system", "content": system} if system else None,
            compact_at=self._compact_at,
            max_steps=max_steps,
            token_budget=token_budget,
            tool_choice=choice,
            parallel_tool_calls=parallel_tool_calls,
            output=wanted,
            settings=check_settings(settings),
        )
        if prompt is None and values:
            raise UsageError("values= goes with a message.")
        return plan, None if prompt is None else user_message(prompt, values or {}, wanted, self.results)

    def _recording(self) -> contextlib.AbstractContextManager[Callable[[Event], None] | None]:
        explicit = os.environ.get("BYREF_RECORD") == "1" if self._record is None else self._record
        if self._record is False or not (explicit or active_run.get() is not None):
            return contextlib.nullcontext()
        from byref.record.chats import ChatRecorder

        recorder = self._recorder = self._recorder or ChatRecorder(os.urandom(16).hex())
        return recorder.turn(self.hist, explicit=explicit)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {self.model.name}: {len(self.hist)} messages>"


def _check_counts(least: int, **counts: Any) -> None:
    for name, count in counts.items():
        if not (count >= least if isinstance(count, int) else count is None and name in _MAY_BE_NONE):
            raise UsageError(f"{name} must be a whole number from {least} up, not {count!r}.")


def _check_callables(**callbacks: Any) -> None:
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise UsageError(f"{name} must be a function, not {callback!r:.80}.")
