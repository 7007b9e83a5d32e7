"""States and chat files that the released version wrote open whole, and go on without repeating an effect."""

import datetime
import shutil
from decimal import Decimal
from pathlib import Path

import pytest
from released import shop

from byref import Chat, run_chat
from byref.testing import ScriptedModel, call
from support.chats import assert_valid, ref, shown

SAMPLES = Path(__file__).with_name("samples")
DAY = datetime.date(2026, 1, 1)


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    shop.ran.clear()


def opened(name, *turns):
    model = ScriptedModel(turns)
    if name.endswith(".json"):
        return Chat(model, shop.TOOLS, state=Path(name).read_text())
    return Chat.load(name, model=model, tools=shop.TOOLS)


@pytest.mark.parametrize("stored_again", [False, True])
@pytest.mark.parametrize("name", ["paused.json", "paused.chat"])
def test_a_paused_chat_goes_on(name, stored_again):
    turns = [call("echo", value=ref("r2")), call("echo", value=ref("r4.a"))], "Done."
    chat = opened(name, *turns)
    if stored_again:
        chat = Chat(ScriptedModel(turns), shop.TOOLS, state=chat.state())
    assert (chat.system, chat.usage.requests, chat.results["r1"]) == ("Be brief.", 3, shop.orders(50))
    assert [held.name for held in chat.pending] == ["withdraw", "withdraw", "refund"]
    assert chat.resume({held.id: True for held in chat.pending}).text == "Done."
    assert shop.ran == [("withdraw", 80), ("refund", 7, DAY), ("note", "after")]
    assert chat.results["r3"].balance == 20
    assert shown(chat)[4:7] == ["noted before", "20", "Error executing withdraw: not enough money"]
    assert shown(chat)[-2].endswith("it could not be stored with the chat. Call the tool again.")
    assert chat.results["r11"] == [1, 2]
    assert_valid(chat.hist)


def test_the_callers_values_are_there_or_say_who_can_give_them():
    chat = opened(
        "paused.json", [call("echo", value=ref("limit.max")), call("echo", value=ref("handle"))], "ok"
    )
    chat("Never mind.")
    assert shown(chat)[-2] == "5"
    assert shown(chat)[-1].endswith("No tool made it, so tell the user that it has to be given again.")


@pytest.mark.parametrize("name", ["killed.json", "killed.chat"])
def test_a_killed_chat_repeats_no_effect(name):
    chat = opened(name, "Done.")
    assert chat().text == "Done."
    assert shop.ran == [("note", "noted before")]
    assert "outcome is unknown" in shown(chat)[2]
    assert chat.results["r4"] == Decimal("1.50")


@pytest.mark.parametrize("name", ["paused.chat", "killed.chat"])
def test_a_run_appends_to_a_released_file(name):
    before = Path(name).read_text()
    run_chat(name, model=ScriptedModel(["Done."]), tools=shop.TOOLS, save=True, approve=lambda call: True)
    assert Path(name).read_text().startswith(before)
    chat = opened(name)
    assert (chat.hist[-1]["content"], chat.results["r1"]) == ("Done.", shop.orders(50))
    assert ("note", "before") not in shop.ran
