"""Small tools and checks that the tests of the loop share."""

import json

from byref import Chat, tool
from byref.refs.labels import unlabelled
from byref.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def multiply(x: int, y: int) -> int:
    """Multiply two numbers."""
    return x * y


def echo(value):
    """Return the value."""
    return value


def taking(annotation):
    """The tool `take`, whose parameter `value` has this type. It returns a list of that one value."""

    def take(value):
        return [value]

    take.__annotations__["value"] = annotation
    return tool(take)


def ref(target):
    return f"$`{target}`"


def each(tool, arguments, **more):
    return call("call_each", tool=tool, arguments=arguments, **more)


def follows_its_history(*turns):
    """A model that needs no memory, so that it serves every fork and every restored chat."""

    def answer(request):
        turn = turns[sum(message["role"] == "assistant" for message in request.messages)]
        if isinstance(turn, Exception):
            raise turn
        return turn

    return ScriptedModel([answer] * 200)


def shown(chat):
    """What the model was told of each call, less the labels."""
    return [unlabelled(message) for message in chat.hist if message["role"] == "tool"]


def play(tools, *turns, values=None, **options):
    """A chat with references on, after one message for which the model made these calls."""
    chat = Chat(ScriptedModel([*turns, "done"]), tools, **{"tc_refs": True, **options})
    assert chat("go", values=values, max_steps=len(turns) + 1).text == "done"
    assert_valid(chat.hist)
    return chat


def assert_valid(hist):
    """Plain JSON in which each call is followed by its one result, in order."""
    assert json.loads(json.dumps(hist)) == hist
    waiting, seen = [], set()
    for message in hist:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting
        waiting = [entry["id"] for entry in message.get("tool_calls", ())]
        assert not seen & set(waiting)
        seen |= set(waiting)
    assert not waiting
