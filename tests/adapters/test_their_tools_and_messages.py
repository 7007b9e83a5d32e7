"""Other packages' tools and messages inside byref."""

import json
from typing import Annotated

import agents
import pydantic_ai
import pytest
from langchain.tools import InjectedState, ToolRuntime
from langchain_core import messages as lc, tools as lc_tools
from langgraph.types import Command
from pydantic import BaseModel

from byref import Chat, File, UsageError, Workspace, tool
from support.chats import ref
from support.server import ModelServer, call

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Order(BaseModel):
    amount: int


def orders(count: int) -> list[Order]:
    """List orders."""
    return [Order(amount=n) for n in range(count)]


async def total(orders: list[Order]) -> int:
    """Add them up."""
    return sum(order.amount for order in orders)


@pytest.mark.parametrize("theirs", [lc_tools.tool, pydantic_ai.Tool, agents.function_tool])
def test_their_tools_pass_results_by_reference(theirs):
    calls = [call("orders", count="3000"), call("total", orders=ref("r1")), call("orders", count="many")]
    with ModelServer([calls, "ok"]) as server:
        chat = Chat(server.model(), tools=[theirs(orders), theirs(total)], tc_refs=True)
        chat("Go.")
    assert chat.results["r2"] == sum(range(3000))
    assert "count: Input should be a valid integer" in chat.hist[-2]["content"]
    assert (
        server.requests[0]["tools"][0]["function"]["description"] == "List orders.\nReturns [{amount: int}]"
    )
    assert tool(theirs(orders), name="other", read_only=True).invoke({"count": 1}) == [Order(amount=0)]


async def never(context, arguments, call_id):
    return False


@pytest.mark.parametrize(
    "held",
    [
        pydantic_ai.Tool(orders, requires_approval=True),
        agents.function_tool(orders, needs_approval=True),
        agents.function_tool(orders, needs_approval=never),
    ],
)
def test_what_needs_approval_there_needs_it_here(held):
    with ModelServer([call("orders", count=1)]) as server:
        chat = Chat(server.model(), tools=[held])
        chat("Go.")
    assert [pending.arguments for pending in chat.pending] == [{"count": 1}]


def test_langchains_other_kinds_of_tool_and_its_handled_errors():
    def fail(n):
        raise lc_tools.ToolException("No luck.")

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = [
        lc_tools.Tool("shout", str.upper, "Shout."),
        lc_tools.StructuredTool(
            name="fail", description="", args_schema=schema, func=fail, handle_tool_error=True
        ),
    ]
    calls = [call("shout", tool_input="a"), call("fail", n=1), call("shout", tool_input=ref("r2"))]
    with ModelServer([calls, "ok"]) as server:
        chat = Chat(server.model(), tools=tools, tc_refs=True)
        chat("Go.")
    assert (dict(chat.results), "No luck" in chat.hist[-3]["content"]) == ({"r1": "A"}, True)


def with_runtime(runtime: ToolRuntime) -> str:
    """Do."""


def with_state(state: Annotated[dict, InjectedState("messages")]) -> str:
    """Do."""


def with_call_id(id: Annotated[str, lc_tools.InjectedToolCallId]) -> str:
    """Do."""


def with_command() -> Command:
    """Do."""


def with_run_context(ctx: pydantic_ai.RunContext[str]) -> str: ...


def with_wrapper(ctx: agents.RunContextWrapper[str]) -> str: ...


@pytest.mark.parametrize(
    ("needy", "cause"),
    [
        (lc_tools.tool(with_runtime), "'runtime' is injected"),
        (lc_tools.tool(with_state), "'state' is injected"),
        (lc_tools.tool(with_call_id), "'id' is injected"),
        (lc_tools.tool(with_command), "returns a Command"),
        (pydantic_ai.Tool(with_run_context), "takes a RunContext"),
        (pydantic_ai.Tool(orders, prepare=lambda ctx, definition: None), "its prepare"),
        (agents.function_tool(with_wrapper), "takes a context"),
        (agents.function_tool(orders, is_enabled=False), "is_enabled"),
        (
            agents.function_tool(orders, tool_input_guardrails=[agents.tool_input_guardrail(print)]),
            "guardrails",
        ),
        (agents.Agent("helper").as_tool("helper", "Help."), "openai-agents"),
    ],
)
def test_a_tool_that_needs_its_framework_is_refused_by_name(needy, cause):
    with pytest.raises(UsageError, match=f"Tool {needy.name} can run only inside.*{cause}"):
        Workspace([needy])


