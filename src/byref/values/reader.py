"""Pages of a value and searches in it: the body of the `read_result` tool.

`offset` counts what the value is made of: characters, bytes, rows, items or keys. In a search of a nested
value it counts matches. A page costs its own size, not the value's. A search reads on to count its matches.
"""

import json
import re
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from byref.errors import CallError
from byref.values.adapter import Table, counted
from byref.values.excerpts import excerpt, row_line, table_rows
from byref.values.jsonform import encodable
from byref.values.parts import BINARY, as_table, parts
from byref.values.previews import preview
from byref.values.steps import clip, column_list, step

_CONTEXT = 80  # characters on each side of a match
_BATCH_CELLS = 2000
_ROW = 1000  # characters; an item of a list that is no longer than this is shown whole if it matches
_SEARCHED = 10_000_000  # characters of a table's row, or of a value that has no parts
_MAX_COUNTED = 1_000_000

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
    pattern = _pattern(search) if search else None
    try:
        return encodable(_read(value, offset, pattern, limit))
    except RecursionError:
        raise CallError("This result is nested too deeply to search. Search a part of it.") from None


def _pattern(search: str) -> re.Pattern[str]:
    """Finds the text as it is and as JSON writes it, whatever the letter case or the space after a key."""
    spellings = dict.fromkeys([search, json.dumps(search, ensure_ascii=False)[1:-1]])
    options = (r'":\s*'.join(map(re.escape, re.split(r'": ?', spelling))) for spelling in spellings)
    return re.compile("|".join(options), re.IGNORECASE)


def _read(value: Any, offset: int, pattern: re.Pattern[str] | None, limit: int) -> str:
    if isinstance(value, str):
        _check(offset, len(value), "character")
        if pattern:
            return _matches(_in_text(value, offset, pattern), offset, limit)
        return _slice(value[offset : offset + limit], offset, offset + limit, len(value), "Characters")
    if isinstance(value, BINARY):
        return _read_bytes(value, offset, pattern, limit)
    if (table := as_table(value, max_columns=limit)) is not None:
        _check(offset, table.height, "row")
        head = column_list(table.columns, table.width, limit // 2) + "\n" if table.columns else ""
        if " Series '" in table.title:  # its name says what the values are, and whether they are secret
            head = table.title + "\n"
        room = max(limit - len(head), limit // 2)
        lines = ((row[0], row_line(*row, room)) for row in _matching_rows(table, offset, pattern))
        if pattern:
            return head + _matches(lines, offset, room)
        return head + _page(lines, offset, table.height, "Rows", room)
    if (inner := parts(value)) is None:
        return _read(preview(value, limit), offset, pattern, limit)
    if pattern:
        return _matches(
            islice(enumerate(_in_parts(inner, pattern, "", {id(value)})), offset, None), offset, limit
        )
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


def _matches(lines: Iterator[Line], offset: int, room: int) -> str:
    count = 0

    def counting() -> Iterator[Line]:
        nonlocal count
        for line in lines:
            count += 1
            yield line

    body, following = _fill(counting(), room)
    if not body:
        return "[No matches.]"
    count += sum(1 for _ in islice(lines, _MAX_COUNTED))
    total = ("At least " if count > _MAX_COUNTED else "") + counted(count, "match", "es")
    total += " from this offset on" if offset else ""
    more = "" if following is None else f" For more repeat the search with offset={following}."
    return f"{body}\n[{total}.{more}]"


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
        return _matches(((at, f"offset {at}: {bytes(data[a:b])!r}") for at, a, b in spans), offset, limit)
    stop = offset + max(limit // 4, 1)  # a byte takes up to four characters
    return _slice(repr(bytes(data[offset:stop])), offset, stop, len(data), "Bytes")


def _matching_rows(
    table: Table, offset: int, pattern: re.Pattern[str] | None
) -> Iterator[tuple[int, Any, Any]]:
    """The position, the label and the cells of each row that matches, or of every row."""
    batch = max(_BATCH_CELLS * (20 if pattern else 1) // max(table.width, 1), 1)
    # Rows are written a second time only for a search that names a column, such as `"team": "web"`.
    with_names = pattern is not None and '":' in pattern.pattern
    for start in range(offset, table.height, batch):
        for position, label, row in table_rows(table, start, start + batch):
            if (
                pattern is None
                or _is_in_row(pattern, row_line(position, label, row, _SEARCHED))
                or (with_names and pattern.search(excerpt(_with_names(table, row), _SEARCHED)))
            ):
                yield position, label, row


def _is_in_row(pattern: re.Pattern[str], line: str) -> bool:
    """A line starts with the row's position, which is no data. It counts only with its opening bracket."""
    return bool(pattern.search(line, line.index(" ")) or pattern.match(line))


def _with_names(table: Table, row: Any) -> Any:
    """A frame's row as a dict, unless two columns have one name."""
    names = [str(name) for name, _ in table.columns]
    return dict(zip(names, row, strict=True)) if len(set(names)) == len(names) > 0 else row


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
    """A line for each match, starting with its path. An item of a list is a row, and is shown whole."""
    keyed = isinstance(inner, Mapping)
    for key, item in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
        if id(item) in seen:
            continue
        text, nested = excerpt(item, _ROW + 1), parts(item)
        is_whole = len(text) <= _ROW and as_table(item, 0) is None
        # A key is found as JSON writes it, and as a page does.
        as_shown = f"{excerpt(key, _ROW)}: {text}\n{step(key)}: {text}" if keyed else text
        matches = pattern.search(as_shown) is not None
        if not matches and is_whole and "<" not in text:  # angle brackets may stand for a table inside
            continue
        found: Iterable[str] = ()
        if nested is None and not is_whole:
            found = _in_leaf(item, pattern, path + step(key))
        elif nested is not None and (keyed or not is_whole or not matches):
            found = _in_parts(nested, pattern, path + step(key), seen | {id(item)})
        line = None
        for line in found:
            yield line
        if matches and line is None:
            yield f"{path}{step(key)}: {text if is_whole else clip(text, 2 * _CONTEXT)}"


def _in_leaf(item: Any, pattern: re.Pattern[str], path: str) -> Iterator[str]:
    if (table := as_table(item)) is not None:
        for position, _, row in _matching_rows(table, 0, pattern):
            # No line above it lists the columns, so each cell comes with its name.
            yield f"{path}[{position}]: {excerpt(_with_names(table, row), _ROW)}"
        return
    text = item if isinstance(item, str) else excerpt(item, _SEARCHED)
    if match := pattern.search(text):
        yield f"{path}: " + _around(text, match).replace("\n", "\\n")
