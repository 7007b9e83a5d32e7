"""Where built-in tools, sub-agents, hooks, pauses and endings meet."""

import asyncio
import contextlib
import itertools
import json
import threading
from typing import Annotated, get_args

import pytest
from pydantic import AfterValidator

from byref import AsyncChat, CallContext, Chat, ProviderError, Stop, UsageError, tool
from byref.testing import ScriptedModel, call
from byref.values.remote import RemoteValue
from byref.workspace.calls import Status
from support.chats import each, echo, follows_its_history, play, ref, shown


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(n: int, note: object = ""):
        paid.append(n)

    return tool(pay)


def agent_of(tools, *turns, **options):
    return Chat(follows_its_history(*turns), tools, **options).as_tool("agent", "")


def restored(chat, **options):
    return Chat(chat.model, chat.tools, state=json.dumps(chat.state()), **options)


def allow_all(chat):
    return chat.resume({one.id: True for one in chat.pending})


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_stop_while_a_hook_holds_a_sub_agent(moment, pay, paid):
    reached, stopped = asyncio.Event(), asyncio.Event()

    @tool(concurrent=True)
    async def stop():
        await reached.wait()
        stopped.set()
        return Stop("Enough.")

    async def wait_if(condition):
        if condition:
            reached.set()
            await stopped.wait()
            for _ in range(10):
                await asyncio.sleep(0)

    async def hook(call, next):
        await wait_if((call.name, moment) == ("agent", "before"))
        result = await next(call)
        await wait_if((call.name, moment) == ("agent", "after"))
        return result

    tools = [agent_of([pay], call("pay", n=1), "Paid.").with_options(concurrent=True), stop]
    chat = AsyncChat(ScriptedModel([[call("agent", task="Pay."), call("stop")]]), tools, around_call=hook)
    assert (await chat("go")).output == "Enough."
    assert (paid, shown(chat)[0] == "Paid.") == (([1], True) if moment == "after" else ([], False))


def test_a_hook_that_calls_a_sub_agent_twice_gives_it_two_tasks():
    def hook(call, next):
        return next(call.replace(arguments={"task": f"{next(call)} Again."}))

    agent = Chat(ScriptedModel([lambda request: request.messages[-1]["content"]] * 2)).as_tool("agent", "")
    assert shown(play([agent], call("agent", task="Go."), around_call=hook)) == ["Go. Again."]


def test_a_hook_can_give_a_call_other_deps():
    def whose(context: CallContext[str]):
        return context.deps

    def hook(call, next):
        return next(call.replace(deps="theirs"))

    assert shown(play([whose], call("whose"), deps="ours", around_call=hook)) == ["theirs"]


def test_a_hook_can_put_another_sub_agent_in_the_place_of_one():
    def hook(call, next):
        return next(call.replace(tool=agent_of([], "Second.")))

    assert shown(play([agent_of([], "First.")], call("agent", task="Go."), around_call=hook)) == ["Second."]


def test_a_hook_sees_a_changed_task_after_a_restore(pay):
    def hook(call, next):
        return f"{call.arguments['task']} {next(call)}"

    agent = agent_of([pay.with_options(approve=True)], call("pay", n=1), "Paid.").with_options(approve=True)
    chat = Chat(follows_its_history(call("agent", task="Old."), "ok"), [agent], around_call=hook)
    chat("go")
    chat.resume({"call_1": chat.pending[0].replace(arguments={"task": "New."})})
    allow_all(chat := restored(chat, around_call=hook))
    assert shown(chat)[0].startswith("New. Paid.")


def test_a_task_that_fails_after_an_effect_is_not_listed_for_a_retry(pay, paid):
    agent = agent_of([pay], call("pay", n=1), ProviderError("Overloaded."))
    turns = each("agent", [{"task": "Pay."}]), each("agent", ref("r1.failed[*].arguments"))
    assert len(play([agent], *turns).results["r1"]["unknown"]) == 1
    assert paid == [1]


