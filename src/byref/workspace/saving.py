"""Writes a workspace's results and open round as the fields of a state."""

from typing import Any

import msgspec
from msgspec import structs

from byref import bridge
from byref.refs.results import Results
from byref.workspace.calls import CallRecord
from byref.workspace.round import Round
from byref.workspace.state import VERSION, OpenRound, escaped, escaped_call
from byref.workspace.stored_results import Blobs, StoredResults


class StateWriter:
    """Remembers what it has encoded, so that a checkpoint pays only for what changed since the last."""

    def __init__(self, results: Results, blobs: Blobs | None, *, follow: bool = True) -> None:
        self._results = results
        self._stored = StoredResults(results, blobs, follow=follow)
        self._round: Round | None = None
        self._calls: list[Any] = []  # the encoded records of that round
        self._children: dict[str, Any] = {}  # and of its child calls
        self._changes_seen = 0

    def fresh(self, round_: Round | None) -> dict[str, Any]:
        """Fields that share nothing with the workspace, or with any other state."""
        self._stored.update()
        return dict(msgspec.to_builtins(self._fields(round_ and _encoded(stored_round(round_)))))

    async def catch_up(self, run_plain: bridge.ThreadRunner) -> None:
        await self._stored.update_off_the_loop(run_plain)

    def shared(self, round_: Round | None) -> dict[str, Any]:
        """Fields as of the last `catch_up`. Their unchanged parts are shared with earlier states."""
        if round_ is None:
            return self._fields(None)
        if round_ is self._round:
            for call in round_.changes[self._changes_seen :]:
                if call.id in round_.positions:
                    self._calls[round_.positions[call.id]] = escaped_call(call)
                else:
                    self._children[escaped(call.id)] = escaped_call(call)
        else:
            whole = _encoded(OpenRound(round_.calls, [], {child.id: child for child in _children(round_)}))
            self._round, self._calls, self._children = round_, whole["calls"], whole["children"]
        if not round_.delegates:
            self._children = {}
        self._changes_seen = len(round_.changes)
        return self._fields(
            {
                "calls": self._calls.copy(),
                "withheld": sorted(round_.withheld),
                "children": self._children.copy(),
            }
        )

    def _fields(self, round_: Any) -> dict[str, Any]:
        return {
            "version": VERSION,
            "next_number": self._results.next_number,
            "results": self._stored.values.copy(),
            "same_objects": self._stored.same_objects(),
            "missing": self._stored.missing.copy(),
            "round": round_,
        }


def stored_round(round_: Round) -> OpenRound:
    """A copy of the round's records, which says if an object has changed since its call was held."""
    children = {child.id: _checked(round_, child) for child in _children(round_)}
    return OpenRound([_checked(round_, call) for call in round_.calls], sorted(round_.withheld), children)


def _encoded(stored: OpenRound) -> dict[str, Any]:
    children = {escaped(id_): escaped_call(child) for id_, child in stored.children.items()}
    return {"calls": [*map(escaped_call, stored.calls)], "withheld": stored.withheld, "children": children}


def _children(round_: Round) -> list[CallRecord]:
    return [child for delegate in round_.delegates.values() for child in delegate.child_records()]


def _checked(round_: Round, call: CallRecord) -> CallRecord:
    held, stored = round_.held.get(call.id), call.stored_arguments
    if held and held.holds_objects and stored and round_.results is not None:
        entries = round_.results.entries
        replaced = any(
            name in entries and entries[name].value is not was for name, was in held.source_values.items()
        )
        stored = structs.replace(stored, changed=replaced or held.has_changed())
    return structs.replace(call, stored_arguments=stored)
