"""The two middleware that join a LangChain agent to its conversations' workspaces."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
from langchain_core.messages import AIMessage, SystemMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from byref import bridge
from byref.adapters.conversation import CHANGED, AgentConversation
from byref.adapters.conversations import (
    HELD,
    NO_REFERENCES_IN_ANSWERS,
    STAMP,
    Conversations,
    refers_to_results,
)
from byref.adapters.langchain.approvers import Approvers
from byref.adapters.langchain.history import WITHHELD, calls_of, last_reply
from byref.adapters.langchain.tools import AgentTools, built_in_runner, returned_values, value_of
from byref.errors import CallError
from byref.workspace.hooks import Deny

# LangGraph starts a reply's calls in their order, so one that is so late will not come in this step.
PATIENCE = 5.0  # seconds

Outcome = ToolMessage | Command[Any]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[Outcome]]


class ByrefRequests(AgentMiddleware[Any, Any]):
    """Tells the model of references and of the built-in tools, and names the calls of its reply."""

    def __init__(self, conversations: Conversations, tools: AgentTools) -> None:
        self._conversations, self._tools = conversations, tools

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> ModelResponse[Any]:
        return self._named(request, handler(self._told(request)))

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> ModelResponse[Any]:
        response = await handler(self._told(request))
        may_block = self._conversations.store is not None
        return await bridge.in_worker_if(may_block, partial(self._named, request, response))

    def _told(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        known = {tool.name: self._tools.of(tool) for tool in request.tools if isinstance(tool, BaseTool)}
        tools = [known[tool.name].offered if isinstance(tool, BaseTool) else tool for tool in request.tools]
        tools += self._tools.built_in(self._tools.stand_ins())
        system, note = request.system_message, self._conversations.instructions
        if system is None:
            system = SystemMessage(note)
        elif isinstance(system.content, str):
            system = system.model_copy(update={"content": f"{system.content}\n\n{note}"})
        else:
            system = system.model_copy(update={"content": [*system.content, {"type": "text", "text": note}]})
        return request.override(tools=tools, system_message=system)

    def _named(self, request: ModelRequest[Any], response: ModelResponse[Any]) -> ModelResponse[Any]:
        reply, *results = response.result
        if not isinstance(reply, AIMessage) or not reply.tool_calls:
            return response
        calls, last = calls_of(reply), last_reply(request.state["messages"])
        stamp = self._conversations.begin(last, calls, self._tools.stand_ins(), len(reply.invalid_tool_calls))
        metadata = reply.response_metadata | {STAMP: stamp}
        offered = {tool.name for tool in request.tools if isinstance(tool, BaseTool)}
        if withheld := self._conversations.reachable - offered:
            metadata[WITHHELD] = sorted(withheld)
        reply = reply.model_copy(update={"response_metadata": metadata})
        answer = response.structured_response
        for call in calls:  # To the model a typed answer is a call like any other.
            is_answer = any(getattr(result, "tool_call_id", None) == call.id for result in results)
            if answer is not None and is_answer and refers_to_results(call.arguments):
                refusal = ToolMessage(
                    NO_REFERENCES_IN_ANSWERS, tool_call_id=call.id, name=call.name, status="error"
                )
                return ModelResponse([reply, refusal])
        return ModelResponse([reply, *results], answer)


class ByrefCalls(AgentMiddleware[Any, Any]):
    """Resolves each call before other middleware sees it, and keeps its result."""

    def __init__(self, conversations: Conversations, tools: AgentTools, approvers: Approvers) -> None:
        self._conversations, self._tools, self._approvers = conversations, tools, approvers

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Outcome]
    ) -> Outcome:
        conversation = self._conversation_of(request)
        if conversation is None:
            return handler(request)
        with conversation.turn_of(_id_of(request), PATIENCE) as wait:
            wait.block()
            ready = self._ready(conversation, request)
            if not isinstance(ready, ToolCallRequest):
                return ready
            with self._running(conversation, ready, partial(self._in_thread, handler)) as values:
                outcome = handler(ready)
            return self._kept(conversation, ready, outcome, values)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Outcome:
        may_block = self._conversations.store is not None
        conversation = await bridge.in_worker_if(may_block, partial(self._conversation_of, request))
        if conversation is None:
            return await handler(request)
        with conversation.turn_of(_id_of(request), PATIENCE) as wait:
            await wait.sleep()
            ready = await conversation.off_the_loop(partial(self._ready, conversation, request))
            if not isinstance(ready, ToolCallRequest):
                return ready
            with self._running(conversation, ready, handler) as values:
                outcome = await handler(ready)
            return await conversation.off_the_loop(partial(self._kept, conversation, ready, outcome), values)

    def _in_thread(
        self, handler: Callable[[ToolCallRequest], Outcome], request: ToolCallRequest
    ) -> Awaitable[Outcome]:
        side_by_side = request.tool_call["name"] in self._conversations.read_only
        return (bridge.in_worker if side_by_side else bridge.in_caller)(handler, request)

    def _conversation_of(self, request: ToolCallRequest) -> AgentConversation | None:
        """None for a call that the model did not make."""
        last = last_reply(request.state["messages"])
        conversation = last and self._conversations.find(last, self._tools.stand_ins())
        return conversation if conversation and _id_of(request) in conversation else None

    def _ready(self, conversation: AgentConversation, request: ToolCallRequest) -> ToolCallRequest | Outcome:
        """The request with resolved arguments, or the outcome of a call that is not to run."""
        call, call_id = request.tool_call, _id_of(request)
        if outcome := conversation.outcome(call_id):
            return conversation.answers.get(call_id) or _message(request, *outcome)
        try:
            arguments = conversation.resolve(call_id, call["args"])
        except CallError as error:
            return _message(request, conversation.fail(call_id, error), failed=True)
        tool = request.tool and self._tools.of(request.tool).running
        if conversation.is_built_in(call_id):
            tool = self._tools.for_langchain(conversation.space.tools[call["name"]])
        return dataclasses.replace(request, tool_call={**call, "args": arguments}, tool=tool)

    @contextlib.contextmanager
    def _running(
        self, conversation: AgentConversation, request: ToolCallRequest, handler: AsyncHandler
    ) -> Iterator[list[Any]]:
        async def run_built_in(arguments: dict[str, Any]) -> tuple[str, bool]:
            if arguments != request.tool_call["args"]:
                return CHANGED, True
            return await conversation.run_built_in(
                _id_of(request), partial(self._run_child, request, handler)
            )

        values: list[Any] = []
        tokens = returned_values.set(values), built_in_runner.set(run_built_in)
        try:
            yield values
        finally:
            returned_values.reset(tokens[0])
            built_in_runner.reset(tokens[1])

    def _kept(
        self, conversation: AgentConversation, request: ToolCallRequest, outcome: Outcome, values: list[Any]
    ) -> Outcome:
        call_id = _id_of(request)
        message = _message_in(outcome, call_id)
        if message is None or conversation.outcome(call_id):
            return outcome
        if message.status == "error":
            conversation.fail(call_id, message.text)
        else:
            value, note = value_of(message, values)
            shown = conversation.keep(call_id, value)
            is_the_answer = request.tool is not None and request.tool.return_direct
            has_media = value is message.content and any(isinstance(block, dict) for block in value)
            if outcome is message and not is_the_answer and not has_media:
                outcome = message.model_copy(update={"content": f"{shown}\n{note}" if note else shown})
        conversation.answers[call_id] = outcome
        self._conversations.count_size(conversation)
        return outcome

    async def _run_child(
        self,
        parent: ToolCallRequest,
        handler: AsyncHandler,
        name: str,
        call_id: str,
        arguments: dict[str, Any],
    ) -> Any:
        last = last_reply(parent.state["messages"])
        # A tool that a middleware adds may differ by user, so it is left to that middleware to supply.
        tool = next((tool for tool in parent.runtime.tools if tool.name == name), None)
        if last is None or name in last.metadata.get(WITHHELD, ()):
            return Deny("That tool is not available now.")
        request = ToolCallRequest(
            {"name": name, "args": arguments, "id": call_id, "type": "tool_call"},
            tool and self._tools.of(tool).running,
            parent.state,
            dataclasses.replace(parent.runtime, tool_call_id=call_id),
        )
        if self._approvers.would_hold(request):
            return Deny(HELD)
        values: list[Any] = []
        token = returned_values.set(values)
        try:
            outcome = await handler(request)
        except GraphInterrupt:
            return Deny(HELD)
        finally:
            returned_values.reset(token)
        if not isinstance(outcome, ToolMessage):
            raise CallError(
                "It ran, but its change to the agent's state was dropped. Call this tool directly."
            )
        if outcome.status == "error":
            raise CallError(outcome.text)
        return value_of(outcome, values)[0]


def _id_of(request: ToolCallRequest) -> str:
    return request.tool_call["id"] or ""


def _message(request: ToolCallRequest, content: str, failed: bool) -> ToolMessage:
    status = "error" if failed else "success"
    return ToolMessage(content, tool_call_id=_id_of(request), name=request.tool_call["name"], status=status)


def _message_in(outcome: Any, call_id: str) -> ToolMessage | None:
    """A tool may also return commands, one of which holds its message."""
    if isinstance(outcome, ToolMessage):
        return outcome if outcome.tool_call_id == call_id else None
    if isinstance(outcome, Command) and isinstance(outcome.update, dict):
        outcome = outcome.update.get("messages")
    parts = outcome if isinstance(outcome, list) else ()
    return next(filter(None, (_message_in(part, call_id) for part in parts)), None)
