"""The sandbox: a warm run beside Monty alone, and the longest that it holds up a task or a thread.

Run: python -m benchmarks sandbox
"""

import asyncio
import datetime
import gc
import statistics
import threading
import time
from decimal import Decimal

import psutil
import pydantic_monty

from benchmarks.report import amount
from byref.workspace.sandbox import run_code

CODE = {
    "a sum": "sum(row['amount'] for row in rows if row['owner'] is None)",
    "all rows": "[row for row in rows if row['id'] >= 0]",
}
TICK_SECONDS = 0.001


def make_rows(count, typed):
    """Rows of plain JSON, or rows that also hold a Decimal and a date."""
    day = datetime.date(2026, 1, 1)
    return [
        {
            "id": number,
            "title": f"Ticket {number}",
            "owner": f"user{number % 50}" if number % 5 else None,
            "amount": Decimal(number) / 4 if typed else number / 4,
            "opened": day if typed else day.isoformat(),
        }
        for number in range(count)
    ]


def compute(code, rows):
    return run_code(code, {"rows": rows}, functions=(), call_function=None, refused={}, now=0, seed=0)


async def longest_delay(work):
    """The longest that another task on the loop, or another thread, had to wait while `work` ran."""
    delays, done = [], threading.Event()

    def tick_in_thread():
        while not done.is_set():
            start = time.perf_counter()
            time.sleep(TICK_SECONDS)
            delays.append(time.perf_counter() - start - TICK_SECONDS)

    thread = threading.Thread(target=tick_in_thread)
    thread.start()
    task = asyncio.ensure_future(work)
    while not task.done():
        start = time.perf_counter()
        await asyncio.sleep(TICK_SECONDS)
        delays.append(time.perf_counter() - start - TICK_SECONDS)
    done.set()
    thread.join()
    await task
    return max(delays)


def cpu_seconds():
    """Of this process and all below it, since the work is spread over them."""
    below = psutil.Process().children(recursive=True)
    return time.process_time() + sum(sum(process.cpu_times()[:4]) for process in below)


async def take_turns(pool, code, rows, repeats):
    """The CPU time of a run in byref and in Monty alone, which take turns, and the longest delay."""
    ours, alone = [], []
    for _ in range(3):
        start = cpu_seconds()
        for _ in range(repeats):
            computed = await compute(code, rows)
        middle = cpu_seconds()
        for _ in range(repeats):
            with pool.checkout() as session:
                expected = session.feed_run(code, inputs={"rows": rows})
        alone.append((cpu_seconds() - middle) / repeats)
        ours.append((middle - start) / repeats)
        assert computed.value == expected
        del computed, expected
    return statistics.median(ours), statistics.median(alone), await longest_delay(compute(code, rows))


async def table(sizes):
    lines = [["Run", "byref", "Monty alone", "Ratio", "Longest delay"]]
    with pydantic_monty.Monty() as pool:
        await compute("1", [])
        for count, repeats in sizes:
            for typed in (False, True):
                rows = make_rows(count, typed)
                gc.collect()
                for label, code in CODE.items():
                    figures = await take_turns(pool, code, rows, repeats)
                    ours, alone, delay = (amount(seconds * 1e3, "ms") for seconds in figures)
                    title = f"{count:,} {'typed' if typed else 'JSON'} rows, {label}"
                    lines.append([title, ours, alone, f"{figures[0] / figures[1]:.2f}", delay])
    return lines


def measure(quick):
    return {"lines": asyncio.run(table([(1_000, 10)] if quick else [(1_000, 30), (100_000, 1)]))}
