"""What goes onto the wire: histories, native turns, tool choice, and each provider's deviations."""

import copy
import json
import random
import re

import pytest

from byref import (
    Chat,
    FunctionTool,
    Model,
    ReplyError,
    Request,
    ToolCall,
    ToolMessage,
    ToolResponse,
    UsageError,
    tool,
)
from support.city import PNG, now, weather
from support.meaning import turns_of
from support.server import PROTOCOLS, Raw, call, sse
from support.vendors import check_request

OSLO = call("weather", city="Oslo")


def calling(*ids, arguments="{}"):
    return {
        "role": "assistant",
        "content": None,
        "tool_calls": [ToolCall(i, "now", arguments).to_dict() for i in ids],
    }


def sent(server, protocol, messages, name="scripted", **options):
    server.turns.append("Done.")
    server.model(name, protocol=protocol, **options)(messages)
    return turns_of(protocol, server.requests[-1])


def random_history(choose):
    ids = ["a", "b", "", "x" * 70, "odd+/="]
    makers = [
        lambda: {"role": "user", "content": choose.choice(["Hi", "", " ", "bad \udc80 name"])},
        lambda: {"role": "assistant", "content": choose.choice(["Well", "", None])},
        lambda: {"role": "system", "content": "Be brief"},
        lambda: calling(
            *choose.choices(ids, k=choose.randint(1, 3)), arguments=choose.choice(["{}", "", "{", "[1]"])
        ),
        lambda: dict(ToolMessage(choose.choice(["noon", ""]), choose.choice(ids), name="now")),
    ]
    return [{"role": "user", "content": "Go"}] + [
        choose.choice(makers)() for _ in range(choose.randint(0, 9))
    ]


def test_any_history_is_valid_on_the_wire_and_stays_as_it_was(server, protocol):
    choose = random.Random(4)
    for _ in range(150):
        history = random_history(choose)
        before = copy.deepcopy(history)
        turns = sent(server, protocol, history)
        assert history == before
        assert '"byref"' not in json.dumps(server.requests[-1])
        ids = [id for turn in turns if turn.role == "assistant" for id in turn.ids]
        assert len(set(ids)) == len(ids) and all(re.fullmatch(r"[\w-]{1,40}", id) for id in ids)
        assert [turn.ids[0] for turn in turns if turn.role == "tool"] == ids
        for at, turn in enumerate(turns):
            assert turn.text.strip() or turn.calls
            assert all(isinstance(arguments, dict) for _, arguments in turn.calls)
            assert all(result.role == "tool" for result in turns[at + 1 :][: len(turn.calls)])


async def test_what_a_chat_has_encoded_never_outlives_an_edit(server, protocol):
    choose, model, memo, history = random.Random(5), server.model(protocol=protocol), {}, []
    server.turns = lambda body: "Done."
    for _ in range(200):
        action = choose.random()
        if action < 0.7 or len(history) < 3:
            history += random_history(choose)[bool(history) : 3]
        elif action < 0.8:
            del history[choose.randrange(1, len(history))]
        elif action < 0.9:
            del history[choose.randrange(1, len(history)) :]
        elif calls := (message := choose.choice(history)).get("tool_calls"):
            calls[0]["function"]["arguments"] = json.dumps({"n": action})
        else:
            message["content"] = str(action)
        await model.complete(Request(model=model, messages=history, memo=memo))
        await model.complete(Request(model=model, messages=history))
        assert server.requests[-2] == server.requests[-1]


def test_results_go_in_call_order_and_a_stray_one_is_kept(server, protocol):
    results = [ToolMessage("second", "b"), "Hurry", ToolMessage("first", "a"), ToolMessage("stray", "gone")]
    turns = sent(server, protocol, ["Go", calling("a", "b", "c"), *results])
    assert [turn.text for turn in turns[2:4]] == ["first", "second"]
    assert "outcome is unknown" in turns[4].text
    assert re.fullmatch(r'Hurry.*gone.*"stray"', turns[5].text)


def test_mistrals_models_get_an_assistant_between_a_result_and_a_user(server):
    turns = sent(server, "openai-chat", ["Go", calling("a"), ToolMessage("noon", "a"), "And?"], "devstral")
    assert [turn.role for turn in turns] == ["user", "assistant", "tool", "assistant", "user"]


