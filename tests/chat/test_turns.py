import dataclasses
import datetime
import gc
import itertools
import json
import logging
import os
import sqlite3
import weakref

import numpy as np
import pandas as pd
import pytest

from byref import (
    AsyncChat,
    Chat,
    ProviderError,
    Reply,
    ToolCall,
    ToolResponse,
    Usage,
    UsageError,
    execute_tool_calls,
    tool,
)
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, echo, play, shown
from support.endpoint import eventually


@pytest.mark.parametrize(
    ("mistake", "told"),
    [
        (call("ad"), "no such tool. The tools are: add"),
        (ToolCall("", "add", '{"a": 1'), "line 1 column 8"),
        (ToolCall("", "add", "[1, 2]"), "one JSON object"),
        (ToolCall("", "add", '{"a": NaN, "b": 1}'), "NaN"),
        (ToolCall("", "add", '{"a": "\\ud800", "b": 1}'), "surrogate"),
        (ToolCall("", "add", '{"a": ' + "[" * 101 + "]" * 101 + "}"), "100 levels"),
        (ToolCall("", "add", '{"a": ' + "[" * 50_000), "100 levels"),
        (call("add", a="x" * 16_000_001), "16,000,000"),
        (call("add", a="one", b=2), "a: Input should be a valid integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_goes_back_to_the_model(mistake, told):
    first, second = shown(play([add], [mistake, call("add", a=1, b=2)], tc_refs=False))
    assert told in first
    assert second == "3"


def test_a_traceback_goes_to_the_log_and_not_to_the_model(caplog):
    def broken():
        raise OSError("disk full")

    with caplog.at_level(logging.WARNING, "byref"):
        assert shown(play([broken], call("broken"))) == ["Error executing broken: disk full"]
    assert "test_turns.py" in caplog.text


@dataclasses.dataclass
class Visit:
    day: datetime.date


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("as it is", "as it is"),
        (None, "null"),
        ({"é": [1.5, True]}, '{"é": [1.5, true]}'),
        ([Visit(datetime.date(2027, 1, 2))], '[{"day": "2027-01-02"}]'),
        ({datetime.date(2027, 1, 2): {2, 1}}, '{"2027-01-02": [1, 2]}'),
        (os.fsdecode(b"caf\xe9"), "caf\\udce9"),
    ],
    ids=repr,
)
def test_results_as_text(value, text):
    assert shown(play([tool(lambda: value, name="get")], call("get"), tc_refs=False)) == [text]


def test_max_steps_ends_with_a_closing_request_whose_calls_never_run():
    model = ScriptedModel([call("add", a=1, b=1)] * 2 + [["So far 2.", call("add", a=9, b=9)]])
    chat = Chat(model, [add])
    reply = chat("go", max_steps=2, tool_choice="add")
    assert (reply.text, reply.finish_reason, reply.tool_calls) == ("So far 2.", "max_steps", [])
    assert [r.tool_choice and r.tool_choice.type for r in model.requests] == ["function", None, "none"]
    assert len({r.tools for r in model.requests}) == 1
    assert shown(chat) == ["2", "2"]
    assert_valid(chat.hist)


def test_cut_replies_run_nothing_take_no_names_and_are_bounded():
    cut = Reply(tool_calls=[call("add", a=1, b=1)], finish_reason="length")
    chat = Chat(ScriptedModel([cut] * 3 + [call("add", a=2, b=2), "4"]), [add], tc_refs=True)
    assert chat("go").finish_reason == "length"
    assert all("token limit" in told for told in shown(chat))
    chat("again")
    assert dict(chat.results) == {"r1": 4}


def test_a_token_budget_stops_before_the_next_request():
    costly = Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(400, 100))
    chat = Chat(ScriptedModel([costly] * 5), [add])
    reply = chat("go", token_budget=1200)
    assert (reply.finish_reason, reply.usage.total_tokens, chat.usage.requests) == ("budget", 1000, 2)
    assert_valid(chat.hist)


def test_after_an_error_finished_calls_stay_and_a_message_can_be_sent_again():
    ran = []
    down = ProviderError("down")
    chat = Chat(
        ScriptedModel([down, call("note"), down, "Noted."]), [tool(lambda: ran.append(1), name="note")]
    )
    for _ in range(2):
        with pytest.raises(ProviderError):
            chat("go")
    assert chat().text == "Noted."
    assert [message["role"] for message in chat.hist] == ["user", "assistant", "tool", "assistant"]
    assert ran == [1]


