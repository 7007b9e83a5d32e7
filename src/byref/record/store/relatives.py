"""Finds the runs and calls that belong with a run: those of its session, and those that its tools started."""

from collections.abc import Iterable

import msgspec

from byref.record import wire
from byref.record.store.database import StoreConnection
from byref.record.store.entries import own_key, run_key, tag
from byref.record.store.runs import RunRow, decode_run

SEARCHED_RUNS = 1000  # of a session, for an earlier call


def tagged(
    connection: StoreConnection, tags: Iterable[int], start: int, limit: int
) -> tuple[list[RunRow], int]:
    """A part of the runs that have one of these tags, oldest first, and how many there are in all."""
    wanted = list(tags)
    if not wanted:
        return [], 0
    source = f"FROM tags WHERE tag IN ({', '.join('?' * len(wanted))})"
    [(total,)] = connection.execute(f"SELECT count(*) {source}", wanted)
    part = f"SELECT run {source} ORDER BY started, run LIMIT ? OFFSET ?"
    found = connection.execute(
        f"SELECT summary FROM runs WHERE seq IN ({part}) ORDER BY started, seq", (*wanted, limit, start)
    )
    return [decode_run(summary) for (summary,) in found], total


def _up_to(session_id: str, run_id: str) -> tuple[str, tuple[int, str]]:
    """SQL for the runs of the session as far as this one, and its parameters."""
    sql = "FROM tags WHERE tag = ? AND (started, run) <= (SELECT started, seq FROM runs WHERE run_id = ?)"
    return sql, (tag("session", session_id), run_key(run_id))


def position(connection: StoreConnection, session_id: str, run_id: str) -> int:
    source, parameters = _up_to(session_id, run_id)
    return max(int(connection.execute(f"SELECT count(*) {source}", parameters)[0][0]) - 1, 0)


def earlier_calls(
    connection: StoreConnection, session_id: str, run_id: str, call_id: str
) -> list[wire.Record]:
    source, parameters = _up_to(session_id, run_id)
    runs = f"SELECT run {source} ORDER BY started DESC, run DESC LIMIT {SEARCHED_RUNS}"
    sql = f"SELECT body FROM records WHERE own_key = ? AND run IN ({runs}) ORDER BY run DESC LIMIT 10"
    found = connection.execute(sql, (own_key("tool_call", call_id), *parameters))
    return [msgspec.json.decode(body) for (body,) in found]
