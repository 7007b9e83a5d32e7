"""The one way to make a round of stored records, whether they come from a state, a history or a file."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from byref.errors import CallError, UsageError
from byref.values.remote import local
from byref.workspace.approval import NOT_RESTORED, HeldArguments
from byref.workspace.call_each import ItemsRound
from byref.workspace.calls import CallRecord
from byref.workspace.history import adopt
from byref.workspace.items import WrittenItems
from byref.workspace.outcomes import INTERRUPTED, unknown_tool
from byref.workspace.pausing import PausingTool
from byref.workspace.preparing import marked_arguments, values_here
from byref.workspace.resolving import Sources
from byref.workspace.round import Delegate, Round
from byref.workspace.state import OpenRound


class _Live(NamedTuple):
    """What a fork takes from the original round and not from its records, by call id."""

    held: Mapping[str, HeldArguments]
    delegates: Mapping[str, Delegate]

    @classmethod
    def of(cls, original: Round | None) -> Self:
        if original is None:
            return cls({}, {})
        rounds = [original, *(each for each in original.delegates.values() if isinstance(each, Round))]
        return cls(original.held, {id_: work for each in rounds for id_, work in each.delegates.items()})


def reopen(round_: Round, stored: OpenRound, original: Round | None = None) -> None:
    """Fill a new round, so that it can go on without repeating an effect.

    For a fork, `original` is the round that the records are of.
    """
    calls, results, live = stored.calls, round_.results, _Live.of(original)
    _check(stored)
    round_.accept()
    for call in calls:
        if results is not None and call.finished and call.ref:
            adopt(results, call.ref, call.id, call.content, call.exact, call.status != "done")
        elif results is not None and call.ref:
            # A name that comes later must not be given to an earlier call.
            results.claim(call.ref, call.id)
            if call.ref in results:  # Its result was deleted from the history, so it runs again.
                del results[call.ref]
    for call in calls:
        round_.add(call, named=call.status == "waiting" and not call.problem)
        round_.room.shown += len(call.content)
    for call in calls:
        if call.status == "delegated" and (children := stored.children_of(call)):
            _reopen_items(round_, call, children, live)
        else:
            _reopen_call(round_, call, live)


def _check(stored: OpenRound) -> None:
    calls, children = stored.calls, stored.children
    if not calls or len({call.id for call in calls}) < len(calls):
        raise UsageError("An open round needs at least one call, and each call needs an id of its own.")
    texts = [call.changed_arguments for call in (*calls, *children.values()) if call.changed_arguments]
    texts += [child.arguments for child in children.values()]
    if any(child.id != id_ for id_, child in children.items()) or not all(map(_is_json_object, texts)):
        raise UsageError("The state is damaged: a call of its open round cannot be read.")


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _reopen_call(round_: Round, call: CallRecord, live: _Live) -> None:
    if call.status == "delegated" and call.inner_state is not None:
        if isinstance(tool := round_.tool_of(call), PausingTool):
            round_.delegates[call.id] = tool.work_for(round_, call, live.delegates.get(call.id))
        else:
            round_.fail(call, "unknown", "Its work had begun, and cannot go on since the tool is gone.")
        return
    if call.status in ("starting", "running", "delegated"):
        # Delegated work stores its state before its first effect, so without one it has had none.
        if not call.read_only and call.status != "delegated":
            round_.fail(call, "unknown", INTERRUPTED)
            return
        call.started_at = None
        round_.change(call, "approved" if call.stored_arguments else "waiting")
        tool = round_.tool_of(call)
        call.read_only = tool is None or tool.read_only
    if call.id in live.held:
        round_.held[call.id] = copy.copy(live.held[call.id])
    elif call.status in ("held", "approved"):
        _hold_again(round_, call)


def _reopen_items(round_: Round, call: CallRecord, children: Sequence[CallRecord], live: _Live) -> None:
    items = round_.delegates[call.id] = ItemsRound(round_, call)
    for child in children:
        items.add(child)
        if child.status == "starting":  # It may have run, so it must not be skipped with those that have not.
            items.change(child, "running")
    for child in children:
        if child.status == "delegated" and child.inner_state is None:
            items.change(child, "approved" if child.stored_arguments else "waiting")
        elif child.status == "delegated":
            _reopen_call(items, child, live)
    try:
        written = WrittenItems(round_, call)
        values = values_here(round_, call, written.references)
        again = written.items(values)
        if [item.text for item in again] != [child.arguments for child in children]:
            raise CallError("its items have changed")
    except CallError:
        items.abandon(NOT_RESTORED)
    else:
        call.read_only = written.tool.read_only
        items.watch_objects_in(values)
        for child, item in zip(children, again, strict=True):
            items.attach(child, item)
        for child in [child for child in children if child.finished]:
            items.take_note_of(child)
        for child in children:
            if child.status != "delegated":
                _reopen_call(items, child, live)
    items.conclude_if_finished()


def _hold_again(round_: Round, call: CallRecord) -> None:
    tool = round_.tool_of(call)
    if tool is None:
        round_.fail(call, "invalid", unknown_tool(call.name, round_.offered_names()))
        return
    source_values: dict[str, Any] = {}

    def resolve() -> dict[str, Any]:
        marked = marked_arguments(round_, call)
        if marked.references:
            source_values.update(marked.values or Sources(round_, call, marked.references).values())
        resolved = marked.filled({name: local(value) for name, value in source_values.items()})
        if resolved.iterators:
            raise CallError("an iterator serves only one call")
        return resolved.validate()[0]

    try:
        held = round_.held[call.id] = HeldArguments.restore(tool, call.stored_arguments, resolve)
    except CallError as error:
        round_.fail(call, "skipped", str(error))
    else:
        held.source_values, call.read_only = source_values, tool.read_only
