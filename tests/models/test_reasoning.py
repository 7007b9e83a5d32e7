"""Reasoning in all its shapes: how much is asked for, how it is read, and what goes back."""

import itertools
import json
import random
from typing import get_args

import pytest
from anthropic.types import Model as ClaudeModel
from pydantic_ai.models.google import LatestGoogleModelNames
from pydantic_ai.profiles.anthropic import anthropic_model_profile
from pydantic_ai.profiles.google import google_model_profile

from byref import Chat, RequestError
from byref.models.settings import ReasoningEffort
from support.city import now
from support.meaning import turns_of
from support.replies import anthropic_stream
from support.server import Answer, Raw, call, sse
from support.vendors import check_request

EFFORTS = get_args(ReasoningEffort)
NOW = {"id": "abcdefghi", "function": {"name": "now", "arguments": "{}"}}
DRAFT = '<tool_call>{"name": "now"}</tool_call>'


def streamed(*deltas):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Raw([*map(sse, events), sse({"choices": [{"finish_reason": "stop"}]})])


def whole(message):
    return Raw({"choices": [{"message": message, "finish_reason": "stop"}]})


def refusal(message):
    return Raw({"error": {"message": message}}, 400)


TAGGED = {
    "<think>Hm, 1 < 2.</think>\n\nYes.": ("Hm, 1 < 2.", "Yes."),
    "\n <thinking>Hm.</thinking>Yes.": ("Hm.", "Yes."),
    "[THINK]Hm.[/THINK][1]": ("Hm.", "[1]"),
    "◁think▷Hm.◁/think▷<b>Yes</b>": ("Hm.", "<b>Yes</b>"),
    "<think></think>\n<thought>Hm.</thought> Yes, </think> too.": ("Hm.", "Yes, </think> too."),
    "<think>Hm, and so on": ("Hm, and so on", ""),
    "Use <think>\n</think>\n for that.": ("", "Use <think>\n</think>\n for that."),
    '{"tag": "</think>"}': ("", '{"tag": "</think>"}'),
    "```\n</think>\n```": ("", "```\n</think>\n```"),
    "  <thin": ("", "  <thin"),
    "\n[1, 2]": ("", "\n[1, 2]"),
}


@pytest.mark.parametrize("text", TAGGED)
def test_reasoning_between_tags_is_no_part_of_the_answer(server, protocol, ask, text):
    server.turns.append(text)
    reply = ask(server.model(protocol=protocol), "Hi")
    assert (reply.reasoning, reply.text) == TAGGED[text]


@pytest.mark.parametrize("text", TAGGED)
def test_tags_are_found_wherever_the_stream_is_cut(server, text):
    choose = random.Random(text)
    for count in (1, 3, len(text) - 1):
        ends = sorted(choose.sample(range(1, len(text)), count))
        pieces = [text[start:end] for start, end in itertools.pairwise([0, *ends, len(text)])]
        server.turns.append(streamed(*({"content": piece} for piece in pieces)))
        chunks = list(server.model().stream("Hi"))
        assert ("".join(c.reasoning for c in chunks), "".join(c.delta for c in chunks)) == TAGGED[text]


@pytest.mark.parametrize("text", [f"<think>{DRAFT}</think>No.", f"Maybe {DRAFT}\n</think>\nNo."])
def test_a_call_that_was_only_thought_of_does_not_run(server, text):
    server.turns.append(text)
    reply = server.model(text_calls=True)("Hi", tools=[now])
    assert (reply.text, reply.tool_calls) == ("No.", [])


def test_a_draft_is_not_the_typed_answer(server):
    server.turns += ["<think>[1] or so</think>[2]"] * 3
    assert Chat(server.model())("Hi", output=list[int]).output == [2]


def test_a_reply_that_is_cut_off_while_it_thinks_has_no_text(server, protocol, ask):
    server.turns.append(Answer("<think>So the answer is 4", finish="length"))
    reply = ask(server.model(protocol=protocol), "Hi")
    assert (reply.text, reply.finish_reason) == ("", "length")


