"""Previews: enough of a value's type, size and shape for a model to write a path into it.

Nested values are shown as an outline whose lines start with the path itself, so a model only has to copy:

    dict, 2 keys
    .total: 5000
    .rows: list, 5,000 items
    .rows[*]: dict, 2 keys
    .rows[*].id: 0, 1, 2, …
    .rows[*]["full name"]: "Ada", "Grace", "Edsger", …
"""

from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from byref.errors import UsageError
from byref.values.adapter import Table, counted
from byref.values.excerpts import excerpt, row_line, table_rows
from byref.values.jsonform import encodable
from byref.values.kinds import adapter_for
from byref.values.parts import BINARY, as_table, parts
from byref.values.steps import clip, column_list, step

T = TypeVar("T")

_SAMPLES = 12  # items of a list that decide its shape
_EXAMPLES = 3
_MAX_KEYS = 60
_MAX_PARSED = 300_000  # characters of a JSON string
_MAX_PARSED_INSIDE = 20_000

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
        text = _no_preview(value, error)
    return clip(encodable(text[: limit + 1]), limit)


def _no_preview(value: Any, error: Exception) -> str:
    return f"{type(value).__name__} (no preview: {type(error).__name__})"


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
        return _outline(value, limit)
    text = excerpt(value, limit)
    return f"{name} object" if text == f"<{name}>" else f"{name}: {text}"


def _describe_text(text: str, limit: int) -> str:
    title = f"text, {counted(len(text), 'character')}"
    if (parsed := _parse(text, _MAX_PARSED)) is not None:
        partial = f" (counts cover the first {_MAX_PARSED:,})" if len(text) > _MAX_PARSED else ""
        title = f"JSON {title}{partial}, holding a "
        return title + _outline(parsed, limit - len(title))
    if len(text) <= _MAX_PARSED * 10:
        title += ", " + counted(text.count("\n") + (not text.endswith("\n")), "line")
    room = max(limit - len(title) - 5, 0)
    if len(text) <= room:
        return f"{title}:\n{text}"
    tail = room // 5  # logs and reports keep their verdict at the end
    return f"{title}:\n{text[: room - tail]}\n…\n{text[len(text) - tail :]}"


def _parse(text: str, most: int) -> Any:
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
    return from_json(text[:most], allow_partial="trailing-strings")


