"""The whole loop against llama.cpp's server, which speaks three of the four protocols."""

from typing import Literal

import pytest

from byref import Chat, ContextOverflowError, Model
from support.llama import example, llama_server
from support.needs import program

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"]),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(program("llama-server"), tmp_path_factory.mktemp("llama")) as address:
        yield address


@pytest.fixture
def model(url, protocol):
    return Model(
        "smollm2", base_url=url, provider="llamacpp", protocol=protocol, temperature=0, max_tokens=60
    )


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_runs_and_the_model_reads_its_result(model, streamed):
    asked = []

    def door_code(city: Literal["Oslo", "Rome", "Lima"]) -> str:
        """The door code of our office in a city."""
        asked.append(city)
        return "4711"

    chat = Chat(model, tools=[door_code], hist=[*example("Rome", "1250"), *example("Lima", "9083")])
    options = {"tool_choice": "required", "max_steps": 1, "parallel_tool_calls": False}
    if streamed:
        stream = chat.stream("What is the door code in Oslo?", **options)
        list(stream)
    reply = stream.result if streamed else chat("What is the door code in Oslo?", **options)
    assert asked == ["Oslo"], chat.hist
    assert len(chat.hist[9]["tool_calls"]) == 1
    assert "4711" in reply.text
    assert reply.usage.input_tokens > 50 and reply.usage.output_tokens > 5


def test_a_prompt_past_the_context(model):
    with pytest.raises(ContextOverflowError):
        model("word " * 3000)
