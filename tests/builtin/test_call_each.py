"""`call_each`: every item is a call of its own, and none runs twice."""

import asyncio
import dataclasses
import json
import signal
import subprocess
import sys
import threading
from decimal import Decimal

import pandas as pd
import pytest

from byref import Abort, AsyncChat, Chat, Deny, Stop, UsageError, tool
from byref.testing import ScriptedModel, call
from support.chats import assert_valid, each, echo, play, ref, shown


def numbered(count):
    return [{"n": n} for n in range(count)]


def numbers(result):
    return {
        name: [entry["arguments"]["n"] for entry in entries] for name, entries in result.items() if entries
    }


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(n: int, note: str = "") -> str:
        if n < 0:
            raise ValueError(f"No account {n}.")
        paid.append(n)
        return f"paid {n}{note}"

    return tool(pay)


@dataclasses.dataclass
class Payment:
    n: int


@pytest.mark.parametrize(
    "items",
    [numbered(2), [Payment(0), Payment(1)], pd.DataFrame({"n": [0, 1]}), json.dumps(numbered(2))],
    ids=type,
)
def test_items_by_reference(items, pay):
    chat = play([pay], each("pay", ref("items"), shared={"note": ref("k")}), values={"items": items, "k": 7})
    done = [{"arguments": {"n": 0}, "result": "paid 07"}, {"arguments": {"n": 1}, "result": "paid 17"}]
    assert chat.results["r1"] == {"done": done, "failed": [], "denied": [], "not_run": [], "unknown": []}
    assert list(chat.results) == ["items", "k", "r1"]


def test_items_that_the_model_typed(pay, paid):
    items = [{"n": "1"}, {"n": ref("x.n"), "note": "own"}, ref("x")]
    chat = play([pay], each("pay", items, shared={"note": "!"}), values={"x": {"n": 5}})
    assert [entry["result"] for entry in chat.results["r1"]["done"]] == ["paid 1!", "paid 5own", "paid 5!"]


def test_text_in_an_item_is_never_a_reference():
    values = {"items": [{"value": ref("secret")}], "secret": "hunter2"}
    chat = play([echo], each("echo", ref("items")), values=values)
    assert chat.results["r1"]["done"][0]["result"] == ref("secret")


def test_shared_objects_are_the_very_objects_and_data_is_copied():
    class Account:
        balance = 0

    def deposit(account: Account, amounts: list, n: Decimal):
        amounts.append(n)
        account.balance += sum(amounts)

    account, shared = Account(), {"account": ref("account"), "amounts": ref("amounts")}
    values = {"account": account, "amounts": [1], "items": '[{"n": 12345678901234567.89}, {"n": 2}]'}
    play([deposit], each("deposit", ref("items"), shared=shared), values=values)
    assert account.balance == Decimal("12345678901234571.89")


@pytest.mark.parametrize(
    ("written", "told"),
    [
        (
            each("pay", [{"n": 1}, {"n": "x"}]),
            'None ran, since 1 of 2 items are invalid.\nItem 1, {"n": "x"}:\n- n:',
        ),
        (each("pay", [{"n": 1}, 2]), "arguments[1] must be an object of arguments for pay (n, note), not 2"),
        (each("pay", ref("ids")), "ids[0] must be an object"),
        (each("pay", ref("one")), "must be a list of objects"),
        (each("pay", {"n": 1}), "must be a list of objects"),
        (each("pay", ref("many")), "up to 1,000 items, and these are 1,001"),
        (each("pay", numbered(1), shared=[]), "shared must be an object"),
        (each("pya", numbered(1)), "pya: There is no such tool. The tools are: pay."),
        (each("call_each", []), "cannot be called through another tool"),
        (each(ref("ids"), []), "no such tool"),
        (call("call_each", tool="pay"), "- arguments:"),
        (each("pay", [], extra=1), "extra"),
    ],
)
def test_a_mistake_runs_nothing(written, told, pay, paid):
    chat = play([pay], written, values={"ids": [1], "one": {"n": 1}, "many": numbered(1001)})
    assert told in shown(chat)[0]
    assert (paid, chat.hist[3]["byref"]["failure"]) == ([], "invalid")


