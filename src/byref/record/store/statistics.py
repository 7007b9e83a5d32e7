"""Statistics over a span of time, read from the tallies. They are exact to the minute."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from byref.record.store.database import StoreConnection
from byref.record.store.entries import LATEST, MICROS, NANOS, label, micros
from byref.record.store.results import (
    BadArgument,
    Failure,
    ModelStats,
    Names,
    Point,
    Stats,
    ToolReport,
    ToolStats,
    moment,
)
from byref.record.store.tallies import GRAINS, Tally, decode_tally

MAX_POINTS = 100
MAX_GROUPS = 50

Span = tuple[int, int]  # in seconds, whole minutes


def span_of(since: datetime | None, until: datetime | None) -> Span:
    start = micros(since.timestamp()) if since else 0
    end = micros(until.timestamp()) if until else LATEST
    return start // (60 * MICROS) * 60, -(-end // (60 * MICROS)) * 60


def _cover(start: int, end: int, grains: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """The span as ranges of whole periods: coarse ones in the middle, ever finer ones at its ends."""
    if start >= end:
        return
    grain = grains[-1]
    first, last = -(-start // grain) * grain, end // grain * grain
    if first < last:
        yield grain, first, last
        yield from _cover(start, first, grains[:-1])
        yield from _cover(last, end, grains[:-1])
    else:
        yield from _cover(start, end, grains[:-1])


def _rows_sql(kind: str, span: Span, tool: str | None, coarsest: int = GRAINS[-1]) -> tuple[str, list[Any]]:
    select = "SELECT * FROM tallies WHERE kind = ? AND grain = ? AND period >= ? AND period < ?"
    name = () if tool is None else (label(tool),)
    ranges = list(_cover(*span, GRAINS[: GRAINS.index(coarsest) + 1])) or [(0, 0, 0)]
    union = " UNION ALL ".join([select + " AND name = ?" * len(name)] * len(ranges))
    return f"({union}) AS covered", [value for each in ranges for value in (kind, *each, *name)]


def _by_name(connection: StoreConnection, kind: str, span: Span) -> list[tuple[str, Tally]]:
    source, parameters = _rows_sql(kind, span, None)
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for name, tally in connection.execute(f"SELECT name, tally FROM {source}", parameters):
        tallies[name].add(decode_tally(tally))
    return _most_used_first(tallies)


def _most_used_first(tallies: dict[str, Tally]) -> list[tuple[str, Tally]]:
    return sorted(tallies.items(), key=lambda item: (-item[1].count, item[0]))


def _sum(tallies: list[tuple[str, Tally]]) -> Tally:
    total = Tally()
    for _, tally in tallies:
        total.add(tally)
    return total


def _calls(tally: Tally) -> dict[str, Any]:
    p50, p95 = tally.percentiles()
    rate = tally.errors / tally.count
    return {"calls": tally.count, "errors": tally.errors, "error_rate": rate, "p50_ms": p50, "p95_ms": p95}


def _usage(tally: Tally) -> dict[str, Any]:
    return {
        "input_tokens": tally.input_tokens,
        "cached_tokens": tally.cached_tokens,
        "output_tokens": tally.output_tokens,
        "cost": tally.cost / NANOS if tally.priced_steps else None,
    }


def _tool(name: str, tally: Tally, points: list[Point]) -> ToolStats:
    return ToolStats(name=name, saved_tokens=tally.saved_tokens, points=points, **_calls(tally))


def stats(connection: StoreConnection, span: Span) -> Stats:
    runs = _sum(_by_name(connection, "run", span))
    tools, models = _by_name(connection, "tool_call", span), _by_name(connection, "step", span)
    calls, steps = _sum(tools), _sum(models)
    return Stats(
        runs=runs.count,
        failed_runs=runs.errors,
        steps=steps.count,
        tool_calls=calls.count,
        failed_calls=calls.errors,
        saved_tokens=calls.saved_tokens,
        unpriced_steps=steps.unpriced_steps,
        **_usage(steps),
        tools=[_tool(name, tally, []) for name, tally in tools],
        models=[ModelStats(name=name, **_calls(tally), **_usage(tally)) for name, tally in models],
    )


def tool_report(
    connection: StoreConnection, since: datetime | None, until: datetime | None, tool: str | None, now: float
) -> ToolReport:
    span = start, end = span_of(since, until)
    extreme = "(SELECT {}(period) FROM tallies WHERE kind = 'tool_call' AND grain = 60)"
    [(earliest, latest)] = connection.execute(f"SELECT {extreme.format('min')}, {extreme.format('max')}")
    this_minute = int(now) // 60 * 60
    if since is None:
        start = this_minute if earliest is None else earliest
    if until is None:
        end = (this_minute if since or latest is None else latest) + 60
    grain = next((grain for grain in GRAINS if end - start <= grain * MAX_POINTS), GRAINS[-1])

    source, parameters = _rows_sql("tool_call", span, tool, grain)
    series: defaultdict[str, dict[int, Tally]] = defaultdict(dict)
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for name, period, encoded in connection.execute(f"SELECT name, period, tally FROM {source}", parameters):
        tally = decode_tally(encoded)
        totals[name].add(tally)
        if (point := series[name].setdefault(period - period % grain, tally)) is not tally:
            point.add(tally)
        end = max(end, period + 60)

    def points(name: str) -> list[Point]:
        return [
            Point(start_time=moment(at * MICROS), **_calls(tally))
            for at, tally in sorted(series[name].items())
        ]

    return ToolReport(
        since=moment(start // grain * grain * MICROS),
        until=moment(-(-max(end, start + 1) // grain) * grain * MICROS),
        period_seconds=grain,
        tools=[_tool(name, tally, points(name)) for name, tally in _most_used_first(totals)],
        failures=[Failure(*row) for row in _most_frequent(connection, "failure", span, tool)],
        bad_arguments=[BadArgument(*row) for row in _most_frequent(connection, "argument", span, tool)],
    )


def _most_frequent(connection: StoreConnection, kind: str, span: Span, tool: str | None) -> list[Any]:
    source, parameters = _rows_sql(kind, span, tool)
    return connection.execute(
        f"SELECT name, detail, CAST(sum(total) AS BIGINT) FROM {source} "
        f"GROUP BY name, detail ORDER BY 3 DESC, 1, 2 LIMIT {MAX_GROUPS}",
        parameters,
    )


def names(connection: StoreConnection) -> Names:
    sql = "SELECT DISTINCT name FROM tallies WHERE kind = ? AND grain = ? AND name <> '' ORDER BY name"
    return Names(
        *([name for (name,) in connection.execute(sql, (kind, GRAINS[-1]))] for kind in ("tool_call", "step"))
    )
