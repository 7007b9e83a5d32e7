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


def parse_start(text: str, most: int) -> Any:
    """The object or array that the text holds, as far as its first `most` characters go; else None."""
    if text[:64].lstrip()[:1] not in ("{", "["):
        return None
    from pydantic_core import from_json  # it is the one parser at hand that reads the start of a text

    try:
        parsed = from_json(text[:most])
        return parsed if len(text) <= most else None
    except (ValueError, TypeError) as error:
        # Only JSON that we cut short ourselves is read in part. A log that starts with "[1]" is text.
        if len(text) <= most or not str(error).startswith("EOF"):
            return None
    parsed = last = from_json(text[:most], allow_partial="trailing-strings")
    while isinstance(last, dict | list) and last:
        if isinstance(last, list) and len(last) > 1:
            last.pop()  # it was cut in the middle, so it would seem to lack keys
            break
        last = last[-1] if isinstance(last, list) else next(reversed(last.values()))
    return parsed
