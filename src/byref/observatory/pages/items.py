"""The entries of a run's story: messages, steps and calls, as the pages show them. No I/O."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import msgspec

from byref.observatory.pages import links
from byref.observatory.pages.formats import clip, duration
from byref.observatory.pages.messages import ContentPart, RecordedMessage
from byref.observatory.pages.values import gist
from byref.record import wire
from byref.record.store.results import RunSummary

FAILURES = {
    "invalid": "invalid call",
    "error": "raised",
    "timeout": "timed out",
    "denied": "denied",
    "skipped": "not run",
    "unknown": "outcome unknown",
    "held": "held for approval",
}
_STATES = {"ok": "done", "error": "failed", "partial": "partial", "running": "running"}


class Count(NamedTuple):
    text: str  # such as "998 done"
    state: str


class _CodeArguments(msgspec.Struct, forbid_unknown_fields=True):
    code: str


@dataclass(eq=False)
class MessageItem:
    kind: ClassVar[str] = "message"
    state: ClassVar[str] = "ok"
    said: RecordedMessage

    @property
    def anchor(self) -> str:
        return links.anchor("message", *self.said.place)

    def texts(self) -> list[str]:
        """What the page shows of it, for a search."""
        return [self.said.role, self.said.answers, self.said.text]


@dataclass(eq=False)
class TimedItem:
    """A step or a call."""

    kind: ClassVar[str]
    record: wire.Record
    alive: bool = False  # whether the run goes on
    seen: float = 0  # the time now if it does, else its last sign of life

    @property
    def id(self) -> str:
        return wire.key(self.record)[2]

    @property
    def run_id(self) -> str:
        return wire.key(self.record)[1]

    @cached_property
    def anchor(self) -> str:
        return links.anchor(self.kind, self.run_id, self.id)

    @cached_property
    def start(self) -> float:
        return wire.parse_time(self.record["start_time"])

    @property
    def milliseconds(self) -> float:
        end = max(wire.parse_time(self.record["end_time"]), self.seen if self.record.get("running") else 0)
        return max(end - self.start, 0) * 1000

    @property
    def took(self) -> str:
        if self.state == "crashed":
            return f"≥ {duration(self.milliseconds)}" if self.milliseconds >= 1 else duration(None)
        return duration(self.milliseconds if self.has_run else None)

    @property
    def has_run(self) -> bool:
        return self.record.get("failure") not in ("invalid", "denied", "skipped", "held")

    @property
    def state(self) -> str:
        if self.record.get("running"):
            return "running" if self.alive else "crashed"
        return {wire.OK: "ok", wire.ERROR: "error"}.get(self.record["status_code"], "partial")

    def piece(self, name: str) -> ContentPart:
        kind, run_id, own_id = wire.key(self.record)
        return ContentPart(self.record.get(name) or "", (run_id, kind, own_id, name))

    def texts(self) -> list[str]:
        """What the page shows of it, for a search."""
        return [self.id, self.took, *self._fields("status_message", "traceback")]

    def _fields(self, *names: str) -> list[str]:
        return [self.record.get(name) or "" for name in names]


@dataclass(eq=False)
class StepItem(TimedItem):
    kind: ClassVar[str] = "step"
    number: int = 0
    cost: float | None = None
    shows_prompt: bool = False
    shows_response: bool = True
    continues: bool = False  # whether its request held messages from before this run

    @property
    def name(self) -> str:
        return str(self.record.get("model_used") or self.record.get("model_requested") or "Model")

    @property
    def change(self) -> str:
        """How its request differed from the conversation, if it did."""
        if self.record.get("compacted"):
            return "compacted"
        return "" if self.record.get("sent") is None else "changed by a hook"

    @property
    def input_tokens(self) -> int:
        return sum(self.record.get(f"prompt_{kind}_tokens") or 0 for kind in ("uncached", "cached"))

    def texts(self) -> list[str]:
        shown = self._fields("response", "reasoning", "finish_reason", *["prompt"] * self.shows_prompt)
        return [*super().texts(), self.name, self.change, f"Request {self.number}", *shown]


@dataclass
class ArgumentSource:
    """A result, or one of the caller's values, that went into an argument."""

    argument: str
    reference: str
    name: str
    run_id: str | None = None
    call_id: str | None = None
    model_call_id: str | None = None  # in place of those two, if another process recorded the call
    call: "CallItem | None" = None  # if it is in this run, or was looked up in another

    @property
    def is_given(self) -> bool:
        """Whether it is one of the caller's values. Those cannot have a name such as r1."""
        return not (self.call_id or self.model_call_id or (self.name[:1] == "r" and self.name[1:].isdigit()))


