"""Writes and reads the messages between a program and its helper processes. `helper` lists them.

`pickle` keeps the GIL until it is done, except while it calls Python. So both directions go through Python
methods, which it calls once for each 64 KB.
"""

import math
import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import IO, Any

_CLASSES = (Decimal, date, datetime, time, timedelta, timezone)
_CLASS_BY_NAME = {(each.__module__, each.__name__): each for each in _CLASSES}


class TooLarge(Exception):
    """A message is larger than its limit."""


class Pickled:
    """A pickled value, ready to be sent. Raises `TooLarge` once it has more than `max_bytes`."""

    def __init__(self, value: Any, max_bytes: float = math.inf) -> None:
        self._pieces: list[bytes] = []
        self._room = max_bytes
        pickler = pickle.Pickler(self, pickle.HIGHEST_PROTOCOL)
        # A first pickle puts the classes in the memo. Naming one at each use would take twice as long.
        pickler.dump((*_CLASSES, UTC))
        pickler.fast = True  # an object that appears twice becomes two, and data has no cycles
        pickler.dump(value)

    def write(self, piece: bytes) -> None:
        self._room -= len(piece)
        if self._room < 0:
            raise TooLarge
        self._pieces.append(piece)

    def send(self, pipe: IO[bytes]) -> None:
        for piece in self._pieces:
            rest = memoryview(piece)
            while rest:
                rest = rest[pipe.write(rest) :]


def receive(pipe: IO[bytes], max_bytes: float) -> Any:
    """The next message from an unbuffered pipe. Raises `EOFError` or `TooLarge`."""
    unpickler = _DataUnpickler(_Reader(pipe, max_bytes))
    unpickler.load()  # the classes
    return unpickler.load()


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _CLASS_BY_NAME:
            raise pickle.UnpicklingError(f"{module}.{name} is not data")
        return _CLASS_BY_NAME[module, name]


class _Reader:
    def __init__(self, pipe: IO[bytes], max_bytes: float) -> None:
        self._pipe = pipe
        self._room = max_bytes

    def read(self, size: int) -> bytes:
        self._room -= size
        if self._room < 0:
            raise TooLarge
        pieces = []
        while size:
            if not (piece := self._pipe.read(min(size, 1 << 16))):
                raise EOFError
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def readline(self) -> bytes:
        raise pickle.UnpicklingError("this protocol has no lines")
