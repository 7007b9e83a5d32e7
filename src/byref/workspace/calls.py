"""A call as one plain record, and the table of the states that it goes through.

    waiting ──► starting ──► running ──► done, error, timeout, denied, unknown
      │  │         ▲
      │  └► held ⇄ approved
      ├► delegated ──► the outcome of its child calls
      └► invalid, error, skipped

`move` is the only function that changes a status, so nothing else can make an effect run twice.
"""

import os
from collections.abc import Container, Iterable, Mapping
from typing import Any, Literal, Self, get_args

from msgspec import Struct, structs

from byref.events import Failure, Source
from byref.messages import EXTRA, Content, Exact, Message, ToolCall
from byref.refs.labels import after_unnamed_calls, labelled, unlabelled
from byref.values.excerpts import excerpt
from byref.values.jsonform import NoJsonForm, to_json
from byref.values.sizes import text_size

VALUE_SHOWN = 2_000  # characters of one argument in a record, if no model wrote it

Status = Literal["waiting", "held", "approved", "starting", "running", "delegated", "done", Failure]

# A status that is not a key here is final.
NEXT_STATUSES: dict[Status, tuple[Status, ...]] = {
    "waiting": ("held", "starting", "delegated", "invalid", "error", "skipped"),
    "held": ("approved", "denied", "invalid", "skipped"),
    # It is held again if an object that it shows has changed.
    "approved": ("starting", "delegated", "held", "invalid", "skipped"),
    # From here on, a saved state says that the call may have run. Restoring such a state makes an effect
    # "unknown", and takes a read-only call back to where it was.
    "starting": ("running", "skipped", "unknown", "waiting", "approved"),
    "running": ("done", "error", "timeout", "denied", "unknown", "waiting", "approved"),
    # It has no effect of its own. Its child calls have records of their own, so it can pause and be restored.
    "delegated": (
        "waiting",
        "approved",
        "done",
        "invalid",
        "error",
        "timeout",
        "denied",
        "skipped",
        "unknown",
    ),
}
NOT_BEGUN: tuple[Status, ...] = ("waiting", "held", "approved", "starting")
FAILURES: tuple[Failure, ...] = get_args(Failure)


class StoredArguments(Struct, omit_defaults=True):
    """The arguments of a held call in their storage forms, before and after validation."""

    given: Any
    validated: Any
    shared: list[str] = []  # These parameters hold objects, so they are taken from the results again.
    changed: bool = False  # One of those objects has changed since a person was shown it.
    # An item's large arguments are taken from its `call_each` again too. They have to have these digests.
    digests: dict[str, str] = {}


class CallRecord(Struct, omit_defaults=True):
    """All that is known of one call, apart from Python values. It is stored as it is."""

    id: str
    name: str
    arguments: str = "{}"  # as the model wrote them
    problem: str | None = None  # why the reply rules the call out
    ref: str | None = None  # The result's name. None with references off, and in a reply that was cut off.
    status: Status = "waiting"
    read_only: bool = False
    stored_arguments: StoredArguments | None = None  # while it is held or approved, if they can be stored
    changed_arguments: str | None = None  # a JSON object of those that its approver has changed
    inner_state: dict[str, Any] | None = None  # that of a sub-agent, while the call is delegated to it
    sources: tuple[Source, ...] = ()
    started_at: float | None = None
    content: Content = ""  # what the model is shown, less the label
    exact: Exact | None = None
    incomplete: bool = (
        False  # It is, or is made from, the result of a `call_each` with items that are not done.
    )
    clock: float | None = None  # the time that `compute` gives its code, which also seeds its random numbers
    digest: str | None = None  # of a value that `content` does not give exactly, if the chat is kept anywhere

    @classmethod
    def from_messages(cls, call: ToolCall, result: Message | None) -> Self:
        """The record of a call in a history, which may lack its result."""
        record = cls(call.id, call.name, call.arguments, call.problem)
        if result is not None:
            facts = result.get(EXTRA, {})
            failure: Failure = facts["failure"] if facts.get("failure") in FAILURES else "error"
            record.status = failure if facts.get("error") else "done"
            record.ref, record.content, record.exact = facts.get("ref"), unlabelled(result), facts.get("form")
            record.incomplete, record.clock = facts.get("incomplete") is True, facts.get("clock")
            record.digest = facts.get("digest")
        return record

    @property
    def finished(self) -> bool:
        return self.status not in NEXT_STATUSES

    @property
    def failure(self) -> Failure | None:
        return self.status if self.status in FAILURES else None

    def as_written(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.arguments, self.problem)

    def to_message(self, next_name: str | None = None) -> Message:
        """The result as a tool message. `next_name` is given for the last result of a round."""
        content = self.content
        facts: dict[str, Any] = {"tool": self.name}
        if self.status != "done":
            facts["error"] = True
            facts["failure"] = self.status
        if self.incomplete:
            facts["incomplete"] = True
        if self.clock is not None:
            facts["clock"] = self.clock
        if self.digest is not None:
            facts["digest"] = self.digest
        if self.ref:
            content = labelled(content, self.ref, self.id, self.exact, next_name)
            facts["ref"] = self.ref
            if self.exact:
                facts["form"] = self.exact
        elif next_name and isinstance(content, str):
            content = after_unnamed_calls(content, next_name)
        return {"role": "tool", "tool_call_id": self.id, "content": content, EXTRA: facts}


def move(call: CallRecord, status: Status) -> None:
    """Give the call its next status."""
    if status not in NEXT_STATUSES.get(call.status, ()):
        raise RuntimeError(
            f"Call {call.id} cannot go from {call.status} to {status}. This is a bug in byref."
        )
    call.status = status


def with_own_ids(calls: Iterable[ToolCall], taken: Container[str] = ()) -> list[ToolCall]:
    """The calls, each with an id that no other call has."""
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in by_id or call.id in taken:
            call = structs.replace(call, id=f"call_{os.urandom(8).hex()}")
        by_id[call.id] = call
    return list(by_id.values())


def as_text(arguments: Mapping[str, Any], *, whole: bool = False) -> str:
    """Arguments that no model wrote as a JSON object. Unless `whole`, a long value has only its start."""

    def text(value: Any) -> str:
        try:
            if whole or text_size(value, VALUE_SHOWN) <= VALUE_SHOWN:
                return to_json(value)
        except NoJsonForm:
            pass
        return to_json(f"{value[:VALUE_SHOWN]}…" if isinstance(value, str) else excerpt(value, VALUE_SHOWN))

    return "{" + ", ".join(f"{to_json(key)}: {text(value)}" for key, value in arguments.items()) + "}"
