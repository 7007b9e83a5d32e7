"""Several libraries may each make a span for one request or call. It counts once, however they arrive."""

import random
from itertools import pairwise

import pytest

from byref.record import wire
from byref.record.store.results import RunFilter
from support.spans import TRACE, request, span, translated

OWN = {"gen_ai.agent.call.id": "agent"}
WAYS = ["together", "as they end", "backwards", 1, 2]  # a number is the seed of a random way


def timed(number, attributes, parent, library, start, end):
    start, end = (str((1772600000 + second) * 10**9) for second in (start, end))
    return span(number, attributes, parent, library=library, startTimeUnixNano=start, endTimeUnixNano=end)


def chat(tokens=None, reply=None, said=None):
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": tokens and 1}
    messages = said and [{"role": "user", "content": text} for text in said]
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.id": reply,
        "gen_ai.input.messages": messages,
    }
    return {name: value for name, value in (attributes | usage).items() if value}


def tool(name, call_id=None):
    return {"gen_ai.tool.name": name} | ({"gen_ai.tool.call.id": call_id} if call_id else {})


def arrive(store, spans, way):
    """Send the spans, and then all of them again, as an exporter may."""
    spans = sorted(spans, key=lambda span: span["endTimeUnixNano"], reverse=way == "backwards")
    cuts = [0, len(spans)] if way == "together" else range(len(spans) + 1)
    if isinstance(way, int):
        rng = random.Random(way)
        rng.shuffle(spans)
        cuts = [0, *sorted(rng.sample(range(len(spans)), 2)), len(spans)]
    for start, end in list(pairwise(cuts)) * 2:
        store.add(translated(request(spans[start:end], False), False).records)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("own", [OWN, {}], ids=["named run", "the trace's run"])
def test_spans_inside_each_other_count_once(store, way, own):
    spans = [
        timed(1, own | {"gen_ai.operation.name": "invoke_agent"}, None, "framework", 0, 99),
        timed(2, own | chat(100), 1, "framework", 1, 10),
        timed(3, chat(100, "a", ["one"]), 2, "sdk", 2, 9),
        timed(4, chat(100, "a"), 3, "gateway", 3, 12),  # its clock is ahead
        timed(5, own | tool("shop_add", "c1"), 1, "framework", 20, 30),
        timed(6, tool("add"), 5, "mcp", 21, 29),
        timed(7, own | chat(), 1, "framework", 40, 50),
        timed(8, chat(200, "b", ["one", "two"]), 7, "sdk", 41, 49),
    ]
    arrive(store, spans, way)
    stats, run = store.stats(), store.run("agent" if own else TRACE)
    assert (stats.runs, stats.steps, stats.tool_calls, stats.input_tokens) == (1, 2, 1, 300)
    assert (run.summary.input_tokens, run.summary.tools) == (300, {"shop_add": 1})
    said = [[message["content"] for message in wire.conversation(step, store.step)[0]] for step in run.steps]
    assert said == [["one"], ["one", "two"]]
    assert [found.run_id for found in store.runs(RunFilter(search="two")).runs] == [run.summary.run_id]


@pytest.mark.parametrize("way", WAYS)
def test_spans_side_by_side_count_once(store, way):
    spans = [
        timed(1, chat(100, "a"), 9, "wrapper", 1, 10),
        timed(2, chat(100, "a"), 9, "sdk", 2, 9),
        timed(3, chat(200), 9, "wrapper", 20, 30),
        timed(4, chat(200, "b"), 8, "gateway", 21, 29),  # below an HTTP span
    ]
    arrive(store, spans, way)
    assert (store.stats().steps, store.stats().input_tokens) == (2, 300)


@pytest.mark.parametrize("way", WAYS)
def test_requests_and_calls_that_only_look_alike_all_count(store, way):
    spans = [
        timed(1, chat(100, "a"), 99, "sdk", 1, 10),
        timed(2, chat(100, "a"), 99, "sdk", 2, 9),  # at the same time, through the same library
        timed(3, chat(100, "b"), 99, "other", 3, 8),  # with another reply
        timed(4, chat(), 99, "framework", 20, 30),  # it wraps two requests, and has no counts
        timed(5, chat(100, "c"), 4, "sdk", 21, 23),
        timed(6, chat(100, "d"), 4, "sdk", 24, 29),
        timed(7, tool("walk", "c1"), 99, "framework", 40, 50),
        timed(8, tool("walk", "c2"), 7, "framework", 41, 45),
        timed(9, tool("fetch"), 7, "mcp", 46, 49),
    ]
    arrive(store, spans, way)
    stats = store.stats()
    assert (stats.steps, stats.input_tokens, stats.tool_calls) == (5, 500, 3)


@pytest.mark.parametrize("way", WAYS)
def test_a_request_that_a_tool_makes_belongs_to_the_tools_run(store, way):
    arrive(store, [timed(1, OWN | tool("ask"), 9, "framework", 1, 9), timed(2, chat(7), 1, "sdk", 2, 8)], way)
    assert [(run.run_id, run.input_tokens) for run in store.runs().runs] == [("agent", 7)]


def test_a_web_request_that_ends_later_is_the_run_of_its_steps(store):
    web = timed(9, {"http.route": "/"}, None, "web", 0, 20)
    store.add(translated(request([web], False), False).records)
    assert store.stats().runs == 0
    arrive(
        store, [timed(1, chat(7, said=["Hi"]) | {"output.value": "Yo"}, 9, "sdk", 1, 9), web], "as they end"
    )
    [run] = store.runs().runs
    assert (run.status, run.prompt, run.response, run.duration_ms) == ("ok", "Hi", "Yo", 20_000)
