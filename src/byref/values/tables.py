"""One view of pandas, polars and NumPy values as rows. None of those libraries is imported."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from byref.values.jsonform import is_a

MAX_COLUMNS = 200


@dataclass(frozen=True)
class Table:
    """`columns` (name and type) and `rows(start, stop)` cover the first `max_columns` columns only.

    A series or an array has no columns, and each of its rows is one value.
    """

    title: str
    height: int
    width: int
    columns: list[tuple[Any, str]]
    rows: Callable[[int, int], list[Any]]
    labels: Callable[[int, int], list[Any]] | None = None  # a pandas index that says more than the position


def as_table(value: Any, max_columns: int = MAX_COLUMNS) -> Table | None:
    """The view of `value`, or None if it is no table."""
    if is_a(value, "pandas", "DataFrame"):
        part = value if value.shape[1] <= max_columns else value.iloc[:, :max_columns]
        return _frame(
            "pandas",
            value.shape,
            list(zip(part.columns, map(str, part.dtypes), strict=True)),
            lambda start, stop: part.iloc[start:stop].to_numpy(dtype=object).tolist(),
            _labels(value.index),
        )
    if is_a(value, "polars", "DataFrame"):
        part = value if value.width <= max_columns else value[:, :max_columns]
        columns = [(name, str(kind)) for name, kind in part.schema.items()]
        return _frame("polars", value.shape, columns, lambda start, stop: part[start:stop].rows(), None)
    if is_a(value, "pandas", "Series"):
        return _series("pandas", value, value.iloc, _labels(value.index))
    if is_a(value, "polars", "Series"):
        return _series("polars", value, value, None)
    if is_a(value, "numpy", "ndarray") and value.ndim:
        title = f"NumPy array, shape {value.shape}, {value.dtype}"
        width = value.size // max(len(value), 1)
        # Rows stay views, so a row of a million numbers costs nothing until it is read.
        return Table(title, len(value), width, [], lambda start, stop: list(value[start:stop]))
    return None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _frame(library: str, shape: tuple[int, int], columns: Any, rows: Any, labels: Any) -> Table:
    title = f"{library} DataFrame, {counted(shape[0], 'row')} x {counted(shape[1], 'column')}"
    return Table(title, shape[0], shape[1], columns, rows, labels)


def _series(library: str, series: Any, by_position: Any, labels: Any) -> Table:
    name = "" if series.name in (None, "") else f" {str(series.name)[:80]!r}"
    title = f"{library} Series{name}, {counted(len(series), 'row')}, {series.dtype}"
    return Table(title, len(series), 1, [], lambda start, stop: by_position[start:stop].to_list(), labels)


def _labels(index: Any) -> Callable[[int, int], list[Any]] | None:
    if is_a(index, "pandas", "RangeIndex") and index.start == 0 and index.step == 1:
        return None
    return lambda start, stop: list(index[start:stop])
