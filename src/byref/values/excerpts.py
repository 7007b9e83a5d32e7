"""The start of a value on one line, as JSON where it has that form, at a cost set by the room given."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from byref.values.jsonform import is_a, to_json
from byref.values.parts import BINARY, clip, parts, step
from byref.values.sizes import estimate
from byref.values.tables import Table, as_table

_MAX_DEPTH = 40
_MAX_REPR_MEMORY = 200_000  # `repr` cannot be stopped halfway, so a larger object is not asked


def excerpt(value: Any, room: int) -> str:
    """At most `room` characters, ending in an ellipsis if there is more."""
    pieces, size = [], 0
    for piece in _pieces(value, room, ()):
        pieces.append(piece)
        size += len(piece)
        if size > room:
            break
    return clip("".join(pieces), room)


def _pieces(value: Any, room: int, above: tuple[int, ...]) -> Iterator[str]:
    inner: Iterable[Any] | None = value if is_a(value, "numpy", "ndarray") and value.ndim else parts(value)
    if inner is None:
        yield _leaf(value, room)
        return
    if id(value) in above or len(above) > _MAX_DEPTH:
        yield "<cycle>" if id(value) in above else "…"
        return
    above = (*above, id(value))
    keyed = isinstance(inner, Mapping)
    yield "{" if keyed else "["
    for position, item in enumerate(inner):
        if position:
            yield ", "
        if isinstance(inner, Mapping):
            yield from _pieces(item, room, above)
            yield ": "
            item = inner[item]
        yield from _pieces(item, room, above)
    yield "}" if keyed else "]"


def _leaf(value: Any, room: int) -> str:
    if isinstance(value, str):
        return json.dumps(value[:room], ensure_ascii=False)
    if isinstance(value, BINARY):
        return repr(bytes(value[:room]))
    if (table := as_table(value)) is not None:
        return f"<{table.title}>"
    if is_a(value, "numpy", "datetime64") or is_a(value, "numpy", "timedelta64"):
        return str(value)
    name = type(value).__name__
    if isinstance(value, Iterator) or is_a(value, "polars", "LazyFrame"):
        return f"<{name}>"
    try:
        return to_json(value)
    except ValueError:
        if value.__class__.__repr__ is object.__repr__ or estimate(value)[0] > _MAX_REPR_MEMORY:
            return f"<{name}>"
    try:
        return " ".join(repr(value)[:room].split())
    except Exception:
        return f"<{name}>"


def column_list(table: Table, room: int) -> str:
    """Each column as the path that selects it, with its type."""
    names: list[str] = []
    for name, kind in table.columns:
        names.append(f"{step(str(name))} ({clip(kind, 60)})")  # as text, since [0] would select a row
        room -= len(names[-1]) + 2
        if room < 0 and len(names) > 1:
            names.pop()
            break
    more = f", and {table.width - len(names):,} more" if table.width > len(names) else ""
    return f"columns: {', '.join(names)}{more}"


def table_rows(table: Table, start: int, stop: int) -> Iterator[tuple[int, Any, Any]]:
    """The position, the index label (or None) and the values of each row."""
    rows = table.rows(start, stop)
    labels = table.labels(start, stop) if table.labels else [None] * len(rows)
    return zip(range(start, stop), labels, rows, strict=False)


def row_line(position: int, label: Any, row: Any, room: int) -> str:
    head = f"[{position}]" if label is None else f"[{position}] (index {excerpt(label, 80)})"
    return f"{head} {excerpt(row, room)}"
