import json
import os
import select
import subprocess
from pathlib import Path

import pytest

from support.cli import byref, command, put
from support.server import Answer, ModelServer, call

TOOLS = """
from pathlib import Path
from byref import tool

@tool(read_only=True)
def add(a: int, b: int) -> int:
    "Add two numbers."
    print("adding")
    return a + b

@tool(approve=True)
def pay(amount: int) -> str:
    Path("paid").write_text(str(amount))
    return "paid"
"""


@pytest.fixture(autouse=True)
def tools(in_empty_folder):
    put("tools.py", TOOLS)


def recorded_runs():
    return json.loads(byref("stats", "--json").stdout)["runs"]


def test_the_answer_goes_to_stdout_and_all_else_to_stderr():
    put("more.py", "def shout(text: str): return text + '\\x1b[2J'")
    turns = [["Let me see.", call("add", a=1, b=2), call("shout", text="$`r1`")], "It is 3.\x1b]0;x\x07"]
    with ModelServer(turns) as server:
        done = byref(
            "ask", "1 + 2?", "--tools", "tools.py", "--tools", "more.py", "-s", "Be brief.", server=server
        )
    assert (done.returncode, done.stdout) == (0, "It is 3.\\x1b]0;x\\x07\n")
    for line in ("Let me see.", "adding", '-> r1 = add {"a": 1, "b": 2}', "<- r1: 3", "<- r2: 3\\x1b[2J"):
        assert line in done.stderr
    assert server.requests[0]["messages"][0]["content"].startswith("Be brief.")
    assert recorded_runs() == 1


def test_piped_input_comes_first_and_stays_text(monkeypatch):
    monkeypatch.setenv("MY_KEY", "k-123")
    with ModelServer(["ok"]) as server:
        byref(
            "ask", "Sum", "up", "--no-record", "--api-key-env", "MY_KEY", stdin="@tools.py\n", server=server
        )
    assert server.requests[0]["messages"] == [{"role": "user", "content": "@tools.py\n\nSum up"}]
    assert server.headers[0]["authorization"] == "Bearer k-123" and recorded_runs() == 0


def test_a_saved_chat_goes_on_and_is_a_test():
    with ModelServer([[call("add", a=1, b=2), call("pay", amount="$`r1`")], "Paid."]) as server:
        asked = byref("ask", "Pay.", "--tools", "tools.py", "--save", "my.chat", stdin="y\n", server=server)
        assert asked.returncode == 3 and "byref run my.chat" in asked.stderr and not Path("paid").exists()
        resumed = byref("run", "my.chat", stdin="y\n", server=server)
        assert (resumed.stdout, Path("paid").read_text()) == (
            "Paid.\n",
            "3",
        ) and "amount: 3" in resumed.stderr
        again = byref("ask", "Hi", "--save", "my.chat", server=server)
    assert again.returncode == 2 and "my.chat exists" in again.stderr
    assert "ok my.chat: 1 passed, 1 skipped" in byref("test", "my.chat").stdout


def test_an_unfinished_answer_and_bad_options_have_their_status():
    with ModelServer([Answer("Half", finish="length")]) as server:
        cut = byref("ask", "Hi", server=server)
    assert (cut.returncode, cut.stdout) == (1, "Half\n") and "cut off" in cut.stderr
    for arguments, cause in [([], "question is empty"), (["Hi", "--base-url", server.url], "--model")]:
        refused = byref("ask", *arguments)
        assert (refused.returncode, refused.stdout) == (2, "") and cause in refused.stderr


class Terminal:
    def __init__(self, arguments):
        self._own, theirs = pytest.importorskip("pty").openpty()
        self.process = subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self._unread = ""

    def expect(self, text, then=""):
        while text not in self._unread:
            assert select.select([self._own], [], [], 60)[0], self._unread
            self._unread += os.read(self._own, 4096).decode()
        self._unread = self._unread.partition(text)[2]
        os.write(self._own, then.encode())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._own)


def test_without_a_prompt_it_chats_and_asks_for_approval():
    with (
        ModelServer([call("pay", amount=5), "Not paid.", call("pay", amount=6), "Paid."]) as server,
        Terminal(command("ask", "--tools", "tools.py", "--save", "my.chat", server=server)) as terminal,
    ):
        terminal.expect("> ", "Pay 5.\n")
        terminal.expect("[y/N]", "\n")
        terminal.expect("Not paid.")
        assert not Path("paid").exists()
        terminal.expect("> ", "Pay 6.\n")
        terminal.expect("[y/N]", "y\n")
        terminal.expect("Paid.")
        terminal.expect("> ", "exit\n")
        assert terminal.process.wait(60) == 0
    assert Path("paid").read_text() == "6" and len(server.requests[-1]["messages"]) == 8
    assert Path("my.chat").read_text().count("\nuser:\nPay") == 2


def test_a_first_download_asks():
    # The size comes from the hub, which tests do not reach.
    program = (
        "import byref.models.local as l, byref.cli as c; l.pending_download = lambda name: 3.4e9; c.main()"
    )
    with Terminal([command()[0], "-c", program, "ask", "Hi"]) as terminal:
        terminal.expect("3.4 GB")
        terminal.expect("--model")
        terminal.expect("[y/N]", "n\n")
        terminal.expect("Nothing was downloaded")
        assert terminal.process.wait(60) == 2


def test_a_tool_that_raises_is_one_line_and_its_childs_output_is_no_part_of_the_answer():
    put("more.py", "import os\ndef fail():\n    os.system('echo child')\n    raise ValueError('no\\x1b[2J')")
    with ModelServer([call("fail"), "Sorry."]) as server:
        done = byref("ask", "Go.", "--tools", "more.py", server=server)
    assert done.stdout == "Sorry.\n"
    lines = ["-> r1 = fail {}", "<- r1: Error executing fail: no\\x1b[2J", "child"]
    assert sorted(done.stderr.splitlines()) == lines


@pytest.mark.parametrize("waits", [False, True])
def test_a_stdin_that_stays_silent(waits):
    with ModelServer(["ok"]) as server:
        arguments = command("ask", "Why?", *["-"] * waits, server=server)
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as asking:
            if waits:
                with pytest.raises(subprocess.TimeoutExpired):
                    asking.wait(4)
                asking.communicate("Late.")
            else:
                assert "Nothing was piped" in asking.stderr.read()
    assert asking.returncode == 0
    assert server.requests[0]["messages"][0]["content"] == ("Late.\n\nWhy?" if waits else "Why?")


def test_no_record_holds_for_a_tools_own_chat(monkeypatch):
    monkeypatch.setenv("BYREF_RECORD", "1")
    put(
        "inner.py",
        "from byref import Chat, testing\ndef inner(): return Chat(testing.ScriptedModel(['hi']))('?').text",
    )
    with ModelServer([call("inner"), "ok"]) as server:
        assert "<- r1: hi" in byref("ask", "Go", "--tools", "inner.py", "--no-record", server=server).stderr
    assert recorded_runs() == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("redirection", [">&-", "<&-", ">/dev/full"])
def test_closed_and_full_streams_give_no_traceback(redirection):
    with ModelServer(["ok"]) as server:
        shell = ["sh", "-c", f'"$@" </dev/null {redirection}', "-", *command("ask", "Hi", server=server)]
        done = subprocess.run(shell, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    assert (done.returncode != 0) == ("full" in redirection) == ("No space left" in done.stderr)
