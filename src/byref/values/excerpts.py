"""The start of a value on one line, as JSON where it has that form, at a cost set by the room given."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from byref.values.adapter import Table
from byref.values.jsonform import SCALARS, to_json
from byref.values.kinds import adapter_for
from byref.values.parts import BINARY, as_table, parts
from byref.values.sizes import estimate
from byref.values.steps import clip

_MAX_DEPTH = 40
_MAX_REPR_MEMORY = 200_000  # `repr` cannot be stopped halfway, so a larger object is not asked
_FEW = 64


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
    try:
        yield from _pieces_of(value, room, above)
    except Exception:  # one odd value must not cost those around it
        yield f"<{type(value).__name__}>"


def _is_small_and_flat(value: Any, room: int) -> bool:
    """Whether it is the usual row, which `json` writes many times faster than the loop below."""
    if type(value) not in (dict, list, tuple) or len(value) > _FEW:
        return False
    for item in (*value, *value.values()) if type(value) is dict else value:
        if type(item) is str:
            room -= len(item)
        elif type(item) not in SCALARS or (type(item) is int and item.bit_length() > 64):
            return False
    return room >= 0


def _pieces_of(value: Any, room: int, above: tuple[int, ...]) -> Iterator[str]:
    if _is_small_and_flat(value, room):
        yield to_json(value)
        return
    inner: Iterable[Any] | None = parts(value)
    if inner is None and (table := as_table(value, 0)) is not None:
        inner = table.nested_items()
        if inner is None:
            yield f"<{table.title}>"
            return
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
    name = type(value).__name__
    if isinstance(value, Iterator) or adapter_for(type(value)).preview(value) is not None:
        return f"<{name}>"
    try:
        return to_json(value)
    except ValueError:
        if value.__class__.__repr__ is object.__repr__ or estimate(value)[0] > _MAX_REPR_MEMORY:
            return f"<{name}>"
    return " ".join(repr(value)[:room].split())


def table_rows(table: Table, start: int, stop: int) -> Iterator[tuple[int, Any, Any]]:
    """The position, the index label (or None) and the values of each row."""
    rows = table.rows(start, stop)
    labels = table.labels(start, stop) or [None] * len(rows)
    return zip(range(start, stop), labels, rows, strict=False)


def row_line(position: int, label: Any, row: Any, room: int) -> str:
    """A table's row as previews and pages show it."""
    head = f"[{position}]" if label is None else f"[{position}] (index {excerpt(label, max(room // 3, 80))})"
    return f"{head} {excerpt(row, room)}"
