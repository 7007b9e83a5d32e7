"""The ways in which lisette, LangChain and Lexilux are used, against a server."""

import json

import pytest

from byref import (
    AsyncChat,
    Chat,
    FunctionTool,
    HumanMessage,
    Model,
    SystemMessage,
    ToolCallHelper,
    ToolChoice,
    ToolMessage,
    ToolResponse,
    create_conversation_history,
    execute_tool_calls,
    tool,
)
from support.chats import add, multiply, ref
from support.server import ModelServer, call

PIXEL = "data:image/png;base64,iVBORw0KGgo="


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running


def last_sent(server):
    return server.requests[-1]["messages"][-1]


def test_without_references_the_model_sees_the_bare_result(server):
    server.turns += [call("add", a=5, b=3), "It is 8."]
    chat = Chat(server.model(), tools=[add])
    reply = chat("5 + 3?")
    assert (reply.text, reply.finish_reason, reply.id, reply.usage.total_tokens) == (
        "It is 8.",
        "stop",
        "reply_1",
        30,
    )
    assert last_sent(server) == {"role": "tool", "tool_call_id": "call_1", "content": "8"}
    assert chat.tc_res is None
    assert [entry["function"]["name"] for entry in chat.hist[1]["tool_calls"]] == ["add"]
    assert "It is 8." in reply._repr_html_()


