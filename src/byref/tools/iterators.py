"""With references off nothing can pass an iterator on, so its items become the result."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from types import CoroutineType
from typing import Any

from byref import bridge
from byref.tools.rendering import CUT_LIMIT
from byref.values.jsonform import SCALARS
from byref.values.sizes import text_size

_NO_ITERATORS = frozenset({str, dict, list, *SCALARS})
_MORE = "[Cut: the tool was stopped here.]"


class _ItemsToShow:
    """A list that is full once it is too long to show."""

    def __init__(self) -> None:
        self.items: list[Any] = []
        self._room = CUT_LIMIT

    def is_full_with(self, item: Any) -> bool:
        self.items.append(item)
        self._room -= text_size(item, self._room) + 2
        if self._room < 0:
            self.items.append(_MORE)
        return self._room < 0


def with_items_read(call: Callable[[], Any]) -> Any:
    """Make the call, and read an iterator that it returns. A cursor has to be read on its own thread."""
    value = call()
    if type(value) in _NO_ITERATORS:  # Asking an abstract class takes far longer.
        return value
    if type(value) is CoroutineType or isinstance(value, AsyncIterator):
        return _read_later(value)
    return _read(value) if isinstance(value, Iterator) else value


def _read(iterator: Iterator[Any]) -> list[Any]:
    found = _ItemsToShow()
    for item in iterator:
        if found.is_full_with(item):
            break
    return found.items


async def _read_later(coming: Awaitable[Any] | AsyncIterator[Any]) -> Any:
    value = coming if isinstance(coming, AsyncIterator) else await coming
    if isinstance(value, AsyncIterator):
        found = _ItemsToShow()
        async for item in value:
            if found.is_full_with(item):
                break
        return found.items
    return await bridge.in_worker(_read, value) if isinstance(value, Iterator) else value
