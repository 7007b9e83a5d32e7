"""`byref test` on previews, built-in tools, pasted rounds and slow patterns."""

import re
import shutil
from pathlib import Path

import pytest

from byref import Chat, UsageError
from byref.chatfile.replay import patterns
from byref.testing import ScriptedModel, call
from support.chats import ref
from support.cli import put
from support.desk import START, TOOLS, add, check, close_each, record

FILE = Path("my.chat")
LARGE = call("tickets", count=1000)


def loaded():
    return Chat.load(FILE, model=ScriptedModel([]))


@pytest.mark.parametrize("written_by", ["run", "save"])
def test_a_change_behind_a_preview_fails_without_the_folder(written_by, monkeypatch):
    if written_by == "run":
        record(LARGE)
    else:
        put("tools.py", TOOLS)
        chat = Chat.load(put(FILE, START), model=ScriptedModel([LARGE, "Done."]), tc_refs=True)
        chat()
        chat.save(FILE)
        assert loaded().hist == chat.hist
    shutil.rmtree("my.chat.d")
    assert check() == (0, "ok my.chat: 1 passed\n")
    monkeypatch.setenv("CHANGED_FROM", "990")
    status, output = check()
    assert status == 1 and "its preview is the same, but the whole value has changed" in output
    status, output = check("--ignore", r"note \d+")
    assert status == 1 and "skipped: it has ignored parts" in output
    assert check("--update")[0] == 0 and check() == (0, "ok my.chat: 1 passed\n")


def test_a_preview_alone_is_no_proof():
    record(LARGE)
    shutil.rmtree("my.chat.d")
    put(FILE, re.sub(r'"digest":"\w+",', "", FILE.read_text()))
    status, output = check()
    assert status == 1 and "only its preview is stored" in output and "nothing was checked" in output
    assert "1 updated" in check("--update")[1] and check()[0] == 0


def test_the_start_of_a_result_that_was_cut_is_no_proof():
    record(call("tickets", count=20_000), tc_refs=False)
    status, output = check()
    assert status == 1 and "only its preview is stored" in output


@pytest.mark.parametrize(("limit", "count"), [(50, 20), (500_000, 1000)])
@pytest.mark.parametrize("has_folder", [False, True])
def test_another_inline_limit_makes_no_difference(limit, count, has_folder, monkeypatch):
    record(call("tickets", count=count), call("size", value=ref("r1")), inline_limit=limit)
    if not has_folder:
        shutil.rmtree("my.chat.d")
    assert check() == (0, "ok my.chat: 2 passed\n")
    monkeypatch.setenv("CHANGED_FROM", "10")
    assert "1 passed, 1 failed" in check()[1]


def test_code_gets_its_stored_clock_and_is_updated(monkeypatch):
    code = "print('hi')\n[str(datetime.datetime.now()), random.random(), len(r1), tickets(20)[12]['note']]"
    record([call("tickets"), call("compute", code=code), call("compute", code="print(len(r1))")])
    before = loaded().results["r2"]
    assert check() == (0, "ok my.chat: 3 passed\n")
    monkeypatch.setenv("CHANGED_FROM", "10")
    status, output = check()
    assert status == 1 and "compute gives another result" in output and '+  "note 1012"' in output
    assert check("--update")[0] == 0 and check() == (0, "ok my.chat: 3 passed\n")
    assert loaded().results["r2"] == [*before[:3], "note 1012"]


def test_a_call_each_needs_leave_for_its_tool_and_is_updated(monkeypatch):
    record([close_each(1, 404, 2), call("compute", code="r1['done'][1]['result']['receipt']")])
    status, output = check()
    assert (status, Path("log").read_text()) == (0, "") and "it needs --allow close" in output
    assert check("--allow", "close") == (0, "ok my.chat: 2 passed\n")
    assert Path("log").read_text() == "close 1\nclose 404\nclose 2\n"
    monkeypatch.setenv("SHIFT", "100")
    assert '+        "receipt": 802' in check("--allow", "close")[1]
    assert "2 updated" in check("--allow", "close", "--update")[1]
    assert check("--allow", "close")[0] == check()[0] == 0 and loaded().results["r2"] == 802


