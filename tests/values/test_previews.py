import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings, strategies as st
from pydantic import BaseModel, Field, SecretStr, field_serializer

from byref.errors import UsageError
from byref.refs.paths import select
from byref.refs.syntax import REFERENCE, parse_path
from byref.values.previews import preview, register_preview

ORDERS = {
    "total": 5000,
    "rows": [
        {"id": n, "full name": f"P{n}", "tags": ["a"], **({"vip": True} if n % 2 else {})}
        for n in range(5000)
    ],
    "next": None,
}


def test_nested_json_is_an_outline_of_paths():
    assert preview(ORDERS).splitlines() == [
        "dict, 3 keys; all items were counted",
        ".total: 5000",
        ".rows: list, 5,000 items",
        ".rows[*]: dict, 3 to 4 keys",
        ".rows[*].id: 0, 1, 2, …",
        '.rows[*]["full name"]: "P0", "P1", "P2", …',
        ".rows[*].tags: list, 1 item",
        '.rows[*].tags[*]: "a" (5,000)',
        ".rows[*].vip: true (2,500); missing in 2,500",
        ".next: null",
    ]


@pytest.mark.parametrize("copies", [1, 10])
def test_a_json_string_shows_the_same_paths(copies):
    text = preview(json.dumps({"rows": ORDERS["rows"][:2000] * copies}))
    assert text.startswith("JSON text (a string, not parsed), ")
    assert "missing in 1\n" not in text + "\n"  # the item in which a long text was cut is not counted
    assert "JSON text (a string, not parsed) holding a dict" in preview({"body": json.dumps({"a": 1})})
    assert '.rows[*]["full name"]' in text
    assert ("counts cover" in text) == (copies > 1)


@pytest.mark.parametrize("line", ["[1] started\n", '{"a": 1}\n', "[INFO] ok\n"])
@pytest.mark.parametrize("lines", [1000, 100_000])
def test_text_that_only_starts_like_json_is_text(line, lines):
    text = preview(line * lines + "FAILED")
    assert text.startswith("text, ")
    assert f"{lines + 1:,} lines" in text
    assert text.endswith("FAILED")


def test_the_top_level_is_not_crowded_out():
    text = preview({"wide": {f"column_{n}": "x" * 90 for n in range(50)}, "cursor": "abc"})
    assert '.cursor: "abc"' in text
    assert text.endswith("more not shown")


def test_keys_that_are_data_leave_room_for_the_shape():
    text = preview({f"u-{n}": {"age": n} for n in range(1000)})
    assert "1,000 keys; the first 3 keys are shown" in text
    assert '["u-0"].age: 0' in text


def test_rows_of_mixed_values_are_shown_by_position():
    assert '[*][1]: "n0", "n1", "n2", …' in preview([(n, f"n{n}") for n in range(100)])


def test_records_show_public_fields_and_no_secret():
    @dataclass
    class Box:
        items: list
        _key: str = "hunter2"

    class Card(BaseModel):
        number: str

        @field_serializer("number")
        def mask(self, number):
            return "****"

    class User(BaseModel):
        name: str
        card: Card
        password: SecretStr = SecretStr("hunter2")
        token: str = Field("hunter2", exclude=True)

    text = preview(Box([User(name="Ada", card=Card(number="hunter2"))]))
    assert '.items[*].name: "Ada"' in text
    assert "hunter2" not in text


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_show_columns_as_paths(library):
    frame = library.DataFrame({"id": range(100_000), "unit price": 1.5})
    text = preview(frame)
    assert "DataFrame, 100,000 rows x 2 columns" in text
    assert '["unit price"] (' in text
    assert "[1] [1, 1.5]" in text
    assert "Series 'id', 100,000 rows" in preview(frame["id"])
    assert ".sales: " in preview({"sales": frame})


def test_a_small_table_is_shown_whole_with_its_index():
    totals = pd.DataFrame({"region": list("abcdefgh"), "n": range(8)}).groupby("region").sum()
    assert '[7] (index "h") [7]' in preview(totals)


def test_a_lazy_frame_is_not_run():
    ran = []
    plan = pl.LazyFrame({"a": [1]}).map_batches(lambda frame: ran.append(1) or frame)
    assert ".a (Int64)" in preview(plan)
    assert not ran


def test_huge_values_are_never_walked():
    class Endless(Mapping):
        def __len__(self):
            return 10**12

        def __iter__(self):
            return map(str, range(10**12))

        def __getitem__(self, key):
            return self

    class Wrapper:
        def __init__(self):
            self.data = "x" * 10**6

        def __repr__(self):
            pytest.fail("a large object was asked for its repr")

    assert "shape (1000000, 1000000)" in preview(np.broadcast_to(1.0, (10**6, 10**6)))
    assert "[*]: 0, 1, 2" in preview(range(10**15))
    assert "<cycle>" in preview(Endless())
    assert preview(Wrapper()) == "Wrapper object"


def test_an_iterator_is_not_consumed():
    numbers = iter([1, 2])
    assert "iterator" in preview(numbers)
    preview({"numbers": [numbers]})
    assert list(numbers) == [1, 2]


def test_other_objects():
    class Broken(dict):
        def __len__(self):
            raise RuntimeError

    connection = sqlite3.connect(":memory:")
    assert preview(connection) == "Connection object"
    connection.close()
    assert preview(Fraction(1, 3)) == "Fraction: Fraction(1, 3)"
    assert preview(b"\x89PNG" * 1000).startswith("bytes, 4,000 bytes: b'\\x89PNG")
    assert preview(Broken()) == "Broken (no preview: RuntimeError)"


def test_a_registered_preview_covers_subclasses_and_nested_values():
    class Graph: ...

    class Tree(Graph): ...

    register_preview(Graph, lambda graph: "a graph of 3 nodes")
    assert preview(Tree()) == "a graph of 3 nodes"
    assert ".g: a graph of 3 nodes" in preview({"g": Tree()})
    with pytest.raises(UsageError, match="takes a class"):
        register_preview(Tree(), str)


leaves = st.none() | st.integers() | st.floats() | st.binary() | st.text(st.characters()) | st.dates()
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(leaves, inner), max_leaves=20)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(values, st.integers(0, 400))
def test_any_value_fits_the_limit(value, limit):
    text = preview(value, limit)
    assert len(text.encode().decode()) <= limit
    assert "no preview" not in text


def test_numbered_columns_are_not_shown_as_rows():
    assert 'columns: ["0"] (float64), ["1"] (float64)' in preview(pd.DataFrame(np.ones((3, 2))))


keys = st.text('a_é .`"\\]0\n', max_size=4) | st.integers(-2, 2)
trees = st.recursive(
    st.integers(),
    lambda inner: (
        st.dictionaries(keys, inner, max_size=4) | st.tuples(inner, inner) | inner.map(lambda v: [v, v])
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(trees)
def test_every_path_that_is_shown_can_be_followed(value):
    for line in preview(value, 100_000).splitlines()[1:]:
        reference = REFERENCE.fullmatch(f"$`r1{line.rpartition(': ')[0]}`")
        select(value, parse_path(reference[2][2:]), "r1")
