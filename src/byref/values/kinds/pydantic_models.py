"""The adapters for pydantic's models and dataclasses. A field is spelled as a tool's schema spells it."""

import dataclasses
import functools
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, RootModel, TypeAdapter

from byref.values.adapter import Adapter, Parts
from byref.values.kinds.records import RecordAdapter

# Where one of these is in a core schema, validation runs code of the user's.
_USER_CODE = ("'function-", "'post_init': True", "'post_init': '", "'custom_init': True")


def adapter_for(cls: Any) -> Adapter | None:
    if issubclass(cls, BaseModel):
        return _ModelAdapter(cls)
    if not dataclasses.is_dataclass(cls):
        return None
    adapter = RecordAdapter([field.name for field in dataclasses.fields(cls)], plain=True)
    adapter.public = {name: _spellings(cls).get(name, name) for name in adapter.public}  # type: ignore[arg-type]
    return adapter


@functools.lru_cache(maxsize=1024)
def _spellings(cls: Any) -> dict[str, str]:
    """The key that a schema shows for each field with a validation alias. A nested path has none."""
    config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
    fields = getattr(cls, "__pydantic_fields__", {}) if config.get("validate_by_alias", True) else {}
    keys = {name: _first_key(field.validation_alias) for name, field in fields.items()}
    return {name: key for name, key in keys.items() if key is not None}


def _first_key(alias: Any) -> str | None:
    if not isinstance(alias, AliasChoices):
        return alias if isinstance(alias, str) else None
    return next((str(path[0]) for path in alias.convert_to_aliases() if len(path) == 1), None)


def _has_serialiser(field: Any) -> bool:
    return any(type(item).__name__.endswith("Serializer") for item in field.metadata)


class _ModelAdapter(RecordAdapter):
    def __init__(self, cls: type[BaseModel]) -> None:
        fields, decorators = cls.model_fields, cls.__pydantic_decorators__
        super().__init__(fields, plain=True)
        self.public = {name: _spellings(cls).get(name, name) for name in fields if not fields[name].exclude}
        self._has_serialisers = bool(decorators.field_serializers or decorators.model_serializers) or any(
            map(_has_serialiser, fields.values())
        )

    def fields(self, value: Any) -> dict[str, Any]:
        extra = {name: item for name, item in (value.model_extra or {}).items() if not name.startswith("_")}
        declared = super().fields(value)
        return declared | extra | declared  # declared fields come first, and win

    def field_types(self, cls: Any) -> dict[str, Any] | None:
        """A serialiser may write anything in place of a field, or of the whole model."""
        decorators, fields = cls.__pydantic_decorators__, cls.model_fields
        if decorators.model_serializers or issubclass(cls, RootModel):
            return None
        rewritten = {name for each in decorators.field_serializers.values() for name in each.info.fields}
        rewritten.update(name for name in fields if _has_serialiser(fields[name]) or "*" in rewritten)
        return {
            shown: Any if name in rewritten else fields[name].annotation
            for name, shown in self.public.items()
        }

    def to_json(self, value: Any) -> Any:
        if any(isinstance(field, Iterator) for field in vars(value).values()):
            raise ValueError("writing an iterator as JSON would use it up")
        # The model's own serialisers know its secrets and exclusions.
        return _respelled(value, value.model_dump(mode="json", by_alias=False))

    def parts(self, value: Any) -> Parts | None:
        if not self._has_serialisers:
            return self.fields(value)
        dumped = self.to_json(value)  # a serialiser may be there to mask a secret
        return dumped if isinstance(dumped, dict | list) else None

    def copy(self, value: Any, copy_part: Callable[[Any], Any]) -> Any:
        twin = super().copy(value, copy_part)
        for name, item in (value.model_extra or {}).items():
            twin.__pydantic_extra__[name] = copy_part(item)
        return twin

    def to_stored_data(self, value: Any) -> Any:
        return value.root if isinstance(value, RootModel) else super().to_stored_data(value)


def _respelled(value: Any, dumped: Any) -> Any:
    """The dump of a value, with the fields of each model in it renamed."""
    if not isinstance(dumped, dict | list):
        return dumped
    if isinstance(value, RootModel):
        return _respelled(value.root, dumped)
    if isinstance(dumped, list):
        if isinstance(value, list | tuple | deque | Set) and len(value) == len(dumped):
            return [_respelled(item, written) for item, written in zip(value, dumped, strict=True)]
        return dumped
    if isinstance(value, Mapping):
        # Keys that are no strings were rewritten, so only their order tells which is which.
        in_order = dict(zip(dumped, value.values(), strict=True)) if len(value) == len(dumped) else {}
        return {key: _respelled(value.get(key, in_order.get(key)), item) for key, item in dumped.items()}
    cls = value.__class__
    if isinstance(value, BaseModel):
        inner = vars(value) | (value.model_extra or {})
    elif dataclasses.is_dataclass(value):
        inner = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    else:
        return dumped
    names = _spellings(cls)
    return {names.get(key, key): _respelled(inner.get(key), item) for key, item in dumped.items()}


@functools.lru_cache(maxsize=256)
def _validator_with_user_code(cls: Any) -> TypeAdapter[Any] | None:
    """None unless making the record runs code of the user's, which might scale a field or reset it."""
    try:
        validator = TypeAdapter(tuple[cls], config=ConfigDict(arbitrary_types_allowed=True))
        schema = repr(validator.core_schema)
    except Exception:  # then no parameter can have this type either
        return None
    return validator if any(mark in schema for mark in _USER_CODE) else None


def survives_validation(record: Any, fields: dict[str, Any]) -> bool:
    validator = _validator_with_user_code(record.__class__)
    return validator is None or bool(validator.validate_python((fields,), by_name=True)[0] == record)
