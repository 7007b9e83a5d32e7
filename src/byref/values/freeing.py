"""Frees large data a slice at a time. Freeing a million rows at once holds up every thread for 80 ms."""

import _thread
import sys
from itertools import islice
from typing import Any

from byref.values.adapter import SLICE, slices

MANY_BYTES = 2_000_000  # Less than this is freed within a few milliseconds.


class FreedInSlices:
    """Holds a value. When it is dropped, a thread takes hold of the value's items and lets go of them slowly.

    The value is never changed, so it does no harm if somebody else still uses it.
    """

    __slots__ = ("_value",)

    def __init__(self, value: Any) -> None:
        self._value = value

    def __del__(self) -> None:
        if type(self._value) in (list, dict) and not sys.is_finalizing():
            # The garbage collector may call this while its thread holds one of the locks of `threading`.
            _thread.start_new_thread(_let_go, ([self._value],))


def _let_go(containers: list[Any]) -> None:
    """Empties `containers`, so that the thread's own arguments keep nothing alive."""
    held = _slices_of_long_containers(containers)
    containers.clear()
    while held:
        held.pop()


def _slices_of_long_containers(containers: list[Any]) -> list[list[Any]]:
    held = []
    for container in islice(containers, SLICE):  # The list grows meanwhile, and a cycle would have no end.
        items = list(container.values()) if type(container) is dict else container
        if len(items) > SLICE:
            held += [items[part] for part in slices(len(items))]
        elif len(containers) < SLICE:
            containers += [item for item in items if type(item) in (list, dict)]
    return held
