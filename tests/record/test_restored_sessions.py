"""A conversation is one session in the records, however often its chat is stored and restored."""

import json

import pytest

from byref import Chat, run_chat, tool
from byref.testing import ScriptedModel, call
from support.chats import add
from support.endpoint import stored_runs


def through_a_state(chat, file, **options):
    return Chat(chat.model, chat.tools, state=json.dumps(chat.state()), **options)


def through_a_file(chat, file, **options):
    chat.save(file)
    return Chat.load(file, model=chat.model, tools=chat.tools, **options)


def sessions():
    return [run.summary.session_id for run in stored_runs()]


@pytest.mark.parametrize("restored", [through_a_state, through_a_file])
def test_a_restored_chat_goes_on_in_its_session(restored, tmp_path):
    model, file = ScriptedModel([call("add", a=1, b=2), "3", "Unseen.", "Bye.", "Hi."]), tmp_path / "a.chat"
    chat = Chat(model, [tool(add, approve=True)], record=True)
    chat("Add.")
    chat = restored(chat, file, record=True)
    chat.resume({"call_1": True})
    chat = restored(chat, file, record=False)
    chat("Off the record.")
    restored(chat, file, record=True)("Thanks.")
    Chat(model, record=True)("Another conversation.")
    *ours, other = sessions()
    assert ours == [ours[0]] * 3
    assert ours[0] not in (None, other)


def test_the_runs_of_a_chat_file_share_a_session(tmp_path):
    for text in "Hello.", "Bye.":
        run_chat(tmp_path / "a.chat", model=ScriptedModel(["Yes."]), user=text, save=True, record=True)
    first, second = sessions()
    assert first is not None
    assert first == second
