"""Follows a path into a value. It reads keys, items and declared public fields, and calls nothing."""

import json
from collections.abc import Collection, Mapping, Sequence, Set, ValuesView
from itertools import islice
from typing import Any

from byref.errors import CallError
from byref.values.json_text import JsonTexts
from byref.values.jsonform import simplify
from byref.values.kinds import adapter_for
from byref.values.parts import as_table, parts
from byref.values.steps import EVERY, Step, format_step

NAMES_SHOWN = 30


class LabelledRows(list[Any]):
    """What `[*]` gives for a series with a meaningful index. `cells` has its values without their labels."""

    cells: list[Any]


def select(value: Any, steps: Sequence[Step], where: str, texts: JsonTexts | None = None) -> Any:
    """The part of `value` at `steps`, not copied. `where` is what the model calls the value, for errors.

    Paths that share `texts` parse each JSON string that they go into once.
    """
    texts = texts or JsonTexts()
    is_column = False
    for position, step in enumerate(steps):
        if isinstance(value, str):  # many tools return JSON as a string, and a path goes into it
            parsed = texts.parse(value)
            value = parsed if isinstance(parsed, list) or not isinstance(step, slice) else value
        if step is EVERY:
            rest, items = steps[position + 1 :], _items(value, where, is_column)
            if not rest:
                return items if type(items) is LabelledRows else list(items)
            found = [select(item, rest, f"{where}[{n}]", texts) for n, item in enumerate(items)]
            return [part for item in found for part in item] if EVERY in rest else found
        if isinstance(step, str):
            is_column = adapter_for(type(value)).tabular
            value = _by_key(value, step, where)
        elif isinstance(step, int | slice):
            value = _by_position(value, step, where)
        where += format_step(step)
    return value


def _keyed(value: Any) -> tuple[Collection[Any], Any] | None:
    """The keys of a value that has keys, and a function from a key to its part."""
    if (table := as_table(value, 0)) is not None:
        return None if (keys := table.keys()) is None else (keys, table.by_key)
    inner = parts(value)
    return (inner, inner.__getitem__) if isinstance(inner, Mapping) else None


def _length(value: Any) -> int | None:
    """The number of items in a value whose items have positions."""
    if (table := as_table(value, 0)) is not None:
        return table.height
    return len(value) if isinstance(value, Sequence) else None


def _by_key(value: Any, key: str, where: str) -> Any:
    if keyed := _keyed(value):
        keys, part_at = keyed
        if key in keys:  # asked first, since a defaultdict would make the key up
            return part_at(key)
        if (spelled := adapter_for(type(value)).spelling(key)) in keys:
            return part_at(spelled)
        for other in keys:  # previews show keys as JSON does: 7 as "7"
            if not isinstance(other, str) and str(other) == key:
                return part_at(other)
    elif key.isdecimal() and len(key) < 18 and _length(value) is not None:
        return _by_position(value, int(key), where)
    raise CallError(f"{where} has no {json.dumps(key, ensure_ascii=False)}. {_what_is_there(value, where)}")


def _by_position(value: Any, step: int | slice, where: str) -> Any:
    if isinstance(value, Mapping) and isinstance(step, int):
        return _by_key(value, str(step), where)
    try:
        if (table := as_table(value, 0)) is not None:
            return table.by_position(step)
        if isinstance(value, Sequence) and not (isinstance(value, str) and isinstance(step, int)):
            return value[step]
    except (IndexError, TypeError):
        pass
    raise CallError(f"{where} has no {format_step(step)}. {_what_is_there(value, where)}")


def _items(value: Any, where: str, is_column: bool) -> Collection[Any]:
    if (table := as_table(value, 0)) is not None:
        if not table.is_series:
            return table.items()
        if is_column or not table.index_names:  # who picks a column means its values alone
            return table.cells()
        rows = LabelledRows(table.records())
        rows.cells = table.cells()
        return rows
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, Set | ValuesView):
        return simplify(value)  # type: ignore[no-any-return]
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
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
    if (length := _length(value)) is not None:
        return f"It is a {kind} of {length} items, such as {where}[0]." if length else "It is empty."
    return f"It is a {kind}, which has no parts."
