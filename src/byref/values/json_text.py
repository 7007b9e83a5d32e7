"""JSON inside a string, parsed so that paths can go into it, with every digit of its numbers kept."""

import functools
import json
import sys
from decimal import Decimal, InvalidOperation
from typing import Any

_REMEMBERED = range(10_000, 10_000_000)  # the lengths of texts that stay parsed from one call to the next


class PreciseNumber(float):
    """A JSON number with more digits than a float holds. `text` keeps them, for a `Decimal` parameter."""

    text: str


def read_float(text: str) -> float:
    """The number that the text spells: a `PreciseNumber` if a float would round it."""
    number = float(text)
    if len(text) <= sys.float_info.dig and sys.float_info.min <= abs(number) <= sys.float_info.max:
        return number  # a float holds all of these
    try:
        if text == repr(number) or Decimal(text) == Decimal(repr(number)):
            return number
    except InvalidOperation:  # an exponent that not even a Decimal holds
        return number
    precise = PreciseNumber(number)
    precise.text = text
    return precise


def _parse(text: str) -> Any:
    try:
        # Other threads get their turns whenever the parser calls a function that is written in Python.
        return json.loads(text, parse_float=read_float, object_hook=lambda mapping: mapping)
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