def test_no_items(pay):
    assert shown(play([pay], each("pay", []))) == ["done: 0"]


def test_only_listed_tools_are_reachable(pay, paid):
    tools = [pay, pay.with_options(name="refund")]
    chat = play(tools, [each("pay", [{"n": 1}]), each("refund", [{"n": 2}])], reachable=["refund"])
    assert paid == [2]
    assert "pay cannot be called through another tool" in shown(chat)[0]


def test_failures_are_shown_and_can_be_retried_alone(pay, paid):
    items = [{"n": n} for n in (1, -2, 3)]
    chat = play([pay], each("pay", items), each("pay", ref("r1.failed[*].arguments")))
    assert shown(chat)[0] == (
        'done: 2\n{"n": 1} -> paid 1\n{"n": 3} -> paid 3\nfailed: 1\n{"n": -2} -> No account -2.'
    )
    assert (paid, numbers(chat.results["r2"])) == ([1, 3], {"failed": [-2]})


def test_five_errors_in_a_row_stop_it(pay):
    order = [-1, -2, -3, -4, 5, -6, -7, -8, -9, -10, 11]
    result = play([pay], each("pay", [{"n": n} for n in order])).results["r1"]
    assert numbers(result) == {"done": [5], "failed": [n for n in order if n < 0], "not_run": [11]}


def test_a_new_kind_of_error_is_shown_however_late_it_comes():
    def check(n: int):
        if n % 2:
            raise ValueError("Rare." if n == 99 else "Common.")

    [text] = shown(play([check], each("check", numbered(100))))
    assert text.endswith('{"n": 9} -> the same\n{"n": 99} -> Rare.') and "failed: 50, among them:" in text


def test_results_that_differ_from_the_rest_are_shown():
    def update(n: int, names: bool = False):
        name = {"name": chr(65 + n % 26) * 3} if names else {}
        return {"ok": n != 41, "ticket": f"T-{1000 + n}"} | name

    alike, unlike = shown(
        play([update], [each("update", numbered(60), shared={"names": on}) for on in (0, 1)])
    )
    assert alike.splitlines() == [
        'done: 60, 59 like this: {"n": 0} -> {"ok": true, "ticket": "T-1000"}',
        '{"n": 41} -> {"ok": false, "ticket": "T-1041"}',
    ]
    assert "[*].ok: true (59), false (1)" in unlike


def test_denials_do_not_stop_it(pay):
    chat = play(
        [pay.with_options(approve=True)], each("pay", numbered(8)), approve=lambda c: c.arguments["n"] > 6
    )
    assert numbers(chat.results["r1"]) == {"done": [7], "denied": list(range(7))}


def test_a_timeout_is_an_unknown_outcome_that_stops_later_effects(pay, paid):
    @tool(timeout=0.01)
    async def slow(n: int):
        await asyncio.sleep(n * 60)

    chat = play([slow, pay], [each("slow", numbered(3)), call("pay", n=1)])
    assert (numbers(chat.results["r1"]), paid) == ({"done": [0], "unknown": [1], "not_run": [2]}, [])


def test_no_effect_goes_out_on_an_incomplete_result(pay, paid):
    turn = [
        each("pay", [{"n": -1}]),
        call("compute", code="len(r1['done'])"),
        call("compute", code="r2 + 10"),
        call("pay", n=ref("r3")),
        call("pay", n=2),
    ]
    chat = play([pay], turn, call("pay", n=ref("r3")))
    assert "it depends on r3, and so on items that are not done" in shown(chat)[3]
    assert paid == [2, 10]


