"""Sums up a contender's attempts. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from byref.chatfile.replay.attempts import Attempt, Contender

_Z = 1.959964  # for 95%


@dataclass(frozen=True)
class ContenderScore:
    """Attempts that ended in an error count for nothing but `errors`. The figures are means of an attempt."""

    model: str
    system: str | None
    passed: int
    failed: int
    errors: int
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    requests: float | None = None
    tokens: float | None = None
    cost: float | None = None
    seconds: float | None = None


def score(contender: Contender, attempts: Sequence[Attempt]) -> ContenderScore:
    own = [attempt for attempt in attempts if attempt.contender is contender]
    judged = [attempt for attempt in own if attempt.error is None]
    passed = sum(attempt.status == "passed" for attempt in judged)
    counts = contender.name, contender.system_file, passed, len(judged) - passed, len(own) - len(judged)
    if not judged:
        return ContenderScore(*counts)
    costs = [attempt.usage.cost for attempt in judged if attempt.usage.cost is not None]
    return ContenderScore(
        *counts,
        pass_rate=passed / len(judged),
        interval=wilson_interval(passed, len(judged)),
        requests=fmean(attempt.usage.requests for attempt in judged),
        tokens=fmean(attempt.usage.total_tokens for attempt in judged),
        cost=fmean(costs) if len(costs) == len(judged) else None,
        seconds=fmean(attempt.seconds for attempt in judged),
    )


def wilson_interval(passed: int, count: int) -> tuple[float, float]:
    """Where the true rate lies, with a confidence of 95%."""
    middle = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (count - passed) / count + _Z**2 / 4)
    return max((middle - spread) / (count + _Z**2), 0.0), min((middle + spread) / (count + _Z**2), 1.0)
