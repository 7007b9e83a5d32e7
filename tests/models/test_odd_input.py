"""One odd field, image or parameter name must not cost a whole reply, or every later request."""

import base64
import json

import jsonschema_rs
import pytest

from byref import Chat, FunctionTool, ProviderError, RequestError, ToolResponse, UsageError, Workspace
from support.city import PNG, now
from support.replies import RENDERERS
from support.server import Answer, Raw, call, sse

PICTURE = PNG + bytes(range(256))
ENCODED = base64.b64encode(PICTURE).decode()
SEARCH = {
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "openai-responses": {"type": "web_search"},
    "openai-chat": {"type": "browser_search"},
    "gemini": {"googleSearch": {}},
}


def image(url):
    return {"type": "image_url", "image_url": {"url": url}}


def showing(block):
    def chart() -> ToolResponse:
        return ToolResponse(["A chart", block])

    return chart


def last_request(server, protocol, block, where):
    server.turns += [call("chart"), "Done."]
    tools = [showing(block if where == "result" else "and no image")]
    Chat(server.model(protocol=protocol), tools=tools)(["Look", block] if where == "prompt" else "Look")
    return json.dumps(server.requests[-1])


@pytest.mark.parametrize("where", ["prompt", "result"])
@pytest.mark.parametrize(
    "url",
    [
        f"data:image/jpeg;base64,{ENCODED}",
        f"data:application/octet-stream;base64,{ENCODED.rstrip('=')}",
        f"data:IMAGE/PNG;name=a.png;base64,{base64.encodebytes(PICTURE).decode()}",
        f"data:;base64,{base64.urlsafe_b64encode(PICTURE).decode()}",
    ],
    ids=["another type", "no padding", "line breaks", "safe for URLs"],
)
def test_an_image_is_sent_as_what_its_bytes_are(server, protocol, url, where):
    body = last_request(server, protocol, image(url), where)
    assert "image/png" in body and "jpeg" not in body and f'{ENCODED}"' in body


@pytest.mark.parametrize("where", ["prompt", "result"])
@pytest.mark.parametrize("data", [b"<html>Not found", b"", b"RIFF\0\0\0\0WAVEfmt "])
def test_what_is_no_image_is_not_sent_as_one(server, protocol, data, where, caplog):
    body = last_request(
        server, protocol, image(f"data:image/png;base64,{base64.b64encode(data).decode()}"), where
    )
    assert "cannot be shown" in body and "base64" not in body and "inlineData" not in body
    assert "was not sent" in caplog.text


def test_a_tools_image_that_is_refused_does_not_end_the_chat(server, protocol):
    refused = Raw({"error": {"message": "image dimensions exceed the limit"}}, 400)
    server.turns += [call("chart"), refused, "No chart.", call("chart"), "A chart."]
    chat = Chat(server.model(protocol=protocol), tools=[showing(PICTURE)])
    assert (chat("Draw").text, chat("Again").text) == ("No chart.", "A chart.")
    assert [json.dumps(body).count(ENCODED) for body in server.requests] == [0, 1, 0, 0, 1]


def test_the_users_own_image_that_is_refused_is_an_error(server):
    server.turns.append(Raw({"error": {"message": "invalid image"}}, 400))
    with pytest.raises(RequestError, match="invalid image"):
        Chat(server.model())(["Look", PICTURE])


@pytest.mark.parametrize("odd", [[], "n/a", 1.5, {"a": [1]}], ids=repr)
@pytest.mark.parametrize("field", ["usage", "usageMetadata", "id", "model", "responseId", "prompt_tokens"])
def test_an_odd_field_beside_the_reply_costs_nothing_else(server, protocol, field, odd):
    def damaged(value):
        if isinstance(value, dict):
            return {key: odd if key == field else damaged(item) for key, item in value.items()}
        return value

    whole, events = RENDERERS[protocol](Answer("Hello there"))
    server.turns += [Raw(damaged(whole)), Raw(sse(*map(damaged, events)))]
    model = server.model(protocol=protocol)
    assert [model("Hi").text, model("Hi").text] == ["Hello there"] * 2


def test_an_odd_call_is_never_just_left_out(server):
    server.turns.append(Raw({"choices": [{"message": {"content": "Done.", "tool_calls": ["now"]}}]}))
    with pytest.raises(ProviderError, match="not a reply"):
        server.model()("Hi")


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"id": 7, "function": {"name": "now"}}]},
        {"function_call": {"name": "now", "arguments": "{}"}},
        {"function_call": {"name": "now"}, "tool_calls": [{"id": "a", "function": {"name": "now"}}]},
    ],
)
@pytest.mark.parametrize("key", ["message", "delta"])
def test_other_shapes_of_a_call(server, ask, message, key):
    server.turns.append(Raw(sse({"choices": [{key: message, "finish_reason": "stop"}]})))
    assert [each.name for each in ask(server.model(), "Hi").tool_calls] == ["now"]


def test_a_control_character_that_the_server_did_not_escape(server):
    server.turns.append(Raw('{"choices": [{"message": {"content": "a\tb\x1b"}}]}'))
    assert server.model()("Hi").text == "a\tb\x1b"


def test_a_parameter_name_that_anthropic_refuses_is_given_as_a_pattern(server):
    properties = {"$top": {"type": "integer"}, "filter[a]": {"type": "string"}, "plain": {"type": "string"}}
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    server.turns.append("Hello")
    server.model(protocol="anthropic")("Hi", tools=[FunctionTool("find", "", schema, strict=True)])
    sent = server.requests[0]["tools"][0]["input_schema"]
    assert list(sent["properties"]) == ["plain"]
    assert jsonschema_rs.is_valid(sent, {"$top": 1, "filter[a]": "b"})
    assert not any(jsonschema_rs.is_valid(sent, wrong) for wrong in ({"$top": "a"}, {"filtera": "b"}))


def test_a_providers_own_tool_is_sent_as_it_is(server, protocol):
    server.turns = lambda body: "Hello"
    model, search = server.model(protocol=protocol), SEARCH[protocol]
    model.bind_tools([search, now])("Hi")
    model("Hi", tools=[now, search])
    model.bind_tools([search])("Hi", tools=[now, search])
    Chat(model.bind_tools([search]), tools=[now])("Hi")
    assert [body["tools"][1:] for body in server.requests] == [[search]] * 4
    with pytest.raises(UsageError, match="bind_tools"):
        Workspace([search])
