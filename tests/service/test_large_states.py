"""Tables, blobs, odd text, and what a checkpoint costs."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from byref import Chat, Reply, ToolCall, register_type, run_chat, tool
from byref.testing import ScriptedModel, call
from support.chats import add, echo, play, ref, shown
from support.postgres import shared_postgres

ODD = "a\0b\ud83d c \ufdd0"


class CountingBlobs(dict):
    writes = 0

    def __setitem__(self, key, data):
        self.writes += 1
        super().__setitem__(key, data)


def returning(value):
    return tool(lambda: value, name="get")


@pytest.mark.parametrize(
    "value", [pd.DataFrame({1: [3.2e-12]}), pl.DataFrame({"a": [1]}), np.eye(2)], ids=type
)
def test_a_table_comes_back_from_a_state_and_from_a_file(value, tmp_path):
    chat = play([returning(value)], call("get"))
    chat.save(tmp_path / "my.chat")
    for later in (
        Chat(chat.model, state=json.dumps(chat.state())),
        Chat.load(tmp_path / "my.chat", model=chat.model),
    ):
        assert type(later.results["r1"]) is type(value)
        assert repr(later.results["r1"]) == repr(value)


def test_a_large_table_needs_blobs_or_a_folder(tmp_path):
    table, blobs = pd.DataFrame({"n": np.random.default_rng(0).random(1_000_000)}), CountingBlobs()
    assert "r1" not in Chat(ScriptedModel([]), state=play([returning(table)], call("get")).state()).results
    states = []
    chat = play(
        [returning(table), add], call("get"), call("add", a=1, b=1), blobs=blobs, checkpoint=states.append
    )
    for state in (states[-1], chat.state()):
        assert len(json.dumps(state)) < 5_000
        assert Chat(chat.model, [add], state=state, blobs=blobs).results["r1"].equals(table)
    assert blobs.writes == 1

    chat.save(tmp_path / "my.chat")
    assert Chat.load(tmp_path / "my.chat", model=chat.model).results["r1"].equals(table)
    play([add]).save(tmp_path / "my.chat")
    assert list(tmp_path.glob("*/*.blob")) == []


def test_a_state_that_is_opened_without_its_blobs_loses_nothing():
    blobs = {}
    state = play([returning("x" * 50_000)], call("get"), blobs=blobs).state()
    without = play([echo], call("echo", value=ref("r1")), state=state)
    assert "blobs" in shown(without)[-1]
    assert Chat(without.model, state=without.state(), blobs=blobs).results["r1"] == "x" * 50_000


def test_if_the_blobs_fail_the_next_effect_does_not_start():
    class Full(dict):
        def __setitem__(self, key, data):
            raise OSError("no room")

    calls = [call("get"), call("add", a=1, b=1)]
    chat = Chat(
        ScriptedModel([calls]), [returning("x" * 50_000), add], tc_refs=True, blobs=Full(), checkpoint=id
    )
    with pytest.raises(OSError, match="no room"):
        chat("go")
    assert ("r1" in chat.results, "Not run" in shown(chat)[1]) == (True, True)


def test_a_file_has_what_a_later_call_did_to_a_table(tmp_path):
    def double(table: pd.DataFrame):
        table["n"] *= 2

    file, tools = tmp_path / "my.chat", [returning(pd.DataFrame({"n": [1]})), double]
    model = ScriptedModel([call("get"), call("double", table=ref("r1")), "ok"])
    run_chat(file, model=model, tools=tools, user="Go.", save=True)
    assert Chat.load(file, model=model, tools=tools).results["r1"]["n"].tolist() == [2]


def test_checkpoints_encode_each_value_once():
    class Counted:
        pass

    dumps, states = [], []
    register_type(Counted, dump=lambda value: dumps.append(1), load=lambda _: Counted())
    chat = play([tool(lambda: Counted(), name="make")], *[call("make")] * 20, checkpoint=states.append)
    assert (len(states), len(dumps)) == (40, 20)
    assert states[-1]["hist"][0] is states[0]["hist"][0]
    assert [len(state["hist"]) for state in states[:4]] == [1, 1, 3, 3]
    assert states[-1]["results"] == chat.state()["results"]


def test_a_state_has_what_the_program_did_to_a_result():
    chat = play([returning([1])], call("get"))
    kept = chat.results["r1"]
    chat.state()
    kept.append(2)
    assert Chat(chat.model, state=chat.state()).results["r1"] == [1, 2]


def test_odd_text_anywhere_comes_back_through_jsonb():
    import psycopg

    tools = [returning({ODD: ODD, "b": 1e22, "a": -0.0}), tool(echo, approve=True)]
    held = ToolCall("id\0", "echo", json.dumps({"value": "a\0b"}))
    first = Reply(text=ODD, tool_calls=[call("get")], native={ODD: ODD})
    chat = Chat(ScriptedModel([first, [ODD, held]]), tools, system=ODD, tc_refs=True, compact_at=10**6)
    chat([ODD], values={"odd": ODD})
    with psycopg.connect(shared_postgres().new_database()) as database:
        (stored,) = database.execute("select %s::jsonb", [json.dumps(chat.state())]).fetchone()
    later = Chat(ScriptedModel(["ok"]), tools, state=stored)
    assert (later.system, later.hist, later.pending) == (ODD, chat.hist, chat.pending)
    assert repr(sorted(later.results.items())) == repr(sorted(chat.results.items()))
