"""A final answer of a given type. It is asked for in words and checked here, so it adds no tool."""

import functools
import re
from collections.abc import Hashable, Mapping
from typing import Any

from byref import bridge
from byref.errors import CallError, UsageError
from byref.messages import parse_json
from byref.refs.syntax import REFERENCE
from byref.schemas.slots import Slot
from byref.tools.tool import Tool, tool
from byref.values.jsonform import to_json
from byref.workspace.base import BaseWorkspace

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```[ \t\r]*$", re.DOTALL | re.IGNORECASE | re.MULTILINE)


def _checker(kind: Any) -> Tool:
    def output(answer: Any) -> None: ...

    output.__annotations__["answer"] = kind
    return tool(output)


_cached_checker = functools.lru_cache(maxsize=256)(_checker)


class TypedAnswer:
    """The answer is the one argument of a tool that is never offered, so the rules for arguments hold."""

    def __init__(self, kind: Any, workspace: BaseWorkspace) -> None:
        if isinstance(kind, Mapping | str | int):
            raise UsageError(f"output takes a type, such as a dataclass or list[str], not {kind!r:.80}.")
        self._tool = (
            _cached_checker(kind) if isinstance(kind, type) and isinstance(kind, Hashable) else _checker(kind)
        )
        self._workspace = workspace
        self._is_text = kind is str
        self._slot = Slot.of(self._tool.parameters).child("answer")
        if self._tool.reference_only and not workspace.references:
            raise UsageError(
                f"output={kind!r} can only be answered with a reference. Pass tc_refs=True to the chat."
            )

    def instruction(self) -> str:
        schema = self._tool.parameters
        if self._slot.takes_reference_only:
            kind = self._tool.reference_only["answer"][0].__name__
            return (
                f"When you are done, reply with nothing but the reference to the {kind} that is the answer."
            )
        wanted = schema["properties"]["answer"] | {key: schema[key] for key in ("$defs",) if key in schema}
        also = " A reference may stand for all of it, or for any part." if self._workspace.references else ""
        return (
            f"When you are done, reply with nothing but JSON that fits this schema: {to_json(wanted)}{also}"
        )

    async def read(self, text: str, run_plain: bridge.ThreadRunner) -> Any:
        """The answer in a reply's text. Raises `CallError` with what to tell the model."""
        arguments = f'{{"answer": {self._as_json(text.strip())}}}'
        return (await self._workspace.resolve_for(self._tool, arguments, run_plain))["answer"]

    def _as_json(self, text: str) -> str:
        if not self._is_text and len(fenced := _FENCED.findall(text)) == 1:
            text = fenced[0].strip()
        found = {reference[0] for reference in REFERENCE.finditer(text)}
        if len(found) == 1 and (text in found or self._slot.takes_reference_only):
            return to_json(found.pop())
        try:
            parsed = parse_json(text)
        except ValueError as error:
            if self._slot.names("string"):
                return to_json(text)
            raise CallError(f"That is not valid JSON: {error}") from None
        return to_json(text) if self._is_text and not isinstance(parsed, str) else text
