"""Python values under their names, within a bound on memory."""

import copy
import re
from collections.abc import Collection, Iterator, Mapping, MutableMapping
from itertools import islice
from typing import Any, Self

from msgspec import Struct, structs

from byref.errors import CallError, UsageError
from byref.messages import Content, Exact
from byref.values.freeing import MANY_BYTES, FreedInSlices
from byref.values.jsonform import SCALARS
from byref.values.remote import local

MAX_RESULT_BYTES = 2_000_000_000
NAMES_SHOWN = 20

# Why a name has no value.
FAILED = "its call failed"
DROPPED = "it was dropped from memory"
NOT_STORED = "it could not be stored with the chat"
AMBIGUOUS = "the history gives this name to two calls"
GAVE_NONE = "its code gave None"
LEFT_HISTORY = "its call is no longer part of this conversation"

_ID_PREFIX = re.compile(r"[A-Za-z]+[_\-.:]")


def id_shape(call_id: str) -> str:
    """What a provider's call ids have in common: a prefix such as `call_`, or else their length."""
    if prefix := _ID_PREFIX.match(call_id):
        return prefix[0]
    return f"{len(call_id)} letters" if re.fullmatch(r"(?=.*\d)[A-Za-z0-9]{6,}", call_id) else call_id


class Entry(Struct):
    """One kept value."""

    value: Any
    shown: tuple[Content, Exact] | None = None  # The content of a message that shows the whole value.
    may_change: bool | None = None  # Whether code of the user's can reach into it. None until someone asks.
    freeing: FreedInSlices | None = None