def from_langchain():
    calls = [{"id": id_, "name": "add", "args": {"a": 1}} for id_ in "ab"]
    return [
        lc.HumanMessage(["Go.", {"type": "image", "base64": PNG, "mime_type": "image/png"}]),
        lc.AIMessage(
            [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Sure."}], tool_calls=calls
        ),
        *(lc.ToolMessage("2", tool_call_id=id_) for id_ in "ab"),
    ]


def from_openai_chat():
    from openai.types.chat import ChatCompletionMessage

    calls = [
        {"id": id_, "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}} for id_ in "ab"
    ]
    return [
        EXPECTED_QUESTION,
        ChatCompletionMessage(role="assistant", content="Sure.", tool_calls=calls, annotations=[]),
        *({"role": "tool", "tool_call_id": id_, "content": "2"} for id_ in "ab"),
    ]


def from_openai_responses():
    from openai.types import responses as types

    image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    text = {"type": "output_text", "text": "Sure.", "annotations": []}
    return [
        {"role": "user", "content": [{"type": "input_text", "text": "Go."}, image]},
        types.ResponseReasoningItem(id="rs", summary=[], type="reasoning"),
        types.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        ),
        *(
            types.ResponseFunctionToolCall(
                type="function_call", call_id=id_, name="add", arguments='{"a": 1}'
            )
            for id_ in "ab"
        ),
        *({"type": "function_call_output", "call_id": id_, "output": "2"} for id_ in "ab"),
    ]


def from_anthropic():
    from anthropic import types

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    uses = [types.ToolUseBlock(type="tool_use", id=id_, name="add", input={"a": 1}) for id_ in "ab"]
    thought = types.ThinkingBlock(type="thinking", thinking="Hm.", signature="s")
    return [
        {"role": "user", "content": [{"type": "text", "text": "Go."}, image]},
        {"role": "assistant", "content": [thought, types.TextBlock(type="text", text="Sure."), *uses]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id_, "content": "2"} for id_ in "ab"],
        },
    ]


def from_gemini():
    import base64

    from google.genai.types import Content, Part

    image = Part.from_bytes(data=base64.b64decode(PNG), mime_type="image/png")
    use = Part.from_function_call(name="add", args={"a": 1})
    return [
        Content(role="user", parts=[Part(text="Go."), image]),
        Content(role="model", parts=[Part(text="Hm.", thought=True), Part(text="Sure."), use, use]),
        {"role": "user", "parts": [{"functionResponse": {"name": "add", "response": {"output": 2}}}] * 2},
    ]


EXPECTED_QUESTION = {
    "role": "user",
    "content": [
        {"type": "text", "text": "Go."},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
    ],
}


@pytest.mark.parametrize(
    "theirs", [from_langchain, from_openai_chat, from_openai_responses, from_anthropic, from_gemini]
)
def test_their_messages_are_a_history(theirs):
    with ModelServer(["ok"] * 4) as server:
        server.model().invoke(theirs())
        Chat(server.model(), hist=theirs())()
        chat = Chat(server.model())
        chat.hist.extend(theirs())
        chat()
        Chat(server.model())(theirs()[0])
    *whole, prompted = (request["messages"] for request in server.requests)
    assert whole[0] == whole[1] == whole[2]
    question, reply, *results = whole[0]
    assert [question] == prompted == [EXPECTED_QUESTION]
    assert reply["content"] == "Sure."
    assert [json.loads(one["function"]["arguments"]) for one in reply["tool_calls"]] == [{"a": 1}] * 2
    assert results == [
        {"role": "tool", "tool_call_id": one["id"], "content": "2"} for one in reply["tool_calls"]
    ]
    assert results[0] != results[1]


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (
            lc.HumanMessage([{"type": "video", "base64": "AA==", "mime_type": "video/mp4"}]),
            "and audio, not 'video'",
        ),
        ({"role": "user", "content": [{"type": "tool_result"}]}, "damaged"),
        ({"role": "user", "parts": [{"functionResponse": {"name": "add", "response": {}}}]}, "damaged"),
    ],
)
def test_a_message_that_byref_cannot_hold_is_named(message, cause):
    with pytest.raises(UsageError, match=cause):
        Chat("m", hist=[message])


@pytest.mark.parametrize(
    "message",
    [
        lc.HumanMessage([{"type": "file", "base64": "JVBERi0x", "mime_type": "application/pdf"}]),
        {"role": "user", "content": [{"type": "document", "source": {"type": "base64", "data": "JVBERi0x"}}]},
        {
            "role": "user",
            "content": [{"type": "input_file", "file_data": "data:application/pdf;base64,JVBERi0x"}],
        },
        {"role": "user", "parts": [{"inlineData": {"data": "JVBERi0x", "mimeType": "application/pdf"}}]},
    ],
)
def test_their_documents_are_files(message):
    assert Chat("m", hist=[message]).hist == [{"role": "user", "content": [File(b"%PDF-1").to_block()]}]
