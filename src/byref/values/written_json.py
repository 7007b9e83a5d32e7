"""Parses the JSON that a model or a person wrote."""

import json
import math
from typing import Any, NoReturn

from byref.values.json_text import read_float

MAX_ARGUMENTS_SIZE = 16_000_000
MAX_ARGUMENTS_DEPTH = 100


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


def _read_float(text: str) -> float:
    if math.isinf(number := read_float(text)):
        raise ValueError(f"{text[:40]} is too large a number")
    return number


# Models write line breaks into strings unescaped, and there is only one way to read that.
_decode = json.JSONDecoder(strict=False, parse_float=_read_float, parse_constant=_refuse_constant).decode


def parse_json(text: str) -> Any:
    """Parse JSON that a model wrote, within the limits on size and depth. Raises `ValueError`.

    A number that a float would round becomes a `PreciseNumber`.
    """
    if len(text) > MAX_ARGUMENTS_SIZE:
        raise ValueError(f"it is longer than the limit of {MAX_ARGUMENTS_SIZE:,} characters")
    try:
        value = _decode(text)
        if len(text) <= MAX_ARGUMENTS_DEPTH or text.count("[") + text.count("{") <= MAX_ARGUMENTS_DEPTH:
            return value
        level = [value]
        for _ in range(MAX_ARGUMENTS_DEPTH + 1):
            if not (level := [item for item in level if isinstance(item, dict | list)]):
                return value
            level = [part for item in level for part in (item.values() if isinstance(item, dict) else item)]
    except RecursionError:
        pass
    raise ValueError(f"it nests deeper than the limit of {MAX_ARGUMENTS_DEPTH} levels")
