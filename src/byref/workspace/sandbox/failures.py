"""Tells a model why its code failed, and what to do."""

import builtins
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from byref.errors import CallError, suggestion
from byref.values.steps import clip, step
from byref.workspace.sandbox import limits
from byref.workspace.sandbox.library import MODULES

CRASHED = "The sandbox crashed. Try simpler code, or less data."

_PRINTED_SHOWN = 2_000
_KEYS_SHOWN = 30
_PLACES_SHOWN = 5
_PARTS_SEARCHED = 20_000
_NO_MODULE = f"The modules here are {', '.join(MODULES)}. A table is a list of dicts."

# The first pattern that is found in "Type: message" gives the advice.
_ADVICE = {
    r"^ModuleNotFoundError|name '(pd|np|pl|pandas|numpy)' is not": _NO_MODULE,
    r"^ImportError|module '\w+' has no attribute": "This sandbox has only part of that module. Do without.",
    r"^PermissionError": "Code has no files, network, environment or sleep. Get data from a tool.",
    r"^RecursionError": "Use a loop instead.",
    r"support yield": "Build a list and return it.",
    r"support subclassing": "Use dicts, and built-in exceptions such as ValueError.",
    r"cannot suspend": "Call tools in a loop or a comprehension, not through map, filter or key=.",
    r"awaitable is required": "Tools are plain functions here. Call them one by one, without asyncio.",
    r"^NotImplementedError": "This sandbox runs a subset of Python. Write it another way.",
    r"'list' object is not an iterator": "Generators are lists here. Wrap it in iter().",
    r"NoneType": "A value is None. Test for that, or leave such items out.",
    r"'str' object has no attribute '(get|items|keys|values)'|str(ing)? indices": (
        "It is a string. If it holds JSON, use json.loads."
    ),
    r"'list' object has no attribute|list indices must": (
        "It is a list. A table is a list of dicts, one for each row."
    ),
    r"Decimal' and 'float'|'float' and '(decimal\.)?Decimal": "Convert one, as in Decimal(str(x)).",
    r"Decimal' to numerator": "Convert the numbers with float() first.",
    r"is not JSON serializable": "Pass default=str.",
    r"offset-naive|'datetime.datetime' and 'datetime.datetime'": (
        "Give both a zone, as in .replace(tzinfo=timezone.utc)."
    ),
    r"'str' and 'datetime|'datetime[.\w]+' and 'str'|'str' .* attribute '(year|month|day|date|strftime)'": (
        "Parse the string first, with date.fromisoformat or datetime.fromisoformat."
    ),
    r"'datetime[.\w]+' object is not subscriptable|fromisoformat.* must be str": (
        "It is not a string, but already a date. .isoformat() gives its text."
    ),
    r"attribute 'utcfromtimestamp'": "Use fromtimestamp, which gives UTC here.",
    r"^SyntaxError: f-string": "Inside an f-string's braces, use the other kind of quotes and no backslash.",
}


class CodeFailed(CallError):
    """The code could not run, or failed. The message is meant for the model that wrote it."""


def failure(problem: str, code: str, line: int | None = None, printed: str = "") -> CodeFailed:
    """The error for a problem, with the line at fault and what the code printed before."""
    lines = re.split(r"\r\n?|\n", code)
    if line is not None and 0 < line <= len(lines):
        problem = f"Line {line}: {clip(lines[line - 1].strip(), 200)}\n{problem}"
    if printed := printed.rstrip():
        problem += f"\nPrinted:\n{clip(printed, _PRINTED_SHOWN)}"
    return CodeFailed(problem)


def over_input_limit(what: str) -> str:
    limit = _megabytes(limits.MAX_INPUT_BYTES)
    return f"The size of {what} is over the limit of {limit}. Get less data from the tool."


def over_result_limit() -> str:
    return (
        f"The result is over the limit of {_megabytes(limits.MAX_RESULT_BYTES)}. Keep fewer rows or fields."
    )


