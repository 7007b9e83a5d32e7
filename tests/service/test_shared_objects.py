"""Approval of calls that take objects, and of calls inside other chats."""

import asyncio
import json
import threading

import pytest

from byref import AsyncChat, Chat, register_type, tool
from byref.testing import ScriptedModel, call
from support.chats import add, play, ref, shown


class Wallet:
    def __init__(self, balance):
        self.balance = balance
        self.lock = threading.Lock()


register_type(Wallet, dump=lambda wallet: wallet.balance, load=Wallet)


@tool(approve=True)
def withdraw(wallet: Wallet, amount: int):
    if amount > wallet.balance:
        raise ValueError("not enough money")
    wallet.balance -= amount
    return wallet


def paused(*amounts, **options):
    calls = [call("withdraw", wallet=ref("wallet"), amount=amount) for amount in amounts]
    chat = Chat(ScriptedModel([calls, "Done."]), [withdraw], **options)
    chat("go", values={"wallet": Wallet(100)})
    return chat


def restored(chat, *turns):
    return Chat(ScriptedModel(turns or ["Done."]), [withdraw], state=json.dumps(chat.state()))


@pytest.mark.parametrize("way", ["one resume", "restored", "one by one", "last first", "callback"])
def test_each_approved_call_gets_the_very_object(way):
    chat = paused(80, 70, approve=(lambda call: True) if way == "callback" else None)
    chat = restored(chat) if way == "restored" else chat
    if way in ("one by one", "last first"):
        for call_id in ["call_1", "call_2"][:: 1 if way == "one by one" else -1]:
            chat = restored(chat)
            chat.resume({call_id: True})
    elif way != "callback":
        chat.resume({"call_1": True, "call_2": True})
    assert (chat.pending, chat.results["wallet"].balance) == ([], 20)
    assert "not enough money" in shown(chat)[1]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_call_is_held_again_if_its_object_changed_during_the_pause(elsewhere):
    chat = paused(80)
    chat.pending[0].arguments["wallet"].balance = 1000
    chat = restored(chat) if elsewhere else chat
    events = list(chat.stream_resume({"call_1": True}))
    assert [event.type for event in events] == ["turn_started", "approval_needed", "turn_finished"]
    assert chat.pending[0].arguments["wallet"].balance == 1000
    chat = restored(chat) if elsewhere else chat
    assert chat.resume({"call_1": True}).text == "Done."
    assert chat.results["wallet"].balance == 920


def test_an_approved_call_that_still_waits_is_held_again_too():
    chat = paused(10, 20)
    chat.resume({"call_2": True})
    chat.results["wallet"].balance = 50
    chat.resume({"call_1": False})
    assert ([held.id for held in chat.pending], chat.results["wallet"].balance) == (["call_2"], 50)


def test_another_object_under_the_same_name_is_not_what_was_approved():
    chat = paused(80)
    chat.results["wallet"] = Wallet(500)
    assert restored(chat).resume({"call_1": True}).finish_reason == "paused"


@pytest.mark.parametrize(("changes", "balance"), [(1, 21), (99, 103)])
def test_a_callback_is_asked_again_if_the_object_changed_meanwhile(changes, balance):
    asked = []

    def approve(call):
        asked.append(call.arguments["wallet"].balance)
        call.arguments["wallet"].balance += len(asked) <= changes
        return True

    assert paused(80, approve=approve).results["wallet"].balance == balance
    assert asked == [100, 101, 102][: changes + 1]


def test_one_object_under_two_names_is_one_object_after_a_restore():
    chat = restored(paused(10, approve=lambda call: True))
    assert chat.results["r1"] is chat.results["wallet"]


def test_a_checkpoint_has_what_a_tool_did_to_an_object():
    states = []
    paused(10, 20, approve=lambda call: True, checkpoint=states.append)
    balances = [
        Chat(ScriptedModel([]), [withdraw], state=state).results["wallet"].balance for state in states
    ]
    assert balances == [100, 90, 90, 70]


def test_a_pending_call_whose_tool_is_gone_fails_and_the_chat_goes_on():
    chat = Chat(ScriptedModel(["Sorry."]), [add], state=paused(80).state())
    assert chat.pending == []
    events = list(chat.stream_resume({"call_1": True}))
    assert [event.failure for event in events if event.type == "call_finished"] == ["invalid"]
    assert (events[-1].text, "no such tool" in shown(chat)[0]) == ("Sorry.", True)


def support(refunded, **options):
    refund = tool(lambda: refunded.append(1), name="refund", approve=True)

    def support():
        return Chat(ScriptedModel([["I am refunding now.", call("refund")], "Done."]), [refund], **options)(
            "go"
        ).text

    return support


@pytest.mark.parametrize("decision", [True, False])
def test_a_chat_inside_a_tool_asks_the_outer_approver(decision):
    refunded, asked = [], []
    chat = play(
        [support(refunded)], call("support"), approve=lambda call: asked.append(call.name) or decision
    )
    assert (asked, len(refunded), shown(chat)) == (["refund"], decision, ["Done."])


def test_its_own_approver_comes_first():
    refunded = []
    play([support(refunded, approve=lambda call: False)], call("support"), approve=lambda call: True)
    assert refunded == []


async def test_an_async_approver_runs_on_its_own_loop():
    loop, refunded = asyncio.get_running_loop(), []

    async def approve(call):
        return asyncio.get_running_loop() is loop

    await AsyncChat(ScriptedModel([call("support"), "ok"]), [support(refunded)], approve=approve)("go")
    assert refunded == [1]


def test_if_it_is_left_paused_the_model_is_told_what_has_not_run():
    (told,) = shown(play([support([])], call("support")))
    assert told.startswith("I am refunding now.\n")
    assert "have not run: refund" in told


def test_a_pause_that_the_tool_settles_itself_is_not_reported():
    def settle():
        inner = Chat(ScriptedModel([call("add", a=1, b=2), "3"]), [tool(add, approve=True)])
        inner("go")
        return inner.resume({inner.pending[0].id: True}).text

    assert shown(play([settle], call("settle"))) == ["3"]
