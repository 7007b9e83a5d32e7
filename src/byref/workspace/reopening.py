"""The one way to make a round of stored records, whether they come from a state, a history or a file."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from byref.errors import CallError, UsageError
from byref.values.remote import local
from byref.workspace.approval import HeldArguments
from byref.workspace.calls import CallRecord
from byref.workspace.history import adopt
from byref.workspace.outcomes import INTERRUPTED, unknown_tool
from byref.workspace.resolving import WrittenArguments
from byref.workspace.round import Round


def reopen(
    round_: Round, calls: Sequence[CallRecord], held: Mapping[str, HeldArguments] | None = None
) -> None:
    """Fill a new round, so that it can go on without repeating an effect.

    `held` has the arguments of held calls by id, if they are still in this process.
    """
    if not calls or len({call.id for call in calls}) < len(calls):
        raise UsageError("An open round needs at least one call, and each call needs an id of its own.")
    results = round_.results
    round_.accept()
    for call in calls:
        if results is not None and call.finished and call.ref:
            adopt(results, call.ref, call.id, call.content, call.exact, call.status != "done")
        elif (
            results is not None and call.ref
        ):  # A name that comes later must not be given to an earlier call.
            results.claim(call.ref, call.id)
            if call.ref in results:  # Its result was deleted from the history, so it runs again.
                del results[call.ref]
    for call in calls:
        round_.add(call, named=call.status == "waiting" and not call.problem)
    for call in calls:
        if call.status in ("starting", "running"):
            if not call.read_only:
                round_.fail(call, "unknown", INTERRUPTED)
                continue
            call.started_at = None
            round_.change(call, "approved" if call.stored_arguments else "waiting")
            tool = round_.tool_of(call)
            call.read_only = tool is None or tool.read_only
        if held and call.id in held:
            round_.held[call.id] = copy.copy(held[call.id])
        elif call.status in ("held", "approved"):
            _hold_again(round_, call)


def _hold_again(round_: Round, call: CallRecord) -> None:
    tool = round_.tool_of(call)
    if tool is None:
        round_.fail(call, "invalid", unknown_tool(call.name, list(round_.config.tools)))
        return
    source_values: dict[str, Any] = {}

    def resolve() -> dict[str, Any]:
        written = WrittenArguments(round_, call)
        source_values.update(written.values())
        resolved = written.filled({name: local(value) for name, value in source_values.items()})
        if resolved.iterators:
            raise CallError("an iterator serves only one call")
        return resolved.validate()[0]

    try:
        held = round_.held[call.id] = HeldArguments.restore(tool, call.stored_arguments, resolve)
    except CallError as error:
        round_.fail(call, "skipped", str(error))
    else:
        held.source_values, call.read_only = source_values, tool.read_only
