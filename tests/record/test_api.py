"""Recording by hand. The first tests are the uses that contextcompany documents for `tool_call`."""

import asyncio
import json
import os
import stat
import time
import uuid
from datetime import date
from pathlib import Path

import numpy as np
import pytest

from byref import run, step, submit_feedback, tool_call
from byref.record import wire
from byref.record.values import MAX_RECORD_BYTES
from support.endpoint import stored, stored_runs


def finish(r):
    r.prompt(user_prompt="question").response("answer").end()
    return stored(r.run_id)


def only_call(r):
    (call,) = finish(r).tool_calls
    return call


def test_a_call_made_from_a_run():
    r = run()
    tc = r.tool_call(tool_name="get_weather")
    tc.args({"location": "San Francisco"})
    tc.result({"temperature": 65, "condition": "sunny"})
    assert tc.end() is None
    found = finish(r)
    (call,) = found.tool_calls
    assert call == {
        "type": "tool_call",
        "run_id": r.run_id,
        "tool_call_id": str(uuid.UUID(call["tool_call_id"], version=4)),
        "tool_name": "get_weather",
        "args": '{"location": "San Francisco"}',
        "result": '{"temperature": 65, "condition": "sunny"}',
        "status_code": 0,
        "start_time": call["start_time"],
        "end_time": call["end_time"],
    }
    assert abs(wire.parse_time(call["end_time"]) - time.time()) < 600
    assert (found.record["prompt"], found.record["response"]) == ({"user_prompt": "question"}, "answer")
    assert found.summary.status == "ok"


def test_a_call_made_from_the_runs_id():
    r = run()
    tool_call(run_id=r.run_id, tool_name="search_database").result({"count": 42, "rows": [...]}).end()
    assert json.loads(only_call(r)["result"]) == {"count": 42, "rows": ["..."]}


def test_strings_are_kept_as_they_are():
    r, arguments = run(), json.dumps({"language": "python", "code": "print('Hello, world!')"})
    r.tool_call(tool_name="execute_code").args(arguments).result("Hello, world!").end()
    call = only_call(r)
    assert (call["args"], call["result"]) == (arguments, "Hello, world!")


def test_the_name_can_come_later_but_has_to_come():
    r = run()
    tc = r.tool_call()
    with pytest.raises(ValueError, match=r"^\[TCC\].*name is required"):
        tc.end()
    tc.name("fetch_data").result({"status": "success", "data": [...]}).end()
    assert only_call(r)["tool_name"] == "fetch_data"


def test_many_calls_keep_their_order():
    r, names = run(), ["get_weather", "get_time", "search_restaurants"]
    for name in names:
        r.tool_call(tool_name=name).end()
    assert [call["tool_name"] for call in finish(r).tool_calls] == names


def test_a_call_made_from_an_ended_step_is_linked_to_it():
    r = run()
    s = r.step()
    s.prompt("I need to call a tool...").response("Calling...").finish_reason("tool_calls").end()
    s.tool_call(tool_name="web_search").result({"results": [...]}).end()
    found = finish(r)
    assert found.tool_calls[0]["step_id"] == found.steps[0]["step_id"]
    assert found.steps[0]["finish_reason"] == "tool_calls"


def test_a_failed_call_in_a_failed_run():
    r = run()
    r.tool_call(tool_name="risky_operation").error("Operation failed: boom")
    found = finish(r.status(2, "Tool execution failed"))
    statuses = [(each["status_code"], each["status_message"]) for each in (*found.tool_calls, found.record)]
    assert statuses == [(2, "Operation failed: boom"), (2, "Tool execution failed")]


def test_partial_success_keeps_its_message():
    r = run()
    r.tool_call(tool_name="batch_processor").status(0, "2 items failed").status(1).end()
    call = only_call(r)
    assert (call["status_code"], call["status_message"]) == (1, "2 items failed")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"scores": {"positive": 0.95}}, {"scores": {"positive": 0.95}}),
        ({"status": 200, "data": {...}}, {"status": 200, "data": ["..."]}),
        ({"query": "SELECT * WHERE status = ?", "params": ["pending"]},) * 2,
        ({"content": {...}, "size_bytes": 1024}, {"content": ["..."], "size_bytes": 1024}),
        ({date(2024, 3, 15): Path("a"), "b": b"\xff"}, {"2024-03-15": "a", "b": "b'\\xff'"}),
        (None, None),
    ],
)
def test_structured_values(value, expected):
    r = run()
    r.tool_call("tool").result(value).end()
    assert json.loads(only_call(r)["result"]) == expected


def test_an_authorization_header_never_reaches_the_disk():
    r = run().metadata(api_key="abc-secret-123").prompt("use password=abc-secret-456")
    arguments = {"method": "GET", "headers": {"Authorization": "Bearer abc-secret-789"}, "max_tokens": 5}
    r.tool_call(tool_name="api_request").args(arguments).error("abc-secret-789 has expired")
    home = Path(os.environ["BYREF_HOME"])
    assert not any(b"abc-secret" in path.read_bytes() for path in home.iterdir())
    assert all(stat.S_IMODE(path.stat().st_mode) == 0o600 for path in home.iterdir())
    assert json.loads(only_call(r)["args"]) == arguments | {"headers": {"Authorization": "[REDACTED]"}}


