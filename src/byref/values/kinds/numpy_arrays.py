"""The adapters for NumPy's arrays and scalars."""

import datetime
import io
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from byref.values.adapter import SLICE, Adapter, Table, slices

_FINER_THAN_PYTHON = ("ns", "ps", "fs", "as")


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, np.ndarray):
        return _ArrayAdapter()
    return _ScalarAdapter() if issubclass(cls, np.generic) and not issubclass(cls, np.void) else None


def to_python(value: Any) -> Any:
    """The Python value for a NumPy scalar, and any other value as it is."""
    if isinstance(value, np.longdouble):
        return float(value)
    return _as_list(value) if isinstance(value, np.generic) or value is np.ma.masked else value


def _as_list(array: Any) -> Any:
    if array.dtype.kind in "mM" and np.datetime_data(array.dtype)[0] in _FINER_THAN_PYTHON:
        array = array.astype(f"{array.dtype.kind}8[us]")  # or `tolist` would turn the times into integers
    return array.tolist()


class _ScalarAdapter(Adapter):
    immutable = True

    def to_python(self, value: Any) -> Any:
        return to_python(value)

    def to_json(self, value: Any) -> Any:
        plain = to_python(value)
        if value.dtype.kind in "mM" and not isinstance(plain, datetime.timedelta | None):
            return str(value)  # this keeps nanoseconds, and the unit of "3 months"
        return NotImplemented if isinstance(plain, np.generic) else plain

    def dump(self, value: Any) -> tuple[str, Any] | None:
        """Numbers and strings are stored as Python's own, unless that would lose something."""
        is_special = value.dtype.kind in "mMc" or isinstance(value, np.longdouble)
        return ("numpy.scalar", b"".join(to_npy(np.asarray(value)))) if is_special else None


class _ArrayAdapter(Adapter):
    tabular = True

    def table(self, value: Any, max_columns: int) -> Table:
        return _Array(value)

    def to_python(self, value: Any) -> Any:
        return value if value.ndim else _as_list(value)

    def dump(self, value: Any) -> tuple[str, Any]:
        if type(value) not in (np.ndarray, np.memmap):
            raise ValueError(f"a {type(value).__name__} would come back as a plain array")
        if value.dtype == object:
            return "numpy.objects", {"shape": list(value.shape), "cells": objects_in(value.reshape(-1))}
        if value.dtype.hasobject:
            raise ValueError(f"NumPy's format cannot hold an array of {value.dtype} without pickle")
        return "numpy.ndarray", b"".join(to_npy(value))


class _Array(Table):
    def __init__(self, array: Any) -> None:
        self.title = f"NumPy array, shape {array.shape}, {array.dtype}"
        self._array = np.atleast_1d(np.asarray(array) if isinstance(array, np.matrix) else array)
        self.height = len(self._array)
        self.width = array.size // max(self.height, 1)

    def rows(self, start: int, stop: int) -> list[Any]:
        # Rows stay views, so a row of a million numbers costs nothing until it is read.
        return [None if row is np.ma.masked else row for row in self._array[start:stop]]

    def sample(self) -> list[Any]:
        return _as_list(self._array.flat[:16])  # type: ignore[no-any-return]

    def nested_items(self) -> Iterator[Any]:
        return (row for part in slices(self.height, 64) for row in self.rows(part.start, part.stop))

    def cells(self) -> list[Any]:
        if self.width > SLICE:
            return [_Array(row).cells() for row in self._array]
        parts = slices(self.height, SLICE // max(self.width, 1))
        return [row for part in parts for row in _as_list(self._array[part])]

    def items(self) -> list[Any]:
        """The rows of a matrix stay arrays, so that a parameter can take a list of those."""
        return (
            self.cells()
            if self._array.ndim == 1 and not self._array.dtype.names
            else self.rows(0, self.height)
        )

    def by_position(self, step: int | slice) -> Any:
        part = self._array[step]
        return None if part is np.ma.masked else part

    def memory(self) -> tuple[float, dict[int, int]]:
        array = self._array
        sample = array.flat[:16] if array.dtype == object else ()
        objects = sum(object_size(cell) for cell in sample) * array.size / max(len(sample), 1)
        return objects, kept_alive(array)

    def content(self) -> Iterator[Any]:
        yield self.title
        if isinstance(self._array, np.ma.MaskedArray):
            yield from array_content(np.ma.getmaskarray(self._array))
        yield from array_content(np.asarray(self._array))


def object_size(cell: Any) -> int:
    return int(cell.nbytes) if isinstance(cell, np.ndarray) else int(cell.__sizeof__())


def kept_alive(array: Any) -> dict[int, int]:
    """The size of the buffer behind an array, by its identity. A small view keeps all of it alive."""
    owner = array
    while (base := getattr(owner, "base", None)) is not None:
        array, owner = (base if isinstance(base, np.ndarray) else array), base
    if isinstance(owner, memoryview):
        owner = owner.obj
    return {id(owner): len(owner) if isinstance(owner, bytes | bytearray) else array.nbytes}


def array_content(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for part in slices(array.size):
        yield flat[part].tolist() if array.dtype.hasobject or array.dtype.names else flat[part].tobytes()


def objects_in(array: Any) -> list[Any]:
    return [cell for part in slices(len(array)) for cell in array[part].tolist()]


def array_of_objects(cells: list[Any]) -> Any:
    """An array with these very cells. `np.array` would take a list among them for another dimension."""
    return np.fromiter((cell for cell in cells), dtype=object, count=len(cells))


def to_npy(array: Any) -> list[bytes]:
    """An array in NumPy's own format, in pieces."""
    pieces: list[bytes] = []
    np.lib.format.write_array(SimpleNamespace(write=pieces.append), array, allow_pickle=False)
    return pieces


def from_npy(data: bytes) -> Any:
    return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)


def has_numpy_type(column: Any) -> bool:
    return isinstance(column.dtype, np.dtype)


LOADERS = {
    "numpy.ndarray": from_npy,
    "numpy.scalar": lambda data: from_npy(data)[()],
    "numpy.objects": lambda data: array_of_objects(data["cells"]).reshape(data["shape"]),
}
