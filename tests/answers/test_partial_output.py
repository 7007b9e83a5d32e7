"""A typed answer while it is written."""

import asyncio
import json
import sqlite3
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from byref import AsyncChat, Chat, Chunk, Reply
from byref.errors import ProviderError
from byref.testing import ScriptedModel, call
from support.chats import add
from support.pieces import InPieces, partials, streamed_text


@dataclass
class Verdict:
    reply: str
    mood: Literal["glad", "sorry"]
    refund: int


@dataclass
class Line:
    sku: str
    count: int


def test_strings_grow_and_other_values_wait_until_they_are_whole():
    text = '{"mood":"sorry","refund":1200,"reply":"Hé"}'
    events = list(Chat(InPieces(text)).stream("?", output=Verdict))
    known = {"mood": "sorry", "refund": 1200}
    assert partials(events)[:2] == [{"mood": "sorry"}, known]
    assert partials(events)[-1] == known | {"reply": "Hé"}
    assert all("Hé".startswith(each["reply"]) for each in partials(events)[2:])
    assert streamed_text(events) == text
    assert events[-1].to_dict()["output"] == known | {"reply": "Hé"}
    deltas = [event for event in events if event.type == "output_delta"]
    assert deltas[0].to_dict() == {"type": "output_delta", "partial": {"mood": "sorry"}}
    assert (deltas[0].output, deltas[-1].output) == (None, Verdict("Hé", "sorry", 1200))


def test_a_list_has_its_finished_items_as_the_type():
    text = 'Here:\n```json\n[{"sku": "a", "count": 1}, {"sku": "b", "count": 2}]\n```'
    events = Chat(InPieces(text)).stream("?", output=list[Line])
    deltas = [event for event in events if event.type == "output_delta"]
    unfinished = [event.output for event in deltas if event.partial[1:] == [{"sku": "b"}]]
    assert unfinished == [[Line("a", 1)]]
    assert deltas[-1].output == [Line("a", 1), Line("b", 2)]


def test_a_wrong_value_is_never_shown():
    model = InPieces('{"sku": "a", "count": "many"}', '{"sku": "b", "count": 2}')
    events = list(Chat(model).stream("?", output=Line))
    assert {each.get("count") for each in partials(events)} == {None, 2}
    assert events[-1].output == Line("b", 2)


def test_validators_see_only_what_is_asked_for():
    seen = []

    class Name(BaseModel):
        text: str

        @field_validator("text")
        @classmethod
        def has_two_words(cls, text):
            seen.append(text)
            return text.split()[1]

    events = list(Chat(InPieces('{"text": "Ann Lee"}')).stream("?", output=Name))
    assert seen == ["Ann Lee"]
    assert next(event for event in events if event.type == "output_delta").output is None


@pytest.mark.parametrize("size", [1, 2, 5, 1000])
def test_no_event_shows_a_reference(size):
    values = {"v": {"odd key": 'say "hi"\n', "n": 7}}
    wrong = '{"reply": "$`r9`", "refund": "$`nothing` $`v.gone`"}'
    right = r'{"reply": "\"$`v[\"odd key\"]`\\", "mood": "glad", "refund": "$`v.n`"}'
    events = list(Chat(InPieces(wrong, right, size=size)).stream("?", values=values, output=Verdict))
    sent = json.dumps([event.to_dict() for event in events])
    assert "`r9" not in sent and "`v" not in sent
    assert events[-1].output == Verdict('"say "hi"\n\\', "glad", 7)
    assert partials(events)[-1] == json.loads(events[-1].text) == vars(events[-1].output)


def test_an_object_shows_as_its_type():
    connection = sqlite3.connect(":memory:")
    chat = Chat(InPieces('["$`db`"]'))
    events = list(chat.stream("?", values={"db": connection}, output=list[sqlite3.Connection]))
    connection.close()
    assert events[-1].output == [connection]
    assert partials(events)[-1] == events[-1].to_dict()["output"] == ["<Connection>"]


def test_all_events_together_stay_in_proportion_to_the_answer():
    text = json.dumps([{"sku": f"item {n}", "count": n} for n in range(3000)])
    sent = partials(Chat(InPieces(text, size=4)).stream("?", output=list[Line]))
    assert len(sent) > 100 and sent[-1] == json.loads(text)
    assert len(json.dumps(sent)) < 40 * len(text)


def test_words_before_a_call_pass_and_listeners_get_the_events():
    events = []
    model = ScriptedModel([["2 numbers, so I add.", call("add", a=1, b=2)], "[3]"])
    Chat(model, [add], on_event=events.append)("?", output=list[int])
    assert (streamed_text(events), partials(events)) == ("2 numbers, so I add.[3]", [[3]])


def test_a_reply_from_a_hook_is_shown_in_the_same_way():
    chat = Chat(ScriptedModel([]), around_request=lambda request, send: Reply(text='{"answer": "$`v`"}'))
    events = list(chat.stream("?", values={"v": [1]}, output=list[int]))
    assert (streamed_text(events), partials(events), events[-1].output) == ("[1]", [[1]], [1])


async def test_events_come_while_the_model_writes_and_a_failure_leaves_no_task():
    seen = asyncio.Event()

    class Failing(InPieces):
        async def respond(self, request, listener=None):
            listener.add([Chunk("[1, 2")])
            await seen.wait()
            raise ProviderError("down")

    before = asyncio.all_tasks()
    with pytest.raises(ProviderError):
        async for event in AsyncChat(Failing()).stream("?", output=list[int]):
            if event.type == "output_delta" and event.partial == [1]:
                seen.set()
    assert asyncio.all_tasks() == before
