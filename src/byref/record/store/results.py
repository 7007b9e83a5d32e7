"""What the store is asked, and what it answers. The JSON API and `--json` print these as they are.

Times are in UTC. A cost is in US dollars, and None where no step has a known price.
"""

from datetime import UTC, datetime, timedelta
from typing import Literal

from msgspec import Struct

from byref.record.wire import Record

Status = Literal["ok", "partial", "error", "running", "crashed", "incomplete"]
"""`incomplete` is a run that other records name, but whose own record has not arrived."""

Outcome = Literal["failed", "invalid", "denied", "skipped", "unfinished"]
"""How a call went, if not well. Only `failed` is the tool's own fault: it raised, or timed out.

An `invalid` call was the model's mistake, and a `skipped` one did not run, mostly since another had failed.
An `unfinished` one has no result: it still runs, was interrupted, or died with its process.
"""

Sort = Literal["newest", "cost", "duration", "tokens"]

_EPOCH = datetime.fromtimestamp(0, UTC)


def moment(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=micros)


class RunFilter(Struct, frozen=True, kw_only=True):
    """A run must meet every condition that is not None."""

    search: str | None = None  # words that the run's records hold, or the run's id
    status: Status | None = None
    tool: str | None = None
    model: str | None = None
    session: str | None = None
    feedback: str | None = None  # the latest score, or "any"
    failed_calls: bool = False  # a call failed, of `tool` if that is given
    outcome: Outcome | None = None  # a call went this way, of `tool` if that is given
    cause: str | None = None  # with `tool`: a `Failure.cause`, of a failed call unless `outcome` is given
    bad_argument: str | None = None  # with `tool`: a `BadArgument.argument`
    failed_steps: bool = False  # a step failed, of `model` if that is given
    unpriced: bool = False  # a step has tokens and no price, of `model` if that is given
    metadata: dict[str, str] = {}  # pairs as `metadata.pairs` gives them
    parent: str | None = None  # the id of the run in one of whose calls it ran
    since: datetime | None = None  # started at or after
    until: datetime | None = None  # started before
    # Whose start `since` and `until` are about: the run's, or that of the call or step that meets the other
    # conditions. Those count by the minute, as they do in statistics.
    time_of: Literal["run", "call", "step"] = "run"


class RunSummary(Struct, kw_only=True):
    run_id: str
    status: Status
    start_time: datetime
    end_time: datetime  # until the run ends, its last sign of life
    duration_ms: float
    prompt: str  # these three are cut to 200 characters
    response: str
    status_message: str
    session_id: str | None
    parent_run_id: str | None
    parent_call_id: str | None
    steps: int
    tool_calls: int
    failed_calls: int
    other_outcomes: dict[str, int]  # calls by `Outcome`, besides those that failed
    held_calls: int  # of `tool_calls`; the run that decides on one has it again
    tools: dict[str, int]  # calls by tool
    models: dict[str, int]  # steps by model
    input_tokens: int  # the cached ones too
    cached_tokens: int
    output_tokens: int
    saved_tokens: int
    cost: float | None
    unpriced_steps: int  # steps that used tokens and are not in `cost`
    feedback: str | None  # the latest score


class RunPage(Struct):
    runs: list[RunSummary]
    next: str | None  # the cursor of the next page
    previous: str | None


class RunCount(Struct):
    total: int
    total_is_exact: bool  # if not, there are at least so many


class RelatedRuns(Struct):
    runs: list[RunSummary]  # oldest first
    start: int  # how many come before these
    total: int


class RunDetail(Struct):
    """A run with its wire records, each list in order of start."""

    summary: RunSummary
    record: Record | None
    steps: list[Record]
    tool_calls: list[Record]
    feedback: list[Record]
    step_costs: dict[str, float]  # by step id, where known

    def to_dict(self) -> Record:
        """The run's wire fields, plus the lists."""
        own = self.record or {"type": "run", "run_id": self.summary.run_id}
        lists = {"steps": self.steps, "tool_calls": self.tool_calls, "feedback": self.feedback}
        return own | lists | {"summary": self.summary, "step_costs": self.step_costs}


class _CallFigures(Struct, kw_only=True):
    calls: int
    errors: int
    other_outcomes: dict[str, int]  # by `Outcome`
    error_rate: float  # among those that have none of the other outcomes
    p50_ms: float | None  # within 2.5 %; None if no call ran to its end
    p95_ms: float | None


class Point(_CallFigures, kw_only=True):
    start_time: datetime
    end_time: datetime


class ToolStats(_CallFigures, kw_only=True):
    name: str
    saved_tokens: int
    points: list[Point] = []  # in order of time; periods without a call are left out


class _StepFigures(_CallFigures, kw_only=True):
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    cost: float | None
    unpriced_steps: int


class ModelStats(_StepFigures, kw_only=True):
    name: str  # empty for steps that name no model


class ModelPoint(_StepFigures, kw_only=True):
    start_time: datetime
    end_time: datetime


class RunPoint(Struct, kw_only=True):
    start_time: datetime
    end_time: datetime
    runs: int
    failed_runs: int
    p50_ms: float | None
    p95_ms: float | None


class Stats(Struct, kw_only=True):
    runs: int
    failed_runs: int
    p50_ms: float | None  # of the runs that have ended
    p95_ms: float | None
    steps: int
    failed_steps: int
    tool_calls: int
    failed_calls: int
    other_outcomes: dict[str, int]
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    saved_tokens: int
    cost: float | None
    unpriced_steps: int
    tools: list[ToolStats]  # most used first, without points
    models: list[ModelStats]


class Failure(Struct):
    tool: str
    cause: str
    count: int


class BadArgument(Struct):
    tool: str
    argument: str
    count: int


class TimeAxis(Struct, kw_only=True):
    since: datetime  # what a chart should span: the start of the first period, the end of the last
    until: datetime
    period_seconds: int  # the width of a point


class Trends(TimeAxis, kw_only=True):
    """Points are in order of time, and periods in which nothing started are left out."""

    runs: list[RunPoint]
    models: dict[str, list[ModelPoint]]  # most used first


class ToolReport(TimeAxis, kw_only=True):
    tools: list[ToolStats]  # most used first
    failures: list[Failure]  # the 50 most frequent
    invalid_calls: list[Failure]
    bad_arguments: list[BadArgument]


class Names(Struct):
    tools: list[str]
    models: list[str]


class Counts(Struct):
    runs: int = 0
    records: int = 0
