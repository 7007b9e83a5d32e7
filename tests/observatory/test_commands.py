import json
import socket
import subprocess

import pytest

from byref.record.store.store import Store
from support.observatory import BYREF, call_record, feedback_record, run_record, step_record
from support.postgres import free_port, shared_postgres

T = 1_780_000_000
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b31m\x7f[bold]x[/bold]\u202e"
RUN = run_record("3f2a-old", "Weather in Zürich?", at=T, took=2, response="Sunny", session_id="s")
RUN["metadata"] = {"plan": "a=b"}
STEP = step_record("3f2a-old", at=T, model_used="tiny", completion_tokens=12, real_total_cost=0.25)
CALL = call_record("3f2a-old", at=T + 1, args='{"city": 1}', status_code=2, traceback="Traceback: boom")
RECORDS = [RUN, STEP, CALL, feedback_record("3f2a-old", at=T), run_record("3f9c-new", "Later", status_code=2)]


def byref(*arguments, status=0):
    done = subprocess.run([*BYREF, *arguments], capture_output=True, encoding="utf-8")
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture
def filled():
    with Store() as store:
        store.add(RECORDS)
        yield store


def test_json_of_each_command(store, location, monkeypatch):
    store.add(RECORDS)
    if isinstance(location, str):
        monkeypatch.setenv("BYREF_DATABASE", location)
    assert [run["run_id"] for run in json.loads(byref("runs", "--json"))] == ["3f9c-new", "3f2a-old"]
    shown = json.loads(byref("show", "3f2a-old", "--json"))
    assert shown.items() >= (RUN | {"steps": [STEP], "tool_calls": [CALL]}).items()
    stats = json.loads(byref("stats", "--json"))
    assert (stats["runs"], stats["steps"], stats["tool_calls"], stats["cost"]) == (2, 1, 1, 0.25)
    assert json.loads(byref("prune", "--older-than", "2026-05-29", "--json")) == {"runs": 1, "records": 4}
    assert store.run("3f2a-old") is None


def test_text_of_each_command(filled):
    head, line = byref("runs", "zurich", "--failed-calls", "--until", "1h").splitlines()
    assert head.split()[:3] == ["RUN", "STARTED", "STATUS"]
    assert line.split()[3:] == ["ok", "2", "s", "1", "1", "12", "$0.2500", "Weather", "in", "Zürich?"]
    assert byref("runs", "--sort", "cost", "-n", "1").splitlines()[1] == line
    assert byref("runs", "--metadata", "plan=a=b").splitlines()[1:] == [line]
    shown = byref("show", "3f2")
    parts = [
        "Weather in Zürich?",
        "thumbs_up",
        "step tiny: ok, 500 ms, $0.2500",
        "call weather: error",
        "boom",
    ]
    assert sorted(parts, key=shown.index) == parts
    assert "runs        1 (1 failed)" in byref("stats", "--since", "1h")
    assert byref("prune", "--older-than", "1h", "--dry-run").startswith("Would delete 1 run (4 records)")
    assert filled.stats().runs == 2


def test_recorded_text_cannot_steer_the_terminal():
    with Store() as store:
        texts = dict.fromkeys(["args", "result", "status_message", "traceback", "ref", "failure"], HOSTILE)
        run = run_record(f"r{HOSTILE}", HOSTILE, metadata={HOSTILE: HOSTILE}, session_id=HOSTILE)
        store.add([run, call_record(run["run_id"], name=HOSTILE, **texts)])
    for arguments in ["runs"], ["show", "r"], ["stats"], ["show", "r", "--json"]:
        printed = byref(*arguments)
        assert "[bold]x[/bold]" in printed
        assert printed.replace("\n", "").isprintable()


def test_a_limit_beyond_one_page():
    with Store() as store:
        store.add(run_record(f"run{i}", at=T + i) for i in range(1200))
    assert [run["run_id"] for run in json.loads(byref("runs", "-n", "1100", "--json"))] == [
        f"run{i}" for i in range(1199, 99, -1)
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("show 3f", "Several runs start with '3f'"),
        ("show nothing", "There is no run 'nothing'"),
        ("prune --older-than 6M", "--older-than must be an age"),
        ("prune --older-than 30", "--older-than must be an age"),
        ("runs --metadata acme", "--metadata takes KEY=VALUE"),
        ("stats --database records.db", "postgresql://"),
        ("serve --port 0 --allow-host *", "one exact name"),
    ],
)
def test_a_mistake_gets_one_line_and_deletes_nothing(filled, arguments, said):
    [line] = byref(*arguments.split(), status=2).splitlines()
    assert said in line
    assert filled.stats().runs == 2


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"port {port}" in byref("serve", "--port", port, status=2)


@pytest.mark.parametrize("password", ["hunter2", "hunter2%", "x@hunter2"])
def test_an_error_never_shows_the_databases_password(password):
    said = byref("runs", "--database", f"postgresql://me:{password}@127.0.0.1:{free_port()}/db", status=2)
    assert "hunter2" not in said
    assert "postgresql://" in said


def test_copy_fills_postgresql_and_keeps_the_original(filled):
    url = shared_postgres().new_database()
    assert byref("copy", url).startswith("Copied 2 runs (5 records)")
    assert byref("show", "3f2a", "--json", "--database", url) == byref("show", "3f2a", "--json")
