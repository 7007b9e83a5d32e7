"""Finding, sorting and counting runs.

Every filter but search is a tag. A tag's runs are stored in order of start, each with the figures that runs
are sorted by. So a query reads the rows of its rarest tag, and looks up the other tags for each.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from byref.errors import UsageError
from byref.record.store.database import Sql, StoreConnection
from byref.record.store.entries import LATEST, UNNAMED, label, metadata_tag, micros, tag
from byref.record.store.periods import TimeSpan, span_of
from byref.record.store.results import RunCount, RunFilter, Sort
from byref.record.store.runs import RunRow, alive_since, call_tag, decode_run, step_tag
from byref.record.store.search import WordSearch

FEW = 500  # so many runs are quickly looked up one by one
MAX_COUNTED = 10_000  # runs that meet several conditions
MAX_CONFIRMED = 100  # candidates that are checked for a common word, to count them
_COLUMNS = {"newest": "started", "cost": "cost", "duration": "duration", "tokens": "tokens"}
_CURSOR = re.compile(r"(?P<backwards>before-)?(?P<value>[0-9]{1,18})-(?P<run>[0-9]{1,18})")


class _Position(NamedTuple):
    """A run's place in a sorted list, which has the greatest first."""

    value: int
    run: int


class ListedRuns(NamedTuple):
    runs: list[RunRow]
    next: str | None
    previous: str | None


class _Condition(NamedTuple):
    tag: int
    during: TimeSpan | None = None  # in which the calls or steps that give the tag must have started


def _conditions(where: RunFilter) -> list[_Condition]:
    tool = "" if where.tool is None else label(where.tool) or UNNAMED
    if not tool and (where.cause is not None or where.bad_argument is not None):
        raise UsageError("The filters `cause` and `bad_argument` need `tool` as well.")
    outcome = where.outcome or ("failed" if where.failed_calls or where.cause is not None else "")
    calls = [call_tag(tool, outcome, where.cause or "")] if outcome else []
    if where.failed_calls and outcome != "failed":
        calls.append(call_tag(tool, "failed"))
    if where.bad_argument is not None:
        calls.append(tag("argument", tool, where.bad_argument))
    if not calls and (tool or where.time_of == "call"):
        calls.append(call_tag(tool))

    model = "" if where.model is None else label(where.model) or UNNAMED
    wanted = {"failed": where.failed_steps, "unpriced": where.unpriced}
    steps = [step_tag(model, quality) for quality, is_wanted in wanted.items() if is_wanted]
    if not steps and (model or where.time_of == "step"):
        steps.append(step_tag(model))

    properties = {
        "status": "running" if where.status == "crashed" else where.status,
        "session": where.session,
        "feedback": where.feedback,
        "parent": where.parent,
    }
    runs = [tag(name, value) for name, value in properties.items() if value is not None]
    runs += [metadata_tag(key, value) for key, value in where.metadata.items()]

    span = span_of(where.since, where.until)
    return [
        _Condition(each, span if kind == where.time_of != "run" else None)
        for kind, tags in (("call", calls), ("step", steps), ("run", runs))
        for each in tags
    ] or [_Condition(tag("all"))]


def _meets(query: Sql, row: str, condition: _Condition) -> Sql:
    """The query, and that this row of `tags` meets the condition."""
    query = query.then(f"AND {row}.tag = ?", condition.tag)
    if (span := condition.during) is None:
        return query
    return query.then(
        f"AND {row}.last_minute >= ? AND {row}.first_minute < ? "
        f"AND ({row}.first_minute >= ? OR {row}.last_minute < ? OR EXISTS (SELECT 1 FROM minutes "
        f"WHERE run = {row}.run AND tag = {row}.tag AND minute >= ? AND minute < ?))",
        *span * 3,
    )


