"""A chat as another's tool: its approvals, state, events and spending are the outer chat's."""

import asyncio
import dataclasses
import json
import threading

import pandas as pd
import pytest

from byref import AsyncChat, CallContext, Chat, Deny, ProviderError, Reply, Usage, UsageError, Workspace, tool
from byref.testing import ScriptedModel, call
from support.chats import add, assert_valid, follows_its_history, play, ref, shown


@pytest.fixture
def paid():
    return []


@pytest.fixture
def billing(paid):
    @tool(approve=lambda arguments: arguments["amount"] > 100)
    def refund(amount: int):
        paid.append(amount)

    turns = [call("refund", amount=1)], [call("refund", amount=500), call("refund", amount=2)], "Refunded."
    return Chat(follows_its_history(*turns), [refund]).as_tool("billing", "Handles refunds.")


def desk(billing, **options):
    model = follows_its_history([call("billing", task="Refund."), call("add", a=1, b=2)], "Done.")
    return Chat(model, [billing, add], tc_refs=True, **options)


def test_it_takes_values_by_reference_and_returns_typed_output():
    @dataclasses.dataclass
    class Total:
        total: int

    def total(table: pd.DataFrame, context: CallContext[int]) -> int:
        return int(table["n"].sum()) * context.deps * (table is frame)

    frame = pd.DataFrame({"n": [1, 2]})
    inner = Chat(follows_its_history(call("total", table=ref("sales")), '{"total": "$`r1`"}'), [total])
    agent = inner.as_tool("analyst", "Sums up.", output=Total)
    turn = [call("analyst", task="Sum.", values={"sales": ref("frame")}), call("add", a=ref("r1.total"), b=1)]
    chat = play([agent, add], turn, values={"frame": frame}, deps=10)
    assert (chat.results["r1"], chat.results["r2"], inner.hist) == (Total(30), 31, [])
    assert agent.describe(references=True) == "Sums up.\nReturns {total: int}"


@pytest.mark.parametrize("carried", ["itself", "fork", "state", "file"])
def test_its_held_call_is_pending_outside_and_a_resume_goes_on(carried, billing, paid, tmp_path):
    chat = desk(billing)
    assert chat("go").finish_reason == "paused"
    chat.save(tmp_path / "my.chat")
    chat = {
        "itself": lambda: chat,
        "fork": chat.fork,
        "state": lambda: desk(billing, state=json.dumps(chat.state())),
        "file": lambda: Chat.load(tmp_path / "my.chat", model=chat.model, tools=chat.tools),
    }[carried]()
    assert [(one.id, one.name, one.arguments) for one in chat.pending] == [
        ("call_1/1", "refund", {"amount": 500})
    ]
    assert chat.resume().finish_reason == "paused"
    assert chat.resume({"call_1/1": True}).text == "Done."
    assert (paid, shown(chat), chat.usage.requests) == ([1, 500, 2], ["Refunded.", "3"], 5)
    assert "inner_state" not in json.dumps(chat.state())


def test_the_outer_approver_is_asked_and_can_change_arguments(billing, paid):
    asked = []
    chat = desk(billing, approve=lambda call: asked.append(call.id) or call.replace(arguments={"amount": 50}))
    assert (chat("go").text, asked, paid) == ("Done.", ["call_1/1"], [1, 50, 2])


def test_a_decision_is_checked_before_anything_runs(billing, paid):
    chat = desk(billing)
    chat("go")
    with pytest.raises(UsageError, match="amount"):
        chat.resume({"call_1/1": chat.pending[0].replace(arguments={"amount": "x"})})
    chat.resume({"call_1/1": Deny("No.")})
    assert paid == [1, 2]


def test_a_new_message_ends_it_and_the_model_hears_what_had_run(billing, paid):
    chat = desk(billing)
    chat("go")
    chat("Never mind.")
    assert "It had already called: refund (done)." in shown(chat)[0]
    assert paid == [1]
    assert_valid(chat.hist)


def test_no_checkpoint_starts_the_task_again(billing, paid):
    saved = []

    def checkpoint(state):
        if saved:
            saved[-1][1][:] = paid  # A crash just before this write leaves the last state, and all of these.
        saved.append((json.dumps(state), paid.copy()))

    desk(billing, checkpoint=checkpoint, approve=lambda call: True)("go")
    assert len(saved) > 6
    for state, before in saved:
        paid[:] = before
        assert desk(billing, state=state, approve=lambda call: True)().text == "Done."
        assert paid == [1, 500, 2]


def test_a_checkpoint_that_fails_stops_the_effect_and_reaches_the_caller(billing, paid):
    def checkpoint(state):
        raise OSError("no room")

    with pytest.raises(OSError, match="no room"):
        desk(billing, checkpoint=checkpoint)("go")
    assert paid == []


