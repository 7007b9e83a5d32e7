"""The store as files and as a schema: privacy, many processes, versions, pruning and copying."""

import json
import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import msgspec
import pytest

from byref.errors import UsageError
from byref.record.store import migrations, writing
from byref.record.store.database import StoreUnavailable
from byref.record.store.results import Counts, RunFilter
from byref.record.store.spool import INBOX, Spool, home
from byref.record.store.store import Store
from support.observatory import call_record, run_record, step_record
from support.postgres import shared_postgres

T = 1_780_000_000
VERSION_1 = Path(__file__).with_name("version-1.sql")
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")


def inbox():
    return Spool(home() / INBOX)


def append(record):
    inbox().append(json.dumps(record).encode())


def test_a_reader_sees_what_was_appended_and_empties_the_inbox():
    with Store() as store:
        for number in range(2):
            append(call_record(call_id=f"c{number}"))
            assert (store.backlog(), store.stats().tool_calls, store.backlog()) == (1, number + 1, 0)
    assert inbox().read() == []


def test_a_spool_never_reuses_an_id_so_a_slow_reader_removes_nothing_new():
    spool = inbox()
    for entry in b"a", b"b":
        spool.append(entry)
    spool.remove(2)
    assert (spool.first_id(), spool.last_id()) == (0, 0)
    spool.append(b"c")
    spool.remove(1)
    spool.remove(2)
    assert spool.read() == [(3, b"c")]


def test_a_bad_entry_does_not_hold_up_the_inbox(caplog):
    inbox().append(b"{not json")
    append({"type": "step"})
    append(run_record())
    with Store() as store:
        assert store.stats().runs == 1
    assert len(caplog.records) == 2


def test_a_reader_that_dies_before_it_empties_the_inbox_doubles_nothing(monkeypatch):
    append(call_record())
    with Store() as store:
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(Spool, "remove", lambda *_: sys.exit())
            store.catch_up()
        assert len(inbox().read()) == store.stats().tool_calls == 1


@posix
def test_forked_writers_and_two_readers_lose_and_double_nothing():
    script = f"""
import json, os
from byref.record.store.spool import INBOX, Spool, home
inbox = Spool(home() / INBOX)
call = {call_record()!r}
inbox.append(json.dumps(call).encode())
for child in range(8):
    if os.fork() == 0:
        for i in range(200):
            inbox.append(json.dumps(call | {{"tool_call_id": f"{{child}}-{{i}}"}}).encode())
        os.kill(os.getpid(), 9)
assert [os.wait()[1] for _ in range(8)] == [9] * 8
"""

    def read_along():
        with Store() as store:
            while writers.poll() is None:
                store.catch_up()
            return store.stats().tool_calls, len(store.run("run").tool_calls)

    with subprocess.Popen([sys.executable, "-c", script]) as writers, ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_along) for _ in range(2)]
        assert [reader.result() for reader in readers] == [(1601, 1601)] * 2
    assert writers.returncode == 0


def test_many_writers_can_create_and_fill_one_store(location):
    def write(number):
        with Store(location) as store:
            for call in range(10):
                store.add([call_record(call_id=f"{number}-{call}"), call_record(call_id="shared")])

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write, range(6)))
    with Store(location) as store:
        assert store.stats().tool_calls == store.run("run").summary.tool_calls == 61


@posix
def test_every_file_is_private(monkeypatch, tmp_path):
    monkeypatch.setenv("BYREF_HOME", str(tmp_path / "new"))
    umask = os.umask(0)
    try:
        append(run_record())
        with Store() as store:
            store.catch_up()
            modes = {path.name: path.stat().st_mode & 0o777 for path in home().iterdir()}
    finally:
        os.umask(umask)
    assert {"records.db-wal", "inbox.db-shm"} < modes.keys()
    assert (set(modes.values()), home().stat().st_mode & 0o777) == ({0o600}, 0o700)


def test_a_damaged_file_is_named_and_left_alone():
    (path := home() / "records.db").write_text("not a database" * 100)
    with pytest.raises(StoreUnavailable, match=r"records\.db: file is not a database"):
        Store()
    assert path.read_text() == "not a database" * 100


def test_a_store_of_version_1_can_be_read_written_and_pruned():
    with closing(sqlite3.connect(home() / "records.db")) as connection:
        connection.executescript(VERSION_1.read_text("utf-8"))
    with Store() as store:
        where = RunFilter(search="zurich", tool="weather", failed_calls=True, feedback="thumbs_down")
        [run] = store.runs(where).runs
        assert (run.run_id, run.prompt, run.cost, run.tool_calls) == ("one", "Weather in Zürich?", 0.25, 1)
        assert [(each.cause, each.count) for each in store.tools().failures] == [("KeyError: 'Zürich'", 1)]
        [call] = store.run("one").tool_calls
        store.add([call | {"status_code": 0}, run_record("two", at=T)])
        assert (store.stats().tool_calls, store.stats().failed_calls) == (1, 0)
        assert store.prune(datetime.now(UTC)) == Counts(runs=2, records=5)
        assert (store.stats().runs, store.runs(RunFilter(search="zurich")).runs) == (0, [])


