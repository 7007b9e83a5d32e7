"""`byref.protocols` in loops on the vendors' own SDKs, against the scripted server."""

import json
import subprocess
import sys

import msgspec
import pytest

from byref import Reply, ToolCall, ToolMessage, ToolResponse, UsageError, tool
from byref.protocols import VendorReply, definitions, read_response, result_messages, results_in
from support.server import PROTOCOLS, Answer, call
from support.vendors import check_request

PNG = b"\x89PNG\r\n\x1a\n\xfb\xff\xfe"
PNG_AS_TEXT = ("iVBORw0KGgr7//4=", "iVBORw0KGgr7__4=")  # Gemini's SDK writes base64 for URLs


@tool(name="shop/total", strict=True)
def total(unit_prices: list[float], currency: str = "EUR") -> float:
    """Add prices."""
    return sum(unit_prices)


@tool
def count(limit: int = 3) -> int:
    return limit


TOOLS = [total, count]
NAMES = [each.name for each in TOOLS]
TOTAL_ON_THE_WIRE = definitions([total], "anthropic", references=False)[0]["name"]
CALLS = [call(TOTAL_ON_THE_WIRE, unit_prices=[1, 2]), call("count"), call("count", limit=1)]


class ChatSdk:
    def __init__(self, url):
        import openai

        self.client = openai.OpenAI(base_url=url, api_key="test", max_retries=0)
        self.history = [{"role": "user", "content": "Go"}]

    def ask(self, tools):
        """The response, and then each part of it that holds its calls."""
        response = self.client.chat.completions.create(model="m", messages=self.history, tools=tools)
        self.history.append(response.choices[0].message)
        return response, response.choices[0], response.choices[0].message


class ResponsesSdk(ChatSdk):
    def ask(self, tools):
        response = self.client.responses.create(model="m", input=self.history, tools=tools)
        self.history += response.output
        return response, response.output


class AnthropicSdk:
    def __init__(self, url):
        import anthropic

        self.client = anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key="test", max_retries=0)
        self.history = [{"role": "user", "content": "Go"}]

    def ask(self, tools):
        response = self.client.messages.create(model="m", max_tokens=9, messages=self.history, tools=tools)
        self.history.append({"role": "assistant", "content": response.content})
        return response, response.content, self.history[-1]


class GeminiSdk:
    def __init__(self, url):
        from google import genai

        self.client = genai.Client(api_key="test", vertexai=False, http_options={"base_url": url})
        self.history = [{"role": "user", "parts": [{"text": "Go"}]}]

    def ask(self, tools):
        response = self.client.models.generate_content(
            model="m", contents=self.history, config={"tools": tools}
        )
        self.history.append(response.candidates[0].content)
        return response, response.candidates[0], response.candidates[0].content


SDKS = dict(zip(PROTOCOLS, (ChatSdk, ResponsesSdk, AnthropicSdk, GeminiSdk), strict=True))


@pytest.fixture
def ask(server, protocol):
    """Has the SDK fetch this turn. `ask.history` is its list of messages."""
    sdk = SDKS[protocol](server.url)

    def ask(turn):
        server.turns.append(turn)
        return sdk.ask(definitions(TOOLS, protocol, references=True))

    ask.history = sdk.history
    yield ask
    sdk.client.close()


def as_data(value, **options):
    return json.loads(json.dumps(value, default=lambda model: model.model_dump(mode="json", **options)))


def test_a_round_trip_through_the_sdk(server, protocol, ask):
    reply = read_response(ask(CALLS)[0], NAMES)
    results = [
        ToolMessage(ToolResponse(["Three.", PNG]), "other_1", "shop/total"),
        ToolMessage("", "other_2", "count"),
        ToolMessage("It broke." + "!" * 500, "other_3", "count", status="error"),
    ]
    stored = msgspec.json.decode(msgspec.json.encode(reply), type=VendorReply)
    ask.history += result_messages(stored, results)
    assert not read_response(ask("Done.")[0], NAMES).calls

    check_request(protocol, server.requests[1])
    sent = json.dumps(server.requests[1])
    assert "byref" not in sent and "shop/total" not in sent and "other_" not in sent
    assert any(image in sent for image in PNG_AS_TEXT) and '"unit_prices": {' in sent
    assert {"anthropic": '"is_error": true', "gemini": '"error": "It broke'}.get(protocol, "It broke") in sent
    for history in (ask.history, as_data(ask.history), as_data(ask.history, by_alias=True)):
        ids, texts = zip(*results_in(history), strict=True)
        assert ids == ("call_1", "call_2", "call_3")
        assert (texts[0][:6], texts[1], texts[2]) == ("Three.", "(no output)", "It broke." + "!" * 291)


def test_every_form_of_a_response_gives_the_same_calls(protocol, ask):
    expected = [
        ToolCall("call_1", "shop/total", '{"unit_prices": [1, 2]}'),
        ToolCall("call_2", "count", "{}"),
        ToolCall("call_3", "count", '{"limit": 1}'),
    ]
    for part in ask(["Let me see.", *CALLS]):
        for form in (part, as_data(part), as_data(part, by_alias=True, exclude_none=True)):
            reply = read_response(form, NAMES)
            assert (reply.protocol, reply.calls, reply.cut_off) == (protocol, expected, False)


def test_an_answer_has_no_calls_and_no_results(ask):
    for part in ask("Hello."):
        assert result_messages(read_response(part, NAMES), []) == []


def test_calls_that_were_cut_off_have_a_problem(ask):
    reply = read_response(ask(Answer(calls=CALLS, finish="length"))[0], NAMES)
    assert reply.cut_off and ["max_tokens" in each.problem for each in reply.calls] == [True] * 3


