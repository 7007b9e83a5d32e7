"""Costs, `on_event`, lists of hooks, `deps` in hooks, and approvers that change arguments."""

import asyncio
import json
import threading
import uuid
from typing import Annotated

import genai_prices
import pytest
from pydantic import AfterValidator, Field

from byref import AsyncChat, CallContext, Chat, Deny, Model, Reply, Usage, UsageError, tool
from byref.testing import ScriptedModel, call, use_model
from support.chats import add, play, ref, shown

PRICED = "openai/gpt-4o"
ONE_STEP = genai_prices.calc_price(genai_prices.Usage(input_tokens=100_000, output_tokens=1_000), "gpt-4o")


def steps(count, name="add"):
    return [Reply(tool_calls=[call(name, a=1, b=1)], usage=Usage(100_000, 1_000))] * count


def test_cost_is_summed_and_survives_a_state():
    with use_model(ScriptedModel([*steps(2), "ok"])):
        chat = Chat(PRICED, [add])
        cost = chat("go").usage.cost
    assert cost == pytest.approx(2 * float(ONE_STEP.total_price), rel=0.01)
    assert Chat(PRICED, state=json.dumps(chat.state())).usage.cost == cost


def test_a_sum_with_an_unpriced_part_has_no_cost():
    with use_model(ScriptedModel([*steps(1), "ok", "ok"])):
        chat = Chat(PRICED, [add])
        chat("go")
        chat.model = Model("mine", base_url="http://127.0.0.1:1")
        assert chat("more").usage.cost is None
    assert (chat.usage.cost, "cost" in chat.usage.to_dict()) == (None, False)


def test_a_cost_budget_spans_pauses_and_processes():
    budget, tools, state = 3.5 * float(ONE_STEP.total_price), [tool(add, approve=True)], None
    with use_model(ScriptedModel(steps(9))):
        chat = Chat(PRICED, tools)
        reply = chat("go", cost_budget=budget)
        while reply.finish_reason == "paused":
            state = json.dumps(chat.state())
            chat = Chat(PRICED, tools, state=state)
            reply = chat.resume({one.id: True for one in chat.pending})
    assert (reply.finish_reason, chat.usage.requests) == ("budget", 3)


def test_a_cost_budget_needs_a_price():
    chat = Chat(model := ScriptedModel(["ok"]))
    with pytest.raises(UsageError, match="Use token_budget"):
        chat("go", cost_budget=1)
    assert (model.requests, chat.hist) == ([], [])
    with pytest.raises(UsageError, match="number of dollars"):
        chat("go", cost_budget="1")


@pytest.mark.parametrize("streamed", [False, True])
def test_on_event_gets_what_a_stream_does(streamed):
    def script():
        return ScriptedModel([call("add", a=1, b=2), "It is 3."])

    async def later(event):
        await asyncio.sleep(0)
        second.append(event.type)

    first, second = [], []
    chat = Chat(script(), [add], on_event=[lambda event: first.append(event.type), later])
    list(chat.stream("go")) if streamed else chat("go")
    assert first == second == [event.type for event in Chat(script(), [add]).stream("go")]


def test_on_event_hears_of_a_call_while_it_runs():
    started = threading.Event()
    slow = tool(lambda: started.wait(20), name="slow")
    chat = play([slow], call("slow"), on_event=lambda event: event.type == "call_started" and started.set())
    assert chat.results["r1"] is True


async def test_an_error_in_on_event_stops_effects_and_reaches_the_caller():
    def fail(event):
        if event.type == "reply_finished":
            raise OSError("gone")

    ran, seen = [], []
    chat = AsyncChat(
        ScriptedModel([call("pay")]), [tool(lambda: ran.append(1), name="pay")], on_event=[fail, seen.append]
    )
    with pytest.raises(OSError, match="gone"):
        await chat("go")
    assert (ran, seen[-1].type) == ([], "round_finished")


def test_hooks_in_a_list_run_inside_each_other():
    order = []

    def plain(subject, next):
        order.append("plain")
        return next(subject)

    async def inner(subject, next):
        order.append("async")
        return await next(subject)

    play([add], call("add", a=1, b=2), around_call=[plain, inner, plain], around_request=[inner, plain])
    assert order == ["async", "plain", "plain", "async", "plain", "async", "plain"]


def test_deps_reach_request_hooks_and_predicates_but_no_back_end():
    def annotated(context: CallContext[dict], arguments):
        return arguments["a"] > context.deps["limit"]

    def hook(request, next):
        seen.append((request.deps, "limit" in repr(request)))
        return next(request)

    seen = []
    tools = [
        tool(add, approve=annotated),
        tool(add, name="other", approve=lambda a, c: a["a"] > c.deps["limit"]),
    ]
    turn = [call(name, a=a, b=0) for name in ("add", "other") for a in (5, 6)]
    chat = play(tools, turn, deps={"limit": 5}, around_request=hook, approve=lambda call: False)
    assert dict(chat.results) == {"r1": 5, "r3": 5}
    assert (seen[0], chat.model.requests[0].deps) == (({"limit": 5}, False), None)


def pay(
    cents: Annotated[int, AfterValidator(lambda euros: euros * 100)],
    key: Annotated[uuid.UUID, Field(default_factory=uuid.uuid4)],
    to: str = "ann",
):
    return {"cents": cents, "to": to, "key": key}


@pytest.mark.parametrize("restored", [False, True])
def test_an_approver_changes_arguments_and_only_those_are_converted_again(restored):
    tools = [tool(pay, approve=True)]
    chat = Chat(ScriptedModel([[call("pay", cents=1), call("pay", cents=3)], "ok"]), tools, tc_refs=True)
    chat("go")
    first, second = chat.pending
    with pytest.raises(UsageError, match="cents"):
        chat.resume({first.id: True, second.id: second.replace(arguments={"cents": "x"})})
    chat.resume({second.id: second.replace(arguments=second.arguments | {"to": "bob"})})
    chat = Chat(chat.model, tools, state=chat.state()) if restored else chat
    chat.resume({first.id: first.replace(arguments=first.arguments | {"cents": "2"})})
    assert chat.results["r1"] == {"to": "ann"} | first.arguments | {"cents": 200}
    assert chat.results["r2"] == second.arguments | {"to": "bob"}
    assert shown(chat)[1].endswith('[Its approver changed these arguments first: {"to": "bob"}]')


def test_every_approver_has_to_allow_a_call_as_the_earlier_ones_left_it():
    def cap(call):
        return call.replace(arguments=call.arguments | {"a": min(call.arguments["a"], 10)})

    def check(call):
        return call.arguments["a"] == 10 or Deny("Too little.")

    each = call("call_each", tool="add", arguments=[{"a": 99}, {"a": 1}], shared={"b": ref("b")})
    chat = play([tool(add, approve=True)], each, approve=[cap, check], values={"b": 1})
    assert chat.results["r1"]["done"] == [{"arguments": {"a": 10}, "result": 11}]
    assert 'An approver changed 1 of those done, to: [{"a": 10}]' in shown(chat)[0]
