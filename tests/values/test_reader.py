import json
import re
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest

from byref.errors import CallError
from byref.values.reader import read


def pages(value, **options):
    """Every page without its last line, got as a model would: by following that line."""
    offset = 0
    while True:
        body, _, footer = read(value, offset, **options).rpartition("\n")
        yield body
        if not (following := re.search(r"offset=(\d+)", footer)):
            return
        offset = int(following[1])


def lines(value, **options):
    return [line for page in pages(value, **options) for line in page.splitlines() if line[:8] != "columns:"]


def test_pages_of_text_add_up_to_the_text():
    text = "".join(f"línea {n}\n" for n in range(500))
    assert "".join(pages(text, limit=333)) == text


def test_pages_hold_each_item_and_key_once():
    assert lines([{"n": n} for n in range(300)], limit=200) == [f'[{n}]: {{"n": {n}}}' for n in range(300)]
    assert lines({f"k {n}": n for n in range(300)}, limit=200) == [f'["k {n}"]: {n}' for n in range(300)]


@pytest.mark.parametrize("library", [pd, pl])
def test_tables_page_and_search_by_row(library):
    frame = library.DataFrame({"id": range(3000), "city": ["Oslo", "Rome", "Lima"] * 1000})
    assert read(frame).startswith("columns: .id (")
    assert [line.split()[0] for line in lines(frame)] == [f"[{n}]" for n in range(3000)]
    assert lines(frame, search="rOME") == [f'[{n}] [{n}, "Rome"]' for n in range(1, 3000, 3)]
    assert read({"table": frame}, search="lima").startswith('.table[2]: {"id": 2, "city": "Lima"}')


def test_arrays_and_bytes():
    assert lines(np.arange(6).reshape(3, 2), search="5") == ["[2] [4, 5]"]
    assert read(b"\x00abc", 1).startswith("b'abc'")
    assert read(b"\x00abc", search="BC").startswith("offset 2: ")


def test_a_search_is_plain_text_and_finds_each_match_once():
    text = ("." * 200 + "A+(b") * 50
    found = [int(re.match(r"offset (\d+)", line)[1]) for line in lines(text, search="a+(B", limit=500)]
    assert found == list(range(200, len(text), 204))
    assert read(text, search=".*") == "[No matches.]"


def test_a_search_of_nested_values_gives_paths():
    value = {"rows": [{"full name": f"Ada {n}", "age": n} for n in range(200)]}
    value["self"] = value
    assert lines(value["rows"], search="ada", limit=300) == [
        f'[{n}]: {{"full name": "Ada {n}", "age": {n}}}' for n in range(200)
    ]
    assert read(value, search="Ada 199").startswith('.rows[199]: {"full name": "Ada 199", "age": 199}')
    assert read(value, search="AGE").startswith('.rows[0]: {"full name": "Ada 0"')


def test_a_part_too_large_for_a_page_names_its_path():
    page = read({"rows": range(10**12), "total": 3})
    assert "add .rows to the reference" in page
    assert ".total: 3" in page


def test_a_late_page_of_a_huge_value_costs_little_memory():
    value = [{"text": "x" * 100}] * 10**6
    tracemalloc.start()
    page = read(value, 999_990)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert page.endswith("[Items 999990 to 999999 of 1000000. This is the end.]")
    assert peak < 100_000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"offset": -1}, "0 or more"),
        ({"offset": "2"}, "whole number"),
        ({"offset": 3}, "has 3 items"),
        ({"search": 5}, "must be text"),
        ({"limit": 0}, "1 or more"),
    ],
)
def test_bad_input_says_what_is_allowed(arguments, message):
    with pytest.raises(CallError, match=message):
        read([1, 2, 3], **arguments)


def test_an_iterator_is_refused_and_kept():
    numbers = iter([1])
    with pytest.raises(CallError, match="iterator"):
        read(numbers)
    read([numbers], search="1")
    assert list(numbers) == [1]


@pytest.mark.parametrize("value", ["", [], {}, b"", pd.DataFrame()])
def test_an_empty_value_says_so(value):
    assert read(value) == "[This result is empty.]"


def test_a_time_is_found_as_it_is_shown():
    frame = pd.DataFrame({"at": pd.date_range("2026-01-01", periods=3, freq="h")})
    assert lines(frame, search="01T02") == ['[2] ["2026-01-01T02:00:00"]']


STAFF = [{"id": n, "team": "web" if n % 3 else "ops", "note": 'says "hi"\n'} for n in range(300)]


@pytest.mark.parametrize("search", ['"team": "web"', '"team":"WEB"', "web", 'web", "note'])
def test_a_search_gives_whole_rows_and_their_number(search):
    page = read({"staff": STAFF}, search=search)
    assert page.startswith(f".staff[1]: {json.dumps(STAFF[1])}\n.staff[2]: ")
    assert "\n[200 matches. For more repeat" in page


@pytest.mark.parametrize(
    "value",
    [STAFF, {"a": {"b": [1]}, "c": None}, pd.DataFrame(STAFF), pl.DataFrame(STAFF), np.eye(3)],
    ids=type,
)
def test_any_line_of_a_page_is_found(value):
    for line in lines(value, limit=300)[:3]:
        assert "[No matches.]" not in read(value, search=line.partition(" ")[2]), line


@pytest.mark.parametrize("value", [STAFF, pd.DataFrame(STAFF), {"t": pl.DataFrame(STAFF)}], ids=type)
def test_text_that_json_escapes_is_found_as_it_is(value):
    assert "[300 matches." in read(value, search='says "hi"\n')


def test_a_match_far_inside_a_long_row_is_found():
    page = read([{"id": 1, "body": "x" * 5000 + " needle", "team": "web"}], search="needle")
    assert re.fullmatch(r"\[0\]\.body: …x+ needle\n\[1 match\.\]", page)
