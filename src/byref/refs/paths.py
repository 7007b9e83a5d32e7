"""Follows a path into a value. It reads keys, items and declared public fields, and calls nothing."""

import json
from collections.abc import Collection, Mapping, Sequence, Set, ValuesView
from itertools import islice
from typing import Any

from byref.errors import CallError
from byref.refs.syntax import EVERY, Step, format_step
from byref.values.jsonform import is_a, simplify
from byref.values.parts import parts

NAMES_SHOWN = 30


def select(value: Any, steps: Sequence[Step], where: str) -> Any:
    """The part of `value` at `steps`. `where` is what the model calls the value, for error messages."""
    for position, step in enumerate(steps):
        if isinstance(value, str) and not isinstance(step, slice):
            value = _parsed(value)
        if step is EVERY:
            rest = steps[position + 1 :]
            items = [select(item, rest, f"{where}[{n}]") for n, item in enumerate(_items(value, where))]
            return [part for item in items for part in item] if EVERY in rest else items
        if isinstance(step, str):
            value = _by_key(value, step, where)
        elif isinstance(step, int | slice):
            value = _by_position(value, step, where)
        where += format_step(step)
    return value


def _parsed(text: str) -> Any:
    """Many tools return JSON as a string, and a path goes into it."""
    if text[:100].lstrip()[:1] in ("{", "["):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    return text


def _is_table(value: Any) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame")


def _is_list(value: Any) -> bool:
    return (
        isinstance(value, Sequence)
        or is_a(value, "polars", "Series")
        or (is_a(value, "numpy", "ndarray") and value.ndim > 0)
    )


def _keyed(value: Any) -> tuple[Collection[Any], Any] | None:
    """The keys of a value that has keys, and what to index with them."""
    if isinstance(value, Mapping):
        return value, value
    if _is_table(value):
        return value.columns, value
    if is_a(value, "pandas", "Series"):
        return value.index, value.loc
    if is_a(value, "sqlite3", "Row"):
        return value.keys(), value
    fields = parts(value)
    return (fields, fields) if isinstance(fields, Mapping) else None


def _by_key(value: Any, key: str, where: str) -> Any:
    if keyed := _keyed(value):
        keys, source = keyed
        if key in keys:  # asked first, since a defaultdict would make the key up
            return source[key]
        for other in keys:  # previews show keys as JSON does: 7 as "7"
            if not isinstance(other, str) and str(other) == key:
                return source[other]
    elif key.isdecimal() and len(key) < 18 and _is_list(value):
        return _by_position(value, int(key), where)
    raise CallError(f"{where} has no {json.dumps(key, ensure_ascii=False)}. {_what_is_there(value, where)}")


def _by_position(value: Any, step: int | slice, where: str) -> Any:
    if isinstance(value, Mapping) and isinstance(step, int):
        return _by_key(value, str(step), where)
    if isinstance(value, str) and isinstance(step, slice):
        value = _parsed(value) if isinstance(_parsed(value), list) else value
    try:
        if is_a(value, "pandas", "DataFrame") and isinstance(step, int):
            return (
                value.iloc[[step]].astype(object).iloc[0]
            )  # else a float column turns the integers to floats
        if is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series"):
            return value.iloc[step]
        if is_a(value, "polars", "DataFrame"):
            return value[step] if isinstance(step, slice) else value.row(range(len(value))[step], named=True)
        if _is_list(value) and not (isinstance(value, str) and isinstance(step, int)):
            return value[step]
    except (IndexError, TypeError):
        pass
    raise CallError(f"{where} has no {format_step(step)}. {_what_is_there(value, where)}")


def _items(value: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return value.values()
    if is_a(value, "pandas", "DataFrame"):
        return value.to_dict("records")
    if is_a(value, "polars", "DataFrame"):
        return value.to_dicts()
    if isinstance(value, Set | ValuesView):
        return simplify(value)
    if (_is_list(value) and not isinstance(value, str | bytes)) or is_a(value, "pandas", "Series"):
        return value
    raise CallError(f"{where} has no items for [*]. {_what_is_there(value, where)}")


def _what_is_there(value: Any, where: str) -> str:
    kind = type(value).__name__
    if keyed := _keyed(value):
        names = [json.dumps(str(key)[:60], ensure_ascii=False) for key in islice(keyed[0], NAMES_SHOWN)]
        more = len(keyed[0]) - len(names)
        return f"It is a {kind} with: {', '.join(names) or 'nothing'}{f' and {more} more' if more else ''}."
    if isinstance(value, str):
        return f"It is text of {len(value)} characters, which has slices such as {where}[0:100]."
    if _is_list(value):
        return f"It is a {kind} of {len(value)} items, such as {where}[0]." if len(value) else "It is empty."
    return f"It is a {kind}, which has no parts."
