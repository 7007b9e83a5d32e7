import asyncio
import json
import os
import sqlite3
from pathlib import Path

import pytest

from byref import AsyncChat, CallContext, Chat, ToolResponse, flush, run, tool
from byref.cli.records import usage_line
from byref.errors import ProviderError
from byref.events import TurnStarted
from byref.messages import Reply, ToolCall, Usage
from byref.record import wire
from byref.record.chats import ChatRecorder
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support.chats import add, echo, multiply, ref
from support.endpoint import stored, stored_runs
from support.server import ModelServer

HOME = "BYREF_HOME"


def recorded(turns, tools=(add,), **options):
    return Chat(ScriptedModel(turns), tools, record=True, **options)


def conversation(record):
    with Store() as store:
        messages, missing = wire.conversation(record, store.step)
    assert not missing
    return messages


def everything_on_disk():
    return b"".join(path.read_bytes() for path in Path(os.environ[HOME]).iterdir())


def test_nothing_is_written_unless_asked(monkeypatch):
    Chat(ScriptedModel(["hi"]))("hello")
    with monkeypatch.context() as patch:
        patch.setenv("BYREF_RECORD", "1")
        Chat(ScriptedModel(["hi"]), record=False)("hello")
        assert not list(Path(os.environ[HOME]).iterdir())
        Chat(ScriptedModel(["hi"]))("hello")
    assert len(stored_runs()) == 1


def test_a_turn_with_a_chain_of_calls():
    last = Reply(text="30", model="exact", usage=Usage(100, 7, cached_tokens=60, reasoning_tokens=2))
    turns = [[call("add", a=1, b=2), call("multiply", x=ref("r1"), y=ref("ten"))], last]
    chat = recorded(turns, [add, multiply], tc_refs=True, system="Be brief")
    chat("go", values={"ten": 10})
    (found,) = stored_runs()
    first, second = found.steps
    added, multiplied = found.tool_calls
    assert found.record["prompt"]["system_prompt"] == "Be brief"
    assert (found.record["response"], found.summary.status, found.record["references"]) == ("30", "ok", True)
    assert conversation(found.record) == [chat.model.requests[0].messages[0], *chat.hist]
    assert conversation(second) == chat.model.requests[1].messages
    tokens = [
        second[f"{name}_tokens"] for name in ("prompt_uncached", "prompt_cached", "completion", "reasoning")
    ]
    assert (tokens, second["model_requested"], second["model_used"]) == ([40, 60, 7, 2], "scripted", "exact")
    assert first["tool_call_ids"] == [added["tool_call_id"], multiplied["tool_call_id"]]
    assert (added["step_id"], added["ref"], added["result"]) == (first["step_id"], "r1", "3")
    assert json.loads(multiplied["args"]) == {"x": "$`r1`", "y": "$`ten`"}
    link = {"run_id": found.summary.run_id, "tool_call_id": added["tool_call_id"]}
    assert multiplied["sources"] == [
        {"argument": "x", "reference": "r1", "name": "r1", **link},
        {"argument": "y", "reference": "ten", "name": "ten"},
    ]


def test_a_stream_has_its_time_to_first_token_and_no_key():
    with ModelServer(["hello there"]) as server:
        list(Chat(server.model(api_key="plain-key-word"), record=True).stream("hi"))
    assert b"plain-key-word" not in everything_on_disk()
    (step,) = stored_runs()[0].steps
    lasted = wire.parse_time(step["end_time"]) - wire.parse_time(step["start_time"])
    assert 0 <= step["ttft_ms"] <= lasted * 1000 + 2


def test_failures_have_their_kind_their_traceback_and_their_arguments():
    def divide(by: int):
        return 1 / by

    recorded([[call("divide", by=0), call("divide", by="x"), call("nope")], "sorry"], [divide])("go")
    raised, invalid, unknown = stored_runs()[0].tool_calls
    assert (raised["failure"], raised["status_code"]) == ("error", 2)
    assert "return 1 / by" in raised["traceback"]
    assert (invalid["failure"], invalid["bad_arguments"]) == ("invalid", ["by"])
    assert (unknown["failure"], unknown["tool_name"]) == ("invalid", "nope")


