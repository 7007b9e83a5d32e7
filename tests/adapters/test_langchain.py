"""What is particular to LangChain: its runtime, its other middleware, and its kinds of results."""

import dataclasses

import pytest
from langchain.agents.middleware import (
    ToolCallLimitMiddleware,
    ToolRetryMiddleware,
    after_model,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, tool
from langgraph.types import Command, interrupt

from byref import UsageError
from support.agents import LangChainAgent, told
from support.chats import ref
from support.server import ModelServer, call

both_modes = pytest.mark.parametrize("mode", ["sync", "stream"])


@both_modes
def test_a_tool_gets_its_runtime_in_a_child_call_too(effects, mode):
    def greet(name: str, runtime: ToolRuntime) -> None:
        """Greet."""
        effects.append((runtime.state["messages"][0].content, runtime.tool_call_id, name))

    calls = [call("greet", name="a"), call("call_each", tool="greet", arguments=[{"name": "b"}])]
    with ModelServer([calls, "ok"]) as server:
        LangChainAgent(server, [greet], mode, {"reachable": ["greet"]}).ask()
    assert effects == [("Go.", "call_1", "a"), ("Go.", "call_2/0", "b")]


@both_modes
def test_a_batch_of_approvals_refuses_a_call_whose_values_do_not_exist_yet(tools, effects, mode):
    calls = [
        call("add", a=100, b=1),
        call("pay", amount=ref("r1")),
        call("pay", amount=500),
        call("post", text=ref("r3")),
    ]
    with ModelServer([calls, "ok"]) as server:
        agent = LangChainAgent(server, tools, mode, {}, unasked=100)
        history = agent.ask()
        assert agent.held == [{"amount": 500}]
        agent.resume(history, True)
    assert effects == ["paid 500", "receipt for 500"]
    assert "Make this call again" in told(server)[0]


@both_modes
def test_approval_for_each_call_sees_a_value_from_the_same_reply(tools, effects, mode):
    each = call("call_each", tool="pay", arguments=[{"amount": 1}])
    calls = [call("add", a=100, b=1), call("pay", amount=ref("r1")), call("post", text=ref("r2")), each]
    with ModelServer([calls, "ok"]) as server:
        agent = LangChainAgent(server, tools, mode, {"reachable": ["pay"]}, interrupt_mode="per_call")
        agent.ask()
        assert (agent.held, effects) == ([{"amount": 101}], [])
        agent.run(Command(resume={"type": "approve"}), agent.threads[-1])
    assert effects == ["paid 101"]


def test_a_reviewers_edit_runs_and_its_notice_is_no_part_of_the_value(tools, effects):
    turns = [call("add", a=1, b=1), [call("pay", amount=ref("r1")), call("post", text=ref("r2"))], "ok"]
    with ModelServer(turns) as server:
        agent = LangChainAgent(server, tools, "sync", {})
        agent.ask()
        edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 1}}}
        agent.run(Command(resume={"decisions": [edit]}), agent.threads[-1])
    assert effects == ["paid 1", "receipt for 1"]
    assert "reviewer replaced" in told(server)[1]


def test_a_hook_of_the_users_sees_values_and_is_not_passed_by(tools, effects):
    @after_model
    def guard(state, runtime):
        if posts := [one["args"] for one in state["messages"][-1].tool_calls if one["name"] == "post"]:
            interrupt({"args": posts})

    turns = [[call("add", a=1, b=1), call("post", text=ref("r1"))], call("post", text=ref("r1")), "ok"]
    with ModelServer(turns) as server:
        agent = LangChainAgent(server, tools, "sync", {}, middleware=[guard])
        agent.ask()
        assert (agent.held, effects) == ([[{"text": "2"}]], [])
        agent.run(Command(resume=True), agent.threads[-1])
        assert effects == ["2"]
        with pytest.raises(UsageError, match=r"guard may approve.*observers"):
            LangChainAgent(server, tools, "sync", {"reachable": ["post"]}, middleware=[guard])
        with pytest.raises(UsageError, match="would not count"):
            limit = ToolCallLimitMiddleware(tool_name="post", run_limit=1)
            LangChainAgent(server, tools, "sync", {"reachable": ["post"]}, middleware=[limit])


def test_an_observer_costs_no_chain(tools, effects):
    log = after_model(lambda state, runtime: None)
    with ModelServer([[call("add", a=1, b=1), call("post", text=ref("r1"))], "ok"]) as server:
        LangChainAgent(
            server, tools, "sync", {"observers": [log], "reachable": ["post"]}, middleware=[log]
        ).ask()
    assert effects == ["2"]


