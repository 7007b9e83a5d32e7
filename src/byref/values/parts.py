"""What is inside a value: the keys, fields and items of a container, or the rows of a table."""

from typing import Any

from byref.values.adapter import Parts, Table
from byref.values.jsonform import SCALARS
from byref.values.kinds import adapter_for

BINARY = (bytes, bytearray, memoryview)
MAX_COLUMNS = 200


def parts(value: Any) -> Parts | None:
    """A mapping for a value with keys or fields, a collection for one with items, else None.

    Nothing is copied or consumed, and only what the value's JSON form would show is offered.
    """
    kind = type(value)
    if kind is dict or kind is list:
        return value  # type: ignore[no-any-return]
    return None if kind is str or kind in SCALARS else adapter_for(kind).parts(value)


def as_table(value: Any, max_columns: int = MAX_COLUMNS) -> Table | None:
    """The view of a frame, a series or an array, which shows up to `max_columns`. None for other values."""
    adapter = adapter_for(type(value))
    return adapter.table(value, max_columns) if adapter.tabular else None


def to_python(value: Any) -> Any:
    """For a number, time or missing value of NumPy or pandas, Python's equivalent. Else the value."""
    return adapter_for(type(value)).to_python(value)
