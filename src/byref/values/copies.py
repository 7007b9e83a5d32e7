"""Copies of plain data. All else is an object, which is shared as it is anywhere in Python."""

import copy
import datetime
import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from byref.values.adapter import SLICE, slices
from byref.values.jsonform import SCALARS, NoJsonForm, simplify
from byref.values.kinds import adapter_for
from byref.values.parts import BINARY, as_table

_IMMUTABLE = SCALARS | {str, bytes, Decimal, datetime.date, datetime.datetime, datetime.timedelta}
_all_immutable = _IMMUTABLE.issuperset
_FEW = 100  # a container with no more parts than this is copied again if it is met again
_MAX_DEPTH = 100


def snapshot(value: Any) -> Any:
    """A copy of all that is plain data: builtin containers, dataclasses, named tuples and pydantic models.

    Every other object in it is the very object. That includes whatever a reference-only parameter could ask
    for, such as a subclass of a container or an attrs class. What cannot be copied is shared too.
    """
    return value if type(value) in _IMMUTABLE else _Copier(None).run(value)


def shared_parts(value: Any) -> list[Any]:
    """The objects in a value that are not plain data, each once. The value itself may be one."""
    shared: list[Any] = []
    _Finder(shared).run(value)
    return list({id(part): part for part in shared}.values())


def own_copy(value: Any, shared: list[Any] | None = None) -> Any:
    """A deep copy of all that has a JSON form. Other objects are not copied, and are added to `shared`."""
    return value if type(value) in _IMMUTABLE else _JsonCopier(shared).run(value)


class _Copier:
    """Its loops are written in Python, so that other threads get their turns during a long copy."""

    def __init__(self, shared: list[Any] | None) -> None:
        self._shared = shared
        self._twins: dict[int, Any] = {}  # by id: the containers under way, and finished ones of some size
        self._postponed: list[tuple[Any, Any]] = []  # containers that lie too deep, with their empty twins
        self._work = 0
        self._depth = 0

    def run(self, value: Any) -> Any:
        twin = self._copy(value)
        while self._postponed:
            self._fill(*self._postponed.pop())
        return twin

    def _copy(self, value: Any) -> Any:
        kind = type(value)
        if kind is dict or kind is list:
            if len(value) <= _FEW and _all_immutable(map(type, value.values() if kind is dict else value)):
                return value.copy()
        elif kind in _IMMUTABLE:
            return value
        key = id(value)
        if key in self._twins:
            self._work += _FEW  # whatever holds it is remembered too, so a cycle keeps its shape
            return self._twins[key]
        work, self._work, self._depth = self._work, self._work + 1, self._depth + 1
        if kind is dict or kind is list:
            twin = self._twins[key] = kind()
            self._work += len(value)
            if self._depth < _MAX_DEPTH:
                self._fill(value, twin)
            else:
                self._postponed.append((value, twin))
                self._work += _FEW
        else:
            self._twins[key] = value  # a cycle through a record closes on the original
            twin = self._twins[key] = self._copy_other(value)
        self._depth -= 1
        if self._work - work <= _FEW:
            del self._twins[key]
        return twin

    def _fill(self, value: Any, twin: Any) -> None:
        copy_part = self._copy
        if type(twin) is list:
            for item in value:
                twin.append(item if type(item) in _IMMUTABLE else copy_part(item))
        else:
            # The keys are listed first, since a tool on another thread may still add one.
            for key in list(value):
                if (item := value.get(key, twin)) is not twin:
                    twin[key] = item if type(item) in _IMMUTABLE else copy_part(item)

    def _copy_other(self, value: Any) -> Any:
        depth = self._depth
        try:
            adapter = adapter_for(type(value))
            if adapter.immutable:
                return value
            return adapter.copy(value, self._copy) if adapter.plain else self._copy_object(value)
        except Exception:  # a record's own `__copy__` failed, or records nest too deeply
            self._depth = depth
            return self._share(value)

    def _copy_object(self, value: Any) -> Any:
        return self._share(value)

    def _share(self, value: Any) -> Any:
        if self._shared is not None:
            self._shared.append(value)
        return value


class _Finder(_Copier):
    """Goes wherever a copy would, so that it meets the same objects, but fills no list or dict."""

    def _fill(self, value: Any, twin: Any) -> None:
        for item in value if type(value) is list else list(value.values()):
            if type(item) not in _IMMUTABLE:
                self._copy(item)