class RunQuery:
    """The runs that meet a filter, within one transaction."""

    def __init__(self, connection: StoreConnection, where: RunFilter, now: float) -> None:
        self._connection = connection
        is_by_start = where.time_of == "run"
        self._since = micros(where.since.timestamp()) if where.since and is_by_start else 0
        self._until = micros(where.until.timestamp()) if where.until and is_by_start else LATEST
        text = (where.search or "").strip()
        self._search = WordSearch(connection, text) if text else None
        conditions = _conditions(where)
        rarest, *self._others = sorted(conditions, key=self._rough_size) if conditions[1:] else conditions

        rows = _meets(Sql("FROM tags AS t WHERE true"), "t", rarest)
        if self._search and (candidates := self._search.candidates()):
            few = "(t.started, t.run) IN (SELECT started, seq FROM runs WHERE seq IN ({}))"
            among = few if self._search.most_candidates < FEW else "t.run IN ({})"
            rows = rows.then(f"AND {among.format(candidates.text)}", *candidates.parameters)
        rows = rows.then("AND t.started >= ? AND t.started < ?", self._since, self._until)
        for other in self._others:
            rows = rows.then(
                "AND EXISTS (SELECT 1 FROM tags AS o WHERE o.started = t.started AND o.run = t.run"
            )
            rows = _meets(rows, "o", other).then(")")
        if where.status in ("running", "crashed"):
            comparison = ">=" if where.status == "running" else "<"
            sql = f"AND EXISTS (SELECT 1 FROM runs WHERE seq = t.run AND heard {comparison} ?)"
            rows = rows.then(sql, alive_since(now))
        self._rows = rows

    def page(self, sort: Sort, limit: int, cursor: str | None) -> ListedRuns:
        parts = _CURSOR.fullmatch(cursor or "")
        if cursor and not parts:
            raise UsageError("`cursor` must be the `next` or the `previous` of an earlier page.")
        edge = _Position(int(parts["value"]), int(parts["run"])) if parts else None
        backwards = bool(parts and parts["backwards"])
        found = list(islice(self._matches(sort, edge, backwards, limit + 1), limit + 1))
        if backwards and len(found) <= limit:
            return self.page(sort, limit, None)
        shown = sorted(found[:limit], reverse=True)
        first, last = (shown[0], shown[-1]) if shown else (edge, edge)
        sql = "SELECT seq, summary FROM runs WHERE seq IN ({rows})"
        rows = self._connection.execute_over(sql, [(each.run,) for each in shown])
        runs = {seq: decode_run(summary) for seq, summary in rows}
        return ListedRuns(
            [runs[each.run] for each in shown],
            next=f"{last.value}-{last.run}" if last and len(found) > limit else None,
            previous=f"before-{first.value}-{first.run}" if first and edge else None,
        )

    def count(self) -> RunCount:
        """It stops early where each further run would take a lookup."""
        if self._search and self._search.needs_confirming:
            candidates = self._candidates("newest", None, False, MAX_CONFIRMED)
            return RunCount(
                len(self._search.confirm([each.run for each in candidates])), len(candidates) < MAX_CONFIRMED
            )
        rows = self._rows
        if self._others:
            rows = Sql(f"FROM (SELECT 1 {rows.text} LIMIT {MAX_COUNTED}) AS counted", rows.parameters)
        [(count,)] = self._connection.execute(f"SELECT count(*) {rows.text}", rows.parameters)
        return RunCount(count, not self._others or count < MAX_COUNTED)

    def _matches(
        self, sort: Sort, edge: _Position | None, backwards: bool, wanted: int
    ) -> Iterator[_Position]:
        """The runs past the edge, nearest first. Candidates are read in growing batches."""
        search = self._search
        if not (search and search.needs_confirming):
            yield from self._candidates(sort, edge, backwards, wanted)
            return
        size = 8 * wanted
        while True:
            batch = self._candidates(sort, edge, backwards, size)
            for start in range(0, len(batch), size // 8):  # in parts, since the first may be enough
                part = batch[start : start + size // 8]
                confirmed = search.confirm([each.run for each in part])
                yield from (each for each in part if each.run in confirmed)
            if len(batch) < size:
                return
            edge, size = batch[-1], size * 8

    def _candidates(self, sort: Sort, edge: _Position | None, backwards: bool, limit: int) -> list[_Position]:
        column, rows = f"t.{_COLUMNS[sort]}", self._rows
        comparison, direction = (">", "ASC") if backwards else ("<", "DESC")
        if edge:
            rows = rows.then(f"AND ({column}, t.run) {comparison} (?, ?)", *edge)
        sql = f"SELECT {column}, t.run {rows.text} ORDER BY 1 {direction}, 2 {direction} LIMIT ?"
        return [_Position(*row) for row in self._connection.execute(sql, (*rows.parameters, limit))]

    def _rough_size(self, condition: _Condition) -> tuple[int, int]:
        """Orders tags from rare to common: by count, and then by how far back so many runs reach."""
        count, reach = self._connection.execute(
            "SELECT count(*), min(started) FROM (SELECT started FROM tags "
            "WHERE tag = ? AND started >= ? AND started < ? ORDER BY started DESC LIMIT ?) AS newest",
            (condition.tag, self._since, self._until, FEW),
        )[0]
        return count, reach or 0
