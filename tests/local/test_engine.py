"""The plumbing, on a real model that is too small to be right: all that holds is the grammar's doing."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest

from byref import Chat, ContextOverflowError, Model, ProviderError, tool
from byref.models.local import pending_download, unload
from support import local
from support.local import SMALL, workers

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(600)]

STORY = "Write a very long story about the sea."


class Lamp:
    pass


def switch(room: Literal["hall", "café"], on: bool) -> bool:
    """Switch a room's light."""
    return on


def dim(lamp: Lamp) -> str:
    """Dim a lamp."""
    return "dimmed"


def ask_in_new_process(name):
    code = "import sys, byref; print(byref.Model(sys.argv[1])('Hi', max_tokens=3).usage.output_tokens)"
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", code, name], stdout=pipe, stderr=pipe, text=True)


def test_text_streams_and_is_counted():
    stream = Model(SMALL).stream(STORY, max_tokens=12)
    deltas = [chunk.delta for chunk in stream]
    assert len(deltas) > 5 and "".join(deltas) == stream.result.text
    assert (stream.result.finish_reason, stream.result.usage.output_tokens) == ("length", 12)
    assert pending_download(SMALL) is None

    word = stream.result.text.split()[4]
    assert (
        Model(SMALL)(STORY, max_tokens=12, stop=f" {word}").text
        == stream.result.text.partition(f" {word}")[0]
    )


def test_calls_are_well_formed_at_any_temperature():
    model = Model(SMALL, temperature=2).bind_tools(
        [switch], tool_choice="required", parallel_tool_calls=False
    )
    for _ in range(3):
        reply = model("Hello.")
        (made,) = reply.tool_calls
        assert tool(switch).invoke(made) in (True, False) and not reply.text


def test_tool_choice_none_gives_words():
    reply = Model(SMALL)("Switch on the hall.", tools=[switch], tool_choice="none", max_tokens=15)
    assert reply.text and "<tool" not in reply.text and not reply.tool_calls


def test_a_cut_off_call_never_runs():
    reply = Model(SMALL)("Go.", tools=[switch], tool_choice="switch", max_tokens=14)
    assert reply.finish_reason == "length" and "cut off" in reply.tool_calls[0].problem


def test_an_object_slot_gets_the_one_value_of_its_type():
    lamp, chat = Lamp(), Chat(Model(SMALL, max_tokens=60), [dim])
    values = {"number": 1, "desk": lamp, "text": "lamp"}
    chat("Dim.", values=values, tool_choice="dim", parallel_tool_calls=False, max_steps=1)
    assert chat.results["r1"] == "dimmed"


def test_a_prompt_past_the_context_is_refused_and_the_engine_stays_up():
    Model(SMALL)("Hi", max_tokens=1)
    before = workers()
    for size in (9_000, 5_000_000):
        with pytest.raises(ContextOverflowError, match="8,192"):
            Model(SMALL)("sea " * size)
    assert Model(SMALL)("Hi", max_tokens=2).text and workers() == before


async def test_cancellation_ends_generation():
    unload()
    async for _ in Model(SMALL).astream(STORY):
        (worker,) = workers()
        break
    while worker.is_running():
        await asyncio.sleep(0.02)
    assert (await Model(SMALL).ainvoke("Hi", max_tokens=2)).text


def test_an_engine_that_dies_is_an_error_and_starts_again():
    unload()
    with pytest.raises(ProviderError, match="memory"):
        for _ in Model(SMALL).stream(STORY):
            for worker in workers():
                worker.kill()
    assert Model(SMALL)("Hi", max_tokens=2).text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_get_their_own_replies():
    def ask(length):
        return Model(SMALL)(STORY, max_tokens=length).usage.output_tokens

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(1, 5))) == [1, 2, 3, 4]
    if hasattr(os, "fork"):
        if not (child := os.fork()):
            try:
                os._exit(ask(5))
            finally:
                os._exit(0)
        assert (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), ask(2)) == (5, 2)


@pytest.mark.parametrize(
    ("template", "rooms"),
    [
        (local.TAGGED_TEMPLATE, ["hall", "café"]),
        (local.TOKEN_TEMPLATE, ["hall"]),
        (local.SINGLE_TEMPLATE, ["hall"]),
    ],
    ids=["tags", "tokens", "bare"],
)
def test_a_model_calls_in_the_format_of_its_own_template(model_folder, cache, template, rooms):
    model = Model(f"local/{model_folder(template)}", max_tokens=100)
    calls = [
        {"id": room, "function": {"name": "switch", "arguments": {"room": room, "on": True}}}
        for room in rooms
    ]
    shown = [
        "Lights on.",
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": one["id"], "content": "true"} for one in calls),
    ]
    # Shown the same turn three times, even this model makes it a fourth time of its own accord.
    stream = model.stream([*shown * 3, shown[0]], tools=[switch])
    streamed = [made for chunk in stream for made in chunk.tool_calls]
    assert [made["args"]["room"] for made in streamed] == rooms
    assert (stream.result.tool_calls, stream.result.text) == (streamed, "")


def test_a_call_whose_opening_tag_is_a_token_is_not_taken_for_text(model_folder, cache):
    model = Model(f"local/{model_folder(local.TAG_TOKEN_TEMPLATE)}", max_tokens=40)
    reply = model("Lights on in the hall.", tools=[switch], tool_choice="required", parallel_tool_calls=False)
    assert (reply.text, [made.name for made in reply.tool_calls]) == ("", ["switch"])


def test_a_killed_first_start_breaks_nothing_and_two_at_once_quantise_once(model_folder, cache):
    name = f"local/{model_folder()}"
    with ask_in_new_process(name) as first:
        while not any(cache.glob("*.partial/*")):
            assert first.poll() is None
            time.sleep(0.01)
        first.kill()
    outputs = [process.communicate() for process in [ask_in_new_process(name) for _ in range(2)]]
    assert [out for out, _ in outputs] == ["3\n", "3\n"]
    assert sorted(err.count("\n") for _, err in outputs) == [0, 1]
    assert len([entry for entry in cache.iterdir() if entry.is_dir()]) == 1


def test_memory_stays_bounded_since_a_full_cache_restarts_the_engine():
    unload()
    served_by = []
    for number in range(10):
        Model(SMALL)(f"Count to {number}.", max_tokens=1)
        served_by += workers()
    assert [served_by.count(worker) for worker in dict.fromkeys(served_by)] == [8, 2]
