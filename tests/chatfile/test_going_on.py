"""What holds for a chat that is restored from a state also holds for one that is loaded from a file."""

from byref import Chat, tool
from byref.testing import ScriptedModel, call
from support.chats import add, echo, ref, shown

HELD = tool(add, approve=True)


def reloaded(chat, tools):
    chat.save("my.chat")
    return Chat.load("my.chat", model=chat.model, tools=tools)


def test_a_deleted_turn_leaves_neither_its_name_nor_its_value():
    last_calls = [call("add", a=7, b=7), call("echo", value=ref("r2"))]
    model = ScriptedModel([call("add", a=1, b=2), "3", call("add", a=5, b=5), "10", last_calls, "Done."])
    chat = Chat(model, [add, echo], tc_refs=True)
    chat("One.")
    kept = len(chat.hist)
    chat("Two.")
    del chat.hist[kept:]
    chat = reloaded(chat, [add, echo])
    chat("Three.")
    assert "your next call is r3" in str(model.requests[-2].messages)
    assert chat.results["r3"] == 14
    assert "no longer part of this conversation" in shown(chat)[-1]


def test_max_steps_spans_pauses():
    chat = Chat(ScriptedModel([call("add", a=1, b=2)] * 3), [HELD])
    reply = chat("Add.", max_steps=2)
    while reply.finish_reason == "paused":
        chat = reloaded(chat, [HELD])
        reply = chat.resume({chat.pending[0].id: True})
    assert (reply.finish_reason, shown(chat)) == ("max_steps", ["3", "3"])


def test_a_pending_call_whose_tool_is_gone_fails():
    chat = Chat(ScriptedModel([call("add", a=1, b=2), "Sorry."]), [HELD])
    chat("Add.")
    chat = reloaded(chat, [])
    assert (chat.pending, chat("Go on.").text) == ([], "Sorry.")
    assert "There is no such tool" in shown(chat)[0]