def test_a_name_alone_picks_the_provider(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key")
    server.turns += [call("add", a=5, b=3), "It is 8."]
    chat = Chat("claude-sonnet-4-5", tools=[add], tc_refs=True)
    assert chat("5 + 3?").text == "It is 8."
    assert chat.tc_res == {"call_1": 8}
    assert server.paths == ["/v1/messages"] * 2
    assert "tool_call_id: call_1" in json.dumps(last_sent(server))


@pytest.mark.parametrize("kind", [Chat, AsyncChat])
async def test_a_call_id_passes_a_result_on(server, kind):
    server.turns += [call("add", a=2, b=3), call("multiply", x=ref("call_1"), y=4), "20"]
    chat = kind(server.model(), tools=[add, multiply], tc_refs=True)
    reply = chat("Add, then multiply", max_steps=10)
    assert (await reply if kind is AsyncChat else reply).text == "20"
    assert chat.tc_res == {"call_1": 5, "call_2": 20}
    assert json.loads(chat.hist[3]["tool_calls"][0]["function"]["arguments"]) == {"x": "$`call_1`", "y": 4}


def test_a_missing_result_fails_the_call(server):
    server.turns += [call("multiply", x=ref("toolu_missing"), y=4), "Sorry."]
    chat = Chat(server.model(), tools=[multiply], tc_refs=True)
    chat("Go")
    assert "Tool result 'toolu_missing' not found!" in last_sent(server)["content"]
    assert chat.tc_res == {}


def test_text_and_blocks_pass_between_tools(server):
    def badge(name: str, age: int) -> str:
        return f"{name}/{age}"

    def frame(text: str) -> ToolResponse:
        return ToolResponse(
            [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": PIXEL}}]
        )

    def shout(blocks: list) -> str:
        return blocks[0]["text"].upper()

    server.turns += [call("badge", name="Ida", age=30), call("frame", text=ref("call_1"))]
    server.turns += [call("shout", blocks=ref("call_2")), "Done."]
    chat = Chat(server.model(), tools=[badge, frame, shout], tc_refs=True)
    chat("Go")
    blocks = [{"type": "text", "text": "Ida/30"}, {"type": "image_url", "image_url": {"url": PIXEL}}]
    assert list(chat.tc_res.values()) == ["Ida/30", blocks, "IDA/30"]
    assert blocks[1] in server.requests[2]["messages"][-1]["content"]


def test_bind_tools_and_a_loop_by_hand(server):
    server.turns += [call("multiply", x=847293, y=3821), "3237506553"]
    calculator, model = tool(multiply), server.model()
    with_tools = model.bind_tools([calculator])
    messages = [SystemMessage("Be exact."), HumanMessage("847293 times 3821?")]
    asked = with_tools.invoke(messages)
    messages.append(asked)
    for one in asked.tool_calls:
        messages.append(ToolMessage(content=calculator.invoke(one["args"]), tool_call_id=one["id"]))
    assert with_tools.invoke(messages).content == "3237506553"
    assert [m["role"] for m in server.requests[1]["messages"]] == ["system", "user", "assistant", "tool"]
    assert last_sent(server) == {"role": "tool", "tool_call_id": "call_1", "content": "3237506553"}
    assert model.tools == ()


TIDE = FunctionTool(
    name="tide",
    description="The tide at a port",
    parameters={"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]},
)
QUESTION = [{"role": "user", "content": "Tides?"}]


def tide(port: str, unit: str = "m") -> str:
    return f"{port}: 2 {unit}"


@pytest.mark.parametrize("streamed", [False, True])
def test_execute_tool_calls_and_go_on(server, streamed):
    server.turns += [[call("tide", port="Brest"), call("tide", port="Cork")], "Both are high.", "Low."]
    model = Model(base_url=server.url, api_key="k", model="any")
    if streamed:
        stream = model.stream(QUESTION, tools=[TIDE], parallel_tool_calls=True)
        calls = [one for chunk in stream if chunk.has_tool_calls for one in chunk.tool_calls]
        result = stream.result
        assert calls == result.tool_calls
    else:
        result = model(QUESTION, tools=[TIDE], parallel_tool_calls=True)
    assert result.has_tool_calls
    assert [(one.name, one.get_arguments()) for one in result.tool_calls][1] == ("tide", {"port": "Cork"})
    responses = execute_tool_calls(result, {"tide": tide})
    assert responses[0] == {"role": "tool", "tool_call_id": "call_1", "content": "Brest: 2 m"}
    history = create_conversation_history(QUESTION, result, responses)
    assert "".join(chunk.delta for chunk in model.stream(history, tools=[TIDE])) == "Both are high."
    history += [{"role": "assistant", "content": "Both are high."}, {"role": "user", "content": "And Hull?"}]
    assert model(history, tools=[TIDE]).text == "Low."
    assert (len(QUESTION), server.requests[0]["parallel_tool_calls"]) == (1, True)


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ("auto", "auto"),
        ("required", "required"),
        (ToolChoice(type="function", name="tide"), {"type": "function", "function": {"name": "tide"}}),
    ],
)
def test_tool_choice_and_strict(server, choice, sent):
    server.turns += [call("tide", port="Brest")]
    server.model()(QUESTION, tools=[TIDE.with_options(strict=True)], tool_choice=choice)
    assert server.requests[0]["tool_choice"] == sent
    assert server.requests[0]["tools"][0]["function"]["strict"] is True


def test_the_helper_does_one_round(server):
    server.turns += [call("tide", port="Brest"), "High."]
    model = server.model()
    helper = ToolCallHelper(functions={"tide": tide})
    result = model("Tides?", tools=[TIDE])
    final = helper.continue_conversation(chat=model, messages=QUESTION, tool_result=result, tools=[TIDE])
    assert (final.text, last_sent(server)["content"]) == ("High.", "Brest: 2 m")


def test_errors_in_a_loop_by_hand(server):
    ran = []

    def broken(port: str):
        ran.append(port)
        raise ValueError("No gauge")

    server.turns += [[call("tide", port="Brest"), call("wind")]]
    result = server.model()(QUESTION, tools=[TIDE])
    with pytest.raises(ValueError, match="Unknown function: wind"):
        execute_tool_calls(result, {"tide": broken})
    assert ran == []
    responses = execute_tool_calls(
        result, {"tide": broken, "wind": tool(lambda: ran.append(0), name="w", approve=True)}
    )
    assert responses[0]["content"] == "Error executing tide: No gauge"
    assert "needs approval" in responses[1]["content"]
    assert ran == ["Brest"]
