"""What a model learns of a long result's fields without reading it."""

import json
import math
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

from byref import tool
from byref.testing import call
from support.chats import play, shown


def lines(value):
    return shown(play([tool(lambda: value, name="get")], call("get"), inline_limit=50))[0].splitlines()


def about(value, name):
    """What the line for one field says."""
    (line,) = (line for line in lines(value) if line.partition(": ")[0].endswith(name))
    return line.partition(": ")[2]


def tickets(count):
    return [
        {
            "id": n,
            "assignee": None if n < 97 else f"user {n}",
            "status": "lost" if n == 377 else "open",
            "urgent": n % 2 == 1,
        }
        for n in range(count)
    ]


Ticket = make_dataclass("Ticket", list(tickets(1)[0]))
LAYOUTS = {
    "dicts": list,
    "nested": lambda rows: {"page": {"rows": rows}},
    "records": lambda rows: [Ticket(**row) for row in rows],
    "JSON text": json.dumps,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_nulls_and_the_rare_value_are_counted(layout):
    value = LAYOUTS[layout](tickets(500))
    assert about(value, ".assignee").endswith("null in 97")
    assert about(value, ".status") == '"open" (499), "lost" (1)'
    assert about(value, ".urgent") == "false (250), true (250)"
    text = "\n".join(lines(value))
    assert ("Counts in all rows:" if layout in ("pandas", "polars") else "all items were counted") in text


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sample_is_called_one_and_claims_no_complete_set(layout):
    value = LAYOUTS[layout](tickets(20_000))
    text = "\n".join(lines(value))
    assert ("cover only the first" if layout == "JSON text" else "a sample of 1,000") in text
    assert " all " not in text
    assert about(value, ".status").endswith(", …")
    assert about(value, ".urgent").endswith(
        ")"
    )  # both are seen, though they alternate, and there is no third
    assert lines(value) == lines(value)


def test_a_missing_key_a_null_and_nan_are_told_apart():
    rows = [{"n": 1.5}] * 20 + [{"n": None}] * 2 + [{"n": math.nan}] * 3 + [{}] * 4 + [{"late": None}]
    assert about(rows, ".n") == "1.5 (20); null in 2; NaN in 3; missing in 5"
    assert about(rows, ".late") == "null in 1; missing in 29"


def test_a_value_of_another_type_is_not_hidden():
    assert about([*range(300), "n/a"], "[*]") == '0, 1, 2, "n/a", …'
    assert about([1, True] * 20, "[*]") == "1 (20), true (20)"
    assert about([None, "gone", *[{"a": 1}] * 20], "[*]") == "dict, 1 key; str in 1; null in 1"


@pytest.mark.parametrize("make", [pd.Series, pl.Series, np.array])
def test_a_single_column_is_counted(make):
    assert about(make(["a"] * 99 + ["b"]), "values") == '"a" (99), "b" (1)'


def test_a_table_without_nulls_says_so():
    assert lines(pd.DataFrame({"n": range(100)}))[-1] == "Counts in all rows: no nulls"


LOCKED = "ValueError: this ticket cannot be closed, " + "since it is locked " * 10 + "until Monday"


@pytest.mark.parametrize("make", [list, pd.DataFrame])
def test_an_error_among_many_rows_is_shown_whole(make):
    rows = [{"id": n, "error": LOCKED if n == 250 else None} for n in range(500)]
    assert about(make(rows), ".error") == f'"{LOCKED}"; null in 499'


def test_a_long_error_keeps_its_last_line_and_is_not_crowded_out():
    traceback = "Traceback (most recent call last):\n" + "  File x.py, line 3\n" * 200 + "KeyError: 'sku'\n"
    text = about({f"column_{n}": "x" * 90 for n in range(50)} | {"stderr": traceback}, ".stderr")
    assert '"Traceback (most recent call last):' in text
    assert text.endswith("…\\nKeyError: 'sku'\"")


def test_counting_reads_a_bounded_part_of_a_huge_value():
    class Row(dict):
        reads = 0

        def __getitem__(self, key):
            Row.reads += 1
            return super().__getitem__(key)

    row = Row({f"k{n}": n for n in range(50)})
    lines({f"part{n}": [row] * 9000 for n in range(20)})
    assert 0 < Row.reads < 200_000