def test_a_listener_that_fails_inside_a_sub_agent_ends_the_outer_turn(pay, paid):
    def audit(event):
        if event.type == "sub_agent_event" and event.event.type == "reply_finished" and not failed:
            failed.append(event)
            raise OSError("no room")

    failed = []
    turn = [call("agent", task="Pay."), call("pay", n=2)]
    with pytest.raises(OSError, match="no room"):
        play([agent_of([pay], call("pay", n=1), "Paid."), pay], turn, on_event=audit)
    assert paid == []


@pytest.mark.parametrize("as_an_item", [False, True])
def test_a_fork_keeps_the_objects_of_a_paused_sub_agent(as_an_item):
    class Door:
        is_open = False

    @tool(approve=True)
    def unlock(door: Door):
        door.is_open = True

    task, door = {"task": "Open.", "values": {"door": ref("door")}}, Door()
    agent = agent_of([unlock], call("unlock", door=ref("door")), "Open.")
    turn = each("agent", [task]) if as_an_item else call("agent", **task)
    chat = Chat(follows_its_history(turn, "ok"), [agent])
    chat("go", values={"door": door})
    allow_all(chat.fork())
    assert door.is_open and len(chat.pending) == 1


@pytest.mark.parametrize("text", ["a\0b", "\ufdd0x", '\ufdd0"x"', "\ud800"], ids=ascii)
def test_odd_text_in_nested_states_comes_back_as_it_was(text, tmp_path):
    got, saved = [], []
    use = tool(lambda text: got.append(text), name="use", approve=True)
    turns = call("make"), call("use", text=ref("r1[0]")), "Used."
    inner = agent_of([tool(lambda: [text], name="make"), use], *turns, tc_refs=True)
    model = follows_its_history(call("agent", task="Go."), "ok")
    chat = Chat(model, [Chat(model, [inner]).as_tool("agent", "")], checkpoint=saved.append)
    chat("go")
    chat.save(tmp_path / "my.chat")
    assert "\\u0000" not in json.dumps([saved, restored(chat).state()]).replace("\\\\", "")
    allow_all(restored(restored(chat)))
    allow_all(Chat.load(tmp_path / "my.chat", model=model, tools=chat.tools))
    Chat(model, chat.tools, state=json.dumps(saved[-1]), approve=lambda call: True)()
    assert got == [text] * 3


async def test_code_neither_goes_on_after_a_stop_nor_takes_its_value():
    reached, looked_up = asyncio.Event(), []

    @tool(read_only=True)
    async def look_up(n: int):
        looked_up.append(n)
        reached.set()
        for _ in range(20):
            await asyncio.sleep(0)

    @tool(read_only=True)
    async def stop():
        await reached.wait()
        return Stop("Enough.")

    turn = [call("compute", code="[look_up(n) for n in range(3)]"), call("stop")]
    chat = AsyncChat(ScriptedModel([turn]), [look_up, stop], tc_refs=True)
    assert (await chat("go")).output == "Enough."
    assert (looked_up, list(chat.results)) == ([0], ["r2"])


def test_a_long_argument_that_an_approver_changed_is_listed_whole(pay):
    def approve(call):
        return call.replace(arguments={"n": 1, "note": "long " * 1000})

    chat = play([pay.with_options(approve=True)], each("pay", [{"n": 1}]), approve=approve)
    assert chat.results["r1"]["done"][0]["arguments"] == {"n": 1, "note": "long " * 1000}
    assert len(shown(chat)[0]) < 3000


