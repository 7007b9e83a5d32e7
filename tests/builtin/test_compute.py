"""`compute` in a chat: what its code is given, what it can call, and what becomes of its result."""

import dataclasses
import datetime
import os
import sys
from decimal import Decimal

import pandas as pd
import pytest

from byref import Abort, Chat, Deny, Stop, Workspace, tool
from byref.testing import ScriptedModel, call, use_model
from support.chats import add, echo, play, ref, shown


def compute(code):
    return call("compute", code=code)


def tickets() -> list:
    return [{"id": n, "assignee": None if n % 5 == 0 else "ann"} for n in range(100)]


@tool(read_only=True)
def price(sku: str, count: int = 1) -> int:
    if sku == "gone":
        raise KeyError(sku)
    return len(sku) * count


def test_one_reply_does_a_whole_job():
    closed, posted = [], []

    def close_ticket(ticket_id: int):
        closed.append(ticket_id)

    def post_message(text: str):
        posted.append(text)

    job = [
        call("tickets"),
        compute("[{'ticket_id': t['id']} for t in r1 if t['assignee'] is None]"),
        call("call_each", tool="close_ticket", arguments=ref("r2")),
        compute("f\"Closed {len(r3['done'])} tickets.\""),
        call("post_message", text=ref("r4")),
    ]
    chat = play([tickets, close_ticket, post_message], job)
    assert (closed, posted) == (list(range(0, 100, 5)), ["Closed 20 tickets."])
    assert list(chat.results) == ["r1", "r2", "r3", "r4", "r5"]
    assert sum(map(len, shown(chat))) < 1_000


def test_it_gets_data_and_copies():
    @dataclasses.dataclass
    class Order:
        total: Decimal
        day: datetime.date

    values = {
        "order": Order(Decimal("1.10"), datetime.date(2026, 1, 2)),
        "table": pd.DataFrame({"n": [1.5, None]}),
        "text": "[1]",
        "items": [1],
    }
    code = "items.append(2)\n[order['total'] * 3, order['day'].year, table, text, items]"
    chat = play([], compute(code), compute("items"), values=values)
    assert chat.results["r1"] == [Decimal("3.30"), 2026, [{"n": 1.5}, {"n": None}], "[1]", [1, 2]]
    assert chat.results["r2"] == [1]


def test_the_results_that_it_names_are_its_sources():
    chat = Chat(ScriptedModel([[call("add", a=1, b=2), compute("r1 + n")], "ok"]), [add], tc_refs=True)
    *_, last = (event for event in chat.stream("go", values={"n": 4}) if event.type == "call_finished")
    assert (last.value, [source.name for source in last.sources]) == (7, ["r1", "n"])


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("r9", "'r9' not found"),
        ("r2", "cannot use r2"),
        ("r1", "it needs r1, and that call (add) failed"),
        ("len('$`r1`')", "write r1"),
        ("handle", "handle"),
        ("x = 1\nadd(1, 2)", "Call it directly, or through call_each"),
        ("x = 1\n{'a': x}['b']", "ine 2"),
        ("open('/etc/hostname').read()", "file"),
        ("price('a', 1, 2)", "price takes each of these once: sku, count"),
    ],
)
def test_code_at_fault_fails_with_what_to_do(code, told, caplog):
    chat = play([add, price], [call("add", a="x", b=1), compute(code)], values={"handle": object()})
    assert told in shown(chat)[1]
    assert "r2" not in chat.results
    assert caplog.text == ""


def test_printed_text_is_shown_and_none_is_no_value():
    turn = [compute("print('a')\n5"), compute("print('b')"), call("echo", value=[ref("r1"), ref("r2")])]
    chat = play([echo], turn)
    assert shown(chat)[:2] == ["5\nPrinted:\na", "b"]
    assert "its code gave None" in shown(chat)[2]
    assert Chat(chat.model, state=chat.state()).results["r1"] == 5


def test_none_from_an_early_start_is_no_value_either():
    chat = play([price, tool(echo, read_only=True)], [compute("None"), call("echo", value=ref("r1"))])
    assert "its code gave None" in shown(chat)[1]


