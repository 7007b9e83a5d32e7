"""What a mention can mean."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, Protocol

from msgspec import Struct, field

from byref.messages import Block as Part


class Text(Struct, frozen=True):
    text: str
    file: str | None = None


class Image(Struct, frozen=True):
    part: Part


class Tools(Struct, frozen=True):
    """Tools that are not loaded yet. `load` takes a `sources.host.Host`, and may run the tools' code."""

    load: Callable[[Any], Sequence[Any]]
    file: str | None = None


class ModelChoice(Struct, frozen=True):
    model: Any  # a name or a `Model`; None for whichever model is chosen elsewhere
    settings: dict[str, Any] = field(default_factory=dict)


class Processor(Struct, frozen=True):
    """One of the user's own. It takes the text, or None for a missing name, and its arguments."""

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


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence, with a space in front, that offers the nearest name. Empty if none is near."""
    by_folded = {each.casefold(): each for each in known}
    nearest = get_close_matches(name[:200].casefold(), by_folded, 1)
    return f" Did you mean {prefix}{by_folded[nearest[0]]}?" if nearest else ""