def test_any_value_can_be_recorded():
    class Hostile:
        def __repr__(self):
            raise RuntimeError

    circular, numbers = [], iter([1, 2])
    circular.append(circular)
    r, values = run(), [Hostile(), circular, numbers, "\ud800", float("nan"), np.arange(3), 10**5000, ...]
    for value in values:
        r.tool_call("tool").args(value).result({"value": value}).end()
    r.metadata({1: Hostile()}).prompt(Hostile()).response(circular).end()
    texts = [call["args"] for call in stored(r.run_id).tool_calls]
    assert len(texts) == len(values)
    assert texts[3:6] == ["\\ud800", "NaN", "array([0, 1, 2])"]
    assert list(numbers) == [1, 2]


def test_a_value_is_recorded_as_it_was_when_it_was_set():
    r, rows = run(), [1]
    tc = r.tool_call("tool").result(rows)
    rows.append(2)
    tc.end()
    tc.result("too late")
    assert only_call(r)["result"] == "[1]"


def test_a_steps_fields():
    r = run(run_id="mine", session_id="s", conversational=True).metadata({"a": "1"}, b="2").metadata(a="3")
    s = step("mine", "s1").prompt("").response("").model("a", "b").model(used="c").cost(0.25)
    s.tokens(1, np.int64(2), 3).tokens(completion=4).tool_definitions("[]").end()
    found = finish(r)
    expected = {"step_id": "s1", "model_requested": "a", "model_used": "c", "real_total_cost": 0.25}
    expected |= {"prompt_uncached_tokens": 1, "prompt_cached_tokens": 2, "completion_tokens": 4}
    assert found.steps[0].items() >= (expected | {"tool_definitions": "[]", "prompt": ""}).items()
    assert found.record["metadata"] == {"a": "3", "b": "2"}
    assert (found.record["session_id"], found.record["conversational"]) == ("s", True)


def test_one_bad_field_does_not_cost_the_record():
    r = run()
    r.step().prompt("p").response("r").tokens(-1, 2, "many").cost(float("nan")).end()
    (found,) = finish(r).steps
    assert (found["status_code"], found["prompt_cached_tokens"], found["response"]) == (0, 2, "r")
    bad = {"prompt_uncached_tokens": "-1", "completion_tokens": "many", "real_total_cost": "NaN"}
    assert found["invalid_fields"] == bad


def test_a_record_past_the_limit_is_cut_and_says_so():
    r = run()
    r.tool_call("tool").args("small").result("x" * (MAX_RECORD_BYTES + 1)).end()
    call = only_call(r)
    assert call["args"] == "small"
    assert call["result"].endswith("x\n[7,500,001 more characters were not recorded]")


def test_what_end_requires():
    r = run()
    for unfinished, missing in (r, "prompt"), (r.step(), "prompt"), (r.step().prompt("p"), "response"):
        with pytest.raises(ValueError, match=f"{missing} is required"):
            unfinished.end()
    r.tool_call().error()
    r.error()
    found = stored(r.run_id)
    assert (found.summary.status, found.tool_calls[0]["tool_name"]) == ("error", "unknown")


def test_nothing_ends_twice():
    for ended in run().prompt("p"), step("r").prompt("p").response("r"), tool_call("r", "c", "tool"):
        ended.end()
        for again in ended.end, ended.error:
            with pytest.raises(RuntimeError, match="already ended"):
                again()


def test_blocks_record_their_time_and_their_exception():
    with pytest.raises(ZeroDivisionError), run() as r:
        with r.step():
            pass
        with r.tool_call("done") as tc:
            tc.end()
        with r.tool_call("divide"):
            time.sleep(0.02)
            assert [call.get("running") for call in stored(r.run_id).tool_calls] == [None, True]
            print(1 / 0)
    found = stored(r.run_id)
    done, failed = found.tool_calls
    assert (found.steps[0]["status_code"], done["status_code"]) == (0, 0)
    assert wire.parse_time(failed["end_time"]) - wire.parse_time(failed["start_time"]) > 0.015
    for record in failed, found.record:
        assert record["status_message"] == "ZeroDivisionError: division by zero"
        assert "print(1 / 0)" in record["traceback"]


async def test_tasks_have_runs_of_their_own():
    async def work(name):
        with run(name) as r, r.tool_call("tool", "call"):
            await asyncio.sleep(0)
            with run(f"{name} inner"):
                await asyncio.sleep(0)

    await asyncio.gather(work("a"), work("b"))
    parents = {r.record["run_id"]: (r.summary.parent_run_id, r.summary.parent_call_id) for r in stored_runs()}
    assert parents == {
        "a": (None, None),
        "b": (None, None),
        "a inner": ("a", "call"),
        "b inner": ("b", "call"),
    }


def test_feedback():
    r = run()
    assert r.feedback("thumbs_up") is True
    finish(r)
    assert submit_feedback(r.run_id, text="x" * 2000) is True
    assert [(each.get("score"), len(each.get("text", ""))) for each in stored(r.run_id).feedback] == [
        ("thumbs_up", 0),
        (None, 2000),
    ]
    for bad in {}, {"text": ""}, {"text": "x" * 2001}:
        with pytest.raises(ValueError, match="Feedback"):
            submit_feedback(r.run_id, **bad)
