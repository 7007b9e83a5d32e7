"""Previews: enough of a value's type, size and shape for a model to write a path into it, or code on it."""

from collections.abc import AsyncIterator, Callable, Iterator
from itertools import accumulate
from typing import Any, TypeVar

from byref.errors import UsageError
from byref.values.adapter import Table, counted
from byref.values.excerpts import excerpt, row_line, table_rows
from byref.values.field_summaries import (
    MAX_COUNTED_ITEMS,
    MAX_COUNTED_VALUES,
    SAMPLE,
    FieldSummary,
    holds_errors,
    is_named_by_neighbour,
)
from byref.values.json_text import parse_start
from byref.values.jsonform import encodable
from byref.values.kinds import adapter_for
from byref.values.lines import summary_lines
from byref.values.outlines import JSON_TEXT, MORE, Outline, no_preview
from byref.values.parts import BINARY, as_table, parts
from byref.values.sizes import text_size
from byref.values.steps import clip, column_list, step

T = TypeVar("T")

_MAX_PARSED = 1_000_000  # characters of a JSON string
_MAX_SEARCHED_FOR_LINES = 3_000_000
_MAX_COUNTED_TEXT = 20_000_000  # characters in a table's cells, which are copied to be counted
_FIRST_LINES = 6
_LAST_LINES = 3
_BLOCKS = 10  # a table is sampled in this many runs of rows, since each read has a fixed cost

_registered: dict[type, Callable[[Any], str]] = {}


def register_preview(cls: type[T], fn: Callable[[T], str]) -> None:
    """Have `fn(value)` write the preview of each value of `cls` and of its subclasses."""
    if not isinstance(cls, type) or not callable(fn):
        raise UsageError("register_preview takes a class, and a function from a value of it to text.")
    _registered[cls] = fn


def preview(value: Any, limit: int = 1200) -> str:
    """Describe `value` in at most `limit` characters. It never raises, and consumes no iterator."""
    try:
        text = _describe(value, limit)
    except Exception as error:  # the tool has run, so its result must not be lost to a faulty `__len__`
        text = no_preview(value, error)
    return clip(encodable(text[: limit + 1]), limit)


def custom_preview(value: Any) -> str | None:
    """What the function registered for the value's class says, if there is one."""
    for cls in type(value).__mro__ if _registered else ():
        if cls in _registered:
            return str(_registered[cls](value))
    return None


def _describe(value: Any, limit: int) -> str:
    name = type(value).__name__
    if (custom := custom_preview(value)) is not None:
        return custom
    if isinstance(value, str):
        return _describe_text(value, limit)
    if isinstance(value, BINARY):
        return f"{name}, {counted(memoryview(value).nbytes, 'byte')}: {excerpt(value, 120)}"
    if (table := as_table(value)) is not None:
        return _describe_table(table, limit)
    if (stated := adapter_for(type(value)).preview(value)) is not None:
        return stated
    if isinstance(value, Iterator | AsyncIterator):
        return f"{name}, an iterator that has not been read. It can be passed on once."
    if parts(value) is not None:
        return Outline(custom_preview).write(value, limit)
    text = excerpt(value, limit)
    return f"{name} object" if text == f"<{name}>" else f"{name}: {text}"


def _describe_text(text: str, limit: int) -> str:
    title = f"text, {counted(len(text), 'character')}"
    if (parsed := parse_start(text, _MAX_PARSED)) is not None:
        is_whole = len(text) <= _MAX_PARSED
        partial = "" if is_whole else f" (counts cover only the first {_MAX_PARSED:,})"
        title = f"{JSON_TEXT}, {counted(len(text), 'character')}{partial}, holding a "
        return title + Outline(custom_preview).write(parsed, limit - len(title), is_whole=is_whole)
    if len(text) <= _MAX_SEARCHED_FOR_LINES:
        title += ", " + counted(text.count("\n") + (not text.endswith("\n")), "line")
    room = max(limit - len(title) - 5, 0)
    if len(text) <= room:
        return f"{title}:\n{text}"
    tail = room // 5  # logs and reports keep their verdict at the end
    start, end = text[: room - tail].split("\n"), text[len(text) - tail :].rstrip("\n").split("\n")
    if len(start) > _FIRST_LINES:  # More lines of the same kind would say nothing new.
        start, end = start[:_FIRST_LINES], end[1:][-_LAST_LINES:] or end
    lines = [f"{title}:", *start, "…", *end]
    summary = summary_lines(text, [*start, *end])
    fitting = _as_many_as_fit(summary, limit - _length([*lines, MORE]))
    return "\n".join(
        [*lines, *fitting, *([MORE] if len(fitting) < len(summary) else [])] if fitting[1:] else lines
    )


