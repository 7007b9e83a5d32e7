"""What a run writes to disk: how much, and what happens if it cannot."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from byref import Chat, UsageError, flush, run_chat
from byref.testing import ScriptedModel, call
from support.chats import add, shown
from support.cli import byref, command, put
from support.endpoint import stored_runs
from support.server import ModelServer

TOOLS = '''
def export() -> str:
    """Export the books."""
    with open("effects", "a") as effects:
        effects.write("exported ")
    return "0123456789" * 200_000
'''


def test_a_result_that_the_folder_cannot_take_is_an_error_but_not_a_failed_call():
    resource = pytest.importorskip("resource")
    put("tools.py", TOOLS)
    put("my.chat", "user: Export the books.\n")
    limited = f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_FSIZE}, (10**6, 10**6)); "
    limited += "os.execv(sys.argv[1], sys.argv[1:])"
    with ModelServer([{"name": "export", "arguments": {}}, "Done."]) as server:
        arguments = "run", "my.chat", "--tools", "tools.py"
        first = subprocess.run(
            [sys.executable, "-c", limited, *command(*arguments, server=server)],
            capture_output=True,
            text=True,
        )
        assert (first.returncode, len(server.requests)) == (2, 1)
        assert "my.chat.d" in first.stderr
        assert "cannot be written" in first.stderr
        (run,) = stored_runs()
        (recorded,) = run.tool_calls
        assert (run.summary.status, recorded.get("failure"), recorded["status_code"]) == ("error", None, 0)
        assert byref(*arguments, server=server).stdout == "Done.\n"
    assert Path("effects").read_text() == "exported "


def test_if_the_file_cannot_be_written_the_caller_is_told_and_the_record_has_the_round():
    def answer_once_the_folder_is_gone(request):
        shutil.rmtree("my.chat.d")
        return "It is 3."

    put("my.chat", "user: Add.\n")
    model = ScriptedModel([call("add", a=1, b=2), answer_once_the_folder_is_gone])
    with pytest.raises(UsageError, match="cannot be written"):
        run_chat("my.chat", model=model, tools=[add], save=True, record=True)
    flush()
    (run,) = stored_runs()
    assert (run.summary.status, len(run.steps), run.tool_calls[0]["result"]) == ("error", 2, "3")
    assert "It is 3." in str(run.record)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes that a process writes")
def test_ten_times_the_calls_in_one_reply_write_about_ten_times_the_bytes():
    def bytes_written(calls):
        file = put(f"{calls}.chat", "user: Add.\n")
        model = ScriptedModel([[call("add", a=n, b=1) for n in range(calls)], "Done."])
        before = psutil.Process().io_counters().write_chars
        run_chat(file, model=model, tools=[add], save=True)
        written = psutil.Process().io_counters().write_chars - before
        assert shown(Chat.load(file, model=model, tools=[add])) == [str(n + 1) for n in range(calls)]
        return written

    bytes_written(1)  # The first run may also write bytecode.
    few, many = bytes_written(100), bytes_written(1000)
    assert few < many < 12 * few
