"""Runs code in the sandbox with the arguments that most tests do not care about."""

import pytest

from byref.workspace.sandbox import CodeFailed, run_code

NOW = 1_800_000_000  # 2027-01-15 08:00 UTC


async def run(code, variables=None, *, refused=None, now=NOW, seed=1, **functions):
    """Further keywords are async functions that the code may call."""

    async def call_function(name, args, kwargs):
        return await functions[name](*args, **kwargs)

    options = {"functions": functions, "call_function": call_function, "refused": refused or {}}
    return await run_code(code, variables or {}, now=now, seed=seed, **options)


async def value_of(code, variables=None, **options):
    return (await run(code, variables, **options)).value


async def failure_of(code, variables=None, **options):
    with pytest.raises(CodeFailed) as caught:
        await run(code, variables, **options)
    return str(caught.value)
