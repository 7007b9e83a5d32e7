"""Pages of a value and searches in it: the body of the `read_result` tool.

`offset` counts what the value is made of: characters, bytes, rows, items or keys. In a search of a nested
value it counts matches. A page costs its own size, not the value's.
"""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice
from typing import Any

from byref.errors import CallError
from byref.values.excerpts import column_list, excerpt, row_line, table_rows
from byref.values.jsonform import encodable, is_a
from byref.values.parts import BINARY, clip, parts, step
from byref.values.previews import preview
from byref.values.tables import Table, as_table, counted

_CONTEXT = 80  # characters on each side of a match
_BATCH_CELLS = 2000

Line = tuple[int, str]  # the offset at which a page would start with this line, and its text


def read(value: Any, offset: int = 0, search: str | None = None, limit: int = 4000) -> str:
    """About `limit` characters of `value` from `offset` on, or of the places that contain `search`."""
    if type(offset) is not int or offset < 0:
        raise CallError(f"offset must be a whole number, 0 or more, not {excerpt(offset, 40)}.")
    if type(limit) is not int or limit < 1:
        raise CallError(f"limit must be a whole number, 1 or more, not {excerpt(limit, 40)}.")
    if search is not None and not isinstance(search, str):
        raise CallError(f"search must be text, not {excerpt(search, 40)}.")
    if isinstance(value, Iterator | AsyncIterator):
        raise CallError("This result is an iterator, and reading would use it up. Pass it to a tool instead.")
    pattern = re.compile(re.escape(search), re.IGNORECASE) if search else None
    try:
        return encodable(_read(value, offset, pattern, limit))
    except RecursionError:
        raise CallError("This result is nested too deeply to search. Search a part of it.") from None


