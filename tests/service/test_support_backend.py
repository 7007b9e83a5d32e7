import asyncio
import json
import socket

import aiohttp
import pytest
import uvicorn

from byref import Chat, Reply, Usage
from byref.testing import ScriptedModel, call, use_model
from examples.support_backend import DOLLARS_PER_MESSAGE, app, sql
from support.chats import assert_valid


@pytest.fixture
async def client(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPORT_DB", str(tmp_path / "support.db"))
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))
    async with aiohttp.ClientSession(f"http://127.0.0.1:{listener.getsockname()[1]}") as session:
        yield session
    server.should_exit = True
    await serving


async def post(client, user, action, body):
    async with client.post(f"/chats/1/{action}", json=body, headers={"X-User": user}) as response:
        if response.status != 200:
            return response.status
        return [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: ")]


def answer(text):
    return json.dumps({"text": text, "is_resolved": True})


def refunded():
    return [row["refunded"] for row in sql("select refunded from orders order by id")]


async def test_a_large_refund_waits_for_a_manager(client):
    calls = [call("my_orders"), call("refund", order_id=1, amount=40), call("refund", order_id=3, amount=75)]
    calls.append(call("refund", order_id=2, amount="$`r1[1].total`"))
    with use_model(
        ScriptedModel([call("billing", task="Refund everything."), calls, "Refunded.", answer("All done.")])
    ):
        events = await post(client, "ann", "messages", {"text": "Refund everything"})
        [held], end = [event for event in events if event["type"] == "approval_needed"], events[-1]
        assert (held["arguments"], end["finish_reason"]) == ({"order_id": 2, "amount": 900}, "paused")
        assert refunded() == [40, 0, 0]
        assert await post(client, "ann", "decisions", {held["id"]: True}) == 403
        assert await post(client, "bob", "messages", {"text": "Hello"}) == 403
        events = await post(client, "manager", "decisions", {held["id"]: True})
        assert events[-1]["output"] == {"text": "All done.", "is_resolved": True}
        assert "output_delta" in [event["type"] for event in events]
        assert refunded() == [40, 900, 0]
        assert (await post(client, "manager", "decisions", {held["id"]: True}))[-1]["type"] == "error"


async def test_a_message_ends_at_its_cost_cap(client):
    with use_model(ScriptedModel([Reply(tool_calls=[call("my_orders")], usage=Usage(50_000, 10))] * 9)):
        *_, end = await post(client, "ann", "messages", {"text": "Look again and again"})
    assert end["finish_reason"] == "budget" and 0 < end["usage"]["cost"] <= DOLLARS_PER_MESSAGE


async def test_a_client_that_disconnects_leaves_a_valid_state_and_no_task(client):
    thinking, ended = asyncio.Event(), asyncio.Event()

    async def think_for_ever(request):
        thinking.task = asyncio.current_task()
        thinking.set()
        try:
            await asyncio.sleep(600)
        finally:
            ended.set()

    with use_model(
        ScriptedModel(
            [
                call("billing", task="Refund."),
                call("refund", order_id=1, amount=40),
                think_for_ever,
                answer("Hello again."),
            ]
        )
    ):
        response = await client.post("/chats/1/messages", json={"text": "Refund"}, headers={"X-User": "ann"})
        await thinking.wait()
        assert "busy" in (await post(client, "ann", "messages", {"text": "Hello?"}))[0]["message"]
        response.close()
        await ended.wait()
        while sql("select 1 from chats where leased_until > 0"):
            await asyncio.sleep(0.01)
        assert thinking.task.done()
        hist = Chat(ScriptedModel([]), state=sql("select state from chats")[0]["state"]).hist
        assert_valid(hist)
        assert "It had already called: refund (done)." in hist[-1]["content"]
        assert (await post(client, "ann", "messages", {"text": "Hello?"}))[-1]["output"][
            "text"
        ] == "Hello again."
