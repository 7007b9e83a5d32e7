"""What `byref test` prints: each difference as it is found, a line for each file, and a table of models."""

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from byref.chatfile.replay.attempts import Attempt, Contender, Examiner
from byref.chatfile.replay.results import Outcome
from byref.chatfile.replay.scores import ContenderScore, score
from byref.chatfile.replay.suite import ChatSuite
from byref.chatfile.replay.turns import StoredTurn
from byref.cli.console import note, say
from byref.errors import UsageError
from byref.values.adapter import counted


@dataclass
class FileReport:
    name: str
    results: Counter[str]  # by status
    turns: list[StoredTurn]  # none without a model
    examiner: Examiner | None
    attempts: Counter[str] = field(default_factory=Counter)  # by status

    def turns_to_ask(self) -> list[StoredTurn]:
        return [turn for turn in self.turns if not (turn.skipped or turn.broken)]

    @property
    def is_unchecked(self) -> bool:
        if self.examiner is None:
            return self.results.total() == self.results["skipped"]
        return all(turn.skipped and not turn.broken for turn in self.turns)

    @property
    def has_failed(self) -> bool:
        has_broken_turn = any(turn.broken for turn in self.turns)
        has_bad_attempt = self.attempts.total() > self.attempts["passed"]
        return self.is_unchecked or self.results["failed"] > 0 or has_broken_turn or has_bad_attempt

    def turn_counts(self) -> Counter[str]:
        unasked = (
            "failed" if turn.broken else "skipped" for turn in self.turns if turn.broken or turn.skipped
        )
        return self.attempts + Counter(unasked)

    def summary(self) -> str:
        text = _counts(self.results)
        if self.examiner is not None:
            parts = ("turns", _counts(self.turn_counts())), ("results", text)
            text = "; ".join(f"{label}: {counts}" for label, counts in parts if counts)
        unchecked = "no turn was checked" if self.examiner else "nothing was checked"
        text = ", ".join(filter(None, [text, unchecked if self.is_unchecked else ""]))
        return f"{'FAIL' if self.has_failed else 'ok'} {self.name}: {text}"


def _counts(counts: Counter[str]) -> str:
    words = {"error": "without a reply"}
    order = ("passed", "failed", "error", "updated", "skipped")
    return ", ".join(f"{counts[status]} {words.get(status, status)}" for status in order if counts[status])


class Reporter:
    """With `as_json`, stdout gets one object at the end, and all else goes to stderr."""

    def __init__(self, contenders: list[Contender], *, as_json: bool) -> None:
        self.files: list[FileReport] = []
        self.bad_files: dict[str, str] = {}  # the errors by file
        self._contenders, self._as_json = contenders, as_json
        self._attempts: list[Attempt] = []
        self._print = note if as_json else say

    def _show(self, lines: Iterable[str], colour: str) -> None:
        first, *details = lines
        self._print(first, colour)
        for line in details:
            self._print(
                line, None if line[2:5] in ("---", "+++") else {"-": "red", "+": "green"}.get(line[2:3])
            )

    def add_bad_file(self, name: str, error: UsageError) -> None:
        self.bad_files[name] = str(error)
        note(f"byref: {error}", "red")

    def add_file(self, suite: ChatSuite, outcomes: list[Outcome], examiner: Examiner | None) -> None:
        if examiner is not None:  # Effects are compared when the model asks for them.
            outcomes = [outcome for outcome in outcomes if not outcome.is_effect]
        for outcome in outcomes:
            if outcome.status != "passed":
                self._show(outcome.lines(), "yellow" if outcome.status == "skipped" else "red")
        results = Counter[str](outcome.status for outcome in outcomes)
        file = FileReport(suite.script.name, results, suite.turns if examiner else [], examiner)
        self.files.append(file)
        for turn in file.turns:
            if turn.broken:
                self._print(f"{turn.place}: the turn fails with any model. {turn.broken}", "red")
            elif turn.skipped:
                self._print(f"{turn.place}: the turn is skipped: {turn.skipped}", "yellow")
        if examiner is None:
            if count := suite.expectation_count:
                self._print(
                    f"{file.name}: {counted(count, 'expectation')} skipped: give --model NAME", "yellow"
                )
            self._sum_up(file)

    def add_attempt(self, file: FileReport, attempt: Attempt, total: int) -> None:
        self._attempts.append(attempt)
        file.attempts[attempt.status] += 1
        progress = f"[{len(self._attempts)}/{total}] {attempt.turn.place} {attempt.contender}"
        note(f"{progress}: {attempt.status} in {attempt.seconds:.1f} s")
        if attempt.status != "passed":
            self._show(attempt.lines(), "red")

    def _sum_up(self, file: FileReport) -> None:
        self._print(file.summary(), "red" if file.has_failed else "green")

    def finish(self) -> int:
        """Print the end, and return the exit status."""
        scores = [score(contender, self._attempts) for contender in self._contenders]
        for file in self.files if scores else ():
            self._sum_up(file)
        if self._as_json:
            say(json.dumps(self._to_json(scores), indent=2))
        elif self._attempts:
            say("\n" + _table(scores))
        if self.bad_files or any(each.errors for each in scores):
            return 2
        return int(any(file.has_failed for file in self.files))

    def _to_json(self, scores: list[ContenderScore]) -> dict[str, Any]:
        files: list[dict[str, Any]] = [
            {
                "file": file.name,
                "ok": not file.has_failed,
                "results": file.results,
                "turns": file.turn_counts(),
            }
            for file in self.files
        ]
        files += [{"file": name, "ok": False, "error": error} for name, error in self.bad_files.items()]
        attempts = [
            {
                "turn": attempt.turn.place,
                "model": attempt.contender.name,
                "system": attempt.contender.system_file,
                "status": attempt.status,
                "reason": attempt.difference.text if attempt.difference else attempt.error,
                "run_id": attempt.run_id,
                "requests": attempt.usage.requests,
                "tokens": attempt.usage.total_tokens,
                "cost": attempt.usage.cost,
                "seconds": attempt.seconds,
            }
            for attempt in self._attempts
        ]
        return {"files": files, "scores": [*map(dataclasses.asdict, scores)], "attempts": attempts}


def _table(scores: list[ContenderScore]) -> str:
    def shown(number: float | None, layout: str) -> str:
        return "-" if number is None else layout.format(number)

    rows = [["model", "system", "passed", "rate", "95% interval", "requests", "tokens", "cost", "time"]]
    for each in scores:
        rows.append(
            [
                each.model,
                each.system or "",
                f"{each.passed}/{each.passed + each.failed}",
                shown(each.pass_rate, "{:.0%}"),
                "{:.0%} to {:.0%}".format(*each.interval) if each.interval else "-",
                shown(each.requests, "{:.1f}"),
                shown(each.tokens, "{:,.0f}"),
                shown(each.cost, "${:.4f}"),
                shown(each.seconds, "{:.1f} s"),
            ]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    columns = [at for at in range(len(widths)) if at != 1 or scores[0].system]
    lines = [
        "  ".join((row[at].ljust if at < 2 else row[at].rjust)(widths[at]) for at in columns) for row in rows
    ]
    return "\n".join([*lines, "Requests, tokens, cost and time are means of one attempt."])
