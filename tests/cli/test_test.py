"""`byref test`."""

from pathlib import Path

import pytest

from byref import run_chat
from byref.testing import ScriptedModel, call
from support.cli import put
from support.desk import check

TOOLS = """
import os, pathlib
from byref import tool

def log(name):
    with open("log", "a") as file:
        file.write(name + " ")

@tool(read_only=True)
def stock():
    log("stock")
    return {"apples": int(os.environ.get("APPLES", 3)), "at": os.environ.get("AT", "09:00")}

@tool(read_only=True)
def report():
    text = "".join(f"line {n}\\n" for n in range(3000))
    return text.replace("line 1500", os.environ.get("LINE", "line 1500"))

@tool(read_only=True)
def size(value): return len(value)

@tool
def order(count: int):
    log("order")
    return ["apple"] * count

@tool
def connect(): return object()

@tool(approve=True)
def wipe(): log("wipe")
"""
START = "comment: @{ tools.py | tools }\nuser: Go.\n"


def record(*turns, start=START):
    put("tools.py", TOOLS)
    model = ScriptedModel([*turns, "Done."])
    run_chat(put("my.chat", start), model=model, save=True, approve=lambda call: False)
    put("log", "")


def test_only_read_only_and_allowed_calls_run_and_never_a_denied_one():
    record([call("stock"), call("order", count="$`r1.apples`"), call("size", value="$`r2`"), call("wipe")])
    before = Path("my.chat").read_text()
    status, output = check()
    assert (status, Path("log").read_text()) == (0, "stock ")
    assert "my.chat:5: order skipped: it needs --allow order" in output and "2 passed, 2 skipped" in output
    status, output = check("--allow", "order", "--allow", "wipe")
    assert (status, Path("log").read_text()) == (0, "stock stock order ")
    assert "wipe skipped: it was denied" in output and Path("my.chat").read_text() == before


def test_a_difference_shows_as_a_diff_and_can_be_ignored(monkeypatch):
    record(call("stock"))
    monkeypatch.setenv("AT", "10:30")
    status, output = check()
    assert status == 1 and '  -  "at": "09:00"\n  +  "at": "10:30"\n' in output
    assert check("--ignore", r"\d\d:\d\d")[0] == 0
    put("my.chat", "comment: byref ignore \\d\\d:\\d\\d\n" + Path("my.chat").read_text())
    assert check()[0] == 0
    monkeypatch.setenv("APPLES", "4")
    assert check()[0] == 1


@pytest.mark.parametrize("start", [START.encode(), b"\xef\xbb\xbf" + START.replace("\n", "\r\n").encode()])
def test_update_changes_the_results_alone_also_where_a_preview_hides_the_difference(start, monkeypatch):
    record([call("stock"), call("report")], call("size", value="$`r1`"), start=start)
    monkeypatch.setenv("APPLES", "4")
    monkeypatch.setenv("LINE", "line 15OO")
    before = Path("my.chat").read_bytes().split(b"\n")
    status, output = check()
    assert status == 1 and "  -line 1500\n  +line 15OO\n" in output and "1 passed, 2 failed" in output
    assert check("--update")[0] == 0
    assert check() == (0, "ok my.chat: 3 passed\n")
    after = Path("my.chat").read_bytes().split(b"\n")
    changed = [new for old, new in zip(before, after, strict=True) if old != new]
    assert len(changed) == 2 and changed[0].startswith(b"comment: byref") and b'"apples": 4' in changed[1]


def test_a_file_by_hand_is_a_test():
    record()
    text = (
        START
        + "tc: stock\ntr: {\n 'at': '09:00', 'apples': 3\n}\n\ntc: size {value: '$`r1`'}\ntr: 5\n\nc: end"
    )
    put("my.chat", text := text.replace("'", '"'))
    assert "1 passed, 1 failed" in check()[1]
    check("--update")
    assert Path("my.chat").read_text() == text.replace("tr: 5", "tool_result:\n2")


def test_masked_calls_and_what_needs_a_lost_value_are_skipped_and_nothing_checked_fails():
    record([call("size", value="[REDACTED]"), call("connect"), call("size", value="$`r2`")])
    status, output = check()
    assert status == 1 and "nothing was checked" in output
    assert "arguments were masked" in output and "it needs r2" in output


def test_a_missing_tool_fails_and_a_broken_file_does_not_stop_the_others():
    record(call("stock"))
    put("other.chat", START + "tc: stok\ntr: 1")
    put("broken.chat", "tr: 1")
    status, output = check("broken.chat", "other.chat")
    assert status == 2 and "broken.chat:1: " in output
    assert (
        "ok my.chat" in output
        and "other.chat:3: stok failed: There is no tool stok. Did you mean stock?" in output
    )


@pytest.mark.parametrize("options", ["", "read_only=True"])
def test_a_tool_that_exits_does_not_pass_the_test(options):
    put("tools.py", f"import sys, byref\n@byref.tool({options})\ndef leave(): sys.exit(0)")
    put("my.chat", START + "tc: leave\ntr: 1")
    status, output = check("--allow", "leave")
    assert status == 2 and "A tool called sys.exit(0)" in output


def test_a_masked_credential_comes_back_neither_in_a_diff_nor_by_an_update():
    put("tools.py", "def login(): return {'password': 'hunter2hunter2', 'user': 'bob'}")
    put("my.chat", text := START + 'tc: login\ntr: {"password": "[REDACTED]", "user": "ann"}')
    status, output = check("--allow", "login")
    assert status == 1 and '+  "user": "bob"' in output and "hunter2" not in output
    status, output = check("--allow", "login", "--update")
    assert (status, Path("my.chat").read_text()) == (2, text) and "my.chat:4: " in output


def test_an_update_keeps_a_results_mention():
    record()
    put("expected.json", "{}")
    put("my.chat", text := START + "tc: stock\ntr: @expected.json")
    status, output = check("--update")
    assert (status, Path("my.chat").read_text()) == (2, text) and "included file" in output
