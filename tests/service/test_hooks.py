import asyncio
import sqlite3

import pytest

from byref import Abort, AsyncChat, Chat, Deny, FunctionTool, Model, ProviderError, Stop, UsageError, tool
from byref.testing import ScriptedModel, call, forbid_requests, use_model
from support.chats import add, assert_valid, play, ref, shown


def plain_hook(one, next):
    return next(one.replace(arguments=one.arguments | {"b": 10})) * 2


async def async_hook(one, next):
    return await next(one.replace(arguments=one.arguments | {"b": 10})) * 2


@pytest.mark.parametrize("kind", [Chat, AsyncChat])
@pytest.mark.parametrize("hook", [plain_hook, async_hook])
async def test_around_call_wraps_tools_of_every_source(kind, hook):
    minus = FunctionTool("minus", "", {}, function=lambda a, b: a - b, read_only=True)
    model = ScriptedModel([[call("add", a=1, b=1), call("minus", a=ref("r1"), b=1)], "done"])
    chat = kind(model, [add, minus], tc_refs=True, around_call=hook)
    await chat("go") if kind is AsyncChat else chat("go")
    assert dict(chat.results) == {"r1": 22, "r2": 24}


def test_a_plain_hook_keeps_the_tool_on_the_callers_thread():
    db = sqlite3.connect(":memory:")

    def query() -> int:
        return db.execute("select 7").fetchone()[0]

    chat = play(
        [query],
        call("query"),
        around_call=lambda one, next: next(one),
        around_request=lambda r, next: next(r),
    )
    assert shown(chat) == ["7"]


def test_a_hook_can_deny_or_handle_an_error():
    def hook(one, next):
        if one.arguments["a"] < 0:
            return Deny("No negatives")
        try:
            return next(one.replace(arguments={"a": 1, "b": None}))
        except TypeError:
            return "handled"

    chat = play([add], [call("add", a=-1, b=1), call("add", a=1, b=1)], around_call=hook)
    assert "No negatives" in shown(chat)[0]
    assert shown(chat)[1] == "handled"


@pytest.mark.parametrize("raised", [False, True])
def test_stop_ends_the_turn_with_a_value(raised):
    def finish():
        if raised:
            raise Stop({"ticket": 7})
        return Stop({"ticket": 7})

    chat = Chat(ScriptedModel([[call("finish"), call("add", a=1, b=1)]]), [finish, add])
    reply = chat("go")
    assert (reply.finish_reason, reply.output, reply.text) == ("stopped", {"ticket": 7}, '{"ticket": 7}')
    assert "Not run" in shown(chat)[1]
    assert_valid(chat.hist)


def test_abort_reaches_the_caller():
    def guard():
        raise Abort("signed out")

    chat = Chat(ScriptedModel([[call("guard"), call("add", a=1, b=1)], "ok"]), [guard, add])
    with pytest.raises(Abort, match="signed out"):
        chat("go")
    assert "Not run" in shown(chat)[1]
    assert chat("next").text == "ok"


@pytest.mark.parametrize("streamed", [False, True])
def test_fallback_and_cache_hooks(streamed):
    backup, cache = ScriptedModel([call("add", a=1, b=1), "From the backup."]), {}

    def hook(request, next):
        key = request.messages[-1]["role"]
        if key not in cache:
            try:
                cache[key] = next(request)
            except ProviderError:
                cache[key] = next(request.replace(model=backup))
        return cache[key]

    chat = Chat(ScriptedModel([ProviderError("down")] * 2), [add], around_request=hook)
    for _ in range(2):
        deltas = (event.text for event in chat.stream("go") if event.type == "text_delta")
        assert ("".join(deltas) if streamed else chat("go").text) == "From the backup."
    assert (shown(chat), chat.usage.requests) == (["2", "2"], 2)
    assert_valid(chat.hist)


def test_a_request_hook_can_stop_and_must_return_a_reply():
    assert Chat(ScriptedModel([]), around_request=lambda *_: Stop("Off topic."))("go").text == "Off topic."
    with pytest.raises(UsageError, match="must return a Reply"):
        Chat(ScriptedModel([]), around_request=lambda *_: None)("go")


async def test_cancelling_reaches_the_tool_behind_a_plain_hook():
    started = asyncio.Event()

    async def wait():
        started.set()
        await asyncio.sleep(60)

    chat = AsyncChat(ScriptedModel([call("wait")]), [wait], around_call=lambda one, next: next(one))
    turn = asyncio.create_task(chat("go"))
    await started.wait()
    turn.cancel()
    await asyncio.wait([turn])
    assert len(asyncio.all_tasks()) == 1
    assert "outcome is unknown" in shown(chat)[0]


def test_swapping_and_forbidding_models():
    application = Chat(Model("any", base_url="http://127.0.0.1:9/v1"))
    with forbid_requests():
        with use_model(ScriptedModel(["Scripted."])) as model:
            assert application("hello").text == "Scripted."
        assert model.requests[0].messages == [{"role": "user", "content": "hello"}]
        with pytest.raises(UsageError, match="forbidden"):
            application("hello")


def test_an_early_start_outlives_a_plain_request_hook():
    @tool(read_only=True)
    def total(items: list[int]):
        return sum(items)

    chat = play(
        [total],
        call("total", items="$`numbers`"),
        values={"numbers": iter([1, 2])},
        around_request=lambda request, next: next(request),
    )
    assert chat.results["r1"] == 3
