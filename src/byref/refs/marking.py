"""Finds the references in a call's arguments. It happens once, so text inside a result is never one."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from byref.errors import CallError
from byref.refs.results import Results, id_shape
from byref.refs.syntax import REFERENCE, parse_path, reference_to, splits
from byref.values.steps import Step, format_step

MAX_REFERENCES = 10_000


class Reference(Struct, frozen=True):
    name: str  # the result's own name, even if the model wrote the call's id
    path: str
    steps: list[Step]
    argument: str  # where it stands in the arguments
    whole: bool  # it is all of its string

    def __str__(self) -> str:
        return self.name + self.path


class TextWithReferences(Struct, frozen=True):
    """A string with references inside."""

    parts: list[str | Reference]


def may_hold_references(arguments: str) -> bool:
    return "`" in arguments or "\\u0060" in arguments


class Marker:
    """Turns the references in a JSON value into `Reference` and `TextWithReferences`, and lists them.

    `in_reply` maps the names and ids of the current reply's calls to their names.
    """

    def __init__(self, results: Results, in_reply: Mapping[str, str]) -> None:
        self._results = results
        self._in_reply = in_reply
        self.found: list[Reference] = []

    def mark(self, value: Any, argument: str = "") -> Any:
        if isinstance(value, str):
            return self._mark_text(value, argument.lstrip(".")) if "$`" in value else value
        if isinstance(value, dict):
            return {key: self.mark(item, argument + format_step(key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.mark(item, f"{argument}[{n}]") for n, item in enumerate(value)]
        return value

    def _mark_text(self, text: str, argument: str) -> str | Reference | TextWithReferences:
        if whole := REFERENCE.fullmatch(text):
            return text[1:] if whole[1] else self._reference(whole[2], argument, whole=True)
        parts: list[str | Reference] = []
        taken = position = 0
        while found := REFERENCE.search(text, position):
            if not self.is_meant(found[2]):
                position = found.end() - 2  # its closing backtick may open a real one
                continue
            parts.append(text[taken : found.start()])
            parts.append(found[0][1:] if found[1] else self._reference(found[2], argument, whole=False))
            taken = position = found.end()
        parts.append(text[taken:])
        texts = [part for part in parts if isinstance(part, str)]
        return "".join(texts) if len(texts) == len(parts) else TextWithReferences(parts)

    def _locate(self, target: str) -> tuple[str, str] | None:
        for name, path in splits(target.strip()):
            if name in self._in_reply or self._results.knows(name):
                # Some models make up their own ids, and one that reads as a name must not take its place.
                if name in self._results or self._results.number_of(name) is not None:
                    return name, path
                return self._in_reply.get(name) or self._results.names.get(name, name), path
        return None

    def is_meant(self, target: str) -> bool:
        """Inside a longer string, $`...` may well be shell or Markdown."""
        name = splits(target.strip())[0][0]
        return (
            self._locate(target) is not None
            or self._results.number_of(name) is not None
            or (shape := id_shape(name)) in self._results.id_shapes
            or any(shape == id_shape(known) for known in self._in_reply)
        )

    def _reference(self, target: str, argument: str, *, whole: bool) -> Reference:
        if len(self.found) == MAX_REFERENCES:
            raise CallError(f"A call can hold at most {MAX_REFERENCES:,} references. Use [*] or a slice.")
        located = self._locate(target)
        if located is None:
            known = ", ".join(map(reference_to, self._results.latest_names()))
            raise CallError(
                f"Tool result '{splits(target)[0][0]}' not found! "
                + (f"There are: {known}." if known else "There are no results yet.")
            )
        name, path = located
        self.found.append(Reference(name, path, parse_path(path), argument, whole))
        return self.found[-1]