def test_edits_to_the_history_are_honoured():
    model = ScriptedModel(["One.", "Two."])
    chat = Chat(model, system="Be brief.", hist=[("user", "Hello"), ("assistant", "Hi")])
    chat("Count")
    chat.hist[0]["content"] = "Good day"
    chat.hist.append(Reply(text="Also this."))
    chat("More")
    sent = [message["content"] for message in model.requests[1].messages]
    assert sent == ["Be brief.", "Good day", "Hi", "Count", "One.", "Also this.", "More"]


def test_with_no_message_the_calls_that_lack_results_run():
    calls = [ToolCall("a", "echo", '{"value": 1}').to_dict(), ToolCall("b", "echo", '{"value": 2}').to_dict()]
    hist = ["go", {"role": "assistant", "content": None, "tool_calls": calls}]
    hist.append({"role": "tool", "tool_call_id": "a", "content": "kept"})
    chat = Chat(ScriptedModel(["Done."]), [echo], hist=hist)
    assert chat().text == "Done."
    assert shown(chat) == ["kept", "2"]


@pytest.mark.parametrize(
    ("send", "cause"),
    [
        (lambda chat: chat("go", tools=[add]), "cannot change within a chat"),
        (lambda chat: chat("go", tool_choice="ad"), "tools are: add"),
        (lambda chat: chat("go", max_steps=-1), "max_steps"),
        (lambda chat: chat("go", max_step=3), "max_step"),
        (lambda chat: chat(""), "empty"),
        (lambda chat: chat(), "nothing to go on from"),
        (lambda chat: chat(42), "part of a message"),
    ],
)
def test_bad_messages_leave_the_chat_as_it_was(send, cause):
    chat = Chat(ScriptedModel([]), [add])
    with pytest.raises(UsageError, match=cause):
        send(chat)
    assert chat.hist == []


@pytest.mark.parametrize("kind", [Chat, AsyncChat])
async def test_events(kind):
    def leak(n: int):
        raise ValueError("bad n")

    turns = [["One moment.", call("add", a=1, b=2), call("leak", n="$`r1`")], "All done."]
    stream = kind(ScriptedModel(turns), [add, leak], tc_refs=True, system="Secret rules").stream("go")
    events = [event async for event in stream] if kind is AsyncChat else list(stream)
    request = ["request_started", "text_delta", "text_delta", "reply_finished"]
    calls = ["call_started", "call_finished"] * 2
    assert [event.type for event in events] == [
        *["turn_started", *request, *calls, "round_finished", *request, "round_finished", "turn_finished"]
    ]
    assert stream.result.text == events[-1].text == "All done."
    assert "Traceback" in events[8].traceback
    sent = json.dumps([event.to_dict() for event in events], allow_nan=False)
    assert "Traceback" not in sent
    assert "Secret rules" not in sent
    assert events[8].to_dict()["sources"] == [
        {"argument": "n", "reference": "r1", "name": "r1", "call_id": "call_1"}
    ]


def test_forks_go_their_own_ways():
    model = ScriptedModel(
        [call("add", a=1, b=1), "2", call("add", a="$`r1`", b=1), "3", call("add", a="$`r1`", b=5), "7"]
    )
    chat = Chat(model, [add], tc_refs=True)
    chat("start")
    fork = chat.fork()
    fork.hist[0]["content"] = "edited"
    chat("one more")
    fork("five more")
    assert (dict(chat.results), dict(fork.results)) == ({"r1": 2, "r2": 3}, {"r1": 2, "r2": 7})
    assert chat.hist[0]["content"] == "start"


@pytest.mark.parametrize("streamed", [False, True])
def test_a_dropped_chat_frees_its_results_at_once(streamed):
    class Large:
        pass

    gc.disable()
    try:
        chat = Chat(ScriptedModel([call("make"), "done"]), [tool(lambda: Large(), name="make")], tc_refs=True)
        list(chat.stream("go")) if streamed else chat("go")
        result = weakref.ref(chat.results["r1"])
        chat.model.requests.clear()
        del chat
        Chat(ScriptedModel(["The loop has let go of the last turn."]))("go")
        assert result() is None
    finally:
        gc.enable()


