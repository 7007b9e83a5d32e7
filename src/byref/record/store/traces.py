"""Joins the records of new spans with those of the same trace that came in earlier requests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

import msgspec

from byref.record import spans, wire
from byref.record.store import writing
from byref.record.store.database import StoreConnection
from byref.record.store.entries import Facts, StoreEntry, prepare, run_key, tag
from byref.record.store.links import find_record, tagged
from byref.record.store.runs import RunRow, decode_facts, decode_run

RECENT = 500  # The spans of one request end together, so only a run's latest records are looked at.
_SPAN_TYPES = ("step", "tool_call")


def add(connection: StoreConnection, entries: Sequence[StoreEntry]) -> None:
    """Store entries. Of the spans that describe one request or call, one record remains."""
    by_trace: defaultdict[str, list[StoreEntry]] = defaultdict(list)
    for entry in entries:
        by_trace[entry.trace_id if entry.facts.type in _SPAN_TYPES else ""].append(entry)
    others = by_trace.pop("", [])
    runs = _runs_by_trace(connection, list(by_trace))
    known = _stored_runs(connection, (entry.run_id for entry in others if entry.facts.from_span))
    added = [entry for entry in others if not _needs_its_steps(entry, known)]
    dropped: list[StoreEntry] = []
    for trace, new in by_trace.items():
        start, end = min(entry.facts.started for entry in new), max(entry.facts.ended for entry in new)
        stored = [record for run in runs[trace] for record in _open_between(connection, run, start, end)]
        if stored or _overlap(new):
            new, repeats = _join(connection, [each for each in stored if each["trace_id"] == trace], new)
            dropped += repeats
        added += new
    writing.add(connection, added, dropped)
    if completed := _completed_runs(connection, [each for each in others if _needs_its_steps(each, known)]):
        writing.add(connection, completed)


def _overlap(entries: list[StoreEntry]) -> bool:
    times = sorted((entry.facts.started, entry.facts.ended) for entry in entries)
    return any(later[0] < earlier[1] or later[0] == earlier[0] for earlier, later in pairwise(times))


def _stored_runs(connection: StoreConnection, run_ids: Iterable[str]) -> dict[str, RunRow]:
    sql = "SELECT summary FROM runs WHERE run_id IN ({rows})"
    found = connection.execute_over(sql, [(run_key(run_id),) for run_id in run_ids])
    return {run.run_id: run for run in (decode_run(summary) for (summary,) in found)}


def _runs_by_trace(connection: StoreConnection, traces: list[str]) -> defaultdict[str, list[RunRow]]:
    runs: defaultdict[str, list[RunRow]] = defaultdict(list)
    for trace, run in _stored_runs(connection, traces).items():
        runs[trace].append(run)
    by_tag = {tag("trace", trace): trace for trace in traces}
    for run in tagged(connection, by_tag):
        for mark in by_tag.keys() & run.marks.keys():
            runs[by_tag[mark]].append(run)
    return runs


def _facts_of(connection: StoreConnection, run: RunRow, latest: int) -> list[tuple[int, Facts]]:
    """The ids and facts of a run's latest records."""
    first, last = run.id_range[0], run.id_range[0] + run.records
    sql = "SELECT id, facts FROM records WHERE id > ? AND id <= ?"
    return [
        (row[0], decode_facts(row[1])) for row in connection.execute(sql, (max(first, last - latest), last))
    ]


def _open_between(connection: StoreConnection, run: RunRow, start: int, end: int) -> list[wire.Record]:
    """The steps and calls of a run whose spans were open at some time in this period."""
    ids = [
        (record_id,)
        for record_id, facts in _facts_of(connection, run, RECENT)
        if facts.type in _SPAN_TYPES and facts.started <= end and (start <= facts.ended or facts.running)
    ]
    bodies = connection.execute_over("SELECT body FROM records WHERE id IN ({rows})", ids)
    records = (msgspec.json.decode(body) for (body,) in bodies)
    return [record for record in records if record.get("span_id") and record.get("trace_id")]


