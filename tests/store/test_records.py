"""What goes into the store comes out again, once, whatever the order and however often it is sent."""

import itertools
import random
import time
from datetime import UTC, datetime

import pytest

from byref.errors import UsageError
from byref.record import wire
from byref.record.store.results import RunFilter
from support.observatory import call_record, feedback_record, run_record, step_record

T = 1_780_000_000
LONGEST_ID = "".join(map(chr, random.Random(0).sample(range(0x20000, 0x2A000), 1000)))  # and incompressible


def found(store, **conditions):
    return [run.run_id for run in store.runs(RunFilter(**conditions)).runs]


def test_records_come_back_as_sent_with_unknown_fields(store):
    run = run_record(at=T, took=9, response="Fine", metadata={"n": 10**30, "deep": [{}]}, mine="kept")
    steps = [step_record(step_id=name, at=T + i) for i, name in enumerate("ba")]
    call = call_record(at=T + 1, args='{"city": "Oslo"}', result="9")
    store.add([steps[1], call, run, steps[0]])
    detail = store.run("run")
    assert (detail.record, detail.steps, detail.tool_calls) == (run, steps, [call])
    assert store.step("run", "a") == steps[1]
    assert store.run("other") is store.step("run", "c") is store.step("other", "a") is None


def test_every_order_of_arrival_gives_the_same_run(store):
    def records(run_id):
        return [
            run_record(run_id, at=T, took=9, session_id="s"),
            run_record(run_id, at=T, took=0, running=True),
            call_record(run_id, at=T + 2, status_code=2, status_message="No"),
            feedback_record(run_id, at=T + 60),
        ]

    for number, order in enumerate(itertools.permutations(range(4))):
        for index in order:
            store.add([records(f"run{number}")[index]])
    runs = store.runs(RunFilter(status="ok", session="s", failed_calls=True, feedback="thumbs_up")).runs
    assert len(runs) == store.stats().runs == 24
    assert {(run.start_time.timestamp(), run.duration_ms, run.tool_calls) for run in runs} == {(T, 9000, 1)}
    assert found(store, status="incomplete") == found(store, status="running") == []


def test_an_id_is_unique_only_within_its_run_and_type(store):
    store.add([call_record("a", "x"), call_record("b", "x"), step_record("a", "x"), run_record("x")] * 2)
    stats = store.stats()
    assert (stats.runs, stats.steps, stats.tool_calls) == (3, 1, 2)


def test_a_held_call_that_starts_to_run_no_longer_shows_as_held(store):
    store.add([call_record(at=1000, failure="held", status_code=1), call_record(at=1005, running=True)])
    [call] = store.run("run").tool_calls
    assert (call.get("failure"), call["running"], store.stats().tool_calls) == (None, True, 1)


def test_a_replaced_record_leaves_no_trace(store):
    store.add([call_record(name="old", at=T, result="stale", status_code=2, bad_arguments=["city"])])
    store.add([call_record(name="new", at=T + 86400, result="fresh")])
    assert found(store, search="stale") == found(store, tool="old") == found(store, failed_calls=True) == []
    assert found(store, search="fresh", tool="new") == ["run"]
    report = store.tools()
    assert [(tool.name, tool.calls, tool.errors) for tool in report.tools] == [("new", 1, 0)]
    assert report.failures == report.bad_arguments == []


def test_a_run_without_its_record_spans_its_children(store):
    store.add([feedback_record(at=T + 500), call_record(at=T + 5, took=1), step_record(at=T, took=2)])
    summary = store.run("run").summary
    assert (summary.status, summary.start_time.timestamp(), summary.duration_ms) == ("incomplete", T, 6000)


def test_a_run_without_a_heartbeat_has_crashed_until_it_speaks_again(store):
    long_ago = time.time() - 10 * wire.LEASE
    silent = run_record("silent", at=long_ago, running=True)
    store.add([silent, run_record("alive", running=True)])
    assert (found(store, status="crashed"), found(store, status="running")) == (["silent"], ["alive"])
    assert [run.status for run in store.runs().runs] == ["running", "crashed"]
    store.add([run_record("silent", at=long_ago, took=10 * wire.LEASE, running=True)])
    store.add([silent])  # an old heartbeat, sent again
    assert found(store, status="crashed") == []


def test_the_latest_score_counts(store):
    store.add([feedback_record(score="thumbs_down", at=T + 2), feedback_record(at=T + 1)])
    assert (found(store, feedback="thumbs_down"), found(store, feedback="thumbs_up")) == (["run"], [])
    store.add([feedback_record(at=T + 3)])
    assert (found(store, feedback="thumbs_down"), found(store, feedback="any")) == ([], ["run"])


@pytest.mark.parametrize(
    "text", ["nul\0byte", "'; DROP TABLE runs; -- %s ? {rows}", LONGEST_ID, "a/b\nc"], ids=range(4)
)
def test_any_text_can_be_an_id_or_a_name(store, text):
    call = call_record(text, text, text, status_code=2, status_message=text, bad_arguments=[text])
    store.add([call, run_record(text, text, session_id=text), step_record(text, text, model_used=text)])
    assert store.run(text).tool_calls == [call]
    assert found(store, tool=text, model=text, session=text) == store.run_ids(text) == [text]
    assert store.run(text[:-1]) is store.run(f"{text}\udce9") is None
    [failure] = store.tools(tool=text).failures
    assert found(store, tool=failure.tool, cause=failure.cause) == [text]


def test_a_lone_surrogate_is_kept_as_its_escape(store):
    store.add([call_record(name="r\udce9ad", result="caf\udce9.txt")])
    assert store.run("run").tool_calls[0]["result"] == "caf\\udce9.txt"


def test_extreme_times_and_numbers_leave_the_store_readable(store):
    tokens = {"model_used": "gpt-4o", "completion_tokens": 10**12}
    for number, at in enumerate(["0001-01-01T00:00:00+12:00", "9999-12-31T23:59:59-12:00"]):
        times = {"start_time": at, "end_time": "2026-01-01T00:00:00Z"}
        store.add([call_record(f"r{number}", **times), step_record(f"r{number}", **times, **tokens)])
    store.add([step_record("r0", "dear", real_total_cost=1e15)])
    assert found(store) == ["r1", "r0"]
    assert store.tools().tools[0].calls == store.stats().tool_calls == 2
    assert store.stats(until=datetime.max.replace(tzinfo=UTC)).steps == 3


def test_one_bad_record_stores_none(store):
    with pytest.raises(UsageError, match="tool_name"):
        store.add([run_record(), call_record(name=None)])
    assert store.stats().runs == 0


def test_the_revision_grows_with_changes_alone(store):
    before = store.revision()
    assert store.revision() == before
    store.add([run_record()])
    assert store.revision() > before
