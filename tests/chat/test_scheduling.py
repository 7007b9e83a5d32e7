import asyncio
import contextvars
import json
import sqlite3
import threading

import pytest
from hypothesis import given, settings, strategies as st

from byref import AsyncChat, Chunk, Model, ProviderError, Reply, ToolCall, tool
from byref.testing import ScriptedModel, call
from support.chats import assert_valid, play, ref, shown


class Streaming(Model):
    """Streams calls one by one, and lets the loop run in between. Later requests get a plain answer."""

    def __init__(self, calls, log, ending="stop", pause=20):
        super().__init__("streaming")
        self.calls, self.log, self.ending, self.pause = calls, log, ending, pause

    async def respond(self, request, listener):
        calls, self.calls = self.calls, []
        for one in calls:
            if listener:
                listener.add([Chunk(tool_calls=(one,))])
            for _ in range(self.pause):
                await asyncio.sleep(0)
        if not calls:
            return Reply(text="done")
        self.log.append("complete")
        if self.ending == "retry":
            assert listener.restart()
            return Reply(text="second try")
        if self.ending == "error":
            raise ProviderError("broken stream")
        return Reply(tool_calls=calls, finish_reason=self.ending)


def logging_tools(log):
    async def work(n: int, needs: list[int] = (), fails: bool = False, takes: int = 3) -> int:
        log.append(f"+{n}")
        for _ in range(takes):
            await asyncio.sleep(0)
        log.append(f"-{n}")
        if fails:
            raise ValueError("failed")
        return n + sum(needs)

    return [
        tool(work, name="alone"),
        tool(work, name="beside", concurrent=True),
        tool(work, name="read", read_only=True),
        tool(work, name="guarded", read_only=True, approve=True),
    ]


def numbered(kinds):
    return [call(kind, n=n) for n, kind in enumerate(kinds.split(), 1)]


@pytest.mark.parametrize(
    ("kinds", "order"),
    [
        ("alone alone", "complete +1 -1 +2 -2"),
        ("beside beside alone", "complete +1 +2 -1 -2 +3 -3"),
        ("read read alone read", "+1 -1 +2 -2 complete +3 -3 +4 -4"),
        ("alone read read beside", "complete +1 -1 +2 +3 +4 -2 -3 -4"),
        ("beside read", "complete +1 -1 +2 -2"),
        ("guarded", "complete +1 -1"),
    ],
)
async def test_when_calls_run(kinds, order):
    log = []
    await AsyncChat(Streaming(numbered(kinds), log), logging_tools(log), approve=lambda _: True)("go")
    assert " ".join(log) == order


async def test_the_chats_default_and_the_cap():
    log = []
    chat = AsyncChat(
        Streaming(numbered("alone alone alone"), log), logging_tools(log), concurrent=True, max_concurrency=2
    )
    await chat("go", parallel_tool_calls=False)
    assert log[1:4] == ["+1", "+2", "-1"]


@pytest.mark.parametrize("ending", ["length", "refusal", "retry", "error"])
async def test_an_early_start_of_a_dropped_reply_leaves_nothing(ending):
    log, events = [], []
    calls = [call("read", n=1), call("read", n=2, takes=10**9), call("alone", n=3)]
    chat = AsyncChat(Streaming(calls, log, ending), logging_tools(log), tc_refs=True)
    try:
        async for event in chat.stream("go"):
            events.append(event.type)
    except ProviderError:
        assert ending == "error"
    assert log == ["+1", "-1", "+2", "complete"]
    assert (dict(chat.results), chat.state()["next_number"]) == ({}, 1)
    assert "call_started" not in events
    assert len(asyncio.all_tasks()) == 1
    assert_valid(chat.hist)


async def test_an_early_start_does_not_use_up_an_iterator():
    numbers = iter([1, 2])
    model = Streaming([call("read", n=1, needs=ref("numbers"))], [], "refusal")
    await AsyncChat(model, logging_tools([]))("go", values={"numbers": numbers})
    assert list(numbers) == [1, 2]


