"""Chat files as tests for pytest, in a pytest of their own."""

import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from byref.testing import call
from support.cli import put
from support.desk import add, close, record

CONFTEST = """
import pytest
from byref.testing import ScriptedModel, call, use_model

@pytest.fixture(autouse=True)
def model():
    with use_model(ScriptedModel([call("close", ticket_id=1), "Closed."])):
        yield
"""


@pytest.fixture
def run_pytest(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # The others are slow to import.

    def run_pytest(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "byref.pytest_plugin", "-v", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        return done.returncode, done.stdout

    return run_pytest


def test_pytest_finds_the_plugin_and_it_does_nothing_unasked(run_pytest):
    assert "byref.pytest_plugin" in [each.value for each in entry_points(group="pytest11")]
    put("my.chat", "tr: broken")
    put("test_light.py", "import sys\ndef test_light(): assert 'msgspec' not in sys.modules")
    status, output = run_pytest()
    assert status == 0 and "1 passed" in output


def test_results_and_turns_are_tests_with_fixtures(run_pytest):
    record([call("tickets"), close(1)])
    record(close(2), user="And the next.")
    put("conftest.py", CONFTEST)
    put("helper.tool.chat", "user: @missing")
    status, output = run_pytest("--chat-files", "--chat-model", "m", "--junitxml", "report.xml")
    assert status == 1 and "1 failed, 2 passed" in output and Path("log").read_text() == ""
    assert "my.chat::results PASSED" in output and "my.chat::turn2[m] FAILED" in output
    assert '+  "ticket_id": 1' in output and "byref show " in output and "Traceback" not in output


def test_a_file_that_is_named_is_collected_and_fails_if_nothing_is_checked(run_pytest):
    record(close(1))
    status, output = run_pytest("my.chat")
    assert status == 1 and "it needs --allow close" in output and "nothing was checked" in output
    assert run_pytest("my.chat", "--chat-allow", "close")[0] == 0


def test_a_bad_expectation_is_an_error_with_its_line(run_pytest):
    record()
    add("comment: byref expect joy")
    status, output = run_pytest("--chat-files")
    assert status == 2 and "my.chat:6: The expectation 'joy' cannot be read" in output
