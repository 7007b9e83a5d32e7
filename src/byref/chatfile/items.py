"""What a mention can mean."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from msgspec import Struct, field

from byref.messages import Block as Part
from byref.sources.host import ToolHost
from byref.tools.tool import Tool


class Text(Struct, frozen=True):
    text: str
    file: str | None = None


class Image(Struct, frozen=True):
    """An image, or another file that goes into a message as a block of its own."""

    part: Part


class Tools(Struct, frozen=True):
    """Tools that are not loaded yet. `load` may run the tools' code."""

    load: Callable[[ToolHost], Sequence[Tool]]
    file: str | None = None


class ModelChoice(Struct, frozen=True):
    model: Any  # a name or a `Model`; None for whichever model is chosen elsewhere
    settings: dict[str, Any] = field(default_factory=dict)


class Processor(Struct, frozen=True):
    """A processor that the user wrote. It takes the text, or None for a missing name, and its arguments."""

    function: Callable[[str | None, str], Any]


Item = Text | Image | Tools | ModelChoice | Processor


class Resolver(Protocol):
    """`within` holds the files that include the mention, outermost first. Methods raise `UsageError`."""

    def find(self, name: str, within: Sequence[str]) -> Item | None: ...

    def text_file(self, name: str, within: Sequence[str]) -> Text | None:
        """The text of a file of any kind, and nothing but that."""

    def tools_in(self, file: str) -> Tools: ...

    def names(self, near: str, within: Sequence[str]) -> Iterable[str]:
        """Names that may have been meant."""
