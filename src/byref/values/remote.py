"""A result that lies in another process, where its preview was made too."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class Remote(ABC):
    kind: type
    preview: str
    characters: int  # about its length as text

    @abstractmethod
    def get(self) -> Any:
        """Bring the value here. This blocks."""


class StandIn:
    """Takes a remote value's place in validation: `isinstance` believes `__class__`."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.remote.kind

    def __repr__(self) -> str:
        return f"<remote {self.remote.kind.__name__}>"
