"""The span of time that a page is about, and the links from its figures to their runs. No I/O."""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta, tzinfo
from functools import partial
from typing import Any

from byref.observatory.pages import formats, links
from byref.record.store.entries import MICROS
from byref.record.store.moments import parse_span
from byref.record.store.periods import span_of
from byref.record.store.results import moment

_AGES = {
    "15m": "Last 15 minutes",
    "1h": "Last hour",
    "24h": "Last 24 hours",
    "7d": "Last 7 days",
    "30d": "Last 30 days",
}


class Period:
    def __init__(self, query: Mapping[str, str], zone: tzinfo) -> None:
        self.zone = zone
        self.since, self.until = parse_span(query)
        self.choices = _choices(zone)
        asked = {name: query.get(name) for name in ("since", "until")}
        self.name = next((name for name, bounds in self.choices.items() if bounds == asked), None)

    def in_whole_minutes(self) -> tuple[datetime | None, datetime | None]:
        """The span as statistics take it."""
        start, end = span_of(self.since, self.until)
        return self.since and moment(start * MICROS), self.until and moment(end * MICROS)

    def runs_url(self, start: datetime | None = None, end: datetime | None = None, /, **filters: Any) -> str:
        """The list of the runs behind a figure for this span, or for the part of it that a bar covers."""
        since, until = self.in_whole_minutes()
        since = max(filter(None, (since, start)), default=None)
        until = min(filter(None, (until, end)), default=None)
        return links.url("/", filters, since=since and formats.iso(since), until=until and formats.iso(until))

    def link(self, **filters: Any) -> Callable[..., str]:
        """`runs_url` with these filters."""
        return partial(self.runs_url, **filters)


def _choices(zone: tzinfo) -> dict[str, dict[str, str | None]]:
    """The parameters of each period that has a name."""

    def midnight(day: date | None) -> str | None:
        return formats.iso(datetime.combine(day, time(), zone)) if day else None

    today = datetime.now(zone).date()
    monday, first = today - timedelta(days=today.weekday()), today.replace(day=1)
    days = {
        "Today": (today, None),
        "Yesterday": (today - timedelta(days=1), today),
        "This week": (monday, None),
        "Last week": (monday - timedelta(days=7), monday),
        "This month": (first, None),
        "Last month": ((first - timedelta(days=1)).replace(day=1), first),
    }
    choices: dict[str, dict[str, str | None]] = {"All time": {"since": None, "until": None}}
    choices |= {name: {"since": age, "until": None} for age, name in _AGES.items()}
    return choices | {name: {"since": midnight(a), "until": midnight(b)} for name, (a, b) in days.items()}
