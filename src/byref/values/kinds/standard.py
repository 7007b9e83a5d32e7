"""Adapters for the containers, times, numbers and names of the standard library."""

import copy
import datetime
import enum
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Set, ValuesView
from decimal import Decimal
from pathlib import PurePath
from typing import Any

import msgspec

from byref.values.adapter import Adapter, Parts

_PLAIN = {dict, OrderedDict, defaultdict, Counter, list, tuple, deque, set, frozenset, bytearray}
_WRITTEN_AS_TEXT = [
    ("uuid", "UUID"),
    ("pydantic.networks", "AnyUrl"),
    *(("ipaddress", name) for name in ("IPv4Address", "IPv6Address", "IPv4Network", "IPv6Network")),
]


def adapter_for(cls: type) -> Adapter | None:
    if issubclass(cls, enum.Enum):
        return Scalar(lambda member: member.value)
    if issubclass(cls, datetime.date | datetime.time):
        return Scalar(lambda moment: moment.isoformat())
    if issubclass(cls, datetime.timedelta):
        return Scalar(duration_text)
    if issubclass(cls, Decimal | PurePath) or any(_extends(cls, *name) for name in _WRITTEN_AS_TEXT):
        return Scalar(str)
    for base, to_base in ((str, str.__str__), (int, int.__int__), (float, float.__float__)):
        if issubclass(cls, base):
            return Scalar(to_base)
    if cls in (bytes, complex):
        return Scalar(lambda _: NotImplemented)
    if cls is bytearray:
        return _Buffer()
    if _extends(cls, "sqlite3", "Row"):
        return _DatabaseRow()
    if issubclass(cls, Mapping):
        return _Keyed(cls)
    if issubclass(cls, list | tuple | deque | range | Set | ValuesView):
        return _Items(cls)
    return None


def _extends(cls: type, module: str, name: str) -> bool:
    """`issubclass` for a class that is not worth importing just to ask."""
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def duration_text(span: datetime.timedelta) -> str:
    """The ISO 8601 text that a `timedelta` parameter reads."""
    return str(msgspec.to_builtins(datetime.timedelta(span.days, span.seconds, span.microseconds)))


class Scalar(Adapter):
    """A value that cannot change, and whose JSON form is `write(value)`."""

    immutable = True

    def __init__(self, write: Callable[[Any], Any]) -> None:
        self._write = write

    def to_json(self, value: Any) -> Any:
        return self._write(value)


class _Buffer(Adapter):
    plain = True

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        return bytearray(value)


class _Keyed(Adapter):
    def __init__(self, cls: type) -> None:
        self.plain = cls in _PLAIN

    def to_json(self, value: Any) -> Any:
        return dict(value)

    def parts(self, value: Any) -> Parts:
        return value  # type: ignore[no-any-return]

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        twin = copy.copy(value)  # a defaultdict keeps its factory
        for key, item in value.items():
            twin[key] = copy_part(item)
        return twin


class _DatabaseRow(Adapter):
    immutable = True

    def to_json(self, value: Any) -> Any:
        names = value.keys()
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"the row has two columns named {twice[0]!r}")
        return dict(zip(names, value, strict=True))

    def parts(self, value: Any) -> Parts:
        """A join can give two columns one name. Then the row is a list, so that neither is lost."""
        names = value.keys()
        return self.to_json(value) if len(set(names)) == len(names) else list(value)


class _Items(Adapter):
    def __init__(self, cls: type) -> None:
        self.plain = cls in _PLAIN
        self.immutable = cls is range

    def to_json(self, value: Any) -> Any:
        if isinstance(value, Set):
            return sorted(
                value, key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item))
            )
        return list(value)

    def parts(self, value: Any) -> Parts:
        return value  # type: ignore[no-any-return]

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        items = [copy_part(item) for item in value]
        return deque(items, value.maxlen) if type(value) is deque else type(value)(items)
