"""The tools' statistics as SVG paths, in a box one unit wide a period and 100 high. No I/O."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from byref.observatory.pages import formats
from byref.record.store.results import Point, ToolReport, ToolStats

MAX_TIPS = 200  # periods; beyond that, they are too thin to point at


class Chart(NamedTuple):
    paths: dict[str, str]  # by CSS class, from back to front
    labels: tuple[str, str]  # at the top of the axis, and halfway


class Period(NamedTuple):
    slot: int
    start: datetime
    end: datetime
    text: str


class Series:
    """One tool's points, or the sum of several tools', which has no percentiles."""

    def __init__(self, report: ToolReport, tools: Iterable[ToolStats]) -> None:
        self._since, self._period = report.since, timedelta(seconds=report.period_seconds)
        self.slots = max((report.until - report.since) // self._period, 1)
        points: dict[int, Point] = {}
        for tool in tools:
            for point in tool.points:
                slot = (point.start_time - self._since) // self._period
                points[slot] = _sum(points[slot], point) if slot in points else point
        self._points = sorted(points.items())

    def calls(self) -> Chart:
        top = _top(max((point.calls for _, point in self._points), default=0), least=2)
        paths = {
            "bars": self._bars(lambda p: p.calls / top),
            "bars bad": self._bars(lambda p: p.errors / top),
        }
        return Chart(paths, (formats.count(top), formats.count(top / 2)))

    def error_rate(self) -> Chart:
        top = min(_top(max((point.error_rate for _, point in self._points), default=0), least=0.02), 1)
        paths = {"bars bad": self._bars(lambda point: point.error_rate / top)}
        return Chart(paths, (formats.percent(top), formats.percent(top / 2)))

    def latency(self) -> Chart:
        top = _top(max((point.p95_ms or 0 for _, point in self._points), default=0), least=2)
        paths = {
            "line p95": self._line(lambda p: p.p95_ms, top),
            "line p50": self._line(lambda p: p.p50_ms, top),
        }
        return Chart(paths, (formats.duration(top), formats.duration(top / 2)))

    @property
    def period(self) -> str:
        seconds = self._period.total_seconds()
        names = {60: "minute", 86400: "day", 7 * 86400: "week"}
        return names.get(int(seconds)) or formats.duration(seconds * 1000)

    @cached_property
    def periods(self) -> list[Period]:
        periods = []
        for slot, point in self._points if len(self._points) <= MAX_TIPS else ():
            text = f"{formats.plural(point.calls, 'call')}, {point.errors:,} failed"
            text += f" ({formats.percent(point.error_rate)})" if point.errors else ""
            if point.p50_ms is not None:
                text += f"\np50 {formats.duration(point.p50_ms)}, p95 {formats.duration(point.p95_ms)}"
            periods.append(Period(slot, point.start_time, point.start_time + self._period, text))
        return periods

    def _bars(self, share: Callable[[Point], float]) -> str:
        heights = ((slot, share(point) * 100) for slot, point in self._points)
        return "".join(f"M{slot}.1 100h.8v-{max(height, 1):.1f}h-.8z" for slot, height in heights if height)

    def _line(self, value: Callable[[Point], float | None], top: float) -> str:
        """Broken where no call ran. Each piece starts with a dash, so that a lone point shows."""
        parts, previous = [], None
        for slot, point in self._points:
            if (amount := value(point)) is not None:
                spot = f"{slot}.5 {100 - amount / top * 100:.1f}"
                parts.append(f"L{spot}" if previous == slot - 1 else f"M{spot}m-.3 0h.3")
                previous = slot
        return "".join(parts)


def _top(largest: float, least: float) -> float:
    """The top of an axis, whose half is a round number too."""
    return 2 * formats.round_up(max(largest, least) / 2, (1, 2, 3, 4, 5, 6, 8, 10))


def _sum(one: Point, other: Point) -> Point:
    calls, errors = one.calls + other.calls, one.errors + other.errors
    return Point(
        start_time=one.start_time,
        calls=calls,
        errors=errors,
        error_rate=errors / calls,
        p50_ms=None,
        p95_ms=None,
    )