def test_a_read_only_tool_is_a_child_call():
    hooked = []

    def hook(call, next):
        hooked.append((call.id, call.name, call.arguments))
        return next(call)

    code = (
        "try:\n    price('gone')\nexcept Exception as e:\n    print(e)\n[price(s, count='2') for s in skus]"
    )
    chat = Chat(ScriptedModel([compute(code), "ok"]), [price], tc_refs=True, around_call=hook)
    events = list(chat.stream("go", values={"skus": ["a", "bb"]}))
    assert chat.results["r1"] == [2, 4]
    assert "price: KeyError: 'gone'" in shown(chat)[0]
    assert hooked[0] == ("call_1", "compute", {"code": code, "variables": {"skus": ["a", "bb"]}})
    assert hooked[3] == ("call_1/2", "price", {"sku": "bb", "count": 2})
    finished = [(event.id, event.parent_id, event.ref) for event in events if event.type == "call_finished"]
    assert finished == [*((f"call_1/{n}", "call_1", None) for n in range(3)), ("call_1", None, "r1")]
    assert len(chat.hist) == 5


@pytest.mark.parametrize("answer", [Deny("no"), Stop("enough"), Abort("halt")], ids=type)
def test_code_cannot_catch_a_denial_a_stop_or_an_abort(answer):
    def hook(call, next):
        if call.name == "compute":
            return next(call)
        if isinstance(answer, Abort):
            raise answer
        return answer

    code = "try:\n    price('a')\nexcept BaseException:\n    pass\n'caught'"
    chat = Chat(ScriptedModel([compute(code), "ok"]), [price], tc_refs=True, around_call=hook)
    if isinstance(answer, Abort):
        with pytest.raises(Abort):
            chat("go")
    else:
        assert chat("go").text == ("ok" if isinstance(answer, Deny) else "enough")
    assert "caught" not in shown(chat)[0]


def test_code_reaches_no_tool_that_needs_approval_or_that_a_hook_took_out():
    ran = []
    tools = [
        tool(lambda: ran.append(1), name="asks", read_only=True, approve=lambda arguments: False),
        tool(lambda: ran.append(2), name="hidden", read_only=True),
    ]

    def hook(request, next):
        return next(request.replace(tools=[one for one in request.tools if one.name != "hidden"]))

    turn = [compute("asks()"), compute("hidden()"), call("call_each", tool="hidden", arguments=[{}])]
    chat = play(tools, turn, around_request=hook)
    assert (ran, dict(chat.results)) == ([], {})


def test_odd_tool_names_have_names_in_code():
    tools = [tool(lambda: 1, name="list-issues", read_only=True), tool(lambda: 2, name="sum", read_only=True)]
    chat = play(tools, compute("sum([list_issues(), sum_()])"))
    assert chat.results["r1"] == 3
    assert "list_issues, sum_" in Workspace(tools).tools["compute"].description


def test_many_computes_do_not_take_the_slots_of_their_own_calls():
    chat = play([price], [compute("price('ab')")] * 3, max_concurrency=1)
    assert list(chat.results.values()) == [2, 2, 2]


def test_its_clock_is_stored_only_if_it_was_used():
    chat = play([], [compute("[datetime.now().year, random.random()]"), compute("1")])
    first, second = (message["byref"] for message in chat.hist if message["role"] == "tool")
    assert datetime.datetime.fromtimestamp(first["clock"], datetime.UTC).year == chat.results["r1"][0]
    assert "clock" not in second


def test_which_built_in_tools_are_offered():
    def names(tools, **options):
        return list(Workspace(tools, **options).tools)

    assert names([add]) == ["add", "read_result", "compute", "call_each"]
    assert names([add], compute=False) == ["add", "read_result"]
    assert names([add], tc_refs=False) == ["add"]
    assert names([add], reachable=[]) == ["add", "read_result", "compute"]


