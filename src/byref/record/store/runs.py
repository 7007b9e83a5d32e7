"""What the store keeps about a run as a whole, folded from its records in any order. No I/O."""

from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct

from byref.record import wire
from byref.record.store.entries import MICROS, NANOS, UNNAMED, Facts, Heading, StoreEntry, tag
from byref.record.store.periods import minute_of
from byref.record.store.results import RunSummary, Status, moment

RUN_SHIFT = 27  # a record's id is its run's number, shifted by this, plus a counter
_NO_HEADING = Heading("", "", "", None, None, None)
_NO_MINUTE = -1  # lies in no span of time
_MAX_FIGURE = 10**17

Key = TypeVar("Key")


def call_tag(tool: str = "", outcome: str = "", cause: str = "") -> int:
    """The tag of runs with such a call. An empty text stands for any."""
    return tag("call", tool, outcome, cause)


def step_tag(model: str = "", quality: str = "") -> int:
    """The tag of runs with such a step. An empty text stands for any."""
    return tag("step", model, quality)


@lru_cache(maxsize=1024)
def _tags_of_call(tool: str, outcome: str, cause: str, bad_arguments: tuple[str, ...]) -> list[int]:
    outcomes = [""] if outcome in ("ok", "held") else ["", outcome]
    tags = [call_tag(name, each) for name in ("", tool) for each in outcomes]
    tags += [call_tag(tool, outcome, cause)] if cause else []
    return tags + [tag("argument", tool, name) for name in bad_arguments]


@lru_cache(maxsize=1024)
def _tags_of_step(model: str, has_failed: bool, is_unpriced: bool) -> list[int]:
    qualities = [""] + ["failed"] * has_failed + ["unpriced"] * is_unpriced
    return [step_tag(name, quality) for name in ("", model or UNNAMED) for quality in qualities]


