"""What holds inside every framework. Each agent is the real one, and its model is the scripted server."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from byref import UsageError
from support.agents import TEXT, LangChainAgent, PydanticAgent, told
from support.chats import ref
from support.server import ModelServer, call


@pytest.fixture(params=[PydanticAgent, LangChainAgent])
def kind(request):
    return request.param


@pytest.fixture
def make(kind, tools):
    def make(server, mode="sync", unasked=None, more=(), **options):
        return kind(server, [*tools, *more], mode, options, unasked)

    return make


both_modes = pytest.mark.parametrize("mode", ["sync", "stream"])


@both_modes
def test_a_bulk_job_and_a_long_text_take_under_a_tenth_of_the_characters(kind, tools, effects, mode):
    done = [*range(0, 40, 2), TEXT]
    by_hand = [
        [call("list_tickets", count=40), call("read_report")],
        [call("close_ticket", ticket_id=n) for n in done[:-1]],
        call("post", text=TEXT),
        "Done.",
    ]
    by_reference = [
        call("list_tickets", count=40),
        call("compute", code="[{'ticket_id': t['id']} for t in r1 if t['assignee'] is None]"),
        call("call_each", tool="close_ticket", arguments=ref("r2")),
        call("read_report"),
        call("post", text=ref("r4")),
    ]
    with ModelServer(by_hand) as before:
        kind(before, tools, "sync", None).ask()
    effects.clear()
    with ModelServer([by_reference, "Done."]) as after:
        kind(after, tools, mode, {"reachable": ["close_ticket"]}).ask()
    assert effects == done
    assert len(json.dumps(after.requests)) < len(json.dumps(before.requests)) / 10
    assert "done: 20" in told(after)[2]
    assert "your next call is r6" in told(after)[4]


def test_the_model_is_told_of_references_and_shapes(make):
    with ModelServer(["Hello."]) as server:
        make(server).ask()
    offered = {one["function"]["name"]: one["function"] for one in server.requests[0]["tools"]}
    assert "$`r1" in server.requests[0]["messages"][0]["content"]
    assert "Returns [{id: int, assignee: str|null, subject: str}]" in offered["list_tickets"]["description"]
    assert offered["add"]["parameters"]["properties"]["a"]["anyOf"][1]["type"] == "string"
    assert {"read_result", "compute"} <= offered.keys() and "call_each" not in offered


@both_modes
def test_a_later_message_uses_results_after_the_history_was_stored(make, effects, mode):
    turns = [
        call("read_report"),
        "Read.",
        [call("read_result", reference="r1", search="Line 77 ")],
        call("post", text=ref("r1")),
        "ok",
    ]
    with ModelServer(turns) as server:
        agent = make(server, mode)
        agent.ask(agent.stored(agent.ask()))
    assert effects == [TEXT]
    assert "Line 77 of" in told(server)[1]


def test_an_object_passes_as_itself_and_text_in_a_result_stays_text(make, effects):
    made = object()

    def make_one() -> object:
        """Make."""
        return [made, ref("r1")]

    def take(thing: object) -> None:
        """Take."""
        effects.append(thing)

    turns = [[call("make_one"), call("take", thing=ref("r1"))], call("post", text="say $$`r1`"), "ok"]
    with ModelServer(turns) as server:
        make(server, more=[make_one, take]).ask()
    assert effects == [[made, ref("r1")], "say $`r1`"]


def test_a_fault_costs_only_the_calls_that_depend_on_it(make, effects):
    calls = [
        call("add", a="one", b=1),
        call("close_ticket", ticket_id=ref("r1")),
        call("post", text=ref("r9")),
    ]
    more = [
        call("list_tickets", count=1),
        call("close_ticket", ticket_id=ref("r4[0].subject")),
        call("post", text="hi"),
    ]
    with ModelServer([[*calls, *more], "ok"]) as server:
        make(server).ask()
    assert effects == ["hi"]
    assert "that call (add) failed" in told(server)[1]
    assert "'r9' not found" in told(server)[2]
    assert "valid integer" in told(server)[4]


@both_modes
@pytest.mark.parametrize("unasked", [None, 100])
@pytest.mark.parametrize("approved", [True, False])
def test_the_approver_sees_the_value_of_a_reference(make, effects, mode, unasked, approved):
    turns = [call("add", a=100, b=50), call("pay", amount=ref("r1")), call("post", text=ref("r2")), "ok"]
    with ModelServer(turns) as server:
        agent = make(server, mode, unasked)
        history = agent.ask()
        assert (agent.held, effects) == ([{"amount": 150}], [])
        agent.resume(agent.stored(history), approved)
    assert effects == (["paid 150", "receipt for 150"] if approved else [])
    assert json.loads(server.requests[-1]["messages"][4]["tool_calls"][0]["function"]["arguments"]) == {
        "amount": ref("r1")
    }


@both_modes
def test_no_call_runs_on_the_result_of_one_that_was_refused(make, effects, mode):
    with ModelServer([[call("pay", amount=5), call("post", text=ref("r1"))], "ok"]) as server:
        agent = make(server, mode)
        agent.resume(agent.ask(), False)
    assert effects == []
    assert any("it needs r1" in text for text in told(server))


@both_modes
@pytest.mark.parametrize(("unasked", "paid"), [(None, []), (100, ["paid 5"])])
def test_a_listed_tool_does_not_get_round_its_approval(make, effects, mode, unasked, paid):
    turns = [call("call_each", tool="pay", arguments=[{"amount": 500}, {"amount": 5}]), "ok"]
    with ModelServer(turns) as server:
        make(server, mode, unasked, reachable=["pay"]).ask()
    assert effects == paid
    assert "Call it directly" in told(server)[0]


def test_built_in_tools_reach_only_what_is_listed(make, effects):
    calls = [
        call("call_each", tool="post", arguments=[{"text": "hi"}]),
        call("compute", code="close_ticket(1)"),
        call("compute", code="pay(500)"),
        call("compute", code="add(add(1, 2), 39)"),
        call("call_each", tool="close_ticket", arguments=[{"ticket_id": 1}, {"ticket_id": "two"}]),
    ]
    with ModelServer([calls, "ok"]) as server:
        make(server, reachable=["close_ticket"], read_only=["add", "pay"]).ask()
    assert effects == []
    causes = ["Call it directly", "code only reads", "needs approval", "\n42", "None ran"]
    assert [cause in text for cause, text in zip(causes, told(server), strict=True)] == [True] * 5


def test_a_retried_step_repeats_no_effect(make, effects):
    calls = [call("post", text="hi"), call("call_each", tool="close_ticket", arguments=[{"ticket_id": 1}])]
    with ModelServer([calls, "ok", "ok"]) as server:
        agent = make(server, reachable=["close_ticket"])
        agent.run_last_calls_again(agent.ask())
    assert effects == ["hi", 1]
    assert [text.split("\n", 1)[1] for text in told(server, 1)] == [
        text.split("\n", 1)[1] for text in told(server, 2)
    ]


@pytest.mark.parametrize("shared_start", [False, True])
def test_two_conversations_at_once_have_their_own_results(make, effects, shared_start):
    both_are_here, secrets = threading.Barrier(2, timeout=30), iter(["ann's", "bob's"])

    def secret() -> str:
        """Tell."""
        both_are_here.wait()
        return next(secrets)

    def model(body):
        last, name = body["messages"][-1], "r2" if shared_start else "r1"
        if last["role"] == "user":  # The ids are the same too, as some servers make them.
            is_start = shared_start and len(body["messages"]) == 2
            return call("add", a=1, b=1) if is_start else call("secret") | {"id": "call_0"}
        return call("post", text=ref(name)) if last["content"].endswith("'s") else "ok"

    with ModelServer(model) as server, ThreadPoolExecutor(2) as pool:
        agent = make(server, more=[secret])
        start = agent.ask() if shared_start else None
        list(pool.map(agent.ask, [start, start]))
    assert sorted(effects) == ["ann's", "bob's"]


def test_a_server_that_repeats_its_ids_gets_each_call_run(make, effects):
    same = call("post", text="hi") | {"id": "call_0"}
    with ModelServer([same, same, call("post", text=ref("r2")) | {"id": "call_0"}, "ok"]) as server:
        make(server).ask()
    assert effects == ["hi", "hi", "posted"]


@pytest.mark.parametrize("limit", [{"max_conversations": 1}, {"max_result_bytes": 300_000}])
def test_the_results_of_old_conversations_are_dropped(make, effects, limit):
    turns = [call("read_report"), "ok"] * 2 + [call("post", text=ref("r1")), "ok"] * 2
    with ModelServer(turns) as server:
        agent = make(server, **limit)
        old, new = agent.ask(), agent.ask()
        agent.ask(new)
        agent.ask(old)
    assert effects == [TEXT]
    assert "Call the tool again" in told(server)[1]


@both_modes
def test_a_store_takes_results_and_a_pause_to_another_process(make, effects, mode):
    store = {}
    turns = [[call("read_report"), call("add", a=1, b=2)], call("pay", amount=ref("r2")), "ok"]
    with ModelServer(
        [*turns, call("post", text=ref("r1")), "ok", call("post", text=ref("r4")), "ok"]
    ) as server:
        first = make(server, mode, result_store=store)
        history = make(server, mode, result_store=store).resume(first.stored(first.ask()), True)
        first.ask(make(server, mode, result_store=store).ask(history))
    assert effects == ["paid 3", TEXT, "posted"]


def test_without_a_store_another_process_runs_nothing_on_a_lost_value(make, effects):
    turns = [
        call("add", a=1, b=2),
        [call("pay", amount=7)],
        call("post", text=ref("r2")),
        call("pay", amount=ref("r1")),
        "ok",
    ]
    with ModelServer(turns) as server:
        make(server).resume(make(server).ask(), True)
    assert effects == ["paid 7", "receipt for 7"]
    assert "Call the tool again" in told(server)[-1]


def test_a_history_from_before_byref_goes_on(kind, make, tools, effects):
    with ModelServer(
        [call("add", a=1, b=2), "ok", [call("add", a=2, b=2), call("post", text=ref("r2"))], "ok"]
    ) as server:
        make(server).ask(kind(server, tools, "sync", None).ask())
    assert effects == ["4"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reachable": "pay"}, "list of tools' names"),
        ({"result_store": "folder"}, "mapping"),
        ({"max_items": 0}, "max_items"),
    ],
)
def test_a_bad_option_is_named(make, options, cause):
    with ModelServer() as server, pytest.raises(UsageError, match=cause):
        make(server, **options)
