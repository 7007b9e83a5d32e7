"""Comparing `event.type` tells which event it is."""

from typing import Any, assert_type

from byref import AsyncChat, Chat, Chunk, Event, Model, Reply, events

for event in Chat("m").stream("Hi"):
    assert_type(event, Event)
    if event.type == "text_delta":
        assert_type(event, events.TextDelta)
        print(event.arguments)  # wrong
    elif event.type == "approval_needed":
        assert_type(event.arguments, dict[str, Any])
    elif event.type == "call_started":
        assert_type(event.name, str)
    elif event.type == "text_detla":  # wrong
        pass


def describe(event: Event) -> str:
    print(event.text)  # wrong
    match event.type:
        case "call_finished":
            print(event.failure == "timout")  # wrong
            return event.text
        case "turn_finished":
            return event.finish_reason
        case _:
            return event.type


async def talk(chat: AsyncChat) -> None:
    async for event in chat.stream("Hi"):
        if event.type == "call_finished":
            assert_type(event, events.CallFinished)
    async for chunk in chat.model.astream("Hi"):
        assert_type(chunk, Chunk)


with Model("m").stream("Hi") as chunks:
    assert_type(next(chunks), Chunk)
    assert_type(chunks.result, Reply)
