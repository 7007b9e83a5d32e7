"""What a chat's records hold of secrets: in tables that byref lays out, and before a secret is recognised."""

import csv
import io
import json
import os
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from byref import Chat, flush, run, tool, tool_call
from byref.observatory.pages.download import chat_text
from byref.observatory.pages.story import Story
from byref.record.store.results import RunFilter
from byref.record.store.store import Store
from byref.testing import ScriptedModel, call
from byref.values.credentials import MASK, Masker
from byref.values.previews import preview
from support.chats import add, ref
from support.endpoint import Endpoint, eventually, stored, stored_runs
from support.observatory import Observatory, batch, call_record, run_record

USERS = [{"id": n, "name": f"Ann {n}", "password": f"Zq9, x{n}", "city": "Oslo"} for n in range(600)]


def as_csv(rows, **options):
    file = io.StringIO()
    writer = csv.DictWriter(file, rows[0], **options)
    writer.writeheader()
    writer.writerows(rows)
    return file.getvalue()


LAYOUTS = {
    "rows": lambda rows: rows,
    "nested rows": lambda rows: {"total": len(rows), "users": rows},
    "columns": lambda rows: {key: [row[key] for row in rows] for key in rows[0]},
    "rows under a head": lambda rows: [list(rows[0]), *(list(row.values()) for row in rows)],
    "JSON text": json.dumps,
    "pandas": pd.DataFrame,
    "pandas with an index": lambda rows: pd.DataFrame(rows).set_index("name"),
    "nested table": lambda rows: {"users": pd.DataFrame(rows)},
    "polars": lambda rows: pl.DataFrame(rows).rename({"password": "API key"}),
    "pandas series": lambda rows: pd.DataFrame(rows)["password"],
    "polars series": lambda rows: pl.DataFrame(rows)["password"],
    "CSV": as_csv,
    "CSV from a spreadsheet": lambda rows: "\ufeff" + as_csv(rows, delimiter=";").replace("pass", "Pass"),
    "quoted CSV": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL, lineterminator="\n"),
    "TSV": lambda rows: as_csv(rows, delimiter="\t"),
    "nested CSV": lambda rows: {"file": "users.csv", "text": as_csv(rows)},
    "Markdown": lambda rows: (
        "| name | password |\n|---|---|\n"
        + "".join(f"| {row['name']} | {row['password']} |\n" for row in rows)
    ),
}
READS = [{}, {"offset": 1}, {"search": "x1"}, {"search": "Ann 1"}]


def on_disk():
    return b"".join(path.read_bytes() for path in Path(os.environ["BYREF_HOME"]).iterdir())


def login(password: str):
    raise ValueError(f"{password} is wrong")


@pytest.mark.parametrize("count", [3, 600])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_secret_field_is_masked_however_it_is_laid_out(layout, count):
    value = LAYOUTS[layout](USERS[:count])
    load = tool(name="load")(lambda: value)
    reads = [call("read_result", reference=ref(name), **how) for name in ("r1", "users") for how in READS]
    chat = Chat(ScriptedModel([[call("load"), *reads], "done"]), [load], tc_refs=True, record=True)
    chat("go", values={"users": value})
    # A restored chat records its history anew, and with references off a result is shown whole.
    Chat(ScriptedModel(["ok"]), [load], hist=chat.hist, record=True)("again")
    Chat(ScriptedModel([call("load"), "done"]), [load], record=True)("go")
    assert "Zq9" in str(chat.hist)
    assert b"Zq9" not in on_disk()
    if "series" not in layout and layout not in ("nested table", "nested CSV", "rows under a head"):
        assert "Ann 0" in stored_runs()[0].tool_calls[0]["result"]


@pytest.mark.parametrize(
    "layout", [name for name in LAYOUTS if name not in ("rows under a head", "nested table")]
)
@pytest.mark.parametrize("length", [1, 40])
def test_a_secret_field_with_few_values_is_masked_in_its_counts(layout, length):
    passwords = [None, "Zq9" * length, "Zq9\\" * length] * 200 + ["Zq9 rare; null in 3"]
    text = preview(LAYOUTS[layout]([USERS[0] | {"password": password} for password in passwords]))
    assert "Zq9" in text
    assert "Zq9" not in Masker().mask(text)