@pytest.mark.parametrize(("options", "offered"), [({}, False), ({"compute": True}, True)])
def test_the_local_model_gets_them_only_on_request(options, offered):
    with use_model(model := ScriptedModel(["ok"])):
        Chat("local", [add], tc_refs=True, **options)("go")
    assert ("compute" in [one.name for one in model.requests[0].tools]) == offered


def test_a_result_can_be_read_whole_in_the_reply_that_makes_it():
    rows = [{"id": n, "note": "x" * 100} for n in range(100)]
    preview, page = shown(
        play([tool(lambda: rows, name="get")], [call("get"), call("read_result", reference="r1")])
    )
    assert len(preview) < 600 and page.count("x" * 100) == 100


def test_a_tool_of_the_users_keeps_its_name():
    chat = play(
        [tool(add, name="compute")], [call("compute", a=1, b=2), call("byref_compute", code="r1 * 2")]
    )
    assert dict(chat.results) == {"r1": 3, "r2": 6}


def test_a_round_shows_a_bounded_total():
    rows = [{"id": n, "note": "x" * 50} for n in range(100)]
    chat = play([tool(lambda: rows, name="get")], [call("get")] * 16)
    assert [text.count("x" * 50) for text in shown(chat)[:2]] == [100, 100]
    assert sum(map(len, shown(chat))) < 22_000
    assert Chat(chat.model, state=chat.state()).results["r16"] == rows


@pytest.mark.parametrize("read_only", [False, True])
def test_a_result_that_the_same_reply_computes_on_is_not_shown_whole(read_only):
    chat = play(
        [tool(tickets, read_only=read_only)],
        [call("tickets"), call("tickets"), compute("len(r1)")],
        inline_limit=8_000,
    )
    first, second, _ = shown(chat)
    assert len(first) < 600 < len(second)


@pytest.mark.parametrize(
    "value",
    [
        [{"id": n, "state": "open"} for n in range(150)],
        {"items": [{"id": n, "state": "open"} for n in range(150)], "next": 2},
        "id,state\n" + "".join(f"{n},open\n" for n in range(400)),
        pd.DataFrame({"id": range(150), "state": "open"}),
    ],
    ids=type,
)
def test_many_short_items_are_previewed_sooner_unless_a_limit_is_given(value):
    def told(**options):
        return shown(play([tool(lambda: value, name="get")], call("get"), **options))[0]

    assert len(told()) < 500 and '"open" (' in told()
    assert told(inline_limit=8_000).count("open") == told(compute=False).count("open") >= 150


def test_many_items_of_prose_are_shown_whole():
    reviews = [
        {"id": n, "text": "It works well enough and I would buy one again if it broke."} for n in range(80)
    ]
    assert shown(play([tool(lambda: reviews, name="get")], call("get")))[0].count("It works") == 80


def test_the_model_is_told_that_json_text_is_a_string():
    chat = play([echo], [call("echo", value='{"a": 1}'), call("echo", value={"a": 1})])
    assert [message["content"] for message in chat.hist[2:4]] == [
        '[$`r1`, tool_call_id: call_1; JSON in a string]\n{"a": 1}',
        '[$`r2`, tool_call_id: call_2; your next call is r3]\n{"a": 1}',
    ]
    assert dict(Chat(chat.model, hist=chat.hist).results) == {"r1": '{"a": 1}', "r2": {"a": 1}}


def test_an_error_shows_what_the_tool_got_by_reference():
    chat = play([price], call("price", sku=ref("skus[1]")), values={"skus": ["a", "gone"]})
    assert shown(chat) == ["Error executing price: KeyError: 'gone'\nIt got sku=\"gone\""]


@pytest.mark.skipif(sys.platform == "win32", reason="There is no fork.")
def test_compute_fork_and_compute_in_both():
    assert play([], compute("1 + 1")).results["r1"] == 2
    if (child := os.fork()) == 0:
        try:
            os._exit(play([], compute("3 + 4")).results["r1"])
        finally:
            os._exit(1)
    assert play([], compute("2 + 2")).results["r1"] == 4
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
