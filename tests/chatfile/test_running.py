"""`run_chat(save=True)`: the file only grows, whatever happens to it or to the run."""

import itertools
from pathlib import Path

import pytest

from byref import Chat, ProviderError, Stop, UsageError, run_chat, tool
from byref.testing import ScriptedModel, call
from support.chats import add, ref, shown
from support.cli import put
from support.kills import Kills
from support.server import PROTOCOLS, ModelServer

FILE = Path("my.chat")


def go(*turns, tools=(add,), **options):
    return run_chat(FILE, model=ScriptedModel(turns), tools=tools, save=True, **options)


def loaded(tools=(add,)):
    return Chat.load(FILE, model=ScriptedModel([]), tools=tools)


@pytest.mark.parametrize(
    "start",
    [
        b"user: Add.\n",
        b"u: Add.",
        b"\xef\xbb\xbfuser:\r\nAdd.\r\n",
        b"Add.",
        b"My title\n\nuser: Add.\nuser:",
    ],
)
def test_a_run_only_appends(start):
    put(FILE, start)
    assert go(["Sure.", call("add", a=1, b=2)], "3").text == "3"
    go(call("add", a=ref("r1"), b=1), "4", user="user: One more.")
    data = FILE.read_bytes()
    assert data.startswith(start)
    assert data.count(b"\r\n") == (data.count(b"\n") if b"\r" in start else 0)
    assert (b"\ntc: add" in data) == start.startswith(b"u:")
    chat = loaded()
    assert [m["content"] for m in chat.hist if m["role"] != "tool"] == [
        "Add.",
        "Sure.",
        "3",
        "user: One more.",
        None,
        "4",
    ]
    assert dict(chat.results) == {"r1": 3, "r2": 4} and chat.usage.requests == 4


def test_a_file_that_ends_with_an_answer_makes_no_request():
    put(FILE, "u: hi\na: Hello.")
    assert go().text == "Hello." and FILE.read_text() == "u: hi\na: Hello."


def test_steps_leave_calls_in_the_file_to_edit():
    put(FILE, "user: Add.\n")
    proposed = go([call("add", a=1, b=2), call("add", a=ref("r1"), b=1)], step=True)
    assert len(proposed.tool_calls) == 2 and "tool_result" not in FILE.read_text()
    put(FILE, FILE.read_text().replace('"b": 2', '"b": 40'))
    go(step=True)
    assert shown(loaded()) == ["41", "42"]
    assert go("42", step=True).text == "42"
    assert [message["role"] for message in loaded().hist] == [
        "user",
        "assistant",
        "tool",
        "tool",
        "assistant",
    ]


@pytest.mark.parametrize(("order", "last"), [("bc", "not found"), ("bac", "13")])
def test_a_steps_calls_keep_their_names_when_one_is_deleted_or_moved(order, last):
    put(FILE, "user: Add.\n")
    go([call("add", a=1, b=2), call("add", a=50, b=50), call("add", a=ref("r1"), b=10)], step=True)
    *head, a, b, c = FILE.read_text().splitlines(keepends=True)
    put(FILE, "".join(head + [{"a": a, "b": b, "c": c}[name] for name in order]))
    go(step=True)
    assert last in shown(loaded())[-1] and loaded().results["r2"] == 100


def test_the_model_counts_on_from_a_steps_calls_that_never_ran():
    put(FILE, "user: Add.\n")
    go(call("add", a=1, b=2), step=True)
    put(FILE, FILE.read_text() + "user: No, do not.\n")
    assert "your next call is r2" in loaded().hist[2]["content"]


def test_in_a_file_by_hand_r1_is_never_a_later_call():
    put(FILE, "u: Go.\ntc: add {a: 1, b: 2}\ntr: 3\ntc: add {a: 5, b: 5}\ntc: add {a: '$`r1`', b: 1}")
    go(step=True)
    assert "not found" in shown(loaded())[-1] and dict(loaded().results) == {"r2": 10}


def test_a_new_file_takes_nothing_from_a_deleted_one_of_its_name():
    tools = [add, tool(lambda: "paid", name="pay", approve=True)]
    go([call("add", a=1, b=2), call("pay")], tools=tools, user="Pay.")
    FILE.unlink()
    go("Hello.", tools=tools, user="Hi.")
    assert FILE.read_text() == "user:\nHi.\nassistant:\nHello.\n"


def test_unanswered_calls_before_a_message_do_not_run():
    put(FILE, 'u: a\ntc: add {"a": 1, "b": 1}\nu: b\ntc: add {"a": 2, "b": 2}')
    go("ok", user="Never mind.")
    first, second = shown(loaded())
    assert "cancelled" in first and "new message" in second


def test_a_failed_request_keeps_the_message_and_the_finished_rounds():
    put(FILE, "")
    with pytest.raises(ProviderError):
        go(call("add", a=1, b=2), ProviderError("down"), user="Add.")
    assert go("3").text == "3"
    assert [message["role"] for message in loaded().hist] == ["user", "assistant", "tool", "assistant"]


def refuse(request, send):
    raise Stop


@pytest.mark.parametrize("start", ["", "u: Hi.\ntc: add {a: 1, b: 1}"])
@pytest.mark.parametrize("options", [{"token_budget": 100}, {"around_request": refuse}])
def test_a_message_is_kept_though_no_request_was_made(start, options):
    put(FILE, start)
    assert go(user="Add.", **options).finish_reason in ("budget", "stopped")
    assert loaded().hist[-1] == {"role": "user", "content": "Add."}
    assert go("3").text == "3" and FILE.read_text().count("Add.") == 1


