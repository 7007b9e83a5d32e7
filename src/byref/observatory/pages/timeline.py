"""Where each step and call lies on a run's time axis. Positions are percentages. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from byref.observatory.pages.formats import duration, round_up
from byref.observatory.pages.items import CallItem, StepItem, StoryItem

THINNEST = 0.7  # so that what took no time can be seen


class Bar(NamedTuple):
    item: StepItem | CallItem
    x: float
    width: float
    waiting: float  # the part of a step before its first token


class Timeline(NamedTuple):
    bars: list[Bar]
    ticks: list[tuple[float, str]]


def lay_out(items: Sequence[StoryItem]) -> Timeline | None:
    timed = [item for item in items if isinstance(item, StepItem | CallItem)]
    if not timed:
        return None
    origin = min(item.start for item in timed)
    spans = [((item.start - origin) * 1000, item.milliseconds) for item in timed]
    total = max(*(start + length for start, length in spans), 1)

    def share(milliseconds: float) -> float:
        return round(milliseconds / total * (100 - THINNEST), 2)

    bars = []
    for item, (start, length) in zip(timed, spans, strict=True):
        first_token = item.record.get("ttft_ms") if isinstance(item, StepItem) else None
        waiting = share(min(max(first_token or 0, 0), length))
        bars.append(Bar(item, share(start), max(share(length), THINNEST), waiting))
    unit = next((unit for unit in (3_600_000, 60_000) if total / 4 > unit / 3), 1)
    interval = max(round_up(total / 5 / unit), 1) * unit
    ticks = [number * interval for number in range(5) if number * interval < total * 0.92]
    return Timeline(bars, [(share(at), duration(at) if at else "0") for at in ticks])
