import json
import time
from urllib.parse import quote

import pytest

from byref.record import wire
from byref.record.store.entries import prepare
from byref.record.store.results import RunFilter
from byref.record.store.spool import INBOX, Spool, home
from support.observatory import Observatory, batch, call_record, run_record, step_record

T = 1_780_000_000  # 2026-05-28T20:26:40Z


def test_runs_are_filtered_and_paged_and_any_id_can_be_read(observatory):
    odd_id = "a/b c?{é}%2F\n"
    runs = [run_record(f"run{i}", f"question {i}", at=T + i, status_code=2 * (i % 2)) for i in range(5)]
    observatory.post(
        "/v1/custom", batch(*runs, call_record(odd_id, at=T - 9, status_code=2, status_message="No"))
    )

    def ids(**query):
        page = observatory.get("/api/runs", **query).json()
        later = ids(**query | {"cursor": page["next"]}) if page["next"] else []
        return [run["run_id"] for run in page["runs"]] + later

    assert ids(limit=2, status="") == ["run4", "run3", "run2", "run1", "run0", odd_id]
    assert ids(status="error", search="question", until="2026-05-28T22:26:43+02:00") == ["run1"]
    assert ids(failed_calls="true") == ids(tool="weather", cause="No") == [odd_id]
    assert ids(since="1h") == []
    assert ids(sort="duration", limit=4)[-1] == odd_id
    assert observatory.get("/api/runs", limit=1, status="error").json()["total"] == 2
    assert observatory.get(f"/api/runs/{quote(odd_id, safe='')}").json()["run_id"] == odd_id
    assert observatory.get("/api/runs/run9").status == 404
    report = observatory.get("/api/tools", tool="weather").json()
    assert report["failures"] == [{"tool": "weather", "cause": "No", "count": 1}]
    assert report["tools"][0]["points"][0]["start_time"] == "2026-05-28T20:26:00Z"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Observatory(tmp_path_factory.mktemp("api")) as running:
        yield running


@pytest.mark.parametrize(
    "query",
    [
        "status=fine",
        "limit=0",
        "limit=1001",
        "limit=x",
        "cursor=1",
        "since=6M",
        "until=99999999999w",
        "tol=x",
        "cause=x",
        "sort=dear",
        "outcome=fine",
        "time_of=noon",
        "metadata=x",
    ],
)
def test_a_bad_parameter_is_named(server, query):
    answer = server.get(f"/api/runs?{query}")
    assert answer.status == 400
    assert query.partition("=")[0] in answer.json()["message"]


@pytest.mark.parametrize("skew", [-45, 3600])
def test_a_run_is_alive_by_when_it_was_heard_of_and_not_by_its_senders_clock(store, monkeypatch, skew):
    now = time.time()
    store.write([prepare(run_record(at=now + skew - 1, running=True))])
    for later, status in (0, "running"), (wire.LEASE + 30, "crashed"):
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert [run.status for run in store.runs(RunFilter(status=status)).runs] == [status]


def test_a_heartbeat_from_a_slow_clock_shows_as_running(server):
    server.post("/v1/custom", run_record("slow", at=time.time() - 600, running=True))
    assert server.get("/api/runs/slow").json()["summary"]["status"] == "running"


def test_trends_follow_the_days_of_a_zone_when_its_clocks_change(server):
    at = wire.parse_time("2026-03-29T21:30Z")  # half an hour before midnight in Berlin
    server.post(
        "/v1/custom", batch(*(step_record("days", str(n), at=at + 3600 * n, model_used="m") for n in (0, 1)))
    )
    trends = server.get("/api/trends", since="2026-03-20", until="2026-04-05", zone="Europe/Berlin").json()
    assert [(point["start_time"], point["end_time"], point["calls"]) for point in trends["models"]["m"]] == [
        ("2026-03-28T23:00:00Z", "2026-03-29T22:00:00Z", 1),
        ("2026-03-29T22:00:00Z", "2026-03-30T22:00:00Z", 1),
    ]
    for zone in "Berlin", "Europe", "../UTC":
        assert "`zone` must be" in server.get("/api/trends", zone=zone).json()["message"]


def test_what_a_local_program_has_committed_is_in_the_next_answer():
    with Observatory() as server:
        for number in range(3):
            Spool(home() / INBOX).append(json.dumps(run_record(f"run{number}")).encode())
            assert server.get("/api/stats").json()["runs"] == number + 1
