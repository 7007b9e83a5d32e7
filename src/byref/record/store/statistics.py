"""Statistics over a span of time, read from the tallies. They are exact to the minute.

A run, a step and a call each count in the minute in which they themselves started.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import pairwise
from typing import Any

from byref.record.store.database import Row, StoreConnection
from byref.record.store.entries import MICROS, NANOS, label
from byref.record.store.periods import DAY, GRAINS, HOUR, MINUTE, WEEK, TimeSpan, cover, divide, span_of
from byref.record.store.results import (
    BadArgument,
    Failure,
    ModelPoint,
    ModelStats,
    Names,
    Point,
    RunPoint,
    Stats,
    ToolReport,
    ToolStats,
    Trends,
    moment,
)
from byref.record.store.tallies import Tally, decode_tally

MAX_GROUPS = 50
_CALENDAR_WIDTHS = (MINUTE, 5 * MINUTE, HOUR, DAY, WEEK)


def _read(
    connection: StoreConnection, query: str, kind: str, spans: Iterable[TimeSpan], name: str | None = None
) -> list[Row]:
    """Run a query on `covered`: the fewest tallies that make up each of the spans."""
    of_name = () if name is None else (label(name),)
    columns = "of_kind, of_grain, since, until" + ", of_name" * len(of_name)
    conditions = "kind = of_kind AND grain = of_grain AND period >= since AND period < until"
    conditions += " AND name = of_name" * len(of_name)
    covered = connection.for_each.format(given="ranges", table="tallies", conditions=conditions)
    return connection.execute_over(
        f"WITH ranges ({columns}) AS ({{rows}}), covered AS ({covered}) {query}",
        [(kind, *each, *of_name) for span in spans for each in cover(*span)],
    )


def _by_name(connection: StoreConnection, kind: str, span: TimeSpan) -> list[tuple[str, Tally]]:
    tallies: defaultdict[str, Tally] = defaultdict(Tally)
    for name, tally in _read(connection, "SELECT name, tally FROM covered", kind, [span]):
        tallies[name].add(decode_tally(tally))
    return sorted(tallies.items(), key=lambda item: (-item[1].count, item[0]))


def _sum(tallies: Iterable[Tally]) -> Tally:
    total = Tally()
    for tally in tallies:
        total.add(tally)
    return total


def _latency(tally: Tally) -> dict[str, Any]:
    p50, p95 = tally.percentiles()
    return {"p50_ms": p50, "p95_ms": p95}


def _calls(tally: Tally) -> dict[str, Any]:
    ran = tally.count - sum(tally.others.values())
    rate = tally.errors / ran if ran else 0.0
    counts = {"calls": tally.count, "errors": tally.errors, "other_outcomes": tally.others}
    return counts | {"error_rate": rate} | _latency(tally)


def _usage(tally: Tally) -> dict[str, Any]:
    return {
        "input_tokens": tally.input_tokens,
        "cached_tokens": tally.cached_tokens,
        "output_tokens": tally.output_tokens,
        "cost": tally.cost / NANOS if tally.priced_steps else None,
        "unpriced_steps": tally.unpriced_steps,
    }


def stats(connection: StoreConnection, span: TimeSpan) -> Stats:
    tools, models = _by_name(connection, "tool_call", span), _by_name(connection, "step", span)
    runs, calls, steps = (
        _sum(tally for _, tally in named) for named in (_by_name(connection, "run", span), tools, models)
    )
    return Stats(
        runs=runs.count,
        failed_runs=runs.errors,
        **_latency(runs),
        steps=steps.count,
        failed_steps=steps.errors,
        tool_calls=calls.count,
        failed_calls=calls.errors,
        other_outcomes=calls.others,
        saved_tokens=calls.saved_tokens,
        **_usage(steps),
        tools=[ToolStats(name=name, saved_tokens=each.saved_tokens, **_calls(each)) for name, each in tools],
        models=[ModelStats(name=name, **_calls(each), **_usage(each)) for name, each in models],
    )


class _Periods:
    """The periods of a chart. Where the span is open, they reach as far as the records of these kinds do."""

    def __init__(
        self,
        connection: StoreConnection,
        kinds: Sequence[str],
        bounds: tuple[datetime | None, datetime | None],
        now: float,
        widths: Sequence[int] = GRAINS,
        zone: tzinfo = UTC,
    ) -> None:
        self._connection = connection
        self.span = start, end = span_of(*bounds)
        since, until = bounds
        extreme = "SELECT {}(period) FROM tallies WHERE kind = ? AND grain = 60"
        sql = f"SELECT ({extreme.format('min')}), ({extreme.format('max')})"
        extremes = [each for kind in kinds for each in connection.execute(sql, (kind, kind))[0]]
        minutes, this_minute = [each for each in extremes if each is not None], int(now) // MINUTE * MINUTE
        if since is None:
            start = min(minutes, default=this_minute)
        if until is None:
            end = max([*minutes, this_minute] if since or not minutes else minutes) + MINUTE
        self._width, self._edges = divide(TimeSpan(start, end), widths, zone)
        self._times = [moment(edge * MICROS) for edge in self._edges]

    def axis(self) -> dict[str, Any]:
        return {"since": self._times[0], "until": self._times[-1], "period_seconds": self._width}

    def series(self, kind: str, name: str | None = None) -> dict[str, dict[int, Tally]]:
        """By name, the most used first, and then by the number of the period."""
        spans = (TimeSpan(max(a, self.span.start), min(b, self.span.end)) for a, b in pairwise(self._edges))
        series: defaultdict[str, dict[int, Tally]] = defaultdict(dict)
        query = "SELECT name, period, tally FROM covered"
        for each, period, encoded in _read(self._connection, query, kind, spans, name):
            tally = decode_tally(encoded)
            if (total := series[each].setdefault(bisect_right(self._edges, period) - 1, tally)) is not tally:
                total.add(tally)
        counts = {each: sum(tally.count for tally in tallies.values()) for each, tallies in series.items()}
        return {each: series[each] for each in sorted(series, key=lambda each: (-counts[each], each))}

    def points(self, tallies: dict[int, Tally]) -> Iterator[tuple[dict[str, Any], Tally]]:
        """Each tally with the times of its period, in order."""
        for index, tally in sorted(tallies.items()):
            yield {"start_time": self._times[index], "end_time": self._times[index + 1]}, tally


def tool_report(
    connection: StoreConnection, since: datetime | None, until: datetime | None, tool: str | None, now: float
) -> ToolReport:
    periods = _Periods(connection, ["tool_call"], (since, until), now)
    tools = []
    for name, tallies in periods.series("tool_call", tool).items():
        total = _sum(tallies.values())
        points = [Point(**times, **_calls(tally)) for times, tally in periods.points(tallies)]
        tools.append(ToolStats(name=name, saved_tokens=total.saved_tokens, points=points, **_calls(total)))

    def most_frequent(kind: str) -> list[Row]:
        query = (
            "SELECT name, detail, CAST(sum(total) AS BIGINT) FROM covered "
            f"GROUP BY name, detail ORDER BY 3 DESC, 1, 2 LIMIT {MAX_GROUPS}"
        )
        return _read(connection, query, kind, [periods.span], tool)

    return ToolReport(
        **periods.axis(),
        tools=tools,
        failures=[Failure(*row) for row in most_frequent("failed")],
        invalid_calls=[Failure(*row) for row in most_frequent("invalid")],
        bad_arguments=[BadArgument(*row) for row in most_frequent("argument")],
    )


def trends(
    connection: StoreConnection, since: datetime | None, until: datetime | None, zone: tzinfo, now: float
) -> Trends:
    periods = _Periods(connection, ["run", "step"], (since, until), now, _CALENDAR_WIDTHS, zone)
    runs = [
        RunPoint(**times, runs=tally.count, failed_runs=tally.errors, **_latency(tally))
        for times, tally in periods.points(periods.series("run").get("", {}))
    ]
    models = {
        name: [ModelPoint(**times, **_calls(each), **_usage(each)) for times, each in periods.points(tallies)]
        for name, tallies in periods.series("step").items()
    }
    return Trends(**periods.axis(), runs=runs, models=models)


def names(connection: StoreConnection) -> Names:
    sql = "SELECT DISTINCT name FROM tallies WHERE kind = ? AND grain = ? AND name <> '' ORDER BY name"
    return Names(
        *([name for (name,) in connection.execute(sql, (kind, GRAINS[-1]))] for kind in ("tool_call", "step"))
    )
