"""Any mix of tools is a list of tools, and `deps` has to suit those that take it."""

from dataclasses import dataclass
from functools import partial
from typing import assert_type

from byref import AsyncChat, CallContext, Chat, FunctionTool, ToolLike, Workspace, tool


@dataclass
class User:
    name: str


@dataclass
class Admin(User):
    pass


@tool
def whoami(context: CallContext[User]) -> str:
    print(context.deps.nmae)  # wrong
    return context.deps.name


@tool(approve=True)
async def ban(context: CallContext[Admin], name: str) -> None: ...


@tool(read_only=True)
def add(a: int, b: int) -> int:
    return a + b


def shout(text: str) -> str:
    return text.upper()


async def fetch(url: str) -> bytes:
    return url.encode()


class Shop:
    def price(self, item: str) -> float:
        return len(item)


assert_type(add(1, b=2), int)
add("1", 2)  # wrong

Chat("m", [add, shout, fetch, Shop().price, partial(shout, "a"), FunctionTool("a", function=len), [len]])
functions = [shout, fetch]
Chat("m", functions)
mixed = [add, shout]
Chat("m", tools=mixed)
Chat("m", tools=[*functions, *mixed])
annotated: list[ToolLike[User]] = [whoami, add, shout]
Workspace(annotated, deps=User("ann"))
Chat("m", tools=add)  # wrong
Chat("m", tools=["add"])  # wrong

assert_type(Chat("m", [whoami, add, shout], deps=User("ann")), Chat[User])
Chat("m", [whoami, ban], deps=Admin("ann"))
Chat("m", [whoami], deps="ann")  # wrong
Chat("m", [whoami, add, shout], deps=1)  # wrong
Chat("m", [whoami, ban], deps=User("ann"))  # wrong
AsyncChat("m", [whoami], deps="ann")  # wrong
Workspace([whoami], deps="ann")  # wrong
Chat[User].load("a.chat", tools=[whoami], deps="ann")  # wrong
whoami.invoke({}, deps="ann")  # wrong