def test_a_plain_tool_runs_on_the_callers_thread():
    db = sqlite3.connect(":memory:")

    def query() -> int:
        return db.execute("select 7").fetchone()[0]

    ident = tool(lambda: threading.get_ident(), name="here")
    tools = [
        query,
        ident,
        ident.with_options(name="timed", timeout=5),
        ident.with_options(name="read", read_only=True),
    ]
    results = play(tools, [call("query"), call("here"), call("timed"), call("read")]).results
    assert results["r1"] == 7
    assert [results[name] == threading.get_ident() for name in ("r2", "r3", "r4")] == [True, False, False]


async def test_plain_concurrent_tools_overlap_and_see_the_context():
    barrier, user = threading.Barrier(2), contextvars.ContextVar("user")
    user.set("ann")

    @tool(concurrent=True)
    def meet() -> str:
        barrier.wait(10)
        return user.get()

    chat = AsyncChat(ScriptedModel([[call("meet")] * 2, "done"]), [meet])
    await chat("go")
    assert shown(chat) == ["ann", "ann"]


@pytest.mark.parametrize("read_only", [False, True])
def test_a_timeout_stops_later_effects_unless_it_was_read_only(read_only):
    release, log = threading.Event(), []
    slow = tool(lambda: release.wait(30), name="slow", timeout=0.05, read_only=read_only)
    chat = play([slow, *logging_tools(log)], [call("slow"), call("alone", n=1), call("read", n=2)])
    release.set()
    assert "outcome is unknown" in shown(chat)[0]
    assert log == (["+1", "-1", "+2", "-2"] if read_only else ["+2", "-2"])


def test_a_tools_own_timeout_or_cancellation_is_an_ordinary_error():
    @tool(timeout=30)
    async def late():
        raise TimeoutError("the database")

    async def cancelled():
        raise asyncio.CancelledError

    assert shown(play([late, cancelled], [call("late"), call("cancelled")])) == [
        "Error executing late: the database",
        "Error executing cancelled: CancelledError",
    ]


def test_five_thousand_calls_in_one_reply():
    calls = [call("read", n=1, needs=[ref(f"r{n}")] if n else []) for n in range(5_000)]
    assert play(logging_tools([]), calls).results["r5000"] == 5_000


NODES = st.tuples(
    st.sampled_from(["alone", "beside", "read", "guarded"]),
    st.lists(st.integers(1, 8), max_size=2),
    st.sampled_from([False, False, False, True]),
    st.integers(0, 6),
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(NODES, min_size=1, max_size=8), st.none() | st.integers(0, 60), st.integers(0, 4))
def test_any_graph_failure_and_cancellation(nodes, cancel_after, pause):
    calls, expected, log = [], {}, []
    for n, (kind, needs, fails, takes) in enumerate(nodes, 1):
        arguments = {"n": n, "needs": [ref(f"r{need}") for need in needs], "fails": fails, "takes": takes}
        calls.append(ToolCall(f"id_{n}", kind, json.dumps(arguments)))
        if not fails and all(f"r{need}" in expected for need in needs):
            expected[f"r{n}"] = n + sum(expected[f"r{need}"] for need in needs)

    async def allow(_):
        return True

    model = Streaming(calls, log, pause=pause)
    chat = AsyncChat(model, logging_tools(log), tc_refs=True, approve=allow)

    async def converse():
        turn = asyncio.create_task(chat("go"))
        if cancel_after is not None:
            for _ in range(cancel_after):
                await asyncio.sleep(0)
            turn.cancel()
        await asyncio.wait([turn])
        assert len(asyncio.all_tasks()) == 1
        assert_valid(chat.hist)
        if turn.cancelled():
            assert chat.results.items() <= expected.items()
        else:
            assert dict(chat.results) == expected
        model.calls = [call("read", n=0)]
        await chat("next")

    asyncio.run(converse())
    assert_valid(chat.hist)
    names = [message["byref"]["ref"] for message in chat.hist if message["role"] == "tool"]
    assert names == [f"r{n}" for n in range(1, len(names) + 1)]
    for n, (kind, *_) in enumerate(nodes, 1):
        assert log.count(f"+{n}") <= 1
        if f"+{n}" not in log:
            continue
        start = log.index(f"+{n}")
        assert kind == "read" or log.index("complete") < start
        for earlier, (other, *_) in enumerate(nodes[: n - 1], 1):
            ordered = "alone" in (kind, other) or (other == "beside" and kind != "beside")
            if ordered and f"+{earlier}" in log:
                assert log.index(f"-{earlier}") < start
