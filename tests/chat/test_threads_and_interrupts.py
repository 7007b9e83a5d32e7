import asyncio
import contextlib
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from byref import AsyncChat, Chat, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, play, shown
from support.processes import run_script
from support.server import ModelServer


def adder(body):
    """Calls `add` on the number in the question, then repeats the result."""
    last = body["messages"][-1]
    return (
        last["content"]
        if last["role"] == "tool"
        else {"name": "add", "arguments": {"a": int(last["content"]), "b": 1}}
    )


@pytest.fixture
def server():
    with ModelServer(adder) as running:
        yield running


def successor(server, n):
    return int(Chat(server.model(), [add])(str(n)).text)


async def test_inside_a_running_loop(server):
    assert successor(server, 1) == 2


def test_from_sixteen_threads(server):
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda n: successor(server, n), range(160))) == list(range(1, 161))


@pytest.mark.parametrize("options", [{}, {"read_only": True}])
def test_inside_another_chats_plain_tool(server, options):
    inner = tool(lambda n: successor(server, n), name="inner", **options)
    assert shown(play([inner], call("inner", n=4))) == ["5"]


def test_a_sync_call_in_an_async_tool_names_the_async_form(server):
    async def inner():
        return successor(server, 1)

    assert "AsyncChat" in shown(play([inner], call("inner")))[0]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_in_parent_and_child(server):
    script = """if True:
        import gc, os, sys
        from byref import Chat, Model, tool
        add = tool(lambda a, b: a + b, name="add", read_only=True)
        chat = Chat(Model("m", base_url=sys.argv[1]), [add])
        print(chat("1"), flush=True)
        if os.fork() == 0:
            gc.collect()
            print(chat("2"), flush=True)
            os._exit(0)
        os.wait()
        print(chat("3"))
    """
    assert run_script(script, server.url) == ["2", "3", "4"]


def test_a_hung_tool_and_an_open_stream_do_not_hold_up_exit():
    script = """if True:
        import time
        from byref import Chat, tool
        from byref.testing import ScriptedModel, call
        hang = tool(lambda: time.sleep(600), name="hang", timeout=0.01)
        print(Chat(ScriptedModel([call("hang"), "done"]), [hang])("go"))
        stream = Chat(ScriptedModel(["a b"])).stream("go")
        next(stream)
    """
    assert run_script(script) == ["done"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_ctrl_c_at_any_point():
    script = """if True:
        import random, signal
        from byref import Chat, tool
        from byref.testing import ScriptedModel, call
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(1)
        ran, interrupts = [], 0
        def effect(n: int): ran.append(n)
        tools = [effect, tool(effect, name="beside", concurrent=True)]
        Chat(ScriptedModel([call("effect", n=-1), "warm"]), tools, tc_refs=True)("go")
        for trial in range(300):
            del ran[:]
            turns = [[call("effect", n=n), call("beside", n=n + 1)] for n in range(0, 16, 2)]
            chat = Chat(ScriptedModel([*turns, "done"]), tools, tc_refs=True)
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                list(chat.stream("go")) if trial % 2 else chat("go")
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
            chat.model = ScriptedModel(["again"])
            assert chat("next").text == "again"
            asked = [c["id"] for m in chat.hist for c in m.get("tool_calls", ())]
            assert asked == [m["tool_call_id"] for m in chat.hist if m["role"] == "tool"]
            assert len(ran) == len(set(ran))
        print(interrupts > 50)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert done.stdout.split() == ["True"], done.stderr


@pytest.mark.parametrize("interrupt", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("options", [{}, {"timeout": 30}])
def test_an_interrupt_inside_a_tool_keeps_the_finished_result(interrupt, options):
    @tool(**options)
    def stuck():
        raise interrupt

    chat = Chat(
        ScriptedModel([[call("add", a=1, b=1), call("stuck"), call("add", a=2, b=2)], "ok"]), [add, stuck]
    )
    with pytest.raises(interrupt):
        chat("go")
    first, second, third = shown(chat)
    assert (first, "outcome is unknown" in second, "Not run" in third) == ("2", True, True)
    assert chat("next").text == "ok"


async def test_a_tool_that_swallows_the_cancellation_does_not_undo_it():
    started = asyncio.Event()

    async def stubborn():
        started.set()
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "tidied up"

    chat = AsyncChat(ScriptedModel([[call("stubborn"), call("add", a=1, b=1)]]), [stubborn, add])
    turn = asyncio.create_task(chat("go"))
    await started.wait()
    turn.cancel()
    with pytest.raises(asyncio.CancelledError):
        await turn
    assert shown(chat) == ["tidied up", "Error executing add: Not run: the turn was cancelled first."]


@pytest.mark.parametrize("kind", [Chat, AsyncChat])
@pytest.mark.parametrize("leave_at", ["turn_started", "text_delta", "reply_finished", "call_finished"])
async def test_leaving_a_stream_runs_nothing_more(kind, leave_at):
    ran = []
    note = tool(lambda: ran.append(1), name="note", timeout=30)
    chat = kind(ScriptedModel([["Wait.", call("note"), call("note")]]), [note])
    if kind is Chat:
        for event in chat.stream("go"):
            if event.type == leave_at:
                break
    else:
        async for event in chat.stream("go"):
            if event.type == leave_at:
                break
    chat.model = ScriptedModel(["ok"])
    reply = chat("next")
    assert (reply if kind is Chat else await reply).text == "ok"
    assert len(ran) == (leave_at == "call_finished")
    assert_valid(chat.hist)


def test_a_second_message_is_refused_while_one_runs():
    entered, release = threading.Event(), threading.Event()
    chat = Chat(
        ScriptedModel([call("wait"), "done"]), [tool(lambda: entered.set() or release.wait(30), name="wait")]
    )
    with ThreadPoolExecutor() as pool:
        first = pool.submit(chat, "one")
        entered.wait(30)
        with pytest.raises(UsageError, match="still working"):
            chat("two")
        release.set()
        assert first.result().text == "done"
    assert len(chat.hist) == 4


def test_a_task_group_that_fails_in_a_tool_does_not_cancel_the_turn():
    async def fail():
        await asyncio.sleep(0)
        raise OSError("disk full")

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail())

    async def careful():
        with contextlib.suppress(ExceptionGroup):
            await fan_out()
        return "in part"

    chat = play([fan_out, careful], [call("fan_out"), call("careful")])
    assert shown(chat) == ["Error executing fan_out: disk full", "in part"]