class _JsonCopier(_Copier):
    def _copy_object(self, value: Any) -> Any:
        adapter = adapter_for(type(value))
        if adapter.fields(value) is not None and not isinstance(value, Iterator):
            return adapter.copy(value, self._copy)
        try:
            simplify(value)
        except NoJsonForm:
            return self._share(value)
        return copy.deepcopy(value)


# The inside of these changes by itself, and is nobody's data.
_MACHINERY = {
    *("_thread", "threading", "asyncio", "_asyncio", "concurrent", "multiprocessing", "subprocess"),
    *("socket", "ssl", "selectors", "logging", "urllib3", "httpcore", "aiohttp"),
}
_CODE = (type, ModuleType, FunctionType, BuiltinFunctionType, MethodType)
_BYTES_AT_ONCE = 1_000_000


def fingerprint(objects: Iterable[Any]) -> str:
    """A digest of the data in these objects, to tell later in this process whether any of it has changed.

    It covers attributes, slots, items, buffers and the content of tables. Locks, sockets, functions and the
    like count by their identity. It never raises, and consumes no iterator that the objects hold.
    """
    digest = hashlib.sha256()
    seen: dict[int, tuple[int, Any]] = {}  # each object is held, so that its id stays its own
    stack: list[Iterator[Any]] = [iter(objects)]
    while stack:
        value = None
        try:
            value = next(stack[-1], stack)
            if value is stack:
                stack.pop()
                digest.update(b")")
            elif type(value) is bytes:
                digest.update(b"%d:" % len(value))
                digest.update(value)
            elif (text := _flat_text(value)) is not None:
                digest.update(f"{len(text)};{text}".encode("utf-8", "surrogatepass"))
            elif id(value) in seen:
                digest.update(b"#%d" % seen[id(value)][0])
            else:
                seen[id(value)] = len(seen), value
                digest.update(f"({type(value).__qualname__}".encode())
                stack.append(_data_of(value))
        except Exception:  # any method of a user's class can fail. The rest of the data still counts
            digest.update(b"!")
    return digest.hexdigest()


def _flat_text(value: Any) -> str | None:
    """The text of a scalar, or of a small container of scalars."""
    kind = type(value)
    if kind is int:
        return hex(value)  # `repr` refuses a very long number
    if kind is str:
        return f"'{value}" if len(value) <= _BYTES_AT_ONCE else None
    if kind in _IMMUTABLE:
        return repr(value)
    is_small = kind in (dict, list, tuple) and len(value) <= SLICE
    if is_small and _all_immutable(map(type, chain(value, value.values()) if kind is dict else value)):
        try:
            return repr(value)
        except ValueError:
            return None
    return None


def _data_of(value: Any) -> Iterator[Any]:
    kind = type(value)
    if kind is dict:
        yield from chain.from_iterable(value.items())
        return
    if isinstance(value, _CODE) or str(kind.__module__).partition(".")[0] in _MACHINERY:
        yield id(value)
        return
    if (table := as_table(value)) is not None:
        yield from table.content()
        return
    adapter = adapter_for(kind)
    if isinstance(value, str):
        yield from (value[part] for part in slices(len(value), _BYTES_AT_ONCE))
    elif adapter.immutable:
        yield repr(value), str(value)  # its slots may be caches, as those of a path are
        return
    elif isinstance(value, list | tuple):
        yield from (value[part] for part in slices(len(value))) if len(value) > SLICE else list(value)
    elif isinstance(value, dict):
        yield from chain.from_iterable(value.items())
    elif adapter.plain and adapter.fields(value) is None and not isinstance(value, BINARY):
        yield from value
    elif isinstance(value, set | frozenset) or kind is MappingProxyType:
        yield from chain.from_iterable(value.items()) if isinstance(value, Mapping) else value
    elif (buffer := _buffer_of(value)) is not None:
        yield buffer
    elif isinstance(value, io.BytesIO | io.StringIO):
        yield value.getvalue()
    elif not adapter.plain and next(_attributes(value), None) is None:
        yield id(value)  # whatever it holds is out of sight
    yield from _attributes(value)


def _buffer_of(value: Any) -> bytes | None:
    try:
        with memoryview(value) as view:
            return view.tobytes()
    except TypeError:
        return None


def _attributes(value: Any) -> Iterator[Any]:
    """What the object holds by itself. No property is run."""
    for base in type(value).__mro__:
        for name, slot in vars(base).items():
            if type(slot) is MemberDescriptorType and name not in ("__dict__", "__weakref__"):
                try:
                    yield from (name, slot.__get__(value))
                except AttributeError:  # the slot is empty
                    continue
    try:
        yield from chain.from_iterable(list(object.__getattribute__(value, "__dict__").items()))
    except AttributeError:
        return
