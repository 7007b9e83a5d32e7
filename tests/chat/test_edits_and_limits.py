"""What the model may refer to and call after an edit or a hook, and how far one message may go."""

import json
import logging
import sqlite3

import pytest

from byref import AsyncChat, Chat, ProviderError, Reply, Usage, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, echo, play, ref, shown


def two_turns(*later, **options):
    model = ScriptedModel([call("echo", value="ann"), "one", call("echo", value="bob"), "two", *later])
    chat = Chat(model, [echo], tc_refs=True, **options)
    chat("first")
    chat("second")
    return chat


@pytest.mark.parametrize("restored", [False, True])
def test_after_an_edit_the_model_is_told_the_true_next_name(restored):
    chat = two_turns(
        [call("echo", value="cy"), call("echo", value=ref("r2")), call("echo", value=ref("r3"))], "ok"
    )
    del chat.hist[4:]
    if restored:
        chat = Chat(chat.model, [echo], state=json.dumps(chat.state()))
    chat("third")
    assert [message["content"] for message in chat.hist[4:6]] == ["third", "[Your next call is r3.]"]
    assert "no longer part of this conversation" in shown(chat)[2]
    assert (shown(chat)[3], chat.results["r2"]) == ("cy", "bob")


def test_the_next_name_is_stated_only_where_it_would_be_untrue():
    chat = two_turns("three", "four", "five")
    del chat.hist[:4]
    chat("third")
    del chat.hist[:4]
    chat("fourth")
    chat("fifth")
    said = [message["content"] for message in chat.hist if message["role"] == "user"]
    assert said == ["third", "fourth", "[Your next call is r3.]", "fifth"]


def test_going_on_without_a_message_states_the_next_name_too():
    chat = two_turns("again")
    del chat.hist[5:]
    chat()
    assert chat.model.requests[-1].messages[-1]["content"] == "[Your next call is r3.]"


def test_a_call_that_is_put_back_can_be_referred_to_again():
    chat = two_turns("nothing", call("echo", value=ref("r2")), "ok")
    whole = list(chat.hist)
    del chat.hist[4:]
    chat("third")
    chat.hist = whole
    chat("fourth")
    assert shown(chat)[-1] == "bob"


@pytest.mark.parametrize("written", [ref("call_2"), f"Dear {ref('r2')}", {"deep": [ref("r2[0:1]")]}])
def test_no_spelling_reaches_a_call_that_has_left(written):
    chat = two_turns(call("echo", value=written), "ok")
    del chat.hist[4:]
    chat("third")
    assert "no longer part" in shown(chat)[-1]


def test_calls_whose_results_were_deleted_run_again_under_their_names():
    chat = play([add], [call("add", a=1, b=1), call("add", a=ref("r1"), b=5)])
    del chat.hist[2:]
    chat.hist[1]["tool_calls"][0]["function"]["arguments"] = '{"a": 10, "b": 10}'
    chat.model = ScriptedModel(["25"])
    chat()
    assert dict(chat.results) == {"r1": 20, "r2": 25}


def test_compaction_keeps_the_next_name_in_view():
    long = tool(lambda: "x" * 3000, name="long")
    chat = play([long], *[call("long")] * 30, compact_at=1500)
    for request in chat.model.requests[1:]:
        assert f"your next call is r{request.references.next_number}]" in request.messages[-1]["content"]


def without_pay(request, next):
    return next(request.replace(tools=tuple(one for one in request.tools if one.name != "pay")))


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize(
    "hook", [without_pay, lambda request, next: without_pay(request, next).replace(id="copied")]
)
def test_a_tool_that_a_hook_took_out_does_not_run(hook, read_only):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", read_only=read_only)
    chat = play([pay, add], [call("pay"), call("add", a=1, b=2)], around_request=hook, compute=False)
    assert shown(chat) == [
        "Error executing pay: There is no such tool. The tools are: add, read_result.",
        "3",
    ]
    assert paid == []


def test_a_tool_that_a_hook_took_out_does_not_run_after_a_restore():
    paid = []
    tools = [tool(add, approve=True), tool(lambda: paid.append(1), name="pay")]
    chat = Chat(ScriptedModel([[call("add", a=1, b=2), call("pay")]]), tools, around_request=without_pay)
    chat("go")
    later = Chat(ScriptedModel(["ok"]), tools, state=chat.state())
    later.resume({"call_1": True})
    assert (paid, "no such tool" in shown(later)[1]) == ([], True)


@pytest.mark.parametrize("restored", [False, True])
@pytest.mark.parametrize(
    ("limit", "ending", "requests"),
    [({"max_steps": 2}, "max_steps", 3), ({"token_budget": 1200}, "budget", 2)],
)
def test_limits_span_pauses_and_processes(limit, ending, requests, restored):
    costly = Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(400, 100))
    model, tools = ScriptedModel([costly] * 9), [tool(add, approve=True)]
    chat = Chat(model, tools)
    reply = chat("go", temperature=0.5, **limit)
    while reply.finish_reason == "paused":
        chat = Chat(model, tools, state=json.dumps(chat.state())) if restored else chat
        reply = chat.resume({chat.pending[0].id: True})
    assert (reply.finish_reason, len(model.requests)) == (ending, requests)
    assert [request.settings for request in model.requests] == [{"temperature": 0.5}] * requests
    assert chat("anew").finish_reason == "paused"
    assert model.requests[-1].settings == {}


