"""The provider's own structured output."""

import json
from dataclasses import dataclass, make_dataclass

import jsonschema_rs
import pytest

from byref import Chat
from byref.errors import ContextOverflowError, RequestError
from support.chats import add
from support.pieces import streamed_text
from support.server import Raw, call
from support.vendors import check_request

VENDORS = {
    "openai-chat": ("gpt-5", "openai"),
    "openai-responses": ("gpt-5", "openai"),
    "anthropic": ("claude-sonnet-5-6", "anthropic"),
    "gemini": ("gemini-3-pro", "gemini"),
}


@dataclass
class City:
    name: str
    people: int = 0


@dataclass
class Solution:
    answer: int


def vendor(server, protocol, **options):
    name, provider = VENDORS[protocol]
    return server.model(name, provider=provider, protocol=protocol, **options)


def enforced(body):
    """The schema that a request has the server enforce, in any protocol."""
    return (
        body.get("response_format", {}).get("json_schema", {}).get("schema")
        or body.get("text", {}).get("format", {}).get("schema")
        or body.get("output_config", {}).get("format", {}).get("schema")
        or body.get("generationConfig", {}).get("responseJsonSchema")
        or body.get("format")
    )


def refusal(message, status=400):
    return Raw({"error": {"message": message}}, status)


@pytest.mark.parametrize("protocol", VENDORS)
def test_the_schema_goes_with_every_step_in_the_vendors_own_field(server, protocol):
    server.turns += [call("add", a=1, b=2), '{"name": "Oslo", "people": 3}', "Bye."]
    chat = Chat(vendor(server, protocol, reasoning_effort="high"), [add])
    assert chat("Which?", output=City).output == City("Oslo", 3)
    chat("Thanks.")
    first, second, plain = server.requests
    assert list(enforced(first)["properties"]) == ["name", "people"]
    assert enforced(second) == enforced(first) and enforced(plain) is None
    assert "high" in json.dumps(first).lower()  # The effort shares an object with the schema.
    check_request(protocol, first)


@pytest.mark.parametrize("protocol", VENDORS)
@pytest.mark.parametrize(
    ("kind", "written", "output"),
    [
        (list[int], {"answer": [1, 2]}, [1, 2]),
        (int | None, {"answer": None}, None),
        (City, {"answer": "$`city`"}, City("Oslo", 7)),
        (City, {"answer": {"name": "Rome", "people": "$`city.people`"}}, City("Rome", 7)),
        (list[City], {"answer": ["$`city`"]}, [City("Oslo", 7)]),
        (Solution, {"answer_": {"answer": 4}}, Solution(4)),
    ],
)
def test_any_type_and_any_reference_fits_what_is_enforced(server, protocol, kind, written, output):
    server.turns.append(json.dumps(written))
    chat = Chat(vendor(server, protocol))
    stream = chat.stream("Which?", values={"city": {"name": "Oslo", "people": 7}}, output=kind)
    text = streamed_text(list(stream))
    assert jsonschema_rs.is_valid(enforced(server.requests[0]), written)
    assert not jsonschema_rs.is_valid(enforced(server.requests[0]), dict.fromkeys(written, 0.5))
    assert stream.result.output == output
    assert text == stream.result.text
    assert json.loads(text) == json.loads(json.dumps(output, default=vars))
    assert chat.hist[-1]["content"] == json.dumps(written)


def test_a_server_that_ignores_the_schema_is_understood(server):
    server.turns.append('{"answer": 4}')
    assert Chat(vendor(server, "anthropic"), tc_refs=True)("?", output=Solution).output == Solution(4)


def test_null_stands_for_a_field_that_was_left_out(server):
    server.turns.append('{"name": "Oslo", "people": null}')
    *events, last = Chat(vendor(server, "openai-responses")).stream("Which?", output=City)
    assert enforced(server.requests[0])["required"] == ["name", "people"]
    assert last.output == City("Oslo", 0)
    assert [event.partial for event in events if event.type == "output_delta"][-1] == {"name": "Oslo"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("llama", {"provider": "groq"}),
        ("qwen", {"provider": "ollama"}),
        ("gemini-2.5-pro", {"provider": "gemini"}),
        ("any", {}),
    ],
)
def test_some_servers_enforce_it_only_without_tools(server, name, options):
    server.turns += ['{"name": "Oslo"}'] * 2
    for tools in [], [add]:
        assert Chat(server.model(name, **options), tools)("Which?", output=City).output == City("Oslo")
    assert [enforced(body) is not None for body in server.requests] == [True, False]


MANY_UNIONS = make_dataclass("Wide", [(f"field_{n}", int | None) for n in range(17)])


@pytest.mark.parametrize(
    ("name", "provider", "kind", "options"),
    [
        ("gpt-5", "openai", dict[str, int], {}),
        ("gpt-5", "openai", str, {}),
        ("gpt-5", "openai", City, {"extra_body": {"text": {"format": None}}}),
        ("deepseek-chat", "deepseek", City, {}),
        ("claude-3-7-sonnet", "anthropic", City, {}),
        ("claude-sonnet-4-5", "anthropic", MANY_UNIONS, {}),
        ("gemini-3-pro", "gemini", City, {"tool_choice": "required"}),
    ],
)
def test_words_alone_where_it_cannot_be_enforced(server, name, provider, kind, options):
    server.turns.append(refusal("no"))
    tools = [add] if "tool_choice" in options else []
    with pytest.raises(RequestError):
        Chat(server.model(name, provider=provider), tools)("Which?", output=kind, **options)
    (body,) = server.requests
    assert enforced(body) is None and "fits this schema" in json.dumps(body)


@pytest.mark.parametrize("protocol", VENDORS)
@pytest.mark.parametrize("refused", [refusal("Bad input"), refusal("failed to parse grammar", 500)])
def test_a_refused_schema_is_not_sent_again(server, protocol, refused):
    server.turns += [refused, "[1]", "[2]", "3"]
    chat = Chat(vendor(server, protocol))
    assert [*chat.stream("One?", output=list[int])][-1].output == [1]
    assert (chat("Two?", output=list[int]).output, chat("Three?", output=int).output) == ([2], 3)
    assert [enforced(body) is not None for body in server.requests] == [True, False, False, True]


def test_it_falls_back_once_and_not_for_an_overflow(server):
    server.turns += [refusal("Bad schema"), refusal("Bad schema"), refusal("The prompt is too long")]
    with pytest.raises(RequestError):
        Chat(vendor(server, "anthropic"))("Which?", output=City)
    with pytest.raises(ContextOverflowError):
        Chat(vendor(server, "anthropic"))("Which?", output=City)
    assert len(server.requests) == 3
