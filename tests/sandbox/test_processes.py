"""Limits, crashes, cancellation, threads and forks."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from byref.workspace.sandbox import limits
from support.processes import run_script
from support.sandbox import failure_of, run, value_of

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
SCRIPT = """
import asyncio, os, sys
from byref.workspace.sandbox import run_code

def compute(code, function=None):
    options = dict(functions=["function"], call_function=function, refused={}, now=0, seed=0)
    return asyncio.run(run_code(code, {}, **options)).value
"""


def helpers():
    children = [child for child in psutil.Process().children() if is_running(child)]
    return [child for child in children if any(part.endswith("helper.py") for part in child.cmdline())]


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_ended(processes):
    deadline = time.monotonic() + 20
    while any(map(is_running, processes)):
        assert time.monotonic() < deadline, "a sandbox process is still running"
        time.sleep(0.01)


@pytest.mark.parametrize(
    "code", ["n = 0\nwhile True: n += 1", "1\nwhile True:\n    try: pass\n    except BaseException: pass"]
)
async def test_an_endless_loop_fails_that_call(code, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_SECONDS", 0.2)
        message = await failure_of(code)
    assert "limit of 0.2 s" in message
    assert "while loop on line 2" in message
    assert await value_of("1") == 1


@pytest.mark.parametrize(
    "code", ["'a' * 10**10", "kept = []\nwhile True: kept.append([0] * 1000)", "range(10**12)"]
)
async def test_eating_memory_fails_that_call(code, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMORY_BYTES", 20_000_000)
    assert "limit of 20 MB of memory" in await failure_of(code)
    assert await value_of("1") == 1


@pytest.mark.parametrize("large", ["a" * 1_000_001, [1] * 1_000_001], ids=["text", "list"])
async def test_inputs_and_results_are_limited(large, monkeypatch):
    async def fetch():
        return large

    monkeypatch.setattr(limits, "MAX_INPUT_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "MAX_RESULT_BYTES", 1_000_000)
    assert "size of r1 is over the limit of 1 MB" in await failure_of("r1", {"r1": large})
    assert "size of fetch() is over the limit of 1 MB" in await failure_of("fetch()", fetch=fetch)
    assert "result is over the limit of 1 MB" in await failure_of(f"{large[:1]!r} * 1_000_001")


@pytest.mark.parametrize("victim", ["helper", "worker"])
async def test_a_crash_fails_that_call(victim):
    async def crash():
        victims = helpers() if victim == "helper" else [each for one in helpers() for each in one.children()]
        for process in victims:
            process.kill()
        wait_until_ended(victims)

    assert "The sandbox crashed" in await failure_of("crash()", crash=crash)
    assert await value_of("1") == 1


async def test_a_helper_that_dies_while_it_is_idle_fails_no_run():
    for _ in range(3):
        assert await value_of("1") == 1
        for process in helpers():
            process.kill()  # It may still be ending when the next run begins.
    assert await value_of("1") == 1


async def test_a_busy_run_holds_up_no_other_and_ends_when_cancelled(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 1000)
    started = asyncio.Event()

    async def start():
        started.set()

    busy = asyncio.create_task(run("start()\nwhile True: pass", start=start))
    await started.wait()
    assert await value_of("1") == 1
    workers = [worker for helper in helpers() for worker in helper.children()]
    busy.cancel()
    with pytest.raises(asyncio.CancelledError):
        await busy
    while any(is_running(worker) and worker.status() == psutil.STATUS_RUNNING for worker in workers):
        await asyncio.sleep(0.01)


async def test_runs_that_wait_for_a_process_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS", 1000)
    crowd = [asyncio.create_task(run("while True: pass")) for _ in range(limits.MAX_PROCESSES * 2)]
    while len(helpers()) < limits.MAX_PROCESSES:
        await asyncio.sleep(0.01)
    for task in crowd:
        task.cancel()
    await asyncio.wait(crowd)
    assert all(task.cancelled() for task in crowd)
    assert await value_of("1") == 1


def test_threads_with_their_own_loops_get_their_own_results():
    with ThreadPoolExecutor(4) as threads:
        values = threads.map(lambda n: asyncio.run(value_of("n * 2", {"n": n})), range(40))
        assert list(values) == list(range(0, 80, 2))


def test_monty_is_never_imported_into_the_program():
    assert run_script(SCRIPT + "print(compute('1'), 'pydantic_monty' in sys.modules)") == ["1", "False"]


@needs_fork
def test_both_processes_compute_after_a_fork():
    script = """
compute("1")
child = os.fork()
total = sum(compute(f"{n} + {bool(child)}") for n in range(20))
if child:
    print(total, os.waitpid(child, 0)[1], compute("7"))
else:
    print(total)
"""
    assert run_script(SCRIPT + script) == ["190", "210", "0", "7"]


@needs_fork
@pytest.mark.parametrize("end", ["exit", "kill"])
def test_no_process_outlives_the_program(end):
    script = """
import threading
from byref.workspace.sandbox import limits

limits.MAX_SECONDS = 1000
started = threading.Event()

async def start(*call):
    started.set()

threading.Thread(target=compute, args=("function()\\nwhile True: pass", start), daemon=True).start()
started.wait()
print(compute("1"), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SCRIPT + script], **pipes) as program:
        assert program.stdout.readline() == b"1\n"
        processes = psutil.Process(program.pid).children(recursive=True)
        assert len(processes) == 4  # a busy helper and an idle one, each with its worker
        if end == "kill":
            program.kill()
    wait_until_ended(processes)
