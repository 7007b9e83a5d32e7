"""`Workspace`, for a loop that somebody else writes: a response goes in, and result messages come out."""

import contextlib
import copy
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, Self, Unpack

from byref import bridge, protocols
from byref.errors import CallError, UsageError
from byref.messages import Content, Message
from byref.protocols import ProtocolName, VendorReply
from byref.refs.expanding import Expander
from byref.refs.results import Results
from byref.tools.built_in import BuiltIn, is_built_in
from byref.tools.making import as_tools
from byref.tools.tool import Tool, ToolLike
from byref.workspace import deciding, outcomes, state as states
from byref.workspace.base import BaseWorkspace, need_references
from byref.workspace.calls import CallRecord, with_own_ids
from byref.workspace.hooks import Call, Deny, Deps, Stop, call_back
from byref.workspace.items import WrittenItems
from byref.workspace.options import OPTION_NAMES, Config, WorkspaceOptions, check_count, check_names
from byref.workspace.preparing import marked_arguments, values_here
from byref.workspace.replies import OpenReply, Replies, WorkspaceState
from byref.workspace.resolving import Sources, use_up
from byref.workspace.round import Decisions, Round
from byref.workspace.scheduler import Caller, Scheduler


class Workspace(Generic[Deps]):
    """Runs the calls of a model's reply, and keeps their results for later calls to refer to.

    It makes no request, so it fits into a loop on any vendor's SDK:

        space = Workspace([load, total])
        response = client.messages.create(
            system=space.instructions, tools=space.definitions("anthropic"), messages=messages, ...
        )
        messages += [{"role": "assistant", "content": response.content}, *space.run(response)]

    Use one workspace for each conversation.

    Args:
        tools: Functions, `Tool` objects, or lists of those.
        tc_refs: With False, results get no names and are shown whole.
        expand_answers: Tells the model that it can put a reference into its answer, for you to `expand`.
        deps: Your own object, for a tool's `CallContext` and for hooks. It is never sent or saved.
        state: What `state()` returned, as a dict or as its JSON text.
        concurrent: Whether tools that do not say so themselves may run beside each other. Default: False.
        max_concurrency: The most calls that run at once. Default: 16.
        inline_limit: A result of more characters than this is shown as a preview. Default: 8,000.
        max_result_bytes: Past this, the least recently used results are dropped. Default: 2 GB.
        compute: With False, the model gets neither `compute` nor `call_each`. Default: True.
        max_items: The most items of one `call_each`. Default: 1,000.
        reachable: If given, built-in tools call only read-only tools and those with these names.
        approve: `approve(call)` decides on a call that needs approval, in place of a pause.
        around_call: `around_call(call, next)` wraps every tool, after validation and approval.
        checkpoint: `checkpoint(state)` is called before and after each call that is not read-only.
        blobs: A mapping that takes the large values of states, each once and under its hash.
        executor: Runs tools elsewhere, as `RayExecutor` does.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike[Deps]] | None = None,
        *,
        tc_refs: bool = True,
        expand_answers: bool = False,
        deps: Deps | None = None,
        state: states.GivenState | None = None,
        **options: Unpack[WorkspaceOptions[Deps]],
    ) -> None:
        check_names(options, OPTION_NAMES, "A workspace")
        by_name = _by_name(tools, tc_refs, expand_answers)
        config = Config(tools=by_name, deps=deps, expand_answers=expand_answers, **options)
        self._base = BaseWorkspace(config, tc_refs)
        self.stop: Stop | None = None
        """The `Stop` that a tool or a hook gave in the latest round, if any. Your loop should end then."""
        self._replies = Replies()
        self._busy = threading.Lock()
        if state is not None:
            stored = states.parse(state, WorkspaceState)
            if (stored.round is None) != (stored.reply is None):
                raise UsageError("The state is damaged: its open round lacks a part.")
            self._base.restore(stored, self._replies.restore(stored))

    @property
    def results(self) -> Results:
        """The Python values by name. Delete one to free it, or add one of your own under a word."""
        return self._base.results

    @property
    def tools(self) -> Mapping[str, Tool]:
        """The tools to offer the model by name, the built-in ones included and the deferred ones not."""
        return self._base.tools

    def set_tools(self, tools: Iterable[ToolLike[Deps]]) -> None:
        """Use these `tools` from now on, in place of the earlier ones. The results stay."""
        self._base.set_tools(_by_name(tools, self._base.references))

    @property
    def instructions(self) -> str:
        """What the model has to be told of the tools and of references. Add it to your system text."""
        return self._base.instructions

    def definitions(self, protocol: ProtocolName = "openai-chat") -> list[Any]:
        """The tools as dicts that the SDK of that protocol takes, the built-in ones included."""
        return protocols.definitions(self.tools.values(), protocol, references=self._base.references)

    @property
    def pending(self) -> list[Call[Deps]]:
        """The calls that wait for approval, with exactly the arguments that will run."""
        return self._base.pending_calls()

    def run(self, response: Any, *, history: Iterable[Any] | None = None) -> list[dict[str, Any]]:
        """Run a reply's calls, and return their results as messages in the reply's own protocol.

        While calls are `pending` it returns none, and `resume` returns the round's. Running a reply again
        returns the same messages, and runs nothing. Nothing in a response that was cut off runs.

        Args:
            response: A `Reply`, or a vendor SDK's response or message, as an object or a dict.
            history: Your list of messages. With it, a reference to a call that has left the list fails.
        """
        return bridge.run(self._run(response, history, bridge.in_caller))

    async def arun(self, response: Any, *, history: Iterable[Any] | None = None) -> list[dict[str, Any]]:
        """`run` under `await`, with the same `response` and `history`. Plain functions run on workers."""
        return await self._run(response, history, bridge.in_worker)

    def resume(self, decisions: Decisions | None = None) -> list[dict[str, Any]]:
        """Go on with the open round, and return its messages, or none if calls are still pending.

        Args:
            decisions: For the ids of some or all of the `pending` calls: True, False, `Deny(reason)`, or
                `call.replace(arguments=...)` to allow it with other arguments.
        """
        return bridge.run(self._resume(decisions or {}, bridge.in_caller))

    async def aresume(self, decisions: Decisions | None = None) -> list[dict[str, Any]]:
        """`resume` under `await`, with the same `decisions`."""
        return await self._resume(decisions or {}, bridge.in_worker)

    def expand(self, text: str) -> str:
        """A model's answer with each reference replaced by its value's text, as a chat would show it."""
        return Expander(self.results).add(text, last=True)

    def state(self) -> dict[str, Any]:
        """Versioned JSON from which `Workspace(tools, state=...)` goes on, also in another process."""
        with self._working():
            return self._base.state_fields() | copy.deepcopy(self._replies.fields())

    def fork(self, *, next_number: int | None = None) -> Self:
        """A workspace that goes its own way from here. The values of results are shared.

        Args:
            next_number: For a history that was cut back: the fork's next call has this number, as in `r5`.
                It knows nothing of the calls from that number on, and has no open round.
        """
        other = copy.copy(self)
        other._busy = threading.Lock()
        with self._working():
            if next_number is None:
                other._base, other._replies = self._base.fork(), self._replies.fork()
            else:
                check_count("next_number", next_number, 1)
                other._base, later = self._base.fork_at(next_number)
                other._replies = self._replies.fork(without=later)
                other._replies.open = None
        return other

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            raise UsageError("This workspace is still running a reply. Use one for each conversation.")
        try:
            yield
        finally:
            self._busy.release()

    async def _run(self, response: Any, history: Any, run_plain: bridge.ThreadRunner) -> list[dict[str, Any]]:
        with self._working():
            reply, key = self._read(response, history)
            if not reply.calls:
                return []
            if (messages := self._replies.messages_for(key, reply)) is not None:
                return _for_the_caller(reply, messages)
            if self._replies.open is not None and self._replies.open.key != key:
                waiting = ", ".join(call.id for call in self.pending)
                raise UsageError(
                    f"The last reply's calls have not all run{waiting and f' (pending: {waiting})'}. "
                    "Call resume, and send its messages to the model first."
                )
            return await self._advance(self._base.round or self._begin(reply, key), {}, run_plain)

    async def _resume(self, decisions: Decisions, run_plain: bridge.ThreadRunner) -> list[dict[str, Any]]:
        with self._working():
            if self._base.round is None:
                raise UsageError("There is nothing to resume: no call is pending.")
            deciding.check_decisions(self._base.round, decisions)
            return await self._advance(self._base.round, decisions, run_plain)

    def _read(self, response: Any, history: Iterable[Any] | None) -> tuple[VendorReply, str]:
        reply = protocols.read_response(response, self._base.config.tools)
        earlier = None if history is None else list(protocols.results_in(history))
        if earlier is not None and self._base.references:
            self._base.follow_labels(earlier)
        return reply, self._replies.key_of(reply, response, earlier)

    def _begin(self, reply: VendorReply, key: str) -> Round:
        self._replies.open, self.stop = OpenReply(key, reply), None
        return self._base.open(
            self._base.new_round(), with_own_ids(reply.calls, self.results.names), cut_off=reply.cut_off
        )

    async def _advance(
        self, round_: Round, decisions: Decisions, run_plain: bridge.ThreadRunner
    ) -> list[dict[str, Any]]:
        assert self._replies.open is not None
        reply, messages = self._replies.open.reply, None
        round_.listen(_ignore)
        try:
            await self._scheduler(round_, run_plain).run(decisions)
        finally:  # After an error too, so that running the reply again gives what has happened.
            messages = self._close_if_finished(round_)
        return [] if messages is None else _for_the_caller(reply, messages)

    def _scheduler(self, round_: Round, run_plain: bridge.ThreadRunner) -> Scheduler:
        checkpoint = self._base.config.checkpoint and partial(self._save, run_plain)
        return Scheduler(round_, Caller(run_plain, checkpoint=checkpoint))

    def _close_if_finished(self, round_: Round) -> list[Message] | None:
        if not round_.finished:
            return None
        self.stop = round_.ending if isinstance(round_.ending, Stop) else None
        messages = self._base.close(round_)
        self._replies.close(messages)
        return messages

    async def _save(self, run_plain: bridge.ThreadRunner) -> None:
        assert self._base.config.checkpoint is not None
        await self._base.prepare_checkpoint(run_plain)
        await call_back(
            self._base.config.checkpoint, run_plain, self._base.checkpoint_fields() | self._replies.fields()
        )

    # Steps for a framework that runs each call itself

    def name_calls(self, response: Any, *, history: Iterable[Any] | None = None) -> list[CallRecord]:
        """Name a reply's calls without running them, and return their records in order.

        Then `resolve` each call, run it, and give its outcome to `keep` or `fail`. For a reply that was named
        before, the records say which calls have `finished`. A new reply gives up what is left of the last.
        `response` and `history` are as for `run`.
        """
        reply, key = self._read(response, history)
        if (messages := self._replies.messages_for(key, reply)) is not None:
            return [CallRecord.from_messages(*pair) for pair in zip(reply.calls, messages, strict=True)]
        if self._base.round is not None and self._replies.open is not None and self._replies.open.key != key:
            self._base.round.abandon(outcomes.CANCELLED)
            self._close_if_finished(self._base.round)
        return list((self._base.round or self._begin(reply, key)).calls) if reply.calls else []

    def needs(self, call_id: str) -> list[CallRecord]:
        """The calls of the same reply that this one refers to. They have to finish before it is resolved."""
        try:
            round_, call = self._unfinished(call_id)
            references = marked_arguments(round_, call).references
            return Sources(round_, call, references).calls_needed() if references else []
        except CallError:  # `resolve` will report it.
            return []

    def resolve(self, call_id: str) -> dict[str, Any]:
        """A named call's arguments with the values of its references, for its approver and its tool.

        Raises `CallError`, with a message for the model, if a reference or an argument is at fault, or if
        a call that it needs has failed or has not run.
        """
        round_, call = self._unfinished(call_id)
        marked = marked_arguments(round_, call)
        if isinstance(marked.tool, BuiltIn) and marked.tool.calls_another:
            return WrittenItems(round_, call).resolved(values_here(round_, call, marked.references))
        if is_built_in(marked.tool):  # The others only read, and take the values when they run.
            return call.as_written().get_arguments()
        if not marked.references:
            return marked.arguments
        resolved = marked.filled(values_here(round_, call, marked.references))
        use_up(resolved, round_.results)
        return resolved.validate()[0]

    def keep(self, call_id: str, value: Any) -> Content:
        """Keep what a named call returned, and return what the model is to be shown."""
        round_, call = self._unfinished(call_id)
        tool = round_.tool_of(call)
        default = self._base.config.shown_whole if self._base.references else None
        round_.change(call, "starting")
        round_.start(call)
        round_.succeed(call, outcomes.returned(value, default if tool is None else round_.inline_limit(tool)))
        return self._shown(round_, call)

    def fail(self, call_id: str, error: BaseException | str) -> Content:
        """Note that a named call has no result, and return what the model is to be shown."""
        round_, call = self._unfinished(call_id)
        if isinstance(error, CallError | str):
            round_.fail(call, "invalid" if isinstance(error, CallError) else "skipped", str(error))
        else:
            round_.fail(call, "error", outcomes.describe(error), error)
        return self._shown(round_, call)

    def run_call(self, call_id: str) -> Content:
        """Run one named call here, such as one to a built-in tool, and return what the model is to be shown.

        The calls that it needs must have finished. It cannot pause, so it fails if it needs an approval that
        no `approve` function gives. Take no other step until it returns.
        """
        return bridge.run(self._run_call(call_id, bridge.in_caller))

    async def arun_call(self, call_id: str) -> Content:
        """`run_call` under `await`, with the same `call_id`."""
        return await self._run_call(call_id, bridge.in_worker)

    async def _run_call(self, call_id: str, run_plain: bridge.ThreadRunner) -> Content:
        round_, call = self._unfinished(call_id)
        try:
            await self._scheduler(round_, run_plain).run_one(call)
            while held := round_.pending_ids():
                deciding.decide(
                    round_, dict.fromkeys(held, Deny("It needs approval, and nobody can be asked."))
                )
                if not call.finished:
                    await self._scheduler(round_, run_plain).run_one(call)
            round_.skip([call], "Not run: a call that it needs has not run.")
        finally:
            self._close_if_finished(round_)
        return round_.message_of(call)["content"]  # type: ignore[no-any-return]

    def _unfinished(self, call_id: str) -> tuple[Round, CallRecord]:
        round_ = self._base.round
        if round_ is not None and call_id in round_.positions:
            call = round_.calls[round_.positions[call_id]]
            if call.status == "waiting":
                round_.listen(_ignore)
                return round_, call
        raise UsageError(f"No call with the id {call_id!r} waits to run. Give its reply to name_calls first.")

    def _shown(self, round_: Round, call: CallRecord) -> Content:
        content: Content = round_.message_of(call)["content"]
        self._close_if_finished(round_)
        return content


def _by_name(tools: Iterable[Any] | None, references: bool, expand_answers: bool = False) -> dict[str, Tool]:
    by_name = {tool.name: tool for tool in as_tools(tools)}
    need_references(by_name.values(), allowed=references, expand_answers=expand_answers)
    return by_name


def _ignore(event: object) -> None:
    """A workspace has no stream, so nobody takes its events."""


def _for_the_caller(reply: VendorReply, messages: list[Message]) -> list[dict[str, Any]]:
    return protocols.result_messages(reply, copy.deepcopy(messages))
