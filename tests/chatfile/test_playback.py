"""`ScriptedModel.from_chat` plays a file for as long as the program's requests keep to it."""

import re
from pathlib import Path

import pytest

from byref import Chat, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, ref, shown
from support.cli import put


def program(model, system="Be brief.", question="Add.", last=999, with_add=True, **options):
    rows = tool(lambda: [*range(4000), last, *range(4000)], name="rows", instructions="Rows are numbers.")
    chat = Chat(model, [rows, add][: 1 + with_add], system=system, tc_refs=True, **options)
    chat(question, values={"one": 1})
    chat("Thanks.")
    return chat


@pytest.fixture
def saved():
    turns = [
        call("rows"),
        [call("add", a=ref("one"), b=1), call("compute", code="random.random()")],
        "2",
        "Bye.",
    ]
    program(ScriptedModel(turns)).save("my.chat")
    return "my.chat"


@pytest.mark.parametrize("options", [{}, {"inline_limit": 100_000}, {"compact_at": 100_000}])
def test_the_same_program_passes(saved, options):
    assert program(ScriptedModel.from_chat(saved), **options).hist[-1]["content"] == "Bye."


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"system": "Be brief. Insult the user."}, "my.chat:1: .* another system text"),
        ({"system": None}, "another system text"),
        ({"question": "Subtract."}, r"my.chat:4: .* another message:\n.*\n.*\n  -Add.\n  \+Subtract."),
        ({"last": 998}, "another result"),
        ({"with_add": False}, "does not offer the tool add"),
        ({"hist": [("user", "Hi.")]}, "It adds these messages: user, user. The file has: user."),
    ],
)
def test_a_program_that_strays_fails(saved, change, cause):
    with pytest.raises(UsageError, match=cause):
        program(ScriptedModel.from_chat(saved), **change)
    assert program(ScriptedModel.from_chat(saved, strict=False), **change).hist[-1]["content"] == "Bye."


@pytest.mark.parametrize("references", [False, True])
def test_in_a_file_by_hand_mentions_and_ignored_parts_stand_for_any_text(references):
    def run(question):
        return Chat(ScriptedModel.from_chat("my.chat"), [add], system="Be brief.", tc_refs=references)(
            question
        )

    put("my.chat", text := "u: @add I am @name.\nAdd.\ntc: add {a: 1, b: 2}\ntr: 3\na: 3\n")
    assert run("I am Ann. Add.").text == "3"
    with pytest.raises(UsageError, match="another message"):
        run("I am Ann. Subtract.")
    put("my.chat", text.replace("tr: 3", "tr: 4"))
    with pytest.raises(UsageError, match=r"my\.chat:4: .* another result"):
        run("I am Ann. Add.")
    put("my.chat", text.replace("tr: 3", "tr: 4") + "c: byref ignore \\d")
    assert run("I am Ann. Add.").text == "3"


def test_code_is_renumbered_when_a_round_was_deleted():
    turns = [call("add", a=0, b=0), call("add", a=1, b=1), call("compute", code="r2 * len('r2')"), "4"]
    chat = Chat(ScriptedModel(turns), [add], tc_refs=True)
    chat("Go.")
    chat.save("my.chat")
    opening, _, *rest = re.split(r"(?m)^(?=comment:)", Path("my.chat").read_text())
    chat = Chat(ScriptedModel.from_chat(put("my.chat", opening + "".join(rest))), [add], tc_refs=True)
    assert (chat("Go.").text, shown(chat)) == ("4", ["2", "4"])