@pytest.mark.parametrize("note", ["long " * 1000, None], ids=["long", "shared"])
def test_items_that_were_lost_cannot_be_retried_from_their_abridged_records(note, pay, paid):
    first = each("pay", ref("items"), shared={} if note else {"note": ref("text")})
    model = follows_its_history(first, each("pay", ref("r1.not_run[*].arguments")), "ok")
    chat = Chat(model, [pay.with_options(approve=True)])
    chat("go", values={"items": [{"n": 1} | ({"note": note} if note else {})], "text": "Hello."})
    del chat.results["items"]
    assert restored(chat, approve=lambda call: True)().text == "ok"
    assert paid == []


@pytest.mark.parametrize("replaced", [False, True])
def test_held_items_do_not_each_store_a_large_shared_argument(replaced):
    got, text = [], "word " * 20_000
    send = tool(lambda n, text: got.append(text), name="send", approve=True)
    turn = each("send", [{"n": n} for n in range(50)], shared={"text": ref("text")})
    chat = Chat(follows_its_history(turn, "ok"), [send])
    chat("go", values={"text": text})
    if replaced:
        chat.results["text"] = text.upper()
    assert len(json.dumps(chat.state())) < 2 * len(text)
    chat = restored(restored(chat))
    if not replaced:
        chat.resume({"call_1/1": chat.pending[1].replace(arguments={"n": 1, "text": f"{text}!"})})
    allow_all(restored(chat))
    assert got == ([] if replaced else [text, f"{text}!", *[text] * 48])


def test_items_that_wait_for_their_turn_hold_no_copy_of_their_arguments():
    copies, most = set(), []

    class Counted(str):
        __slots__ = ()

        def __del__(self):
            copies.discard(id(self))

    def counted(text):
        copies.add(id(text := Counted(text)))
        return text

    @tool(read_only=True)
    async def read(text: Annotated[str, AfterValidator(counted)]):
        await asyncio.sleep(0)
        most.append(len(copies))

    play([read], each("read", [{}] * 40, shared={"text": "Hello."}), max_concurrency=2)
    assert max(most) < 10


def test_a_list_that_stays_with_an_executor_is_validated_without_being_read():
    class Elsewhere(RemoteValue):
        def get(self):
            raise AssertionError("It was fetched.")

    class Executor:
        def takes(self, tool):
            return True

        async def run(self, tool, call, inline_limit):
            return Elsewhere(list, "many rows", 10**6)

    def lock(door: threading.Event): ...

    turn = [call("echo", value=1), call("lock", door=ref("r1"))]
    assert "instance of Event" in shown(play([echo, lock], turn, executor=Executor()))[1]


DAMAGE = [
    *({"status": status} for status in get_args(Status)),
    *({"name": name} for name in ("pay", "agent", "call_each", "call_tool", "compute", "gone")),
    *({field: text} for field in ("id", "arguments", "changed_arguments", "ref") for text in ("x", "[]")),
    *({field: value} for field in ("stored_arguments", "inner_state") for value in (None, {})),
]


@pytest.mark.parametrize(
    "turn",
    [
        each("pay", [{"n": 0}, {"n": 1}]),
        call("call_tool", tool="pay", arguments={"n": 1}),
        call("agent", task="Pay."),
        each("agent", [{"task": "Pay."}]),
    ],
    ids=lambda turn: turn.name,
)
def test_a_damaged_call_in_a_state_is_refused_or_comes_to_an_end(turn, pay):
    pay = pay.with_options(approve=lambda arguments: arguments["n"] > 0)
    tools = [pay.with_options(defer=True), agent_of([pay], call("pay", n=1), "Paid.")]
    chat = Chat(follows_its_history(turn, "ok"), tools, tc_refs=True)
    chat("go")
    for damage, position in itertools.product(DAMAGE, (0, 1, -1)):
        state = chat.state()
        calls = [*state["round"]["calls"], *state["round"]["children"].values()]
        calls[position % len(calls)] |= damage
        with contextlib.suppress(UsageError):
            later = Chat(chat.model, tools, state=state)
            while allow_all(later).finish_reason == "paused":
                assert later.pending, damage
            assert "bug in byref" not in str(later.hist), damage
