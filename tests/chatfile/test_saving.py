"""`chat.save` and `Chat.load`, and what edits by hand do to references."""

import datetime
import random
import re
import shutil
from pathlib import Path

import pytest

from byref import AsyncChat, Chat, Reply, ToolCall, ToolResponse, UsageError, run_chat, tool
from byref.testing import ScriptedModel, call
from support.chats import add, echo, play, ref, shown
from support.cli import put

FIXTURES = Path(__file__).parent / "fixtures"
PNG = b"\x89PNG" + bytes(500)


@tool(inline_limit=200)
def rows(count: int):
    return [{"n": n, "day": datetime.date(2024, 1, 1)} for n in range(count)]


def picture():
    return ToolResponse(["A cat", PNG])


def lock():
    return object()


@tool(approve=True)
def pay(amount: int):
    return f"paid {amount}"


TOOLS = [add, echo, rows, picture, lock, pay]


def rich_chat():
    native = {"protocol": "anthropic", "content": [{"type": "thinking", "signature": "s" * 300}]}
    first = Reply(text="Thinking.\n", tool_calls=[ToolCall("toolu_1", "add", '{"a":1,"b":2}')], native=native)
    turns = [first, [call("rows", count=40), call("picture"), call("lock"), call("add", a="x")], "Done."]
    turns.append([call("add", a=ref("r1"), b=4), call("rows", count=2), call("pay", amount=ref("r6"))])
    chat = Chat(ScriptedModel(turns), TOOLS, system="Be brief @ all times.\n", tc_refs=True)
    chat(["Look: ", PNG], values={"limit": {"max": 5}})
    assert chat("Pay.").finish_reason == "paused"
    return chat


def check_rich(chat):
    assert [pending.arguments for pending in chat.pending] == [{"amount": 7}]
    assert chat.results["r2"] == rows(40) and chat.results["r7"] == rows(2)
    first_reply = next(message for message in chat.hist if message["role"] == "assistant")
    assert first_reply["byref"]["native"]["content"][0]["signature"] == "s" * 300
    chat.model = ScriptedModel([call("echo", value=ref("limit.max")), call("echo", value=ref("r4")), "Paid."])
    assert chat.resume({chat.pending[0].id: True}).text == "Paid."
    assert shown(chat)[-3:-1] == ["paid 7", "5"] and "Call the tool again" in shown(chat)[-1]


def test_a_file_keeps_all_that_the_state_does():
    chat = rich_chat()
    chat.save("my.chat")
    loaded = Chat.load("my.chat", model=chat.model, tools=TOOLS)
    assert loaded.state() == chat.state()
    text = Path("my.chat").read_text()
    assert len(text) < 3000 and "tool_call_id" not in text and "tool_call: pay" not in text
    check_rich(loaded)
    loaded.save("my.chat")
    assert Path("my.chat").read_text().startswith(text.partition("\ncomment: byref 2")[0])
    assert AsyncChat.load("my.chat", model=chat.model, tools=TOOLS).state() == loaded.state()


def test_files_of_version_1_load():
    shutil.copytree(FIXTURES, ".", dirs_exist_ok=True)
    check_rich(Chat.load("version-1.chat", model=ScriptedModel([]), tools=TOOLS))


def test_the_file_alone_loads_and_a_lost_value_fails():
    play(TOOLS, call("rows", count=40), call("add", a=1, b=1)).save("my.chat")
    shutil.rmtree("my.chat.d")
    model = ScriptedModel([[call("echo", value=ref("r1")), call("echo", value=ref("r2"))], "ok"])
    chat = Chat.load("my.chat", model=model, tools=TOOLS)
    chat("again")
    assert "folder is gone" in shown(chat)[-2] and shown(chat)[-1] == "2"


@pytest.mark.parametrize(("journal", "cause"), [("{", "damaged"), ('{"version": 3}', "Upgrade byref")])
def test_a_bad_journal_is_named(journal, cause):
    put("my.chat.d/state.json", journal)
    with pytest.raises(UsageError, match=f"state.json .*{cause}"):
        Chat.load(put("my.chat", "u: hi"), model=ScriptedModel([]))


def test_saving_a_loaded_chat_keeps_what_a_person_wrote():
    put("name.txt", "Ann")
    text = 'Title\nu: old\nc: ---\nc: mine\nu: I am @name\ntc: add {"a": 1, "b": 2}\n'
    chat = Chat.load(put("my.chat", text), model=ScriptedModel(["3, Ann.", "Bye."]), tools=[add])
    chat()
    chat.save("my.chat")
    assert Path("my.chat").read_text().startswith(text + "tr: 3\n")
    assert Chat.load("my.chat", model=chat.model, tools=[add]).hist == chat.hist
    before = Path("my.chat").read_text()
    del chat.hist[1:]
    chat.save("my.chat")
    assert Path("my.chat").read_text() == before + "c: ---\nu: I am Ann\n"


@pytest.mark.parametrize("text", [b"user: Mine.\n", b"\xef\xbb\xbfu: Mine.\r\nc: mine", b"A draft"])
def test_saving_over_a_persons_text_keeps_it_and_replaces_only_the_last_save(text):
    file = put("my.chat", text)
    for count in (40, 50):
        chat = play(TOOLS, call("rows", count=count))
        chat.save(file)
        assert Chat.load(file, model=chat.model, tools=TOOLS).state() == chat.state()
    assert file.read_bytes().startswith(text) and file.read_text().count("rows") == 1