def test_a_long_result_is_freed_soon_after_its_chat_and_stays_whole_for_whoever_keeps_it():
    class Marker:
        pass

    def make():
        return {"rows": [{"note": f"{n:050}", "marker": Marker()} for n in range(50_000)]}

    def chat_that_passes_rows_to(take):
        calls = [call("make"), call("take", rows="$`r1.rows`"), "done"]
        chat = Chat(ScriptedModel(calls), [make, tool(take, name="take")], tc_refs=True)
        chat("go")
        chat.model.requests.clear()
        return chat

    kept = []
    chat = chat_that_passes_rows_to(lambda rows: kept.append(rows))
    marker = weakref.ref(chat.results["r1"]["rows"][0]["marker"])
    del chat
    Chat(ScriptedModel(["The loop has let go of the last turn."]))("go")
    assert [row["note"] for row in kept[0]] == [f"{n:050}" for n in range(50_000)]
    kept.clear()
    eventually(lambda: marker() is None)


class ObjectId:
    def __str__(self):
        return "65a1"


def test_with_references_off_a_part_that_is_not_json_hides_nothing():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    values = [
        [{"id": ObjectId(), "n": n} for n in range(50)],
        {"scores": np.arange(50)},
        connection.execute("select 1 as a").fetchall(),
        pd.DataFrame({"n": range(1000, 1050)}),
    ]
    connection.close()
    get = tool(lambda n: values[n], name="get")
    *as_json, table = shown(play([get], [call("get", n=n) for n in range(4)], tc_refs=False))
    assert list(map(json.loads, as_json)) == [
        [{"id": "65a1", "n": n} for n in range(50)],
        {"scores": list(range(50))},
        [{"a": 1}],
    ]
    assert all(str(n) in table for n in range(1000, 1050))


def test_with_references_off_a_generator_function_runs():
    def few():
        yield from "ab"

    async def later():
        yield 1

    def endless():
        yield from itertools.count()

    told = shown(play([few, later, endless], [call("few"), call("later"), call("endless")], tc_refs=False))
    assert told[:2] == ['["a", "b"]', "[1]"]
    assert told[2].startswith("[0, 1, 2")
    assert "[Cut: " in told[2][-100:]


def test_one_block_is_a_response():
    block = {"type": "text", "text": "hi"}
    assert ToolResponse(block).content == [block]


def test_a_number_past_the_range_of_a_float_is_refused():
    def cap(limit: float | None):
        return limit

    assert "1e999 is too large" in shown(play([cap], ToolCall("", "cap", '{"limit": 1e999}')))[0]


def test_a_traceback_starts_in_the_tool():
    def broken():
        raise OSError("disk full")

    events = Chat(ScriptedModel([call("broken"), "ok"]), [broken]).stream("go")
    (trace,) = [event.traceback for event in events if event.type == "call_finished"]
    assert trace.splitlines()[1].endswith("in broken")


def test_a_function_by_name_takes_a_strict_null_as_its_default():
    def find(limit: int = 10):
        return limit

    (message,) = execute_tool_calls([ToolCall("a", "find", '{"limit": null}')], {"find": find})
    assert message["content"] == "10"


@pytest.mark.parametrize(
    ("of_chat", "of_message"),
    [
        ({"max_concurrency": None}, {}),
        ({"max_result_bytes": "1GB"}, {}),
        ({"system": ["Be brief."]}, {}),
        ({"tools": 5}, {}),
        ({}, {"max_steps": None}),
        ({}, {"tool_choice": ["add"]}),
        ({}, {"values": [1]}),
        ({}, {"output": {"type": "object"}}),
    ],
    ids=str,
)
def test_an_option_of_the_wrong_type_is_named(of_chat, of_message):
    model = ScriptedModel([])
    with pytest.raises(UsageError, match=next(iter(of_chat | of_message))):
        Chat(model, **of_chat)("go", **of_message)
    assert model.requests == []


def test_the_model_can_be_set_by_name():
    chat = Chat(ScriptedModel([]))
    chat.model = "claude-sonnet-4-5"
    assert chat.model.name == "claude-sonnet-4-5"
