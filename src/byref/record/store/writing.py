"""Adding and removing records, with all that is derived from them, inside the caller's transaction."""

from collections.abc import Collection, Iterator, Sequence

import msgspec

from byref.record.store.database import Row, StoreConnection
from byref.record.store.entries import Facts, StoreEntry, prepare, run_key
from byref.record.store.runs import RunRow, decode_facts, decode_run
from byref.record.store.tallies import TallyChanges
from byref.record.store.words import searchable

_encode = msgspec.json.encode


class _Filing:
    """The rows by which some runs are found, as those runs are now."""

    def __init__(self, runs: Collection[RunRow]) -> None:
        self._tags: set[Row] = {row for run in runs for row in run.tag_rows()}
        self._minutes: set[Row] = {row for run in runs for row in run.minute_rows()}

    def replace(self, connection: StoreConnection, old: "_Filing") -> None:
        """Store these rows in place of the old ones, touching only those that differ."""
        connection.execute_over(
            "DELETE FROM tags WHERE (tag, started, run) IN ({rows})",
            [row[:3] for row in old._tags - self._tags],
        )
        connection.execute_over("INSERT INTO tags {rows}", sorted(self._tags - old._tags))
        connection.execute_over(
            "DELETE FROM minutes WHERE (run, tag, minute) IN ({rows})", list(old._minutes - self._minutes)
        )
        connection.execute_over("INSERT INTO minutes {rows}", sorted(self._minutes - old._minutes))


def add(
    connection: StoreConnection, entries: Sequence[StoreEntry], dropped: Sequence[StoreEntry] = ()
) -> None:
    """Store entries. One that is stored already is replaced, so a repeat changes nothing.

    `dropped` are stored steps and calls to take out. A run that had nothing else goes with them.
    """
    run_ids = [(run_key(run_id),) for run_id in {entry.run_id for entry in (*entries, *dropped)}]
    found = connection.execute_over("SELECT summary FROM runs WHERE run_id IN ({rows})", run_ids)
    runs = {run.run_id: run for run in (decode_run(summary) for (summary,) in found)}
    stored = _stored_versions(connection, entries, runs)

    tallies = TallyChanges()
    old_filing = _Filing(runs.values())
    for run in runs.values():
        tallies.count(run.as_facts(), -1)

    last_run = connection.execute("SELECT last_run FROM meta")[0][0]
    for entry in dropped:
        tallies.count(_drop(connection, runs[entry.run_id], entry), -1)
    accepted: dict[int, tuple[RunRow, StoreEntry]] = {}
    for entry in entries:
        facts = entry.facts
        if entry.run_id not in runs:
            last_run += 1
            runs[entry.run_id] = RunRow(last_run, entry.run_id, facts.started, facts.ended, facts.ended)
        run = runs[entry.run_id]
        record_id, replaced = stored.get((run.seq, entry.own_key)) or (run.new_record_id(), None)
        if replaced is not None and not facts.supersedes(replaced):
            continue
        stored[run.seq, entry.own_key] = record_id, facts
        accepted[record_id] = run, entry
        run.take(entry, replaced)
        if facts.type in ("step", "tool_call"):
            tallies.count(facts, 1)
            if replaced is not None:
                tallies.count(replaced, -1)

    for run in runs.values():
        tallies.count(run.as_facts(), 1)

    _save_records(connection, accepted, may_exist=bool(found))
    _Filing(runs.values()).replace(connection, old_filing)
    connection.execute_over(
        "INSERT INTO runs {rows} ON CONFLICT (seq) "
        "DO UPDATE SET started = excluded.started, heard = excluded.heard, summary = excluded.summary",
        [(run.seq, run_key(run.run_id), run.started, run.heard, _encode(run)) for run in runs.values()],
    )
    connection.execute("UPDATE meta SET last_run = ?", (last_run,))
    tallies.save(connection)
    if dropped:
        remove(connection, [run for run in runs.values() if run.is_empty])


def _drop(connection: StoreConnection, run: RunRow, entry: StoreEntry) -> Facts:
    [(record_id, facts)] = _stored_versions(connection, [entry], {run.run_id: run}).values()
    connection.unindex_words([(record_id, entry.words)])
    connection.execute("DELETE FROM records WHERE id = ?", (record_id,))
    run.drop(facts)
    return facts


def _stored_versions(
    connection: StoreConnection, entries: Sequence[StoreEntry], runs: dict[str, RunRow]
) -> dict[tuple[int, int], tuple[int, Facts]]:
    keys = [(runs[entry.run_id].seq, entry.own_key) for entry in entries if entry.run_id in runs]
    sql = "SELECT run, own_key, id, facts FROM records WHERE (run, own_key) IN ({rows})"
    return {row[:2]: (row[2], decode_facts(row[3])) for row in connection.execute_over(sql, keys)}


def _save_records(
    connection: StoreConnection, accepted: dict[int, tuple[RunRow, StoreEntry]], may_exist: bool
) -> None:
    new_words = {record_id: entry.words for record_id, (_, entry) in accepted.items()}
    old_words = []
    ids = [(record_id,) for record_id in accepted] if may_exist else []
    for record_id, body in connection.execute_over("SELECT id, body FROM records WHERE id IN ({rows})", ids):
        words = searchable(msgspec.json.decode(body))
        if words == new_words[record_id]:
            del new_words[record_id]
        else:
            old_words.append((record_id, words))
    connection.unindex_words(old_words)
    connection.index_words(list(new_words.items()))
    connection.execute_over(
        "INSERT INTO records {rows} ON CONFLICT (id) "
        "DO UPDATE SET facts = excluded.facts, body = excluded.body",
        [
            (record_id, run.seq, entry.own_key, _encode(entry.facts), entry.body)
            for record_id, (run, entry) in sorted(accepted.items())
        ],
    )


def records_of(connection: StoreConnection, run: RunRow) -> Iterator[tuple[int, Facts, bytes]]:
    """A run's records in order of arrival, read a few at a time."""
    sql = "SELECT id, facts, body FROM records WHERE id > ? AND id <= ? ORDER BY id"
    first = run.id_range[0]
    for start in range(first, first + run.records, 500):
        for record_id, facts, body in connection.execute(sql, (start, start + 500)):
            yield record_id, decode_facts(facts), body


def prepare_again(facts: Facts, body: bytes) -> StoreEntry:
    """The entry for a stored record. It keeps the cost that it has, since prices may have changed."""
    entry = prepare(msgspec.json.decode(body))
    if facts.cost is not None:
        entry.facts.cost = facts.cost
    return entry


def remove(connection: StoreConnection, runs: Sequence[RunRow]) -> None:
    tallies = TallyChanges()
    words = []
    for run in sorted(runs, key=lambda run: run.seq):
        tallies.count(run.as_facts(), -1)
        for record_id, facts, body in records_of(connection, run):
            if facts.type in ("step", "tool_call"):
                tallies.count(facts, -1)
            words.append((record_id, searchable(msgspec.json.decode(body))))
            if len(words) == 500:
                connection.unindex_words(words)
                words = []
    connection.unindex_words(words)
    numbers = [(run.seq,) for run in runs]
    connection.execute_over("DELETE FROM records WHERE run IN ({rows})", numbers)
    connection.execute_over("DELETE FROM runs WHERE seq IN ({rows})", numbers)
    _Filing([]).replace(connection, _Filing(runs))
    tallies.save(connection)
