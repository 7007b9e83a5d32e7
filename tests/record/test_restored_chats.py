"""A chat that is restored for each message records what it would have as one object."""

import contextlib
import json

import pytest

from byref import Chat, run
from byref.record import wire
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support.chats import add
from support.endpoint import stored_runs


def login(password: str) -> str:
    """Log in."""
    return "Welcome"


def stored_parts(runs):
    steps = [step for found in runs for step in found.steps]
    messages = sum(
        len(record["history"]["messages"]) for record in [*steps, *(found.record for found in runs)]
    )
    return (
        len({found.summary.session_id for found in runs}),
        messages,
        sum("tool_definitions" in s for s in steps),
    )


def conversation(record):
    with Store() as store:
        messages, missing = wire.conversation(record, store.step)
    assert not missing
    return messages


def through_json(chat, _):
    state = json.dumps(chat.state(), sort_keys=True)  # A database has its own order of keys.
    return Chat(chat.model, chat.tools, state=state, record=True)


def through_a_file(chat, folder):
    chat.save(folder / "a.chat")
    return Chat.load(folder / "a.chat", model=chat.model, tools=chat.tools, record=True)


@pytest.mark.parametrize("block", [contextlib.nullcontext, run])
@pytest.mark.parametrize("restore", [through_json, through_a_file])
def test_one_session_and_each_message_once(restore, block, tmp_path, monkeypatch):
    def talk(name, between):
        monkeypatch.setenv("BYREF_HOME", str(tmp_path / name))
        model = ScriptedModel([call("add", a=1, b=2), "Three"] * 6)
        chat = Chat(model, [add], system="Be brief", tc_refs=True, record=True)
        for number in range(6):
            with block():
                chat(f"Question {number}")
            chat = between(chat, tmp_path)
        last = next(found for found in stored_runs() if found.summary.prompt == "Question 5")
        assert conversation(last.record)[1:] == chat.hist
        assert last.record["prompt"]["system_prompt"] == "Be brief"
        with Store() as store:
            assert '"add"' in wire.tool_definitions(last.steps[-1], store.step)
        return stored_parts(stored_runs())

    assert talk("restored", restore) == talk("whole", lambda chat, _: chat) == (1, 30, 1)


@pytest.mark.parametrize("change", ["history", "system", "store", "tools"])
def test_what_differs_after_a_restore_is_recorded(change, tmp_path, monkeypatch):
    first = Chat(ScriptedModel(["One"]), [add], record=True)
    first("First")
    state, options = first.state(), {"tools": [login] if change == "tools" else [add]}
    if change == "history":
        state["hist"][0]["content"] = "Edited"
    elif change == "system":
        options["system"] = "New"
    elif change == "store":
        monkeypatch.setenv("BYREF_HOME", str(tmp_path))
    second = Chat(ScriptedModel(["Two"]), state=state, record=True, **options)
    second("Second")
    [step] = next(found for found in stored_runs() if found.summary.prompt == "Second").steps
    assert conversation(step) == second.model.requests[0].messages
    with Store() as store:
        assert json.loads(wire.tool_definitions(step, store.step))[0]["name"] == options["tools"][0].__name__


def test_a_secret_from_before_the_restore_stays_masked():
    chat = Chat(
        ScriptedModel([call("login", password="tulip-77"), "In", "It was tulip-77"]), [login], record=True
    )
    chat("Log in")
    through_json(chat, None)("Was it tulip-77?")
    assert "Was it [REDACTED]?" in [found.summary.prompt for found in stored_runs()]
    assert "tulip" not in str([(found.record, found.steps, found.tool_calls) for found in stored_runs()])


def test_a_fork_is_a_session_of_its_own():
    chat = Chat(ScriptedModel(["One", "Two"]), record=True)
    chat("First")
    chat.fork()("Second")
    assert stored_parts(stored_runs())[0] == 2
