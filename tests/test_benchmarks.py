"""The benchmarks still run, and notice wrong work. Nothing here is timed, and no peer is installed."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent.parent))

from benchmarks import environments, report, standalone
from benchmarks.script import Script, WrongWork
from benchmarks.track import Track
from benchmarks.workloads import STANDALONE, SUITES, Workload, byref


@pytest.fixture
def track(monkeypatch):
    monkeypatch.setattr(environments, "python", lambda name: sys.executable)
    with Track(repeats=1, seconds=1) as track:
        yield track


@pytest.mark.slow
@pytest.mark.parametrize("suite", SUITES)
def test_byref_completes_each_workload_at_a_small_size(track, suite):
    for workload in SUITES[suite]:
        script = replace(workload.script, count=min(workload.script.count, 5), latency=0, pace=0)
        ours = tuple(entrant for entrant in workload.entrants if entrant.package == "byref")
        small = replace(workload, script=script, entrants=ours, chats=min(workload.chats, 2), memory=False)
        assert list(track.measure(small)) == [entrant.label for entrant in ours]


def test_a_contestant_that_hands_a_tool_the_wrong_value_is_caught(track):
    without_references = replace(byref(), passing="name")
    with pytest.raises(WrongWork, match="wrong work: fingerprint"):
        track.measure(Workload("chain", Script("chain", 100, tools=3), entrants=(without_references,)))


def test_a_table_says_when_a_peer_is_ahead_or_a_goal_is_missed():
    figures = {"byref": {"median": 2.0}, "quick": {"median": 1.0}, "slow": {"median": 5.0}}
    rows = [{"title": "start", "unit": "s", "goal": [3, "slow"], "figures": figures}]
    assert report.table("race", {"rows": rows}).endswith("| 0.50x (behind) | 3x slow: missed (2.50x) |")


def test_the_page_has_a_place_for_each_suite():
    marks = re.findall(r"<!-- bench: (\w+) -->", report.PAGE.read_text(encoding="utf-8"))
    assert sorted(marks) == sorted(["setting", "goals", *SUITES, *STANDALONE])


@pytest.mark.slow
@pytest.mark.parametrize("suite", STANDALONE)
def test_each_standalone_suite_fills_its_table(suite):
    head, *body = standalone.run(suite, quick=True)["lines"]
    assert {len(line) for line in body} == {len(head)}