@pytest.mark.parametrize("through", ["call_each", "refund"])
@pytest.mark.parametrize("decision", ["denies", "changes"])
def test_what_an_approver_refused_never_runs(through, decision):
    def approve(held):
        if held.arguments["amount"] < 100:
            return True
        return decision == "changes" and held.replace(arguments={"amount": 50})

    each = call("call_each", tool="refund", arguments=[{"amount": 1}, {"amount": 1000}])
    record(each if through == "call_each" else call("refund", amount=1000), approve=approve)
    status, output = check("--allow", "refund")
    assert (status, Path("log").read_text()) == (1, "") and "1 skipped" in output


def test_a_deferred_tool_is_checked_through_call_tool(monkeypatch):
    put("tools.py", TOOLS)
    tools = [each.with_options(defer=True) for each in Chat.load(put(FILE, START), model="m").tools]
    calls = [
        call("find_tools", query="tickets"),
        call("call_tool", tool="tickets", arguments={"count": 1000}),
        call("call_tool", tool="close", arguments={"ticket_id": ref("r2[1].id")}),
    ]
    record(calls, tools=tools)
    status, output = check()
    assert (status, Path("log").read_text()) == (0, "") and "1 passed, 2 skipped" in output
    monkeypatch.setenv("CHANGED_FROM", "990")
    monkeypatch.setenv("SHIFT", "1")
    assert "2 failed" in check("--allow", "close")[1]
    check("--allow", "close", "--update")
    assert "2 passed" in check("--allow", "close")[1] and loaded().results["r3"] == {"receipt": 702}
    put("tools.py", TOOLS.replace("def tickets", "def ticket"))
    assert "There is no tool tickets. Did you mean ticket?" in check()[1]


def test_a_chat_inside_a_tool_gets_no_approval_from_the_test():
    inner = """
        from byref import Chat, tool
        from byref.testing import ScriptedModel, call

        @tool(read_only=True)
        def look():
            wipe = tool(lambda: open("log", "w").close(), name="wipe", approve=True)
            return Chat(ScriptedModel([call("wipe"), "Wiped."]), [wipe])("Go").finish_reason
    """
    put("tools.py", inner)
    put(FILE, START + "tc: look\ntr: paused")
    check()
    assert not Path("log").exists()


@pytest.mark.parametrize("edited", ["neither", "original", "copy"])
def test_an_update_changes_the_comment_of_its_own_round(edited, monkeypatch):
    record(call("close", ticket_id=1))
    head, round_, tail = re.split(r"(?m)^(?=comment: byref|assistant:)", FILE.read_text())
    rounds = [round_.replace("701", "801") if edited == which else round_ for which in ("original", "copy")]
    put(FILE, head + "".join(rounds) + tail)
    monkeypatch.setenv("SHIFT", "100")
    assert check("--allow", "close", "--update")[0] == 0
    assert check("--allow", "close") == (0, "ok my.chat: 2 passed\n")
    assert dict(loaded().results) == {"r1": {"receipt": 801}}
    first, second = re.findall(r"comment: byref.*", FILE.read_text())
    assert '"ref":"r1"' in first and '"ref"' not in second
    assert (first in round_) == (edited == "original")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a|aa)+$", "took more than"),
        ("a{100000000}", "more than 1,000 times"),
        ("(", "no regular expression"),
    ],
)
def test_a_pattern_cannot_hang_the_test(pattern, cause, monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    record()
    add(f"tc: size {{value: ''}}\ntr: {'a' * 80}b\n")
    assert check("--ignore", "(a+)+$")[0] == 1
    with pytest.raises(UsageError, match=r"--ignore: '\(' is no"):
        check("--ignore", "(")
    add(f"comment: byref ignore {pattern}")
    status, output = check()
    assert status == 2 and "my.chat:8: " in output and cause in output
