"""Running totals by period, kept as records come and go, so that statistics never read the records."""

import math
from collections import defaultdict

import msgspec
from msgspec import Struct

from byref.record.store.database import StoreConnection
from byref.record.store.entries import Facts
from byref.record.store.periods import GRAINS, minute_of, period_of
from byref.record.store.runs import bump

_BIN_WIDTH = math.log(1.05)  # so a bin's middle is within 2.5 % of all that it holds

Key = tuple[str, int, int, str, str]  # kind, grain, start of the period in seconds, name, detail


class Tally(Struct, array_like=True, gc=False):
    count: int = 0
    errors: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    saved_tokens: int = 0
    cost: int = 0
    priced_steps: int = 0
    unpriced_steps: int = 0
    durations: dict[int, int] = {}  # a histogram
    others: dict[str, int] = {}  # outcomes that are neither a success nor one of the errors

    def add(self, other: "Tally") -> None:
        self.count += other.count
        self.errors += other.errors
        self.input_tokens += other.input_tokens
        self.cached_tokens += other.cached_tokens
        self.output_tokens += other.output_tokens
        self.saved_tokens += other.saved_tokens
        self.cost += other.cost
        self.priced_steps += other.priced_steps
        self.unpriced_steps += other.unpriced_steps
        for outcome, count in other.others.items():
            bump(self.others, outcome, count)
        durations = self.durations
        for index, count in other.durations.items():
            if total := durations.get(index, 0) + count:
                durations[index] = total
            else:
                del durations[index]

    def percentiles(self) -> tuple[float | None, float | None]:
        """The 50th and the 95th by nearest rank, in milliseconds."""
        total, seen = sum(self.durations.values()), 0
        median = None
        for index, count in sorted(self.durations.items()):
            seen += count
            if median is None and seen * 2 >= total:
                median = _milliseconds(index)
            if seen * 20 >= total * 19:
                return median, _milliseconds(index)
        return None, None


def _milliseconds(index: int) -> float:
    return float(f"{math.exp(index * _BIN_WIDTH) / 1000:.4g}") if index >= 0 else 0.0


decode_tally = msgspec.json.Decoder(Tally).decode


class TallyChanges:
    """What one transaction adds to the tallies and takes from them."""

    def __init__(self) -> None:
        self._minutes: defaultdict[Key, Tally] = defaultdict(Tally)

    def count(self, facts: Facts, sign: int) -> None:
        if facts.outcome == "held":  # the run that resumes it records it again
            return
        minute = minute_of(facts.started)
        tally = self._minutes[facts.type, 60, minute, facts.name, ""]
        tally.count += sign
        if facts.outcome == "failed":
            tally.errors += sign
        elif facts.outcome != "ok":
            bump(tally.others, facts.outcome, sign)
        if facts.timed:
            duration = facts.ended - facts.started
            bump(tally.durations, round(math.log(duration) / _BIN_WIDTH) if duration else -1, sign)
        if facts.type == "step":
            facts.add_usage_to(tally, sign)
            return
        tally.saved_tokens += sign * facts.saved_tokens
        if facts.cause:
            self._minutes[facts.outcome, 60, minute, facts.name, facts.cause].count += sign
        for name in facts.bad_arguments:
            self._minutes["argument", 60, minute, facts.name, name].count += sign

    def save(self, connection: StoreConnection) -> None:
        nothing = Tally()
        finer = {key: tally for key, tally in self._minutes.items() if tally != nothing}
        changed = dict(finer)
        for grain in GRAINS[1:]:
            coarser: defaultdict[Key, Tally] = defaultdict(Tally)
            for (kind, _, period, name, detail), tally in finer.items():
                coarser[kind, grain, period_of(period, grain), name, detail].add(tally)
            changed |= coarser
            finer = coarser

        columns = "kind, grain, period, name, detail"
        among = f"FROM tallies WHERE ({columns}) IN ({{rows}})"
        for row in connection.execute_over(f"SELECT {columns}, tally {among}", list(changed)):
            stored = decode_tally(row[5])
            stored.add(changed[row[:5]])
            changed[row[:5]] = stored
        connection.execute_over(f"DELETE {among}", [key for key, tally in changed.items() if not tally.count])
        connection.execute_over(
            f"INSERT INTO tallies {{rows}} ON CONFLICT ({columns}) "
            "DO UPDATE SET total = excluded.total, tally = excluded.tally",
            [
                (*key, tally.count, msgspec.json.encode(tally))
                for key, tally in changed.items()
                if tally.count
            ],
        )
