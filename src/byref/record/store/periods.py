"""Spans of time, and how they divide into the periods that are tallied or drawn. No I/O.

Times here are seconds since the epoch.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

from byref.record.store.entries import LATEST, MICROS, micros

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
GRAINS = (MINUTE, HOUR // 2, 6 * HOUR, DAY, WEEK)  # of the tallies; each divides the next
MAX_PERIODS = 100  # in a chart
_MONDAY = 4 * DAY  # the epoch was a Thursday
_END = LATEST // MICROS


class TimeSpan(NamedTuple):
    """Whole minutes, from `start` up to but not including `end`."""

    start: int
    end: int


def span_of(since: datetime | None, until: datetime | None) -> TimeSpan:
    """The span between two times, widened to whole minutes."""
    start = micros(since.timestamp()) if since else 0
    end = micros(until.timestamp()) if until else LATEST
    return TimeSpan(minute_of(start), -minute_of(-end))


def minute_of(microseconds: int) -> int:
    return microseconds // (MINUTE * MICROS) * MINUTE


def period_of(time: int, width: int) -> int:
    """The start of the period of this width that holds the time. Weeks start on Monday."""
    return time - (time - _MONDAY) % width


def cover(start: int, end: int, grains: Sequence[int] = GRAINS) -> Iterator[tuple[int, int, int]]:
    """A span as ranges of whole periods: coarse ones in the middle, ever finer ones at its ends."""
    if start >= end:
        return
    *finer, grain = grains
    first, last = period_of(start + grain - 1, grain), period_of(end, grain)
    if first < last:
        yield grain, first, last
        yield from cover(start, first, finer)
        yield from cover(last, end, finer)
    else:
        yield from cover(start, end, finer)


def divide(span: TimeSpan, widths: Sequence[int], zone: tzinfo = UTC) -> tuple[int, list[int]]:
    """The finest width that fits the span into a chart, and the edges of its periods on the zone's clock."""
    fitting = (width for width in widths if span.end - span.start <= width * MAX_PERIODS)
    width = next(fitting, None) or -(-(span.end - span.start) // (WEEK * MAX_PERIODS)) * WEEK
    offset = _seconds(datetime.fromtimestamp(span.start, zone).utcoffset())
    on_clock = period_of(span.start + offset, width)
    edges: list[int] = []
    while len(edges) < 2 or edges[-1] < span.end:
        if width >= DAY:  # a day is longer or shorter when the clocks change
            offset = _seconds(zone.utcoffset(datetime(1970, 1, 1) + timedelta(seconds=min(on_clock, _END))))
        edges.append(min(on_clock - offset, _END))
        on_clock += width
    return width, edges


def _seconds(offset: timedelta | None) -> int:
    """In whole minutes, which some offsets of the past were not."""
    return int(offset.total_seconds()) // MINUTE * MINUTE if offset else 0