@pytest.mark.parametrize("answer", ["", "Let me look."])
def test_tags_go_back_to_the_model_that_wrote_them_only(server, protocol, answer):
    server.turns += [[f"<think>Hm.</think>\n{answer}", call("now")], "Noon.", "Noon."]
    message = json.loads(json.dumps(server.model("first", protocol=protocol)("Hi").to_message()))
    for name, expected in ("first", f"<think>Hm.</think>\n{answer}"), ("second", answer):
        server.model(name, protocol=protocol)(["Hi", message])
        assert turns_of(protocol, server.requests[-1])[1].text == expected


def text(words):
    return {"type": "text", "text": words}


SHAPES = [
    {"content": "Yes", "reasoning_text": "Hm"},
    {"content": "Yes", "reasoning": {"text": "Hm"}},
    {"content": "Yes", "reasoning_content": [text("H"), "m"]},
    {"content": "Yes", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
    {"content": "Yes", "reasoning_details": [None, {"type": "reasoning.summary", "summary": "Hm"}]},
    {"content": "Yes", "reasoning": "Hm", "reasoning_details": [{"type": "reasoning.text", "text": "Hm"}]},
    {"content": "Yes", "reasoning": "Hm", "reasoning_details": "Hm"},
    {"content": "Yes", "thinking_blocks": [{"type": "thinking", "thinking": "Hm"}]},
    {"content": "<think>Hm</think>Yes", "reasoning_content": "Hm"},
    {"content": text("Yes"), "reasoning": "Hm", "tool_calls": [None]},
    {"content": [{"type": "thinking", "thinking": [text("Hm")]}, "Y", None, text({"value": "es"})]},
    {"content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}, text("Yes")]},
    {"content": [{"type": "reasoning", "text": "Hm"}, {"type": "reference", "ids": [1]}, text("Yes")]},
]


@pytest.mark.parametrize("form", [whole, streamed])
@pytest.mark.parametrize("message", SHAPES)
def test_other_shapes_of_text_and_reasoning(server, ask, form, message):
    server.turns.append(form(message))
    reply = ask(server.model(), "Hi")
    assert (reply.reasoning, reply.text) == ("Hm", "Yes")


def test_pieces_that_a_gateway_put_into_a_block_of_another_kind(server, ask):
    events = [{"type": "content_block_start", "index": 0, "content_block": text("")}]
    events += [{"type": "content_block_delta", "delta": d} for d in ({"thinking": "Hm"}, {"text": "Yes"})]
    server.turns.append(Raw(sse(*events, {"type": "message_delta", "delta": {"stop_reason": "end_turn"}})))
    reply = ask(server.model(protocol="anthropic"), "Hi")
    assert (reply.reasoning, reply.text, reply.native) == ("Hm", "Yes", None)


def test_a_response_whose_reasoning_is_only_in_the_stream(server, ask):
    output = [{"type": "reasoning", "summary": []}, {"type": "message", "content": "Yes"}]
    last = {"type": "response.completed", "response": {"output": output}}
    server.turns.append(Raw(sse({"type": "response.reasoning.delta", "delta": "Hm"}, last)))
    reply = ask(server.model(protocol="openai-responses"), "Hi")
    assert (reply.reasoning, reply.text) == ("Hm", "Yes")


def sent_back(server, response, first="model", second="model", **options):
    server.turns += [response, "Done."]
    server.model(second, **options)(["Hi", server.model(first, **options)("Hi")])
    return server.requests[-1]["messages"][1]


def test_mistrals_thinking_goes_back_as_a_block(server):
    pieces = [{"content": [{"type": "thinking", "thinking": [text(piece)]}]} for piece in "Hm"]
    message = sent_back(server, streamed(*pieces, {"content": "Yes"}), provider="mistral")
    assert message["content"] == [{"type": "thinking", "thinking": [text("Hm")]}, text("Yes")]


@pytest.mark.parametrize("last", ["", "Hm"])
def test_a_gateways_signed_blocks_go_back_whole(server, last):
    blocks = [{"thinking": "H"}, {"thinking": "m"}, {"thinking": last, "signature": "c2ln"}]
    pieces = [{"thinking_blocks": [{"type": "thinking", **block}]} for block in blocks]
    message = sent_back(server, streamed(*pieces, {"tool_calls": [NOW]}))
    assert message["thinking_blocks"] == [{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}]


@pytest.mark.parametrize(("second", "expected"), [("model", "Hm"), ("another", None)])
def test_reasoning_does_not_go_to_another_model_of_the_host(server, second, expected):
    response = whole({"reasoning": "Hm", "tool_calls": [NOW]})
    assert sent_back(server, response, second=second, provider="groq").get("reasoning") == expected


def test_another_claude_model_gets_the_thinking(server):
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "c2ln"}
    server.turns += [Raw(anthropic_stream([thinking, text("Yes")])), "Done."]
    reply = server.model("claude-opus-5-6", protocol="anthropic")("Hi")
    server.model("claude-sonnet-5-6", protocol="anthropic")(["Hi", reply, "And?"])
    assert server.requests[1]["messages"][1]["content"][0] == thinking


def test_a_server_that_refuses_its_own_reasoning_is_asked_once(server):
    thinks = whole({"reasoning_content": "Hm", "tool_calls": [NOW]})
    server.turns += [
        thinks,
        refusal("messages.1: property 'reasoning_content' is unsupported"),
        thinks,
        "Done.",
    ]
    assert Chat(server.model(), tools=[now])("Hi").text == "Done."
    assert ["Hm" in json.dumps(body) for body in server.requests] == [False, True, False, False]


def sent_for_each_effort(server, name, protocol):
    server.turns = lambda body: "Hello"
    for effort in EFFORTS:
        server.model(name, protocol=protocol, reasoning_effort=effort)("Hi")
    return dict(zip(EFFORTS, server.requests, strict=True))


@pytest.mark.parametrize("name", get_args(get_args(ClaudeModel)[0]))
def test_claude_gets_an_effort_that_it_takes(server, name):
    profile, bodies = anthropic_model_profile(name), sent_for_each_effort(server, name, "anthropic")
    off = "between_tools" if profile.get("anthropic_disables_thinking_with_between_tools") else "disabled"
    assert bodies["none"]["thinking"]["type"] == (
        "adaptive" if profile.get("thinking_always_enabled") else off
    )
    sent = [body.get("output_config", {}).get("effort") for body in bodies.values()]
    if profile["anthropic_supports_adaptive_thinking"]:
        xhigh = "xhigh" if profile["anthropic_supports_xhigh_effort"] else "max"
        assert sent[1:] == ["low", "low", "medium", "high", xhigh, "max"] and sent[0] in (None, "low")
    else:
        assert not any(sent) and bodies["minimal"]["thinking"]["budget_tokens"] == 1024
    check_request("anthropic", bodies["none"])


@pytest.mark.parametrize("name", [*get_args(LatestGoogleModelNames), "gemini-3-pro-preview"])
def test_gemini_gets_a_level_that_it_takes(server, name):
    takes = google_model_profile(name).get("google_thinking_levels") or {"MINIMAL", "LOW", "MEDIUM", "HIGH"}
    bodies = sent_for_each_effort(server, name, "gemini")
    levels = [body["generationConfig"]["thinkingConfig"]["thinkingLevel"] for body in bodies.values()]
    order = [effort.upper() for effort in EFFORTS].index
    assert set(levels) <= takes
    assert (levels[0], levels[-1]) == (min(takes, key=order), max(takes, key=order))


def test_an_effort_that_is_refused_gives_way_to_the_nearest(server):
    server.turns += [refusal("reasoning_effort: 'minimal' is not supported"), "Hello", "Hello"]
    chat = Chat(server.model(reasoning_effort="minimal"))
    chat("Hi"), chat("Hi")
    assert [body["reasoning_effort"] for body in server.requests] == ["minimal", "low", "low"]


def test_a_model_that_takes_no_effort_says_so(server):
    server.turns = lambda body: refusal(f"reasoning_effort {body['reasoning_effort']} is not supported")
    with pytest.raises(RequestError, match="reasoning_effort"):
        server.model(reasoning_effort="low")("Hi")
