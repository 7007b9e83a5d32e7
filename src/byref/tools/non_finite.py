"""Keeps NaN and infinity from slipping past checks: `amount > 100` is false for NaN, like any comparison."""

import cmath
import re
import sys
from collections import Counter
from decimal import Decimal
from enum import Enum
from numbers import Number
from pathlib import PurePath
from typing import Any

from byref.tools.nested import find_all

_WORD = re.compile(r"[\w.+-]+")
_MAY_BE_NON_FINITE = re.compile(r"nan|inf|[\d.]e|\d{300}")


def read_as_non_finite(given: Any, validated: Any) -> list[str]:
    """The texts in `given` that validation turned into NaN or infinity.

    It compares the two values, since only the outcome tells what a union or a validator made of a text.
    A number that was NaN or infinite before validation is no text, and passes.
    """
    written = find_all(given, (str, bytes, int))
    suspects = {text for text in map(_as_text, set(written)) if any(map(_names_non_finite, _words(text)))}
    if not suspects or not has_non_finite(validated):
        return []
    kept = find_all(validated, (str, bytes, int, Enum, PurePath))
    lost = Counter(map(_as_text, written)) - Counter(map(_as_text, kept))
    return sorted(suspects & lost.keys())


def has_non_finite(value: Any) -> bool:
    """Whether there is a NaN or an infinity anywhere in the value."""
    numbers = find_all(value, (float, complex, Decimal))
    return not all(n.is_finite() if isinstance(n, Decimal) else cmath.isfinite(n) for n in numbers)


def _as_text(value: Any) -> str:
    if isinstance(value, Enum):
        return _as_text(value.value)
    if isinstance(value, int):  # only one that overflows a float is of interest
        return f"{Decimal(value):e}" if abs(value) > sys.float_info.max else ""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _words(text: str) -> list[str]:
    text = text.replace("_", "").lower()  # pydantic reads 1_000 as a number
    return _WORD.findall(text) if _MAY_BE_NON_FINITE.search(text) else []


def _names_non_finite(word: str) -> bool:
    try:
        return not cmath.isfinite(complex(word))
    except ValueError:
        return word.lstrip("+-").rstrip("0123456789") in ("nan", "snan")  # a Decimal's other NaNs


def has_nan(value: Any) -> bool:
    return any(number != number for number in find_all(value, Number))