def test_its_events_reach_the_outer_stream(billing):
    chat = desk(billing)
    events = [event.to_dict() for event in chat.stream("go")]
    events += [event.to_dict() for event in chat.stream_resume({"call_1/1": True})]
    finished = [(one["id"], one.get("parent_id")) for one in events if one["type"] == "call_finished"]
    assert finished == [*((f"call_1/{n}", "call_1") for n in range(3)), ("call_1", None), ("call_2", None)]
    assert [one["id"] for one in events if one["type"] == "approval_needed"] == ["call_1/1"]
    inner = [one["event"] for one in events if one["type"] == "sub_agent_event" and one["id"] == "call_1"]
    for some, text in ((events, "Done."), (inner, "Refunded.")):
        assert "".join(one["text"] for one in some if one["type"] == "text_delta") == text


def test_hooks_wrap_it_again_after_a_pause(billing):
    def hook(call, next):
        return f"{call.arguments['task']} {next(call)}" if call.name == "billing" else next(call)

    chat = desk(billing, around_call=hook)
    chat("go")
    later = desk(billing, around_call=hook, state=chat.state())
    later.resume({"call_1/1": True})
    assert shown(later)[0] == "Refund. Refunded."


@pytest.mark.parametrize(
    ("last", "told"), [(ProviderError("Overloaded."), "Overloaded."), ("So far", "max_steps")]
)
def test_an_unfinished_task_fails_and_says_what_had_run(last, told):
    inner = Chat(follows_its_history(call("add", a=1, b=1), last), [add])
    [text] = shown(play([inner.as_tool("agent", "", max_steps=1)], call("agent", task="Add.")))
    assert told in text and text.endswith("It had already called: add (done).")


def test_sub_agents_nest_and_serve_call_each(billing, paid):
    each = call("call_each", tool="billing", arguments=[{"task": "One."}, {"task": "Two."}])
    middle = Chat(follows_its_history(each, "Both."), [billing], tc_refs=True).as_tool("middle", "")
    model, state, asked = follows_its_history(call("middle", task="Go."), "Done."), None, []
    chat = Chat(model, [middle])
    chat("go")
    while chat.pending:
        state = json.dumps(chat.state())
        chat = Chat(model, [middle], state=state)
        asked += [one.id for one in chat.pending]
        chat.resume({one.id: True for one in chat.pending})
    assert (asked, paid, shown(chat)) == (["call_1/0/0/1", "call_1/0/1/1"], [1, 500, 2] * 2, ["Both."])


def test_it_works_in_a_workspace(billing, paid):
    space = Workspace([billing])
    assert space.run(Reply(tool_calls=[call("billing", task="Refund.")])) == []
    later = Workspace([billing], state=space.state())
    [message] = later.resume({one.id: True for one in later.pending})
    assert (message["content"].endswith("Refunded."), paid) == (True, [1, 500, 2])


def test_its_plain_tools_run_on_the_callers_thread():
    inner = AsyncChat(
        follows_its_history(call("where"), "ok"),
        [tool(lambda: seen.append(threading.get_ident()), name="where")],
    )
    seen = []
    play([inner.as_tool("agent", "")], call("agent", task="Go."))
    assert seen == [threading.get_ident()]
    assert inner.as_tool("agent", "").invoke({"task": "Go."}) == "ok"


async def test_a_cancelled_task_has_an_unknown_outcome():
    reached = asyncio.Event()

    async def work():
        reached.set()
        await asyncio.sleep(60)

    agent = Chat(follows_its_history(call("work")), [work]).as_tool("agent", "")
    chat = AsyncChat(ScriptedModel([call("agent", task="Go.")]), [agent])
    task = asyncio.create_task(chat("go"))
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])
    assert shown(chat)[0].endswith("its outcome is unknown. It had already called: work (unknown).")


@pytest.mark.parametrize("kind", ["sub-agent", "plain tool", "plain tool in an async chat"])
async def test_any_chat_inside_a_tool_counts_towards_usage_and_budgets(kind):
    costly = Reply(tool_calls=[call("add", a=1, b=1)], usage=Usage(1_000, 0))
    inner = Chat(ScriptedModel([costly] * 9), [add])
    agent = (
        inner.as_tool("agent", "")
        if kind == "sub-agent"
        else tool(lambda task: inner(task).text, name="agent")
    )
    model = ScriptedModel([Reply(tool_calls=[call("agent", task="Add.")], usage=Usage(1_000, 0))])
    if "async" in kind:
        chat = AsyncChat(model, [agent])
        reply = await chat("go", token_budget=4_500)
    else:
        chat = Chat(model, [agent])
        reply = chat("go", token_budget=4_500)
    assert (reply.finish_reason, reply.usage.input_tokens, chat.usage.requests) == ("budget", 4_000, 4)
