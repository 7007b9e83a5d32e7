"""Replies as servers really send them: odd, cut off, broken or endless."""

import itertools
import json
import random
import threading

import pytest

from byref import AsyncChat, Chat, ModelError, ProviderError, RateLimitError, ReplyError, tool
from support.city import now, weather
from support.replies import RENDERERS, to_answer
from support.server import Answer, Raw, call, sse

OSLO = call("weather", city="Oslo")


def events_of(protocol, turn):
    return RENDERERS[protocol](to_answer(turn, (f"call_{n}" for n in itertools.count())))[1]


def fragments(*entries, finish="tool_calls"):
    events = [{"choices": [{"delta": {"tool_calls": [entry]}}]} for entry in entries]
    return Raw(sse(*events, {"choices": [{"delta": {}, "finish_reason": finish}]}, "[DONE]"))


def piece(arguments, name=None, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def cities(reply):
    return [each.get_arguments()["city"] for each in reply.tool_calls]


def test_text_calls_and_usage(server, protocol, ask):
    server.turns.append(["Let me look.", OSLO, call("now")])
    reply = ask(server.model(protocol=protocol), "Hi", tools=[weather, now])
    assert (reply.text, reply.finish_reason, reply.id) == ("Let me look.", "tool_calls", "reply_1")
    assert [(c.name, c["args"]) for c in reply.tool_calls] == [("weather", {"city": "Oslo"}), ("now", {})]
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.requests) == (10, 5, 1)


def test_blank_arguments_are_no_arguments(server, protocol, ask):
    server.turns.append({"name": "now", "arguments": ""})
    assert ask(server.model(protocol=protocol), "Hi").tool_calls[0].get_arguments() == {}


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_broken_json_fails_its_call_alone_and_goes_back_as_valid_json(server, protocol):
    server.turns += [[{"name": "weather", "arguments": '{"city": "Oslo"'}, call("now")], "Done."]
    chat = Chat(server.model(protocol=protocol), tools=[weather, now])
    list(chat.stream("Hi"))
    broken, fine = (m["content"] for m in chat.hist if m["role"] == "tool")
    assert "not valid JSON" in broken and "column 16" in broken
    assert fine == "noon"
    assert "INVALID_JSON" in json.dumps(server.requests[1])


def test_an_unknown_tool_is_told_to_the_model(server, protocol):
    server.turns += [call("wether of!", city="Oslo"), "Sorry."]
    assert Chat(server.model(protocol=protocol), tools=[weather])("Hi").text == "Sorry."
    assert '"name": "wether of!"' not in json.dumps(server.requests[1])


def test_calls_of_a_reply_cut_at_the_token_limit_never_run(server, protocol, ask):
    ran = []

    def save(path: str, text: str = "") -> None:
        ran.append(path)

    server.turns = lambda body: Answer("", [call("save", path="a")], finish="length")
    model = server.model(protocol=protocol)
    reply = ask(model, "Hi", tools=[save])
    assert reply.finish_reason == "length"
    assert "max_tokens" in reply.tool_calls[0].problem
    assert Chat(model, tools=[save])("Hi").finish_reason == "length"
    assert not ran and len(server.requests) < 8
    assert "max_tokens)" in json.dumps(server.requests[2])


def test_a_call_cut_before_its_arguments_is_streamed_with_its_problem(server):
    server.turns.append(Answer("", [{"name": "now", "arguments": ""}], finish="length"))
    (chunk,) = server.model(protocol="anthropic").stream("Hi")
    assert "max_tokens" in chunk.tool_calls[0].problem


def test_a_refusal_carries_no_calls(server, protocol, ask):
    server.turns.append(Answer("No.", [OSLO], finish="refusal"))
    reply = ask(server.model(protocol=protocol), "Hi")
    assert (reply.finish_reason, reply.tool_calls) == ("refusal", [])


def test_refusal_text_is_the_text(server, ask):
    server.turns.append(Raw({"choices": [{"message": {"refusal": "I cannot."}, "finish_reason": "stop"}]}))
    reply = ask(server.model(), "Hi")
    assert (reply.text, reply.finish_reason) == ("I cannot.", "refusal")