def test_a_result_that_a_middleware_has_redacted_stays_redacted(tools, effects):
    @wrap_tool_call
    def redact(request, handler):
        message = handler(request)
        return message.model_copy(update={"content": message.content.replace("ann", "***")})

    with ModelServer(
        [
            [call("list_tickets", count=2), call("post", text=ref("r1[1].assignee"))],
            call("post", text=ref("r1")),
            "ok",
        ]
    ) as server:
        LangChainAgent(server, tools, "sync", {}, middleware=[redact]).ask()
    assert len(effects) == 1 and "***" in effects[0] and "ann" not in effects[0]


def test_a_tool_that_a_middleware_took_out_is_not_reached(tools, effects):
    @wrap_model_call
    def hide(request, handler):
        return handler(request.override(tools=[one for one in request.tools if one.name != "post"]))

    with ModelServer([call("call_each", tool="post", arguments=[{"text": "hi"}]), "ok"]) as server:
        LangChainAgent(server, tools, "sync", {"reachable": ["post"]}, middleware=[hide]).ask()
    assert (effects, "not available" in told(server)[0]) == ([], True)


@pytest.mark.parametrize("retried_by", ["a middleware", "the program"])
def test_a_call_that_raised_can_be_tried_again(tools, effects, retried_by):
    errors = [OSError("down")]

    def flaky() -> str:
        """Fail once."""
        if errors:
            raise errors.pop()
        return "up"

    middleware = [ToolRetryMiddleware(initial_delay=0)] if retried_by == "a middleware" else []
    with ModelServer(
        [[call("post", text="hi"), call("flaky")], call("post", text=ref("r2")), "ok"]
    ) as server:
        agent = LangChainAgent(server, [*tools, flaky], "sync", {}, middleware=middleware)
        if middleware:
            agent.ask()
        else:
            with pytest.raises(OSError, match="down"):
                agent.ask()
            agent.run(None, agent.threads[-1])
    assert effects == ["hi", "up"]


@both_modes
def test_each_kind_of_tool_and_result_keeps_working(tools, effects, mode):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        calls: int = 0

        def _run(self) -> dict:
            self.calls += 1
            return {"calls": self.calls}

    @tool(response_format="content_and_artifact")
    def search() -> tuple[list[int], str]:
        """Search."""
        return [4, 5], "not for the model"

    @tool
    def note(runtime: ToolRuntime) -> Command:
        """Note."""
        return Command(update={"messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})

    @tool(return_direct=True)
    def answer(text: str) -> str:
        """Answer."""
        return text

    counter, text = Counter(), f"{ref('r1.calls')} {ref('r2[1]')} {ref('r3')}"
    with ModelServer([[call("count"), call("search"), call("note")], call("answer", text=text)]) as server:
        history = LangChainAgent(server, [counter, search, note, answer], mode, {}).ask()
    assert (history[-1].content, history[3].artifact, counter.calls) == ("1 5 noted", "not for the model", 1)


def test_a_call_that_langchain_could_not_read_does_not_shift_the_names(tools, effects):
    calls = [
        {"name": "add", "arguments": "{oops"},
        call("add", a=1, b=1),
        call("add", a=2, b=2),
        call("post", text=ref("r2")),
    ]
    with ModelServer([calls, "ok"]) as server:
        LangChainAgent(server, tools, "sync", {}).ask()
    assert effects == []


def test_a_typed_answer_never_holds_a_raw_reference(tools):
    @dataclasses.dataclass
    class Summary:
        text: str

    with ModelServer(
        [call("add", a=1, b=2), call("Summary", text=ref("r1")), call("Summary", text="3")]
    ) as server:
        agent = LangChainAgent(server, tools, "sync", {"response_format": ToolStrategy(Summary)})
        agent.ask()
    assert agent.answer == Summary("3")


def test_a_tool_that_a_middleware_adds_is_the_one_that_it_supplies_for_that_call(effects):
    def greeter(user):
        return tool("greet", description="Greet.")(lambda name: effects.append((user, name)))

    @wrap_model_call
    def offer(request, handler):
        return handler(request.override(tools=[*request.tools, greeter("whoever asked last")]))

    @wrap_tool_call
    def supply(request, handler):
        return handler(request.override(tool=request.tool or greeter("ann")))

    calls = [call("greet", name="a"), call("call_each", tool="greet", arguments=[{"name": "b"}])]
    with ModelServer([calls, "ok"]) as server:
        LangChainAgent(server, [], "sync", {"reachable": ["greet"]}, middleware=[offer, supply]).ask()
    assert effects == [("ann", "a"), ("ann", "b")]
