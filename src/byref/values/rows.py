"""A list of like dicts laid out as a table, which names each key once. It can be read back exactly.

    list of dicts, each shown as its values
    columns: .id (int), .name (str|None)
    [0] [1, "Ada"]
    [1] [2, null]

`credential_tables` reads this layout to mask it, as it does a table's.
"""

import json
import re
from collections.abc import Iterable
from typing import Any

from byref.values.jsonform import encodable, to_json

_TITLE = "list of dicts, each shown as its values"
_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_COLUMN = re.compile(r"\.(\w+) \(")


def as_rows(value: Any) -> str | None:
    """The layout of a JSON value, or None unless it is a list of dicts that all have the same plain keys."""
    if type(value) is not list or not value or type(value[0]) is not dict:
        return None
    keys = list(value[0])
    if not all(type(key) is str and _KEY.fullmatch(key) for key in keys):
        return None
    if any(type(row) is not dict or list(row) != keys for row in value):
        return None
    columns = ", ".join(f".{key} ({_kinds(row[key] for row in value)})" for key in keys)
    rows = (f"[{position}] {to_json(list(row.values()))}" for position, row in enumerate(value))
    return encodable("\n".join([_TITLE, f"columns: {columns}", *rows]))


def _kinds(cells: Iterable[Any]) -> str:
    return "|".join(dict.fromkeys("None" if cell is None else type(cell).__name__ for cell in cells))


def is_in_rows(content: object) -> bool:
    return isinstance(content, str) and content.startswith(_TITLE)


def read_json_or_rows(text: str) -> Any:
    """The value of JSON text, or of what `as_rows` wrote. Raises `ValueError` for any other text."""
    try:
        if not is_in_rows(text):
            return json.loads(text)
        _, columns, *lines = text.strip().split("\n")
        rows = [json.loads(line.partition(" ")[2]) for line in lines]
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not all(type(row) is list for row in rows):
        raise ValueError("a row is not a list")
    keys = _COLUMN.findall(columns)
    return [dict(zip(keys, row, strict=True)) for row in rows]
