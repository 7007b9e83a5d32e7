import json
import uuid
from typing import Annotated

import pandas as pd
import pytest
from pydantic import AfterValidator, Field

from byref import AsyncChat, Chat, Deny, Stop, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, play, ref, shown


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approve=lambda arguments: arguments["amount"] > 100)
    def refund(amount: int, items: list[str] = ()) -> str:
        paid.append((amount, *items))
        return "refunded"

    return refund


def restored(chat, tools, *turns):
    return Chat(ScriptedModel(turns), tools, state=json.dumps(chat.state()))


@pytest.mark.parametrize(
    ("decision", "runs"),
    [(True, True), (False, False), (None, False), ("no", False), (Deny("Too late"), False)],
)
def test_the_callback_decides(refund, paid, decision, runs):
    asked = []
    calls = [call("refund", amount=5), call("refund", amount="500")]
    chat = play([refund], calls, approve=lambda one: asked.append(one.arguments) or decision)
    assert asked == [{"amount": 500}]
    assert paid == [(5,), (500,)][: 1 + runs]
    assert ("Too late" in shown(chat)[1]) == isinstance(decision, Deny)


def test_a_broken_predicate_holds_the_call():
    chat = Chat(
        ScriptedModel([call("add", a=1, b=1)]), [tool(add, approve=lambda arguments: arguments["typo"])]
    )
    assert chat("go").finish_reason == "paused"


def test_one_pause_shows_all_and_keeps_the_order(refund, paid):
    calls = [call("add", a=100, b=100), call("refund", amount=ref("r1"))]
    calls += [call("refund", amount=1), call("refund", amount=300), call("add", a=ref("r1"), b=1)]
    chat = Chat(ScriptedModel([calls]), [add, refund], tc_refs=True)
    assert chat("go").finish_reason == "paused"
    assert [(one.id, one.arguments) for one in chat.pending] == [
        ("call_2", {"amount": 200}),
        ("call_4", {"amount": 300}),
    ]
    assert (len(chat.hist), paid) == (1, [])

    chat = restored(chat, [add, refund])
    assert chat.resume({"call_4": True}).finish_reason == "paused"
    assert paid == []
    with pytest.raises(UsageError, match=r"'call_4' is pending\. Pending are: call_2"):
        chat.resume({"call_2": True, "call_4": False})

    chat = restored(chat, [add, refund], "Done.")
    assert chat.resume({"call_2": Deny("Fraud")}).text == "Done."
    assert paid == [(1,), (300,)]
    assert (chat.results["r5"], chat.pending, "Fraud" in shown(chat)[1]) == (201, [], True)
    assert_valid(chat.hist)
    with pytest.raises(UsageError, match="call_2"):
        chat.resume({"call_2": True})


def test_a_new_message_denies_what_is_pending(refund, paid):
    chat = Chat(ScriptedModel([[call("refund", amount=500), call("refund", amount=1)], "Fine."]), [refund])
    chat("go")
    assert chat("Never mind").text == "Fine."
    assert (paid, chat.pending, "denied" in shown(chat)[0]) == ([], [], True)
    assert_valid(chat.hist)


@pytest.mark.parametrize("elsewhere", [False, True])
def test_what_was_approved_is_what_runs(refund, paid, elsewhere):
    basket = ["lamp"]
    chat = Chat(ScriptedModel([call("refund", amount=500, items=ref("basket")), "Done."]), [refund])
    chat("go", values={"basket": basket})
    basket.append("yacht")
    chat.pending[0].arguments["items"].append("castle")
    chat = restored(chat, [refund], "Done.") if elsewhere else chat
    chat.resume({"call_1": True})
    assert paid == [(500, "lamp")]


@pytest.mark.parametrize("changed", [False, True])
def test_a_shared_object_runs_as_it_was_approved(changed):
    frame = pd.DataFrame({"n": [1]})

    @tool(approve=True)
    def publish(table: pd.DataFrame):
        return table is frame, table["n"].tolist()

    chat = Chat(ScriptedModel([call("publish", table=ref("frame")), "Done."]), [publish])
    chat("go", values={"frame": frame})
    elsewhere = restored(chat, [publish], "Done.")
    if changed:
        frame.loc[0, "n"] = 2
        assert chat.resume({"call_1": True}).finish_reason == "paused"
    chat.resume({"call_1": True})
    assert chat.results["r1"] == (True, [2 if changed else 1])
    elsewhere.resume({"call_1": True})
    assert elsewhere.results["r1"] == (False, [1])


