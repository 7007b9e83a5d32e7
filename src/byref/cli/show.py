import time

import click

from byref.cli import records
from byref.cli.console import say
from byref.cli.records import (
    fitted,
    open_store,
    print_json,
    usage_line,
)
from byref.errors import UsageError
from byref.observatory.pages.formats import clip, dollars, duration
from byref.observatory.pages.items import CallItem
from byref.observatory.pages.run_view import telling_sample
from byref.observatory.pages.story import Story
from byref.record import wire
from byref.record.store.results import RunDetail

SHOWN = 600  # characters of a value, without --full
CHILDREN_SHOWN = 5


@click.command()
@click.argument("run_id", help="The run's id, or as much of its start as tells it apart.")
@click.option("--full", is_flag=True, help="Do not cut long values or lists of items.")
@records.database
@records.as_json
def command(run_id: str, full: bool, database: str | None, as_json: bool) -> None:
    """Show one recorded run, with its steps and tool calls."""
    with open_store(database) as store:
        candidates = store.run_ids(run_id)
        if len(candidates) > 1 and run_id not in candidates:
            raise UsageError(f"Several runs start with {run_id!r}, such as {', '.join(candidates)}.")
        detail = store.run(candidates[0]) if candidates else None
    if detail is None:
        raise UsageError(f"There is no run {run_id!r} in {store.name}. `byref runs` lists them.")
    if as_json:
        print_json(detail.to_dict())
    else:
        _Printer(detail, full).print()


class _Printer:
    def __init__(self, detail: RunDetail, full: bool) -> None:
        self._detail, self._full = detail, full

    def print(self) -> None:
        detail, run, summary = self._detail, self._detail.record or {}, self._detail.summary
        started = f"{summary.start_time.astimezone():%Y-%m-%d %H:%M:%S %Z}"
        took = duration(summary.duration_ms)
        say(f"run {fitted(summary.run_id, 1000)}: {summary.status}, {started}, {took}")
        self._field("session", summary.session_id)
        self._field("parent", summary.parent_run_id)
        self._field("tokens", usage_line(summary) if summary.input_tokens or summary.output_tokens else None)
        self._field(
            "metadata", ", ".join(f"{key}={value}" for key, value in (run.get("metadata") or {}).items())
        )
        self._field("system", (run.get("prompt") or {}).get("system_prompt"))
        self._field("prompt", (run.get("prompt") or {}).get("user_prompt"))
        self._field("response", run.get("response"))
        self._outcome(run)
        for feedback in detail.feedback:
            self._field("feedback", " ".join(filter(None, (feedback.get("score"), feedback.get("text")))))

        parents = {call.id: call for call in Story(detail, time.time()).calls if call.children}
        # Times are whole milliseconds, so on a tie a call goes after the step that asked for it.
        place = {step["step_id"]: index for index, step in enumerate(detail.steps)}
        for record in sorted(
            detail.steps + [call for call in detail.tool_calls if call.get("parent_call_id") not in parents],
            key=lambda each: (
                wire.parse_time(each["start_time"]),
                place.get(each.get("step_id"), len(place)),
            ),
        ):
            say("")
            self._step(record) if record["type"] == "step" else self._call(record)
            self._outcome(record)
            if parent := parents.get(record.get("tool_call_id", "")):
                self._children(parent)

    def _children(self, parent: CallItem) -> None:
        """The counts, and a line for each child call. Without --full, a few: first those that failed."""
        self._field("items", ", ".join(count.text for count in parent.counts))
        shown = parent.children if self._full else telling_sample(parent.children, CHILDREN_SHOWN)
        for child in shown:
            outcome = child.complaint if child.state == "error" else child.piece("result").text
            outcome = ": ".join(filter(None, (child.failure_label, outcome))) or child.state
            line = f"{child.name} {child.piece('args').text} -> {outcome}"
            self._field(
                f"  {fitted(child.id.removeprefix(parent.id), 7)}", line if self._full else clip(line, 200)
            )
        if left_out := len(parent.children) - len(shown):
            self._field("", f"and {left_out:,} more; --full shows all")

    def _step(self, step: wire.Record) -> None:
        cost = self._detail.step_costs.get(step["step_id"])
        model = step.get("model_used") or step.get("model_requested") or step["step_id"]
        self._heading(f"step {model}", step, *([] if cost is None else [dollars(cost)]))
        self._field("response", step.get("response"))

    def _call(self, call: wire.Record) -> None:
        self._heading(f"call {call['tool_name']}" + (f" -> {call['ref']}" if call.get("ref") else ""), call)
        code = CallItem(call).code
        self._field("args" if code is None else "code", code or call.get("args"))
        for each in call.get("inputs") or ():
            self._field("input", f"{each['reference']} = {each['text']}")
        if call.get("result") != call.get("status_message"):
            self._field("result", call.get("result"))

    def _heading(self, title: str, record: wire.Record, *more: str) -> None:
        status = {wire.OK: "ok", wire.ERROR: "error"}.get(record["status_code"], "partial")
        took = wire.parse_time(record["end_time"]) - wire.parse_time(record["start_time"])
        if record.get("running"):
            facts = ["running" if self._detail.summary.status == "running" else "did not end"]
        else:
            facts = [record.get("failure") or status, duration(1000 * max(took, 0))]
        say(f"{fitted(title)}: {fitted(', '.join([*facts, *more]))}")

    def _outcome(self, record: wire.Record) -> None:
        self._field("message", record.get("status_message"))
        self._field("traceback", record.get("traceback"), whole=True)

    def _field(self, name: str, text: str | None, whole: bool = False) -> None:
        if not text:
            return
        if len(text) > SHOWN and not (whole or self._full):
            text = f"{text[:SHOWN]}... ({len(text):,} characters; --full shows all)"
        say(f"  {name:10}" + text.rstrip().replace("\n", "\n" + " " * 12))
