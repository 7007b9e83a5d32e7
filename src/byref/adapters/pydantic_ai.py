"""byref inside a pydantic-ai agent: `Agent(..., capabilities=[ByReference()])`."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar, Unpack

from pydantic_ai import (
    AbstractToolset,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    ModelMessage,
    ModelResponse,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolFailed,
    ToolReturn,
    ToolReturnPart,
    ToolsetTool,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import SkipToolExecution, ToolFailedError, ToolRetryError
from pydantic_ai.messages import is_multi_modal_content
from pydantic_core import SchemaValidator, ValidationError, core_schema

from byref import bridge
from byref.adapters.conversation import CHANGED, AgentConversation, GivenResult
from byref.adapters.conversations import (
    HELD,
    NO_REFERENCES_IN_ANSWERS,
    STAMP,
    AdapterOptions,
    Conversations,
    LastReply,
    refers_to_results,
    with_references,
)
from byref.errors import CallError
from byref.messages import ToolCall
from byref.protocols.fields import arguments_text
from byref.refs.marking import may_hold_references
from byref.schemas.walking import Schema
from byref.tools.checked_elsewhere import FrameworkSignature
from byref.tools.tool import Tool
from byref.workspace.hooks import Deny

__all__ = ["ByReference"]

T = TypeVar("T")
Arguments = dict[str, Any]

_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())  # The workspace validates for its own tools.
_FAILURES = (ValidationError, ModelRetry, ToolFailed, ToolRetryError, ToolFailedError)


class ByReference(AbstractCapability[Any]):
    """A capability that gives an agent previews, references, `compute` and `call_each`.

    pydantic-ai still runs every call, with its own context, validation and approval.

    Args:
        reachable: The names of the tools that `call_each` may call.
        read_only: The names of tools without effects. `compute` may call them too, and they run side by side.
        compute: With False, the model gets neither `compute` nor `call_each`. Default: True.
        inline_limit: A result of more characters than this is shown as a preview. Default: 8,000.
        max_items: The most items of one `call_each`. Default: 1,000.
        max_conversations: The most conversations whose results stay in memory. Default: 1,000.
        max_result_bytes: The most memory for the results of all conversations. Default: 2 GB.
        result_store: A mapping of names to bytes that keeps the results for other processes.
    """

    def __init__(self, **options: Unpack[AdapterOptions]) -> None:
        self._conversations = Conversations("ByReference", **options)
        self._stand_ins: dict[str, _ToolStandIn] = {}
        self._start_run()

    def _start_run(self) -> None:
        self._tools: list[Tool] = []  # of this step
        self._conversation: AgentConversation | None = None  # of the latest reply, once a call has asked
        self._unvalidated: dict[str, tuple[Arguments, Arguments]] = {}  # see `wrap_tool_validate`
        self._built_in_arguments: dict[str, Arguments] = {}  # as the other capabilities were given them
        self._inner: set[str] = set()  # the ids of calls that this object has handed to the framework

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        other = copy.copy(self)
        other._start_run()
        return other

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        """Every other capability is to see resolved arguments, and whole results."""
        return CapabilityOrdering(position="outermost")

    def get_instructions(self) -> str:
        return self._conversations.instructions

    # Tools

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _OfferedTools(toolset, self._offer, self._run_built_in)

    def _offer(
        self, owner: AbstractToolset[Any], tools: dict[str, ToolsetTool[Any]]
    ) -> dict[str, ToolsetTool[Any]]:
        offered, self._tools = {}, []
        for name, tool in tools.items():
            stand_in = self._stand_in(name, tool)
            self._tools.append(stand_in.tool)
            offered[name] = tool
            if tool.tool_def.tool_kind is None:  # The framework prescribes the schemas of the others.
                changes = {"description": stand_in.description, "parameters_json_schema": stand_in.parameters}
                offered[name] = _changed(tool, tool_def=_changed(tool.tool_def, **changes))
        for own in self._conversations.built_in_tools(self._tools):
            offered[own.name] = ToolsetTool(
                toolset=owner, tool_def=self._definition(own), max_retries=1, args_validator=_ANY_OBJECT
            )
        return offered

    def _stand_in(self, name: str, tool: ToolsetTool[Any]) -> "_ToolStandIn":
        given = tool.tool_def
        source = given.description, given.parameters_json_schema, given.return_schema, tool.args_validator
        known = self._stand_ins.get(name)
        if known is None or known.source != source:
            signature = FrameworkSignature(
                name, given.parameters_json_schema, tool.args_validator.validate_python
            )
            made = self._conversations.stand_in(name, given.description, signature)
            made.output_schema = given.return_schema
            known = self._stand_ins[name] = _ToolStandIn(source, made, *with_references(made))
        return known

    def _definition(self, own: Tool) -> ToolDefinition:
        known = self._stand_ins.get(own.name)
        if known is None or known.tool is not own:
            known = self._stand_ins[own.name] = _ToolStandIn((), own, *with_references(own))
        return ToolDefinition(
            name=own.name,
            description=known.description,
            parameters_json_schema=known.parameters,
            strict=False,
            sequential=True,
        )

    # Replies

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        if not (calls := response.tool_calls):
            return response
        self._conversation = None
        stamp = await self._blocking(
            partial(self._begin, ctx, [m for m in ctx.messages if m is not response], calls)
        )
        return _changed(response, metadata={**(response.metadata or {}), STAMP: stamp})

    def _begin(self, ctx: RunContext[Any], messages: list[ModelMessage], calls: list[ToolCallPart]) -> Any:
        stamp = self._conversations.begin(self._last_reply(ctx, messages), _written(calls), self._tools)
        self._conversations.note_stamp(_alias(ctx, calls), stamp)
        return stamp

    def _last_reply(self, ctx: RunContext[Any], messages: Sequence[ModelMessage]) -> LastReply | None:
        for at in reversed(range(len(messages))):
            if isinstance(reply := messages[at], ModelResponse) and (calls := reply.tool_calls):
                metadata = reply.metadata = reply.metadata or {}
                if STAMP not in metadata and (stamp := self._conversations.noted_stamp(_alias(ctx, calls))):
                    metadata[STAMP] = stamp
                before = partial(_results_in, messages, 0, at)
                return LastReply(metadata, partial(_written, calls), before, _results_in(messages, at, None))
        return None

    async def _conversation_of(self, ctx: RunContext[Any], call: ToolCallPart) -> AgentConversation | None:
        """None for a call that the model did not make."""

        def find() -> AgentConversation | None:
            last = self._last_reply(ctx, ctx.messages)
            return None if last is None else self._conversations.find(last, self._tools)

        if call.tool_call_id in self._inner:
            return None
        found = self._conversation = self._conversation or await self._blocking(find)
        return found if found and call.tool_call_id in found else None

    async def _blocking(self, step: Callable[[], T]) -> T:
        return await bridge.in_worker_if(self._conversations.store is not None, step)

    # Calls

    async def wrap_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        conversation, call_id = await self._conversation_of(ctx, call), call.tool_call_id
        if conversation is None:
            return await handler(args)
        try:
            if not (conversation.has_references(call_id) or conversation.is_built_in(call_id)):
                return await handler(args)
            given = _parsed(call, args)
            is_held = tool_def.defer and not ctx.tool_call_approved
            outcome = conversation.outcome(call_id)
            if is_held and outcome:  # There is nothing left to approve.
                raise ToolFailed(f"{outcome[0]}\nThis call had finished before, and was not made again.")
            if is_held or not (outcome or conversation.unfinished_sources(call_id)):
                return await handler(await conversation.off_the_loop(conversation.resolve, call_id, given))
        except CallError as error:
            raise ToolFailed(await conversation.off_the_loop(conversation.fail, call_id, error)) from None
        except _FAILURES as error:
            await conversation.off_the_loop(conversation.fail, call_id, str(error))
            raise
        # The framework validates all calls of a reply before it runs one. This one has to wait for others,
        # so it is validated when its turn comes, and this dict is filled then.
        validated: Arguments = {}
        self._unvalidated[call_id] = given, validated
        return validated

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any, handler: Any
    ) -> Any:
        conversation, call_id = await self._conversation_of(ctx, call), call.tool_call_id
        if conversation is None:
            return await handler(args)
        with conversation.turn_of(call_id) as wait:
            await wait.sleep()
            unvalidated = self._unvalidated.pop(call_id, None)
            if outcome := conversation.outcome(call_id):
                return conversation.answers.get(call_id) or _shown(*outcome)
            try:
                if unvalidated is not None:
                    args = await self._validate_late(ctx, conversation, call, *unvalidated)
                if conversation.is_built_in(call_id):
                    self._built_in_arguments[call_id] = dict(args)
                result = await handler(args)
            except SkipToolExecution as skipped:
                result = skipped.result
            except _FAILURES as error:
                await conversation.off_the_loop(conversation.fail, call_id, str(error))
                raise
            if not conversation.outcome(call_id):
                result = conversation.answers[call_id] = await _kept(conversation, call_id, tool_def, result)
        self._conversations.count_size(conversation)
        return result

    async def _validate_late(
        self,
        ctx: RunContext[Any],
        conversation: AgentConversation,
        call: ToolCallPart,
        given: Arguments,
        validated: Arguments,
    ) -> Arguments:
        assert ctx.tool_manager is not None
        call_id = call.tool_call_id
        try:
            resolved = await conversation.off_the_loop(conversation.resolve, call_id, given)
        except CallError as error:
            raise ToolFailed(await conversation.off_the_loop(conversation.fail, call_id, error)) from None
        self._inner.add(call_id)
        try:
            checked = await ctx.tool_manager.validate_tool_call(
                dataclasses.replace(call, args=resolved),
                approved=ctx.tool_call_approved,
                metadata=ctx.tool_call_metadata,
                wrap_validation_errors=False,
            )
        finally:
            self._inner.discard(call_id)
        validated.update(checked.validated_args or {})
        if checked.deferral is not None:
            raise checked.deferral
        return dict(validated)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> None:
        """Answers none, but shows the values of references to whoever will."""
        for calls in (requests.approvals, requests.calls):
            for at, call in enumerate(calls):
                if may_hold_references(arguments_text(call.args)) and call.tool_call_id not in self._inner:
                    calls[at] = dataclasses.replace(call, args=requests.validated_args[call.tool_call_id])

    async def before_output_validate(self, ctx: RunContext[Any], *, output_context: Any, output: Any) -> Any:
        """To the model a typed answer is a call like any other, so it may put references there."""
        if not ctx.partial_output and output_context.tool_call and refers_to_results(arguments_text(output)):
            raise ModelRetry(NO_REFERENCES_IN_ANSWERS)
        return output

    # Built-in calls

    async def _run_built_in(self, ctx: RunContext[Any], args: Arguments) -> str:
        call_id = ctx.tool_call_id or ""
        conversation = await self._conversation_of(ctx, ToolCallPart(ctx.tool_name or "", {}, call_id))
        if conversation is None:
            raise ToolFailed(f"{ctx.tool_name} can only be called directly.")
        if args != self._built_in_arguments.pop(call_id):
            raise ToolFailed(CHANGED)
        return _shown(*await conversation.run_built_in(call_id, partial(self._run_child, ctx)))

    async def _run_child(self, ctx: RunContext[Any], name: str, call_id: str, arguments: Arguments) -> Any:
        assert ctx.tool_manager is not None
        if ctx.usage_limits is not None:
            ctx.usage_limits.check_before_tool_call(_changed(ctx.usage, tool_calls=ctx.usage.tool_calls + 2))
        self._inner.add(call_id)
        try:
            call = ToolCallPart(name, arguments, call_id)
            result = await ctx.tool_manager.handle_call(call, wrap_validation_errors=False)
        except (ApprovalRequired, CallDeferred):
            return Deny(HELD)
        finally:
            self._inner.discard(call_id)
        if isinstance(result, ToolDenied):
            return Deny(result.message)
        return result.return_value if isinstance(result, ToolReturn) else result


class _ToolStandIn(NamedTuple):
    source: tuple[Any, ...]  # what it was made of
    tool: Tool
    description: str
    parameters: Schema


@dataclasses.dataclass
class _OfferedTools(WrapperToolset[Any]):
    """The agent's tools with the shapes of their results, and the built-in ones."""

    offer: Callable[[AbstractToolset[Any], dict[str, ToolsetTool[Any]]], dict[str, ToolsetTool[Any]]]
    run_built_in: Callable[[RunContext[Any], Arguments], Any]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return self.offer(self, await self.wrapped.get_tools(ctx))

    async def call_tool(
        self, name: str, tool_args: Arguments, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.args_validator is _ANY_OBJECT:
            return await self.run_built_in(ctx, tool_args)
        return await self.wrapped.call_tool(name, tool_args, ctx, tool)


async def _kept(conversation: AgentConversation, call_id: str, tool_def: ToolDefinition, result: Any) -> Any:
    """Keep a tool's result, and return what the framework is to show in its place."""
    value = result.return_value if isinstance(result, ToolReturn) else result
    if isinstance(value, ToolDenied):
        await conversation.off_the_loop(conversation.fail, call_id, value.message)
        return result
    shown = await conversation.off_the_loop(conversation.keep, call_id, value)
    parts: Iterable[Any] = value if isinstance(value, list) else [value]
    if tool_def.tool_kind is not None or any(map(is_multi_modal_content, parts)):
        return result  # The framework reads the one, and the model has to see the other.
    return _changed(result, return_value=shown) if isinstance(result, ToolReturn) else shown


def _shown(content: str, failed: bool) -> str:
    if failed:
        raise ToolFailed(content)
    return content


def _changed(original: T, **fields: Any) -> T:
    """As `dataclasses.replace`, which is several times slower."""
    other = object.__new__(type(original))
    other.__dict__.update(original.__dict__, **fields)
    return other


def _parsed(call: ToolCallPart, args: str | Arguments) -> Arguments:
    return ToolCall(call.tool_call_id, call.tool_name, arguments_text(args)).get_arguments()


def _written(calls: list[ToolCallPart]) -> list[ToolCall]:
    return [ToolCall(call.tool_call_id, call.tool_name, arguments_text(call.args)) for call in calls]


def _alias(ctx: RunContext[Any], calls: list[ToolCallPart]) -> str:
    return repr((ctx.conversation_id or ctx.run_id, [call.tool_call_id for call in calls]))


def _results_in(messages: Sequence[ModelMessage], start: int, end: int | None) -> list[GivenResult]:
    return [
        GivenResult(part.tool_call_id, part.content, part.outcome != "success")
        for message in messages[start:end]
        for part in message.parts
        if isinstance(part, ToolReturnPart)
    ]