def test_a_failed_request_fails_its_step_and_its_run():
    with pytest.raises(ProviderError):
        recorded([call("add", a=1, b=2), ProviderError("overloaded")])("go")
    (found,) = stored_runs()
    assert [step["status_code"] for step in found.steps] == [0, 2]
    assert "overloaded" in found.record["status_message"]
    assert [message["role"] for message in conversation(found.record)] == ["user", "assistant", "tool"]


async def test_a_running_turn_is_visible_and_a_cancelled_one_ends():
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.Event().wait()

    task = asyncio.ensure_future(AsyncChat(ScriptedModel([call("wait")]), [wait], record=True)("go"))
    await started.wait()
    (found,) = stored_runs()
    assert (found.summary.status, found.tool_calls[0]["running"]) == ("running", True)
    task.cancel()
    await asyncio.wait([task])
    (found,) = stored_runs()
    assert (found.summary.status, found.tool_calls[0]["failure"]) == ("error", "unknown")


def test_history_and_tools_are_stored_once_across_turns():
    chat = recorded([turn for n in range(30) for turn in (call("add", a=n, b=1), f"answer {n}")])
    for number in range(30):
        chat(f"question {number}.")
    runs = stored_runs()
    steps = [step for found in runs for step in found.steps]
    assert len({found.record["session_id"] for found in runs}) == 1
    assert conversation(runs[-1].record) == chat.hist
    assert sum(len(step["history"]["messages"]) for step in steps) == len(chat.hist) - 1
    assert sum("tool_definitions" in step for step in steps) == 1
    with Store() as store:
        assert (
            json.loads(wire.tool_definitions(steps[-1], store.step))[0]["description"] == "Add two numbers."
        )


def test_edits_to_the_history_are_recorded():
    chat = recorded(["a", "b", "c"])
    chat("one")
    chat("two")
    before = json.loads(json.dumps(chat.hist))
    chat.hist[1]["content"] = "edited"
    chat("three")
    assert [conversation(found.record) for found in stored_runs()[1:]] == [before, chat.hist]


def test_compaction_does_not_change_the_recorded_history():
    chat = recorded([*(call("echo", value=f"{n} " * 900) for n in range(8)), "done"], [echo], compact_at=3000)
    chat("go")
    assert chat.model.requests[-1].compacted
    (found,) = stored_runs()
    assert conversation(found.record)[1:] == chat.hist
    assert sum(len(step["history"]["messages"]) for step in found.steps) == len(chat.hist)
    assert found.steps[-1]["compacted"]


def test_large_values_are_previews_and_images_are_kept():
    def rows():
        return list(range(100_000))

    def picture():
        return ToolResponse(["a chart", b"\x89PNG...."])

    recorded([[call("rows"), call("picture")], "done"], [rows, picture], tc_refs=True)("go")
    large, image = stored_runs()[0].tool_calls
    assert len(large["result"]) < 8000
    assert large["saved_tokens"] > 10_000
    assert (image["result"], image["images"]) == ("a chart", ["data:image/png;base64,iVBORy4uLi4="])


def test_secrets_and_deps_stay_out_and_masked_calls_are_marked():
    def login(context: CallContext[str], password: str):
        return f"{password} is right"

    turns = [[call("login", password="hunter2-x"), call("add", a=1, b=1)], "I used hunter2-x"]
    chat = recorded(turns, [login, add], deps="private-deps")
    chat("go")
    assert b"hunter2-x" not in everything_on_disk()
    assert b"private-deps" not in everything_on_disk()
    assert "hunter2-x" in chat.hist[2]["content"]
    (found,) = stored_runs()
    assert [each.get("args_masked") for each in found.tool_calls] == [True, None]
    _, asked, result, other, _ = conversation(found.record)
    assert (asked["byref"]["masked"], result["byref"]["masked"], other) == (["call_1"], True, chat.hist[3])


@pytest.mark.parametrize("options", [{}, {"read_only": True}, {"timeout": 30}])
def test_a_tools_own_chat_nests_under_its_call(options):
    @tool(**options)
    def research():
        return Chat(ScriptedModel([call("add", a=1, b=1), "found"]), [add])("look").text

    recorded([call("research"), "done"], [research])("go")
    outer, inner = stored_runs()
    assert inner.record["parent_run_id"] == outer.record["run_id"]
    assert inner.record["parent_call_id"] == outer.tool_calls[0]["tool_call_id"]
    assert [[c["tool_name"] for c in found.tool_calls] for found in (outer, inner)] == [["research"], ["add"]]