def _describe_table(table: Table, limit: int) -> str:
    head = [table.title]
    if table.columns:
        head.append(column_list(table.columns, table.width, limit // 2))
    room = limit - _length(head) - len(f"… {table.height:,} more rows")
    # A small table is usually an answer, such as totals by region, so it is shown whole if it fits.
    rows = [row_line(*row, 240) for row in table_rows(table, 0, table.height if table.height <= 30 else 5)]
    if len(rows) == table.height and _length(rows) <= room and not any("…" in row for row in rows):
        return "\n".join([*head, *rows])
    counts = _column_counts(table, room - _length(rows[:1]))
    rows = _as_many_as_fit(rows, room - _length(counts))
    more = [f"… {counted(table.height - len(rows), 'more row')}"] if len(rows) < table.height else []
    return "\n".join([*head, *rows, *more, *counts])


def _length(lines: list[str]) -> int:
    return sum(len(line) + 1 for line in lines)


def _as_many_as_fit(lines: list[str], room: int) -> list[str]:
    ends = accumulate(len(line) + 1 for line in lines)
    return [line for line, end in zip(lines, ends, strict=True) if end <= room]


def _column_counts(table: Table, room: int) -> list[str]:
    """A heading, and a line for each column that has nulls, few values or error texts."""
    if not table.columns and (table.is_frame or table.width != 1):
        return []
    rows = _rows_to_count(table)
    is_sample = len(rows) < table.height
    names = [str(name) for name, _ in table.columns]
    lines = []
    for position, name in enumerate(names or [""]):
        summary = FieldSummary([row[position] for row in rows] if names else rows)
        path = step(name) if names else "values"
        # The label of a series's row is the name of its value too.
        is_named_elsewhere = (
            is_named_by_neighbour(name, [*names, *table.index_names]) if names else bool(table.index_names)
        )
        errors = summary.errors(room // 2) if holds_errors(path) else None
        values = None if is_named_elsewhere else errors or summary.few_values(is_sample=is_sample)
        if notes := [*filter(None, [values]), *summary.gaps()]:
            lines.append(f"{path}: {'; '.join(notes)}")
    scope = f"a sample of {counted(len(rows), 'row')}" if is_sample else "all rows"
    scope += f" and the first {len(names)} columns" if 0 < len(names) < table.width else ""
    if not lines:
        return [f"Counts in {scope}: no nulls"]
    heading = f"Counts in {scope}:"
    fitting = _as_many_as_fit(lines, room - _length([heading, MORE]))
    return [heading, *fitting, *([MORE] if len(fitting) < len(lines) else [])]


def _rows_to_count(table: Table) -> list[Any]:
    first = table.rows(0, _BLOCKS)
    row_size = text_size(first, _MAX_COUNTED_TEXT) // max(len(first), 1) + 1
    affordable = min(MAX_COUNTED_VALUES // max(len(table.columns), 1), _MAX_COUNTED_TEXT // row_size)
    if table.height <= max(min(MAX_COUNTED_ITEMS, affordable), _BLOCKS):
        return table.rows(0, table.height)
    size = max(min(SAMPLE, affordable) // _BLOCKS, 1)
    starts = (block * (table.height - size) // (_BLOCKS - 1) for block in range(_BLOCKS))
    return [row for start in starts for row in table.rows(start, start + size)]


def whole_table(value: Any, limit: int) -> str | None:
    """A table with every row and every cell, if it is one and that takes at most `limit` characters."""
    table = as_table(value, limit // 8)
    if table is None or table.height * (table.width + 2) * 2 > limit or 0 < len(table.columns) < table.width:
        return None
    lines = (
        [table.title, column_list(table.columns, table.width, limit * 2)] if table.columns else [table.title]
    )
    room = limit + 1 - _length(lines)
    for position, label, row in table_rows(table, 0, table.height):
        if room < 0:
            break
        lines.append(row_line(position, label, row, 3 * room + 3))
        room -= len(lines[-1]) + 1
    return "\n".join(lines) if room >= 0 else None