def test_content_that_an_edit_made_no_text_is_sent_as_json(server, protocol):
    server.turns += [OSLO, "Rain.", "Yes."]
    chat = Chat(server.model(protocol=protocol), tools=[weather])
    chat("Weather?")
    chat.hist[2]["content"], chat.hist[3]["content"] = {"sky": "clear"}, 7
    chat("Sure?")
    check_request(protocol, server.requests[-1])
    assert [turn.text for turn in turns_of(protocol, server.requests[-1])[2:4]] == ['{"sky": "clear"}', "7"]


def test_half_a_character_in_arguments_does_not_go_back(server, protocol):
    turns = sent(server, protocol, ["Go", calling("a", arguments='{"text": "\\ud83d, \\ud83c\\udf27"}')])
    assert turns[1].calls == [("now", {"text": "?, 🌧"})]


def test_a_deployment_that_does_not_reason_is_not_asked_for_reasoning(server):
    message = "Encrypted content is not supported with this model."
    server.turns += [Raw({"error": {"message": message, "param": "include"}}, 400), OSLO, "Rain."]
    assert Chat(server.model("prod", provider="azure"), tools=[weather])("Weather?").text == "Rain."
    assert ["include" in body for body in server.requests] == [True, False, False]


def test_gemini_gets_all_results_in_one_turn(server):
    sent(server, "gemini", ["Go", calling("a", "b"), ToolMessage({"$ref": "x"}, "b"), ToolMessage("1", "a")])
    answers = [part["functionResponse"]["response"] for part in server.requests[0]["contents"][2]["parts"]]
    assert answers == [{"output": "1"}, {"output": '{"$ref": "x"}'}]


@pytest.mark.parametrize(
    ("name", "shape"), [("gpt-4o", r"[\w-]{1,40}"), ("mistral-large", r"[A-Za-z0-9]{9}")]
)
def test_foreign_ids_become_legal_distinct_and_repeatable(server, name, shape):
    history = ["Go", calling("x" * 69 + "a", "x" * 69 + "b")]
    first, again = (sent(server, "openai-chat", history, name)[1].ids for _ in range(2))
    assert first == again and len(set(first)) == 2
    assert all(re.fullmatch(shape, id) for id in first)


def test_a_gateway_gets_its_own_odd_id_back(server):
    packed = "call__thought__" + "c2ln+/=" * 20
    server.turns.append({**OSLO, "id": packed})
    reply = server.model()("Go")
    assert sent(server, "openai-chat", ["Go", reply])[1].ids == [packed]
    assert sent(server, "anthropic", ["Go", reply])[1].ids != [packed]


@pytest.mark.parametrize(
    ("protocol", "name", "holder"),
    [
        ("openai-chat", "m", "user"),
        ("openai-responses", "m", "tool"),
        ("anthropic", "m", "tool"),
        ("gemini", "gemini-4-neon", "tool"),
        ("gemini", "gemini-2.5-pro", "user"),
    ],
)
def test_images_in_prompts_and_results(server, protocol, name, holder):
    results = [ToolMessage(ToolResponse(["A chart", PNG]), "a"), ToolMessage("noon", "b")]
    turns = sent(server, protocol, [("user", ["Look", PNG]), calling("a", "b"), *results], name)
    assert [turn.role for turn in turns[:4]] == ["user", "assistant", "tool", "tool"]
    assert [turn.role for turn in turns if turn.images] == ["user", holder]
    assert turns[2].text.startswith("A chart")
    assert holder == "tool" or "now (a)" in turns[4].text


SIGNED = {
    "openai-chat": [
        {"choices": [{"delta": {"reasoning_content": "SIGNATURE"}}]},
        {"choices": [{"delta": {"content": "Hello"}}]},
        {"choices": [{"delta": {"tool_calls": [ToolCall("a", "weather", '{"city":"Oslo"}').to_dict()]}}]},
        "[DONE]",
    ],
    "openai-responses": [
        {
            "type": "response.completed",
            "response": {
                "output": [
                    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SIGNATURE"},
                    {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": "Hello"}]},
                    {
                        "type": "function_call",
                        "id": "fc_1",
                        "call_id": "a",
                        "name": "weather",
                        "arguments": '{"city":"Oslo"}',
                    },
                ]
            },
        }
    ],
    "anthropic": [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"signature": "SIGNATURE"}},
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "redacted_thinking", "data": "x"},
        },
        {"type": "content_block_start", "index": 2, "content_block": {"type": "text", "text": "Hello"}},
        {
            "type": "content_block_start",
            "index": 3,
            "content_block": {"type": "tool_use", "id": "a", "name": "weather"},
        },
        {"type": "content_block_delta", "index": 3, "delta": {"partial_json": '{"city":"Oslo"}'}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
    "gemini": [
        {
            "candidates": [
                {"content": {"parts": [part]}, "finishReason": "STOP" if "functionCall" in part else None}
            ]
        }
        for part in (
            {"text": "Hello"},
            {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}, "thoughtSignature": "SIGNATURE"},
        )
    ],
}