@pytest.mark.parametrize("name", ["state", "hist"])
def test_the_file_takes_the_place_of_a_state_and_a_history(name):
    put(FILE, "u: Hi.")
    assert len(Chat.load(FILE, model=ScriptedModel([]), **{name: None}).hist) == 1
    for use in (Chat.load, run_chat):
        with pytest.raises(UsageError, match=f"Leave out {name}="):
            use(FILE, model=ScriptedModel([]), **{name: []})


@pytest.mark.parametrize("editor", ["appends", "saves what it loaded", "deletes"])
def test_an_edit_during_a_run_loses_neither_sides_text(editor):
    start = put(FILE, "user: Add.\n").read_text()

    def edit(request):
        base = {"appends": FILE.read_text(), "saves what it loaded": start}.get(editor)
        FILE.unlink()
        if base:
            put(FILE, base + "comment: my note")
        return call("add", a=ref("r1"), b=1)

    go(call("add", a=1, b=2), edit, "4")
    assert editor == "deletes" or "\ncomment: my note\n" in FILE.read_text()
    assert shown(loaded()) == ["3", "4"] and loaded().hist[-1]["content"] == "4"


def test_an_edit_while_the_files_own_calls_run():
    def touch():
        put(FILE, FILE.read_text() + "user: And then?\n")
        return "touched"

    put(FILE, "user: Go.\ntool_call: touch\n")
    go("Done.", tools=[touch])
    assert "user: And then?" in FILE.read_text() and shown(loaded())[-1] == "touched"


def test_a_second_run_is_refused():
    def second(request):
        with pytest.raises(UsageError, match="Another run is working"):
            go("second", user="Me too.")
        return "first"

    put(FILE, "user: Go.\n")
    go(second)
    assert FILE.read_text() == "user: Go.\nassistant:\nfirst\n"


def test_a_paused_call_whose_file_was_edited_does_not_run():
    paid = []
    tools = [add, tool(lambda: paid.append(1), name="pay", approve=True)]
    put(FILE, "user: Pay.\n")
    assert go([call("add", a=1, b=2), call("pay")], tools=tools).finish_reason == "paused"
    put(FILE, "user: Do not pay.\n")
    go("Fine.", tools=tools, approve=lambda call: True)
    assert not paid and shown(loaded()) == [
        "3",
        "Error executing pay: Not run: the chat file was edited first.",
    ]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_paused_call_in_the_file_can_be_edited_and_the_finished_one_is_not_repeated(by_hand):
    ran = []
    tools = [
        tool(lambda: ran.append("quote") or 7, name="quote"),
        tool(lambda to, amount: ran.append([to, amount]), name="pay", approve=True),
    ]
    put(FILE, "user: Pay.\n" + 'tc: quote\ntc: pay {"to": "Ann", "amount": "$`r1`"}' * by_hand)
    if not by_hand:
        go([call("quote"), call("pay", to="Ann", amount=ref("r1"))], tools=tools, step=True)
    assert go(tools=tools).finish_reason == "paused"
    put(FILE, FILE.read_text().replace("Ann", "Bob"))
    go("Paid.", tools=tools, approve=lambda call: True)
    assert ran == ["quote", ["Bob", 7]] and shown(loaded()) == ["7", "null"]


@pytest.mark.parametrize("start", ["user: Go.\n", "user: Go.\ntc: effect {n: 1}\ntc: effect {n: 2}"])
def test_every_state_of_the_disk_that_a_kill_can_leave_goes_on_without_repeating(start, monkeypatch):
    kills = Kills(done := [])

    def effect(n: int):
        done.append(n)
        kills.now()
        return "é" * 9000 + str(n)

    def model(request):
        count = sum(message["role"] == "tool" for message in request.messages)
        return [call("effect", n=count + 1), call("effect", n=count + 2)] if count < 4 else "Done."

    def finish():
        return go(*itertools.repeat(model, 4), tools=[effect])

    put(FILE, start)
    with kills.at_every_write():
        finish()
    assert len(kills.copies) > 30
    for folder, before in kills.copies:
        monkeypatch.chdir(folder)
        done[:] = before
        loaded([effect])
        assert finish().text == "Done."
        chat = loaded([effect])
        assert FILE.read_text().startswith(start) and len(chat.hist) == 8
        assert len(done) == len(set(done))
        for n, text in enumerate(shown(chat), 1):
            assert "outcome is unknown" in text or (n in done and chat.results[f"r{n}"].endswith(f"é{n}"))
        assert sum("outcome is unknown" in text for text in shown(chat)) <= 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_later_run_sends_the_history_as_the_first_did(protocol):
    """Prompt caches and signed reasoning depend on it."""
    put(FILE, "system: Be brief.\nuser: Add.\n")
    turns = [["Sure. ", call("add", a=1, b=2), call("add", a=ref("r1"), b=1)], "4", "Bye."]
    turns[0][1:] = [{"name": each.name, "arguments": each.arguments} for each in turns[0][1:]]
    with ModelServer(turns) as server:
        run_chat(FILE, model=server.model(protocol=protocol), tools=[add], save=True)
        run_chat(FILE, model=server.model(protocol=protocol), tools=[add], save=True, user="Thanks.")
    key = {"gemini": "contents", "openai-responses": "input"}.get(protocol, "messages")
    _, before, after = (request[key] for request in server.requests)
    assert after[: len(before)] == before