def in_cents(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
    return {"amount": amount}


def with_key(amount: int, key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)]):
    return {"amount": amount, "key": key}


@pytest.mark.parametrize("function", [in_cents, with_key])
def test_a_restore_does_not_change_what_was_shown(function):
    tools = [tool(function, name="pay", approve=True)]
    chat = Chat(ScriptedModel([call("pay", amount=3)]), tools, tc_refs=True)
    chat("go")
    other = restored(restored(chat, tools), tools, "Done.")
    other.resume({"call_1": True})
    assert other.results["r1"] == chat.pending[0].arguments


def test_a_pending_call_whose_tool_is_gone_fails_and_the_chat_goes_on(refund):
    chat = Chat(ScriptedModel([call("refund", amount=500)]), [refund])
    chat("go")
    later = restored(chat, [add], "Sorry.")
    assert later.pending == []
    assert later.resume({"call_1": True}).text == "Sorry."
    assert "There is no such tool" in shown(later)[0]


async def test_streamed_pause_and_resume_keeps_the_options(refund, paid):
    chat = AsyncChat(ScriptedModel([call("refund", amount=500), "500"]), [refund])
    events = [event.to_dict() async for event in chat.stream("go", output=int)]
    assert events[-2] == {
        "type": "approval_needed",
        "id": "call_1",
        "name": "refund",
        "ref": None,
        "arguments": {"amount": 500},
    }
    assert events[-1]["finish_reason"] == "paused"
    fork = chat.fork()
    stream = chat.stream_resume({"call_1": True})
    assert "call_finished" in [event.type async for event in stream]
    assert (stream.result.output, paid, len(fork.pending)) == (500, [(500,)], 1)


async def test_leaving_a_stream_does_not_withdraw_the_question():
    paid = []

    @tool(approve=lambda arguments: True)
    def pay(amount: int):
        paid.append(amount)

    chat = AsyncChat(ScriptedModel([[call("pay", amount=1), call("pay", amount=2)], "7"]), [pay])
    async with chat.stream("go", output=int) as stream:
        async for event in stream:
            if event.type == "approval_needed":
                break
    assert [message["role"] for message in chat.hist] == ["user", "user"]
    while chat.pending:
        reply = await chat.resume({chat.pending[0].id: True})
    assert (paid, reply.output) == ([1, 2], 7)


def test_a_predicate_sees_the_defaults():
    @tool(approve=lambda arguments: arguments.get("forever"))
    def delete(path: str, forever: bool = True):
        return "gone"

    chat = Chat(
        ScriptedModel([[call("delete", path="a", forever=False), call("delete", path="b")]]), [delete]
    )
    chat("go")
    assert [held.arguments for held in chat.pending] == [{"path": "b"}]


def test_an_object_in_an_untyped_parameter_is_held_again_if_it_changes():
    @tool(approve=True)
    def send(data):
        return data["table"]["amount"].tolist()

    table = pd.DataFrame({"amount": [1]})
    chat = Chat(ScriptedModel([call("send", data={"table": ref("table")}), "done"]), [send])
    chat("go", values={"table": table})
    table["amount"] = 1000
    assert chat.resume({chat.pending[0].id: True}).finish_reason == "paused"
    assert "r1" not in chat.results
    assert chat.pending[0].arguments["data"]["table"]["amount"].tolist() == [1000]


def test_a_callback_that_stops_leaves_the_round_in_the_history(refund, paid):
    def stop(call):
        raise Stop("escalated")

    chat = Chat(
        ScriptedModel([[call("add", a=1, b=2), call("refund", amount=500)]]), [add, refund], approve=stop
    )
    assert chat("go").output == "escalated"
    assert (shown(chat)[0], paid) == ("3", [])
    assert_valid(chat.hist)
