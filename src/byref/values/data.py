"""Values as plain Python data, which is how a model's code gets them."""

import datetime
import math
from collections.abc import Collection, Iterator, Mapping, Set
from decimal import Decimal
from typing import Any

from byref.errors import CallError
from byref.values.adapter import SLICE, Table
from byref.values.jsonform import NoJsonForm, simplify
from byref.values.kinds import is_model
from byref.values.parts import as_table, parts, to_python
from byref.values.steps import step

MAX_DEPTH = 100

_READY = frozenset({str, int, float, bool, type(None), bytes, Decimal, datetime.date, datetime.timedelta})
_are_ready = _READY.issuperset
_ADVICE = "Pass it to a tool that takes it, or that turns it into data."


class NotData(ValueError):
    """A value, or the part of it at `path`, cannot be given to code."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = ""

    def __str__(self) -> str:
        return f"{self.path or 'The value'} {self.problem}"


class TooMuchData(ValueError):
    """A value has more items than the caller allows."""


def as_data(value: Any, name: str = "", max_items: float = math.inf) -> Any:
    """The value as dicts, lists, tuples, sets and scalars. Parts that already are such are not copied.

    Records become dicts, and tables lists of rows. Decimals, dates and bytes keep their types, and UUIDs,
    paths and enums take their JSON form. Any other object raises `NotData`, whose path starts with `name`.
    More than `max_items` items, counted at every depth, raise `TooMuchData`.
    """
    try:
        return _Converter(max_items).convert(value, 0)
    except NotData as error:
        error.path = name + error.path
        raise


class _Converter:
    def __init__(self, max_items: float) -> None:
        self._room = max_items

    def _count(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise TooMuchData("The value has too many items.")

    def convert(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _READY:
            return value
        if depth > MAX_DEPTH:
            raise NotData(f"contains itself, or is more than {MAX_DEPTH} levels deep. Pass it to a tool.")
        if kind is dict:
            return self._mapping(value, depth)
        if kind is list:
            return self._items(value, depth)
        if kind is datetime.datetime and value.tzinfo in (None, datetime.UTC):
            return value
        return self._other(value, depth)

    def _items(self, items: Collection[Any], depth: int) -> list[Any]:
        self._count(len(items))
        converted: list[Any] = []
        try:
            for item in items:
                converted.append(item if type(item) in _READY else self.convert(item, depth + 1))
        except NotData as error:
            error.path = step(len(converted)) + error.path
            raise
        return converted

    def _mapping(self, mapping: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        self._count(len(mapping))
        is_small_dict = type(mapping) is dict and len(mapping) <= SLICE
        if is_small_dict and _are_ready(map(type, mapping.values())) and _are_ready(map(type, mapping)):
            return mapping  # type: ignore[return-value]
        converted = {}
        try:
            for key, item in mapping.items():
                data = item if type(item) in _READY else self.convert(item, depth + 1)
                converted[key if type(key) in _READY else self._key(key, depth)] = data
        except NotData as error:
            error.path = step(key) + error.path
            raise
        if len(converted) < len(mapping):
            raise NotData("has two keys that are equal as data. Pass it to a tool.")
        return converted

    def _key(self, key: Any, depth: int) -> Any:
        data = self.convert(key, depth + 1)
        try:
            hash(data)
        except TypeError:
            raise NotData(f"has a key of type {type(key).__name__}. Pass it to a tool.") from None
        return data

    def _other(self, value: Any, depth: int) -> Any:
        if (native := to_python(value)) is not value:
            return self.convert(native, depth + 1)
        if (scalar := _standard_scalar(value)) is not None:
            return scalar
        if isinstance(value, Iterator):
            raise NotData(f"is an iterator ({type(value).__name__}), which reading would use up. {_ADVICE}")
        if (table := as_table(value)) is not None:
            return self._rows(table, depth)
        try:
            inside = parts(value)
            if inside is None:
                return self.convert(simplify(value), depth + 1)
        except NoJsonForm:
            raise NotData(f"is a {type(value).__name__} object, which code cannot read. {_ADVICE}") from None
        if isinstance(inside, Mapping):
            return (
                self._model(value, inside, depth) if is_model(type(value)) else self._mapping(inside, depth)
            )
        if isinstance(inside, Set):
            items = self._items(simplify(inside), depth)  # sorted, so that every process has the same order
            return set(items) if _are_ready(map(type, items)) else items
        items = self._items(inside, depth)
        return tuple(items) if isinstance(inside, tuple) else items

    def _rows(self, table: Table, depth: int) -> list[Any]:
        if table.height * table.width > self._room:
            raise TooMuchData("The table has too many cells.")
        try:
            rows = table.records()
        except CallError as error:
            raise NotData(f"cannot become a list of rows. {error}") from None
        return self._items(rows, depth)

    def _model(self, model: Any, fields: Mapping[str, Any], depth: int) -> dict[str, Any]:
        """A field that is no data, such as a secret, takes the form in which its pydantic model writes it."""
        try:
            return self._mapping(fields, depth)
        except NotData as error:
            try:
                written = simplify(model)
            except NoJsonForm:
                raise error from None
            if not isinstance(written, dict) or any(key not in written for key in fields):
                raise
        converted = {}
        for key, field in fields.items():
            try:
                converted[key] = self.convert(field, depth + 1)
            except NotData:
                converted[key] = written[key]
        return self._mapping(converted, depth)


def _standard_scalar(value: Any) -> Any:
    """The standard library's own class in place of a subclass, with a fixed offset in place of a zone."""
    if isinstance(value, datetime.datetime | datetime.time):
        offset = value.utcoffset()
        zone = None if offset is None else datetime.timezone(offset)
        clock = datetime.time(value.hour, value.minute, value.second, value.microsecond, zone)
        return datetime.datetime.combine(value, clock) if isinstance(value, datetime.date) else clock
    if isinstance(value, datetime.date):
        return datetime.date(value.year, value.month, value.day)
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, Decimal):
        return Decimal(value)
    return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None
