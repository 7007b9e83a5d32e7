"""Our requests, against the request types of the openai, anthropic and google-genai packages."""

import re
from typing import get_args

import pytest
from anthropic.types import Model as ClaudeModel

from byref import Chat, ToolResponse
from support.city import PNG, now, weather
from support.needs import ROOT
from support.server import call
from support.vendors import check_request

SETTINGS = {
    "openai-chat": {"temperature": 0.5, "top_p": 0.5, "seed": 1, "stop": "END", "presence_penalty": 1},
    "openai-responses": {"temperature": 0.5, "top_p": 0.5},
    "anthropic": {"stop": "END", "extra_body": {"metadata": {"user_id": "u"}}},
    "gemini": {
        "temperature": 0.5,
        "top_p": 0.5,
        "top_k": 3,
        "seed": 1,
        "stop": "END",
        "frequency_penalty": 1,
    },
}


def chart() -> ToolResponse:
    """Draw."""
    return ToolResponse(["A chart", PNG])


@pytest.mark.parametrize("name", ["claude-sonnet-4-5", "claude-opus-5-6", "gemini-2.5-pro"])
@pytest.mark.parametrize("choice", [None, "auto", "required", "chart"])
@pytest.mark.parametrize("effort", [None, "none", "high"])
def test_a_whole_conversation_fits(server, protocol, name, choice, effort):
    server.turns += [["Well.", call("chart"), call("weather", town=1)], call("now"), "Done.", "Bye."]
    model = server.model(
        name, protocol=protocol, max_tokens=9000, reasoning_effort=effort, **SETTINGS[protocol]
    )
    tools = [chart, weather.with_options(strict=True), now]
    chat = Chat(model, tools=tools, system="Be brief.", tc_refs=True)
    chat(["Look", PNG], tool_choice=choice, max_steps=2, parallel_tool_calls=False)
    list(chat.stream("Thanks"))
    assert len(server.requests) == 4
    for body in server.requests:
        check_request(protocol, body)


@pytest.mark.parametrize("change", [{"misspelt": 1}, {"tools": [{"type": "function", "nmae": "x"}]}])
def test_the_check_can_fail(server, protocol, change):
    server.turns.append("Hello")
    server.model(protocol=protocol)("Hi")
    with pytest.raises((AssertionError, ValueError)):
        check_request(protocol, server.requests[0] | change)


def test_the_models_that_we_advise_are_in_anthropics_list():
    files = [*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.py")]
    files += ROOT.glob("src/**/*.py")
    advised = {name for file in files for name in re.findall(rb"claude-[a-z]+-\d[\d-]*", file.read_bytes())}
    assert advised and {name.decode() for name in advised} <= set(get_args(get_args(ClaudeModel)[0]))