@dataclass(eq=False)
class CallItem(TimedItem):
    kind: ClassVar[str] = "call"
    sources: list[ArgumentSource] = field(default_factory=list)
    users: list["CallItem"] = field(default_factory=list)
    parent: "CallItem | None" = None  # the built-in tool's call that made this one
    children: list["CallItem"] = field(default_factory=list)
    nested_runs: list[RunSummary] = field(default_factory=list)
    # A call that a pause or a crash left open has another record in the run that went on with it.
    before: "CallItem | None" = None
    after: "CallItem | None" = None

    @property
    def name(self) -> str:
        return str(self.record["tool_name"])

    @property
    def ref(self) -> str | None:
        return self.record.get("ref")

    @property
    def model_id(self) -> str:
        """Its id in the conversation."""
        return self.record.get("model_call_id") or self.id

    @property
    def has_run(self) -> bool:
        return super().has_run or bool(self.children)

    @property
    def failure(self) -> str:
        return self.record.get("failure") or ("unknown" if self.state == "crashed" else "")

    @property
    def failure_label(self) -> str:
        if self.failure == "held" and self.children:
            return "paused"
        if self.failure == "held" and self.decision:
            return f"held, then {self.decision}"
        return FAILURES.get(self.failure, self.failure)

    @property
    def decision(self) -> str:
        """What became of a call that had to wait for approval. Empty for any other, or while it waits."""
        if self.children:  # They have the decisions.
            return ""
        if self.failure == "held":
            return self.after.decision if self.after else ""
        if not (self.record.get("was_held") or (self.before and self.before.failure == "held")):
            return ""
        return "approved" if self.has_run else "denied" if self.failure == "denied" else "not run"

    @property
    def is_preview(self) -> bool:
        """Whether the model saw, and so the record holds, only a preview of the result."""
        # Before that was recorded: a call without references can have saved tokens in no other way.
        return bool(
            self.record.get("is_preview", self.record.get("saved_tokens") and not self.record.get("sources"))
        )

    @cached_property
    def counts(self) -> list[Count]:
        """How its child calls went, the most common way first."""
        ways = Counter((child.failure_label or _STATES[child.state], child.state) for child in self.children)
        ways["not started", "incomplete"] = (self.record.get("items") or 0) - len(self.children)
        return [
            Count(f"{number:,} {clip(label, 30)}", state) for (label, state), number in (+ways).most_common()
        ]

    @cached_property
    def child_tool(self) -> str:
        """The tool of its child calls, if they all have the same."""
        names = {child.name for child in self.children}
        return names.pop() if len(names) == 1 and self.code is None else ""

    @cached_property
    def code(self) -> str | None:
        """The Python of a call to `compute`."""
        with suppress(ValueError, RecursionError):
            if self.name.removeprefix("byref_") == "compute":
                return msgspec.json.decode(self.piece("args").text, type=_CodeArguments).code
        return None

    @property
    def gist(self) -> str:
        """Its arguments on one line."""
        return gist(self.piece("args").text, 64) if self.code is None else clip(self.code, 64)

    @property
    def complaint(self) -> str:
        text = self.record.get("status_message") or self.record.get("result") or ""
        if self.state == "crashed":
            return "The run stopped while this call ran."
        return text.removeprefix(f"Error executing {self.name}: ")

    def texts(self) -> list[str]:
        shown = self._fields("tool_name", "ref", "model_call_id", "args", "result")
        shown += [self.gist, self.failure_label, self.decision, *(count.text for count in self.counts)]
        shown += [each["text"] for each in self.record.get("inputs") or ()]
        shown += ["preview"] * self.is_preview
        return [*super().texts(), *shown, *(run.prompt for run in self.nested_runs)]


StoryItem = MessageItem | StepItem | CallItem
