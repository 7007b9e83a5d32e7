"""What a model is shown of tables, models and JSON text, and what a tool gets when it passes them on."""

import datetime
import json
import sqlite3
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pydantic
import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from byref import tool
from byref.testing import call
from byref.tools.rendering import show
from byref.values.parts import as_table
from byref.values.previews import preview
from support.chats import echo, play, ref, shown


def passed(value, path, annotation=Any):
    """What a parameter of this type gets for the path, or what the model is told."""

    def take(given):
        return given

    take.__annotations__["given"] = annotation
    chat = play([take], call("take", given=ref(f"v{path}")), values={"v": value})
    return chat.results["r1"] if "r1" in chat.results else shown(chat)[0]


@pydantic.dataclasses.dataclass
class Address:
    post_code: str = Field("", alias="postCode")


class Customer(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, serialize_by_alias=True)
    full_name: str = ""
    key: int = Field(0, validation_alias=AliasChoices("_id", "id"), serialization_alias="KEY")
    addresses: dict[int, list[Address]] = {}


ANN = Customer(fullName="Ann", _id=7, addresses={1: [Address(postCode="0150")]})


def test_a_model_is_shown_as_the_schema_spells_it_and_can_be_copied():
    def save(customer: Customer):
        return customer

    written = json.loads(show(ANN, 8000).content)
    assert written == {"fullName": "Ann", "_id": 7, "addresses": {"1": [{"postCode": "0150"}]}}
    assert list(written) == list(tool(save).parameters["$defs"]["Customer"]["properties"])
    assert play([save], call("save", customer=written)).results["r1"] == ANN
    assert ".addresses[1][*].postCode" in preview(ANN)


@pytest.mark.parametrize(
    ("path", "part"),
    [(".fullName", "Ann"), (".full_name", "Ann"), ("._id", 7), (".addresses[1][0].post_code", "0150")],
)
def test_a_path_takes_the_alias_and_the_name(path, part):
    assert passed(ANN, path) == part


def test_the_paths_that_were_shown_work_after_a_restore():
    state = play([tool(lambda: ANN, name="get")], call("get")).state()
    assert play([echo], call("echo", value=ref("r1.fullName")), state=state).results["r2"] == "Ann"


class Broken:
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


@pytest.mark.parametrize(
    ("odd", "text"),
    [
        (pd.Timedelta(hours=1), '"PT3600S"'),
        (np.timedelta64(90, "m"), '"PT5400S"'),
        (np.datetime64("2027-01-02"), '"2027-01-02"'),
        (pd.NaT, "null"),
        (pd.NA, "null"),
        (pd.Period("2027-01"), '"2027-01"'),
        (np.longdouble(1.5), "1.5"),
        (np.complex64(1j), "1j"),
        (Broken(), "Broken"),
    ],
    ids=lambda odd: type(odd).__name__,
)
@pytest.mark.parametrize("limit", [None, 50, 8000])
def test_one_odd_value_never_costs_the_rest(odd, text, limit):
    rows = [{"took": odd, "job": "backup"}] * 5
    for value in (rows, pd.DataFrame(rows, dtype=object)):
        content = show(value, limit).content
        assert text in content
        assert "backup" in content


SALES = pd.DataFrame({"region": ["north", "south", "north"], "year": [1, 1, 2], "amount": [1, 2, 4]})
TOTALS = SALES.groupby("region")[["amount"]].sum()
ROWS = [{"region": "north", "amount": 5}, {"region": "south", "amount": 2}]


@pytest.mark.parametrize(
    ("value", "path", "annotation", "part"),
    [
        (TOTALS, "[*]", Any, ROWS),
        (TOTALS, "[1]", dict, ROWS[1]),
        (TOTALS, "[1].region", str, "south"),
        (TOTALS, ".region", list[str], ["north", "south"]),
        (TOTALS, ".amount[*]", Any, [5, 2]),
        (TOTALS, ".amount.south", int, 2),
        (TOTALS.amount, "[*]", Any, ROWS),
        (TOTALS.amount, "", list[dict], ROWS),
        (TOTALS.amount, "[*]", list[int], [5, 2]),
        (TOTALS.amount, "", dict[str, int], {"north": 5, "south": 2}),
        (SALES.groupby(["region", "year"]).sum(), "[*].year", Any, [1, 2, 1]),
        (SALES.set_index("year", drop=False), "[0]", dict, {"region": "north", "year": 1, "amount": 1}),
        (SALES[["amount"]].describe()[:1], "[*]", Any, [{"index": "count", "amount": 3}]),
        (SALES[SALES.amount != 2][["amount"]], "[*]", Any, [{"amount": 1}, {"amount": 4}]),
    ],
)
def test_a_meaningful_index_is_part_of_the_rows(value, path, annotation, part):
    assert passed(value, path, annotation) == part


def test_a_preview_names_the_index():
    assert "indexed by .region" in preview(TOTALS)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("cell", ["a", 1.5, datetime.datetime(2027, 1, 2), datetime.timedelta(1), Decimal(1)])
