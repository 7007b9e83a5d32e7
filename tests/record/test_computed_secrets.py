"""Code, items and errors can take a secret out from under its name. It stays out of the record."""

import json

import pandas as pd
import pytest
from record.test_chats import everything_on_disk

from byref import Chat, tool
from byref.testing import call
from support.chats import each, follows_its_history, ref, shown
from support.endpoint import stored_runs

USERS = [{"name": f"user{n}", "password": f"tulip-{n}-Zq9"} for n in range(900)]
ROWS = [["name", "password"], *(list(user.values()) for user in USERS)]
SETTINGS = [{"name": "API_TOKEN", "value": user["password"]} for user in USERS]


@tool(read_only=True)
def check(note: object) -> None:
    """Takes a secret under a name that does not say so."""


def refuse(note: object) -> None:
    raise ValueError("No.")


def compute(code):
    return call("compute", code=code)


def recorded(value, *calls):
    """A chat whose first call returns the value."""
    tools = [tool(name="load")(lambda: value), check, refuse, check.with_options(name="held", approve=True)]
    chat = Chat(follows_its_history([call("load"), *calls], "Done."), tools, tc_refs=True, record=True)
    chat("Go")
    return chat


def assert_no_secret():
    assert stored_runs()
    assert b"zq9" not in everything_on_disk().lower()


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (USERS, "r1[701]['password']"),
        (USERS, 'r1[701].get("password").upper()'),
        (USERS, "[{'note': user['password']} for user in r1]"),
        (USERS, "list(r1[701].values())"),
        (USERS, "key = 'password'\n[user[key] for user in r1 if user['name']]"),
        (USERS, "print(r1[701]['password'])"),
        (USERS, "int(r1[701]['password'])"),
        (USERS, "[check(user['password']) for user in r1[700:702]]"),
        (USERS, "[check(user['password']) for user in load()[700:702]]"),
        (ROWS, "r1[701][1]"),
        (ROWS, "dict(r1[700:702])"),
        (SETTINGS, "r1[701]['value']"),
        (pd.DataFrame(USERS).to_csv(), "r1.splitlines()[701]"),
    ],
    ids=lambda each: each if len(each) < 90 else type(each).__name__,
)
def test_code_does_not_take_a_secret_out_from_under_its_name(value, code):
    recorded(value, compute(code))
    assert_no_secret()


def test_nor_does_what_is_made_from_its_result():
    chat = recorded(
        USERS,
        compute("[{'note': user['password']} for user in r1[500:]]"),
        compute("r2[5]['note'].upper()"),
        each("check", ref("r2[:2]")),
        each("refuse", [{"note": ref("r1[100].password")}]),
        call("check", note=ref("r2[9].note")),
        call("refuse", note=ref("r2[10]")),
        call("read_result", reference="r2"),
    )
    assert chat.results["r3"] == "TULIP-505-ZQ9"
    assert_no_secret()


@pytest.mark.parametrize("secret", [True, False])
def test_a_restored_chat_knows_which_results_hold_secrets(secret):
    code = f"[{{'note': user['{'password' if secret else 'name'}']}} for user in r1[700:702]]"
    chat = recorded(USERS, compute(code), each("held", ref("r2")))
    later = Chat(chat.model, chat.tools, state=json.dumps(chat.state()), record=True)
    later.resume({one.id: True for one in later.pending})
    assert_no_secret()
    items = [one for run in stored_runs() for one in run.tool_calls if one["tool_name"] == "held"]
    assert [("user70" in one["args"]) for one in items] == [not secret] * 4


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (USERS, "r1[701]['name']", "user701"),
        (USERS, "len(r1)", "900"),
        ([1, 2], "[r9 * 7 for r9 in r1]", "14"),
        (USERS, "r1[701]", "user701"),
        ([["name"], ["Ann"]], "r1[1][0]", "Ann"),
        ("to be", "[token for token in r1.split()]", "be"),
    ],
    ids=lambda each: each if len(each) < 90 else "",
)
def test_what_code_takes_from_beside_a_secret_is_recorded(value, code, text):
    recorded(value, compute(code))
    assert text in stored_runs()[-1].tool_calls[1]["result"]


@pytest.mark.parametrize("others", [[], [{"value": "x"}], [{"name": None, "value": "x"}]])
def test_the_preview_of_names_and_values_is_masked(others):
    recorded(SETTINGS + others)
    assert_no_secret()


@pytest.mark.parametrize("note", [ref("r1[700].password"), f"It is {ref('r1[700].password')}."])
def test_an_error_does_not_show_the_secret_that_a_reference_gave(note):
    chat = recorded(USERS, call("refuse", note=note))
    assert shown(chat)[1].endswith("It got note=[REDACTED] (r1[700].password)")
    assert_no_secret()


@pytest.mark.parametrize(("value", "path"), [(ROWS, "[700][1]"), (SETTINGS, "[700].value")], ids=["", ""])
def test_nor_does_its_record_if_the_reference_names_no_field(value, path):
    recorded(value, call("refuse", note=ref(f"r1{path}")))
    assert_no_secret()