def over_call_limit() -> str:
    return (
        f"The code went over the limit of {limits.MAX_CALLS:,} function calls. Work on fewer items at once."
    )


def about_loops(lines: Collection[int]) -> str:
    """Monty does not say on which line time or memory ran out. A `while` loop is the likely place."""
    if not lines:
        return ""
    return f" Check that the while loop on line {' or '.join(map(str, islice(lines, _PLACES_SHOWN)))} ends."


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,g} MB"


def explain(kind: str, message: str, data: Mapping[str, Any], names: Collection[str]) -> str:
    """An error of Monty's with advice. `data` is what the code was given, and `names` what it could name."""
    if kind == "crash":
        return CRASHED
    if kind == "TimeoutError" and "time limit exceeded" in message:
        return (
            f"The code ran for longer than the limit of {limits.MAX_SECONDS:g} s. "
            "Do less work: join through a dict, not with nested loops."
        )
    if kind == "MemoryError":
        if message == "result limit exceeded":
            return over_result_limit()
        limit = _megabytes(limits.MAX_MEMORY_BYTES)
        return f"The code used more than the limit of {limit} of memory. Keep less data at once."
    if "suspension limit" in message:
        return "The code tried too often to use names, modules or files that are not here."
    error = f"{kind}: {clip(message, 400)}"
    advice = _advice(error, kind, message, data, names)
    return f"{error}\n{advice}" if advice else error


def _advice(error: str, kind: str, message: str, data: Mapping[str, Any], names: Collection[str]) -> str:
    if kind == "KeyError":
        return _about_keys(message, data)
    if missing := re.search(r"'(\w+)' (?:object )?has no attribute '(\w+)'", message):
        owner, attribute = missing.groups()
        if hasattr(builtins, owner) and hasattr(getattr(builtins, owner), attribute):
            return "Here a method can only be called, not passed on, and a few are missing. Do without."
        if owner == "dict":
            return f"Records are dicts: write [{attribute!r}]. {_about_keys(attribute, data)}"
    for pattern, advice in _ADVICE.items():
        if re.search(pattern, error):
            return advice
    if kind == "NameError" and (unknown := re.search(r"'(\w+)'", message)):
        if hasattr(builtins, unknown[1]):
            return "This sandbox lacks that built-in. Do without."
        return f"Variables are not kept between runs.{suggestion(unknown[1], names)}"
    return ""


def _about_keys(key: str, data: Mapping[str, Any]) -> str:
    places = _keys_by_place(data)
    having = [place for place, keys in places.items() if key in keys]
    shown = [*having, *(place for place in places if place not in having)][:_PLACES_SHOWN]
    sentences = [f"Keys of {place}: {_listed(places[place])}." for place in shown]
    if having:
        return " ".join([*sentences, "Use .get() where a key may be missing."])
    near = suggestion(key, (name for place in shown for name in islice(places[place], 200)))
    return " ".join(sentences) + (near or " Use .get() where a key may be missing.")


def _listed(keys: Collection[str]) -> str:
    more = ", …" if len(keys) > _KEYS_SHOWN else ""
    return ", ".join(clip(key, 40) for key in islice(keys, _KEYS_SHOWN)) + more


def _keys_by_place(data: Mapping[str, Any]) -> dict[str, dict[str, None]]:
    """The keys at each place such as `r1[*].customer`, from a sample, with outer places first."""
    places: dict[str, dict[str, None]] = {}
    parts = list(data.items())
    for place, part in islice(parts, _PARTS_SEARCHED):
        if isinstance(part, dict) and part:
            places.setdefault(place, {}).update(dict.fromkeys(map(str, islice(part, 200))))
            inner = [(place + step(key), item) for key, item in islice(part.items(), _KEYS_SHOWN)]
        else:
            inner = [(f"{place}[*]", item) for item in part[:200]] if isinstance(part, list) else []
        parts += [each for each in inner if isinstance(each[1], dict | list)]
    return places
