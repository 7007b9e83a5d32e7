"""Ollama's own API: against the scripted server, and against Ollama itself."""

import base64
import json

import pytest

from byref import Chat, ContextOverflowError, Model, ProviderError
from support.city import PNG, weather
from support.llama import example, ollama_server
from support.needs import program
from support.server import Answer, Raw, call

TOO_LONG = Raw({"error": "the input length exceeds the context length"}, 400)


def contexts(server):
    return [body["options"].get("num_ctx") for body in server.requests]


def test_a_conversation_in_ollamas_shapes(server, ask):
    thinks = {
        "thinking": "Hm.",
        "tool_calls": [{"function": {"name": "weather", "arguments": {"city": "Å"}}}],
    }
    server.turns += [Raw({"message": thinks, "done": True}), "It rains."]
    model = server.model(provider="ollama", max_tokens=9, seed=1, reasoning_effort="none")
    question = ("user", ["Look", PNG])
    reply = ask(model, [question], tools=[weather])
    (made,) = reply.tool_calls
    answer = ask(model, [question, reply, {"role": "tool", "tool_call_id": made.id, "content": "rain"}])
    assert (reply.reasoning, answer.text, answer.usage.total_tokens) == ("Hm.", "It rains.", 15)
    body = server.requests[1]
    assert body["messages"] == [
        {"role": "user", "content": "Look", "images": [base64.b64encode(PNG).decode()]},
        {
            "role": "assistant",
            "content": "",
            **thinks,
            "tool_calls": [thinks["tool_calls"][0] | {"id": made.id}],
        },
        {"role": "tool", "content": "rain", "tool_call_id": made.id, "tool_name": "weather"},
    ]
    assert (server.paths[1], body["think"], body["truncate"], body["shift"]) == ("/api/chat", *[False] * 3)
    assert body["options"] == {"num_ctx": 8192, "num_predict": 9, "seed": 1}


def test_the_context_grows_with_the_prompt_and_does_not_shrink(server):
    server.turns = lambda body: "Hello"
    for prompt in ["Look", PNG + bytes(500_000)], "word " * 10_000, "Hi":
        server.model(provider="ollama")([("user", prompt)])
    assert contexts(server) == [8192, 32_768, 32_768]


def test_a_prompt_with_more_tokens_than_expected_gets_a_larger_context(server, ask):
    server.turns = lambda body: "Hello" if body["options"]["num_ctx"] > 30_000 else TOO_LONG
    assert ask(server.model(provider="ollama"), "1" * 30_000).text == "Hello"
    assert contexts(server) == [16_384, 32_768]


def test_a_prompt_that_the_model_cannot_take_leaves_later_contexts_small(server):
    server.turns += [TOO_LONG] * 3 + ["Hello"]
    model = server.model(provider="ollama")
    with pytest.raises(ContextOverflowError):
        model("1" * 30_000)
    model("Hi")
    assert contexts(server) == [16_384, 32_768, 65_536, 8192]


@pytest.mark.parametrize("size", [2048, None])
def test_the_users_own_size_stands(server, size):
    server.turns.append(TOO_LONG)
    with pytest.raises(ContextOverflowError):
        server.model(provider="ollama", extra_body={"options": {"num_ctx": size}})("1" * 30_000)
    assert contexts(server) == [size]


def test_a_chosen_protocol_is_spoken(server):
    server.turns.append("Hello")
    server.model(provider="ollama", protocol="openai-chat")("Hi")
    assert server.paths == ["/v1/chat/completions"]


def test_no_call_runs_from_a_reply_that_is_cut_off_or_broken(server, ask):
    line = json.dumps({"message": {"tool_calls": [{"function": {"name": "now"}}]}}) + "\n"
    server.turns += [
        Answer("", [call("now")], "length"),
        Raw(line),
        Raw([line[:9], line[9:], '{"error": "No."}']),
    ]
    model = server.model(provider="ollama")
    assert "cut off" in ask(model, "Hi").tool_calls[0].problem
    for words in "ended before", r"No\.":
        with pytest.raises(ProviderError, match=words):
            ask(model, "Hi")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with ollama_server(program("ollama"), tmp_path_factory.mktemp("ollama")) as url:
        options = {"temperature": 0, "max_tokens": 60, "extra_body": {"options": {"num_thread": 1}}}
        yield Model("small", base_url=url, provider="ollama", **options)


@pytest.mark.real_model
@pytest.mark.parametrize("streamed", [False, True])
def test_a_real_call_runs_and_the_model_reads_its_result(live, streamed):
    def door_code(city: str) -> str:
        return {"Oslo": "4711"}[city]

    chat = Chat(live, tools=[door_code], hist=[*example("Rome", "1250"), *example("Lima", "9083")])
    question = "What is the door code in Oslo?"
    _ = list(chat.stream(question, max_steps=1)) if streamed else chat(question, max_steps=1)
    assert "4711" in chat.hist[-1]["content"], chat.hist[8:]


@pytest.mark.real_model
def test_ollama_reads_a_long_prompt_whole_or_refuses_it(live):
    assert live("word " * 400, max_tokens=1).usage.input_tokens > 400
    with pytest.raises(ContextOverflowError):
        live("word " * 1100)