def test_the_chats_in_a_run_share_it_even_with_the_same_call_ids():
    with run(session_id="s") as r:
        for number in 1, 2:
            Chat(ScriptedModel([call("add", a=number, b=0), f"answer {number}"]), [add])(f"question {number}")
    (found,) = stored_runs()
    assert found.record["run_id"] == r.run_id
    assert (found.record["prompt"]["user_prompt"], found.record["response"]) == ("question 1", "answer 2")
    assert [each["result"] for each in found.tool_calls] == ["1", "2"]
    assert found.tool_calls[1]["model_call_id"] == "call_1"


def test_what_the_user_set_on_a_run_stands():
    with run().prompt("mine").response("mine too") as r:
        Chat(ScriptedModel(["hi"]))("hello")
    record = stored(r.run_id).record
    assert (record["prompt"], record["response"]) == ({"user_prompt": "mine"}, "mine too")


def test_a_held_call_and_its_resumption():
    chat = recorded([call("add", a=1, b=2), "3"], [tool(approve=True)(add)])
    chat("go")
    chat.resume({"call_1": True})
    paused, resumed = stored_runs()
    assert (paused.summary.status, paused.tool_calls[0]["failure"]) == ("partial", "held")
    assert (resumed.summary.status, resumed.tool_calls[0]["result"]) == ("ok", "3")
    assert conversation(resumed.record) == chat.hist


async def test_a_locked_database_does_not_hold_up_the_loop(caplog):
    run("first").error()
    locker = sqlite3.connect(Path(os.environ[HOME]) / "inbox.db", isolation_level=None)
    locker.execute("BEGIN IMMEDIATE")
    reply = await AsyncChat(ScriptedModel([call("add", a=1, b=2), "3"]), [add], record=True)("go")
    assert reply.text == "3"  # while the lock is still held, and only this thread can release it
    locker.close()
    flush()
    found = stored_runs()[-1]
    assert (found.summary.status, len(found.steps), len(found.tool_calls)) == ("ok", 2, 1)
    assert "cannot write" not in caplog.text


def test_a_known_secret_stays_masked_in_a_tools_own_chat_and_in_later_turns():
    def log_in(password: str):
        return Chat(ScriptedModel([f"I typed {password}"]))(f"Type {password} there").text

    with run() as r:
        r.tool_call("vault").result({"password": "first-Zq9"}).end()
        chat = Chat(
            ScriptedModel([call("log_in", password="second-Zq9"), "done", "ok"]), [log_in], record=True
        )
        chat("Is first-Zq9 still good?")
    chat("And second-Zq9?")
    assert len(stored_runs()) == 3
    assert b"-Zq9" not in everything_on_disk()


def test_recorders_with_one_id_share_a_session_unless_the_run_has_its_own():
    def turn():
        with ChatRecorder("kept").turn([], explicit=True) as observe:
            observe(TurnStarted("hello", None))

    turn()
    for session_id in None, "the user's":
        with run(session_id=session_id):
            turn()
    assert [found.summary.session_id for found in stored_runs()] == ["kept", "kept", "the user's"]


def test_saved_tokens_are_net_of_paging():
    def document() -> str:
        """A long text."""
        return "All work and no play. " * 3000

    def page(number):
        asked = ToolCall(
            f"page_{number}", "read_result", json.dumps({"reference": "r1", "offset": number * 4000})
        )
        return Reply(tool_calls=[asked], usage=Usage(20_000, 10))

    chat = recorded([call("document"), page(0), page(1), "Done"], [document], tc_refs=True)
    chat("Read it all")
    (found,) = stored_runs()
    fetched, *pages = found.tool_calls
    assert not any(each.get("failure") for each in pages)
    cost = sum(20_010 + len(each["result"]) // 4 for each in pages)
    assert chat.usage.saved_tokens == found.summary.saved_tokens == fetched["saved_tokens"] - cost < 0
    assert f"{-chat.usage.saved_tokens:,} more than without references" in usage_line(found.summary)
