"""The JSON form in which values are stored. Reading it imports and executes nothing that it names."""

import base64
import dataclasses
import datetime
import enum
import functools
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from byref.errors import UsageError
from byref.tools.arguments import own_copy
from byref.values.jsonform import NoJsonForm, encodable, is_a, public_fields, simplify
from byref.values.previews import register_preview
from byref.values.remote import Remote

TAG = "$byref"  # {"$byref": KIND, "value": ...} stands for what JSON has no type for


class NotStorable(ValueError):
    """A value has no storage form, or a stored form cannot be read here."""


class _Form(NamedTuple):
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


_UUID = _Form("uuid", str, _load_uuid)
_FLOAT = _Form("float", repr, float)
_PAIRS = _Form("dict", lambda mapping: [list(pair) for pair in mapping.items()], dict)
# Databases refuse NUL and lone surrogates in JSON, and file names and raw output can hold them.
_RAW_TEXT = _Form(
    "text",
    lambda text: text.encode("utf-8", "surrogatepass"),
    lambda raw: raw.decode("utf-8", "surrogatepass"),
)
_by_class: dict[type, _Form] = {
    bytes: _Form("bytes", lambda data: base64.b64encode(data).decode(), base64.b64decode),
    bytearray: _Form("bytearray", bytes, lambda data: bytearray(b"" + data)),
    tuple: _Form("tuple", list, tuple),
    set: _Form("set", lambda items: sorted(items, key=repr), set),
    frozenset: _Form("frozenset", lambda items: sorted(items, key=repr), frozenset),
    datetime.datetime: _Form("datetime", _dump_datetime, _load_datetime),
    datetime.date: _Form("date", datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: _Form("time", datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: _Form(
        "timedelta",
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
    Decimal: _Form("decimal", str, Decimal),
    Path: _Form("path", str, Path),
}
_by_name = {form.name: form for form in (*_by_class.values(), _UUID, _FLOAT, _PAIRS, _RAW_TEXT)}


def register_type(
    cls: type,
    *,
    preview: Callable[[Any], str] | None = None,
    dump: Callable[[Any], Any] | None = None,
    load: Callable[[Any], Any] | None = None,
    name: str | None = None,
) -> None:
    """Say how a type of your own is previewed, and how it is stored with a chat.

    `dump` returns anything storable (JSON, bytes, dates), and `load` takes that back. The stored value
    carries `name`, by default the class's module and name: give one if the class may move.
    """
    if (dump is None) != (load is None):
        raise UsageError("A storage form needs both dump and load.")
    if preview is not None:
        register_preview(cls, preview)
    if dump is not None and load is not None:
        form = _Form(f"type:{name or f'{cls.__module__}.{cls.__qualname__}'}", dump, load)
        _by_class[cls] = _by_name[form.name] = form


def store(value: Any, *, rebuilds: bool = True) -> Any:
    """The storage form, as fresh JSON values. Raises `NotStorable`.

    With `rebuilds`, a record is refused unless validating its fields gives an equal one.
    """
    try:
        return _store(value, rebuilds)
    except Exception as error:  # a cycle, or anything from a user's `dump`
        raise NotStorable(str(error)) from error


def _store(value: Any, rebuilds: bool = True) -> Any:
    kind = type(value)
    if kind is str:
        return value if "\0" not in value and encodable(value) == value else _tagged(_RAW_TEXT, value)
    if kind is int or kind is bool or value is None:
        return value
    if kind is float:
        return value if value - value == 0 else _tagged(_FLOAT, value)
    if kind is list:
        return [_store(item, rebuilds) for item in value]
    if kind is dict:
        if TAG in value or not all(type(key) is str and _store(key) is key for key in value):
            return _tagged(_PAIRS, value, rebuilds)
        return {key: _store(item, rebuilds) for key, item in value.items()}
    if isinstance(value, Remote):
        if not issubclass(value.kind, (str, list, dict, *_by_class)) and not _is_record(value.kind):
            raise NoJsonForm("it is not worth fetching")
        return _store(value.get(), rebuilds)
    form = next((_by_class[base] for base in kind.__mro__ if base in _by_class), None)
    if form is not None and not (form.name == "tuple" and hasattr(kind, "_fields")):
        return _tagged(form, value, rebuilds)
    return (
        _tagged(_UUID, value)
        if is_a(value, "uuid", "UUID")
        else _store(_as_builtin(value, rebuilds), rebuilds)
    )


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")


def _tagged(form: _Form, value: Any, rebuilds: bool = True) -> dict[str, Any]:
    return {TAG: form.name, "value": _store(form.dump(value), rebuilds)}


def _as_builtin(value: Any, rebuilds: bool) -> Any:
    """Records become dicts: a parameter of their type rebuilds them, and no class has to be imported."""
    kind: type = type(value)
    if isinstance(value, enum.Enum):
        return value.value
    if is_a(value, "pydantic.root_model", "RootModel"):
        return value.root
    if (fields := public_fields(value)) is not None:
        declared = getattr(kind, "__pydantic_fields__", fields)
        if dataclasses.is_dataclass(value):
            declared = [field.name for field in dataclasses.fields(value)]
        if any(name not in fields for name in declared):
            raise NoJsonForm(f"a {kind.__name__} would come back without its hidden fields")
        if rebuilds and _converts(kind) and _rebuilt(kind, fields) != value:
            raise NoJsonForm(f"validating a {kind.__name__} again would change it")
        return fields
    base: Any = next((base for base in (str, int, float, list) if isinstance(value, base)), None)
    if base is not None:
        return base(value)
    return dict(value) if isinstance(value, Mapping) else simplify(value)


@functools.lru_cache(maxsize=256)
def _adapter(kind: type) -> Any:
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]


@functools.lru_cache(maxsize=256)
def _converts(kind: type) -> bool:
    """Whether making the record runs code of the user's, which might scale a field or reset it."""
    if not _is_record(kind):
        return False
    try:
        schema = repr(_adapter(kind).core_schema)
    except Exception:  # then no parameter can have this type either
        return False
    return any(
        mark in schema
        for mark in ("'function-", "'post_init': True", "'post_init': '", "'custom_init': True")
    )


def _rebuilt(kind: type, fields: dict[str, Any]) -> Any:
    return _adapter(kind).validate_python((own_copy(fields),), by_name=True)[0]


def restore(stored: Any) -> Any:
    """The value of a storage form. Raises `NotStorable`."""
    try:
        return _restore(stored)
    except Exception as error:  # damage, or anything from a user's `load`
        raise NotStorable(str(error)) from error


def _restore(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_restore(item) for item in stored]
    if not isinstance(stored, dict):
        return stored
    if TAG not in stored:
        return {key: _restore(item) for key, item in stored.items()}
    if stored[TAG] not in _by_name:
        raise NotStorable(f"{stored[TAG]} is not registered in this process")
    return _by_name[stored[TAG]].load(_restore(stored["value"]))
