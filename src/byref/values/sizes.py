"""How large a value is, without writing it out."""

import sys
from collections.abc import Collection, Mapping
from itertools import islice
from types import ModuleType
from typing import Any

from byref.values.jsonform import SCALARS, is_a, to_json
from byref.values.parts import BINARY, parts
from byref.values.tables import as_table

_BUDGET = 4096  # about how many parts one estimate may visit
_MAX_DEPTH = 24
_MAX_NESTING = 200  # anything deeper is taken for a cycle
_WHOLE = 256  # a collection up to this size is read in full, since one of its parts may be all its weight
_SAMPLE = 64
_FLAT = SCALARS | {str}
_UNKNOWN = 24  # characters, for a value that shows as little more than its type


def text_size(value: Any, limit: int) -> int:
    """About the length of the value's JSON text. Counting stops once it is past `limit`.

    A string counts as its own length. A value that holds itself is past every limit.
    """
    return len(value) if type(value) is str else _count(value, limit, _MAX_NESTING)


def _count(value: Any, room: int, depth: int) -> int:
    kind = type(value)
    if kind is str:
        return len(value) + 2
    if kind in SCALARS:
        return _scalar_size(value)
    if not depth:
        return room + 1
    try:
        inner = parts(value)
        if inner is None or not len(inner):
            return estimate(value)[1]
    except Exception:  # a user's own container or serialiser; writing the value will report it
        return _UNKNOWN
    size = 0
    if kind is dict or (kind is not list and isinstance(inner, Mapping)):
        for key, item in inner.items():  # type: ignore[attr-defined]
            size += 6 + (len(key) if type(key) is str else _count(key, room, depth - 1))
            size += _count(item, room - size, depth - 1)
            if size > room:
                break
    else:
        for item in inner:
            size += _count(item, room - size, depth - 1) + 2
            if size > room:
                break
    return size


def _scalar_size(value: Any) -> int:
    if type(value) is int and value.bit_length() > 64:
        return value.bit_length() * 3 // 10  # `repr` is quadratic, and refuses very long numbers
    return len(repr(value))


def estimate(value: Any) -> tuple[int, int]:
    """The bytes of memory that the value holds, and its characters as text, judged from a sample."""
    memory, text = _estimate(value, _BUDGET, ())
    return round(memory), round(text)


def _estimate(value: Any, budget: int, above: tuple[int, ...]) -> tuple[float, float]:
    if type(value) is str:
        return sys.getsizeof(value), len(value) + (2 if above else 0)
    if type(value) in SCALARS:
        return sys.getsizeof(value), _scalar_size(value)
    if id(value) in above:
        return 0, 0
    above = (*above, id(value))
    budget = budget if len(above) < _MAX_DEPTH else 0
    try:
        inner = parts(value)
        if inner is None:
            return _estimate_leaf(value, budget, above)
        memory, text = _estimate_parts(inner, budget, above)
        return sys.getsizeof(value) + (0 if isinstance(value, range) else memory), max(text, 2)
    except Exception:  # any method of a user's class can fail, and a size is never worth a failed call
        return object.__sizeof__(value), _UNKNOWN


def _estimate_parts(inner: Collection[Any], budget: int, above: tuple[int, ...]) -> tuple[float, float]:
    total = len(inner)
    count = min(total if total <= _WHOLE else _SAMPLE, budget)
    if not count:
        return 32 * total, 8 * total
    memory = text = 0.0
    if isinstance(inner, Mapping):
        keys, sample = zip(*islice(inner.items(), count), strict=True)
        if total > _SAMPLE:
            memory, text = _add_up(keys, total, 0, above)
        else:  # so few keys are field names, which all records share
            text = sum([len(key) + 4 if type(key) is str else 8 for key in keys])
    elif isinstance(inner, list | tuple | range):
        sample = tuple(inner[index * total // count] for index in range(count))
    else:
        sample = tuple(islice(inner, count))
    held, written = _add_up(sample, total, budget - count, above)
    return memory + held, text + written


def _add_up(sample: Collection[Any], total: int, budget: int, above: tuple[int, ...]) -> tuple[float, float]:
    scale = total / len(sample)
    share = budget // (sum([type(item) not in _FLAT for item in sample]) or 1)
    held_by_id: dict[int, float] = {}
    text = 0.0
    for item in sample:
        held, written = _estimate(item, share, above)
        held_by_id[id(item)] = held if id(item) in held_by_id else held * scale  # met twice, so shared
        text += written + 2
    return sum(held_by_id.values()), text * scale


def _estimate_leaf(value: Any, budget: int, above: tuple[int, ...]) -> tuple[float, float]:
    if isinstance(value, BINARY):
        size = memoryview(value).nbytes
        return size, size * 4 / 3
    if isinstance(value, str):
        return sys.getsizeof(value), len(value) + 2
    if (table := as_table(value, _SAMPLE)) is not None:
        rows = table.rows(0, 16)
        if is_a(value, "numpy", "ndarray"):
            held, written = _estimate_parts(value.flat[:16].tolist(), min(budget, 16), above)
            scale = value.size / max(min(value.size, 16), 1)
            return value.nbytes + (held * scale if value.dtype == object else 0), written * scale
        scale = table.height / max(len(rows), 1) * table.width / max(len(table.columns), 1)
        return _table_memory(value), _estimate_parts(rows, min(budget, 1024), above)[1] * scale
    try:
        return sys.getsizeof(value), len(to_json(value))
    except ValueError:
        pass
    # Tensors and Arrow tables keep their data outside Python and declare its size.
    if hasattr(type(value), "nbytes"):
        return int(value.nbytes), _UNKNOWN
    attributes = {} if isinstance(value, type | ModuleType) else getattr(value, "__dict__", {})
    return sys.getsizeof(value) + _estimate_parts(attributes, budget, above)[0], _UNKNOWN


def _table_memory(table: Any) -> float:
    if hasattr(type(table), "estimated_size"):
        return float(table.estimated_size())
    # pandas visits every string to measure it, so it is given an even sample.
    sample = table.iloc[tuple(slice(None, None, max(length // _SAMPLE, 1)) for length in table.shape)]
    used = sample.memory_usage(index=False, deep=True)
    return float(used.sum() if table.ndim == 2 else used) * int(table.size) / max(int(sample.size), 1)
