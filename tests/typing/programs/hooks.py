"""Hooks can be plain or async, and they get the chat's `deps`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, assert_type

from byref import AsyncChat, Call, Chat, Deny, Reply, Request, Stop, Workspace


@dataclass
class User:
    name: str


def approve(call: Call[User]) -> bool | Deny:
    return call.deps.name == "ann" or Deny("Only Ann may.")


async def approve_later(call: Call) -> bool:
    return call.name == "add"


def around_call(call: Call[User], next: Callable[[Call[User]], Any]) -> Any:
    call.replace(argumnets={})  # wrong
    return next(call.replace(arguments={}))


async def around_call_later(call: Call, next: Callable[[Call], Awaitable[Any]]) -> Any:
    return await next(call)


def around_request(request: Request, next: Callable[[Request], Reply]) -> Reply | Stop:
    request.replace(mesages=[])  # wrong
    tools = [tool for tool in request.tools if tool.read_only]
    return next(request.replace(tools=tools)) if tools else Stop()


async def around_request_later(request: Request, next: Callable[[Request], Awaitable[Reply]]) -> Reply:
    return await next(request)


async def save(state: dict[str, Any]) -> None: ...


def forgets_the_reply(request: Request, next: Callable[[Request], Reply]) -> None:
    next(request)


ann = User("ann")
chat = Chat("m", deps=ann, approve=approve, around_call=around_call, around_request=around_request)
assert_type(chat.pending[0].deps, User)
assert_type(chat.fork(), Chat[User])
chat.resume({call.id: approve(call) for call in chat.pending})
AsyncChat("m", approve=approve_later, around_call=around_call_later, around_request=around_request_later)
Chat(
    "m", approve=lambda call: call.name == "add", around_call=lambda call, next: next(call), checkpoint=print
)
space = Workspace(deps=ann, approve=approve, around_call=around_call_later, checkpoint=save)
assert_type(space.pending[0].deps, User)

Chat("m", deps="ann", approve=approve)  # wrong
Workspace(deps="ann", around_call=around_call)  # wrong
Chat("m", approve=around_call)  # wrong
Chat("m", approve=True)  # wrong
Chat("m", around_request=forgets_the_reply)  # wrong
