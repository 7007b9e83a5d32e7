"""The store of records: what the server, its pages and the command line read and write."""

import logging
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Self

import msgspec

from byref.errors import UsageError
from byref.record import wire
from byref.record.store import links, migrations, relatives, statistics, traces, writing
from byref.record.store.database import Database, Sqlite, StoreConnection, giving_way
from byref.record.store.entries import NANOS, StoreEntry, micros, prepare, run_key, tag
from byref.record.store.listing import RunQuery
from byref.record.store.periods import span_of
from byref.record.store.results import (
    Counts,
    Names,
    RelatedRuns,
    RunCount,
    RunDetail,
    RunFilter,
    RunPage,
    Sort,
    Stats,
    ToolReport,
    Trends,
)
from byref.record.store.runs import RunRow, decode_run
from byref.record.store.spool import INBOX, Spool, home

FILE_NAME = "records.db"
MAX_PAGE = 1000
_BATCH = 2000  # records that catching up or copying adds in one transaction

logger = logging.getLogger("byref.record")


class Store:
    """Methods block, may be called from any thread, and raise `StoreUnavailable` if the database fails.

    Every read first takes in what local programs have committed to the inbox.
    """

    def __init__(self, location: str | Path | None = None) -> None:
        """Open or create the store at a `postgresql://` URL or in a folder, by default `BYREF_HOME`."""
        self._inbox: Spool | None = None
        self._database: Database
        if isinstance(location, str):
            if not location.startswith(("postgresql://", "postgres://")):
                raise UsageError(
                    "The database must be a URL such as postgresql://USER@HOST/NAME. "
                    "To use the SQLite store of another folder, set BYREF_HOME."
                )
            from byref.record.store.postgres import Postgres

            self._database = Postgres(location)
        else:
            folder = location or home()
            self._database, self._inbox = Sqlite(folder / FILE_NAME), Spool(folder / INBOX)
        self.name = self._database.name
        migrations.migrate(self._database)

    def close(self) -> None:
        self._database.close()
        if self._inbox is not None:
            self._inbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def add(self, records: Iterable[wire.Record]) -> None:
        """Check wire records and commit them, all or none. Masking them is up to the caller."""
        self._commit([prepare(wire.check(record)) for record in records])

    def write(self, entries: Sequence[StoreEntry]) -> None:
        """Commit what has just arrived from a sender, whose clock need not agree with ours."""
        now = micros(time.time())
        for entry in entries:
            entry.arrived = now
        self._commit(entries)

    def _commit(self, entries: Sequence[StoreEntry]) -> None:
        with self._changing() as connection:
            traces.add(connection, entries)
            links.link_runs_to_calls(connection, entries)

    def backlog(self) -> int:
        """How many records the next read has to index."""
        with self._database.failures():
            first = self._inbox.first_id() if self._inbox else 0
            return max(self._inbox.last_id() - first + 1, 0) if self._inbox and first else 0

    def catch_up(self) -> None:
        """Index all that the inbox holds now. An entry leaves it only after that, so a crash loses none."""
        if self._inbox is None:
            return
        with self._database.failures():
            last = self._inbox.last_id()
            while last:
                with self._changing() as connection:
                    batch = self._inbox.read(_BATCH)  # under the lock, so that an old version never wins
                    writing.add(connection, list(_readable(body for _, body in batch)))
                if batch:
                    self._inbox.remove(batch[-1][0])
                if not batch or batch[-1][0] >= last:
                    break

    def check(self) -> None:
        """Raise unless the database answers."""
        with self._database.reading() as connection:
            connection.execute("SELECT version FROM meta")

    def revision(self) -> int:
        """A number that grows with every change. Cheap enough to poll."""
        with self._reading() as connection:
            return int(connection.execute("SELECT revision FROM meta")[0][0])

    def runs(
        self,
        where: RunFilter | None = None,
        *,
        sort: Sort = "newest",
        limit: int = 50,
        cursor: str | None = None,
    ) -> RunPage:
        """A page of runs, the greatest first. A cursor holds for the filter and the sort that gave it."""
        if not 1 <= limit <= MAX_PAGE:
            raise UsageError(f"`limit` must be from 1 to {MAX_PAGE}.")
        with self._reading() as connection:
            now = time.time()
            page = RunQuery(connection, where or RunFilter(), now).page(sort, limit, cursor)
        return RunPage([run.summary(now) for run in page.runs], page.next, page.previous)

    def count(self, where: RunFilter | None = None) -> RunCount:
        """How many runs meet the filter."""
        with self._reading() as connection:
            return RunQuery(connection, where or RunFilter(), time.time()).count()

    def run(self, run_id: str) -> RunDetail | None:
        with self._reading() as connection:
            found = connection.execute("SELECT summary FROM runs WHERE run_id = ?", (run_key(run_id),))
            if not found:
                return None
            run = decode_run(found[0][0])
            stored = sorted(writing.records_of(connection, run), key=lambda row: row[1].started)
        detail = RunDetail(run.summary(time.time()), None, [], [], [], {})
        lists = {"step": detail.steps, "tool_call": detail.tool_calls, "feedback": detail.feedback}
        for _, facts, body in stored:
            record = msgspec.json.decode(body)
            if facts.type == "run":
                detail.record = record
            else:
                lists[facts.type].append(record)
            if facts.cost is not None:
                detail.step_costs[record["step_id"]] = facts.cost / NANOS
        links.link_calls_to_steps(detail.steps, detail.tool_calls)
        return detail

    def record(self, kind: str, run_id: str, own_id: str) -> wire.Record | None:
        """One record, by its `wire.key`."""
        with self._reading() as connection:
            return links.find_record(connection, kind, run_id, own_id)

    def step(self, run_id: str, step_id: str) -> wire.Record | None:
        """A `wire.FindStep`."""
        return self.record("step", run_id, step_id)

    def session(self, session_id: str, start: int = 0, limit: int = MAX_PAGE) -> RelatedRuns:
        """The runs of a session, from the position `start`."""
        return self._related([tag("session", session_id)], start, limit)

    def nested_runs(self, run_ids: Iterable[str], start: int = 0, limit: int = MAX_PAGE) -> RelatedRuns:
        """The runs that the tools of these runs started, from the position `start`."""
        return self._related([tag("parent", run_id) for run_id in run_ids], start, limit)

    def _related(self, tags: list[int], start: int, limit: int) -> RelatedRuns:
        with self._reading() as connection:
            found, total = relatives.tagged(connection, tags, start, limit)
        return RelatedRuns([run.summary(time.time()) for run in found], start, total)

    def position_in_session(self, session_id: str, run_id: str) -> int:
        """How many of the session's runs started before this one."""
        with self._reading() as connection:
            return relatives.position(connection, session_id, run_id)

    def earlier_calls(self, session_id: str, run_id: str, call_id: str) -> list[wire.Record]:
        """The latest calls with this id in the session, up to and including that run."""
        with self._reading() as connection:
            return relatives.earlier_calls(connection, session_id, run_id, call_id)

    def run_ids(self, prefix: str, limit: int = 5) -> list[str]:
        """Ids that start with this text, the very text first."""
        sql = "SELECT summary FROM runs WHERE run_id >= ? ORDER BY run_id LIMIT ?"
        with self._reading() as connection:
            found = connection.execute(sql, (run_key(prefix), limit))
        return [run_id for (summary,) in found if (run_id := decode_run(summary).run_id).startswith(prefix)]

    def stats(self, since: datetime | None = None, until: datetime | None = None) -> Stats:
        with self._reading() as connection:
            return statistics.stats(connection, span_of(since, until))

    def tools(
        self, since: datetime | None = None, until: datetime | None = None, tool: str | None = None
    ) -> ToolReport:
        with self._reading() as connection:
            return statistics.tool_report(connection, since, until, tool, time.time())

    def trends(
        self, since: datetime | None = None, until: datetime | None = None, zone: tzinfo = UTC
    ) -> Trends:
        """Runs, and each model's steps, over time. Days and weeks are those of the zone."""
        with self._reading() as connection:
            return statistics.trends(connection, since, until, zone, time.time())

    def names(self) -> Names:
        """The tools and models that occur, for a filter to offer."""
        with self._reading() as connection:
            return statistics.names(connection)

    def prune(self, before: datetime, *, dry_run: bool = False) -> Counts:
        """Remove each run in which nothing has happened since `before`, whole. Other runs lose nothing."""
        self.catch_up()
        cutoff, counts, cursor = micros(before.timestamp()), Counts(), None
        while True:
            with giving_way(), self._database.reading() if dry_run else self._changing() as connection:
                page = RunQuery(connection, RunFilter(until=before), time.time()).page("newest", 300, cursor)
                old = [run for run in page.runs if run.touched < cutoff]
                if not dry_run:
                    links.detach(connection, old)
                    writing.remove(connection, old)
            counts.runs += len(old)
            counts.records += sum(run.records for run in old)
            if not (cursor := page.next):
                break
        if counts.runs and not dry_run:
            with self._database.connection(write=True) as connection:
                connection.reclaim_space()
        return counts

    def copy_to(self, target: "Store", progress: Callable[[Counts], None] = lambda counts: None) -> Counts:
        """Add every record to another store, with the cost that it has here. A repeat doubles nothing."""
        counts, size = Counts(), 0
        batch: list[StoreEntry] = []
        with self._reading() as connection:
            for run in _every_run(connection):
                counts.runs += 1
                for _, facts, body in writing.records_of(connection, run):
                    entry = writing.prepare_again(facts, body)
                    entry.arrived = run.heard
                    batch.append(entry)
                    counts.records += 1
                    size += len(body)
                    if len(batch) == _BATCH or size > 8 << 20:
                        target._commit(batch)
                        progress(counts)
                        batch, size = [], 0
        target._commit(batch)
        return counts

    def secret(self, name: str, *, renew: bool = False) -> str:
        """A random text that is made once, and so is the same for all servers of this store."""
        with self._changing() as connection:
            if renew:
                connection.execute("DELETE FROM secrets WHERE name = ?", (name,))
            sql = "INSERT INTO secrets VALUES (?, ?) ON CONFLICT (name) DO NOTHING"
            connection.execute(sql, (name, secrets.token_hex(24)))
            return str(connection.execute("SELECT secret FROM secrets WHERE name = ?", (name,))[0][0])

    @contextmanager
    def _reading(self) -> Iterator[StoreConnection]:
        self.catch_up()
        with self._database.reading() as connection:
            yield connection

    @contextmanager
    def _changing(self) -> Iterator[StoreConnection]:
        with self._database.writing() as connection:
            migrations.next_revision(connection, self._database)
            yield connection


def _readable(bodies: Iterable[bytes]) -> Iterator[StoreEntry]:
    for body in bodies:
        try:
            yield prepare(wire.check(msgspec.json.decode(body)))
        except (ValueError, RecursionError) as error:  # one bad record must not block the inbox
            logger.warning("A record in the inbox cannot be stored, and is dropped: %s", error)


def _every_run(connection: StoreConnection) -> Iterator[RunRow]:
    seq = 0
    while rows := connection.execute(
        "SELECT seq, summary FROM runs WHERE seq > ? ORDER BY seq LIMIT 500", (seq,)
    ):
        yield from (decode_run(summary) for _, summary in rows)
        seq = rows[-1][0]