def signed_chat(server, protocol, name="scripted"):
    server.turns += [Raw(sse(*SIGNED[protocol])), "Rain."]
    chat = Chat(server.model(name, protocol=protocol), tools=[weather])
    list(chat.stream("Weather?"))
    return chat


@pytest.mark.parametrize("target", PROTOCOLS)
def test_reasoning_returns_to_its_own_provider_only_after_a_save(server, protocol, target):
    state = json.loads(json.dumps(signed_chat(server, protocol).state()))
    server.turns.append("Yes.")
    Chat(server.model(protocol=target), tools=[weather], state=state)("Sure?")
    turns = turns_of(target, server.requests[-1])
    assert [turn.text for turn in turns] == ["Weather?", "Hello", "rain in Oslo", "Rain.", "Sure?"]
    assert ("SIGNATURE" in turns[1].signed) == (target == protocol)


def test_an_edit_wins_over_the_native_turn(server, protocol):
    chat = signed_chat(server, protocol)
    chat.hist[1]["content"] = "Good day"
    chat.hist[1]["tool_calls"][0]["function"]["arguments"] = '{"city": "Rome"}'
    turn = sent(server, protocol, chat.hist)[1]
    assert (turn.text, turn.calls) == ("Good day", [("weather", {"city": "Rome"})])
    assert "SIGNATURE" in turn.signed

    del chat.hist[1]["tool_calls"], chat.hist[2]
    turn = sent(server, protocol, chat.hist)[1]
    assert (turn.text, turn.calls, turn.signed) == ("Good dayRain.", [], [])


def test_item_ids_go_only_with_their_reasoning(server):
    chat = signed_chat(server, "openai-responses")
    assert [item.get("id") for item in server.requests[1]["input"][1:4]] == ["rs_1", "msg_1", "fc_1"]
    del chat.hist[1]["byref"]["native"]["parts"][0]
    sent(server, "openai-responses", chat.hist)
    assert not any("id" in item for item in server.requests[-1]["input"])


def test_a_signature_that_is_refused_is_left_out(server, protocol):
    chat = signed_chat(server, protocol)
    server.turns += [Raw({"error": {"message": "Invalid signature"}}, 400), "Yes.", "Still."]
    assert [chat("Sure?").text, chat("Really?").text] == ["Yes.", "Still."]
    assert ["SIGNATURE" in json.dumps(body) for body in server.requests[2:]] == [True, False, False]


def test_thinking_bound_to_an_edited_prefix_may_be_dropped(server):
    chat = signed_chat(server, "anthropic", "claude-opus-5-6")
    assert "thinking" not in server.requests[-1]
    chat.hist[0]["content"] = "Weather today?"
    server.turns.append("Yes.")
    chat("Sure?")
    assert server.requests[-1]["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}
    check_request("anthropic", server.requests[-1])
    assert "thinking-binding-controls" in server.headers[-1]["anthropic-beta"]


@pytest.mark.parametrize(("name", "drops"), [("claude-opus-5-6", True), ("claude-sonnet-4-5", False)])
async def test_a_compacted_request_lets_bound_thinking_be_dropped(server, name, drops):
    history, model = signed_chat(server, "anthropic").hist, server.model(name, protocol="anthropic")
    server.turns.append("Yes.")
    await model.complete(Request(model=model, messages=history, compacted=True))
    assert ("thinking" in server.requests[-1]) == drops


def test_the_binding_error_is_answered_once(server):
    history = signed_chat(server, "anthropic").hist
    server.turns += [
        Raw({"error": {"message": "The block is bound to a different conversation"}}, 400),
        "Yes.",
    ]
    assert server.model(protocol="anthropic")([*history, "Sure?"]).text == "Yes."
    assert "block_binding" in server.requests[-1]["thinking"]


def test_openrouter_reasoning_details_are_joined(server):
    details = [{"text": "a"}, {"text": "b"}, {"text": "", "signature": "sig"}]
    deltas = [{"reasoning_details": [{"type": "reasoning.text", "index": 0, **detail}]} for detail in details]
    server.turns.append(
        Raw(sse(*({"choices": [{"delta": d}]} for d in [*deltas, {"content": "Hi"}]), "[DONE]"))
    )
    sent(server, "openai-chat", ["Go", server.model()("Go"), "More"])
    (detail,) = server.requests[1]["messages"][1]["reasoning_details"]
    assert detail == {"type": "reasoning.text", "index": 0, "text": "ab", "signature": "sig"}


def test_a_name_that_providers_refuse_is_rewritten_on_the_wire_only(server, protocol):
    name = "files.read"
    dotted = FunctionTool(name, "Read.", {"type": "object"}, function=lambda: "text")
    server.turns += [lambda body: call(re.search(r"files_read_\w+", json.dumps(body))[0]), "Done."]
    chat = Chat(server.model(protocol=protocol), tools=[dotted])
    chat("Go", tool_choice=name)
    assert (chat.hist[1]["tool_calls"][0]["function"]["name"], chat.hist[2]["content"]) == (name, "text")
    assert name not in json.dumps(server.requests)


def test_nothing_optional_is_sent_unasked(server):
    sent(server, "openai-chat", "Hi")
    assert server.requests == [{"model": "scripted", "messages": [{"role": "user", "content": "Hi"}]}]


CHOICES = {
    "openai-chat": ["none", "required", {"type": "function", "function": {"name": "now"}}],
    "openai-responses": ["none", "required", {"type": "function", "name": "now"}],
    "anthropic": [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "now"}],
    "gemini": [{"mode": "NONE"}, {"mode": "ANY"}, {"mode": "ANY", "allowedFunctionNames": ["now"]}],
}


