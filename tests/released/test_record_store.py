"""`samples/records` is a BYREF_HOME that the release wrote, and `records.json` is what it read there.

Five runs are in the store and one is still in the inbox. One more waits for a server that was down.
"""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
from pages.reading import parse

from byref.record import wire
from byref.record.store.results import RunFilter
from byref.record.store.store import Store
from support.endpoint import Endpoint, run_program, stored_runs
from support.observatory import Observatory

SAMPLES = Path(__file__).parent / "samples"
RELEASED = json.loads((SAMPLES / "records.json").read_text())
URL_THAT_WAS_DOWN, KEY = "http://127.0.0.1:43187", "sample-key"


@pytest.fixture(autouse=True)
def home(private_environment):
    return Path(shutil.copytree(SAMPLES / "records", os.environ["BYREF_HOME"], dirs_exist_ok=True))


def outbox_name(url):
    """As the release named the file for a URL and a key."""
    digests = [hashlib.sha256(text.encode()).hexdigest()[:12] for text in (url, f"{url} {KEY}")]
    return "outbox-{}-{}.db".format(*digests)


def deliver(home, url):
    """Give the waiting files the names that they would have for `url`, and let a new program flush."""
    for path in "/v1/custom", "/v1/feedback":
        (home / outbox_name(URL_THAT_WAS_DOWN + path)).rename(home / outbox_name(url + path))
    _, warnings = run_program("import byref; assert byref.flush(60)", TCC_BASE_URL=url, TCC_API_KEY=KEY)
    assert not warnings


def test_every_record_is_read_as_it_was_written():
    runs = stored_runs()
    assert [run.summary.status for run in runs] == ["ok", "partial", "ok", "ok", "ok", "ok"]
    for run, released in zip(runs, RELEASED["runs"], strict=True):
        lists = {"steps": run.steps, "tool_calls": run.tool_calls, "feedback": run.feedback}
        derived = ("summary", "step_costs")
        assert run.record | lists == {name: value for name, value in released.items() if name not in derived}
        for name in "prompt", "session_id", "parent_run_id", "tools", "input_tokens", "feedback":
            assert getattr(run.summary, name) == released["summary"][name]
    assert runs[0].summary.cost == RELEASED["runs"][0]["summary"]["cost"]


def test_searches_links_and_statistics_work():
    with Store() as store:
        (paused,) = store.runs(RunFilter(search="müller", status="partial")).runs
        resumed = store.runs(RunFilter(session=paused.session_id)).runs[0]
        messages, missing = wire.conversation(store.run(resumed.run_id).record, store.step)
        (nested,) = store.runs(RunFilter(parent="nesting")).runs
        stats = store.stats()
    assert (messages[1]["content"], len(messages), missing) == ("Which order is the fourth?", 11, 0)
    assert nested.response == "Nothing is late."
    assert (stats.runs, stats.tool_calls, stats.failed_calls) == (6, 8, 1)  # a held call does not count


def test_old_runs_can_be_sorted_searched_and_charted_in_the_new_ways():
    first = RELEASED["runs"][0]["summary"]
    costs = sorted(
        (run["summary"]["cost"] for run in RELEASED["runs"] if run["summary"]["cost"]), reverse=True
    )
    with Store() as store:
        assert [run.cost for run in store.runs(sort="cost").runs][: len(costs)] == costs
        assert first["run_id"] in [
            run.run_id for run in store.runs(RunFilter(search=first["session_id"])).runs
        ]
        trends = store.trends()
    assert sum(point.runs for point in trends.runs) == 6
    assert sum(point.cost for point in trends.models["gpt-4o"]) == pytest.approx(sum(costs))


def test_every_run_has_its_page_and_its_download(home):
    with Observatory(home) as server:
        for run in RELEASED["runs"]:
            page = server.get("/run", id=run["run_id"])
            assert page.status == 200
            assert run["summary"]["response"] in page.body.decode()
            assert (
                run["tool_calls"][0]["tool_name"] in server.get("/run/chat", id=run["run_id"]).body.decode()
            )


def test_pages_derive_what_tools_got_the_decision_on_a_pause_and_the_session(home):
    first, paused, resumed, *_ = RELEASED["runs"]
    with Observatory(home) as server:
        assert (
            "Tool got" not in server.get("/run", id=first["run_id"]).body.decode()
        )  # It is past the preview.
        assert parse(server.get("/run", id="in-the-inbox").body.decode()).texts(".inputs dd") == ['"1.50"']
        assert "held, then approved" in server.get("/run", id=paused["run_id"]).body.decode()
        assert "<h1>Withdraw 80 for Müller." in server.get("/run", id=resumed["run_id"]).body.decode()
        session = server.get("/session", id=paused["session_id"]).body.decode()
    assert session.index("the fourth?") < session.index("Withdraw 80") < session.index("not enough money")


def test_unsent_records_reach_a_plain_endpoint_once(home):
    with Endpoint() as endpoint:
        deliver(home, endpoint.url)
    arrived = [record for body in endpoint.records for record in wire.records_in(body)]
    assert sorted(arrived, key=wire.key) == sorted(RELEASED["unsent"], key=wire.key)


def test_unsent_records_reach_our_server(home, tmp_path):
    with Observatory(tmp_path) as server:
        deliver(home, server.url)
        run = server.store.run("unsent")
    arrived = [run.record, *run.steps, *run.tool_calls, *run.feedback]
    assert sorted(arrived, key=wire.key) == sorted(RELEASED["unsent"], key=wire.key)
