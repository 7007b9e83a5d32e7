"""A provider's web search beside our tools, and its citations, whole and streamed."""

import copy
import json
import random

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseOutputMessage

from byref import Chat, Citation, Vertex, run_chat, tool
from support.city import weather
from support.server import Raw, call, sse
from support.vendors import check_request

SEARCH = {
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "openai-responses": {"type": "web_search"},
    "gemini": {"googleSearch": {}},
    "openai-chat": {"type": "openrouter:web_search"},
}
OPENING, CLAIM = "Grüße 🌧 aus Oslo. ", "It rains."
URL, TITLE = "https://weather.example/oslo", "Oslo"
SPAN = {"start_index": len(OPENING), "end_index": len(OPENING + CLAIM)}


def anthropic(calls, stop_reason=None):
    found = {"type": "web_search_result", "url": URL, "title": TITLE, "encrypted_content": "sealed"}
    cited = {"type": "web_search_result_location", "url": URL, "title": TITLE, "cited_text": "Rain"}
    blocks = [
        {"type": "text", "text": OPENING},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [found]},
        {"type": "text", "text": CLAIM, "citations": [cited | {"encrypted_index": "index"}]},
        *({"type": "tool_use", "id": "call_1", "name": name, "input": {}} for name in calls),
    ]
    ending = {"stop_reason": stop_reason or ("tool_use" if calls else "end_turn")}
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
    whole = head | ending | {"content": blocks, "usage": {"input_tokens": 1, "output_tokens": 1}}
    Message.model_validate(whole)
    events = [{"type": "message_start", "message": head}]
    for index, block in enumerate(blocks):
        deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        if "text" in block:
            deltas.append({"type": "text_delta", "text": block["text"]})
            block = {"type": "text", "text": "", "citations": []}
        elif "input" in block:
            deltas.append({"type": "input_json_delta", "partial_json": json.dumps(block["input"])})
            block = block | {"input": {}}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    return whole, [*events, {"type": "message_delta", "delta": ending}, {"type": "message_stop"}]


def responses(calls):
    cited = {"type": "url_citation", "url": URL, "title": TITLE, "start_index": 0, "end_index": len(CLAIM)}
    content = [
        {"type": "output_text", "text": OPENING, "annotations": []},
        {"type": "output_text", "text": CLAIM, "annotations": [cited]},
    ]
    action = {"type": "search", "query": "Oslo"}
    items = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"},
        {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action},
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content},
        *({"type": "function_call", "call_id": "call_1", "name": name, "arguments": "{}"} for name in calls),
    ]
    ResponseOutputMessage.model_validate(items[2])
    whole = {"status": "completed", "output": items}
    events = [
        {"type": "response.output_item.done", "output_index": index, "item": item}
        for index, item in enumerate(items)
    ]
    return whole, [*events, {"type": "response.completed", "response": whole}]


def gemini(calls):
    def event(parts, **fields):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}]}

    search = {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}
    first = [
        {"toolCall": search | {"args": {"queries": ["Oslo"]}}, "thoughtSignature": "sealed00"},
        {"toolResponse": search | {"response": {}}},
        {"text": OPENING},
    ]
    last = [
        {"text": CLAIM},
        *({"functionCall": {"id": "call_1", "name": name, "args": {}}} for name in calls),
    ]
    unused, used = {"web": {"uri": "https://other.example"}}, {"web": {"uri": URL, "title": TITLE}}
    segment = {"startIndex": len(OPENING.encode()), "endIndex": len((OPENING + CLAIM).encode())}
    supports = {"groundingSupports": [{"segment": segment, "groundingChunkIndices": [1]}]}
    ending = {"finishReason": "STOP"}
    whole = event(first + last, **ending, groundingMetadata={"groundingChunks": [unused, used], **supports})
    GenerateContentResponse.model_validate_json(json.dumps(whole))
    return whole, [
        event(first, groundingMetadata={"groundingChunks": [unused]}),
        event(last, **ending, groundingMetadata={"groundingChunks": [used], **supports}),
    ]


