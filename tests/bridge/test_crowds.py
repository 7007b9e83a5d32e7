"""Many requests at once on one event loop."""

import asyncio

from support.server import ModelServer


async def test_all_requests_can_be_in_flight_at_once_though_some_are_cancelled_before_they_start():
    everyone = asyncio.Barrier(100)

    async def answer(body):
        await everyone.wait()
        return "Hello"

    with ModelServer(answer) as server:
        model = server.model()
        tasks = [asyncio.create_task(model.ainvoke("Hi")) for _ in range(150)]
        await asyncio.sleep(0)
        for task in tasks[30:80]:
            task.cancel()
        replies = await asyncio.gather(*tasks[:30], *tasks[80:])
    assert [reply.text for reply in replies] == ["Hello"] * 100
    assert len(server.requests) == 100
