"""A step's record gives the very messages that its request held."""

import copy
import json
import random

import pytest

from byref import Chat
from byref.record.requests import MAX_ADDED_BYTES, sent_messages
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from support.chats import echo
from support.endpoint import stored_runs


def steps_and_messages():
    steps = [step for run in stored_runs() for step in run.steps]
    with Store() as store:
        return steps, [sent_messages(step, store.step) for step in steps]


def chat_with(edit, turns, **options):
    sent = []

    def hook(request, next):
        request = request.replace(messages=edit(list(request.messages)))
        sent.append(copy.deepcopy(request.messages))
        return next(request)

    return Chat(ScriptedModel(turns), [echo], record=True, around_request=hook, **options), sent


@pytest.mark.parametrize("seed", range(12))
def test_any_edits_by_a_hook_with_or_without_compaction(seed):
    chance, reminder = random.Random(seed), {"role": "user", "content": ""}

    def reminded(messages):
        reminder["content"] = f"It is {len(messages)} o'clock."
        return [reminder, *messages]

    edits = [
        lambda messages: messages,
        copy.deepcopy,
        reminded,
        lambda messages: messages[:1] + messages[-5:],
        lambda messages: chance.sample(messages, len(messages)),
        lambda messages: [m | {"content": "Hidden"} if chance.random() < 0.2 else m for m in messages],
    ]
    chosen = chance.sample(edits, 2)
    turn = [*(call("echo", value=f"{n} " * chance.choice([5, 600])) for n in range(6)), "Done."]
    options = {"compact_at": 2500} if seed % 2 else {}
    chat, sent = chat_with(lambda m: chance.choice(chosen)(m), turn * 3, system="Be brief.", **options)
    for _ in range(3):
        chat("Again")
        chat.hist[0]["content"] += "!"
    assert steps_and_messages()[1] == [(messages, 0) for messages in sent]


def test_a_compacted_request_adds_little_to_its_record_and_a_plain_one_nothing():
    turns = [*(call("echo", value=f"{n} " * 900) for n in range(20)), "Done."]
    chat = Chat(ScriptedModel(turns), [echo], record=True, compact_at=5000)
    chat("Go")
    steps, found = steps_and_messages()
    assert found == [(request.messages, 0) for request in chat.model.requests]
    assert "sent" not in steps[0] and "settings" not in steps[0] and "sent" in steps[-1]
    assert max(len(json.dumps([step.get("sent"), step.get("added_messages")])) for step in steps) < 1000


def test_what_a_hook_adds_is_masked_and_bounded():
    added = [{"role": "user", "content": text} for text in ("password=tulip-77x", "x" * MAX_ADDED_BYTES)]
    chat, _ = chat_with(lambda messages: messages + added, ["Hi."])
    chat("Hello", extra_body={"api_key": "0123456789abcdef"}, max_tokens=4000)
    [step], [(messages, missing)] = steps_and_messages()
    assert ([message["content"] for message in messages], missing) == (["Hello", "password=[REDACTED]"], 1)
    assert json.loads(step["settings"]) == {"extra_body": {"api_key": "[REDACTED]"}, "max_tokens": 4000}