@pytest.mark.parametrize("cut", [False, True])
def test_a_stream_that_ends_anywhere_early_is_an_error(server, protocol, cut):
    events = events_of(protocol, ["Moving it.", call("move", src="a", overwrite=False)])
    after_ending = {"openai-chat": 2, "anthropic": 1}.get(protocol, 0)
    data = sse(*events[: len(events) - after_ending]).encode()[:-3]
    model = server.model(protocol=protocol)
    for end in [0, len(data), *random.Random(1).sample(range(len(data)), 25)]:
        server.turns.append(Raw(data[:end], cut=cut))
        with pytest.raises(ProviderError) as caught:
            model("Hi")
        assert caught.value.retryable


async def chat_in_each_form(model, tools):
    """The reply or the error of a chat that is sync, async, and each of those streamed."""

    async def outcome(kind, streamed):
        chat = kind(model, tools=tools)
        if not streamed:
            return await chat("Go") if kind is AsyncChat else chat("Go")
        stream = chat.stream("Go")
        _ = [event async for event in stream] if kind is AsyncChat else list(stream)
        return stream.result

    outcomes = []
    for kind, streamed in itertools.product((Chat, AsyncChat), (False, True)):
        try:
            outcomes.append(await outcome(kind, streamed))
        except ModelError as error:
            outcomes.append(error)
    return outcomes


@pytest.mark.parametrize("trailer", [[], ["[DONE]"], [{"type": "message_stop"}]], ids=str)
async def test_a_chat_runs_nothing_of_a_cut_stream_whatever_a_gateway_adds(server, protocol, trailer):
    moved = []

    def move(src: str = "everything") -> None:
        moved.append(src)

    events = events_of(protocol, [call("move", src="a b"), call("move", src="c d")])
    ends = range(1, len(events) - {"openai-chat": 2, "anthropic": 1}.get(protocol, 0))
    if protocol == "openai-chat" and trailer == [
        "[DONE]"
    ]:  # whole calls and no reason are a reply of Ollama's
        ends = [end for end in ends if not json.dumps(events[end - 1]).count('\\"}')]
    for end in ends:
        server.turns = lambda body, end=end: Raw(sse(*events[:end], *trailer))
        outcomes = await chat_in_each_form(server.model(protocol=protocol), [move])
        assert [(type(each), each.retryable) for each in outcomes] == [(ProviderError, True)] * 4
    assert not moved


@pytest.mark.parametrize("finish", ["length", "refusal"])
async def test_a_chat_runs_nothing_of_a_reply_that_is_vetoed_at_its_end(server, protocol, finish):
    moved = []

    def move(src: str) -> None:
        moved.append(src)

    server.turns = lambda body: Answer(calls=[call("move", src="a"), call("move", src="b")], finish=finish)
    outcomes = await chat_in_each_form(server.model(protocol=protocol), [move])
    assert ([each.finish_reason for each in outcomes], moved) == ([finish] * 4, [])


