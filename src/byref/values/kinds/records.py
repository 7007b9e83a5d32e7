"""The adapter for records: dataclasses, named tuples, attrs classes and msgspec structs."""

import copy
import dataclasses
import enum
import typing
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

import msgspec

from byref.values.adapter import Adapter, Parts


def adapter_for(cls: Any) -> Adapter | None:
    if issubclass(cls, enum.Enum):
        return None
    if dataclasses.is_dataclass(cls):
        # A copy of an iterator would yield its items a second time.
        is_iterator = issubclass(cls, Iterator | AsyncIterator)  # type: ignore[arg-type]
        return RecordAdapter([field.name for field in dataclasses.fields(cls)], plain=not is_iterator)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NamedTuple(cls._fields, plain=True)
    # A parameter of one of the next two kinds takes references only, and is promised the very object.
    if hasattr(cls, "__attrs_attrs__"):
        return RecordAdapter([field.name for field in cls.__attrs_attrs__], plain=False)
    if issubclass(cls, msgspec.Struct):
        return _Struct(cls.__struct_fields__, plain=False)
    return None


class RecordAdapter(Adapter):
    """`public` maps the Python name of each field that a model may see to the name that it sees."""

    def __init__(self, declared: Iterable[str], *, plain: bool) -> None:
        self.plain = plain
        self._declared = list(declared)
        self.public = {name: name for name in self._declared if not name.startswith("_")}

    def fields(self, value: Any) -> dict[str, Any]:
        return {shown: getattr(value, name, None) for name, shown in self.public.items()}

    def field_types(self, cls: type) -> dict[str, Any] | None:
        try:
            hints = typing.get_type_hints(cls, localns={cls.__name__: cls})
        except NameError:  # the names of the fields are still of use
            hints = {}
        return {shown: hints.get(name, Any) for name, shown in self.public.items()}

    def spelling(self, name: str) -> str:
        return self.public.get(name, name)

    def to_json(self, value: Any) -> Any:
        return self.fields(value)

    def parts(self, value: Any) -> Parts | None:
        return self.fields(value)

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        twin = copy.copy(value)
        for name in self._declared:
            field = getattr(value, name, None)
            if (own := copy_part(field)) is not field:
                object.__setattr__(twin, name, own)  # this sets the fields of a frozen record too
        return twin

    def to_stored_data(self, value: Any) -> Any:
        """A record is stored as a dict. A parameter of its type rebuilds it, so no class is imported."""
        if len(self.public) < len(self._declared):
            raise ValueError(f"a {type(value).__name__} would come back without its hidden fields")
        return self.fields(value)


class _NamedTuple(RecordAdapter):
    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        return value._make([copy_part(item) for item in value])


class _Struct(RecordAdapter):
    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        twin = copy.copy(value)
        for name in self._declared:
            msgspec.structs.force_setattr(twin, name, copy_part(getattr(value, name)))
        return twin
