"""Tells a streamed call that a gateway sent again from one that the model made twice.

Calls with different ids are always different calls. Where the ids do not decide, the indexes do, and then
the manner: a model writes a call piece by piece, while a gateway's copy comes in one piece.
"""

import json
from typing import Literal

from byref.models.wire.drafts import Draft
from byref.values.written_json import parse_json

UNCLEAR = (
    "No call of this reply ran: the server sent two calls under one id or index, and one may be a copy of "
    "the other. Make one call in each reply."
)

Verdict = Literal["new", "copy", "unclear"]


def find_copies(calls: list[Draft]) -> set[Draft]:
    """The calls that only repeat an earlier one. If that cannot be told, every call gets a problem."""
    if len({call.id for call in calls if call.id}) == len(calls):
        return set()
    copies = set()
    unclear = False
    earlier: dict[tuple[object, ...], Draft] = {}
    for call in calls:
        content = (call.name, _normalised(call.arguments()))
        marks = [mark for mark in (call.id or None, call.index) if mark is not None]
        alike = [*((mark, content) for mark in marks), (None, content)]
        nearby = [(mark,) for mark in marks]
        verdict: Verdict = "new"
        for judge, keys in ((_judge_alike, alike), (_judge_different, nearby)):
            other = next((earlier[key] for key in keys if key in earlier), None)
            if other and not (call.id and other.id and call.id != other.id):
                verdict = judge(other, call)
                break
        if other and verdict == "copy":
            other.fields = call.fields | other.fields  # the signature may come only with the copy
            copies.add(call)
        else:
            unclear |= verdict == "unclear"
            earlier |= dict.fromkeys([*alike, *nearby], call)
    if unclear:
        for call in calls:
            call.problem = call.problem or UNCLEAR
    return copies


def _judge_alike(first: Draft, second: Draft) -> Verdict:
    """Judge two calls with the same name and arguments."""
    same_id = bool(first.id) and first.id == second.id
    moved = _has_moved(first, second)
    same_signature = bool(first.fields) and first.fields == second.fields
    if (same_id or same_signature) and not moved:
        return "copy"
    if sum(map(bool, second.pieces)) > 1 or (moved and not same_id):
        return "new"
    is_summary = len(second.pieces) < len(first.pieces)
    if not same_id and second.index is None:
        return "unclear" if is_summary else "new"
    return "copy" if is_summary or (first.id and not second.id) else "unclear"


def _judge_different(first: Draft, second: Draft) -> Verdict:
    """Judge two calls that share an id or an index. One may be an early state of the other."""
    if not (first.name.startswith(second.name) or second.name.startswith(first.name)):
        return "new"
    moved = _has_moved(first, second)
    adds_nothing = second.has_no_arguments() if second.id else not any(second.pieces)
    if first.name == second.name and adds_nothing and not moved:
        return "copy"
    if second.id:
        return "unclear" if not moved or first.has_no_arguments() or adds_nothing else "new"
    return "unclear" if first.has_no_arguments() else "new"


def _has_moved(first: Draft, second: Draft) -> bool:
    return first.index is not None and second.index is not None and first.index != second.index


def _normalised(arguments: str) -> str:
    """A gateway that parses arguments and writes them again may change their blanks and their order."""
    try:
        return json.dumps(parse_json(arguments.strip() or "{}"), sort_keys=True)
    except ValueError:
        return arguments
