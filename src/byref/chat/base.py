"""What `Chat` and `AsyncChat` share: their options, what they remember, and the start of a turn."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import os
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, Unpack

from byref import bridge
from byref.chat import state as states
from byref.chat.conversation import Conversation
from byref.chat.history import ChatHistory, copied
from byref.chat.listeners import Listeners
from byref.chat.options import NO_TYPE, ChatOptions, MessageOptions, Progress, lasting_options
from byref.chat.plan import Plan, Saver, make_plan
from byref.chat.prompts import added_message, user_message
from byref.chat.spending import Spending
from byref.chat.turn import Turn
from byref.chat.watching import Watching
from byref.errors import UsageError
from byref.messages import EXTRA, Message, Output, Reply, Usage, to_messages
from byref.models.model import Model
from byref.models.settings import SETTINGS, check_settings
from byref.refs.results import Results
from byref.tools.making import sort_tools
from byref.tools.tool import Tool, ToolLike
from byref.workspace import deciding
from byref.workspace.base import BaseWorkspace, need_references
from byref.workspace.hooks import Call, Deps, call_back
from byref.workspace.options import OPTION_NAMES, Config, as_functions, check_count, check_names
from byref.workspace.round import Decisions
from byref.workspace.state import GivenState
from byref.workspace.stored_results import Blobs

if TYPE_CHECKING:
    from typing_extensions import TypeForm

CHAT_OPTION_NAMES = ChatOptions.__optional_keys__ | {"deps"}


class BaseChat(Generic[Deps]):
    _run_plain: bridge.ThreadRunner

    def __init__(
        self,
        model: Model | str,
        tools: Iterable[ToolLike[Deps]] | None = None,
        *,
        deps: Deps | None = None,
        **options: Unpack[ChatOptions[Deps]],
    ) -> None:
        """A conversation with a model that can call tools. It is cheap to make, and needs no closing.

        Args:
            model: A name such as "local" or "ollama/qwen3", or a `Model`.
            tools: Functions, `Tool` objects, or lists of those. They are fixed for the chat.
            deps: Your own object, for a tool's `CallContext` and for hooks. It is never sent or saved.
            system: The system text. It is fixed for the chat.
            tc_refs: Whether results get names that the model can pass on. By default they do only if a
                parameter takes an object with no JSON form, the first message has `values`, the history
                used references, or `compact_at` or `expand_answers` is set.
            expand_answers: Whether the model may put a reference into its answer, for the value's text.
            hist: Messages to start from: dicts, replies, or `(role, text)` pairs.
            state: What `state()` returned, as a dict or as its JSON text.
            record: Whether turns are recorded. By default, inside a `run` or with BYREF_RECORD=1.
            compact_at: A request of more tokens than this shows old results as stubs.
            around_request: `around_request(request, next)` wraps every request.
            on_event: `on_event(event)` gets every event, with or without a stream. Replies are then
                streamed, and an error in it ends the turn. A plain function runs on a worker thread.
                This and `around_request`, `approve` and `around_call` also take a list of functions.
            concurrent: Whether tools that do not say so themselves may run beside each other. Default: False.
            max_concurrency: The most calls that run at once. Default: 16.
            inline_limit: A result of more characters than this is shown as a preview. Default: 8,000.
            max_result_bytes: Past this, the least recently used results are dropped. Default: 2 GB.
            compute: With False, the model gets neither `compute` nor `call_each`. Default: True,
                except for the local model.
            max_items: The most items of one `call_each`. Default: 1,000.
            reachable: If given, built-in tools call only read-only tools and those with these names.
            approve: `approve(call)` decides on a call that needs approval, in place of a pause.
            around_call: `around_call(call, next)` wraps every tool, after validation and approval.
            checkpoint: `checkpoint(state)` is called before and after each call that is not read-only.
                It can be plain or async. If it raises before a call, the call does not start. The states
                share their unchanged parts, so copy one before you change it.
            blobs: A mapping that takes the large values of states, each once and under its hash.
                Give it again when you restore.
            executor: Runs tools elsewhere, as `RayExecutor` does.
            **options: Any of the model's `Settings`, such as `temperature`, for every message.
        """
        check_names(options, CHAT_OPTION_NAMES, "A chat")
        given: dict[str, Any] = dict(options)
        self.model = model
        self._settings = check_settings({name: given[name] for name in SETTINGS.keys() & given})
        self._record, self._tc_refs = options.get("record"), options.get("tc_refs")
        self._compact_at = options.get("compact_at")
        if self._compact_at is not None:
            check_count("compact_at", self._compact_at, 1)
        self._around_request = as_functions("around_request", options.get("around_request"))
        self._on_event = as_functions("on_event", options.get("on_event"))
        self._tools, self._provider_tools = sort_tools(self.model.tools if tools is None else tools)
        if idle := [tool.name for tool in self._tools if tool.function is None]:
            raise UsageError(f"A chat runs its tools, and {idle[0]} is only a schema. Give it function=.")
        for_tools = {name: given[name] for name in OPTION_NAMES & given.keys()}
        if self.model.destination.provider == "local":  # It is too small to write code.
            for_tools.setdefault("compute", False)
        for_tools["expand_answers"] = bool(options.get("expand_answers"))
        config = Config(tools={tool.name: tool for tool in self._tools}, deps=deps, **for_tools)
        self.conversation = self._first_conversation(
            config, given.get("system"), given.get("hist"), given.get("state")
        )
        self._start_fresh()

    def _first_conversation(self, config: Config, system: Any, hist: Any, state: Any) -> Conversation:
        if not isinstance(system, str | None):
            raise UsageError(f"system must be a string, not {system!r:.80}.")
        if hist is not None and state is not None:
            raise UsageError("Give hist or state, not both: a state has its own history.")
        stored = None if state is None else states.parse(state)
        messages = [] if hist is None else copied(to_messages(hist))
        needed = need_references(
            self._tools, allowed=self._tc_refs is not False, expand_answers=config.expand_answers
        )
        references = self._tc_refs
        if references is None:
            had_them = stored.references if stored else any("ref" in m.get(EXTRA, ()) for m in messages)
            references = needed or had_them or self._compact_at is not None
        system = stored.system if system is None and stored else system
        conversation = Conversation(BaseWorkspace(config, references), ChatHistory(messages), system)
        if stored is None:
            conversation.adopt_edits()
        else:
            states.load(stored, conversation)
        return conversation

    def _start_fresh(self) -> None:
        """Set up all that a fork must not share."""
        self.savers: list[Saver] = []
        self._busy = threading.Lock()
        self._task: asyncio.Task[Any] | None = None
        self._watching = Watching(self._record)

    @property
    def model(self) -> Model:
        """The model. You can set it between messages, to a name or a `Model`."""
        return self._model

    @model.setter
    def model(self, model: Model | str) -> None:
        if not isinstance(model, Model | str):
            raise UsageError(f"The model must be a name or a Model, not {model!r:.80}.")
        self._model = Model(model) if isinstance(model, str) else model

    @property
    def hist(self) -> list[Message]:
        """The messages so far, without the system text. Edits count from the next message on."""
        return self.conversation.history.editable

    @hist.setter
    def hist(self, messages: Iterable[Any]) -> None:
        self.conversation.history.editable = messages if isinstance(messages, list) else list(messages)

    @property
    def system(self) -> str | None:
        """The system text that you gave."""
        return self.conversation.system

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that you gave."""
        return self._tools

    @property
    def results(self) -> Results:
        """The Python values by name. Delete one to free it."""
        return self.conversation.workspace.results

    @property
    def tc_res(self) -> dict[str, Any] | None:
        """The Python values by call id, or None with references off."""
        if not self.conversation.workspace.references:
            return None
        results = self.results
        return {call_id: results[name] for call_id, name in results.names.items() if name in results}

    @property
    def usage(self) -> Usage:
        """The sum over all turns so far."""
        return self.conversation.usage

    @property
    def pending(self) -> list[Call[Deps]]:
        """The calls that wait for approval, with exactly the arguments that will run."""
        return self.conversation.workspace.pending_calls()

    def state(self, *, blobs: Blobs | None = None) -> dict[str, Any]:
        """Versioned JSON from which `Chat(model, tools=..., state=...)` goes on, also in another process.

        It holds the system text, the history, the results, the usage, the recording's session, and the
        message under way with its options and what it has spent. Nothing in it is masked.

        Args:
            blobs: Takes this state's large values, in place of the chat's own `blobs`.
        """
        if not self._busy.locked():
            self.conversation.adopt_edits()
        elif (
            (task := self._task) and (loop := task.get_loop()).is_running() and not bridge.on_thread_of(loop)
        ):
            return bridge.run(self._state_on_the_loop(blobs), loop)
        return states.dump(self.conversation, blobs)

    async def _state_on_the_loop(self, blobs: Blobs | None) -> dict[str, Any]:
        """On any other thread, the turn could go on while its state is half written."""
        await self.conversation.workspace.prepare_checkpoint(bridge.in_caller)
        return states.dump(self.conversation, blobs)

    def fork(self) -> Self:
        """A chat that goes its own way from here. The values of results are shared, not copied."""
        if self._busy.locked():
            raise UsageError("A chat cannot be forked while it is working on a message.")
        self.conversation.adopt_edits()
        other = copy.copy(self)
        other.conversation = self.conversation.fork()
        other._start_fresh()
        return other

    def _restored(self, state: GivenState) -> Self:
        """A chat with the same model, tools and options, which goes on from `state`."""
        other = copy.copy(self)
        config = dataclasses.replace(
            self.conversation.workspace.config, tools={t.name: t for t in self._tools}
        )
        other.conversation = other._first_conversation(config, None, None, state)
        other._start_fresh()
        return other

    def as_tool(
        self,
        name: str,
        description: str,
        *,
        output: TypeForm[Output] = NO_TYPE,
        **options: Unpack[MessageOptions],
    ) -> Tool:
        """This chat as a sub-agent for another. Each call gives a fork of it a task, and returns the answer.

        Its held calls are `pending` in the other chat, whose state, stream and budgets include it.

        Args:
            name: What the other chat's model calls it.
            description: What that model is told that it does.
            output: The type of the answer, which the call then returns in place of the text.
            **options: For each task: `max_steps`, `token_budget`, `cost_budget`, `tool_choice`,
                `parallel_tool_calls` and the model's `Settings`. Each call brings its own `values`.
        """
        from byref.chat.sub_agents import SubAgent

        check_names(options, MessageOptions.__optional_keys__ - {"values"}, "A sub-agent")
        for_each_task = dict(options) if output is None else {"output": output, **options}
        return SubAgent(self, {"name": name, "description": description}, for_each_task)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.chat` file, and a folder beside it, which hold all that `state()` does.

        This never removes text that a person or a run put into the file. It appends to the file that the
        chat was loaded from, replaces what an earlier `save` wrote, and otherwise adds the whole chat below
        a line `comment: ---`.
        """
        from byref.chatfile import saving

        saving.save(self, path)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        model: Model | str | None = None,
        tools: Iterable[ToolLike[Deps]] | None = None,
        context: Any = None,
        deps: Deps | None = None,
        **options: Unpack[ChatOptions[Deps]],
    ) -> Self:
        """A chat from a `.chat` file, with its history, results, mentioned tools and pending calls.

        Args:
            path: The file.
            model: Takes the place of the one that the file mentions.
            tools: They join those that the file mentions.
            context: What mentions mean, from `make_context`.
            deps: Your own object, for a tool's `CallContext` and for hooks.
            **options: As for the constructor: `system`, `tc_refs`, `record`, `compact_at`, `around_request`,
                `on_event`, `concurrent`, `max_concurrency`, `inline_limit`, `max_result_bytes`, `compute`,
                `max_items`, `reachable`, `approve`, `around_call`, `checkpoint`, `blobs`, `executor`,
                `expand_answers` and the model's `Settings`. The file takes the place of `hist` and `state`.
        """
        from byref.chatfile import saving

        return saving.load(cls, path, model, tools, context, {"deps": deps, **options})

    async def _turn(
        self,
        prompt: Any,
        decisions: Decisions | None,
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
            conversation = self.conversation
            conversation.adopt_edits()
            self._check_that_it_can_go_on(prompt, decisions)
            progress = Progress()
            if prompt is None and conversation.progress is not None:
                progress, options = conversation.progress, conversation.options | options
            plan, said = await self._plan(prompt, options, progress)
            conversation.options = lasting_options(options)
            conversation.progress = progress.with_options(conversation.options)
            spending = Spending(conversation, progress, plan.token_budget, plan.cost_budget)
            listeners = Listeners(self._on_event, sender) if self._on_event else None
            async with listeners or contextlib.nullcontext():
                with spending, self._watching.turn(conversation, plan.model) as watchers:
                    observers = [*(saver.observe for saver in self.savers), *watchers.observers]
                    turn = Turn(
                        conversation, progress, plan, observers, listeners or sender, spending, watchers.spans
                    )
                    return await turn.run(said, decisions or {})
        finally:
            self._task = None
            self._busy.release()

    def _check_that_it_can_go_on(self, prompt: Any, decisions: Decisions | None) -> None:
        if not isinstance(decisions, Mapping | None):
            raise UsageError("resume takes a dict by call id, such as {chat.pending[0].id: True}.")
        if prompt is not None:
            return
        if (round_ := self.conversation.workspace.round) is not None:
            deciding.check_decisions(round_, decisions or {})
        elif decisions:
            raise UsageError(f"No call with the id {next(iter(decisions))!r} is pending: nothing is.")
        elif not (hist := self.hist) or (
            decisions is not None and hist[-1]["role"] == "assistant" and not hist[-1].get("tool_calls")
        ):
            raise UsageError("There is nothing to go on from. Send a message.")

    async def _plan(
        self, prompt: Any, options: dict[str, Any], progress: Progress
    ) -> tuple[Plan, list[Message]]:
        """Check a message's options. The plan, and the message, if any, with the note on its values."""
        conversation, workspace = self.conversation, self.conversation.workspace
        values = options.get("values")
        if not isinstance(values, Mapping | None):
            raise UsageError('values takes a dict by name, such as values={"sales": table}.')
        if values and prompt is None:
            raise UsageError("values= goes with a message.")
        if values and not workspace.references:
            if self._tc_refs is False or self.hist:
                raise UsageError("values= needs references. Make the chat with tc_refs=True.")
            workspace.switch_references_on()
        if progress.wants_output and options.get("output") is None:
            raise UsageError(
                "This message asked for a typed answer, and a state cannot hold a type. "
                "Give output= again, or send a new message."
            )
        wants_checkpoints = self.savers or workspace.config.checkpoint is not None
        plan = make_plan(
            conversation,
            self._settings | options,
            model=self.model,
            provider_tools=self._provider_tools,
            compact_at=self._compact_at,
            around_request=self._around_request,
            run_plain=self._run_plain,
            checkpoint=self._save if wants_checkpoints else None,
            savers=self.savers,
        )
        if prompt is None:
            return plan, []
        said = [user_message(prompt, may_be_empty=bool(values))]
        if values:
            said.append(added_message("values", "\n\n".join(await workspace.add_values(values))))
        return plan, said

    async def _save(self) -> None:
        for saver in self.savers:
            await saver.save()
        if (checkpoint := self.conversation.workspace.config.checkpoint) is not None:
            run_plain = self._run_plain
            await call_back(checkpoint, run_plain, await states.checkpoint(self.conversation, run_plain))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {self.model.name}: {len(self.hist)} messages>"