@pytest.mark.parametrize(
    ("reason", "meaning"),
    [
        ("eos_token", "tool_calls"),
        ("function_call", "tool_calls"),
        ("MAX_TOKENS", "length"),
        ("model_context_window_exceeded", "length"),
        ("content_filter: PROHIBITED_CONTENT", "refusal"),
        ("refusal", "refusal"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", ReplyError),
        ("network_error", ProviderError),
    ],
)
def test_finish_reasons_that_a_gateway_passes_on(server, ask, reason, meaning):
    server.turns.append(fragments(piece("{}", "now", index=0), finish=reason))
    if isinstance(meaning, str):
        assert ask(server.model(), "Hi").finish_reason == meaning
    else:
        with pytest.raises(meaning, match=reason):
            ask(server.model(), "Hi")


def test_a_lost_trailer_loses_no_reply(server):
    server.turns.append(Raw(sse(*events_of("openai-chat", "Hello")[:-2]), cut=True))
    assert server.model()("Hi").text == "Hello"


def test_a_server_that_never_ends_a_finished_stream(server, protocol):
    server.turns.append(Raw([sse(*events_of(protocol, "Hello")), threading.Event()]))
    assert server.model(protocol=protocol, timeout=0.5)("Hi").text == "Hello"


def test_a_whole_answer_to_a_stream_request_and_the_reverse(server, protocol, ask):
    whole, events = RENDERERS[protocol](to_answer(["Well.", OSLO], iter("a")))
    server.turns += [Raw(whole), Raw(sse(*events))]
    for _ in range(2):
        reply = ask(server.model(protocol=protocol), "Hi")
        assert (reply.text, cities(reply)) == ("Well.", ["Oslo"])


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_framing_and_splits_change_nothing(server, protocol, line_end):
    text, city = "a\u2028b\x85 data: [DONE]\n\n東京", "東京🌧"
    body = sse(*events_of(protocol, [text, call("weather", city=city)]))
    body = "\ufeff: hello\n\n" + body.replace("\n\ndata: {", "\n\n: ping\n\nevent: x\ndata:{")
    data, cuts = body.replace("\n", line_end).encode(), random.Random(2)
    for size in (1, cuts.randint(2, 50), len(data)):
        server.turns.append(Raw([data[at : at + size] for at in range(0, len(data), size)]))
        stream = server.model(protocol=protocol).stream("Hi")
        assert "".join(chunk.delta for chunk in stream) == text
        assert cities(stream.result) == [city]


def test_an_event_over_several_data_lines(server):
    server.turns.append(
        Raw('data: {"choices": [{"delta":\ndata: {"content": "Hi"}, "finish_reason": "stop"}]}\n\n')
    )
    assert server.model()("Hi").text == "Hi"


def test_an_emoji_split_across_two_events(server, ask):
    halves = [json.dumps({"choices": [{"delta": {"content": half}}]}) for half in ("a\ud83c", "\udf27b")]
    server.turns.append(Raw(sse(*halves, "[DONE]")))
    assert ask(server.model(), "Hi").text == "a🌧b"


A, B = '{"city":"A"}', '{"city":"B"}'
ODD_STREAMS = {
    "no index": [piece('{"city":', "weather", id="a"), piece('"A"}'), piece(B, "weather", id="b")],
    "no index or id": [piece('{"city":', "weather"), piece('"A"}'), piece(B, "weather")],
    "all index 0": [piece(A, "weather", id="a", index=0), piece(B, "weather", id="b", index=0)],
    "index 0, no id": [piece(A, "weather", index=0), piece(B, "weather", index=0)],
    "one id": [piece(A, "weather", id="a", index=0), piece(B, "weather", id="a", index=1)],
    "from index 5": [piece(A, "weather", id="a", index=5), piece(B, "weather", id="b", index=6)],
    "objects": [piece({"city": "A"}, "weather", id="a", index=0), piece({"city": "B"}, "weather", index=1)],
    "blank ids": [
        piece("", "weather", id="a", index=0),
        piece(A, "", id="", index=0),
        piece(B, "weather", id="", index=1),
    ],
    "repeated head": [piece(text, "weather", id="a", index=0) for text in ('{"city":', '"A"}')]
    + [piece(B, "weather", id="b", index=1)],
    "a new id in each piece": [
        piece('{"city":', "weather", id="a", index=0),
        piece('"A"}', id="x", index=0),
        piece(B, "weather", id="b", index=1),
    ],
    "interleaved": [
        piece("", "weather", id="a", index=0),
        piece('{"city":', "weather", id="b", index=1),
        piece(A, index=0),
        piece('"B"}', index=1),
    ],
}


@pytest.mark.parametrize("shape", ODD_STREAMS)
@pytest.mark.parametrize("finish", ["tool_calls", "stop", None])
def test_odd_fragments_make_the_right_calls(server, ask, shape, finish):
    server.turns.append(fragments(*ODD_STREAMS[shape], finish=finish))
    reply = ask(server.model(), "Hi")
    assert (cities(reply), reply.finish_reason) == (["A", "B"], "tool_calls")
    assert len({each.id for each in reply.tool_calls} - {""}) == 2


@pytest.mark.parametrize("item_id", [None, "call_0", "changing"])
def test_responses_events_without_index_or_ids(server, ask, item_id):
    events = events_of("openai-responses", ["Well then.", OSLO, call("weather", city="Rome")])
    for number, event in enumerate(events):
        event.pop("output_index", None)
        event.get("item", {}).pop("id", None)
        if "delta" in event and "arguments" in event["type"] and (item_id != "call_0" or number < 8):
            event["item_id"] = f"id_{number}" if item_id == "changing" else item_id
    server.turns.append(Raw(sse(*events)))
    reply = ask(server.model(protocol="openai-responses"), "Hi")
    assert (reply.text, cities(reply)) == ("Well then.", ["Oslo", "Rome"])


def test_a_call_that_goes_on_after_it_was_passed_on_does_not_run(server):
    server.turns.append(
        fragments(piece("{}", "weather", index=0), piece(B, "weather", index=1), piece(A, index=0))
    )
    stream = server.model().stream("Hi")
    list(stream)
    assert [bool(each.problem) for each in stream.result.tool_calls] == [True, False]


def test_a_call_is_streamed_before_the_reply_ends(server, protocol):
    events, gate = events_of(protocol, [OSLO, call("weather", city="Bergen by the sea")]), threading.Event()
    held = next(at for at, event in enumerate(events) if "Bergen" in json.dumps(event))
    server.turns.append(Raw([sse(*events[:held]), gate, sse(*events[held:])]))
    stream = server.model(protocol=protocol, timeout=10).stream("Hi")
    assert next(stream).tool_calls[0]["args"] == {"city": "Oslo"}
    gate.set()
    assert [chunk.tool_calls[0]["args"] for chunk in stream] == [{"city": "Bergen by the sea"}]


@pytest.mark.parametrize("city", ["Oslo", "a {b} c"])
def test_a_read_only_call_starts_before_anything_follows_it(server, protocol, city):
    started = threading.Event()

    @tool(read_only=True)
    def look(city: str) -> str:
        started.set()
        return city

    events = events_of(protocol, call("look", city=city))
    held = len(events) - {"openai-chat": 3, "anthropic": 2}.get(protocol, 1)
    paced = [each for event in events[:held] for each in (sse(event), 0.002)]
    server.turns += [Raw([*paced, started, sse(*events[held:])]), "Done."]
    chat = Chat(server.model(protocol=protocol, timeout=5), tools=[look])
    assert (chat("Hi").text, chat.hist[2]["content"]) == ("Done.", city)


def test_ids_are_made_unique_across_replies(server, protocol, ask):
    server.turns = lambda body: [{**OSLO, "id": "same"}, {**call("now"), "id": "same"}, {**OSLO, "id": ""}]
    model = server.model(protocol=protocol)
    first = ask(model, "Hi")
    second = ask(model, ["Hi", first])
    assert first.tool_calls[0].id == "same"
    assert len({each.id for each in first.tool_calls + second.tool_calls} - {""}) == 6


@pytest.mark.parametrize(("choice", "blocked"), [("weather", [False, True]), ("none", [True, True])])
def test_a_call_against_the_tool_choice_is_marked(server, protocol, ask, choice, blocked):
    server.turns.append([OSLO, call("now")])
    reply = ask(server.model(protocol=protocol), "Hi", tools=[weather, now], tool_choice=choice)
    assert [bool(each.problem) for each in reply.tool_calls] == blocked


TAGGED = '<tool_call>{"name":"weather","arguments":{"city":"Oslo"}}</tool_call>'


def test_a_call_written_as_text_runs_only_on_request(server, caplog):
    server.turns += [TAGGED, "Prose can quote <tool_call>, too.", TAGGED, TAGGED.replace("weather", "rm")]
    model = server.model()
    assert not model("Hi", tools=[weather]).tool_calls
    assert not model("Hi", tools=[weather]).tool_calls
    assert caplog.text.count("--tool-call-parser") == 1
    assert cities(model("Hi", tools=[weather], text_calls=True)) == ["Oslo"]
    assert not model("Hi", tools=[weather], text_calls=True).tool_calls


@pytest.mark.parametrize(
    "attempt", ['{"name": "weather", "arguments": {"town": "Oslo"}}', "It is sunny.", ""]
)
@pytest.mark.parametrize("in_stream", [False, True])
def test_groq_refusing_a_call_is_the_models_mistake(server, attempt, in_stream):
    body = {"error": {"code": "tool_use_failed", "message": "no city", "failed_generation": attempt}}
    server.turns += [Raw(sse(body)) if in_stream else Raw(body, 400), OSLO, "Rain."]
    chat = Chat(server.model(), tools=[weather])
    assert chat("Hi").text == "Rain."
    assert "no city" in server.requests[1]["messages"][-1]["content"]


def test_no_call_runs_of_a_reply_that_groq_refused_midway(server):
    error = {"error": {"code": "tool_use_failed", "message": "no city", "failed_generation": "oops"}}
    server.turns.append(Raw(sse(*events_of("openai-chat", call("now"))[:3], error)))
    assert [bool(each.problem) for each in server.model()("Hi").tool_calls] == [True, True]


STREAM_ERRORS = [
    ("openai-chat", sse({"error": {"message": "Busy", "code": 503}}), ProviderError),
    (
        "openai-chat",
        sse({"choices": [{"finish_reason": "error", "error": {"message": "Busy"}}]}),
        ProviderError,
    ),
    ("openai-chat", sse({"object": "error", "message": "Busy", "code": 429}), RateLimitError),
    (
        "openai-responses",
        sse({"type": "error", "code": "rate_limit_exceeded", "message": "Busy"}),
        RateLimitError,
    ),
    (
        "openai-responses",
        sse({"type": "response.failed", "response": {"error": {"message": "Busy"}}}),
        ProviderError,
    ),
    (
        "anthropic",
        sse({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}),
        ProviderError,
    ),
    ("gemini", sse({"error": {"code": 429, "message": "Busy"}}), RateLimitError),
    ("gemini", json.dumps({"error": {"code": 503, "message": "Busy"}}, indent=2), ProviderError),
]


@pytest.mark.parametrize(("protocol", "ending", "kind"), STREAM_ERRORS)
def test_an_error_in_a_stream_is_retried_only_before_output(server, protocol, ending, kind, monkeypatch):
    monkeypatch.setattr("byref.models.remote.FIRST_RETRY_WAIT", 0)
    events = events_of(protocol, "Hello there")
    first_text = next(at for at, event in enumerate(events) if "Hello" in json.dumps(event))
    model = server.model(protocol=protocol, max_retries=1)

    server.turns += [Raw([sse(*events[:first_text]), ending]), "Fine."]
    assert [chunk.delta for chunk in model.stream("Hi")] == ["Fine."]

    server.turns += [Raw([sse(*events[: first_text + 1]), 0.05, ending]), "Never sent."]
    with pytest.raises(kind, match="Busy") as caught:
        list(model.stream("Hi"))
    assert type(caught.value) is kind and caught.value.retryable
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("protocol", "body", "cause"),
    [
        ("gemini", {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED_FUNCTION_CALL"),
        ("gemini", {"candidates": [{"finishReason": "A_NEW_REASON"}]}, "A_NEW_REASON"),
        ("anthropic", {"content": [], "stop_reason": "schema_enforcement_failed"}, "strict schema"),
    ],
)
def test_an_aborted_turn_is_retried_and_then_raised(server, protocol, body, cause, monkeypatch):
    monkeypatch.setattr("byref.models.remote.FIRST_RETRY_WAIT", 0)
    server.turns = lambda _: Raw(body)
    chat = Chat(server.model(protocol=protocol, max_retries=2))
    with pytest.raises(ReplyError, match=cause):
        chat("Hi")
    assert len(server.requests) == 3
    assert all(message["role"] != "assistant" for message in chat.hist)


@pytest.mark.parametrize(
    "body", ["", "hello", "{}", "[1]", '{"choices": 3, "content": 3}', "data: {nope}\n\n", b"\xff\xfe"]
)
def test_a_body_that_is_no_reply(server, protocol, body):
    server.turns.append(Raw(body))
    with pytest.raises(ProviderError, match=r"127\.0\.0\.1.*not a reply"):
        server.model(protocol=protocol)("Hi")


def test_no_mutation_of_a_reply_escapes_as_a_foreign_exception(server, protocol):
    from byref import ModelError

    choose = random.Random(3)

    def mutated(value):
        if choose.random() < 0.04:
            return choose.choice([None, 7, "x", [], {}, [7], {"text": 7}, True])
        if isinstance(value, dict):
            return {key: mutated(item) for key, item in value.items()}
        return [mutated(item) for item in value] if isinstance(value, list) else value

    whole, events = RENDERERS[protocol](to_answer(["Well then.", OSLO], iter("a")))
    model = server.model(protocol=protocol)
    for _ in range(150):
        server.turns += [Raw(json.dumps(mutated(whole))), Raw(sse(*map(mutated, events)))]
        for _ in range(2):
            try:
                reply = model("Hi")
            except ModelError:
                continue
            texts = [reply.text, *(text for c in reply.tool_calls for text in (c.id, c.name, c.arguments))]
            assert all(isinstance(text, str) for text in texts)


def test_a_stalled_stream_times_out(server, protocol):
    server.turns.append(Raw([sse(*events_of(protocol, "Hello there")[:1]), threading.Event()]))
    with pytest.raises(ProviderError, match=r"nothing came for 0\.2 s"):
        list(server.model(protocol=protocol, timeout=0.2).stream("Hi"))


def test_a_slow_stream_that_keeps_going_outlasts_the_timeout(server):
    events = events_of("openai-chat", "a b c d e f g h i j")
    server.turns.append(Raw([part for event in events for part in (sse(event), 0.1)]))
    assert server.model(timeout=1)("Hi").text == "a b c d e f g h i j"


def test_endless_keep_alives_time_out(server):
    server.turns.append(Raw(itertools.cycle([": ping\n\n", 0.01])))
    with pytest.raises(ProviderError, match="timed out"):
        server.model(timeout=0.15)("Hi")


def test_a_flood_of_comments_meets_the_size_limit(server):
    server.turns.append(Raw(itertools.repeat(f": {'x' * 5000}\n\n" * 100)))
    with pytest.raises(ReplyError, match="does not end"):
        server.model()("Hi")


def test_an_endless_stream_of_text_meets_the_size_limit(server, protocol):
    events = events_of(protocol, "x" * 500_000)
    first_text = next(at for at, event in enumerate(events) if "xxx" in json.dumps(event))
    server.turns.append(
        Raw(itertools.chain([sse(*events[:first_text])], itertools.repeat(sse(events[first_text]))))
    )
    with pytest.raises(ReplyError, match="limit of 32,000,000"):
        server.model(protocol=protocol)("Hi")


@pytest.mark.parametrize("start", ["data: ", '{"a": "'])
def test_an_endless_line_meets_the_size_limit(server, start):
    server.turns.append(Raw(itertools.chain([start], itertools.repeat("x" * 500_000))))
    with pytest.raises(ReplyError, match="limit"):
        server.model()("Hi")


def test_arguments_past_the_depth_limit_do_not_run(server, protocol):
    @tool
    def keep(value: list) -> str:
        return "ran"

    server.turns += [{"name": "keep", "arguments": '{"value": ' + "[" * 150 + "]" * 150 + "}"}, "Done."]
    chat = Chat(server.model(protocol=protocol), tools=[keep])
    chat("Hi")
    assert "limit of 100 levels" in chat.hist[2]["content"]


def test_a_reply_too_deep_to_decode(server):
    arguments = '{"a":' * 200_000 + "1" + "}" * 200_000
    server.turns.append(Raw('{"content": [{"type": "tool_use", "input": ' + arguments + "}]}"))
    with pytest.raises(ReplyError, match="nests deeper"):
        server.model(protocol="anthropic")("Hi")


CACHED, THOUGHT = {"cached_tokens": 60}, {"reasoning_tokens": 20}
COUNTED = {
    "openai-chat": {
        "choices": [{"message": {"content": "a"}}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 30,
            "prompt_tokens_details": CACHED,
            "completion_tokens_details": THOUGHT,
        },
    },
    "openai-responses": {
        "output": [],
        "usage": {
            "input_tokens": 100,
            "output_tokens": 30,
            "input_tokens_details": CACHED,
            "output_tokens_details": THOUGHT,
        },
    },
    "anthropic": {
        "content": [],
        "usage": {
            "input_tokens": 25,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 15,
            "output_tokens": 30,
            "output_tokens_details": {"thinking_tokens": 20},
        },
    },
    "gemini": {
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 10,
            "thoughtsTokenCount": 20,
        },
    },
}


def test_usage_means_the_same_everywhere(server, protocol):
    server.turns.append(Raw(COUNTED[protocol]))
    usage = server.model(protocol=protocol)("Hi").usage
    assert (usage.input_tokens, usage.cached_tokens) == (100, 60)
    assert (usage.output_tokens, usage.reasoning_tokens) == (30, 20)
