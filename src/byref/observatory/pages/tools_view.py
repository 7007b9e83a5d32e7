"""The order of the Tools table, and the charts of its page. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any

from byref.errors import UsageError
from byref.observatory.pages import formats
from byref.observatory.pages.charts import Chart, Plot, Tip, latency_tip
from byref.record.store.results import Point, ToolStats

_ORDERS: dict[str, Callable[[ToolStats], Any]] = {
    "calls": lambda tool: -tool.calls,
    "name": lambda tool: tool.name.casefold(),
    "errors": lambda tool: -tool.errors,
    "error_rate": lambda tool: -tool.error_rate,
    "other_outcomes": lambda tool: -sum(tool.other_outcomes.values()),
    "p50": lambda tool: 1 if tool.p50_ms is None else -tool.p50_ms,
    "p95": lambda tool: 1 if tool.p95_ms is None else -tool.p95_ms,
    "saved": lambda tool: -tool.saved_tokens,
}


def sorted_tools(tools: list[ToolStats], sort: str) -> list[ToolStats]:
    if sort not in _ORDERS:
        raise UsageError(f"`sort` must be one of {', '.join(_ORDERS)}.")
    return sorted(tools, key=_ORDERS[sort])


class CallTotals:
    """The sum of several tools' figures, or of several points."""

    def __init__(self, parts: Iterable[ToolStats | Point]) -> None:
        self.calls = self.errors = 0
        self.other_outcomes: dict[str, int] = Counter()
        for part in parts:
            self.calls += part.calls
            self.errors += part.errors
            for outcome, count in part.other_outcomes.items():
                self.other_outcomes[outcome] += count
        self.ran = self.calls - sum(self.other_outcomes.values())
        self.error_rate = self.errors / self.ran if self.ran else 0.0


class ToolCharts:
    """Calls and failures over time, of some tools together."""

    def __init__(self, plot: Plot, tools: Iterable[ToolStats]) -> None:
        self._plot = plot
        points: dict[datetime, list[Point]] = {}
        for tool in tools:
            for point in tool.points:
                points.setdefault(point.start_time, []).append(point)
        self._periods = [(parts[0], CallTotals(parts)) for _, parts in sorted(points.items())]

    def calls(self) -> tuple[Chart, list[Tip]]:
        tips = []
        for point, total in self._periods:
            parts = [formats.plural(total.calls, "call"), f"{total.errors:,} failed"]
            parts += [f"{count:,} {outcome}" for outcome, count in sorted(total.other_outcomes.items())]
            tips.append(Tip(point.start_time, point.end_time, ", ".join(parts)))
        return _calls_chart(self._plot, {point.start_time: total for point, total in self._periods}), tips

    def error_rate(self) -> tuple[Chart, list[Tip]]:
        rates = {point.start_time: total.error_rate for point, total in self._periods}
        tips = [
            Tip(point.start_time, point.end_time, formats.failure_share(total.errors, total.ran))
            for point, total in self._periods
            if total.errors
        ]
        return self._plot.bars({"bad": rates}, formats.percent, least=0.02), tips


def calls_spark(plot: Plot, tool: ToolStats) -> Chart:
    return _calls_chart(plot, {point.start_time: point for point in tool.points})


def _calls_chart(plot: Plot, periods: Mapping[datetime, Point | CallTotals]) -> Chart:
    others = {start: sum(each.other_outcomes.values()) for start, each in periods.items()}
    layers = {
        "bad": {start: each.errors for start, each in periods.items()},
        "tool": {start: each.calls - each.errors - others[start] for start, each in periods.items()},
        "other": others,
    }
    return plot.bars(layers, formats.count)


def latency_chart(plot: Plot, tool: ToolStats) -> Chart:
    p95 = {point.start_time: point.p95_ms for point in tool.points}
    return plot.durations({"p95": p95, "p50": {point.start_time: point.p50_ms for point in tool.points}})


def latency_tips(tool: ToolStats) -> list[Tip]:
    timed = [point for point in tool.points if point.p50_ms is not None]
    return [Tip(point.start_time, point.end_time, latency_tip(point.p50_ms, point.p95_ms)) for point in timed]