class Results(MutableMapping[str, Any]):
    """Maps names to Python values. Deleting one frees it, and references to it fail from then on."""

    def __init__(self, max_bytes: int | None = MAX_RESULT_BYTES, prefix: str = "r") -> None:
        self.max_bytes = max_bytes
        self.prefix = prefix
        self.next_number = 1
        self.entries: dict[str, Entry] = {}
        self.names: dict[str, str] = {}  # by call id
        self.call_ids: dict[str, str] = {}  # by name
        self.missing: dict[str, str] = {}  # why a name has no value
        self.left_history: set[str] = set()  # The model cannot refer to these, though the caller can.
        self.id_shapes: set[str] = set()
        self.used_iterators: dict[int, Any] = {}  # They are held, as an id is unique only among live objects.
        self._sizes: dict[str, int] = {}  # of the values that may be dropped, least recently used first
        self._total = 0
        self._watchers: list[dict[str, bool]] = []

    def __getitem__(self, name: str) -> Any:
        entry = self.entries[name]
        if type(entry.value) is not str and type(entry.value) not in SCALARS:
            entry.may_change = True
            self.report_change(name, certain=False)
        return local(entry.value)

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __setitem__(self, name: str, value: Any) -> None:
        self.check_name(name)
        self.keep(name, Entry(value, may_change=True), None)

    def __delitem__(self, name: str) -> None:
        if name not in self.entries:
            raise KeyError(name)
        self.forget(name, DROPPED)

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return repr({name: entry.value for name, entry in self.entries.items()})

    def clear(self) -> None:
        for name in list(self.entries):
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
        return number_of(name, self.prefix)

    def name_at(self, offset: int = 0) -> str:
        """The name of the call that comes `offset` calls after the next."""
        return f"{self.prefix}{self.next_number + offset}"

    def claim(self, name: str, call_id: str) -> None:
        """Tie a name to its call for good."""
        self.names[call_id] = name
        self.call_ids[name] = call_id
        self.id_shapes.add(id_shape(call_id))
        self.next_number = max(self.next_number, (self.number_of(name) or 0) + 1)

    def keep(self, name: str, entry: Entry, size: int | None) -> None:
        """`size` is in bytes, or None for a value of the caller's, which is never dropped."""
        self.entries[name] = entry
        self.missing.pop(name, None)
        if size is not None:
            self._total += size - self._sizes.pop(name, 0)
            self._sizes[name] = size
            if size > MANY_BYTES:
                entry.freeing = FreedInSlices(entry.value)
        self.report_change(name)

    def forget(self, name: str, cause: str) -> None:
        """From now on the name has no value, and a reference to it fails with `cause`."""
        self.entries.pop(name, None)
        self._total -= self._sizes.pop(name, 0)
        self.missing[name] = cause
        self.report_change(name)

    def remove(self, name: str) -> None:
        """Leave no trace of a value that was kept only for a while."""
        self.forget(name, DROPPED)
        del self.missing[name]

    @property
    def size(self) -> int:
        """About the bytes of the values that may be dropped."""
        return self._total

    def renumber(self, next_number: int) -> set[str]:
        """Go on from this number as if no later call had been made. Returns the names that are free again."""
        later = {name for name in self.call_ids if (self.number_of(name) or 0) >= next_number}
        for name in later:
            self.remove(name)
            self.names.pop(self.call_ids.pop(name), None)
        self.left_history -= later
        self.next_number = next_number
        return later

    def trim(self, spare: Collection[str]) -> None:
        """Drop the least recently used results, other than those in `spare`, until the rest fit."""
        if self.max_bytes is None or self._total <= self.max_bytes:
            return
        for name in [name for name in self._sizes if name not in spare]:
            del self[name]
            if self._total <= self.max_bytes:
                break

    def watch(self) -> dict[str, bool]:
        """A dict that gains each name whose value changes (True), or was handed out and so might (False)."""
        self._watchers.append({})
        return self._watchers[-1]

    def report_change(self, name: str, *, certain: bool = True) -> None:
        for changes in self._watchers:
            changes[name] = certain or changes.get(name, False)

    def knows(self, name: str) -> bool:
        return name in self.entries or name in self.names or name in self.missing

    def use(self, name: str) -> Any:
        """The value for a reference. Raises `CallError` with what the model needs to know."""
        if name in self.entries and name not in self.left_history:
            if name in self._sizes:
                self._sizes[name] = self._sizes.pop(name)
            return self.entries[name].value
        cause = LEFT_HISTORY if name in self.left_history else self.missing.get(name)
        if cause is None:
            raise CallError(f"Tool result '{name}' not found!")
        raise no_value(name, cause, from_a_tool=self.number_of(name) is not None)

    def latest_names(self) -> list[str]:
        usable = (name for name in reversed(self.entries) if name not in self.left_history)
        return list(islice(usable, NAMES_SHOWN))[::-1]

    def fork(self) -> Self:
        """A copy that shares the values, and so the knowledge of which iterators are used up."""
        other = copy.copy(self)
        for part in ("names", "call_ids", "missing", "left_history", "id_shapes", "_sizes"):
            setattr(other, part, getattr(self, part).copy())
        other.entries = {name: structs.replace(entry) for name, entry in self.entries.items()}
        other._watchers = []
        return other


class UsableResults(Mapping[str, Any]):
    """A read-only view of the values that the model can refer to."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def __getitem__(self, name: str) -> Any:
        if name in self._results.left_history:
            raise KeyError(name)
        return local(self._results.entries[name].value)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._results.entries if name not in self._results.left_history)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def no_value(name: str, cause: str, *, from_a_tool: bool = True) -> CallError:
    """The error for a reference to a name that has no value, with advice that the model can follow."""
    if cause == FAILED:
        advice = ""
    elif cause == GAVE_NONE:
        advice = " End the code with an expression."
    elif not from_a_tool:
        advice = " No tool made it, so tell the user that it has to be given again."
    elif cause == LEFT_HISTORY:
        advice = " Use a name that you can see, or call the tool again."
    else:
        advice = " Call the tool again."
    return CallError(f"Tool result '{name}' has no value: {cause}.{advice}")


def number_of(name: str, prefix: str = "r") -> int | None:
    """The 3 of "r3", or None for a name that is not a result's."""
    digits = name[len(prefix) :]
    return int(digits) if name.startswith(prefix) and digits.isdecimal() and len(digits) < 16 else None
