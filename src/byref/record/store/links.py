"""Keeps the links between records whole, whatever arrives apart or is pruned."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import msgspec

from byref.record import wire
from byref.record.store import writing
from byref.record.store.database import StoreConnection
from byref.record.store.entries import StoreEntry, own_key, prepare, run_key, tag
from byref.record.store.runs import RunRow, decode_run


def find_record(connection: StoreConnection, kind: str, run_id: str, own_id: str) -> wire.Record | None:
    sql = "SELECT body FROM records WHERE run = (SELECT seq FROM runs WHERE run_id = ?) AND own_key = ?"
    found = connection.execute(sql, (run_key(run_id), own_key(kind, own_id)))
    return msgspec.json.decode(found[0][0]) if found else None


def tagged(connection: StoreConnection, tags: Iterable[int]) -> list[RunRow]:
    sql = "SELECT summary FROM runs WHERE seq IN (SELECT run FROM tags WHERE tag IN ({rows}))"
    found = connection.execute_over(sql, [(each,) for each in tags])
    return list({run.seq: run for run in (decode_run(summary) for (summary,) in found)}.values())


def link_calls_to_steps(steps: Sequence[wire.Record], calls: Iterable[wire.Record]) -> None:
    """Give each call that knows only the model's id for it the last step that asked for that id."""
    askers = defaultdict(list)
    for step in steps:
        for call_id in step.get("tool_call_ids") or ():
            askers[call_id].append(step)
    for call in calls:
        if not call.get("step_id") and (candidates := askers.get(call.get("model_call_id"))):
            started = wire.parse_time(call["start_time"])
            # A step that starts with the call is the next one, unless there is no other.
            before = [step for step in candidates if wire.parse_time(step["start_time"]) < started]
            call["step_id"] = (before[-1] if before else candidates[0])["step_id"]


def link_runs_to_calls(connection: StoreConnection, added: Sequence[StoreEntry]) -> None:
    """Nest each agent under the call whose span is its parent, once both have come."""
    traces = {entry.trace_id for entry in added if entry.trace_id and entry.facts.type != "step"}
    linked = []
    for orphan in tagged(connection, (tag("orphan of", trace) for trace in traces)):
        record = find_record(connection, "run", orphan.run_id, orphan.run_id) or {}
        trace, span = record["trace_id"], record["parent_span_id"]
        sql = (
            "SELECT summary FROM runs JOIN records ON run = seq WHERE own_key = ? AND seq IN "
            "(SELECT run FROM tags WHERE tag = ? UNION SELECT seq FROM runs WHERE run_id = ?)"
        )
        found = connection.execute(sql, (own_key("tool_call", span), tag("trace", trace), run_key(trace)))
        if found and (parent := decode_run(found[0][0])).seq != orphan.seq:
            linked.append(prepare(record | {"parent_run_id": parent.run_id, "parent_call_id": span}))
    if linked:
        writing.add(connection, linked)


def detach(connection: StoreConnection, leaving: Sequence[RunRow]) -> None:
    """Move the messages and tool definitions that other runs share with these into those runs."""
    gone = {run.run_id for run in leaving}
    find_step = lru_cache(maxsize=1000)(partial(find_record, connection, "step"))
    heirs: dict[tuple[str, str], wire.Record] = {}  # who holds a leaving step's tool definitions now
    dependants = tagged(connection, (tag("leans on", run_id) for run_id in gone))
    # The newest run gets the tool definitions, since it will be pruned last.
    for run in sorted(dependants, key=lambda run: -run.started):
        changed = []
        for _, facts, body in () if run.run_id in gone else writing.records_of(connection, run):
            if facts.marks and (record := _detached(msgspec.json.decode(body), gone, find_step, heirs)):
                changed.append(entry := prepare(record))
                entry.facts.cost = facts.cost  # prices may have changed since
        if changed:
            writing.add(connection, changed)


def _detached(
    record: wire.Record, gone: set[str], find_step: wire.FindStep, heirs: dict[tuple[str, str], wire.Record]
) -> wire.Record | None:
    """The record without links to runs that go. None if it has none."""
    if record["type"] == "tool_call":
        return None
    result = dict(record)
    if (base := (record.get("history") or {}).get("base")) and base["run_id"] in gone:
        messages, missing = wire.conversation(record, find_step)
        result["history"] = {"messages": messages} | ({"keep": missing} if missing else {})
    if record["type"] == "step" and (link := record.get("tools_from")) and link["run_id"] in gone:
        holder = link["run_id"], link["step_id"]
        if holder in heirs:
            result["tools_from"] = heirs[holder]
        elif definitions := wire.tool_definitions(record, find_step):
            del result["tools_from"]
            result["tool_definitions"] = definitions
            heirs[holder] = {"run_id": record["run_id"], "step_id": record["step_id"]}
    return None if result == record else result