@pytest.mark.parametrize("loaded", [False, True])
@pytest.mark.parametrize("meanwhile", ["an edit", "a run", "another save", "a deletion"])
def test_saving_after_the_file_has_changed_loses_nothing_of_either_side(loaded, meanwhile):
    file, chat = Path("my.chat"), play(TOOLS, call("rows", count=40))
    chat.save(file)
    if loaded:
        chat = Chat.load(file, model=chat.model, tools=TOOLS)
    if meanwhile == "an edit":
        put(file, file.read_text() + "comment: mine\n")
    elif meanwhile == "a run":
        run_chat(
            file, model=ScriptedModel([call("add", a=5, b=5), "10"]), tools=TOOLS, user="Add.", save=True
        )
    elif meanwhile == "another save":
        play(TOOLS, call("add", a=5, b=5)).save(file)
    theirs = "" if meanwhile == "a deletion" else file.read_text()
    if not theirs:
        file.unlink()
    chat.model = ScriptedModel([call("add", a=1, b=1), "2"])
    chat("More.")
    chat.save(file)
    assert file.read_text().startswith(theirs)
    assert Chat.load(file, model=chat.model, tools=TOOLS).state() == chat.state()


def test_a_file_of_another_kind_is_not_saved_over():
    with pytest.raises(UsageError, match="no chat file"):
        play(TOOLS).save(put("tools.py", "x = 1"))
    assert Path("tools.py").read_text() == "x = 1" and not Path("tools.py.d").exists()


def test_saving_over_a_chat_leaves_none_of_its_values():
    play(TOOLS, call("rows", count=40)).save("my.chat")
    play(TOOLS, call("add", a=1, b=1)).save("my.chat")
    assert [file.name for file in Path("my.chat.d").glob("*.json")] == ["state.json"]


def make(n: int):
    return f"value {n}\n" * (2000 if n % 3 == 0 else 1)


@pytest.mark.parametrize("seed", range(60))
def test_after_any_deleting_and_reordering_a_reference_finds_its_own_value_or_fails(seed):
    rounds = [[1], [2, 3, 4], [5, 6], [7], [8, 9]]
    play([make], *[[call("make", n=n) for n in round_] for round_ in rounds]).save("my.chat")
    opening, *parts = re.split(r"(?m)^(?=comment:|assistant:)", Path("my.chat").read_text())
    chance = random.Random(seed)
    parts = chance.choices(parts, k=4) if seed % 4 == 0 else chance.sample(parts, chance.randint(1, 6))
    blocks = re.split(r"(?m)^(?=comment:|tool_call:|tool_result:)", "".join(parts))
    if seed % 2:  # less tidily: a comment or a result goes too, or a call with its result
        victim = chance.choice(blocks[1:] or blocks)
        number = re.match(r'tool_call: make {"n": (\d)', victim)
        gone = [
            victim,
            *(b for b in blocks if number and b.startswith("tool_result") and f"value {number[1]}" in b),
        ]
        blocks = [block for block in blocks if block not in gone]
    text = opening + "".join(blocks)
    put("my.chat", text)

    model = ScriptedModel([[call("echo", value=ref(f"r{n}")) for n in range(1, 10)], "ok"])
    chat = Chat.load("my.chat", model=model, tools=[make, echo])
    chat("Echo them all.")
    for n, message in enumerate(chat.hist[-10:-1], 1):
        extra = message["byref"]
        if not extra.get("error"):
            assert chat.results[extra["ref"]] == make(n)
        elif seed % 2 == 0:
            assert f'{{"n": {n}}}' not in text
        assert extra["ref"] == f"r{9 + n}" or "tool_call" not in text


def test_an_edited_result_is_the_new_value_but_an_edited_preview_is_none():
    play(TOOLS, call("add", a=1, b=1), call("rows", count=40)).save("my.chat")
    text = Path("my.chat").read_text()
    put(
        "my.chat", text.replace("tool_result:\n2\n", "tool_result: [5]\n").replace("\nassistant:", " ...\na:")
    )
    assert dict(Chat.load("my.chat", model=ScriptedModel([]), tools=TOOLS).results) == {"r1": [5]}


def test_calls_whose_results_were_deleted_run_again_under_their_names():
    play(TOOLS, [call("add", a=1, b=1), call("add", a=ref("r1"), b=5)]).save("my.chat")
    put("my.chat", Path("my.chat").read_text().partition("tool_result")[0])
    run_chat("my.chat", model=ScriptedModel(["7"]), tools=TOOLS, save=True)
    assert dict(Chat.load("my.chat", model=ScriptedModel([]), tools=TOOLS).results) == {"r1": 2, "r2": 7}


def test_a_scripted_model_replays_a_file_from_which_a_round_was_deleted():
    play(TOOLS, call("add", a=0, b=0), call("add", a=1, b=1), call("add", a=ref("r2"), b=5)).save("my.chat")
    opening, _, *rest = re.split(r"(?m)^(?=comment:)", Path("my.chat").read_text())
    chat = Chat(ScriptedModel.from_chat(put("my.chat", opening + "".join(rest))), TOOLS, tc_refs=True)
    assert (chat("go").text, shown(chat)) == ("done", ["2", "7"])


@pytest.mark.parametrize("count", [1, 40])
def test_a_name_that_two_pasted_chats_share_fails(count):
    play(TOOLS, call("rows", count=count)).save("my.chat")
    play(TOOLS, call("add", a=1, b=1)).save("other.chat")
    put("my.chat", Path("my.chat").read_text() + Path("other.chat").read_text() + "tc: echo {value: '$`r1`'}")
    run_chat("my.chat", model=ScriptedModel([]), tools=TOOLS, save=True, step=True)
    assert "gives this name to two calls" in Path("my.chat").read_text()
