"""A chat's results: Python values under their names, within a bound on memory."""

import copy
import re
from collections.abc import Iterator, MutableMapping
from itertools import islice
from typing import Any, Self

from byref.errors import CallError, UsageError
from byref.values.remote import local

MAX_RESULT_BYTES = 2_000_000_000
NAMES_SHOWN = 20

FAILED = "its call failed"
DROPPED = "it was dropped from memory. Call the tool again"
NOT_STORED = "it could not be stored with the chat. Call the tool again"


def id_shape(call_id: str) -> str:
    """What a provider's call ids have in common: a prefix such as `call_`, or else their length."""
    prefix = re.match(r"[A-Za-z]+[_\-.:]", call_id)
    if prefix:
        return prefix[0]
    return f"{len(call_id)} letters" if re.fullmatch(r"(?=.*\d)[A-Za-z0-9]{6,}", call_id) else call_id


class Results(MutableMapping[str, Any]):
    """Maps names to values. Deleting one frees it, and references to it fail from then on."""

    def __init__(self, max_bytes: int | None = MAX_RESULT_BYTES, prefix: str = "r") -> None:
        self.max_bytes = max_bytes
        self.prefix = prefix
        self.next_number = 1
        self.names: dict[str, str] = {}  # of calls, by id
        self.call_ids: dict[str, str] = {}  # of calls, by name
        self.missing: dict[str, str] = {}  # why a name has no value
        self.id_shapes: set[str] = set()
        self.used_iterators: dict[int, Any] = {}  # held, since an id is unique only while its object lives
        self._values: dict[str, Any] = {}
        self._sizes: dict[str, int] = {}  # of the values that may be dropped, least recently used first
        self._total = 0
        self._numbered = re.compile(re.escape(prefix) + r"(\d{1,15})")

    def __getitem__(self, name: str) -> Any:
        return local(self._values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def peek(self, name: str) -> Any:
        """The value as it is held, which may be a `Remote`."""
        return self._values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.check_name(name)
        self._values[name] = value
        self.missing.pop(name, None)

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        self._total -= self._sizes.pop(name, 0)
        self.missing[name] = DROPPED

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def clear(self) -> None:
        for name in list(self._values):
            del self[name]

    def check_name(self, name: str) -> None:
        """Refuse a name that the caller cannot give to a value of their own."""
        if not isinstance(name, str) or not name.isidentifier() or self.number_of(name) is not None:
            raise UsageError(
                f"{name!r} cannot name a value. Use a word such as 'sales'; r1, r2, ... are for results."
            )
        if name in self.names:
            raise UsageError(f"{name!r} cannot name a value, since it is the id of a call.")

    def number_of(self, name: str) -> int | None:
        numbered = self._numbered.fullmatch(name)
        return int(numbered[1]) if numbered else None

    def name_at(self, offset: int = 0) -> str:
        """The name of the call that comes `offset` calls after the next."""
        return f"{self.prefix}{self.next_number + offset}"

    def claim(self, name: str, call_id: str) -> None:
        """Tie a name to its call for good."""
        self.names[call_id] = name
        self.call_ids[name] = call_id
        self.id_shapes.add(id_shape(call_id))
        self.next_number = max(self.next_number, (self.number_of(name) or 0) + 1)

    def keep(self, name: str, value: Any, size: int) -> None:
        self._values[name] = value
        self._total += size - self._sizes.pop(name, 0)
        self._sizes[name] = size
        self.missing.pop(name, None)

    def trim(self, spare: int) -> None:
        """Drop the least recently used results until the rest fit. Those of the last `spare` calls stay."""
        if self.max_bytes is None or self._total <= self.max_bytes:
            return
        spared = set(islice(reversed(self.call_ids), spare))
        for name in [name for name in self._sizes if name not in spared]:
            del self[name]
            if self._total <= self.max_bytes:
                break

    def knows(self, name: str) -> bool:
        return name in self._values or name in self.names or name in self.missing

    def use(self, name: str) -> Any:
        """The value for a reference. Raises `CallError` with what the model needs to know."""
        if name in self._sizes:
            self._sizes[name] = self._sizes.pop(name)
        if name in self._values:
            return self._values[name]
        if name in self.missing:
            raise CallError(f"Tool result '{name}' has no value: {self.missing[name]}.")
        raise CallError(f"Tool result '{name}' not found!")

    def latest_names(self) -> list[str]:
        return list(islice(reversed(self._values), NAMES_SHOWN))[::-1]

    def fork(self) -> Self:
        """A copy that shares the values, and so the knowledge of which iterators are used up."""
        other = copy.copy(self)
        for part in ("names", "call_ids", "missing", "id_shapes", "_values", "_sizes"):
            setattr(other, part, getattr(self, part).copy())
        return other
