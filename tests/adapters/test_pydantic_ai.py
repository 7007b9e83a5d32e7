"""What is particular to pydantic-ai: its context, its hooks, its kinds of results and its limits."""

import asyncio

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    capture_run_messages,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls

from byref import File
from byref.adapters.pydantic_ai import ByReference
from support.agents import PydanticAgent, pydantic_model, told
from support.chats import ref
from support.server import ModelServer, call


def agent_on(server, tools, *capabilities, output_type=(str, DeferredToolRequests), **options):
    model = pydantic_model(server)
    return Agent(
        model, tools=tools, output_type=output_type, capabilities=[*capabilities, ByReference(**options)]
    )


def test_a_tool_gets_its_context_in_a_child_call_too(effects):
    def greet(ctx: RunContext[str], name: str) -> None:
        effects.append((ctx.deps, ctx.tool_call_id, name))

    calls = [call("greet", name="a"), call("call_each", tool="greet", arguments=[{"name": "b"}])]
    with ModelServer([calls, "ok"]) as server:
        result = agent_on(server, [greet], reachable=["greet"]).run_sync("Go.", deps="ann")
    assert effects == [("ann", "call_1", "a"), ("ann", "call_2/0", "b")]
    assert result.usage.tool_calls == 3


@pytest.mark.parametrize("unasked", [None, 100])
def test_the_approver_sees_a_value_from_the_same_reply(tools, effects, unasked):
    calls = [
        call("list_tickets", count=200),
        call("pay", amount=ref("r1[-1].id")),
        call("post", text=ref("r2")),
    ]
    with ModelServer([calls, "ok"]) as server:
        agent = PydanticAgent(server, tools, "sync", {}, unasked)
        history = agent.ask()
        assert agent.held == [{"amount": 199}]
        agent.resume(history, True)
    assert effects == ["paid 199"]
    assert any("that call (pay) has not run" in text for text in told(server))


def test_a_validator_that_asks_for_approval_is_heard_in_a_chain(tools, effects):
    def check(ctx, amount):
        if amount > 100 and not ctx.tool_call_approved:
            raise ApprovalRequired

    with ModelServer([[call("add", a=100, b=1), call("pay", amount=ref("r1"))], "ok"]) as server:
        agent = agent_on(server, [tools[-2], Tool(tools[-1], args_validator=check)])
        paused = agent.run_sync("Go.")
        assert (paused.output.validated_args, effects) == ({"call_2": {"amount": 101}}, [])
        edited = DeferredToolResults(approvals={"call_2": ToolApproved(override_args={"amount": 7})})
        agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=edited)
    assert effects == ["paid 7"]


def test_a_handler_in_the_run_decides_on_each_item_and_sees_values(tools, effects):
    def decide(ctx, requests):
        return DeferredToolResults(
            approvals={one.tool_call_id: one.args_as_dict()["amount"] < 10 for one in requests.approvals}
        )

    items = [{"amount": ref("r1")}, {"amount": 50}]
    calls = [
        call("add", a=1, b=2),
        call("call_each", tool="pay", arguments=items),
        call("pay", amount=ref("r1")),
    ]
    with ModelServer([calls, "ok"]) as server:
        PydanticAgent(
            server, tools, "sync", {"reachable": ["pay"]}, None, [HandleDeferredToolCalls(decide)]
        ).ask()
    assert effects == ["paid 3", "paid 3"]
    assert "denied: 1" in told(server)[1]


def test_results_keep_their_metadata_and_images_and_a_retry_still_works(tools, effects):
    def wrapped():
        return ToolReturn([1, 2], metadata="mine")

    def picture():
        return BinaryContent(b"\x89PNG", media_type="image/png")

    def flaky():
        raise ModelRetry("Try later.")

    calls = [call("wrapped"), call("picture"), call("flaky"), call("post", text=ref("r1"))]
    with ModelServer([calls, "ok"]) as server:
        parts = agent_on(server, [*tools, wrapped, picture, flaky]).run_sync("Go.").all_messages()[2].parts
    assert (parts[0].metadata, parts[2].outcome, effects) == ("mine", "retried", ["[1, 2]"])
    assert "data:image/png" in str(server.requests[1])


def test_a_tool_that_a_step_does_not_offer_is_not_reached(tools, effects):
    hidden = Tool(tools[1], prepare=lambda ctx, definition: None)
    with ModelServer([call("call_each", tool="close_ticket", arguments=[{"ticket_id": 1}]), "ok"]) as server:
        agent_on(server, [hidden, tools[3]], reachable=["close_ticket", "post"]).run_sync("Go.")
    assert (effects, "no such tool" in told(server)[0]) == ([], True)


def test_items_count_towards_the_limit_on_calls(tools, effects):
    each = call("call_each", tool="close_ticket", arguments=[{"ticket_id": n} for n in range(9)])
    with ModelServer([each, call("post", text="hi")]) as server, pytest.raises(UsageLimitExceeded):
        agent_on(server, tools, reachable=["close_ticket"]).run_sync(
            "Go.", usage_limits=UsageLimits(tool_calls_limit=4)
        )
    assert effects == [0, 1, 2]


def test_a_typed_answer_never_holds_a_raw_reference(tools):
    class Summary(BaseModel):
        text: str

    turns = [
        call("add", a=1, b=2),
        call("final_result", text=f"It is {ref('r1')}."),
        call("final_result", text="3"),
    ]
    with ModelServer(turns) as server:
        assert agent_on(server, tools, output_type=Summary).run_sync("Go.").output == Summary(text="3")


@pytest.mark.parametrize(("conversation", "posted"), [("ann's", ["3"]), ("bob's", [])])
def test_a_history_without_metadata_finds_its_results_by_the_conversations_id(
    tools, effects, conversation, posted
):
    with ModelServer([call("add", a=1, b=2), "ok", call("post", text=ref("r1")), "ok"]) as server:
        agent = agent_on(server, tools)
        history = agent.run_sync("Go.", conversation_id="ann's").all_messages()
        history[1].metadata = None
        agent.run_sync("More.", message_history=history, conversation_id=conversation)
    assert effects == posted


async def test_a_bulk_job_that_was_cancelled_repeats_no_item(effects):
    async def close(n: int) -> None:
        effects.append(n)
        if n == 1:
            running.cancel()
            await asyncio.Event().wait()

    each = call("call_each", tool="close", arguments=[{"n": n} for n in range(3)])
    with ModelServer([each, "ok"]) as server, capture_run_messages() as history:
        agent = agent_on(server, [close], reachable=["close"])
        running = asyncio.create_task(agent.run("Go."))
        await asyncio.wait([running])
        await agent.run(message_history=history[:2])
    assert effects == [0, 1]
    assert all(count in told(server)[0] for count in ("done: 1", "not_run: 1", "unknown: 1"))


def test_a_file_of_ours_is_described_and_passed_on(effects):
    def fetch():
        return File(b"%PDF-1.4", name="report.pdf")

    def upload(file):
        effects.append(file.data)

    with ModelServer([[call("fetch"), call("upload", file=ref("r1"))], "ok"]) as server:
        agent_on(server, [fetch, upload]).run_sync("Go.")
    assert "[File report.pdf: application/pdf, 8 bytes" in str(server.requests[1])
    assert effects == [b"%PDF-1.4"]
