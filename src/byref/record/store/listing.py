"""Finding runs, newest first.

Every filter but search is a tag, and each tag's runs are stored in the order of the list. So a query walks
the rarest of its tags and stops when the page is full, however many runs there are.
"""

from typing import Any, NamedTuple

from byref.errors import UsageError
from byref.record.store import words
from byref.record.store.database import StoreConnection
from byref.record.store.entries import LATEST, label, micros, run_key, tag
from byref.record.store.results import RunFilter
from byref.record.store.runs import RUN_SHIFT, RunRow, alive_since, decode_run

FEW = 800  # up to this many matches, sorting them is quicker than scanning the list of runs
_ALL_IDS = (0, 2**63 - 1)
_NEWEST_FIRST = "ORDER BY t.started DESC, t.run DESC LIMIT ?"

Position = tuple[int, int]  # a run's start and its number


class _Sql(NamedTuple):
    text: str
    parameters: tuple[Any, ...] = ()

    def then(self, text: str, *parameters: Any) -> "_Sql":
        return _Sql(f"{self.text} {text}", self.parameters + parameters)


def cursor_of(run: RunRow) -> str:
    return f"{run.started}-{run.seq}"


def _position(cursor: str) -> Position:
    started, _, seq = cursor.partition("-")
    if not all(part.isascii() and part.isdigit() and len(part) <= 18 for part in (started, seq)):
        raise UsageError("`cursor` must be the `next` of an earlier page.")
    return int(started), int(seq)


def find_runs(
    connection: StoreConnection, where: RunFilter, limit: int, cursor: str | None, now: float
) -> list[RunRow]:
    since = micros(where.since.timestamp()) if where.since else 0
    before = (micros(where.until.timestamp()) if where.until else LATEST, 0)
    if cursor:
        before = min(before, _position(cursor))
    tags = _tags(where)
    if len(tags) > 1:
        tags.sort(key=lambda each: _rough_size(connection, each, since, before))

    finder = _RunSearch(connection, tags, since, where.status, now)
    search = (where.search or "").strip()
    found = finder.search(search, before, limit) if search else finder.walk(before, limit)
    rows = connection.execute_over(
        "SELECT summary FROM runs WHERE seq IN ({rows})", [(seq,) for seq in found]
    )
    return sorted((decode_run(row[0]) for row in rows), key=lambda run: (-run.started, -run.seq))


def _tags(where: RunFilter) -> list[int]:
    tool = () if where.tool is None else (label(where.tool),)
    if not tool and (where.cause is not None or where.bad_argument is not None):
        raise UsageError("The filters `cause` and `bad_argument` need `tool` as well.")
    wanted: list[tuple[Any, ...]] = [
        ("status", "running" if where.status == "crashed" else where.status),
        ("tool", *(tool or (None,))),
        ("model", where.model and label(where.model)),
        ("session", where.session),
        ("feedback", where.feedback),
        ("parent", where.parent),
        ("failed", *(tool if where.failed_calls else (None,))),
        ("cause", *tool, where.cause),
        ("argument", *tool, where.bad_argument),
    ]
    return [tag(*parts) for parts in wanted if parts[-1] is not None] or [tag("all")]


def _rough_size(connection: StoreConnection, tag: int, since: int, before: Position) -> tuple[int, int]:
    """Orders tags from rare to common: by count, and then by how far back so many runs reach."""
    count, reach = connection.execute(
        "SELECT count(*), min(started) FROM (SELECT started FROM tags "
        "WHERE tag = ? AND started >= ? AND started <= ? ORDER BY started DESC LIMIT ?) AS newest",
        (tag, since, before[0], FEW),
    )[0]
    return count, reach or 0


def _in_range(source: _Sql, since: int, before: Position) -> _Sql:
    return source.then("AND t.started >= ? AND (t.started, t.run) < (?, ?)", since, *before)


class _RunSearch(NamedTuple):
    connection: StoreConnection
    tags: list[int]  # rarest first
    since: int
    status: str | None
    now: float

    def walk(self, before: Position, limit: int) -> list[int]:
        return self._newest(self._filtered(self._rarest_tag(self.since, before), self.tags[1:]), limit)

    def search(self, text: str, before: Position, limit: int) -> list[int]:
        terms = words.terms(text)
        if len(terms) > words.MAX_TERMS:
            raise UsageError(f"A search can have up to {words.MAX_TERMS} words.")
        query = self.connection.word_query(terms)
        matching = self.connection.matching_ids
        runs_matching = f"SELECT id >> {RUN_SHIFT} FROM ({matching}) AS matches"

        counting = f"SELECT count(*) FROM ({matching} LIMIT {FEW}) AS matches"
        if not terms or self.connection.execute(counting, (query, *_ALL_IDS))[0][0] < FEW:
            source = _Sql("FROM (SELECT seq AS run, started FROM runs WHERE seq IN (")
            source = source.then("SELECT seq FROM runs WHERE run_id = ?", run_key(text))
            if terms:
                source = source.then(f"UNION {runs_matching}", query, *_ALL_IDS)
            source = _in_range(source.then(")) AS t WHERE true"), self.since, before)
            return self._newest(self._filtered(source, self.tags), limit)

        # Common words: take the list in growing windows, and ask the index only about each window's ids.
        found: list[int] = []
        size = 4 * limit
        while len(found) < limit:
            rest = self._rarest_tag(self.since, before)
            sql = f"SELECT t.started {rest.text} {_NEWEST_FIRST} OFFSET ?"
            edge = self.connection.execute(sql, (*rest.parameters, 1, size))
            oldest = edge[0][0] if edge else self.since
            window = self._rarest_tag(oldest, before)
            sql = f"SELECT min(t.run), max(t.run) {window.text}"
            [(first, last)] = self.connection.execute(sql, window.parameters)
            if first is not None:
                ids = first << RUN_SHIFT, (last + 1) << RUN_SHIFT
                window = window.then(f"AND t.run IN ({runs_matching})", query, *ids)
                found += self._newest(self._filtered(window, self.tags[1:]), limit - len(found))
            if not edge:
                break
            before, size = (oldest, 0), size * 4
        return found

    def _rarest_tag(self, since: int, before: Position) -> _Sql:
        return _in_range(_Sql("FROM tags AS t WHERE t.tag = ?", (self.tags[0],)), since, before)

    def _filtered(self, source: _Sql, tags: list[int]) -> _Sql:
        for each in tags:
            source = source.then(
                "AND EXISTS (SELECT 1 FROM tags WHERE tag = ? AND started = t.started AND run = t.run)",
                each,
            )
        if self.status in ("running", "crashed"):
            comparison = ">=" if self.status == "running" else "<"
            source = source.then(
                f"AND EXISTS (SELECT 1 FROM runs WHERE seq = t.run AND ended {comparison} ?)",
                alive_since(self.now),
            )
        return source

    def _newest(self, source: _Sql, limit: int) -> list[int]:
        sql = f"SELECT t.run {source.text} {_NEWEST_FIRST}"
        return [seq for (seq,) in self.connection.execute(sql, (*source.parameters, limit))]