def _join(
    connection: StoreConnection, stored: list[wire.Record], entries: list[StoreEntry]
) -> tuple[list[StoreEntry], list[StoreEntry]]:
    """What to store of one trace's new entries, and the stored records to take out."""
    new = [msgspec.json.decode(entry.body) for entry in entries]
    records = {record["span_id"]: record for record in stored}
    for record in new:
        earlier = records.get(record["span_id"], {})
        # A span that is sent again keeps what its inner spans have added.
        was_completed = "inner_span_ids" in earlier
        if earlier and "instrumentation" in record and "instrumentation" not in earlier:
            continue  # This is the span of something that byref has recorded itself.
        records[record["span_id"]] = spans.with_details_of(earlier, record) if was_completed else record
    kept = spans.once_each(records.values())
    steps = {wire.key(record)[1:]: record for record in records.values() if record["type"] == "step"}

    def find_step(run_id: str, step_id: str) -> wire.Record | None:
        return steps.get((run_id, step_id)) or find_record(connection, "step", run_id, step_id)

    unchanged = {id(record): entry for record, entry in zip(new, entries, strict=True)}
    untouched = {id(record) for record in stored}
    result = [
        unchanged.get(id(record)) or prepare(_standing_alone(record, find_step))
        for record in kept
        if id(record) not in untouched
    ]
    staying = set(map(wire.key, kept))
    return result, [prepare(record) for record in stored if wire.key(record) not in staying]


def _standing_alone(record: wire.Record, find_step: wire.FindStep) -> wire.Record:
    """The record without links to other steps, which may be removed or moved along with it."""
    record = dict(record)
    if (record.get("history") or {}).get("base"):
        messages, missing = wire.conversation(record, find_step)
        record["history"] = {"messages": messages} | ({"keep": missing} if missing else {})
    if record.get("tools_from") and (definitions := wire.tool_definitions(record, find_step)):
        del record["tools_from"]
        record["tool_definitions"] = definitions
    return record


def _needs_its_steps(entry: StoreEntry, known: dict[str, RunRow]) -> bool:
    """Whether this is a run's span that may have come apart from its steps."""
    heading = entry.heading
    return heading is not None and entry.facts.from_span and (entry.run_id in known or not heading.prompt)


def _completed_runs(connection: StoreConnection, entries: list[StoreEntry]) -> list[StoreEntry]:
    """A run whose span has no prompt or response takes them from its steps."""
    runs, completed = _stored_runs(connection, (entry.run_id for entry in entries)), []
    for entry in entries:
        record, run = msgspec.json.decode(entry.body), runs.get(entry.run_id)
        # A span such as a web request's is a run only if steps or calls lie in it, and no agent's span does.
        if record.pop("is_tentative", False) and (run is None or run.own is not None):
            continue
        rows = _facts_of(connection, run, run.records) if run else ()
        steps = [(facts.started, record_id) for record_id, facts in rows if facts.type == "step"]
        if steps:
            first, last = (_stored_record(connection, end(steps)[1]) for end in (min, max))
            opening = (first.get("history") or {}).get("messages", [])
            record["prompt"] = spans.prompt_in(opening) | record.get("prompt", {})
            record.setdefault("response", last.get("response"))
            record["history"] = _longer_history(record, last)
        completed.append(prepare(record))
    return completed


def _longer_history(run: wire.Record, last_step: wire.Record) -> wire.Record | None:
    """An agent's span may hold only the question and the answer, while its last step was sent all between."""
    own, sent = (each.get("history") or {"messages": []} for each in (run, last_step))
    own_length, keep = (each.get("keep", 0) + len(each["messages"]) for each in (own, sent))
    if own_length > keep or not keep:
        return run.get("history")
    answer = [{"role": "assistant", "content": run["response"]}] if run["response"] else []
    return {
        "messages": answer,
        "base": {"run_id": run["run_id"], "step_id": last_step["step_id"]},
        "keep": keep,
    }


def _stored_record(connection: StoreConnection, record_id: int) -> wire.Record:
    [(body,)] = connection.execute("SELECT body FROM records WHERE id = ?", (record_id,))
    return dict(msgspec.json.decode(body))
