"""What a call's references gave to it is recorded: short, as it was before the call, and without secrets."""

import json

import pandas as pd
import pytest
from record.test_chats import everything_on_disk

from byref import Chat, tool
from byref.testing import ScriptedModel, call
from support.chats import echo, ref
from support.endpoint import stored_runs

USERS = [{"name": f"user{n}", "password": f"tulip-{n}-Zq9"} for n in range(900)]


def inputs(value, *calls, tools=()):
    """Of each call, after a first that returns the value."""
    load = tool(name="load")(lambda: value)
    Chat(ScriptedModel([[call("load"), *calls], "Done."]), [load, echo, *tools], tc_refs=True, record=True)(
        "Go"
    )
    return [[each["text"] for each in found.get("inputs", ())] for found in stored_runs()[-1].tool_calls[1:]]


def test_a_call_that_ran_was_invalid_or_is_held_has_its_values():
    def count(qty: int) -> None: ...

    calls = [
        call("count", qty=ref("r1[0]")),
        call("count", qty=ref("r1[1]")),
        call("count", qty=ref("r1[9]")),
    ]
    calls += [call("echo", value=f"{ref('r1[0]')} and {ref('r1[2]')}"), call("held", qty=ref("r1[2]"))]
    tools = [count, tool(name="held", approve=True)(count)]
    assert inputs([3, "n/a", "4"], *calls, tools=tools) == [["3"], ['"n/a"'], [], ["3", '"4"'], ['"4"']]


def test_an_object_is_recorded_as_the_tool_got_it():
    class Account:
        balance = 100

        def __repr__(self):
            return f"{self.balance} left"

    def withdraw(account: object) -> None:
        account.balance -= 80

    withdrawals = [call("withdraw", account=ref("r1")) for _ in range(2)]
    assert inputs(Account(), *withdrawals, tools=[withdraw]) == [["Account: 100 left"], ["Account: 20 left"]]


def test_large_and_many_values_are_bounded():
    many = call("echo", value=[ref(f"r1[{n}]") for n in range(500)])
    large = [call("echo", value=ref(target)) for target in ("r1", "r1[1:]")]
    [whole, [most], parts] = inputs(list(range(100_000)), *large, many)
    assert not whole and "99,999 items" in most and len(most) < 1500 and len(parts) == 20


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (USERS, "[700].password"),
        (USERS, "[*].password"),
        (USERS, "[700]"),
        (USERS, "[600:800]"),
        (json.dumps(USERS), '[700]["password"]'),
        (pd.DataFrame(USERS), ".password[700]"),
        (pd.DataFrame(USERS), "[700:702]"),
        ([["name", "password"], *(list(user.values()) for user in USERS)], "[700][1]"),
        ([{"name": "API_TOKEN", "value": user["password"]} for user in USERS], "[700].value"),
        (pd.DataFrame(USERS).to_csv(), "[5000:5100]"),
    ],
    ids=lambda each: each if len(each) < 30 else type(each).__name__,
)
def test_a_path_does_not_take_a_secret_out_from_under_its_name(value, path):
    def use(value: object) -> None: ...

    [[text]] = inputs(value, call("use", value=ref(f"r1{path}")), tools=[use])
    assert "[REDACTED]" in text and "Zq9" not in text


def test_a_secret_that_a_tool_repeats_is_masked_there_too_and_its_neighbours_are_not():
    def login(password: str, user: str) -> None:
        raise ValueError(f"{password} is wrong")

    value = [{"a": f"user{n}", "b": f"tulip-{n}-Zq9"} for n in range(900)]
    asked = call("login", password=ref("r1[700].b"), user=ref("r1[700].a"))
    assert inputs(value, asked, tools=[login]) == [["[REDACTED]", '"user700"']]
    assert b"tulip-700-Zq9" not in everything_on_disk()