def test_read_only_items_run_side_by_side_within_the_limit():
    barrier, running, most = threading.Barrier(3, timeout=20), [], []

    @tool(read_only=True)
    def get(n: int):
        running.append(n)
        most.append(len(running))
        barrier.wait()
        running.remove(n)

    chat = play([get], [each("get", numbered(6)), each("get", numbered(3))], max_concurrency=3)
    assert (max(most), len(chat.results["r1"]["done"])) == (3, 6)


@pytest.mark.parametrize("ending", [Stop("enough"), Abort("halt")], ids=type)
def test_an_item_can_end_the_turn(ending, pay, paid):
    def hook(call, next):
        if call.id == "call_1/1":
            raise ending
        return next(call)

    chat = Chat(
        ScriptedModel([[each("pay", numbered(3)), call("pay", n=9)]]), [pay], tc_refs=True, around_call=hook
    )
    if isinstance(ending, Stop):
        assert chat("go").output == "enough"
    else:
        with pytest.raises(Abort):
            chat("go")
    assert (paid, numbers(chat.results["r1"])["not_run"]) == ([0], [2])
    assert_valid(chat.hist)


async def test_a_cancelled_turn_says_what_became_of_each_item():
    reached = asyncio.Event()

    async def work(n: int):
        if n == 1:
            reached.set()
            await asyncio.sleep(60)

    chat = AsyncChat(ScriptedModel([each("work", numbered(3))]), [work], tc_refs=True)
    task = asyncio.create_task(chat("go"))
    await reached.wait()
    task.cancel()
    await asyncio.wait([task])
    assert numbers(chat.results["r1"]) == {"done": [0], "unknown": [1], "not_run": [2]}


def paused(tools, turn, **values):
    chat = Chat(ScriptedModel([turn, "ok"]), tools, tc_refs=True)
    assert chat("go", values=values).finish_reason == "paused"
    return chat


def the_same(chat, tools, tmp_path):
    return chat


def forked(chat, tools, tmp_path):
    return chat.fork()


def from_a_state(chat, tools, tmp_path):
    return Chat(chat.model, tools, state=json.dumps(chat.state(), sort_keys=True))


def from_a_file(chat, tools, tmp_path):
    chat.save(tmp_path / "my.chat")
    return Chat.load(tmp_path / "my.chat", model=chat.model, tools=tools)


@pytest.mark.parametrize("carried", [the_same, forked, from_a_state, from_a_file])
def test_one_pause_shows_all_and_each_is_decided(carried, paid, tmp_path):
    @tool(approve=lambda arguments: arguments["n"] > 0)
    def pay(n: int):
        paid.append(n)
        return Decimal(n)

    turn = [each("pay", ref("items")), each("pay", [{"n": 50}]), call("pay", n=60)]
    chat = carried(paused([pay], turn, items=numbered(12)), [pay], tmp_path)
    assert [one.id for one in chat.pending] == [*(f"call_1/{n}" for n in range(1, 12)), "call_2/0", "call_3"]
    assert (
        chat.resume({"call_1/1": True, "call_1/2": Deny("Too much."), "call_2/0": True}).finish_reason
        == "paused"
    )
    with pytest.raises(UsageError, match="call_1/1"):
        chat.resume({"call_1/1": True})
    chat = carried(chat, [pay], tmp_path)
    assert chat.resume({one.id: True for one in chat.pending}).text == "ok"
    assert paid == [0, 1, *range(3, 12), 50, 60]
    assert [entry["result"] for entry in chat.results["r1"]["done"]] == list(map(Decimal, paid[:-2]))
    assert {type(entry["result"]) for entry in chat.results["r1"]["done"]} == {Decimal}
    assert "Too much." in chat.results["r1"]["denied"][0]["error"]
    assert sorted(chat.results) == ["items", "r1", "r2", "r3"]
    assert "call_1/" not in json.dumps(chat.state())


