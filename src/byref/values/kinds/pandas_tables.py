"""The adapters for pandas' frames, series and scalars."""

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from byref.errors import CallError, missing_extra
from byref.values.adapter import SLICE, Adapter, Table, counted, slices
from byref.values.kinds import numpy_arrays
from byref.values.kinds.standard import Scalar, duration_text
from byref.values.steps import step

_PYTHONS_OWN = {str, int, float, bool, type(None)}
_SAMPLE = 64  # the rows and the columns from which memory is judged


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, pd.DataFrame | pd.Series):
        return _PandasAdapter()
    if cls in (pd.Timestamp, pd.Timedelta, type(pd.NaT), type(pd.NA)):
        return _TimeOrMissing()
    return Scalar(str) if cls in (pd.Period, pd.Interval) else None


def _to_python(cell: Any) -> Any:
    """A time with nanoseconds stays as it is. It is a `datetime` or a `timedelta` all the same."""
    if cell is pd.NA or cell is pd.NaT:
        return None
    if isinstance(cell, pd.Timestamp):
        return cell if cell.nanosecond or not 0 < cell.year < 10_000 else cell.to_pydatetime()
    if isinstance(cell, pd.Timedelta):
        return cell if cell.nanoseconds else cell.to_pytimedelta()
    return numpy_arrays.to_python(cell)


def _cells(part: Any, *, by_column: bool = False) -> list[Any]:
    """The cells of a series or an index, or a frame's rows or columns, with None for what is missing."""
    cells = part.to_numpy(dtype=object, copy=True)
    cells[pd.isna(cells)] = None
    if part.ndim == 1:
        return _as_python(cells.tolist())
    return [_as_python(line) for line in (cells.T if by_column else cells).tolist()]


def _as_python(cells: list[Any]) -> list[Any]:
    return [cell if type(cell) in _PYTHONS_OWN else _to_python(cell) for cell in cells]


class _TimeOrMissing(Adapter):
    immutable = True

    def to_python(self, value: Any) -> Any:
        return _to_python(value)

    def to_json(self, value: Any) -> Any:
        if isinstance(value, pd.Timedelta):
            return value.isoformat() if value.nanoseconds else duration_text(value)
        return value.isoformat() if isinstance(value, pd.Timestamp) else None

    def dump(self, value: Any) -> tuple[str, Any] | None:
        """Other times are stored as Python's own."""
        if value is pd.NA or value is pd.NaT:
            return ("pandas.NA" if value is pd.NA else "pandas.NaT"), None
        return ("pandas.scalar", _Packer().pack(pd.Series([value]))) if _to_python(value) is value else None


class _PandasAdapter(Adapter):
    tabular = True

    def table(self, value: Any, max_columns: int) -> Table:
        return _PandasSeries(value) if isinstance(value, pd.Series) else _PandasFrame(value, max_columns)

    def dump(self, value: Any) -> tuple[str, Any]:
        if type(value) not in (pd.DataFrame, pd.Series):
            raise ValueError(f"a {type(value).__name__} would come back as a plain pandas table")
        return f"pandas.{type(value).__name__}", _Packer().pack(value)


