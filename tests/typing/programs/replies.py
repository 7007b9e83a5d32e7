"""A reply's `output` has the type that was asked for, and its `finish_reason` is one of a closed set."""

from dataclasses import dataclass
from typing import Any, Literal, assert_type

from byref import AsyncChat, Chat, Model, Reply


@dataclass
class City:
    name: str


@dataclass
class Unknown:
    reason: str


chat = Chat("m")
assert_type(chat("Hi").text, str)
assert_type(chat("Hi"), Reply[Any])
assert_type(chat("Hi", output=City), Reply[City])
assert_type(chat("Hi", output=list[str]), Reply[list[str]])
assert_type(chat("Hi", output=City | Unknown), Reply[City | Unknown])
assert_type(chat("Hi", output=City | None), Reply[City | None])
assert_type(chat("Hi", output=Literal["yes", "no"]), Reply[Literal["yes", "no"]])
assert_type(chat.resume({"id": True}, output=City), Reply[City])
assert_type(chat.stream("Hi", output=City).result, Reply[City])
assert_type(chat.stream_resume(output=list[City]).result, Reply[list[City]])
print(chat("Hi", output=City).output.nmae)  # wrong
print(chat("Hi", output=City | Unknown).output.name)  # wrong
print(chat("Hi", output=list[str]).output.upper())  # wrong
print(chat("Hi").txt)  # wrong
print(chat("Hi", output=City).output.name, chat("Hi").output.anything)
reply: Reply = chat("Hi", output=City)


def ask(kind: type[City], anything: Any) -> None:
    chat("Hi", output=kind)
    chat("Hi", output=anything)
    chat("Hi", output=None)


print(chat("Hi").finish_reason == "paused")
print(chat("Hi").finish_reason == "pasued")  # wrong
print(Model("m")("Hi").finish_reason == "tool_call")  # wrong
Reply(finish_reason="stpo")  # wrong
Reply(text="Hi").replace(text="Ho", finish_reason="length")
Reply(text="Hi").replace(finish_reason="lenght")  # wrong
Reply(text="Hi").replace(txt="Ho")  # wrong


async def talk(chat: AsyncChat) -> None:
    assert_type(await chat("Hi", output=City), Reply[City])
    assert_type(await chat.resume(output=list[str]), Reply[list[str]])
    async with chat.stream("Hi", output=City | Unknown) as stream:
        async for _ in stream:
            pass
    assert_type(stream.result, Reply[City | Unknown])
    print((await chat("Hi", output=City)).output.nmae)  # wrong
    print(chat("Hi").text)  # wrong
