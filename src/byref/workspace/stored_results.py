"""Results as they are stored. A value is encoded once, and again only if it may have changed."""

import contextlib
from collections.abc import MutableMapping
from typing import Any

from msgspec import Struct

from byref import bridge
from byref.messages import Content, Exact
from byref.refs.results import NOT_STORED, Entry, Results
from byref.tools.rendering import show
from byref.values.copies import shared_parts
from byref.values.jsonform import NoJsonForm
from byref.values.rows import as_rows, is_in_rows
from byref.values.sizes import estimate, is_large
from byref.values.storage import NotStorable, restore, store
from byref.workspace.outcomes import log
from byref.workspace.state import ResultsState, escaped

Blobs = MutableMapping[str, bytes]


class LeftOut(Struct, frozen=True):
    """A value that is not stored. `cause` is None if it need not be, since a message shows it."""

    cause: str | None


def as_stored(entry: Entry, blobs: Blobs | None) -> Any:
    """The JSON that stands for a value in a state, or a `LeftOut`."""
    if entry.shown is not None and _is_still_shown(entry.value, *entry.shown):
        return LeftOut(None)
    try:
        return store(entry.value, blobs)
    except NotStorable as error:
        log.info("A %s is left out of the state: %s", type(entry.value).__name__, error)
        return LeftOut(NOT_STORED)


def _is_still_shown(value: Any, content: Content, exact: Exact) -> bool:
    if exact == "json" and is_in_rows(content):
        with contextlib.suppress(NoJsonForm):
            return as_rows(value) == content
    now = show(value, len(content) + 1)
    return (now.content, now.exact) == (content, exact)


def may_change(entry: Entry) -> bool:
    if entry.may_change is None:
        entry.may_change = bool(shared_parts(entry.value))
    return entry.may_change


class StoredResults:
    """Follows the results of one workspace. `values` and `missing` are ready to go into a state."""

    def __init__(self, results: Results, blobs: Blobs | None, *, follow: bool) -> None:
        self._results = results
        self._blobs = blobs
        self._changes = results.watch() if follow else {}
        self._changes |= dict.fromkeys([*results.missing, *results.entries], True)
        self._names_by_object: dict[int, dict[str, None]] = {}  # of the values that may change
        self._changeable: set[str] = set()
        self._object_of: dict[str, int] = {}
        self._aliased: dict[int, dict[str, None]] = {}  # those of them that have several names
        self.values: dict[str, Any] = {}
        self.missing: dict[str, str] = {}

    def same_objects(self) -> list[list[str]]:
        return [list(names) for names in self._aliased.values() if len(names) > 1]

    def update(self) -> None:
        """Encode what has changed, and every object that the program could have changed unseen."""
        for name in self._changeable:
            self._changes.setdefault(name, False)
        work = self._take_changes()
        self._apply(self._encode(work))

    async def update_off_the_loop(self, run_plain: bridge.ThreadRunner) -> None:
        """Encode what has changed. Large values, and any that may go to `blobs`, are taken to a thread."""
        while self._changes:
            work = self._take_changes()
            try:
                if work and (
                    self._blobs is not None or any(is_large(entry.value) for entry in work.values())
                ):
                    self._apply(await run_plain(lambda: self._encode(work)))  # noqa: B023
                else:
                    self._apply(self._encode(work))
            except BaseException:
                self._changes |= dict.fromkeys(work, True)
                raise

    def _take_changes(self) -> dict[str, Entry]:
        work = {}
        for name, certain in self._changes.items():
            entry = self._results.entries.get(name)
            if entry is None:
                self._set(name, LeftOut(self._results.missing.get(name)), None)
            elif certain or entry.may_change is not False:
                work[name] = entry
        self._changes.clear()
        return work

    def _encode(self, work: dict[str, Entry]) -> list[tuple[str, Entry, Any]]:
        encoded = []
        for name, entry in work.items():
            stored = as_stored(entry, self._blobs)
            may_change(entry)
            encoded.append((name, entry, stored if isinstance(stored, LeftOut) else escaped(stored)))
        return encoded

    def _apply(self, encoded: list[tuple[str, Entry, Any]]) -> None:
        for name, entry, stored in encoded:
            self._set(name, stored, id(entry.value) if entry.may_change else None)

    def _set(self, name: str, stored: Any, identity: int | None) -> None:
        (self._changeable.discard if identity is None else self._changeable.add)(name)
        if (former := self._object_of.pop(name, None)) is not None:
            del self._names_by_object[former][name]
        names = {name: None}
        if identity is not None and not isinstance(stored, LeftOut):
            self._object_of[name] = identity
            names = self._names_by_object.setdefault(identity, {})
            names[name] = None
            if len(names) > 1:
                self._aliased[identity] = names
        for each in names:
            self.values.pop(each, None)
            self.missing.pop(each, None)
            if not isinstance(stored, LeftOut):
                self.values[each] = stored
            elif stored.cause is not None:
                self.missing[each] = escaped(stored.cause)


def restore_results(state: ResultsState, results: Results, blobs: Blobs | None) -> dict[str, Any]:
    """Fill new results from a state. Returns what this process cannot read, to store that again."""
    for call_id, name in state.names.items():
        results.claim(name, call_id)
    results.next_number = max(results.next_number, state.next_number)
    results.missing.update(state.missing)
    group_of = {name: position for position, names in enumerate(state.same_objects) for name in names}
    objects: dict[int | str, Any] = {}
    unreadable = {}
    for name, stored in state.results.items():
        if (key := group_of.get(name, name)) not in objects:
            try:
                objects[key] = restore(stored, blobs)
            except NotStorable as error:
                results.missing[name] = f"it could not be restored ({error})"
                unreadable[name] = stored
                continue
        is_callers_own = results.number_of(name) is None
        results.keep(name, Entry(objects[key]), None if is_callers_own else estimate(objects[key])[0])
    return unreadable
