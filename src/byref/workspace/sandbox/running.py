"""Runs code in a sandbox: passes its variables in, serves its function calls, and takes its result out."""

import datetime
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from byref.bridge import in_worker
from byref.values.data import NotData, TooMuchData, as_data
from byref.values.jsonform import encodable
from byref.values.remote import local
from byref.workspace.sandbox import failures, limits
from byref.workspace.sandbox.failures import CodeFailed
from byref.workspace.sandbox.messages import Pickled, TooLarge
from byref.workspace.sandbox.processes import Crashed, Sandbox
from byref.workspace.sandbox.program import Program, Refused

_Reply = tuple[Any, ...]
_BYTES_PER_ITEM = 5  # fewer than any real data takes, so counting items refuses only what is too large


class FunctionFailed(Exception):
    """Raise this in `call_function` to give the code a `RuntimeError`, which it may catch."""


@dataclass(frozen=True)
class Computed:
    """What code gave and printed. If `used_clock_or_random` is false, `now` and `seed` made no difference."""

    value: Any
    printed: str
    used_clock_or_random: bool


async def run_code(
    code: str,
    variables: Mapping[str, Any],
    *,
    functions: Collection[str],
    call_function: Callable[[str, tuple[Any, ...], dict[str, Any]], Awaitable[Any]],
    refused: Mapping[str, str],
    now: float,
    seed: int,
) -> Computed:
    """Run a model's Python, and give its last value as data. Raises `CodeFailed` if the code is at fault.

    The code gets a copy, as data, of each of the `variables` that it names. For each call of one of the
    `functions`, this awaits `call_function(name, args, kwargs)`. Any exception from that but `FunctionFailed`
    ends the code and is raised here. Naming one of `refused` fails with its advice before anything runs.
    The clock stands at `now`, in seconds since 1970 and in UTC, and `random` starts from `seed`.
    """
    run = _Run(code, functions, Sandbox(_settings(now, seed)))
    try:
        reply = await in_worker(run.start, variables, refused)
        while reply[0] == "call":
            _, name, args, kwargs = reply
            try:
                value = await call_function(name, tuple(args), kwargs)
            except FunctionFailed as error:
                reply = await in_worker(run.resume_with_error, str(error))
            else:
                reply = await in_worker(run.resume, name, value)
        return Computed(reply[1], run.printed, run.program.uses_clock_or_random)
    finally:
        run.sandbox.close()


def _settings(now: float, seed: int) -> dict[str, Any]:
    return {
        "limits": {
            "max_feed_duration_secs": limits.MAX_SECONDS,
            "max_memory": limits.MAX_MEMORY_BYTES,
            "max_suspensions": limits.MAX_CALLS + 1_000,  # each failed look-up of a name is one too
        },
        "os_policy": {
            "datetime": datetime.datetime.fromtimestamp(now, datetime.UTC),
            "random_start": {"seed": seed},
            "sleep": "call_host",  # which refuses
        },
        "max_printed": limits.MAX_PRINTED_CHARACTERS + 1,
    }


class _Run:
    """The blocking steps of a run. Each gives the reply "call" or "done", or raises `CodeFailed`."""

    program: Program

    def __init__(self, code: str, functions: Collection[str], sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._code = code
        self._functions = functions
        self._names = list(functions)
        self._given: dict[str, Any] = {}  # the variables and each function's last result, to explain errors
        self._printed = ""
        self._calls = 0

    @property
    def printed(self) -> str:
        limit = limits.MAX_PRINTED_CHARACTERS
        if len(self._printed) <= limit:
            return self._printed
        return f"{self._printed[:limit]}\n[Printed text is cut off at {limit:,} characters.]"

    def start(self, variables: Mapping[str, Any], refused: Mapping[str, str]) -> _Reply:
        self._names += variables
        try:
            self.program = program = Program(self._code, variables, self._functions, refused)
        except SyntaxError as error:
            raise self._failure(failures.explain("SyntaxError", error.msg, {}, ()), error.lineno) from None
        except RecursionError:
            raise self._failure("The code is nested too deeply. Split it into statements.") from None
        except Refused as error:
            raise self._failure(str(error), error.line) from None
        try:
            data = {name: self._as_data(name, variables[name]) for name in program.variables}
            inputs = Pickled(data, limits.MAX_INPUT_BYTES)
        except NotData as error:
            raise self._failure(str(error)) from None
        except (TooMuchData, TooLarge):
            raise self._failure(failures.over_input_limit(" and ".join(program.variables))) from None
        return self._run_on(
            Pickled(("start", self.sandbox.settings, program.prelude, program.source)), inputs
        )

    def resume(self, name: str, value: Any) -> _Reply:
        try:
            outcome = {"return_value": self._as_data(f"{name}()", value)}
            request = Pickled(("resume", outcome), limits.MAX_INPUT_BYTES)
        except NotData as error:
            raise self._interrupt(str(error)) from None
        except (TooMuchData, TooLarge):
            raise self._interrupt(failures.over_input_limit(f"{name}()")) from None
        return self._run_on(request)

    def resume_with_error(self, message: str) -> _Reply:
        return self._run_on(Pickled(("resume", {"exc_type": "RuntimeError", "message": encodable(message)})))

    def _as_data(self, name: str, value: Any) -> Any:
        self._given[name] = as_data(local(value), name, limits.MAX_INPUT_BYTES / _BYTES_PER_ITEM)
        return self._given[name]

    def _run_on(self, *request: Pickled) -> _Reply:
        reply = self._exchange(*request)
        if reply[0] == "failed":
            _, kind, message, place = reply
            problem = failures.explain(kind, message, self._given, self._names)
            if place is None and kind in ("TimeoutError", "MemoryError"):
                problem += failures.about_loops(self.program.while_lines)
            raise self._failure(problem, self._line(reply))
        if reply[0] == "call":
            self._calls += 1
            if self._calls > limits.MAX_CALLS:
                raise self._interrupt(failures.over_call_limit())
            if not self._is_offered(reply):
                raise self._interrupt("Call only the functions that are offered, by their own names.")
        return reply

    def _is_offered(self, call: _Reply) -> bool:
        """The code can reach the name through which its functions are called, and pass it anything."""
        match call:
            case (_, str() as name, tuple(), dict()):
                return name in self._functions
        return False

    def _exchange(self, *request: Pickled) -> _Reply:
        try:
            printed, reply = self.sandbox.exchange(*request)
        except Crashed:
            raise self._failure(failures.CRASHED) from None
        except TooLarge:
            raise self._failure(failures.over_result_limit()) from None
        self._printed += printed
        return reply

    def _interrupt(self, problem: str) -> CodeFailed:
        """The failure of code that waits for a function. Raising an exception in it shows its line."""
        reply = self._exchange(Pickled(("resume", {"exc_type": "KeyboardInterrupt"})))
        return self._failure(
            problem, self._line(reply) if reply[:2] == ("failed", "KeyboardInterrupt") else None
        )

    def _line(self, failed: _Reply) -> int | None:
        return None if failed[3] is None else self.program.original_line(*failed[3])

    def _failure(self, problem: str, line: int | None = None) -> CodeFailed:
        return failures.failure(problem, self._code, line, self._printed)
