"""Holds the calls that need approval, and asks the `approve` function about them."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from byref import bridge
from byref.errors import Abort
from byref.tools.predicates import ApprovalPredicate
from byref.tools.signature import CallContext
from byref.tools.tool import Tool
from byref.values.sizes import is_large
from byref.workspace import deciding, outcomes
from byref.workspace.approval import HeldArguments
from byref.workspace.calls import CallRecord
from byref.workspace.hooks import Call
from byref.workspace.nesting import Approver
from byref.workspace.preparing import ReadyArguments
from byref.workspace.round import Round

MAX_QUESTIONS = 3  # to an `approve` function, about a call whose objects keep changing


async def hold_if_needed(
    round_: Round, call: CallRecord, tool: Tool, ready: ReadyArguments, run_plain: bridge.ThreadRunner
) -> bool:
    """False if the tool's predicate lets the call run unasked."""
    large = is_large(ready.given)
    held = await bridge.in_worker_if(large, partial(HeldArguments, tool, ready.given, ready.validated))
    held.source_values = ready.source_values
    if round_.parent is not None:
        held.leave_large_ones_unstored()
    if isinstance(tool.approve, ApprovalPredicate):
        # A default can need approval too.
        arguments = tool.signature.defaults | await bridge.in_worker_if(large, held.copy)
        predicate = partial(tool.approve, arguments, CallContext(call.id, round_.config.deps))
        try:
            if not await bridge.call(predicate, None if tool.approve.is_async else run_plain):
                return False
        except Abort:
            raise
        except Exception as error:
            outcomes.log_failure(f"The approval predicate of {tool.name} failed, so the call is held", error)
    await bridge.in_worker_if(large, held.mark_as_seen)
    stored = await bridge.in_worker_if(large, held.store)
    if not call.finished:
        call.stored_arguments = stored
        round_.hold(call, held)
    return True


async def ask(round_: Round, call: CallRecord, approver: Approver, run_plain: bridge.ThreadRunner) -> None:
    for _ in range(MAX_QUESTIONS):
        decision: Any = True
        for function in approver.functions:  # Each has to allow it, and sees what the others have changed.
            shown = round_.for_hooks(call, round_.held[call.id].copy())
            decision = await approver.ask(function, shown, run_plain)
            if isinstance(decision, Call) and not call.finished:
                deciding.change_arguments(round_, call, decision)
                decision = True
            if decision is not True or call.finished:
                break
        deciding.decide(round_, {call.id: decision})
        if call.status == "approved":
            await hold_again_if_changed(round_, [call])
        if call.status != "held":
            return
    round_.fail(call, "skipped", "Not run: its arguments kept changing while it waited for approval.")


async def hold_again_if_changed(round_: Round, calls: Iterable[CallRecord]) -> None:
    for call in list(calls):
        if await _has_changed(round_, call):
            round_.ask_again(call)


async def note_changes_before_the_pause(round_: Round) -> None:
    """If the round's own calls changed an object, approvals stand, but open questions show it."""
    for call in round_.calls:
        if await _has_changed(round_, call) and call.status == "held":
            round_.ask_again(call)


async def _has_changed(round_: Round, call: CallRecord) -> bool:
    """Whether an object among a held call's arguments has changed since this was last asked."""
    held = round_.held.get(call.id)
    if held is None or not held.holds_objects:
        return False
    return await bridge.in_worker_if(is_large(held.given), held.mark_as_seen) and not call.finished