def test_a_refusal_has_no_calls(ask):
    assert not read_response(ask(Answer(calls=CALLS, finish="refusal"))[0], NAMES).calls


def test_repeated_ids_become_distinct_and_are_answered_as_they_came(ask):
    response = ask([{**each, "id": "same"} for each in CALLS])[0]
    reply = read_response(response, NAMES)
    assert len({each.id for each in reply.calls}) == 3 and reply == read_response(response, NAMES)
    messages = result_messages(reply, [ToolMessage("1", each.id) for each in reply.calls])
    assert list(results_in(messages)) == [("same", "1")] * 3


def test_definitions_are_those_that_a_model_sends(server, protocol):
    server.turns.append("Hi")
    server.model(protocol=protocol)("Hi", tools=TOOLS)
    given = definitions(TOOLS, protocol, references=False)
    assert given == server.requests[0]["tools"]
    given[0].clear()
    assert definitions(TOOLS, protocol, references=False) == server.requests[0]["tools"]
    assert definitions([], protocol, references=True) == []


def test_an_enforced_schema_admits_references(protocol):
    def is_widened(each):
        described = each.with_options(description=each.describe(references=True))
        return definitions([each], protocol, references=True) != definitions(
            [described], protocol, references=False
        )

    assert is_widened(total)
    assert is_widened(count) == (protocol in ("openai-chat", "gemini"))


def test_an_unknown_protocol():
    with pytest.raises(UsageError, match="openai-chat, openai-responses"):
        definitions(TOOLS, "openai", references=True)


CHAT_MESSAGE = {"role": "assistant", "tool_calls": [ToolCall("a", "count").to_dict()]}
ITEM = {"type": "function_call", "call_id": "a", "name": "count", "arguments": ""}
ANTHROPIC_MESSAGE = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "tool_use", "name": "count"}],
}
CONTENT = {"role": "model", "parts": [{"functionCall": {"name": "count"}}] * 2}


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": CHAT_MESSAGE, "finish_reason": None}]},
        {"choices": [{"message": CHAT_MESSAGE, "finish_reason": "error"}]},
        CHAT_MESSAGE | {"refusal": "No."},
        *(
            {"output": [ITEM], "status": status}
            for status in ("in_progress", "queued", "failed", "cancelled")
        ),
        [ITEM | {"status": "in_progress"}],
        [ITEM, {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}],
        ANTHROPIC_MESSAGE,
        ANTHROPIC_MESSAGE | {"stop_reason": "schema_enforcement_failed"},
        {"candidates": [{"content": CONTENT}]},
        {"candidates": [{"content": CONTENT, "finishReason": "MALFORMED_FUNCTION_CALL"}]},
        {"role": "model", "parts": [{"functionCall": {"name": "count", "willContinue": True}}]},
        {"promptFeedback": {"blockReason": "SAFETY"}},
        Reply(tool_calls=[ToolCall("a", "count")], finish_reason="refusal"),
    ],
)
def test_a_failed_or_unfinished_response_has_no_calls(response):
    assert read_response(response, NAMES).calls == []


def test_calls_without_ids():
    def read(**fields):
        return read_response({"candidates": [{"content": CONTENT, "finishReason": "STOP"}], **fields}, NAMES)

    assert [each.id for each in read().calls] == ["", ""]
    assert read(responseId="x") == read(response_id="x")
    assert len({each.id for id in "xy" for each in read(responseId=id).calls}) == 4
    (message,) = result_messages(read(responseId="x"), [ToolMessage("1", "a")] * 2)
    assert message["parts"] == [{"functionResponse": {"name": "count", "response": {"output": "1"}}}] * 2


@pytest.mark.parametrize(("model", "messages"), [("gemini-3.8-flash", 1), ("gemini-2.5-pro", 2), (None, 2)])
def test_images_follow_unless_the_model_is_known_to_take_them_in_results(model, messages):
    response = {"candidates": [{"content": CONTENT, "finishReason": "STOP"}], "modelVersion": model}
    results = [ToolMessage(ToolResponse(PNG), "a")] * 2
    assert len(result_messages(read_response(response, NAMES), results)) == messages


def test_results_for_a_byref_reply_stay_as_they_are():
    reply = read_response(Reply(tool_calls=[ToolCall("a", "shop/total", problem="No.")]), NAMES)
    assert (reply.protocol, reply.calls) == ("openai-chat", [ToolCall("a", "shop/total", problem="No.")])
    result = ToolMessage(ToolResponse(PNG), "a", status="error")
    assert result_messages(reply, [result]) == [result]


@pytest.mark.parametrize(
    "response",
    [
        None,
        "Hello",
        {},
        {"error": {"message": "Busy"}},
        {"role": "user", "content": "Hi"},
        [{"role": "user", "content": "Hi"}, CHAT_MESSAGE],
        [ITEM, {"type": "function_call_output", "call_id": "a", "output": "1"}],
        {"choices": [{"delta": CHAT_MESSAGE, "finish_reason": "tool_calls"}]},
        {"choices": 3},
        {"choices": {"a": 1}},
        {"role": "assistant", "tool_calls": [{"name": "count", "args": {}}]},
    ],
)
def test_what_is_no_response_is_refused(response):
    with pytest.raises(UsageError, match="Give a byref Reply"):
        read_response(response, NAMES)


def test_unknown_items_of_a_history_are_skipped():
    part = {"function_response": {"name": "count", "response": {"result": "1"}}}
    unknown = [None, 7, "Hi", Reply(), ("user", "Hi"), {"role": "user", "content": ["x"]}, {"parts": 3}, ITEM]
    assert list(results_in([*unknown, part, [part], *unknown])) == [("", "1")] * 2


def test_no_sdk_is_imported():
    code = "import byref.protocols, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"openai", "anthropic", "google", "pydantic", "aiohttp"}