def chat_completion(calls, thought=""):
    span = {name: index + len(thought) for name, index in SPAN.items()}
    cited = {"annotations": [{"type": "url_citation", "url_citation": {"url": URL, "title": TITLE, **span}}]}
    entries = [
        {"id": "call_1", "type": "function", "function": {"name": name, "arguments": "{}"}} for name in calls
    ]
    said = {"role": "assistant", "content": thought + OPENING + CLAIM, "tool_calls": entries}
    ChatCompletionMessage.model_validate(said | cited)
    events = [{"choices": [{"delta": said}]}, {"choices": [{"delta": cited, "finish_reason": "stop"}]}]
    return {"choices": [{"message": said | cited, "finish_reason": "stop"}]}, events


REPLIES = {
    "anthropic": anthropic,
    "openai-responses": responses,
    "gemini": gemini,
    "openai-chat": chat_completion,
}


def as_turn(reply, streamed):
    whole, events = reply
    return Raw(sse(*events), content_type="text/event-stream") if streamed else Raw(whole)


def cited(protocol, after=0):
    quote = "Rain" if protocol == "anthropic" else ""
    return Citation(URL, TITLE, quote, *(index + after for index in SPAN.values()))


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@tool(approve=True)
def pay() -> str:
    return "paid"


def test_citations_have_one_shape(server, protocol, streamed):
    server.turns.append(as_turn(REPLIES[protocol]([]), streamed))
    chat = Chat(server.model(protocol=protocol), tools=[SEARCH[protocol]])
    events = list(stream := chat.stream("Oslo?"))
    reply = stream.result
    assert reply.citations == (cited(protocol),) and reply.finish_reason == "stop"
    assert reply.text[reply.citations[0].start : reply.citations[0].end] == CLAIM
    sent = {event.type: event.to_dict()["citations"] for event in events if "citations" in event.to_dict()}
    assert sent == {kind: [cited(protocol).to_dict()] for kind in ("reply_finished", "turn_finished")}
    assert server.requests[0]["tools"] == [SEARCH[protocol]]


@pytest.mark.parametrize("through", ["state", "chat file"])
def test_a_search_lasts_through_a_pause_and_further_rounds(server, protocol, streamed, through, tmp_path):
    server.turns += [as_turn(REPLIES[protocol](["pay"]), streamed), call("weather", city="Oslo"), "Done."]
    model, tools = server.model(protocol=protocol), [pay, SEARCH[protocol], weather]
    chat = Chat(model, tools=tools, tc_refs=True)
    paused = chat("Oslo?")
    assert (paused.finish_reason, paused.citations) == ("paused", (cited(protocol),))
    if through == "state":
        chat = Chat(model, tools=tools, state=json.loads(json.dumps(chat.state())))
    else:
        chat.save(tmp_path / "a.chat")
        chat = Chat.load(tmp_path / "a.chat", model=model, tools=tools)
    assert chat.fork().resume({chat.pending[0].id: True}).text == "Done."
    assert len(server.requests) == 3
    for body in server.requests:
        assert body["tools"] == server.requests[0]["tools"] and body["tools"][-1] == SEARCH[protocol]
        assert '"pay"' in json.dumps(body["tools"]) and "byref" not in json.dumps(body)
    if protocol == "openai-chat":
        return
    for body in server.requests:
        check_request(protocol, body)
    whole, last = REPLIES[protocol](["pay"])[0], server.requests[2]
    if protocol == "anthropic":
        assert last["messages"][1]["content"] == whole["content"]
    elif protocol == "gemini":
        assert last["contents"][1]["parts"][:2] == whole["candidates"][0]["content"]["parts"][:2]
    else:
        assert last["input"][2:4] == whole["output"][:2]


def test_a_chat_file_runs_with_a_search(server):
    server.turns.append(Raw(anthropic([])[0]))
    run_chat("user:\nOslo?\n", model=server.model(protocol="anthropic"), tools=[SEARCH["anthropic"]])
    assert server.requests[0]["tools"] == [SEARCH["anthropic"]]


