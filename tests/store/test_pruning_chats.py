"""A chat's turns share their messages and tool definitions. Pruning old turns must not cost later ones."""

import json
import time
from datetime import UTC, datetime

from byref import Chat, run
from byref.record import memory, wire
from byref.record.store.results import RunFilter
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support.chats import add


def moment():
    """A time between two turns."""
    time.sleep(0.003)
    now = datetime.now(UTC)
    time.sleep(0.003)
    return now


def what_was_sent(store, run_id):
    found = store.run(run_id)
    return (
        [wire.conversation(record, store.step) for record in (*found.steps, found.record)],
        [wire.tool_definitions(step, store.step) for step in found.steps],
        found.summary,
    )


def test_later_turns_keep_their_conversation_and_tools(store):
    chat, cutoffs = Chat(ScriptedModel([call("add", a=1, b=2), "3"] * 5), [add], system="Add."), []
    for number in range(5):
        with run(f"turn {number}"):
            chat(f"question{number}")
        cutoffs.append(moment())
    with Store() as local:
        local.copy_to(store)
    before = [what_was_sent(store, f"turn {number}") for number in range(5)]
    assert len(before[4][0][-1][0]) == 1 + len(chat.hist)

    for gone in 2, 3:
        store.prune(cutoffs[gone - 1])
        assert [what_was_sent(store, f"turn {number}") for number in range(gone, 5)] == before[gone:]
        steps = [step for number in range(gone, 5) for step in store.run(f"turn {number}").steps]
        assert sum("tool_definitions" in step for step in steps) == 1
        assert (store.stats().runs, store.stats().steps) == (5 - gone, len(steps))
        assert not store.runs(RunFilter(search="question0")).runs


def test_a_chat_that_goes_on_after_its_runs_were_pruned(monkeypatch):
    chat = Chat(ScriptedModel(["one", "two"]), [add], record=True)
    chat("first")
    with Store() as store:
        store.prune(moment())
        monkeypatch.setattr(memory, "LINK_SECONDS", 0.001)
        chat("second")
        [summary] = store.runs().runs
        conversations, [tools], _ = what_was_sent(store, summary.run_id)
    assert conversations[-1] == (chat.hist, 0)
    assert json.loads(tools)[0]["name"] == "add"