def test_tool_choice(server, protocol):
    server.turns = lambda body: call("now")
    for choice in ("none", "required", "now"):
        server.model(protocol=protocol)("Hi", tools=[weather, now], tool_choice=choice)
    choices = [
        body.get("tool_choice") or body["toolConfig"]["functionCallingConfig"] for body in server.requests
    ]
    assert choices == CHOICES[protocol]


def test_llama_cpp_is_offered_only_the_forced_tool(server):
    server.turns.append(call("now"))
    server.model(provider="llamacpp")("Hi", tools=[weather, now], tool_choice="now")
    (body,) = server.requests
    assert ([t["function"]["name"] for t in body["tools"]], body["tool_choice"]) == (["now"], "required")
    assert body["parallel_tool_calls"] is True


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("claude-opus-5-6", {"protocol": "anthropic"}),
        ("claude-unheard-of", {"protocol": "anthropic"}),
        ("claude-sonnet-4-5", {"protocol": "anthropic", "reasoning_effort": "low"}),
        ("deepseek-flash", {"provider": "deepseek"}),
    ],
)
def test_a_choice_that_cannot_be_forced_is_asked_for_and_checked(server, name, options):
    server.turns += [call("now"), "I would rather not."]
    model = server.model(name, **options)
    assert model("Hi", tools=[now], tool_choice="now").has_tool_calls
    assert "tool_choice" not in server.requests[0]
    assert "calling the tool now" in json.dumps(server.requests[0]["messages"][-1])
    with pytest.raises(ReplyError, match="told to call a tool"):
        model("Hi", tools=[now], tool_choice="required")


def test_a_call_that_was_asked_for_may_come_as_text(server):
    server.turns.append('<tool_call>{"name": "now", "arguments": {}}</tool_call>')
    reply = server.model(provider="ollama", text_calls=True)("Hi", tools=[now], tool_choice="required")
    assert [each.name for each in reply.tool_calls] == ["now"]


def test_a_request_removes_a_field_although_the_model_has_an_extra_body_too(server):
    server.turns.append("Done.")
    server.model(protocol="anthropic", extra_body={"x": 1})("Hi", extra_body={"cache_control": None})
    assert server.requests[0].keys() == {"model", "max_tokens", "messages", "stream", "x"}


def test_a_refused_forced_choice_is_asked_for_instead(server):
    server.turns += [
        Raw({"error": {"message": "This model does not support this tool_choice"}}, 400),
        call("now"),
    ]
    assert server.model()("Hi", tools=[now], tool_choice="required").has_tool_calls
    assert ["tool_choice" in body for body in server.requests] == [True, False]


def test_deepseek_gets_reasoning_on_every_turn_with_calls(server):
    sent(server, "openai-chat", ["Go", calling("a")], provider="deepseek")
    assert server.requests[0]["messages"][1]["reasoning_content"] == ""