def _describe_table(table: Table, limit: int) -> str:
    lines = [table.title]
    if table.columns:
        lines.append(column_list(table.columns, table.width, limit * 2 // 3))
    room = limit - sum(len(line) + 1 for line in lines)
    # A small table is usually an answer, such as totals by region, so it is shown whole if it fits.
    shown = table.height if table.height <= 30 else 5
    for position, label, row in table_rows(table, 0, shown):
        line = row_line(position, label, row, 240)
        room -= len(line) + 1
        if room < 30:
            shown = position
            break
        lines.append(line)
    if shown < table.height:
        lines.append(f"… {counted(table.height - shown, 'more row')}")
    return "\n".join(lines)


def whole_table(value: Any, limit: int) -> str | None:
    """A table with every row and every cell, if it is one and that takes at most `limit` characters."""
    table = as_table(value, limit // 8)
    if table is None or table.height * (table.width + 2) * 2 > limit or 0 < len(table.columns) < table.width:
        return None
    lines = (
        [table.title, column_list(table.columns, table.width, limit * 2)] if table.columns else [table.title]
    )
    room = limit + 1 - sum(len(line) + 1 for line in lines)
    for position, label, row in table_rows(table, 0, table.height):
        if room < 0:
            break
        lines.append(row_line(position, label, row, 3 * room + 3))
        room -= len(lines[-1]) + 1
    return "\n".join(lines) if room >= 0 else None


@dataclass
class _OutlineLine:
    """A path, and the values found at it: several, once the path has passed through a `[*]`."""

    order: tuple[int, ...]
    path: str
    values: list[Any]
    above: frozenset[int] = frozenset()
    note: str = ""
    sampled: bool = False


def _outline(value: Any, limit: int) -> str:
    """Lines are chosen level by level, so that the top is never crowded out, and shown in nested order."""
    lines: list[tuple[tuple[int, ...], str]] = []
    queue = deque([_OutlineLine((), "", [value])])
    room = limit - 20
    while queue:
        line = queue.popleft()
        try:
            summary, children = _look_at(line)
        except Exception as error:  # one odd value must not cost the other lines
            summary, children = _no_preview(line.values[0], error), []
        text = f"{line.path}: {summary}{line.note}" if line.path else summary
        room -= len(text) + 1
        if room < 0 and lines:
            lines.append(((_MAX_KEYS + 1,), "… more not shown"))
            break
        lines.append((line.order, text))
        queue.extend(children)
    return "\n".join(line for _, line in sorted(lines))


def _look_at(line: _OutlineLine) -> tuple[str, list[_OutlineLine]]:
    first = next((value for value in line.values if value is not None), None)
    if id(first) in line.above:
        return "<cycle>", []
    if (custom := custom_preview(first)) is not None:
        return clip(" ".join(custom[:400].split()), 200), []
    if (table := as_table(first)) is not None:
        return table.title + (
            f"; {column_list(table.columns, table.width, 200)}" if table.columns else ""
        ), []
    kind, inner = type(first).__name__, parts(first)
    if isinstance(first, str) and (inner := _parse(first, _MAX_PARSED_INSIDE)) is not None:
        kind = "JSON text"
    if inner is None:
        return _examples(line, first), []
    others = (parts(value) for value in line.values if value is not first)
    keyed = isinstance(inner, Mapping)
    alike = [inner, *(other for other in others if other is not None and isinstance(other, Mapping) == keyed)]
    above = line.above | {id(first)}
    found = _fields(alike) if keyed else _items(alike, isinstance(first, tuple))
    children = [
        _OutlineLine((*line.order, n), line.path + piece, values, above, note, line.sampled or piece == "[*]")
        for n, (piece, values, note) in enumerate(found)
    ]
    summary = f"{kind}, {counted(len(inner), 'key' if keyed else 'item')}"
    if isinstance(first, str) and len(first) > _MAX_PARSED_INSIDE:
        summary = f"{kind}, {counted(len(first), 'character')}"
    elif keyed and len(children) < len(inner):
        summary += f" (the first {len(children)} are shown)"
    return summary, children


def _examples(line: _OutlineLine, first: Any) -> str:
    if not line.sampled:
        size = f"text, {counted(len(first), 'character')}: " if isinstance(first, str) else ""
        return (size if size and len(first) > 100 else "") + excerpt(first, 102)
    examples = list(dict.fromkeys(excerpt(value, 40) for value in line.values))
    return ", ".join(examples[:_EXAMPLES]) + (", …" if len(line.values) > _EXAMPLES else "")


def _fields(mappings: list[Any]) -> list[tuple[str, list[Any], str]]:
    # So many keys are data, such as ids, and a few of them show the shape of all.
    most = _MAX_KEYS if len(mappings[0]) <= _MAX_KEYS * 2 else _EXAMPLES
    found: dict[str, list[Any]] = {}
    for mapping in mappings:
        for key, item in islice(mapping.items(), most):
            found.setdefault(step(key), []).append(item)
    return [
        (piece, values, " (not in every item)" if len(values) < len(mappings) else "")
        for piece, values in islice(found.items(), most)
    ]


def _items(collections: list[Collection[Any]], is_tuple: bool) -> list[tuple[str, list[Any], str]]:
    heads = [list(islice(collection, _SAMPLES)) for collection in collections]
    mixed = len({type(item) for item in heads[0]} - {type(None)}) > 1
    # A short, mixed list is a row or a pair, in which each position has its own meaning.
    if (mixed or is_tuple) and len(heads[0]) < _SAMPLES and len({len(head) for head in heads}) == 1:
        return [(f"[{n}]", list(values), "") for n, values in enumerate(zip(*heads, strict=True))]
    values = [item for head in heads for item in head][:_SAMPLES]
    return [("[*]", values, "")] if values else []
