"""A round that pauses, is killed or loses its folder repeats no effect, nor any item of a `call_each`."""

import itertools
import shutil
from pathlib import Path

import pytest

from byref import Chat, UsageError, run_chat, tool
from byref.testing import ScriptedModel, call
from support.chats import ref, shown
from support.cli import byref, put
from support.kills import Kills
from support.server import ModelServer

FILE, FOLDER = Path("my.chat"), Path("my.chat.d")
paid = []


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


@tool(approve=lambda arguments: arguments["n"] == 99)
def pay(n: int):
    paid.append(n)
    return {"paid": n}


def each(*numbers):
    return call("call_each", tool="pay", arguments=[{"n": n} for n in numbers])


def go(*turns, tools=(pay,), **options):
    return run_chat(FILE, model=ScriptedModel(turns), tools=tools, save=True, **options)


def loaded(*turns):
    return Chat.load(FILE, model=ScriptedModel(turns), tools=[pay])


def allow(call):
    return True


@pytest.mark.parametrize(
    "start", [b"user: Pay.\n", b"Pay.", b"u: Pay.\r\n", b"u: Pay.\ntc: pay {n: 1}\ntc: pay {n: 99}"]
)
def test_a_paused_file_does_not_go_on_without_its_folder(start):
    put(FILE, start)
    assert go([call("pay", n=1), call("pay", n=99)]).finish_reason == "paused"
    FOLDER.rename("elsewhere")
    before = FILE.read_bytes()
    line = before.count(b"\n")
    for use in (loaded, lambda: go(call("pay", n=1)), lambda: go(call("pay", n=1), user="Well?")):
        with pytest.raises(UsageError, match=f"my.chat:{line}: A round of calls was open here"):
            use()
    assert FILE.read_bytes() == before and paid == [1]
    shutil.rmtree(FOLDER)
    Path("elsewhere").rename(FOLDER)
    assert go("Paid.", approve=allow).text == "Paid." and paid == [1, 99]
    assert FILE.read_bytes().startswith(start) and b"byref 2" not in FILE.read_bytes()
    shutil.rmtree(FOLDER)
    assert [message["role"] for message in loaded().hist][:2] == ["user", "assistant"]


def test_a_file_that_is_copied_while_an_effect_runs_says_so():
    def copy():
        shutil.copy(FILE, "copy.chat")

    put(FILE, "user: Go.\n")
    go(call("copy"), "Done.", tools=[copy])
    with pytest.raises(UsageError, match="delete this line"):
        run_chat("copy.chat", model=ScriptedModel([]), tools=[copy])
    put("copy.chat", Path("copy.chat").read_text().rpartition("comment:")[0])
    assert run_chat("copy.chat", model=ScriptedModel(["Again."]), tools=[copy]).text == "Again."


@pytest.mark.parametrize("loads_first", [False, True])
def test_a_saved_pause_says_so_until_it_is_over(loads_first):
    turns = [call("pay", n=1), call("pay", n=99)], "Paid."
    put(FILE, "system: Be brief.\n")
    chat = loaded(*turns) if loads_first else Chat(ScriptedModel(turns), [pay])
    chat("Pay.")
    for _ in range(2):
        chat.save(FILE)
        assert FILE.read_text().count("byref 2") == 1 and len(loaded().pending) == 1
    with pytest.raises(UsageError, match="was open here"):
        Chat.load(shutil.copy(FILE, "copy.chat"), model=ScriptedModel([]), tools=[pay])
    chat.resume({chat.pending[0].id: True})
    chat.save(FILE)
    assert "byref 2" not in FILE.read_text() and loaded().hist == chat.hist


def test_text_that_is_typed_below_the_open_round_stays():
    put(FILE, "user: Pay.\n")
    go([call("pay", n=1), call("pay", n=99)])
    before = put(FILE, FILE.read_text() + "user: No, stop.\n").read_text()
    go("Stopped.", approve=allow)
    assert FILE.read_text().startswith(before) and paid == [1]
    shutil.rmtree(FOLDER)
    assert loaded().hist[-1]["content"] == "Stopped."


def test_a_call_each_goes_on_after_its_pause():
    put(FILE, "user: Pay.\n")
    count = call("compute", code="len(r1['done'])")
    assert go([each(1, 99, 2), count]).finish_reason == "paused"
    assert go().finish_reason == "paused" and paid == [1]
    assert [held.arguments for held in loaded().pending] == [{"n": 99}]
    go("Paid.", approve=allow)
    results = loaded().results
    assert paid == [1, 99, 2] and results["r2"] == 3
    assert [item["result"] for item in results["r1"]["done"]] == [{"paid": n} for n in paid]


