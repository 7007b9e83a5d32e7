"""A final answer of a given type. It is asked for in words and checked here, so it adds no tool.

A provider that can is also given the schema to enforce.
"""

import functools
import re
from collections.abc import Hashable, Mapping
from typing import Any

from byref import bridge
from byref.chat.envelope import Unwrapper, envelope_key
from byref.errors import CallError, UsageError
from byref.refs.syntax import REFERENCE
from byref.schemas.slots import Slot, map_values, without_filler_nulls
from byref.schemas.walking import Schema, types_of, walk
from byref.tools.making import tool
from byref.tools.tool import Tool
from byref.values.jsonform import to_json
from byref.values.written_json import parse_json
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
        self.is_text = kind is str
        self._slot = Slot.of(self._tool.parameters).child("answer")
        if self._tool.reference_only and not workspace.references:
            raise UsageError(
                f"output={kind!r} can only be answered with a reference. Pass tc_refs=True to the chat."
            )
        parameters = self._tool.parameters
        definitions = {key: parameters[key] for key in ("$defs",) if key in parameters}
        self.own_schema: Schema = parameters["properties"]["answer"] | definitions
        self.envelope: str | None = None  # the key under which an enforced answer stands
        self.enforced_schema: Schema | None = None
        if not workspace.references and list(map(types_of, self._slot.branches)) == [["object"]]:
            self.enforced_schema = self.own_schema
        elif not self.is_text and (key := envelope_key(self._slot)):
            inside = {"properties": {key: parameters["properties"]["answer"]}, "required": [key]}
            self.envelope, self.enforced_schema = key, {"type": "object", **inside, **definitions}

    def instruction(self) -> str:
        if self._slot.takes_reference_only:
            kind = self._tool.reference_only["answer"][0].__name__
            return (
                f"When you are done, reply with nothing but the reference to the {kind} that is the answer."
            )
        schema = to_json(self.own_schema)
        also = " A reference may stand for all of it, or for any part." if self._workspace.references else ""
        return f"When you are done, reply with nothing but JSON that fits this schema: {schema}{also}"

    async def read(self, text: str, run_plain: bridge.ThreadRunner) -> Any:
        """The answer in a reply's text. Raises `CallError` with what to tell the model."""
        arguments = f'{{"answer": {self._as_json(text.strip())}}}'
        checker = self._tool.with_options(strict=True) if self._may_have_fillers(text) else self._tool
        return (await self._workspace.resolve_for(checker, arguments, run_plain))["answer"]

    def validate(self, data: Any) -> Any:
        """The answer from JSON values that hold no references. Raises `CallError`."""
        return self._tool.validate({"answer": data}, from_json=True)["answer"]

    def without_fillers(self, data: Any, text: str) -> Any:
        """The values that were read from the text, without each `null` that stands for a field left out."""
        return map_values(data, self._slot, without_filler_nulls) if self._may_have_fillers(text) else data

    def _may_have_fillers(self, text: str) -> bool:
        """Under OpenAI's strict schemas, the model writes `null` for an optional field that it leaves out."""
        return "null" in text and any(
            node.get("properties", {}).keys() - node.get("required", ()) for node, _ in walk(self.own_schema)
        )

    def _as_json(self, text: str) -> str:
        if not self.is_text and len(fenced := _FENCED.findall(text)) == 1:
            text = fenced[0].strip()
        text = Unwrapper(self.envelope).add(text, last=True)
        found = {reference[0] for reference in REFERENCE.finditer(text)}
        if len(found) == 1 and (text in found or self._slot.takes_reference_only):
            return to_json(found.pop())
        try:
            parsed = parse_json(text)
        except ValueError as error:
            if self._slot.names("string"):
                return to_json(text)
            raise CallError(f"That is not valid JSON: {error}") from None
        return to_json(text) if self.is_text and not isinstance(parsed, str) else text