def _read(value: Any, offset: int, pattern: re.Pattern[str] | None, limit: int) -> str:
    if isinstance(value, str):
        _check(offset, len(value), "character")
        if pattern:
            return _matches(_in_text(value, offset, pattern), limit)
        return _slice(value[offset : offset + limit], offset, offset + limit, len(value), "Characters")
    if isinstance(value, BINARY):
        return _read_bytes(value, offset, pattern, limit)
    if (table := as_table(value, max_columns=limit)) is not None:
        _check(offset, table.height, "row")
        head = column_list(table, limit // 2) + "\n" if table.columns else ""
        if " Series '" in table.title:  # its name says what the values are, and whether they are secret
            head = table.title + "\n"
        room = max(limit - len(head), limit // 2)
        lines = _rows(table, offset, pattern, room)
        return head + (_matches(lines, room) if pattern else _page(lines, offset, table.height, "Rows", room))
    if (inner := parts(value)) is None:
        return _read(preview(value, limit), offset, pattern, limit)
    if pattern:
        return _matches(islice(enumerate(_in_parts(inner, pattern, "", set())), offset, None), limit)
    noun = "key" if isinstance(inner, Mapping) else "item"
    _check(offset, len(inner), noun)
    return _page(_entries(inner, offset, limit), offset, len(inner), f"{noun.title()}s", limit)


def _check(offset: int, total: int, noun: str) -> None:
    if offset and offset >= total:
        raise CallError(f"offset {offset} is past the end: this result has {counted(total, noun)}.")


def _slice(body: str, start: int, stop: int, total: int, unit: str) -> str:
    if not total:
        return "[This result is empty.]"
    ending = f"For the next page use offset={stop}." if stop < total else "This is the end."
    return f"{body}\n[{unit} {start} to {min(stop, total) - 1} of {total}. {ending}]"


def _fill(lines: Iterable[Line], room: int) -> tuple[str, int | None]:
    """As many lines as fit, and at least one; and the offset of the first that did not."""
    taken: list[str] = []
    for offset, line in lines:
        room -= len(line) + 1
        if room < 0 and taken:
            return "\n".join(taken), offset
        taken.append(line)
    return "\n".join(taken), None


def _page(lines: Iterable[Line], start: int, total: int, unit: str, room: int) -> str:
    body, following = _fill(lines, room)
    return _slice(body, start, total if following is None else following, total, unit)


def _matches(lines: Iterable[Line], room: int) -> str:
    body, following = _fill(lines, room)
    if not body:
        return "[No matches.]"
    if following is None:
        return f"{body}\n[No more matches.]"
    return f"{body}\n[For more matches repeat the search with offset={following}.]"


def _around(text: str, match: re.Match[str]) -> str:
    start, stop = max(match.start() - _CONTEXT, 0), match.end() + _CONTEXT
    return ("…" if start else "") + text[start:stop] + ("…" if stop < len(text) else "")


def _in_text(text: str, offset: int, pattern: re.Pattern[str]) -> Iterator[Line]:
    for match in pattern.finditer(text, offset):
        yield match.start(), f"offset {match.start()}: " + _around(text, match).replace("\n", "\\n")


def _read_bytes(data: Any, offset: int, pattern: re.Pattern[str] | None, limit: int) -> str:
    _check(offset, len(data), "byte")
    if pattern:
        found = re.compile(encodable(pattern.pattern).encode(), re.IGNORECASE).finditer(data, offset)
        spans = ((match.start(), max(match.start() - 20, 0), match.end() + 20) for match in found)
        return _matches(((at, f"offset {at}: {bytes(data[a:b])!r}") for at, a, b in spans), limit)
    stop = offset + max(limit // 4, 1)  # a byte takes up to four characters
    return _slice(repr(bytes(data[offset:stop])), offset, stop, len(data), "Bytes")


def _rows(table: Table, offset: int, pattern: re.Pattern[str] | None, room: int) -> Iterator[Line]:
    batch = max(_BATCH_CELLS * (20 if pattern else 1) // max(table.width, 1), 1)
    for start in range(offset, table.height, batch):
        for position, label, row in table_rows(table, start, start + batch):
            if pattern is None or pattern.search(_cells(label, row)):
                yield position, row_line(position, label, row, room)


def _cells(label: Any, row: Any) -> str:
    cells = row.ravel() if is_a(row, "numpy", "ndarray") else row if type(row) in (list, tuple) else [row]
    if label is not None:
        cells = [label, *cells]
    return "\0".join([cell.isoformat() if isinstance(cell, datetime) else str(cell) for cell in cells])


def _entries(inner: Collection[Any], offset: int, limit: int) -> Iterator[Line]:
    entries: Iterable[tuple[Any, Any]]
    if isinstance(inner, Mapping):
        entries = islice(inner.items(), offset, None)
    elif isinstance(inner, list | tuple | range):
        entries = ((index, inner[index]) for index in range(offset, len(inner)))
    else:
        entries = enumerate(islice(inner, offset, None), offset)
    for position, (key, item) in enumerate(entries, offset):
        text = excerpt(item, limit + 1)
        if len(text) > limit:
            text = f"{clip(text, limit // 4)} (cut: add {step(key)} to the reference to read this part)"
        yield position, f"{step(key)}: {text}"


def _in_parts(inner: Collection[Any], pattern: re.Pattern[str], path: str, seen: set[int]) -> Iterator[str]:
    """A line for each key or value that matches, starting with its path."""
    keyed = isinstance(inner, Mapping)
    for key, item in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        nested = parts(item)
        if keyed and pattern.search(str(key)):
            yield f"{path}{step(key)}: {excerpt(item, 2 * _CONTEXT)}"
            if nested is None:
                continue
        if nested is None:
            if (found := _in_leaf(item, pattern)) is not None:
                yield f"{path}{step(key)}: {found}"
        elif id(item) not in seen:
            seen.add(id(item))
            yield from _in_parts(nested, pattern, path + step(key), seen)
            seen.remove(id(item))


def _in_leaf(item: Any, pattern: re.Pattern[str]) -> str | None:
    if isinstance(item, str):
        text = item
    elif type(item) is float or (type(item) is int and item.bit_length() <= 64):
        text = repr(item)
    elif (table := as_table(item)) is not None:
        first = next(_rows(table, 0, pattern, 2 * _CONTEXT), None)
        return first and f"{table.title}, first match in row {first[1]}"
    else:
        text = excerpt(item, 4000)
    match = pattern.search(text)
    return match and _around(text, match).replace("\n", "\\n")
