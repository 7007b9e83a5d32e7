"""How values that JSON has no type for are stored: the standard library's, and those of the user."""

import datetime
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from byref.errors import UsageError
from byref.files import File, dump_file, load_file
from byref.values.json_text import PreciseNumber, read_float
from byref.values.previews import register_preview

REGISTERED = "type:"  # how the name of a user's codec starts


class Codec(NamedTuple):
    """`dump` turns a value into data that can be stored, and `load` turns that back."""

    name: str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


def _load_uuid(text: str) -> Any:
    from uuid import UUID

    return UUID(text)


def _dump_datetime(moment: datetime.datetime) -> list[str | None]:
    return [moment.isoformat(), getattr(moment.tzinfo, "key", None)]


def _load_datetime(parts: list[Any]) -> datetime.datetime:
    from zoneinfo import ZoneInfo

    moment = datetime.datetime.fromisoformat(parts[0])
    return moment.astimezone(ZoneInfo(parts[1])) if parts[1] else moment


_UUID = Codec("uuid", str, _load_uuid)
_STANDARD: dict[type, Codec] = {
    bytearray: Codec("bytearray", bytes, lambda data: bytearray(b"" + data)),
    tuple: Codec("tuple", list, tuple),
    set: Codec("set", lambda items: sorted(items, key=lambda item: repr(item)), set),
    frozenset: Codec("frozenset", lambda items: sorted(items, key=lambda item: repr(item)), frozenset),
    datetime.datetime: Codec("datetime", _dump_datetime, _load_datetime),
    datetime.date: Codec("date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: Codec("time", datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: Codec(
        "timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    PreciseNumber: Codec("number", lambda number: number.text, read_float),
    complex: Codec("complex", repr, complex),
    Decimal: Codec("decimal", str, Decimal),
    Path: Codec("path", str, Path),
    File: Codec("file", dump_file, load_file),
}
_registered: dict[type, Codec] = {}
_by_name = {codec.name: codec for codec in (*_STANDARD.values(), _UUID)}


def register_type(
    cls: type,
    *,
    preview: Callable[[Any], str] | None = None,
    dump: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
    name: str | None = None,
) -> None:
    """Say how the values of `cls` and its subclasses are previewed, and how they are stored with a chat.

    `preview` returns the text that a model is shown for a value. `dump` returns anything storable (JSON,
    bytes, dates, tables), and `load` takes that back; they replace byref's own way. The stored value
    carries `name`, by default the class's module and name: give one if the class may move.
    """
    if (dump is None) != (load is None):
        raise UsageError("Give both dump and load, or neither.")
    if preview is not None:
        register_preview(cls, preview)
    if dump is not None and load is not None:
        codec = Codec(f"{REGISTERED}{name or f'{cls.__module__}.{cls.__qualname__}'}", dump, load)
        _registered[cls] = _by_name[codec.name] = codec


def registered_codec(cls: type) -> Codec | None:
    """The codec that the user gave to the class, or to one of its bases."""
    return (
        next((_registered[base] for base in cls.__mro__ if base in _registered), None)
        if _registered
        else None
    )


def standard_codec(cls: type) -> Codec | None:
    """The built-in codec for a class of the standard library, or for a subclass of one."""
    for base in cls.__mro__:
        if base in _STANDARD:
            return _STANDARD[base]
        if (base.__module__, base.__name__) == ("uuid", "UUID"):
            return _UUID
    return None


def codec_named(name: str) -> Codec | None:
    """The standard or registered codec with this name."""
    return _by_name.get(name)
