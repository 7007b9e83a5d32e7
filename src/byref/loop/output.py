"""A final answer of a given type. It is asked for in words and checked here, so it adds no tool."""

import functools
import re
from collections.abc import Hashable, Mapping
from typing import Any

from byref.errors import CallError, UsageError
from byref.loop.scope import Scope
from byref.messages import parse_json
from byref.refs.results import Results
from byref.refs.syntax import REFERENCE
from byref.schemas.slots import Slot
from byref.tools.arguments import Resolved, fetched
from byref.tools.tool import Tool, tool
from byref.values.jsonform import to_json

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*?)```[ \t\r]*$", re.DOTALL | re.IGNORECASE | re.MULTILINE)


def _checker(kind: Any) -> Tool:
    def output(answer: Any) -> None: ...

    output.__annotations__["answer"] = kind
    return tool(output)


_cached_checker = functools.lru_cache(maxsize=256)(_checker)


class Output:
    """The answer is the one argument of a tool that is never offered, so the rules for arguments hold."""

    def __init__(self, kind: Any, results: Results | None) -> None:
        if isinstance(kind, Mapping | str | int):
            raise UsageError(f"output takes a type, such as a dataclass or list[str], not {kind!r:.80}.")
        self._tool = (
            _cached_checker(kind) if isinstance(kind, type) and isinstance(kind, Hashable) else _checker(kind)
        )
        self._results = results
        self._is_text = kind is str
        self._slot = Slot.of(self._tool.parameters).child("answer")
        if self._tool.reference_only and results is None:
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
        also = "" if self._results is None else " A reference may stand for all of it, or for any part."
        return (
            f"When you are done, reply with nothing but JSON that fits this schema: {to_json(wanted)}{also}"
        )

    async def read(self, text: str) -> Any:
        """The answer in a reply's text. Raises `CallError` with what to tell the model."""
        arguments = {"answer": self._parse(text.strip())}
        if self._results is not None:
            scope = Scope(self._results)
            marked, references = scope.mark(arguments)
            if references:
                values = {ref.name: scope.value_of(ref.name) for ref in references}
                values = await fetched(self._tool, references, values, leave_remote=False)
                resolved = Resolved(self._tool, marked, references, values)
                scope.use_up(resolved)
                return resolved.validate()[1]["answer"]
            arguments = marked
        return self._tool.validate(arguments, from_json=True)["answer"]

    def _parse(self, text: str) -> Any:
        if not self._is_text and len(fenced := _FENCED.findall(text)) == 1:
            text = fenced[0].strip()
        found = {reference[0] for reference in REFERENCE.finditer(text)}
        if len(found) == 1 and (text in found or self._slot.takes_reference_only):
            return found.pop()
        try:
            parsed = parse_json(text)
        except ValueError as error:
            if self._slot.names("string"):
                return text
            raise CallError(f"That is not valid JSON: {error}") from None
        return text if self._is_text and not isinstance(parsed, str) else parsed