@pytest.mark.parametrize(
    "make", [list, pd.DataFrame, lambda rows: pd.DataFrame(rows).set_index("name")["value"]]
)
@pytest.mark.parametrize("position", [1, 300])
def test_a_rare_value_is_never_shown_without_the_name_that_makes_it_secret(make, position):
    settings = [{"value": "on", "name": f"flag_{n}"} for n in range(600)]
    settings[position] = {"value": "Zq9-x7", "name": "API_KEY"}
    assert "Zq9" not in Masker().mask(preview(make(settings)))


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ('"Zq9" (3), "Zq9b" (1); null in 2', f'"{MASK}" (3), "{MASK}" (1); null in 2'),
        ("48213977 (3), …", f"{MASK} (3), …"),
        ('"Zq9", … (not in every item)', f'"{MASK}", … (not in every item)'),
    ],
)
def test_masking_leaves_the_counts_of_a_preview(line, masked):
    assert Masker().mask(f"list, 6 items\n[*].password: {line}") == f"list, 6 items\n[*].password: {masked}"


def test_only_pages_that_may_hold_unnamed_secrets_are_left_out():
    value = {"users": USERS, "table": pd.DataFrame(USERS), "report": "All is well. " * 2000}
    paths = [
        ".users[*].password",
        ".users[5].password",
        ".table.password",
        ".users[*].name",
        ".report",
        ".table",
    ]
    reads = [call("read_result", reference=ref(f"r1{path}")) for path in paths]
    load = tool(name="load")(lambda: value)
    Chat(ScriptedModel([call("load"), reads, "done"]), [load], tc_refs=True, record=True)("go")
    assert b"Zq9" not in on_disk()
    (found,) = stored_runs()
    pages = {json.loads(each["args"]).get("reference"): each["result"] for each in found.tool_calls}
    assert [pages[ref(f"r1{path}")].startswith(MASK) for path in paths] == [True] * 3 + [False] * 3
    assert f'[1] [1, "Ann 1", "{MASK}", "Oslo"]' in pages[ref("r1.table")]


def test_a_value_with_a_secrets_name_and_a_stub_are_masked():
    load = tool(name="load")(lambda: "id,password\n" + "".join(f"{n},Zq9x{n}\n" for n in range(600)))
    chat = Chat(
        ScriptedModel([call("load"), "done"]), [load], compact_at=1000, inline_limit=8_000, record=True
    )
    chat("go", values={"db_password": "Zq9-own"})
    assert "shortened" in chat.model.requests[-1].messages[-1]["content"]
    assert b"Zq9" not in on_disk()


def test_any_csv_loses_its_secret_cells_and_no_others():
    rng = random.Random(3)
    for _ in range(300):
        names = rng.sample(["id", "full name", "note", "Password"], 4)
        cell = lambda start: start + "".join(rng.choices('ab ,;"\n|é', k=rng.randint(0, 5))) + "7"  # noqa: E731
        rows = [{name: cell("Zq9" if name == "Password" else "v") for name in names} for _ in range(4)]
        delimiter = rng.choice(",;\t|")
        masked = Masker().mask(as_csv(rows, delimiter=delimiter, lineterminator=rng.choice(["\n", "\r\n"])))
        read = csv.DictReader(io.StringIO(masked, newline=""), delimiter=delimiter)
        assert list(read) == [row | {"Password": MASK} for row in rows]


@pytest.mark.parametrize("password", ["tulip-77", "swordfish", "48213977", 'tü"lip\\77'])
@pytest.mark.parametrize("is_watched", [False, True])
def test_a_secret_that_is_recognised_late_leaves_no_clear_copy(password, is_watched):
    def log_in(request):
        if is_watched:  # so the clear records are in the index by now
            assert "Log in with" in stored_runs()[0].summary.prompt
        return [f"Trying {password}.", call("login", password=password)]

    turns = [[f"I will use {password}.", call("add", a=1, b=2)], log_in, f"{password} failed."]
    with run("r") as r:
        Chat(ScriptedModel(turns), [add, login])(f"Log in with {password}, please.")
    r.feedback(text=f"{password} is right!")
    piece = password[-2:] if "\\" in password else password
    assert is_watched or json.dumps(password, ensure_ascii=False)[1:-1].encode() not in on_disk()
    with Store() as store:
        found = store.run("r")
        assert not store.runs(RunFilter(search=piece)).runs
        texts = repr(found.to_dict()), chat_text(found, store.step)
    assert not any(word in text for text in texts for word in ("lip", "swordfish", "48213977"))
    assert found.summary.prompt == f"Log in with {MASK}, please."
    assert [item.said.text for item in Story(found, 0).items if item.kind == "message"] == [
        found.summary.prompt
    ]
    assert (len(found.steps), len(found.tool_calls)) == (3, 2)