def test_a_missing_cell_is_none(library, cell):
    frame, optional = library.DataFrame({"x": [cell, None], "n": [1, 2]}), type(cell) | None
    assert passed(frame, ".x[1]", optional) is passed(frame, "[1].x", optional) is None
    assert passed(frame, ".x", list[optional]) == passed(frame, "[*].x") == [cell, None]
    assert repr(as_table(frame).records()) == repr([{"x": cell, "n": 1}, {"x": None, "n": 2}])
    assert "[1] [null, 2]" in preview(frame)


@pytest.mark.parametrize("path", ["[*]", "[0]", ".id", "[*].id"])
def test_two_columns_of_one_name_fail_by_that_name(path):
    frame = pd.DataFrame([[1, 2, 3]], columns=["id", "id", "other"])
    assert "more than one column named 'id'" in passed(frame, path)
    assert passed(frame, ".other", list[int]) == [3]


def test_a_database_row_loses_no_column():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    row, twice = (connection.execute(f"select 1 as id, 2 as {name}").fetchone() for name in ("n", "id"))
    connection.close()
    assert (passed(row, ".n"), passed(row, "[1]"), passed(twice, "[1]")) == (2, 2, 2)
    assert "two columns named 'id'" in passed(twice, "", str)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_table_that_fits_the_limit_is_shown_whole(library):
    frame = library.DataFrame({name: [f"{name}{n} " + "x" * 300 for n in range(12)] for name in "abcd"})
    whole = show(frame, 100_000)
    assert all(cell in whole.content for row in as_table(frame).records() for cell in row.values())
    assert whole.hidden == 0
    assert show(frame, len(whole.content)).content == whole.content
    assert "more rows" in show(frame, len(whole.content) - 1).content
    assert "d11 " + "x" * 300 in show({"note": "ok", "table": frame}, 100_000).content


def test_with_references_off_a_long_container_is_cut():
    content = show([{"n": n} for n in range(100_000)], None).content
    assert content.startswith('[{"n": 0}, {"n": 1}, ')
    assert "[Cut: only the first 400,000 of about 1," in content


class Line(BaseModel):
    amount: Decimal
    rate: float


EXACT = "12345678901234567.89"
INVOICE = f'{{"lines": [{{"amount": {EXACT}, "rate": 0.50}}]}}'


@pytest.mark.parametrize(
    ("path", "annotation", "part"),
    [
        (".lines[0].amount", Decimal, Decimal(EXACT)),
        (".lines[0].rate", Decimal | None, Decimal("0.5")),
        (".lines[*].amount", list[Decimal], [Decimal(EXACT)]),
        (".lines", list[Line], [Line(amount=Decimal(EXACT), rate=0.5)]),
        (".lines[0].amount", Any, float(EXACT)),
        (".lines[0].amount", str, EXACT),
        (".lines[0].rate", float | str, 0.5),
        (".lines[0]", dict, {"amount": float(EXACT), "rate": 0.5}),
    ],
)
def test_a_number_in_json_text_reaches_a_decimal_exactly(path, annotation, part):
    assert repr(passed(INVOICE, path, annotation)) == repr(part)


def test_json_text_is_parsed_once_and_no_tool_can_change_it(monkeypatch):
    text, parses, loads = json.dumps({"rows": [[n] for n in range(5000)]}), [], json.loads
    monkeypatch.setattr(
        json, "loads", lambda given, **how: parses.append(given is text) or loads(given, **how)
    )

    def spoil(rows):
        return [row.pop() for row in rows]

    many = call("spoil", rows=[ref(f"v.rows[{n}]") for n in range(100)])
    chat = play([spoil], [many, many], values={"v": text})
    assert chat.results["r1"] == chat.results["r2"] == list(range(100))
    assert parses.count(True) == 1


def told(value, *later_calls, **options):
    """What the model is told when a tool returns the value, and of the calls after that."""
    return shown(play([tool(lambda: value, name="get")], call("get"), *later_calls, **options))


def test_a_chat_shows_a_table_with_durations_whole_if_it_fits():
    frame = pd.DataFrame({"job": [f"job {n} " + "x" * 200 for n in range(12)], "took": pd.Timedelta(hours=1)})
    assert told(frame, inline_limit=100_000)[0].count('"PT3600S"') == 12
    assert "PT3600S" in told(frame.to_dict("records"), inline_limit=100)[0]


@pytest.mark.parametrize("make", [list, pd.DataFrame, lambda rows: {"staff": pl.DataFrame(rows)}])
def test_read_result_gives_the_matching_rows_and_their_number(make):
    staff = make([{"id": 1000 + n, "team": "ops" if n % 100 else "web"} for n in range(900)])
    for search in ("web", '"team": "web"'):
        found = told(staff, call("read_result", reference="r1", search=search))[1]
        assert "1800" in found
        assert found.endswith("[9 matches.]")


def test_the_bound_on_memory_counts_the_array_behind_a_view():
    corner = tool(lambda: np.ones((1000, 1000))[:2, :2], name="corner")
    assert list(play([corner], *[call("corner")] * 5, max_result_bytes=20_000_000).results) == ["r4", "r5"]


def test_a_table_and_odd_text_come_back_from_a_state():
    frame, text = pd.DataFrame({1: [3.2e-12], 2: ["a"]}), "a\0b\ud83d"
    state = play([tool(lambda: [frame, text], name="get")], call("get")).state()
    restored = play([], state=json.dumps(state)).results["r1"]
    assert (restored[0].equals(frame), restored[1]) == (True, text)
