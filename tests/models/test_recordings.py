"""Exchanges replayed over a socket: the project's own, and real providers' where their recordings are."""

import json
import random
import re

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from byref import ToolCall, ToolMessage
from byref.errors import AuthError, RateLimitError, RequestError
from support.exchanges import CONVERSATIONS, own_recordings
from support.meaning import reply_of, turns_of
from support.needs import CORPUS
from support.server import Raw
from support.vendors import check_request

FOLDER = CORPUS / "exchanges"
PUBLIC = sorted(path.stem for path in FOLDER.glob("*.json"))
OWN = own_recordings()
NAMES = [*OWN, *PUBLIC]
MODELS = dict.fromkeys(OWN, "made-up")
if PUBLIC:
    MODELS |= dict(re.findall(r"(?m)^(\S+)\.json \| (\S+)", (FOLDER / "SOURCES.txt").read_text()))
SDK_TYPES = {
    "openai-chat": (ChatCompletion, ChatCompletionChunk),
    "openai-responses": (Response, ResponseStreamEvent),
    "anthropic": (Message, RawMessageStreamEvent),
    "gemini": (GenerateContentResponse, GenerateContentResponse),
}
ERRORS = {400: RequestError, 401: AuthError, 404: RequestError, 429: RateLimitError}

each_recording = pytest.mark.parametrize("name", NAMES)


def load(name):
    if name in OWN:
        return OWN[name]
    recording = json.loads((FOLDER / f"{name}.json").read_text(encoding="utf-8"))
    return recording["protocol"], recording["exchanges"]


def response(exchange, cuts=None):
    data = exchange["response"].encode()
    points = sorted(cuts.sample(range(len(data)), min(len(data), 60))) if cuts else []
    pieces = [data[start:end] for start, end in zip([0, *points], [*points, None], strict=True)]
    return Raw(pieces, exchange["status"], content_type=exchange["content_type"])


def test_all_recordings_are_there():
    assert sum(len(follow_ups(name)) for name in OWN) == 8
    counts = len(PUBLIC), sum(len(follow_ups(name)) for name in PUBLIC)  # the other requests begin anew
    assert counts == ((59, 71) if FOLDER.exists() else (0, 0))


def test_our_own_exchanges_fit_the_vendors_types(protocol):
    whole_type, event_type = map(TypeAdapter, SDK_TYPES[protocol])
    for request, whole, events in CONVERSATIONS[protocol]():
        whole_type.validate_json(json.dumps(whole))
        for event in events:
            event_type.validate_json(json.dumps(event))
        if protocol != "openai-chat":  # where reasoning is an addition of other servers
            check_request(protocol, request if protocol == "gemini" else request | {"model": "made-up"})


@each_recording
@pytest.mark.parametrize("split", [False, True], ids=["one read", "split"])
def test_a_recording_gives_its_text_calls_and_usage_or_its_error(server, ask, name, split):
    protocol, exchanges = load(name)
    model = server.model(MODELS[name], protocol=protocol)
    for exchange in exchanges:
        server.turns.append(response(exchange, random.Random(name) if split else None))
        if "tool_use_failed" in exchange["response"]:
            (call,) = ask(model, "Go").tool_calls
            assert call.name == "get_something_by_name"
            assert "did not match schema" in call.problem
        elif exchange["status"] != 200:
            with pytest.raises(ERRORS[exchange["status"]]) as caught:
                ask(model, "Go")
            assert json.loads(exchange["response"])["error"]["message"] in str(caught.value)
            assert caught.value.status == exchange["status"]
        else:
            reply = ask(model, "Go")
            turn, counts = reply_of(protocol, exchange["response"])
            assert reply.text == turn.text
            assert [(call.name, call.get_arguments()) for call in reply.tool_calls] == turn.calls
            assert all(call.id == id for call, id in zip(reply.tool_calls, turn.ids, strict=True) if id)
            assert (reply.usage.input_tokens, reply.usage.output_tokens) == counts
            assert reply.finish_reason == ("tool_calls" if turn.calls else "stop")


@each_recording
def test_a_reply_is_the_same_byte_by_byte(name):
    """A socket may join small writes again, so this one feeds the reader itself."""
    from byref.models.providers import Provider
    from byref.models.remote import writer_for

    protocol, exchanges = load(name)
    for exchange in [each for each in exchanges if each["status"] == 200][:1]:
        data, replies = exchange["response"].encode(), []
        for size in (len(data), 1):
            reader = writer_for(Provider("", protocol=protocol), "m").reader_type("origin", {})
            for start in range(0, len(data), size):
                reader.feed(data[start : start + size])
            replies.append(reader.finish())
        assert replies[0] == replies[1]


def to_messages(turns, ids):
    """Recorded turns as a user of byref would write them. `ids` are those of the calls that await results."""
    messages, ids = [], list(ids)
    for turn in turns:
        images = [
            {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{i}"}} for i in turn.images
        ]
        content = [{"type": "text", "text": turn.text}, *images] if images else turn.text
        if turn.role == "tool":
            messages.append(ToolMessage(content, ids.pop(0), status="error" if turn.error else "success"))
            continue
        ids = [id or f"made_{len(messages)}_{at}" for at, id in enumerate(turn.ids)]
        calls = [ToolCall(id, n, json.dumps(a)).to_dict() for id, (n, a) in zip(ids, turn.calls, strict=True)]
        messages.append({"role": turn.role, "content": content} | ({"tool_calls": calls} if calls else {}))
    return messages


def follow_ups(name):
    protocol, exchanges = load(name)
    requests = [turns_of(protocol, exchange["request"]) for exchange in exchanges]
    return [
        at
        for at, (before, after) in enumerate(zip(requests, requests[1:], strict=False))  # noqa: RUF007
        if len(after) > len(before) and after[: len(before)] == before
    ]


# These recordings' clients sent back other text than the reply's, so their turns are compared without it.
REWRITTEN = {
    "anthropic-stream-no-args",  # a blank for no text
    "chat-groq-error-400-tool-use-failed",  # reasoning in <think> tags
    "chat-groq-stream-error-tool-use-failed",
    "responses-error-400-orphan-reasoning",  # an edited answer
}


@pytest.mark.parametrize(("name", "at"), [(name, at) for name in NAMES for at in follow_ups(name)])
def test_our_follow_up_says_what_the_recorded_one_says(server, ask, name, at):
    protocol, exchanges = load(name)
    model = server.model(MODELS[name], protocol=protocol)
    before, recorded = (turns_of(protocol, exchanges[index]["request"]) for index in (at, at + 1))
    server.turns += [response(exchanges[at]), "Done."]

    history = to_messages(before, [])
    reply = ask(model, history)
    stored = json.loads(json.dumps(reply.to_message()))
    rest = to_messages(recorded[len(before) + 1 :], [call.id for call in reply.tool_calls])
    model([*history, stored, *rest])

    ours = turns_of(protocol, server.requests[1])
    our_turn, their_turn = ours[len(before)], recorded[len(before)]
    if name in REWRITTEN:
        for turn in [*ours, *recorded]:
            turn.text = "" if turn.role == "assistant" else turn.text
    assert ours == recorded
    if protocol != "openai-chat" or name.startswith(
        "chat-openai-"
    ):  # others add fields that OpenAI does not know
        check_request(protocol, server.requests[1])
    assert [item for item in our_turn.signed if item in their_turn.signed] == their_turn.signed
    results = ours[len(before) + 1 :][: len(our_turn.ids)]
    assert [result.ids[0] for result in results] == our_turn.ids
    assert [turn.error for turn in ours] == [turn.error for turn in recorded]
