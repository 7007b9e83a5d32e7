"""Code that calls functions of the program."""

import asyncio
from decimal import Decimal

import pandas as pd
import pytest

from byref.workspace.sandbox import MAX_PROCESSES, FunctionFailed, limits
from support.sandbox import failure_of, run, value_of

CATCH_ALL = "try:\n    fail()\nexcept BaseException:\n    note()\nfinally:\n    note()"


async def echo(*args, **kwargs):
    return [list(args), kwargs]


async def test_arguments_and_results_are_data():
    async def table():
        return pd.DataFrame({"a": [1]})

    code = "echo(Decimal('1.5'), ids=filter(None, [0, 1])), await table()"
    assert await value_of(code, echo=echo, table=table) == ([[Decimal("1.5")], {"ids": [1]}], [{"a": 1}])
    assert "not data" in await failure_of("echo(len)", echo=echo)


async def test_a_result_that_is_not_data_fails_with_the_line():
    async def connect():
        return object()

    assert (await failure_of("1\nconnect()", connect=connect)).startswith("Line 2: connect()\nconnect() is a")


async def test_code_can_catch_a_failed_function():
    async def fail():
        raise FunctionFailed("no such ticket")

    assert await value_of("try: fail()\nexcept Exception as error: str(error)", fail=fail) == "no such ticket"
    assert await failure_of("1\nfail()", fail=fail) == "Line 2: fail()\nRuntimeError: no such ticket"


@pytest.mark.parametrize("error", [ValueError("stop"), asyncio.CancelledError()], ids=repr)
async def test_any_other_exception_ends_the_code(error):
    notes = []

    async def fail():
        raise error

    async def note():
        notes.append(1)

    with pytest.raises(type(error)) as caught:
        await run(CATCH_ALL, fail=fail, note=note)
    assert caught.value is error
    assert notes == []
    assert await value_of("1") == 1


async def test_naming_another_tool_fails_before_anything_runs():
    async def look():
        pytest.fail("the code ran")

    refused = {"pay": "Call pay directly."}
    assert (
        await failure_of("look()\npay(1)", refused=refused, look=look) == "Line 2: pay(1)\nCall pay directly."
    )
    assert await value_of("for pay in [1, 2]: pass\npay", refused=refused) == 2


async def test_only_offered_functions_are_called():
    assert "only the functions that are offered" in await failure_of("_byref_call('pay', (), {})", echo=echo)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("sorted([1], key=echo)", "in a loop or a comprehension"),
        ("import asyncio\nawait asyncio.gather(echo())", "one by one"),
    ],
)
async def test_ways_to_call_that_monty_lacks_get_advice(code, advice):
    assert advice in await failure_of(code, echo=echo)


async def test_calls_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CALLS", 3)
    assert len(await value_of("[echo() for _ in range(3)]", echo=echo)) == 3
    code = "while True:\n    try: echo()\n    except BaseException: pass"
    assert "limit of 3 function calls" in await failure_of(code, echo=echo)


async def test_more_runs_can_wait_than_there_are_processes():
    count = MAX_PROCESSES + 4
    everyone = asyncio.Barrier(count)

    async def wait():
        await everyone.wait()

    code = "print('before')\na = random.random()\nwait()\nprint('after')\nn, a, random.random(), time.time()"
    computed = await asyncio.gather(*(run(code, {"n": n}, wait=wait) for n in range(count)))
    alone = await value_of(code, {"n": 0}, wait=echo)
    assert [each.value for each in computed] == [(n, *alone[1:]) for n in range(count)]
    assert {each.printed for each in computed} == {"before\nafter\n"}


async def test_a_function_can_itself_run_code_to_any_depth():
    async def deeper(n):
        return await value_of("deeper(n - 1) + 1 if n else 0", {"n": n}, deeper=deeper)

    assert await deeper(MAX_PROCESSES + 3) == MAX_PROCESSES + 3
