"""Finds the adapter for a value. A library's adapters are loaded once one of its values is met."""

import functools
import importlib
from types import ModuleType
from typing import Any

from byref.values.adapter import Adapter
from byref.values.kinds import records, standard
from byref.values.remote import RemoteAdapter, RemoteValue, StandIn

_LIBRARIES = {"numpy": "numpy_arrays", "pandas": "pandas_tables", "polars": "polars_tables"}
_UNKNOWN = Adapter()


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{name}")


def is_model(cls: type) -> bool:
    """Whether the class is a model or a dataclass of pydantic's."""
    return hasattr(cls, "__pydantic_fields__")


@functools.lru_cache(maxsize=1024)
def _find(cls: type) -> Adapter:
    if issubclass(cls, RemoteValue | StandIn):
        return RemoteAdapter()
    packages = {str(base.__module__).partition(".")[0] for base in cls.__mro__}
    modules = [module for library, module in _LIBRARIES.items() if library in packages]
    if is_model(cls):
        modules.append("pydantic_models")
    found = (source.adapter_for(cls) for source in (*map(_module, modules), records, standard))
    return next(filter(None, found), _UNKNOWN)


def adapter_for(cls: type) -> Adapter:
    """The adapter for the instances of a class."""
    return _find(cls)


def load(tag: str, data: Any) -> Any:
    """The value for what an adapter's `dump` gave. The tag starts with that of its library."""
    library = tag.partition(".")[0]
    if library not in _LIBRARIES:
        raise ValueError(f"{tag} is not registered in this process")
    return _module(_LIBRARIES[library]).LOADERS[tag](data)


def field_names(cls: Any) -> list[str]:
    """The public fields that a class of records declares, as a model sees them. Empty for anything else."""
    adapter = adapter_for(cls) if isinstance(cls, type) else None
    return list(adapter.public.values()) if isinstance(adapter, records.RecordAdapter) else []


def survives_validation(record: Any, fields: dict[str, Any]) -> bool:
    """Whether a parameter of the record's type would make an equal record from these fields."""
    return bool(_module("pydantic_models").survives_validation(record, fields))
