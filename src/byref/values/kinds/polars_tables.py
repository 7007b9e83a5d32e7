"""The adapters for polars' frames, series and query plans. Tables are stored in Arrow's format."""

import io
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import polars as pl

from byref.values.adapter import SLICE, Adapter, Table, counted, slices
from byref.values.steps import column_list

_PLAN_COLUMNS = 200


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, pl.DataFrame | pl.Series):
        return _PolarsAdapter()
    return _PlanAdapter() if issubclass(cls, pl.LazyFrame) else None


class _PlanAdapter(Adapter):
    def preview(self, value: Any) -> str:
        schema = value.collect_schema()  # this resolves the plan without running it
        columns = [(name, str(kind)) for name, kind in islice(schema.items(), _PLAN_COLUMNS)]
        return f"polars LazyFrame, not yet computed\n{column_list(columns, len(schema), 800)}"


class _PolarsAdapter(Adapter):
    tabular = True

    def table(self, value: Any, max_columns: int) -> Table:
        return _PolarsSeries(value) if isinstance(value, pl.Series) else _PolarsFrame(value, max_columns)

    def dump(self, value: Any) -> tuple[str, Any]:
        if type(value) not in (pl.DataFrame, pl.Series):
            raise ValueError(f"a {type(value).__name__} would come back as a plain polars table")
        frame = value.to_frame() if isinstance(value, pl.Series) else value
        for name, kind in frame.schema.items():
            if kind == pl.Object:
                raise ValueError(f"the column {name!r} holds Python objects, which Arrow cannot store")
        data = frame.write_ipc(None).getvalue()
        loaded = _load_frame(data)
        if loaded.schema != frame.schema or not loaded.equals(frame):
            raise ValueError("the table would not come back from Arrow as it is")
        return f"polars.{type(value).__name__}", data


def _load_frame(data: bytes) -> Any:
    try:
        return pl.read_ipc(io.BytesIO(data))
    except pl.exceptions.PanicException as panic:  # this is no `Exception`, so nothing else would catch it
        raise ValueError(f"polars cannot read the table: {panic}") from None


class _PolarsFrame(Table):
    is_frame = True

    def __init__(self, frame: Any, max_columns: int) -> None:
        self._frame = frame
        self._shown = frame if frame.width <= max_columns else frame[:, :max_columns]
        self.height, self.width = frame.shape
        self.title = f"polars DataFrame, {counted(self.height, 'row')} x {counted(self.width, 'column')}"
        self.columns = [(name, str(kind)) for name, kind in self._shown.schema.items()]

    def rows(self, start: int, stop: int) -> list[Any]:
        return self._shown[start:stop].rows()  # type: ignore[no-any-return]

    def records(self) -> list[Any]:
        parts = slices(self.height, SLICE // max(self.width, 1))
        return [row for part in parts for row in self._frame[part].to_dicts()]

    def keys(self) -> Collection[Any]:
        return self._frame.columns  # type: ignore[no-any-return]

    def by_key(self, key: Any) -> Any:
        return self._frame[key]

    def by_position(self, step: int | slice) -> Any:
        if isinstance(step, slice):
            return self._frame[step]
        return self._frame.row(range(self.height)[step], named=True)

    def memory(self) -> tuple[float, dict[int, int]]:
        return self._frame.estimated_size(), {}

    def content(self) -> Iterator[Any]:
        for column in self._frame.get_columns():
            yield from _PolarsSeries(column).content()


class _PolarsSeries(Table):
    is_series = True

    def __init__(self, series: Any) -> None:
        self._series = series
        self.height = len(series)
        name = f" {series.name[:80]!r}" if series.name else ""
        self.title = f"polars Series{name}, {counted(self.height, 'row')}, {series.dtype}"

    def rows(self, start: int, stop: int) -> list[Any]:
        return self._series[start:stop].to_list()  # type: ignore[no-any-return]

    def by_position(self, step: int | slice) -> Any:
        if isinstance(step, slice):
            return self._series[step]
        position = range(self.height)[step]
        return self.rows(position, position + 1)[0]

    def memory(self) -> tuple[float, dict[int, int]]:
        return self._series.estimated_size(), {}

    def content(self) -> Iterator[Any]:
        series = self._series
        yield series.name, self.title
        exact = series.to_physical() if series.dtype.is_temporal() else series  # Python has no nanoseconds
        for part in slices(self.height):
            yield exact[part].to_list()


LOADERS = {"polars.DataFrame": _load_frame, "polars.Series": lambda data: _load_frame(data).to_series()}
