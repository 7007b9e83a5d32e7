"""Results that lie in another process, such as a Ray worker's object store."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from byref.values.adapter import Adapter


@dataclass(eq=False)
class RemoteValue(ABC):
    """What is known here of such a result. It was measured and previewed where it lies."""

    kind: type
    preview: str
    characters: int  # about its length as text
    memory: int = 0  # about the bytes that it takes there

    @abstractmethod
    def get(self) -> Any:
        """Bring the value here. This blocks."""


class StandIn:
    """Takes a remote value's place in validation: `isinstance` believes `__class__`."""

    def __init__(self, remote: RemoteValue) -> None:
        self.remote = remote

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.remote.kind

    def __repr__(self) -> str:
        return f"<remote {self.remote.kind.__name__}>"


class RemoteAdapter(Adapter):
    """Answers for a remote value or its stand-in, without fetching it."""

    def size(self, value: Any) -> tuple[int, int]:
        return 0, _behind(value).characters

    def preview(self, value: Any) -> str:
        return _behind(value).preview


def _behind(value: Any) -> RemoteValue:
    return value.remote if type(value) is StandIn else value


def is_remote(value: Any) -> bool:
    """Whether `local` would have to fetch the value."""
    return RemoteValue in type(value).__mro__


def local(value: Any) -> Any:
    """The value itself. A remote one is fetched, which blocks."""
    return value.get() if is_remote(value) else value