def test_old_runs_gain_what_their_records_hold_even_after_an_interrupted_upgrade(location, monkeypatch):
    records = [run_record(f"r{n}", at=T + n, metadata={"customer": f"c{n}"}) for n in range(300)]
    records += [step_record(f"r{n}", at=T + n, real_total_cost=n % 299) for n in range(300)]
    records += [call_record("r7", at=T + 3600, status_code=2, failure="skipped")]
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:1])
        with Store(location) as old, old._database.writing() as connection:
            # The records alone, with facts as short as version 1 could have them.
            rows = [
                (
                    (int(each["run_id"][1:]) + 1 << 27) + index,
                    0,
                    index,
                    b'["run",0,0]',
                    json.dumps(each).encode(),
                )
                for index, each in enumerate(records)
            ]
            connection.execute_over("INSERT INTO records {rows}", rows)
            connection.execute("UPDATE meta SET last_run = 300")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writing, "add", Mock(side_effect=[None, KeyboardInterrupt]))
        Store(location)
    with Store(location) as store:
        assert (store.stats().runs, store.stats().steps, store.stats().other_outcomes) == (
            300,
            300,
            {"skipped": 1},
        )
        assert store.runs(sort="cost").runs[0].run_id == "r298"
        late = RunFilter(outcome="skipped", time_of="call", since=datetime.fromtimestamp(T + 3000, UTC))
        for where in RunFilter(metadata={"customer": "c7"}), RunFilter(search="c7"), late:
            assert [run.run_id for run in store.runs(where).runs] == ["r7"]


def test_a_migration_runs_whole_or_not_at_all_and_locks_older_versions_out(store, location, monkeypatch):
    store.add([run_record()])
    released = migrations.MIGRATIONS
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*released, "CREATE TABLE notes (text {text}); NONSENSE"])
        with pytest.raises(StoreUnavailable, match="syntax error"):
            Store(location)
        patch.setattr(migrations, "MIGRATIONS", [*released, "CREATE TABLE notes (text {text})"])
        with Store(location) as newer:
            assert newer.stats().runs == 1
    for older in (lambda: Store(location), lambda: store.add([run_record()])):
        with pytest.raises(UsageError, match=f"has version {len(released) + 1}.*Upgrade byref"):
            older()


def test_pruning_spares_a_run_that_is_still_active_and_a_dry_run_spares_all(store):
    store.add([run_record("old", at=T), call_record("old", at=T), run_record("long", at=T, took=999)])
    cutoff = datetime.fromtimestamp(T + 500, UTC)
    assert store.prune(cutoff, dry_run=True) == store.prune(cutoff) == Counts(runs=1, records=2)
    assert [run.run_id for run in store.runs().runs] == ["long"]


def test_pruned_text_leaves_the_files_and_they_shrink():
    def contents():
        return b"".join(path.read_bytes() for path in home().iterdir())

    with Store() as store:
        for number in range(3):
            store.add(call_record(f"r{number}-{i}", at=T, result="confidential " * 300) for i in range(200))
        store.add([run_record("new")])
    before = contents()
    with Store() as store:
        store.prune(datetime.fromtimestamp(T + 500, UTC))
    assert b"nfidential" in before
    assert b"nfidential" not in contents()
    assert len(contents()) < len(before) / 5


def test_a_copy_in_postgresql_answers_as_the_original_does():
    with Store() as source, Store(shared_postgres().new_database()) as target:
        source.add(
            call_record(f"run{i % 700}", f"c{i}", at=T + i, result=f"word{i % 9}") for i in range(2100)
        )
        append(run_record("run1", at=T))
        for _ in range(2):
            assert source.copy_to(target) == Counts(runs=700, records=2101)
        for ask in (
            Store.stats,
            Store.tools,
            lambda s: s.run("run1"),
            lambda s: s.runs(RunFilter(search="word3")),
        ):
            assert msgspec.to_builtins(ask(target)) == msgspec.to_builtins(ask(source))


def test_a_database_that_cannot_hold_every_character_is_refused():
    with pytest.raises(UsageError, match="encoding is LATIN1"):
        Store(shared_postgres().new_database("ENCODING 'LATIN1' TEMPLATE template0"))