def test_byref_run_asks_about_the_held_item_in_a_later_process():
    tools = """
        from byref import tool

        @tool(approve=lambda arguments: arguments["n"] == 99)
        def pay(n: int):
            with open("log", "a") as file:
                file.write(f"{n} ")
    """
    put(FILE, "user: Pay.\n")
    with ModelServer([{"name": "call_each", "arguments": each(1, 99, 2).arguments}, "Paid."]) as server:
        command = ["run", FILE, "--tools", put("tools.py", tools)]
        assert byref(*command, server=server).returncode == 3
        assert byref(*command, server=server, stdin="y\n").stdout == "Paid.\n"
    assert Path("log").read_text() == "1 99 2 "


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("edit", [("Pay.", "Pay them."), ('"n": 2', '"n": 3'), ('{"n": 1}, ', "")])
def test_an_edit_during_the_pause_of_a_call_each_repeats_no_item(edit, in_file):
    put(FILE, "user: Pay.\n")
    if in_file:
        go(each(1, 4, 99, 2), step=True)
    assert go(each(1, 4, 99, 2)).finish_reason == "paused"
    put(FILE, FILE.read_text().replace(*edit))
    go("Done.", approve=allow)
    assert paid.count(1) == paid.count(4) == 1 and len(paid) == len(set(paid))
    done = [item["arguments"]["n"] for result in loaded().results.values() for item in result["done"]]
    assert done == paid


@pytest.mark.parametrize("editor", ["appends", "saves what it loaded"])
def test_an_edit_while_a_call_each_runs_repeats_no_item(editor):
    start = put(FILE, "user: Pay.\n").read_text()

    def edit(call, run):
        if call.arguments["n"] == 2:
            put(FILE, (FILE.read_text() if editor == "appends" else start) + "comment: mine\n")
        assert call.arguments["n"] == 2 or "byref 2" in FILE.read_text()
        return run(call)

    go(each(1, 2, 3), "Done.", around_call=edit)
    assert go().text == "Done." and paid == [1, 2, 3] and "comment: mine" in FILE.read_text()
    assert shown(loaded())[0].startswith("done: 3")


@pytest.mark.parametrize("start", ["", "tc: compute {code: '[{\"n\": n} for n in (1, 99, 3)]'}\n"])
def test_a_kill_at_any_write_repeats_no_item(start, monkeypatch):
    kills = Kills(paid)

    def large(n: int):
        paid.append(n)
        kills.now()
        return "é" * 9000 + str(n)

    def model(request):
        plan = [
            call("compute", code="[{'n': n} for n in (1, 99, 3)]"),
            call("call_each", tool="pay", arguments=ref("r1")),
        ]
        return plan[sum(message["role"] == "tool" for message in request.messages) :] or "Done."

    def finish():
        tools = [tool(large, name="pay", approve=pay.approve)]
        return go(*itertools.repeat(model, 3), tools=tools, approve=allow)

    put(FILE, "user: Pay.\n" + start)
    with kills.at_every_write():
        finish()
    assert len(kills.copies) > 30
    for folder, before in kills.copies:
        monkeypatch.chdir(folder)
        paid[:] = before
        assert finish().text == "Done."
        assert len(paid) == len(set(paid)) and "byref 2" not in FILE.read_text()
        result = loaded().results["r2"]
        assert sum(map(len, result.values())) == 3 and len(result["unknown"]) <= 1
        assert result["unknown"] or paid == [1, 99, 3]
        for item in result["done"]:
            assert item["result"].endswith(f"é{item['arguments']['n']}")


@pytest.mark.parametrize("result", [1, (1, 2)])  # The second is stored in a file, as it is no plain JSON.
def test_the_bytes_written_grow_no_faster_than_the_items(result, monkeypatch):
    written = []

    def open_(path, mode="r", *arguments, original=Path.open, **options):
        file = original(path, mode, *arguments, **options)
        if mode in ("ab", "wb"):
            write = file.write
            file.write = lambda data: written.append(len(data)) or write(data)
        return file

    def total(count):
        written.clear()
        put(FILE, "user: Pay.\n")
        go(each(*range(count)), "Done.", tools=[tool(lambda n: result, name="pay")])
        return sum(written)

    monkeypatch.setattr(Path, "open", open_)
    assert 0 < total(1000) < 12 * total(100)