@pytest.mark.parametrize("has_own_runs", [False, True])
def test_earlier_turns_are_corrected_too(has_own_runs):
    chat = Chat(ScriptedModel(["Noted.", call("login", password="tulip-77"), "No."]), [login], record=True)
    for message in "Remember tulip-77.", "Now log in.":
        if has_own_runs:
            with run():
                chat(message)
        else:
            chat(message)
    assert b"tulip" not in on_disk()
    assert stored_runs()[0].summary.prompt == f"Remember {MASK}."


def test_a_password_that_is_a_common_word_leaves_the_conversation_whole():
    Chat(ScriptedModel([call("login", password="user"), "No."]), [login], record=True)("Try user, superuser.")
    (found,) = stored_runs()
    assert found.steps[0]["history"]["messages"] == [{"role": "user", "content": f"Try {MASK}, superuser."}]


def test_a_call_that_names_its_run_by_id_shares_its_secrets():
    r = run().prompt("Use tulip-77")
    tool_call(r.run_id, tool_name="login").args({"password": "tulip-77"}).end()
    assert stored(r.run_id).summary.prompt == f"Use {MASK}"
    r.end()


def test_a_long_prompt_is_shown_once_while_its_run_goes_on():
    def look():
        return [item.kind for item in Story(stored_runs()[0], 0).items].count("message")

    chat = Chat(ScriptedModel([call("look"), "done"]), [look], record=True)
    chat("Go on. " * 1000)
    assert chat.hist[2]["content"] == "1"


def after_shipping(turn):
    def play(request):
        assert flush(60)
        return turn

    return play


def test_a_plain_endpoint_gets_each_record_once_and_masked():
    turns = [after_shipping(call("login", password="tulip-77")), after_shipping("tulip-77 failed.")]
    with Endpoint() as endpoint:
        with run(tcc_url=endpoint.url):
            Chat(ScriptedModel(turns), [login])("Log in with tulip-77.")
        assert flush(60)
    assert "tulip" not in str([body for _, _, body, _ in endpoint.requests])
    assert sorted(record["type"] for record in endpoint.records) == ["run", "step", "step", "tool_call"]


def test_our_server_replaces_what_was_shipped_and_masks_across_a_batch(tmp_path):
    turns = [call("add", a=1, b=2), after_shipping(call("login", password="tulip-77")), "It failed."]
    with Observatory(tmp_path) as server:
        with run("ours", tcc_url=server.url):
            Chat(ScriptedModel(turns), [add, login])("Log in with tulip-77.")
        assert flush(60)
        asked = call_record("theirs", args='{"password": "tulip-77"}')
        assert server.post("/v1/custom", batch(run_record("theirs", "Use tulip-77"), asked)).status == 200
        assert not server.store.runs(RunFilter(search="tulip")).runs
        assert "tulip" not in repr([server.store.run(run_id) for run_id in ("ours", "theirs")])
        assert len(server.store.run("ours").steps) == 3


def test_a_late_secret_is_erased_once_a_reader_no_longer_holds_the_old_bytes():
    def log_in(request):
        reader.execute("BEGIN")
        assert reader.execute("SELECT count(*) FROM entries").fetchone()[0]
        return call("login", password="tulip-77")

    def finish(request):
        assert b"tulip-77" in on_disk()
        reader.execute("COMMIT")
        return "Done."

    tool_call("earlier", tool_name="add").end()
    with closing(
        sqlite3.connect(Path(os.environ["BYREF_HOME"], "inbox.db"), check_same_thread=False)
    ) as reader:
        Chat(ScriptedModel([log_in, finish]), [login], record=True)("Log in with tulip-77.")
        eventually(lambda: b"tulip-77" not in on_disk())