def test_citations_of_a_reply_that_the_provider_paused(server, streamed):
    server.turns += [as_turn(anthropic([], reason), streamed) for reason in ("pause_turn", "end_turn")]
    chat = Chat(server.model(protocol="anthropic"), tools=[SEARCH["anthropic"], weather])
    assert chat("Oslo?").citations == (cited("anthropic"), cited("anthropic", after=len(OPENING + CLAIM)))
    check_request("anthropic", again := server.requests[1])
    assert again["tools"] == server.requests[0]["tools"]
    assert again["messages"][-1]["content"] == anthropic([])[0]["content"]


def test_another_provider_is_not_sent_the_search(server):
    server.turns += [Raw(anthropic([])[0]), "Bye."]
    chat = Chat(server.model(protocol="anthropic"))
    chat("Oslo?")
    chat.model = server.model(protocol="gemini")
    chat("Thanks.")
    assert server.requests[1]["contents"][1]["parts"] == [{"text": OPENING + CLAIM}]


def test_a_search_goes_back_with_its_reasoning_or_not_at_all(server):
    whole, _ = responses([])
    del whole["output"][0]["encrypted_content"]
    server.turns += [Raw(whole), "Bye."]
    chat = Chat(server.model(protocol="openai-responses"))
    chat("Oslo?")
    chat("Thanks.")
    assert "ws_1" not in json.dumps(server.requests[1]) and CLAIM in json.dumps(server.requests[1])


def test_a_definition_is_sent_once_and_a_hook_can_remove_it(server):
    def offline(request, next):
        return next(request.replace(provider_tools=()))

    server.turns = lambda body: "Done."
    search, other = SEARCH["openai-responses"], {"type": "code_interpreter"}
    model = server.model(protocol="openai-responses", extra_body={"tools": [other]})
    Chat(model.bind_tools([search]), tools=[search])("Hi", extra_body={"user": "u"})
    Chat(model, tools=[search], around_request=offline)("Hi")
    assert [body["tools"] for body in server.requests] == [[other, search], [other]]


@pytest.mark.parametrize(
    ("name", "provider", "is_asked"),
    [
        ("gemini-3-pro", "gemini", True),
        ("gemini-2.5-pro", "gemini", False),
        ("gemini-3-pro", Vertex(project="p"), False),
    ],
)
def test_gemini_is_asked_for_its_own_calls_where_it_needs_that(server, name, provider, is_asked):
    server.turns.append("Done.")
    server.model(name, provider=provider)("Hi", tools=[weather, SEARCH["gemini"]])
    assert server.requests[0].get("toolConfig", {}).get("includeServerSideToolInvocations", False) == is_asked


def test_a_span_leaves_out_reasoning_between_tags(server):
    server.turns.append(Raw(chat_completion([], "<think>Hm.</think>")[0]))
    assert server.model()("Oslo?").citations == (cited("openai-chat"),)


def test_geminis_words_win_over_its_offsets(server):
    whole, _ = gemini([])
    (support,) = whole["candidates"][0]["groundingMetadata"]["groundingSupports"]
    support["segment"] = {"partIndex": 3, "endIndex": len(CLAIM), "text": CLAIM}
    server.turns.append(Raw(whole))
    assert server.model(protocol="gemini")("Oslo?").citations == (cited("gemini"),)


def places_in_citations(value, is_inside=False):
    """Each container and key under a field that holds citations."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        if inside := is_inside or key in ("citations", "annotations", "groundingMetadata"):
            yield value, key
        yield from places_in_citations(value[key], inside)


def test_an_odd_citation_costs_no_reply(server, protocol):
    chance, model, (whole, _) = random.Random(1), server.model(protocol=protocol), REPLIES[protocol]([])
    for _ in range(100):
        holder, key = chance.choice(list(places_in_citations(odd := copy.deepcopy(whole))))
        holder[key] = chance.choice([None, -5, 10**9, 1.5, "text", True, [], [None, 3], {}, {"a": []}])
        server.turns.append(Raw(odd))
        reply = model("Oslo?")
        assert reply.text == OPENING + CLAIM
        assert all(0 <= each.start <= each.end <= len(reply.text) for each in reply.citations)
