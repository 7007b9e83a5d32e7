"""Where each step and call lies on a run's time axis. Positions are percentages. No I/O."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from byref.observatory.pages.formats import duration, round_up
from byref.observatory.pages.items import CallItem, StepItem, StoryItem

THINNEST = 0.7  # so that what took no time can be seen


class Bar(NamedTuple):
    item: StepItem | CallItem
    x: float
    width: float
    waiting: float  # the part of a step before its first token
    children: "list[Bar]"


class Timeline(NamedTuple):
    bars: list[Bar]
    ticks: list[tuple[float, str]]


def lay_out(items: Sequence[StoryItem], children: Callable[[CallItem], list[CallItem]]) -> Timeline | None:
    timed = [item for item in items if isinstance(item, StepItem | CallItem)]
    if not timed:
        return None
    origin = min(item.start for item in timed)
    total = max(*((item.start - origin) * 1000 + item.milliseconds for item in timed), 1)

    def share(milliseconds: float) -> float:
        return round(min(max(milliseconds / total, 0), 1) * (100 - THINNEST), 2)

    def bar(item: StepItem | CallItem) -> Bar:
        first_token = item.record.get("ttft_ms") if isinstance(item, StepItem) else None
        waiting = share(min(first_token or 0, item.milliseconds))
        inner = [bar(child) for child in children(item)] if isinstance(item, CallItem) else []
        return Bar(
            item, share((item.start - origin) * 1000), max(share(item.milliseconds), THINNEST), waiting, inner
        )

    bars = [bar(item) for item in timed]
    unit = next((unit for unit in (3_600_000, 60_000) if total / 4 > unit / 3), 1)
    interval = max(round_up(total / 5 / unit), 1) * unit
    ticks = [number * interval for number in range(5) if number * interval < total * 0.92]
    return Timeline(bars, [(share(at), duration(at) if at else "0") for at in ticks])