def test_strict_makes_optional_parameters_nullable_and_null_is_the_default(server):
    def find(q: str, limit: int = 10) -> int:
        return limit

    server.turns += ["Plain.", call("find", q="a", limit=None), "Done."]
    model = server.model(protocol="openai-responses")
    model("Hi", tools=[find])
    chat = Chat(model, tools=[tool(find, strict=True)])
    chat("Hi")
    plain, strict = (body["tools"][0] for body in server.requests[:2])
    assert (plain["strict"], plain["parameters"]["required"]) == (False, ["q"])
    assert (strict["strict"], strict["parameters"]["required"]) == (True, ["q", "limit"])
    assert chat.hist[2]["content"] == "10"


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
def test_a_free_form_dict_is_never_closed(server, protocol):
    @tool(strict=True)
    def label(tags: dict[str, str]) -> None: ...

    server.turns.append("Done.")
    server.model(protocol=protocol)("Hi", tools=[label])
    assert '"strict": true' not in json.dumps(server.requests[0])


def test_strict_tools_past_anthropics_limits_are_sent_plain(server):
    tools = [weather.with_options(name=f"weather_{number}", strict=True) for number in range(25)]
    server.turns += ["Done.", Raw({"error": {"message": "The compiled grammar is too large"}}, 400), "Done."]
    for _ in range(2):
        server.model("claude-sonnet-4-5", protocol="anthropic")("Hi", tools=tools)
    assert [sum("strict" in entry for entry in body["tools"]) for body in server.requests] == [20, 20, 0]


@pytest.mark.parametrize(
    ("options", "strict", "widened"),
    [
        ({"provider": "openai"}, False, False),
        ({"provider": "openai"}, True, True),
        ({}, False, True),
        ({"provider": "openrouter"}, False, True),
        ({"provider": "groq"}, False, True),
        ({"protocol": "gemini"}, False, True),
    ],
)
def test_an_enforced_schema_admits_references(server, options, strict, widened):
    @tool(strict=strict)
    def double(number: int) -> int:
        return 2 * number

    server.turns = lambda body: "Done."
    for references in (True, False):
        Chat(server.model(**options), tools=[double], tc_refs=references)("Hi")
    shown = [
        '{"type": "integer"}, {"type": "string", "pattern"' in json.dumps(body) for body in server.requests
    ]
    assert shown == [widened, False]


def test_settings_have_one_spelling_and_the_request_wins(server, protocol):
    server.turns.append("Done.")
    model = server.model(
        protocol=protocol, max_tokens=111, temperature=0.25, extra_body={"x": {"a": 1, "b": 2}}
    )
    model("Hi", max_tokens=222, extra_body={"x": {"b": 3}})
    (body,) = server.requests
    fields = body.get("generationConfig", body)
    limit = {"openai-responses": "max_output_tokens", "gemini": "maxOutputTokens"}.get(protocol, "max_tokens")
    assert (fields[limit], fields["temperature"], body["x"]) == (222, 0.25, {"a": 1, "b": 3})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temprature": 1}, "Did you mean temperature"),
        ({"max_completion_tokens": 1}, "Did you mean max_tokens"),
        ({"api_base": "x"}, "base_url"),
        ({"logit_bias": {}}, "extra_body"),
        ({"max_tokens": "9"}, "whole number"),
        ({"reasoning_effort": "lots"}, "one of none"),
        ({"protocol": "openai"}, "openai-chat"),
        ({"base_url": "localhost:8000"}, "http://"),
        ({"timeout": 0}, "above 0"),
    ],
)
def test_a_wrong_keyword_says_what_to_write(options, message):
    with pytest.raises(UsageError, match=message):
        Model("gpt-5.5", **options)


@pytest.mark.parametrize(
    ("messages", "options", "message"),
    [
        ([], {}, "at least one message"),
        ([("system", "Be brief"), " "], {}, "at least one message"),
        ("Hi", {"tools": [now], "tool_choice": "nope"}, "The tools are: now"),
        ("Hi", {"tool_choice": "required"}, "at least one tool"),
        ("Hi", {"seed": 1}, "no setting seed"),
        ("Hi", {"extra_body": {"a": object()}}, "must be JSON"),
        ([{"role": "assistant", "tool_calls": [{"name": "now"}]}], {}, "needs an id"),
        ([{"role": "user", "content": ["bare"]}], {}, "Chat Completions shape"),
    ],
)
def test_a_request_that_cannot_be_right_is_never_sent(server, messages, options, message):
    with pytest.raises(UsageError, match=message):
        server.model(protocol="anthropic")(messages, **options)
    assert not server.requests
