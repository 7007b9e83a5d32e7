import json
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.cli import byref, command, put, wait_until
from support.needs import ROOT, program
from support.server import ModelServer, call

TOOLS = """
import os, time
from byref import tool

def work(name):
    with open("log", "a") as log:
        log.write(name + " ")
    while os.path.exists(f"{name}.hangs"):
        time.sleep(0.01)
    return name * 5000

@tool
def send(name: str): return work(name)

@tool(read_only=True)
def look(name: str): return work(name)

@tool(read_only=True)
def size(text: str): return len(text)
"""
START = "system: @{ tools.py | tools }\nuser: Go.\n"


@pytest.fixture(autouse=True)
def chat(in_empty_folder):
    put("tools.py", TOOLS)
    put("my.chat", START)


def test_no_save_and_dry_run_write_nothing():
    with ModelServer([call("look", name="a"), "Done."]) as server:
        dry = byref("run", "my.chat", "--dry-run", "--user", "I am @me.", "--set", "me=Ann", server=server)
        assert not server.requests
        done = byref("run", "my.chat", "--no-save", "--user", "I am @me.", "--set", "me=Ann", server=server)
    assert (
        done.stdout == "Done.\n" and Path("my.chat").read_text() == START and not Path("my.chat.d").exists()
    )
    planned = json.loads(dry.stdout)
    assert planned["messages"] == server.requests[0]["messages"]
    assert planned["messages"][-1]["content"] == "I am Ann."
    assert [tool["function"]["name"] for tool in planned["tools"]] == [
        "send",
        "look",
        "size",
        "read_result",
        "compute",
        "call_each",
    ]


def test_a_message_starts_a_new_chat_file_but_no_other_file_is_appended_to():
    with ModelServer(["Hello."]) as server:
        byref("run", "new.chat", "--user", "Hi", server=server)
        refused = byref("run", "tools.py", server=server)
    assert Path("new.chat").read_text() == "user:\nHi\nassistant:\nHello.\n"
    assert "no chat file" in refused.stderr and Path("tools.py").read_text() == TOOLS.lstrip()


def test_a_step_shows_calls_and_runs_none():
    with ModelServer([call("send", name="a")]) as server:
        done = byref("run", "my.chat", "--step", server=server)
    assert "-> send" in done.stderr and not Path("log").exists()
    assert Path("my.chat").read_text().endswith('tool_call: send {"name": "a"}\n')


def test_a_fault_in_the_file_is_one_line_and_changes_nothing():
    done = byref("run", "my.chat", "--user", "See @tols.py")
    assert done.returncode == 2 and Path("my.chat").read_text() == START
    assert done.stderr.startswith("byref: --user:1: ") and "Did you mean @tools.py?" in done.stderr


@pytest.mark.parametrize(
    ("tool", "stop", "log"),
    [
        ("send", "SIGKILL", "one two three "),
        ("look", "SIGKILL", "one two two three "),
        ("send", "SIGINT", "one two "),
    ],
)
def test_after_a_kill_no_finished_call_is_repeated(tool, stop, log):
    calls = [call("send", name="one"), call(tool, name="two"), call("send", name="three")]
    hang = put("two.hangs", "")
    with ModelServer([calls, call("size", text="$`r1`"), "Done."]) as server:
        first = subprocess.Popen(command("run", "my.chat", server=server), stdin=subprocess.DEVNULL)
        wait_until(lambda: Path("log").exists() and "two" in Path("log").read_text())
        assert "Another run" in byref("run", "my.chat", server=server).stderr
        first.send_signal(getattr(signal, stop))
        first.wait(60)
        hang.unlink()
        second = byref("run", "my.chat", server=server)
    assert (second.stdout, Path("log").read_text()) == ("Done.\n", log)
    assert ("was under way" in second.stderr) == ((tool, stop) == ("send", "SIGKILL"))
    text = Path("my.chat").read_text()
    assert ("outcome is unknown" in text) == (tool == "send") and "tool_result:\n15000\n" in text


def test_tools_shows_what_the_model_sees():
    shown = byref("tools", "my.chat").stdout
    assert "send (runs in order)" in shown and "look (read-only)" in shown
    definitions = json.loads(byref("tools", "tools.py", "--json").stdout)
    assert definitions[2]["function"]["parameters"]["required"] == ["text"]


def test_the_examples_run():
    program("node")
    assert byref("test", ROOT / "examples" / "calendar" / "schedule.chat").returncode == 0
    shutil.copytree(ROOT / "examples" / "notes", "notes")
    assert byref("run", "notes/notes.chat", "--step", stdin="y\n").returncode == 0
    assert Path("notes/tasks.txt").read_text().count("TODO") == 2


@pytest.mark.real_model
@pytest.mark.timeout(600)
def test_the_local_model_writes_a_schema_and_calls_the_javascript_tool():
    from byref import Chat, run_chat

    program("node")
    shutil.copytree(ROOT / "examples" / "calendar", ".", dirs_exist_ok=True)
    Path("calendar.schema.json").unlink()
    reply = run_chat("question.chat", save=True)
    assert "dentist" in reply.text.lower()
    assert Chat.load("question.chat").results["r1"]["events"][0]["title"] == "Dentist"