def test_a_new_message_denies_the_items_that_are_pending(pay, paid):
    chat = paused([pay.with_options(approve=True)], each("pay", numbered(2)))
    chat("Never mind.")
    assert (paid, numbers(chat.results["r1"])) == ([], {"denied": [0, 1]})


@pytest.mark.parametrize("lost", ["tool", "items"])
def test_items_that_cannot_be_restored_do_not_run(lost, pay, paid):
    pay = pay.with_options(approve=lambda arguments: arguments["n"] == 1)
    chat = paused([pay], each("pay", ref("items")), items=numbered(3))
    if lost == "items":
        chat.results["items"] = numbered(3)[::-1]
    later = Chat(chat.model, [] if lost == "tool" else [pay], state=chat.state())
    later.resume({"call_1/1": True})
    assert (paid, numbers(later.results["r1"])) == ([0], {"done": [0], "not_run": [1, 2]})


@pytest.mark.parametrize("concurrent", [False, True])
def test_no_checkpoint_leads_to_a_second_payment(concurrent, paid):
    @tool(concurrent=concurrent)
    async def pay(n: int):
        paid.append(n)
        await asyncio.sleep(0)
        return Decimal(n)

    saved = []

    async def checkpoint(state):
        if saved:
            saved[-1][1][:] = paid  # A crash just before this write leaves the last state, and all of these.
        saved.append((json.dumps(state), paid.copy()))
        await asyncio.sleep(0)

    play([pay], each("pay", numbered(4)), checkpoint=checkpoint)
    assert len(saved) == 8
    for state, before in saved:
        paid[:] = before
        chat = Chat(ScriptedModel(["ok"]), [pay], state=state)
        chat()
        told = numbers(chat.results["r1"])
        assert len(paid) == len(set(paid))
        assert set(told.get("done", ())) <= set(paid) <= {*told.get("done", ()), *told.get("unknown", ())}
        assert all(entry["result"] == entry["arguments"]["n"] for entry in chat.results["r1"]["done"])


PAYOUTS = """
import json, os, signal, sys
from pathlib import Path
from byref import Chat, tool
from byref.testing import ScriptedModel, call

@tool(approve=True)
def pay(n: int):
    with open("paid", "a") as file:
        print(n, file=file)
    if n == 101:
        os.kill(os.getpid(), signal.SIGKILL)

def save(state):
    Path("state.new").write_text(json.dumps(state))
    os.replace("state.new", "state")

def chat(*turns):
    state = Path("state").read_text() if Path("state").exists() else None
    return Chat(ScriptedModel(turns), [pay], tc_refs=True, checkpoint=save, state=state)

if sys.argv[1] == "ask":
    ours = chat(call("call_each", tool="pay", arguments="$`payouts`"))
    print(ours("Pay.", values={"payouts": [{"n": n} for n in range(200)]}).finish_reason, len(ours.pending))
elif sys.argv[1] == "decide":
    ours = chat()
    ours.resume({one.id: one.arguments["n"] % 20 != 0 for one in ours.pending})
else:
    ours = chat(call("call_each", tool="pay", arguments="$`r1.not_run[*].arguments`"), "Done.")
    ours()
    ours.resume({one.id: True for one in ours.pending})
    print(ours.hist[3]["content"])
save(ours.state())
"""


def test_payouts_survive_a_kill(tmp_path):
    def run(stage):
        return subprocess.run(
            [sys.executable, "-c", PAYOUTS, stage], cwd=tmp_path, capture_output=True, text=True
        )

    assert run("ask").stdout == "paused 200\n"
    assert run("decide").returncode == -signal.SIGKILL
    told = run("restore").stdout
    assert (tmp_path / "paid").read_text().split() == [str(n) for n in range(200) if n % 20]
    assert 'unknown: 1\n{"n": 101} -> The call was interrupted' in told
    assert ["done: 95" in told, "denied: 10" in told, "not_run: 94" in told] == [True] * 3