def test_limits_outlast_an_error():
    model = ScriptedModel([call("add", a=1, b=1), ProviderError("down"), call("add", a=2, b=2)])
    chat = Chat(model, [add])
    with pytest.raises(ProviderError):
        chat("go", max_steps=1)
    assert (chat().finish_reason, shown(chat)) == ("max_steps", ["2"])


def test_a_typed_answer_has_to_be_asked_for_again_after_a_restore():
    tools = [tool(add, approve=True)]
    chat = Chat(ScriptedModel([call("add", a=1, b=1)]), tools)
    chat("go", output=int)
    later = Chat(ScriptedModel(["2"]), tools, state=chat.state())
    with pytest.raises(UsageError, match="Give output= again"):
        later.resume({"call_1": True})
    assert later.resume({"call_1": True}, output=int).output == 2


def test_a_request_that_would_pass_the_budget_is_not_sent():
    model = ScriptedModel(["Hello."])
    chat = Chat(model)
    assert chat("word " * 60_000, token_budget=1000).finish_reason == "budget"
    assert (model.requests, chat.hist) == ([], [])
    assert chat("Hi", token_budget=1000).text == "Hello."


def test_the_budget_counts_what_a_hook_really_sends():
    def hook(words):
        return lambda request, next: next(
            request.replace(messages=[{"role": "user", "content": "a " * words}])
        )

    assert Chat(ScriptedModel(["ok"]), around_request=hook(1))("a " * 9000, token_budget=500).text == "ok"
    assert Chat(ScriptedModel([]), around_request=hook(9000))("a", token_budget=500).finish_reason == "budget"


def test_a_chats_settings_hold_for_each_message_that_has_none_of_its_own():
    model = ScriptedModel(["a", "b"])
    chat = Chat(model, temperature=0, max_tokens=9)
    chat("one")
    chat("two", temperature=1)
    assert [request.settings for request in model.requests] == [
        {"temperature": 0, "max_tokens": 9},
        {"temperature": 1, "max_tokens": 9},
    ]
    with pytest.raises(UsageError, match="Did you mean inline_limit"):
        Chat(model, inline_limt=5)


@pytest.mark.parametrize("text", ["write $$`r1` to pass it", "$$`r1` and $$`r2.a`", "$$`r1`"])
def test_an_escaped_reference_is_text_also_where_there_is_no_real_one(text):
    def write(text: str, more: list):
        return [text, *more]

    assert play([write], call("write", text=text, more=[text])).results["r1"] == [text.replace("$$", "$")] * 2


@pytest.mark.parametrize("size", [1, 30_000])
def test_plain_data_stays_as_it_was_returned(size):
    cart = {"items": ["tea"] * size}
    tools = [tool(lambda: cart, name="get"), tool(lambda: cart["items"].append("milk"), name="put"), echo]
    chat = play(tools, [call("get"), call("put"), call("echo", value=ref("r1.items[-1]"))])
    assert (chat.results["r3"], len(cart["items"])) == ("tea", size + 1)


def test_the_callers_plain_values_stay_as_they_were_shown():
    cart = ["tea"]
    tools = [tool(lambda: cart.append("milk"), name="put"), echo]
    assert play(tools, [call("put"), call("echo", value=ref("cart"))], values={"cart": cart}).results[
        "r2"
    ] == ["tea"]


@pytest.mark.parametrize("where", ["tool", "cause", "hook", "predicate"])
def test_a_password_in_an_error_reaches_nobody(where, caplog):
    def connect(*_):
        if where == "cause":
            raise RuntimeError("The query failed.") from OSError("postgresql://app:hunter2-secret@db/prod")
        raise OSError("cannot reach postgresql://app:" + "hunter2-secret@db/prod")

    query = tool(lambda: connect(), name="query", approve=connect if where == "predicate" else False)
    model = ScriptedModel([call("query"), "Sorry."])
    chat = Chat(model, [query], around_call=connect if where == "hook" else None, approve=lambda call: True)
    with caplog.at_level(logging.WARNING, "byref"):
        events = list(chat.stream("go"))
    (finished,) = [event for event in events if event.type == "call_finished"]
    seen = [
        json.dumps(model.requests[1].messages),
        json.dumps(finished.to_dict()),
        finished.traceback,
        caplog.text,
    ]
    assert [text for text in seen if "hunter2" in text] == []
    assert "postgresql://app:" in caplog.text


def test_with_references_off_any_iterator_gives_its_items():
    database = sqlite3.connect(":memory:")

    async def later():
        return map(str, range(2))

    tools = [
        tool(lambda: (n * n for n in range(3)), name="squares"),
        tool(lambda: database.execute("select 1, 2"), name="cursor"),
        later,
    ]
    chat = play(tools, [call("squares"), call("cursor"), call("later")], tc_refs=False)
    database.close()
    assert shown(chat) == ["[0, 1, 4]", "[[1, 2]]", '["0", "1"]']


async def test_an_edit_during_a_turn_counts_from_the_next_message():
    def forget():
        chat.hist.clear()

    model = ScriptedModel([call("forget"), "done"])
    chat = AsyncChat(model, [forget])
    await chat("go")
    assert_valid(model.requests[1].messages)
    assert model.requests[1].messages[0]["content"] == "go"
