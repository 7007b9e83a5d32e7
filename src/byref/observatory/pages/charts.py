"""Figures over time as SVG paths, in a box one unit wide a period and 100 high. No I/O."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from byref.observatory.pages import formats
from byref.record.store.results import TimeAxis

Series = Mapping[datetime, float | None]  # by the start of each period, in order


class Chart(NamedTuple):
    paths: dict[str, str]  # by CSS class, from back to front
    labels: tuple[str, str]  # at the top of the axis, and halfway


class Tip(NamedTuple):
    """What pointing at a period says. A click leads to its runs."""

    start: datetime
    end: datetime
    text: str


class Plot:
    """Draws on one axis of time."""

    def __init__(self, axis: TimeAxis, has_readers_days: bool = False) -> None:
        self.since, self.until = axis.since, axis.until
        self.width = timedelta(seconds=axis.period_seconds)
        self.time_form = "day" if has_readers_days and self.width.days else "minute"
        self.slots = max(self.slot(axis.until), 1)

    def slot(self, start: datetime) -> int:
        return round((start - self.since) / self.width)  # rounded, since not all days have 24 hours

    @property
    def period(self) -> str:
        seconds = int(self.width.total_seconds())
        if seconds > 7 * 86400:
            return f"{self.width.days // 7:,} weeks"
        names = {60: "minute", 3600: "hour", 86400: "day", 7 * 86400: "week"}
        return names.get(seconds) or formats.duration(seconds * 1000)

    def bars(self, layers: Mapping[str, Series], label: Callable[[float], str], least: float = 2) -> Chart:
        """Stacked from the bottom up. The axis reaches at least to `least`."""
        totals: defaultdict[datetime, float] = defaultdict(float)
        stacked: dict[str, list[tuple[datetime, float, float]]] = {name: [] for name in layers}
        for name, series in layers.items():
            for start, value in series.items():
                if value and value > 0:
                    stacked[name].append((start, totals[start], value))
                    totals[start] += value
        top = _top(max([least, *totals.values()]))

        def bar(start: datetime, below: float, value: float) -> str:
            bottom, height = 100 - below / top * 100, max(value / top * 100, 1)
            return f"M{self.slot(start)}.1 {bottom:.1f}h.8v-{height:.1f}h-.8z"

        paths = {f"bars {name}": "".join(bar(*each) for each in bars) for name, bars in stacked.items()}
        return Chart(paths, (label(top), label(top / 2)))

    def durations(self, lines: Mapping[str, Series]) -> Chart:
        top = _top(max([2, *(value or 0 for series in lines.values() for value in series.values())]))
        paths = {f"line {name}": self._line(series, top) for name, series in lines.items()}
        return Chart(paths, (formats.duration(top), formats.duration(top / 2)))

    def _line(self, series: Series, top: float) -> str:
        """Broken where nothing ran. Each piece starts with a dash, so that a lone point shows."""
        parts, previous = [], None
        for start, value in series.items():
            if value is not None:
                slot = self.slot(start)
                spot = f"{slot}.5 {100 - value / top * 100:.1f}"
                parts.append(f"L{spot}" if previous == slot - 1 else f"M{spot}m-.3 0h.3")
                previous = slot
        return "".join(parts)


def latency_tip(p50_ms: float | None, p95_ms: float | None) -> str:
    return f"p50 {formats.duration(p50_ms)}, p95 {formats.duration(p95_ms)}"


def _top(largest: float) -> float:
    """The top of an axis, whose half is a round number too."""
    return 2 * formats.round_up(largest / 2, (1, 2, 3, 4, 5, 6, 8, 10))
