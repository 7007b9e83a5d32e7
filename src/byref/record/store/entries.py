"""A record made ready for the store: its bytes, its words, and the facts that are counted. No I/O."""

from functools import lru_cache
from hashlib import blake2b
from typing import Protocol

import msgspec
from msgspec import Struct

from byref.models.prices import cost_of, provider_in
from byref.record import wire
from byref.record.store import metadata
from byref.record.store.causes import cause_of
from byref.record.store.words import searchable
from byref.values.jsonform import encodable, map_texts

MICROS = 1_000_000
NANOS = 1_000_000_000  # costs are whole billionths of a dollar, so that adding and taking away are exact
LATEST = 253_370_764_800 * MICROS  # the year 9999
MAX_LABEL = 200
UNNAMED = "(unnamed)"  # what filters call a tool or a model that has no name

# A call's `failure`, where that is not its tool's own.
_OUTCOMES = {
    "invalid": "invalid",
    "denied": "denied",
    "skipped": "skipped",
    "unknown": "unfinished",
    "held": "held",
}


class UsageTotals(Protocol):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: int
    priced_steps: int
    unpriced_steps: int


class Facts(Struct, array_like=True, gc=False):
    """What a record adds to its run and to the statistics. Stored, so that it can be taken back exactly.

    New fields go at the end, so that a migration can read the facts of every earlier version.
    """

    type: str
    started: int
    ended: int
    running: bool = False
    code: int = wire.OK
    name: str = ""  # of the tool or the model; for feedback, the score
    timed: bool = False  # whether its duration says something about the tool, the model or the run
    cause: str = ""
    bad_arguments: tuple[str, ...] = ()
    input_tokens: int = 0  # the cached ones too
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    cost: int | None = None
    marks: tuple[int, ...] = ()  # further tags of its run: its metadata, and those that `links` looks for
    from_span: bool = False
    outcome: str = "ok"  # or "held", or an `Outcome`

    def supersedes(self, stored: "Facts") -> bool:
        if self.from_span and not stored.from_span:  # a program's own record says more than its span
            return False
        if not self.running:
            return True
        # One that starts after the stored one's end is a new attempt, such as a held call that now runs.
        return self.ended >= stored.ended if stored.running else self.started > stored.ended

    @property
    def is_unpriced(self) -> bool:
        return self.cost is None and bool(self.input_tokens or self.output_tokens)

    def add_usage_to(self, total: UsageTotals, sign: int) -> None:
        total.input_tokens += sign * self.input_tokens
        total.cached_tokens += sign * self.cached_tokens
        total.output_tokens += sign * self.output_tokens
        if self.cost is not None:
            total.cost += sign * self.cost
            total.priced_steps += sign
        elif self.is_unpriced:
            total.unpriced_steps += sign


class Heading(Struct, array_like=True, gc=False):
    """What a run's own record gives to its line in the list."""

    prompt: str
    response: str
    status_message: str
    session_id: str | None
    parent_run_id: str | None
    parent_call_id: str | None


class StoreEntry(Struct, gc=False):
    run_id: str
    own_key: int
    facts: Facts
    heading: Heading | None
    words: str
    body: bytes
    trace_id: str  # if it has to be matched with other spans of its trace
    arrived: int  # by the store's clock. One that was recorded on this machine arrived when it was made


def prepare(record: wire.Record) -> StoreEntry:
    """The entry for a record that has passed `wire.check`."""
    try:
        body = msgspec.json.encode(record)
    except UnicodeEncodeError:  # lone surrogates, as in some file names, are kept as their escapes
        return prepare(map_texts(record, encodable))
    kind, run_id, own_id = wire.key(record)
    heading = _heading(record) if kind == "run" else None
    facts = _facts(record)
    facts.marks = _marks(record) if kind != "feedback" else ()
    facts.from_span = "instrumentation" in record
    may_link = kind != "feedback" and record.get("parent_span_id" if kind == "run" else "span_id")
    trace_id = (record.get("trace_id") or "") if may_link else ""
    words = searchable(record)
    return StoreEntry(run_id, own_key(kind, own_id), facts, heading, words, body, trace_id, facts.ended)


