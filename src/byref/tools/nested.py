"""Searches nested arguments. A reference can bring a million rows, so it works on many items at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from byref.values.adapter import SLICE
from byref.values.json_text import PreciseNumber
from byref.values.jsonform import SCALARS, public_fields
from byref.values.remote import StandIn

_COLLECTIONS = (list, tuple, set, frozenset, deque)
_LEAVES = SCALARS | {str, StandIn}


def find_all(value: Any, wanted: type | tuple[type, ...]) -> list[Any]:
    """Every instance of `wanted` in a value, at any depth of its collections, dicts and records."""
    found: list[Any] = []
    opened: set[int] = set()  # so that a value which contains itself ends
    pending: list[tuple[list[Any], Iterator[Any]]] = [([], iter([value]))]  # holders, and what they hold
    while pending:
        holders, contents = pending.pop()
        while batch := list(islice(contents, SLICE)):  # Other threads get their turns between batches.
            for kind in set(map(type, batch)):
                if issubclass(kind, wanted):
                    found += [item for item in batch if type(item) is kind]
                elif kind not in _LEAVES:
                    opened.update(map(id, holders))  # Flat rows are in no cycle, and are never noted.
                    holders = []
                    if inner := [item for item in batch if type(item) is kind and id(item) not in opened]:
                        pending.append((inner, iter(_contents(inner))))
    return found


def is_json(value: Any) -> bool:
    """Whether it is made only of what parsing JSON gives."""
    if type(value) is dict:
        return all(type(key) is str for key in value) and all(map(is_json, value.values()))
    if type(value) is list:
        return all(map(is_json, value))
    return type(value) in SCALARS or type(value) in (str, PreciseNumber)


def _contents(holders: list[Any]) -> Iterable[Any]:
    """What values of one class hold. Nothing, if they are no data."""
    first = holders[0]
    if isinstance(first, dict):
        return chain(chain.from_iterable(holders), chain.from_iterable(map(dict.values, holders)))
    if isinstance(first, _COLLECTIONS):
        return chain.from_iterable(holders)
    if public_fields(first) is None:
        return ()
    return chain.from_iterable(map(_field_values, holders))


def _field_values(record: Any) -> Iterable[Any]:
    fields = getattr(record, "__dict__", None) or public_fields(record) or {}  # hidden fields count too
    return chain(fields.values(), (getattr(record, "__pydantic_extra__", None) or {}).values())
