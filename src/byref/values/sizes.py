"""How large a value is, without writing it out."""

import sys
from collections.abc import Collection, Mapping
from itertools import islice
from types import ModuleType
from typing import Any

from byref.values.adapter import Table
from byref.values.jsonform import SCALARS, to_json
from byref.values.kinds import adapter_for
from byref.values.parts import BINARY, as_table, parts
from byref.values.remote import is_remote

_BUDGET = 4096  # about how many parts one estimate may visit
_MAX_DEPTH = 24
_MAX_NESTING = 200  # anything deeper is taken for a cycle
_WHOLE = 256  # a collection up to this size is read in full, since one of its parts may be all its weight
_SAMPLE = 64
_FLAT = SCALARS | {str}
_UNKNOWN = 24  # characters, for a value that shows as little more than its type
_LARGE = 2_000  # parts, which take a few milliseconds to copy or to encode
_BYTES_PER_PART = 100


def is_large(value: Any) -> bool:
    """Whether copying, previewing or encoding the value takes long enough to belong on a worker thread.

    Every table and array counts as large, since its library is slow to answer even for a small one.
    """
    waiting, room = [value], _LARGE
    try:
        for part in waiting:
            kind = type(part)
            if kind is str or kind in BINARY:
                room -= len(part) // _BYTES_PER_PART
            elif kind not in SCALARS:
                if kind is not dict and kind is not list:
                    adapter = adapter_for(kind)
                    if adapter.tabular or is_remote(part):
                        return True
                    if adapter.immutable and kind is not range:
                        continue
                    # A record's `parts` may run its serialisers, which is the work that is in question.
                    inner = adapter.fields(part) or adapter.parts(part)
                    part = _attributes(part) if inner is None else inner
                room -= len(part)
                if room >= 0:
                    waiting += part.values() if isinstance(part, Mapping) else part
            if room < 0:
                return True
    except Exception:  # a container of the user's failed, or one is too long for `len`
        return True
    return False


def _attributes(value: Any) -> Mapping[str, Any]:
    return {} if isinstance(value, type | ModuleType) else getattr(value, "__dict__", {})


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
    """The bytes of memory that the value keeps alive, and its characters as text, judged from a sample."""
    estimator = _Estimator()
    memory, text = estimator.measure(value, _BUDGET, 1)
    return round(memory + sum(estimator.buffers.values())), round(text)


class _Estimator:
    """Its methods give memory and characters. `weight` is how many values a sampled one stands for."""

    def __init__(self) -> None:
        self.buffers: dict[int, float] = {}  # the memory behind tables, by its identity
        self._above: list[int] = []

    def measure(self, value: Any, budget: int, weight: float) -> tuple[float, float]:
        if type(value) is str:
            return sys.getsizeof(value), len(value) + (2 if self._above else 0)
        if type(value) in SCALARS:
            return sys.getsizeof(value), _scalar_size(value)
        if id(value) in self._above:
            return 0, 0
        self._above.append(id(value))
        budget = budget if len(self._above) < _MAX_DEPTH else 0
        try:
            inner = parts(value)
            if inner is None:
                return self._leaf(value, budget, weight)
            memory, text = self._parts(inner, budget, weight)
            return sys.getsizeof(value) + (0 if isinstance(value, range) else memory), max(text, 2)
        except Exception:  # any method of a user's class can fail, and a size is never worth a failed call
            return object.__sizeof__(value), _UNKNOWN
        finally:
            self._above.pop()

    def _parts(self, inner: Collection[Any], budget: int, weight: float) -> tuple[float, float]:
        total = len(inner)
        count = min(total if total <= _WHOLE else _SAMPLE, budget)
        if not count:
            return 32 * total, 8 * total
        memory = text = 0.0
        if isinstance(inner, Mapping):
            keys, sample = zip(*islice(inner.items(), count), strict=True)
            if total > _SAMPLE:
                memory, text = self._add_up(keys, total, 0, weight)
            else:  # so few keys are field names, which all records share
                text = sum([len(key) + 4 if type(key) is str else 8 for key in keys])
        elif isinstance(inner, list | tuple | range):
            sample = tuple(inner[index * total // count] for index in range(count))
        else:
            sample = tuple(islice(inner, count))
        held, written = self._add_up(sample, total, budget - count, weight)
        return memory + held, text + written

    def _add_up(self, sample: Collection[Any], total: int, budget: int, weight: float) -> tuple[float, float]:
        scale = total / len(sample)
        share = budget // (sum([type(item) not in _FLAT for item in sample]) or 1)
        held_by_id: dict[int, float] = {}
        text = 0.0
        for item in sample:
            held, written = self.measure(item, share, weight * scale)
            # What a sample holds twice is shared, so it counts once.
            held_by_id[id(item)] = held if id(item) in held_by_id else held * scale
            text += written + 2
        return sum(held_by_id.values()), text * scale

    def _leaf(self, value: Any, budget: int, weight: float) -> tuple[float, float]:
        if (stated := adapter_for(type(value)).size(value)) is not None:
            return stated
        if isinstance(value, BINARY):
            view = memoryview(value)
            return max(view.nbytes, len(view.obj) if isinstance(view.obj, BINARY) else 0), view.nbytes * 4 / 3
        if isinstance(value, str):
            return sys.getsizeof(value), len(value) + 2
        if (table := as_table(value, _SAMPLE)) is not None:
            return self._table(table, budget, weight)
        try:
            return sys.getsizeof(value), len(to_json(value))
        except ValueError:
            pass
        # Tensors and Arrow tables keep their data outside Python and declare its size.
        if hasattr(type(value), "nbytes"):
            return int(value.nbytes), _UNKNOWN
        return sys.getsizeof(value) + self._parts(_attributes(value), budget, weight)[0], _UNKNOWN

    def _table(self, table: Table, budget: int, weight: float) -> tuple[float, float]:
        own, buffers = table.memory()
        for identity, size in buffers.items():
            self.buffers[identity] = size if identity in self.buffers else size * weight
        cells = table.sample()
        written = _Estimator()._parts(cells, min(budget, 1024), 1)[1]
        return own, written * table.height * table.width / max(len(cells), 1)
