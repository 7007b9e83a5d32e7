"""JSON inside a string, parsed so that paths can go into it, with every digit of its numbers kept."""

import functools
import json
from typing import Any, Self

_REMEMBERED = range(10_000, 10_000_000)  # the lengths of texts that stay parsed from one call to the next


class WrittenFloat(float):
    """A number whose text says more than a float can: it has more digits, or trailing zeros."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def _number(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else WrittenFloat(text)


def _parse(text: str) -> Any:
    try:
        # Other threads get their turns whenever the parser calls a function that is written in Python.
        return json.loads(text, parse_float=_number, object_hook=lambda mapping: mapping)
    except (ValueError, RecursionError):
        return text


_parse_recent = functools.lru_cache(maxsize=2)(_parse)


class JsonTexts:
    """Parses each text once. What it gives is shared, so it must be copied before anything changes it."""

    def __init__(self) -> None:
        self.parsed: dict[str, Any] = {}

    def parse(self, text: str) -> Any:
        """The object or array that the text holds, or else the text."""
        if text[:100].lstrip()[:1] not in ("{", "["):
            return text
        if text not in self.parsed:
            self.parsed[text] = _parse_recent(text) if len(text) in _REMEMBERED else _parse(text)
        return self.parsed[text]
