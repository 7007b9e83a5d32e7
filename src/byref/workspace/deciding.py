"""Checks the decisions on a round's held calls, and carries them out."""

import json
from collections.abc import Mapping
from typing import Any

from byref.errors import CallError, UsageError
from byref.tools.rendering import cut
from byref.workspace.approval import HeldArguments
from byref.workspace.calls import CallRecord, as_text
from byref.workspace.hooks import Call, Deny
from byref.workspace.round import Decisions, Delegate, Round


def check_decisions(round_: Round, decisions: Decisions) -> None:
    """Raise `UsageError` unless each decision is on a pending call."""
    if not isinstance(decisions, Mapping):
        raise UsageError("resume takes a dict by call id, such as {chat.pending[0].id: True}.")
    pending = round_.pending_ids()
    # A call can fail while its state is restored. Whoever decides on it has not heard of that yet.
    known = {*pending, *round_.unreported_endings()}
    for call_id, decision in decisions.items():
        if call_id not in known:
            listed = cut(", ".join(pending), 500) or "none"
            raise UsageError(f"No call with the id {call_id!r} is pending. Pending are: {listed}.")
        if not isinstance(decision, bool | Deny | Call):
            kinds = "True, False, Deny(reason) or call.replace(arguments=...)"
            raise UsageError(f"The decision on {call_id} must be {kinds}.")
        if isinstance(decision, Call) and call_id in round_.positions and call_id in round_.held:
            _changed(round_, round_.calls[round_.positions[call_id]], decision)
    for delegate, own in _by_delegate(round_, decisions):
        waiting = set(delegate.pending_ids())
        delegate.check_decisions({call_id: own[call_id] for call_id in own.keys() & waiting})


def decide(round_: Round, decisions: Mapping[str, Any]) -> None:
    """Allow or deny calls by id. A decision on a child call goes to whoever made that call."""
    for call_id, decision in decisions.items():
        if call_id in round_.positions and not (call := round_.calls[round_.positions[call_id]]).finished:
            _decide_on(round_, call, decision)
    for delegate, own in _by_delegate(round_, decisions):
        delegate.decide(own)


def _by_delegate(round_: Round, decisions: Mapping[str, Any]) -> list[tuple[Delegate, dict[str, Any]]]:
    groups = (
        (delegate, {key: value for key, value in decisions.items() if key.startswith(f"{parent_id}/")})
        for parent_id, delegate in round_.delegates.items()
    )
    return [(delegate, own) for delegate, own in groups if own]


def _changed(round_: Round, call: CallRecord, changed: Call) -> tuple[HeldArguments, dict[str, Any]]:
    if changed.name != call.name:
        raise UsageError(f"An approver can change the arguments of {call.name}, but not the tool.")
    try:
        return round_.held[call.id].changed_to(round_.config.tools[call.name], changed.arguments)
    except CallError as error:
        raise UsageError(f"The changed call to {call.name} cannot run. {error}") from None


def change_arguments(round_: Round, call: CallRecord, changed: Call) -> None:
    """Give a held call the arguments of `changed`. Raises `UsageError` if they are not valid."""
    held, changes = _changed(round_, call, changed)
    if changes:
        round_.held[call.id], call.stored_arguments = held, held.store()
        call.changed_arguments = as_text(json.loads(call.changed_arguments or "{}") | changes, whole=True)


def _decide_on(round_: Round, call: CallRecord, decision: Any) -> None:
    if isinstance(decision, Call) and call.status == "held":
        change_arguments(round_, call, decision)
        decision = True
    if decision is True:  # Nothing else allows a call, since the answer "no" is true as well.
        round_.change(call, "approved")
    else:
        reason = f" Reason: {decision.reason}" if isinstance(decision, Deny) and decision.reason else ""
        round_.fail(call, "denied", f"The call was denied, and did not run.{reason}")