class RunRow(Struct, array_like=True, gc=False):
    seq: int
    run_id: str
    started: int
    ended: int
    touched: int  # the latest time in any of its records
    heard: int = 0  # when its own record last arrived
    records: int = 0
    own: Facts | None = None
    heading: Heading | None = None
    score: tuple[int, str] | None = None  # the latest, with its time
    feedback: int = 0
    tools: dict[str, int] = {}
    models: dict[str, int] = {}
    marks: dict[int, int] = {}  # tags that come from its records, with how many give each
    activity: dict[int, dict[int, int]] = {}  # likewise for its steps and calls, and by the minute
    outcomes: dict[str, int] = {}  # of its calls
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    cost: int = 0
    priced_steps: int = 0
    unpriced_steps: int = 0

    @property
    def id_range(self) -> tuple[int, int]:
        return self.seq << RUN_SHIFT, (self.seq + 1) << RUN_SHIFT

    def new_record_id(self) -> int:
        self.records += 1
        return (self.seq << RUN_SHIFT) + self.records

    def take(self, entry: StoreEntry, replaced: Facts | None) -> None:
        facts = entry.facts
        if facts.ended > self.touched:
            self.touched = facts.ended
        for mark in facts.marks:
            bump(self.marks, mark, 1)
        for mark in replaced.marks if replaced else ():
            bump(self.marks, mark, -1)
        if facts.type == "run":
            self.own, self.heading = facts, entry.heading
            self.started, self.ended = facts.started, facts.ended
            self.heard = max(self.heard, entry.arrived)
        elif facts.type == "feedback":
            self.feedback += replaced is None
            if facts.name and (self.score is None or facts.started >= self.score[0]):
                self.score = facts.started, facts.name
        else:
            if self.own is None:  # until the run's own record comes, it spans its steps and calls
                is_first = not (self.tools or self.models)
                self.started = facts.started if is_first else min(self.started, facts.started)
                self.ended = facts.ended if is_first else max(self.ended, facts.ended)
            self._count(facts, 1)
            if replaced is not None:
                self._count(replaced, -1)

    def drop(self, facts: Facts) -> None:
        """Take back a step or a call."""
        for mark in facts.marks:
            bump(self.marks, mark, -1)
        self._count(facts, -1)

    @property
    def is_empty(self) -> bool:
        return not (self.own or self.tools or self.models or self.feedback)

    def _count(self, facts: Facts, sign: int) -> None:
        if facts.type == "step":
            bump(self.models, facts.name, sign)
            facts.add_usage_to(self, sign)
            tags = _tags_of_step(facts.name, facts.outcome == "failed", facts.is_unpriced)
        else:
            bump(self.tools, facts.name, sign)
            self.saved_tokens += sign * facts.saved_tokens
            if facts.outcome not in ("ok", "held"):
                bump(self.outcomes, facts.outcome, sign)
            tags = _tags_of_call(facts.name, facts.outcome, facts.cause, facts.bad_arguments)
        # Statistics leave a held call out, since the run that resumes it records it again.
        minute = _NO_MINUTE if facts.outcome == "held" else minute_of(facts.started)
        for each in tags:
            bump(minutes := self.activity.setdefault(each, {}), minute, sign)
            if not minutes:
                del self.activity[each]

    @property
    def stored_status(self) -> Status:
        """Never "crashed": that depends on when one asks."""
        if self.own is None:
            return "incomplete"
        if self.own.running:
            return "running"
        return "ok" if self.own.code == wire.OK else "error" if self.own.code == wire.ERROR else "partial"

    def as_facts(self) -> Facts:
        """What the run adds to the statistics, whether or not its own record has come."""
        return self.own or Facts("run", self.started, self.ended)

    def tag_rows(self) -> set[tuple[int, ...]]:
        """Its rows in the table `tags`."""
        tags = [tag("all"), tag("status", self.stored_status), *self.marks]
        if self.feedback:
            tags.append(tag("feedback", "any"))
        if self.score:
            tags.append(tag("feedback", self.score[1]))
        if self.heading and self.heading.session_id:
            tags.append(tag("session", self.heading.session_id))
        if self.heading and self.heading.parent_run_id:
            tags.append(tag("parent", self.heading.parent_run_id))
        spans = dict.fromkeys(tags, (_NO_MINUTE, _NO_MINUTE))
        spans |= {each: (min(minutes), max(minutes)) for each, minutes in self.activity.items()}
        cost = max(self.cost, 0) + 1 if self.priced_steps else 0  # a run that was free sorts above an unknown
        sizes = cost, self.ended - self.started, self.input_tokens + self.output_tokens
        shared = self.started, self.seq, *[min(size, _MAX_FIGURE) for size in sizes]
        return {(each, *shared, *span) for each, span in spans.items()}

    def minute_rows(self) -> set[tuple[int, ...]]:
        """Its rows in the table `minutes`."""
        return {
            (self.seq, each, minute)
            for each, minutes in self.activity.items()
            if len(minutes) > 2
            for minute in sorted(minutes)[1:-1]
        }

    def summary(self, now: float) -> RunSummary:
        status = self.stored_status
        return RunSummary(
            run_id=self.run_id,
            status="crashed" if status == "running" and self.heard < alive_since(now) else status,
            start_time=moment(self.started),
            end_time=moment(self.ended),
            duration_ms=(self.ended - self.started) / 1000,
            **msgspec.structs.asdict(self.heading or _NO_HEADING),
            steps=sum(self.models.values()),
            tool_calls=sum(self.tools.values()),
            failed_calls=self.outcomes.get("failed", 0),
            other_outcomes={name: count for name, count in self.outcomes.items() if name != "failed"},
            held_calls=self.activity.get(call_tag(), {}).get(_NO_MINUTE, 0),
            tools=self.tools,
            models={name: count for name, count in self.models.items() if name},
            input_tokens=self.input_tokens,
            cached_tokens=self.cached_tokens,
            output_tokens=self.output_tokens,
            saved_tokens=self.saved_tokens,
            cost=self.cost / NANOS if self.priced_steps else None,
            unpriced_steps=self.unpriced_steps,
            feedback=self.score[1] if self.score else None,
        )


def alive_since(now: float) -> int:
    """A running run that was last heard of before this has crashed."""
    return round((now - wire.LEASE) * MICROS)


def bump(counts: dict[Key, int], key: Key, amount: int) -> None:
    if total := counts.get(key, 0) + amount:
        counts[key] = total
    else:
        counts.pop(key, None)


decode_run = msgspec.json.Decoder(RunRow).decode
decode_facts = msgspec.json.Decoder(Facts).decode
