"""Tools that are left out of the tool list, found by `find_tools` and run by `call_tool`."""

import json

import pytest

from byref import Chat, UsageError, Workspace, tool
from byref.testing import ScriptedModel, call
from support.chats import add, play, ref, shown
from support.server import ModelServer


@tool(defer=True)
def refund_order(order: int) -> str:
    """Give a customer their money back."""
    if order < 0:
        raise ValueError("No such order.")
    return f"refunded {order}"


@tool(defer=True, read_only=True)
def get_weather(city: str) -> str:
    """The forecast for a city."""
    return f"sun in {city}"


TOOLS = [add, refund_order, get_weather]


def test_the_first_request_stays_small_and_the_tool_list_never_changes():
    tools = [refund_order.with_options(name=f"tool_{n}") for n in range(300)]
    turns = [{"name": "find_tools", "arguments": {"query": "money back"}}, "ok"]
    with ModelServer(turns) as server:
        Chat(server.model(), tools, tc_refs=True)("go")
    assert len(json.dumps(server.requests[0])) < 4_000
    assert server.requests[0]["tools"] == server.requests[1]["tools"]


@pytest.mark.parametrize("tc_refs", [False, True])
def test_a_tool_is_found_and_run(tc_refs):
    turns = (
        call("find_tools", query="money back"),
        call("call_tool", tool="refund_order", arguments={"order": "7"}),
    )
    found, result = shown(play(TOOLS, *turns, tc_refs=tc_refs))
    assert [(one["name"], one["parameters"]["required"]) for one in json.loads(found)] == [
        ("refund_order", ["order"])
    ]
    assert result == "refunded 7"


def test_it_takes_references_and_is_reached_by_code_and_call_each():
    turn = [
        call("add", a=1, b=2),
        call("call_tool", tool="refund_order", arguments={"order": ref("r1")}),
        call("call_each", tool="get_weather", arguments=[{"city": ref("r2")}]),
        call("compute", code="get_weather(r3['done'][0]['result'])"),
    ]
    assert play(TOOLS, turn).results["r4"] == "sun in sun in refunded 3"


@pytest.mark.parametrize(
    ("order", "failure", "told"), [("x", "invalid", "- order:"), (-1, "error", "No such order.")]
)
def test_its_failure_is_that_of_the_call(order, failure, told):
    chat = play(TOOLS, call("call_tool", tool="refund_order", arguments={"order": order}))
    assert chat.hist[2]["byref"]["failure"] == failure
    assert told in shown(chat)[0]


@pytest.mark.parametrize("tc_refs", [False, True])
def test_approval_sees_the_true_tool(tc_refs):
    tools = [refund_order.with_options(approve=True)]
    model = ScriptedModel([call("call_tool", tool="refund_order", arguments={"order": 7}), "ok"])
    chat = Chat(model, tools, tc_refs=tc_refs)
    chat("go")
    later = Chat(model, tools, state=chat.state())
    assert [(one.id, one.name, one.arguments) for one in later.pending] == [
        ("call_1/0", "refund_order", {"order": 7})
    ]
    later.resume({"call_1/0": True})
    assert shown(later) == ["refunded 7"]


def test_one_that_a_hook_removes_is_neither_found_nor_run():
    seen = []

    def hook(request, next):
        seen.append([one.name for one in request.tools])
        return next(request.replace(tools=[one for one in request.tools if one.name != "refund_order"]))

    turn = [
        call("find_tools", query="refund_order"),
        call("call_tool", tool="refund_order", arguments={"order": 1}),
        call("refund_order", order=1),
        call("call_tool", tool="get_weather", arguments={"city": "Oslo"}),
    ]
    chat = play(TOOLS, turn, around_request=hook)
    assert {"refund_order", "get_weather"} < set(seen[0])
    assert "get_weather" not in [one.name for one in chat.model.requests[0].tools]
    assert shown(chat)[0] == "No tool matches. Try other words."
    assert list(chat.results) == ["r1", "r4"]


def test_tool_choice_cannot_name_it():
    with pytest.raises(UsageError, match="refund_order, which is deferred"):
        Chat(ScriptedModel([]), TOOLS)("go", tool_choice="refund_order")


def test_one_that_no_built_in_tool_may_reach_stays_in_the_list():
    offered = Workspace(TOOLS, reachable=[]).tools
    assert ("refund_order" in offered, "get_weather" in offered) == (True, False)
