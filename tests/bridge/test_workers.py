"""Each script has a process of its own, so that it can count threads and leave some hanging at exit."""

from support.processes import run_script

PRELUDE = """
import asyncio, threading, time
from byref import AsyncChat, Chat, bridge, tool
from byref.bridge import limits
from byref.testing import ScriptedModel, call

limits.PRESUMED_STUCK_SECONDS = 600  # So a script deadlocks if it depends on this last resort.

def model(*calls):
    return ScriptedModel([list(calls), lambda request: request.messages[-1]["content"]])

def ask(function, **options):
    return AsyncChat(model(call(function.name)), [function], **options)("go")

async def answers(chats):
    return {reply.text for reply in await asyncio.gather(*chats)}

def workers():
    return sum(thread.name == "byref-worker" for thread in threading.enumerate())
"""


def test_thousands_of_sleeping_tools_share_a_bounded_number_of_threads():
    script = """
nap = tool(lambda: time.sleep(0.2) or "rested", name="nap")
print(*asyncio.run(answers(ask(nap) for _ in range(2000))), workers() <= limits.MAX_RUNNING)
"""
    assert run_script(PRELUDE + script) == ["rested", "True"]


def test_nested_chats_and_blocking_hooks_do_not_wait_for_their_own_threads():
    script = """
limits.MAX_RUNNING = 2

def descend(depth):
    inner = lambda: Chat(model(call("descend")), [descend(depth - 1)], **hooks)("go").text
    return tool(inner if depth else lambda: "bottom", name="descend", concurrent=True)

hooks = {"around_call": lambda call, next: next(call), "around_request": lambda request, next: next(request)}
print(*asyncio.run(answers(ask(descend(5), **hooks) for _ in range(100))), workers() <= 2 * 12)
"""
    assert run_script(PRELUDE + script) == ["bottom", "True"]


def test_tools_that_timed_out_or_hang_hold_up_neither_others_nor_exit():
    script = """
limits.MAX_RUNNING = 2
hang, quick = (lambda: time.sleep(600)), tool(lambda: "done", name="quick")

async def main():
    (answer,) = await answers(ask(tool(hang, name="hang", timeout=0.01)) for _ in range(6))
    print("timed out" in answer, await ask(quick))
    limits.PRESUMED_STUCK_SECONDS = 0.05
    hanging = [asyncio.create_task(ask(tool(hang, name="hang"))) for _ in range(6)]
    print(await asyncio.create_task(ask(quick)))

asyncio.run(main())
"""
    assert run_script(PRELUDE + script) == ["True", "done", "done"]


def test_tools_can_wait_for_each_other_even_past_the_limit():
    script = """
def meet(count):
    barrier = threading.Barrier(count)
    wait = tool(lambda: barrier.wait() * 0, name="wait", concurrent=True)
    print(Chat(model(*[call("wait")] * count), [wait], max_concurrency=count)("go"))

meet(100)
limits.MAX_RUNNING, limits.PRESUMED_STUCK_SECONDS = 2, 0.05
meet(7)
"""
    assert run_script(PRELUDE + script) == ["0", "0"]


def test_a_queued_tool_neither_times_out_nor_runs_once_cancelled_and_other_work_passes_it():
    script = """
limits.MAX_RUNNING = 1
entered, release, ran = threading.Event(), threading.Event(), []
block = tool(lambda: entered.set() or release.wait(), name="block")

async def main():
    first = asyncio.create_task(ask(block))
    await bridge.in_worker(entered.wait)
    timed = asyncio.create_task(ask(tool(lambda: "done", name="timed", timeout=0.5)))
    cancelled = asyncio.create_task(ask(tool(lambda: ran.append(1), name="effect")))
    await asyncio.sleep(0.7)
    print(await bridge.in_worker(str, "copied"), timed.done())
    cancelled.cancel()
    release.set()
    print(await timed, await ask(block), ran)

asyncio.run(main())
"""
    assert run_script(PRELUDE + script) == ["copied", "False", "done", "true", "[]"]


def test_an_idle_worker_does_not_keep_its_last_result():
    script = """
import weakref
freed = threading.Event()

async def main():
    weakref.finalize(await bridge.in_worker(set), freed.set)

asyncio.run(main())
print(freed.wait(20))
"""
    assert run_script(PRELUDE + script) == ["True"]
