"""The calls that `compute` and `call_each` make: in the record, on the pages, in the terminal."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from pages import payroll
from pages.test_run import edges, outline

from byref import Chat, run
from byref.record import wire
from byref.testing import ScriptedModel, call
from support.cli import byref
from support.endpoint import stored_runs


def test_each_is_recorded_with_its_parent_even_where_two_chats_use_the_same_ids():
    def ask(n: int) -> str:
        """Ask another chat."""
        return Chat(ScriptedModel(["Yes."]))(f"Task {n}").text

    with run():
        for n in 1, 2:
            Chat(
                ScriptedModel([call("call_each", tool="ask", arguments=[{"n": n}]), "Ok"]),
                [ask],
                tc_refs=True,
            )("Go")
    outer, *nested = stored_runs()
    parents = [each for each in outer.tool_calls if each["tool_name"] == "call_each"]
    children = [each for each in outer.tool_calls if each["tool_name"] == "ask"]
    assert len(parents) == 2
    for parent, child, inner in zip(parents, children, nested, strict=True):
        assert (child["parent_call_id"], child["step_id"]) == (parent["tool_call_id"], parent["step_id"])
        assert inner.record["parent_call_id"] == child["tool_call_id"] == f"{parent['tool_call_id']}/0"


async def test_code_is_shown_as_code_with_its_sources_and_its_calls(site):
    payroll.paused(30)
    page = await site.newest()
    assert outline(page)[3:] == ["list_people", "compute", "call_each pay"]
    assert edges(page) == {("r1", "r2"), ("r2", "r3"), ("r1", "r3")}
    compute = page.all(".call")[1]
    assert [line.raw_text for line in compute.all(".python li")] == payroll.CODE.splitlines()
    assert compute.texts(".python .reference") == ["r1"]
    assert compute.texts(".items .name") == ["exchange_rate"]


async def test_items_that_wait_in_a_second_pause_still_have_their_box(site):
    job = payroll.paused(30)
    restored = payroll.chat([], state=job.state())
    restored.resume({restored.pending[0].id: True})
    page = await site.newest()
    assert outline(page) == ["call_each pay"]
    assert page.all(".call summary")[0].texts(".tag") == ["9 not started", "1 done", "paused"]


KILLED_MIDWAY = """
import json, os, sys
from pages import payroll

def die(call, next):
    return os._exit(9) if call.arguments["amount"] == 25 else next(call)

def save(state):
    print(json.dumps(state), flush=True)

job = payroll.chat([], state=sys.stdin.read(), around_call=die, checkpoint=save)
job.resume({held.id: True for held in job.pending})
"""


async def test_a_job_that_is_killed_midway_and_restored_is_one_story(site, monkeypatch):
    state, tests = json.dumps(payroll.paused(30).state()), Path(__file__).parents[1]
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_MIDWAY], input=state, text=True, capture_output=True, cwd=tests
    )
    assert killed.returncode == 9, killed.stderr
    payroll.chat(["One is in doubt."], state=killed.stdout.splitlines()[-1])()
    monkeypatch.setattr(wire, "LEASE", 0)

    last = await site.newest()
    assert last.all(".call summary")[0].texts(".tag") == ["4 not run", "1 outcome unknown"]
    crashed = await site.page(last.link("earlier run stopped"))
    assert crashed.all(".call summary")[0].texts(".tag")[:3] == [
        "5 done",
        "4 not started",
        "1 outcome unknown",
    ]
    assert "It went on" in crashed.one("#outcome").text
    session = await site.page(crashed.link("Read it all"))
    assert session.text.count("Resumed after") == 2 and session.texts(".user .prose") == ["Pay everyone"]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
async def test_a_download_has_no_child_calls_and_replays(site, tmp_path):
    async def downloaded():
        path = tmp_path / "run.chat"
        path.write_bytes(await (await site.fetch("/run/chat", id=site.newest_id())).read())
        return path, Chat.load(path, model=ScriptedModel([]), tools=payroll.TOOLS).hist

    job = payroll.paused(30)
    path, hist = await downloaded()
    assert [message["byref"]["tool"] for message in hist[2:]] == ["list_people", "compute", "call_each"]
    assert "Others may have run" in hist[-1]["content"]
    # A paused run has not recorded what its results were in full, so there is nothing to compare with.
    assert "3 skipped, nothing was checked" in byref("test", path, "--tools", payroll.__file__).stdout

    finished = payroll.resumed(job)
    path, hist = await downloaded()
    assert hist == finished.hist
    assert "2 passed, 1 skipped" in byref("test", path, "--tools", payroll.__file__).stdout


def test_the_terminal_shows_counts_and_the_items_that_failed():
    payroll.paused(30)
    run_id = stored_runs()[0].summary.run_id
    shown = byref("show", run_id).stdout
    assert "19 done, 8 not started, 2 held for approval, 1 raised" in shown
    assert "Person 7 has no account" in shown and "and 17 more" in shown and "call pay" not in shown
    assert "code      rate = exchange_rate" in shown and 'r1.batch = "June"' in shown
    assert "Paid Person 19." in byref("show", run_id, "--full").stdout
