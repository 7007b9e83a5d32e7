"""What byref tells the model in the user's role is kept apart from what the user said."""

import json

import pytest

from byref import Chat, run_chat, tool
from byref.errors import ProviderError
from byref.testing import ScriptedModel, call
from support.chats import add
from support.city import PNG
from support.server import PROTOCOLS, ModelServer


def kinds(messages):
    return [message.get("byref", {}).get("added", message["role"]) for message in messages]


def test_the_users_message_holds_only_what_the_user_said():
    chat = Chat(ScriptedModel(["Three.", "3"]))
    events = list(chat.stream("How many?", values={"v": [1, 2, 3]}, output=int))
    assert events[0].prompt == "How many?"
    assert chat.hist[0] == {"role": "user", "content": "How many?"}
    assert kinds(chat.hist) == ["user", "values", "output", "assistant", "retry", "assistant"]
    assert Chat(ScriptedModel([]), state=json.dumps(chat.state())).hist == chat.hist


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("prompt", ["How many?", ["How many?", PNG]])
def test_the_model_gets_one_message_with_all_of_it(protocol, prompt):
    with ModelServer(["3"]) as server:
        Chat(server.model(protocol=protocol))(prompt, values={"v": [1, 2, 3]}, output=int)
    body = server.requests[0]
    turns = body.get("messages") or body.get("input") or body["contents"]
    (sent,) = [json.dumps(turn) for turn in turns if turn["role"] == "user"]
    assert sent.index("How many?") < sent.index("[1, 2, 3]") < sent.index("fits this schema")
    assert "added" not in sent


def test_a_message_that_fails_is_taken_back_with_its_notes():
    chat = Chat(ScriptedModel([ProviderError("down")]))
    with pytest.raises(ProviderError):
        chat("How many?", values={"v": [1]}, output=int)
    assert chat.hist == []


def test_the_type_is_asked_for_once_in_each_message():
    chat = Chat(ScriptedModel([call("add", a=1, b=2), "3", "4"]), [tool(add, approve=True)])
    chat("Add.", output=int)
    chat.resume({"call_1": True})
    chat("And one more?", output=int)
    assert kinds(chat.hist) == [
        "user",
        "output",
        "assistant",
        "tool",
        "assistant",
        "user",
        "output",
        "assistant",
    ]


def test_the_type_is_asked_for_when_a_chat_goes_on_without_a_message():
    model = ScriptedModel(["3"])
    assert run_chat("user: How many?", model=model, output=int).output == 3
    assert kinds(model.requests[0].messages) == ["user", "output"]


def test_a_chat_file_keeps_the_notes_and_their_marks(tmp_path):
    path, model = tmp_path / "count.chat", ScriptedModel(["Three.", "3"])
    run_chat(path, model=model, user="How many?", values={"v": [1, 2, 3]}, output=int, save=True)
    loaded = Chat.load(path, model=model)
    assert loaded.hist[:-1] == model.requests[-1].messages[1:]
    assert kinds(loaded.hist) == ["user", "values", "output", "assistant", "retry", "assistant"]