def _marks(record: wire.Record) -> tuple[int, ...]:
    run_id, is_run = record["run_id"], record["type"] == "run"
    base = None if record["type"] == "tool_call" else (record.get("history") or {}).get("base")
    links = base, record.get("tools_from") if record["type"] == "step" else None
    marks = [tag("leans on", link["run_id"]) for link in links if link and link["run_id"] != run_id]
    if trace_id := record.get("trace_id"):
        if trace_id != run_id:
            marks.append(tag("trace", trace_id))
        if is_run and record.get("parent_span_id") and not record.get("parent_run_id"):
            marks.append(tag("orphan of", trace_id))
    if is_run:
        marks += [metadata_tag(key, value) for key, value in metadata.pairs(record.get("metadata"))]
    return tuple(marks)


def own_key(kind: str, own_id: str) -> int:
    """Tells a record from the others of its run."""
    return digest(f"{kind} {own_id}")


def digest(text: str) -> int:
    return int.from_bytes(blake2b(text.encode("utf-8", "replace"), digest_size=8).digest(), signed=True)


@lru_cache(maxsize=4096)
def tag(*parts: str) -> int:
    """The number under which runs with some property are filed."""
    return digest("\0".join(parts))


def metadata_tag(key: str, value: str) -> int:
    return digest(f"metadata\0{key}\0{value}")  # not through `tag`, whose cache would keep long values


def label(text: str) -> str:
    """The text as both databases can index it: short, and with a symbol for NUL."""
    return encodable(text[:MAX_LABEL])[:MAX_LABEL].replace("\0", "\u2400")


def run_key(run_id: str) -> str:
    """What the column `run_id` holds: the id itself, unless it is too long or odd for that."""
    start = label(run_id)
    return run_id if start == run_id else f"{start} {digest(run_id):x}"


def micros(seconds: float) -> int:
    moment = round(seconds * MICROS)
    return 0 if moment < 0 else LATEST if moment > LATEST else moment


def _facts(record: wire.Record) -> Facts:
    kind, get = record["type"], record.get
    started = min(micros(wire.parse_time(record["start_time"])), LATEST - 1)
    if kind == "feedback":
        return Facts(kind, started, started, name=label(get("score") or ""))
    ended = max(started, micros(wire.parse_time(record["end_time"])))
    facts = Facts(kind, started, ended, bool(get("running")), record["status_code"])
    facts.outcome = "unfinished" if facts.running else "failed" if facts.code == wire.ERROR else "ok"
    if kind == "tool_call":
        facts.name = label(record["tool_name"]) or UNNAMED
        facts.saved_tokens = get("saved_tokens") or 0
        if not facts.running:
            facts.outcome = _OUTCOMES.get(get("failure") or "", facts.outcome)
        if facts.outcome in ("failed", "invalid"):
            facts.cause = label(cause_of(record))
        if names := get("bad_arguments"):
            facts.bad_arguments = tuple(dict.fromkeys(map(label, names)))
    elif kind == "step":
        facts.name = label(get("model_used") or get("model_requested") or "")
        _read_usage(facts, record)
    facts.timed = facts.outcome in ("ok", "failed")
    return facts


def _read_usage(facts: Facts, step: wire.Record) -> None:
    uncached = step.get("prompt_uncached_tokens") or 0
    facts.cached_tokens = cached = step.get("prompt_cached_tokens") or 0
    facts.input_tokens = uncached + cached
    facts.output_tokens = output = step.get("completion_tokens") or 0
    cost = step.get("real_total_cost")
    if cost is None and facts.name and (facts.input_tokens or output):
        written = step.get("cache_write_tokens") or 0
        provider = step.get("provider") or provider_in(step.get("model_requested"), step.get("model_used"))
        cost = cost_of(facts.name, provider, facts.started / MICROS, uncached, written, cached, output)
    facts.cost = None if cost is None else round(cost * NANOS)


def _heading(run: wire.Record) -> Heading:
    texts = (run.get("prompt") or {}).get("user_prompt"), run.get("response"), run.get("status_message")
    prompt, response, message = [(text or "")[:MAX_LABEL] for text in texts]
    return Heading(
        prompt, response, message, run.get("session_id"), run.get("parent_run_id"), run.get("parent_call_id")
    )
