"""The built-in tool `compute`: which results its code names, and the tools that it calls as functions."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from byref.errors import CallError
from byref.events import CallFinished, Event
from byref.refs.marking import Marker, Reference
from byref.refs.results import GAVE_NONE
from byref.tools.built_in import BuiltIn, is_built_in
from byref.tools.tool import Tool
from byref.workspace import outcomes, sandbox
from byref.workspace.calls import CallRecord, as_text
from byref.workspace.children import ChildRound, as_arguments
from byref.workspace.hooks import Deny
from byref.workspace.outcomes import Returned
from byref.workspace.round import Round
from byref.workspace.toolset import functions_for_code, name_in_code


class _Denied(Exception):
    """Ends the code, which cannot catch it."""


def references_in(round_: Round, code: str) -> list[Reference]:
    """The results that the code names as variables. Raises `CallError` if it has a reference instead."""
    results = round_.results
    assert results is not None
    marker = Marker(results, round_.names)
    marker.mark(code)
    if marker.found:  # It would stay text, and the code would give a wrong result.
        name = marker.found[0].name
        raise CallError(f"In code a result is a variable: write {name}, with no $` around it.")
    return [
        Reference(name, "", [], "code", whole=True)
        for name in sandbox.names_in(code)
        if results.number_of(name) is not None or name in results or name in results.missing
    ]


class Computation:
    """One run of a call's code. `run_round` runs a round of child calls."""

    def __init__(self, round_: Round, call: CallRecord, run_round: Callable[[Round], Awaitable[Any]]) -> None:
        self._round = round_
        self._call = call
        self._run_round = run_round
        self._functions = functions_for_code(round_.config, round_.withheld)
        self._count = 0
        self._printed = ""

    async def run(self, code: str, variables: dict[str, Any]) -> Any:
        """The code's value, or a `Deny`. Raises `CallError` if the code is at fault."""
        call = self._call
        now = call.clock = call.clock if isinstance(call.clock, float) else round(time.time(), 3)
        try:
            computed = await sandbox.run_code(
                code,
                variables,
                functions=self._functions,
                call_function=self._call_function,
                refused=self._refused(),
                now=now,
                seed=int(now * 1000),
            )
        except sandbox.CodeFailed as error:
            raise CallError(str(error)) from None
        except _Denied as denied:
            return Deny(str(denied))
        self._printed = computed.printed.rstrip()
        if not computed.used_clock_or_random:
            call.clock = None
        return computed.value

    def returned(self, value: Any, inline_limit: int | None) -> Returned:
        if value is None:
            return Returned(None, self._printed or "None", no_value=GAVE_NONE)
        return outcomes.returned(value, inline_limit, self._printed and f"Printed:\n{self._printed}")

    def _refused(self) -> dict[str, str]:
        """The advice for code that names any other tool."""
        config, refused = self._round.config, {}
        tools = [config.tools[name] for name in self._round.offered_names()]
        each = next(
            (tool.name for tool in tools if isinstance(tool, BuiltIn) and tool.job == "call_each"), None
        )
        for tool in tools:
            if (name := name_in_code(tool.name)) not in self._functions:
                how = f"directly, or through {each}" if each and config.reaches(tool) else "directly"
                why = "" if is_built_in(tool) or tool.read_only else ", since code only reads"
                refused[name] = f"Code cannot call {tool.name}{why}. Call it {how}."
        return refused

    async def _call_function(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._round.ending is not None:
            raise CallError("The turn ended before the code had finished.")
        tool, children = self._functions[name], _OneCall(self._round, self._call)
        fields = _by_name(tool, args, kwargs)
        child = children.add_child(self._count, as_arguments(tool, fields, "arguments"), as_text(fields))
        self._count += 1
        await self._run_round(children)
        if children.own_ending is not None:
            raise children.own_ending
        if child.status == "denied":
            raise _Denied(f"Its call to {tool.name}: {outcomes.message_in(child)}")
        if child.failure:
            raise sandbox.FunctionFailed(f"{name}: {outcomes.message_in(child)}")
        return children.value


class _OneCall(ChildRound):
    value: Any = None

    @property
    def own_ending(self) -> BaseException | None:
        """What this call has ended the turn with, as opposed to another that runs beside the code."""
        return self._ending

    def report(self, event: Event) -> None:
        if isinstance(event, CallFinished):
            self.value = event.value
        super().report(event)


def _by_name(tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(tool.args)
    if len(args) > len(names) or kwargs.keys() & names[: len(args)]:
        raise sandbox.FunctionFailed(
            f"{tool.name} takes each of these once: {', '.join(names) or 'nothing'}."
        )
    return dict(zip(names, args, strict=False)) | kwargs