class _Indexed(Table):
    """What frames and series have in common."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self.height = len(table)
        index = table.index
        # Filtering and sorting leave behind row numbers that have no name. Those are not data.
        if index.nlevels > 1 or index.name is not None or (index.dtype.kind not in "iu" and len(index)):
            self.index_names = list(self._levels)

    def _own_names(self) -> Any:
        raise NotImplementedError

    @functools.cached_property
    def _levels(self) -> dict[str, int]:
        """The position of each level of the index, by the name that it has as a column."""
        table, index = self._table, self._table.index
        taken, levels = {str(name) for name in self._own_names()}, {}
        for level, given in enumerate(index.names):
            name = str(given) if given is not None else "index" if index.nlevels == 1 else f"level_{level}"
            if table.ndim == 2 and name in taken and name in table and _repeats(table[name], index, level):
                continue
            while name in taken:
                name = f"index_{name}"
            taken.add(name)
            levels[name] = level
        return levels

    def _index_note(self) -> str:
        return f", indexed by {', '.join(map(step, self.index_names))}" if self.index_names else ""

    def _level(self, name: str) -> Any:
        index = self._table.index
        return pd.Series(index.get_level_values(self._levels[name]), index=index, name=name)

    def labels(self, start: int, stop: int) -> list[Any] | None:
        index = self._table.index
        if isinstance(index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
            return None
        if index.nlevels == 1:
            return _cells(index[start:stop])
        return _cells(index[start:stop].to_frame(index=False, name=range(index.nlevels)))

    def _records(self, part: slice) -> list[dict[Any, Any]]:
        table = self._table.iloc[part]
        own = [name if type(name) in (str, int) else str(name) for name in self._own_names()]
        _refuse_twice([str(name) for name in own])
        names = [*self.index_names, *own]
        keys = [_cells(table.index.get_level_values(self._levels[name])) for name in self.index_names]
        columns = _cells(table, by_column=True) if table.ndim == 2 else [_cells(table)]
        if not names:
            return [{} for _ in range(len(table))]
        return [dict(zip(names, row, strict=True)) for row in zip(*keys, *columns, strict=True)]

    def records(self) -> list[Any]:
        parts = slices(self.height, 3 * SLICE // max(self.width, 1))
        return [record for part in parts for record in self._records(part)]

    def _some_columns(self, most: int) -> list[Any]:
        table = self._table
        return [table] if table.ndim == 1 else [column for _, column in table.iloc[:, :most].items()]

    def memory(self) -> tuple[float, dict[int, int]]:
        table = self._table
        # pandas visits every string to measure it, so it is given an even sample.
        sample = table.iloc[tuple(slice(None, None, max(length // _SAMPLE, 1)) for length in table.shape)]
        used = sample.memory_usage(index=False, deep=True)
        visible = float(used.sum() if table.ndim == 2 else used) * int(table.size) / max(int(sample.size), 1)
        buffers: dict[int, int] = {}
        for column in self._some_columns(_SAMPLE):
            if numpy_arrays.has_numpy_type(column):
                buffers |= numpy_arrays.kept_alive(column.to_numpy())
            elif isinstance(column.array, pd.arrays.ArrowExtensionArray):
                chunks = column.array.__arrow_array__().chunks
                buffers |= {b.address: b.size for chunk in chunks for b in chunk.buffers() if b is not None}
        return max(visible - sum(buffers.values()), 0), buffers

    def content(self) -> Iterator[Any]:
        table, index = self._table, self._table.index
        yield list(self._own_names()), list(index.names), table.attrs
        levels = [pd.Series(index.get_level_values(level)) for level in range(index.nlevels)]
        for column in (*levels, *self._some_columns(self.width)):
            yield str(column.dtype)
            if isinstance(column.dtype, pd.DatetimeTZDtype):
                column = column.dt.tz_convert(None)
            if numpy_arrays.has_numpy_type(column):
                yield from numpy_arrays.array_content(column.to_numpy())
            else:
                yield from (column.iloc[part].tolist() for part in slices(len(column)))


def _repeats(column: Any, index: Any, level: int) -> bool:
    return bool(column.ndim == 1 and column.array.equals(index.get_level_values(level).array))


def _refuse_twice(names: list[str]) -> None:
    if len(set(names)) < len(names):
        name = Counter(names).most_common(1)[0][0]
        raise CallError(f"The table has more than one column named {name!r}, so that name is ambiguous.")


class _PandasFrame(_Indexed):
    is_frame = True

    def __init__(self, frame: Any, max_columns: int) -> None:
        super().__init__(frame)
        self.width = frame.shape[1]
        self._shown = frame if self.width <= max_columns else frame.iloc[:, :max_columns]
        self.columns = list(zip(self._shown.columns, map(str, self._shown.dtypes), strict=True))
        size = f"{counted(self.height, 'row')} x {counted(self.width, 'column')}"
        self.title = f"pandas DataFrame, {size}{self._index_note()}"

    def _own_names(self) -> Any:
        return self._table.columns

    def rows(self, start: int, stop: int) -> list[Any]:
        return _cells(self._shown.iloc[start:stop])

    def keys(self) -> Collection[Any]:
        columns = self._table.columns
        groups = list(columns.unique(level=0)) if columns.nlevels > 1 else []
        return [*columns, *groups, *(self._levels if self.labels(0, 0) is not None else ())]

    def by_key(self, key: Any) -> Any:
        if key in self._levels:
            return self._level(key)
        _refuse_twice([str(name) for name in self._table.columns if name == key])
        return self._table[key]

    def by_position(self, step: int | slice) -> Any:
        if isinstance(step, slice):
            return self._table.iloc[step]
        position = range(self.height)[step]
        (record,) = self._records(slice(position, position + 1))
        return pd.Series(record, dtype=object, name=self._table.index[position])


class _PandasSeries(_Indexed):
    is_series = True

    def __init__(self, series: Any) -> None:
        super().__init__(series)
        name = "" if series.name is None else f" {str(series.name)[:80]!r}"
        self.title = f"pandas Series{name}, {counted(self.height, 'row')}, {series.dtype}{self._index_note()}"

    def _own_names(self) -> Any:
        return ["value" if self._table.name is None else self._table.name]

    def rows(self, start: int, stop: int) -> list[Any]:
        return _cells(self._table.iloc[start:stop])

    def records(self) -> list[Any]:
        return super().records() if self.index_names else self.cells()

    def by_label(self) -> dict[Any, Any]:
        index = self._table.index
        if not index.is_unique:
            raise CallError(
                f"The series has more than one row labelled {str(index[index.duplicated()][0])!r}."
            )
        return {label: cell for label, cell in zip(index, self.cells(), strict=True)}  # noqa: C416 - threads run

    def keys(self) -> Collection[Any]:
        return self._table.index  # type: ignore[no-any-return]

    def by_key(self, key: Any) -> Any:
        position = self._table.index.get_loc(key)
        return self.by_position(position) if pd.api.types.is_integer(position) else self._table.loc[key]

    def by_position(self, step: int | slice) -> Any:
        if isinstance(step, slice):
            return self._table.iloc[step]
        cell = self._table.iloc[step]
        return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell


class _Packer:
    """Takes a table apart into one run of bytes, and a layout that says where each column lies in it.

    Converting a whole frame to Arrow would change labels, categories and columns of objects. So each column
    goes by itself: in NumPy's format if it has a NumPy type, as a list if it holds objects, else as Arrow.
    """

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._length = 0

    def pack(self, table: Any) -> dict[str, Any]:
        layout: dict[str, Any] = {"index": self._index(table.index), "attrs": dict(table.attrs)}
        if table.ndim == 1:
            layout |= {"name": table.name, "cells": self._column(table)}
        else:
            cells = [self._column(column) for _, column in table.items()]
            layout |= {"names": self._index(table.columns), "cells": cells}
        return layout | {"data": b"".join(self._pieces)}

    def _index(self, index: Any) -> dict[str, Any]:
        if isinstance(index, pd.RangeIndex):
            return {"range": [index.start, index.stop, index.step], "name": index.name}
        if isinstance(index, pd.MultiIndex):
            codes = [self._column(pd.Series(level)) for level in index.codes]
            return {"levels": list(map(self._index, index.levels)), "codes": codes, "name": list(index.names)}
        frequency = index.freqstr if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None
        if frequency and pd.tseries.frequencies.to_offset(frequency) != index.freq:
            raise ValueError(f"the index would come back without its frequency, {index.freq}")
        cells = self._column(pd.Series(index, dtype=index.dtype))
        return {"cells": cells, "name": index.name, "frequency": frequency}

    def _column(self, column: Any) -> dict[str, Any]:
        kind = column.dtype
        if isinstance(kind, pd.CategoricalDtype):
            codes = self._column(column.cat.codes)
            return {"categories": self._index(kind.categories), "ordered": kind.ordered, "codes": codes}
        if isinstance(kind, pd.StringDtype) and kind.storage == "python":
            cells = [cell for part in slices(len(column)) for cell in _cells(column.iloc[part])]
            return {"strings": cells, "nan": kind.na_value is not pd.NA}
        if not numpy_arrays.has_numpy_type(column):
            return {"arrow": self._add([_to_arrow(column)]), "native": isinstance(kind, pd.ArrowDtype)}
        if kind.hasobject:
            return {"objects": numpy_arrays.objects_in(column.to_numpy())}
        return {"npy": self._add(numpy_arrays.to_npy(column.to_numpy()))}

    def _add(self, pieces: list[bytes]) -> list[int]:
        start = self._length
        self._pieces += pieces
        self._length += sum(map(len, pieces))
        return [start, self._length]


def _pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError:
        raise missing_extra("arrow", "A stored pandas table with columns of pandas' own types") from None
    return pyarrow


def _to_arrow(column: Any) -> bytes:
    arrow, column = _pyarrow(), column.reset_index(drop=True)
    column.attrs = {}
    table = arrow.Table.from_pandas(column.to_frame("cells"), preserve_index=False)
    sink = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    data: bytes = sink.getvalue().to_pybytes()
    loaded = _from_arrow(data, isinstance(column.dtype, pd.ArrowDtype))
    if loaded.dtype != column.dtype or not loaded.equals(column):
        raise ValueError(
            f"the column {column.name!r} ({column.dtype}) would not come back from Arrow as it is"
        )
    return data


def _from_arrow(data: bytes, native: bool) -> Any:
    table = _pyarrow().ipc.open_stream(data).read_all()
    table.validate(full=True)  # Arrow trusts the offsets in its data, and a damaged one could crash it
    return table.to_pandas(types_mapper=pd.ArrowDtype if native else None)["cells"]


def _load_column(layout: dict[str, Any], data: bytes) -> Any:
    if "categories" in layout:
        codes, categories = _load_column(layout["codes"], data), _load_index(layout["categories"], data)
        return pd.Series(pd.Categorical.from_codes(codes, categories, layout["ordered"]))
    if "strings" in layout:
        kind = pd.StringDtype("python", math.nan) if layout["nan"] else pd.StringDtype("python")
        cells = layout["strings"]
        parts = [pd.Series(cells[part], dtype=kind) for part in slices(max(len(cells), 1))]
        return pd.concat(parts, ignore_index=True)
    if "arrow" in layout:
        return _from_arrow(data[slice(*layout["arrow"])], layout["native"])
    if "objects" in layout:
        return pd.Series(numpy_arrays.array_of_objects(layout["objects"]), dtype=object, copy=False)
    return pd.Series(numpy_arrays.from_npy(data[slice(*layout["npy"])]), copy=False)


def _load_index(layout: dict[str, Any], data: bytes) -> Any:
    if "range" in layout:
        return pd.RangeIndex(*layout["range"], name=layout["name"])
    if "levels" in layout:
        levels = [_load_index(level, data) for level in layout["levels"]]
        codes = [_load_column(level, data).to_numpy() for level in layout["codes"]]
        return pd.MultiIndex(levels, codes, names=layout["name"])
    cells = _load_column(layout["cells"], data)
    index = pd.Index(cells, dtype=cells.dtype, tupleize_cols=False).rename(layout["name"])
    return type(index)(index, freq=layout["frequency"]) if layout["frequency"] else index


def _load_table(layout: dict[str, Any]) -> Any:
    data = layout["data"]
    index = _load_index(layout["index"], data)
    if "names" in layout:
        columns = dict(enumerate(_load_column(column, data) for column in layout["cells"]))
        # A copy joins the columns of one type. pandas warns of a wide frame that has them apart.
        table = pd.DataFrame(columns, index=pd.RangeIndex(len(index)), copy=len(columns) > _SAMPLE)
        table.columns = _load_index(layout["names"], data)
    else:
        table = _load_column(layout["cells"], data)
        table.name = layout["name"]
    table.index, table.attrs = index, layout["attrs"]
    return table


LOADERS = {
    "pandas.DataFrame": _load_table,
    "pandas.Series": _load_table,
    "pandas.scalar": lambda layout: _load_table(layout).iloc[0],
    "pandas.NA": lambda _: pd.NA,
    "pandas.NaT": lambda _: pd.NaT,
}
