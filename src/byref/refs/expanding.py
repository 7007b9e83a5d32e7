"""Replaces the references in a text for a person with their values, while the text still arrives."""

import contextlib
import json
import re
from collections.abc import Callable
from typing import Any

from byref.refs.marking import Marker
from byref.refs.paths import select
from byref.refs.results import Results, UsableResults
from byref.refs.syntax import REFERENCE, REFERENCE_START, reference_to
from byref.values.json_text import JsonTexts, PreciseNumber
from byref.values.jsonform import NoJsonForm, encodable, to_json, to_text
from byref.values.parts import as_table, to_python
from byref.values.sizes import text_size
from byref.values.steps import EVERY

MAX_EXPANDED = 1_000_000  # characters, for all the values in one text
NO_VALUE = "<no value>"

_QUOTE_OR_ESCAPE = re.compile(r'"|\\.?', re.DOTALL)


class Expander:
    """Takes one text in pieces. How it is cut makes no difference, and a value is never searched again.

    It only reads the results, and may block on a large or remote one.
    A reference that does not resolve stays as it is, unless it is to be `hidden`.
    """

    def __init__(self, results: Results, *, hidden: bool = False) -> None:
        self._results = results
        self._hidden = hidden
        self._held = ""  # It may be the start of a reference.
        self._room = MAX_EXPANDED
        self._too_long: dict[str, str] = {}  # What stands for each such target, so that it is measured once.
        self._texts = JsonTexts()

    def may_fill(self, piece: str) -> bool:
        """Whether adding this piece may fill in a value."""
        return "`" in piece or self._held.endswith("`")

    def add(self, piece: str, *, last: bool = False) -> str:
        """What can be shown now."""
        text, parts = self._held + piece, []
        taken = position = 0
        while found := REFERENCE.search(text, position):
            target = self._target(found[2])
            if not Marker(self._results, {}).is_meant(target):
                position = found.end() - 2  # Its closing backtick may open a real one.
                continue
            parts.append(self._literal(text[taken : found.start()]))
            if found.end() == len(text) and not last:  # What follows may decide on the value's form.
                self._held = found[0]
                return "".join(parts)
            if found[1]:
                parts.append(self._literal(found[0][1:]))
            else:
                parts.append(self._filled(target, text[found.end() : found.end() + 1]))
            taken = position = found.end()
        start = None if last else REFERENCE_START.search(text, position)
        end = start.start() if start else len(text)
        self._held = text[end:]
        return "".join([*parts, self._literal(text[taken:end])])

    def _target(self, written: str) -> str:
        return written

    def _literal(self, text: str) -> str:
        return text

    def _filled(self, target: str, following: str) -> str:
        return self._written(target, _as_text)

    def _written(self, target: str, write: Callable[[Any], str]) -> str:
        if target in self._too_long:
            return write(self._too_long[target])
        try:
            reference = Marker(self._results, {}).mark(reference_to(target))
            value = UsableResults(self._results)[reference.name]
            value = select(value, reference.steps, reference.name, self._texts)
        except Exception:  # also from a container of the user's, which must not cost the whole answer
            return write(NO_VALUE if self._hidden else reference_to(target))
        kind = type(value).__name__
        try:
            if (
                text_size(value, self._room) <= self._room
                and len(text := write(_with_rows(value))) <= self._room
            ):
                self._room -= len(text)
                return encodable(text)
        except NoJsonForm:
            return write(f"<{kind}>")
        return write(self._too_long.setdefault(target, f"<{kind}, too long to show>"))


class JsonExpander(Expander):
    """For a text that is JSON, and stays JSON. A string that is all reference becomes the value itself."""

    def __init__(self, results: Results) -> None:
        super().__init__(results, hidden=True)
        self._in_string = False
        self._backslash = ""  # one that the last piece ended with
        self._owed = ""  # an opening quote, which waits until it is known that a string follows
        self._replaced_string = False  # Its closing quote is still to come, and is not shown.

    def add(self, piece: str, *, last: bool = False) -> str:
        text = super().add(piece, last=last)
        return text + self._owed if last else text

    def _target(self, written: str) -> str:
        with contextlib.suppress(ValueError):
            return str(json.loads(f'"{written}"'))
        return written

    def _literal(self, text: str) -> str:
        if self._replaced_string and text:
            text, self._replaced_string = text[1:], False
        if not text:
            return ""
        marks = _QUOTE_OR_ESCAPE.findall(self._backslash + text)
        self._backslash = "\\" if marks[-1:] == ["\\"] else ""
        self._in_string ^= marks.count('"') % 2 == 1
        opens = self._in_string and text.endswith('"') and marks[-1] == '"'
        text, self._owed = self._owed + text, '"' if opens else ""
        return text.removesuffix(self._owed)

    def _filled(self, target: str, following: str) -> str:
        quote, self._owed, self._backslash = self._owed, "", ""
        if quote and following == '"':
            self._in_string, self._replaced_string = False, True
            return self._written(target, _as_json)
        if self._in_string:
            return quote + self._written(target, lambda value: to_json(_as_text(value))[1:-1])
        return self._written(target, _as_text)


def _with_rows(value: Any) -> Any:
    """A table or an array has no JSON form of its own, and its rows do."""
    value = to_python(value)
    if (table := as_table(value, 0)) is None:
        return value
    return select(value, [EVERY], "") if table.is_frame or table.is_series else table.cells()


def _as_text(value: Any) -> str:
    return value.text if type(value) is PreciseNumber else to_text(value)


def _as_json(value: Any) -> str:
    return value.text if type(value) is PreciseNumber else to_json(value)
