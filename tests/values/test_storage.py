import collections
import datetime
import enum
import json
import math
import pickle
import subprocess
import sys
import uuid
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings, strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

from byref import register_type
from byref.values.storage import NotStorable, blob_names, comparable_text, restore, store
from support.postgres import shared_postgres


def back(value, blobs=None):
    return restore(json.loads(json.dumps(store(value, blobs), allow_nan=False)), blobs)


def rows(count):
    return [{"z": n, "name": f"row {n}", "price": n / 4, "tags": [None, True]} for n in range(count)]


ODD = [
    *("a\0b", "\ud83d", "\ud83d\ude00", "é\n\u2028", ""),
    *(1e22, 1.0, -0.0, 0.1, 3.2e-12, 5e-324, math.inf, math.nan, 2**53 + 1, -(2**64), 10**400, True, None),
    {"zebra": 1, "a": 2.0, "\0": 3},
    {"$byref": "json", "text": ["1"]},
    {"\udc00": [{1: (2, {3})}]},
    [Decimal("0.10"), uuid.UUID(int=5), datetime.date.min, b"\0", bytearray(b"a"), frozenset({1})],
]


def test_forms_come_back_exactly_through_jsonb():
    import psycopg
    from psycopg.types.json import Jsonb

    values = [*ODD, ODD, *([value] * 1001 for value in ODD), rows(3000)]
    with psycopg.connect(shared_postgres().new_database()) as database:
        (forms,) = database.execute("SELECT %s", [Jsonb([store(value) for value in values])]).fetchone()
    for value, form in zip(values, forms, strict=True):
        assert repr(restore(form)) == repr(value)


def test_a_number_too_long_to_print_is_stored():
    assert back([10**5000] * 1001) == [10**5000] * 1001


@pytest.mark.parametrize("value", ["text é", "long " * 5000, 5, 2.5, True, None])
def test_scalars_are_their_own_form(value):
    assert store(value) is value


LEAVES = st.none() | st.integers() | st.floats() | st.binary() | st.text(st.characters()) | st.just("$byref")
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(LEAVES, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(VALUES, st.sampled_from([1, 1001]), st.booleans())
def test_any_plain_value_comes_back(value, copies, with_blobs):
    assert repr(back([value] * copies, {} if with_blobs else None)) == repr([value] * copies)


@pytest.mark.parametrize(
    "make",
    [
        lambda: rows(30_000),
        lambda: {"groups": [rows(900) for _ in range(30)]},
        lambda: {f"key {n}": (n, n) for n in range(5000)},
        lambda: dict.fromkeys(range(900), tuple(range(200))),
        lambda: ["é\0" * 1_000_000, bytes(range(256)) * 10_000],
    ],
)
def test_a_large_form_is_a_few_strings(make):
    value, blobs = make(), {}
    assert len(store(value)["text"]) < 5
    assert len(json.dumps(store(value, blobs))) < 500
    assert back(value) == back(value, blobs) == value


class CountedBlobs(dict):
    writes = 0

    def __setitem__(self, name, data):
        self.writes += 1
        super().__setitem__(name, data)


@pytest.mark.parametrize(
    "value",
    [
        *("text " * 20_000, "text " * 2_000, bytes(100_000), rows(2000), np.arange(10**6)),
        *(library.DataFrame({"n": range(700_000), "s": "a"}) for library in (pd, pl)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_large_value_goes_to_the_blobs_once(value):
    blobs = CountedBlobs()
    form = store(value, blobs)
    assert store(value, blobs) == form
    assert (blobs.writes, blob_names(form)) == (1, set(blobs))
    assert len(restore(form, blobs)) == len(value)


def test_a_table_inside_two_values_is_one_blob():
    blobs, array = {}, np.arange(100_000)
    assert blob_names(store({"a": array}, blobs)) == blob_names(store([1, array], blobs)) == set(blobs)


def test_a_missing_or_damaged_blob_is_named():
    blobs = {}
    form = store(rows(2000), blobs)
    (name,) = blobs
    for given_blobs, cause in [(None, "blobs="), ({}, f"{name} is missing"), ({name: b"[]"}, "is damaged")]:
        with pytest.raises(NotStorable, match=cause):
            restore(form, given_blobs)
    with pytest.raises(NotStorable, match="name of its blob"):
        restore(form | {"blob": "../state.json"}, blobs)


@pytest.mark.parametrize("error", [OSError("disk full"), ValueError("closed")])
def test_an_error_of_the_blobs_is_not_taken_for_an_unstorable_value(error):
    class Broken(dict):
        def __setitem__(self, name, data):
            raise error

        def __getitem__(self, name):
            raise error

    for attempt in (lambda: store(rows(2000), Broken()), lambda: restore(store(rows(2000), {}), Broken())):
        with pytest.raises(type(error)) as caught:
            attempt()
        assert caught.value is error


def test_a_value_that_is_refused_leaves_no_blob():
    blobs, cycle = {}, []
    cycle.append(cycle)
    for odd, cause in [(object(), "register_type"), (cycle, "contains itself")]:
        with pytest.raises(NotStorable, match=cause):
            store([bytes(100_000), odd], blobs)
    assert not blobs


@pytest.mark.parametrize("make", [np.array, pd.Series, pd.DataFrame, pl.DataFrame])
def test_without_blobs_a_table_may_take_5_mb(make):
    assert len(back(make(np.ones(620_000)))) == 620_000
    with pytest.raises(NotStorable, match=r"5 MB.*blobs="):
        store({"table": make(np.ones(630_000))})


SALES = pd.DataFrame({"region": ["n", "s", "n"], "year": [1, 2, 2], "amount": [3.2e-12, np.nan, -0.0]})
DAYS = pd.date_range("2027-03-27", periods=3, tz="Europe/Oslo", name="day")
COLUMNS = {
    "big": [2**62 + 1, 0, -1],
    "small": np.array([1, 2, 3], "uint8"),
    "half": np.array([0.1, np.inf, np.nan], "float16"),
    "complex": [1j, 0, 2],
    "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
    "flag": pd.array([True, None, False], "boolean"),
    "text": ["a\0", None, "é"],
    "python text": pd.array(["\ud83d", None, ""], "string[python]"),
    "python str": pd.array(["a", None, ""], pd.StringDtype("python", np.nan)),
    "arrow text": pd.array(["a", None, ""], pd.ArrowDtype(pa.string())),
    "arrow list": pd.array([[1], None, []], pd.ArrowDtype(pa.list_(pa.int64()))),
    "objects": pd.Series([[1, 2], {"a": Decimal("1.10")}, None], dtype=object),
    "mixed": pd.Series(["1", 1, pd.NA], dtype=object),
    "object text": pd.Series(["a", "b", np.nan], dtype=object),
    "category": pd.Categorical(["b", None, "b"], ["z", "b"], ordered=True),
    "bins": pd.cut([1, 5, 9], [0, 4, 10]),
    "zoned": DAYS,
    "nanoseconds": pd.to_datetime(["2027-01-01 00:00:00.000000001", None, None]),
    "span": pd.to_timedelta([1, None, 3]),
    "month": pd.period_range("2027-01", periods=3, freq="M"),
}
FRAMES = {
    "every type": pd.DataFrame(COLUMNS),
    "numbered columns": pd.DataFrame([[1, 2.5], [3, 4.5]]),
    "mixed labels": pd.DataFrame([[1, 2, 3]], columns=[1, "1", ("a", 2)], index=[("x", 1)]),
    "one name twice": pd.DataFrame([[1, "a"]], columns=["a", "a"]),
    "grouped": SALES.groupby(["region", "year"]).agg(["sum", "max"]),
    "pivoted": SALES.pivot_table(index="region", columns="year", values="amount"),
    "binned": SALES.groupby(pd.cut(SALES.year, 2), observed=False)[["amount"]].sum(),
    "by day": SALES.set_index(DAYS),
    "by month": SALES.set_index(COLUMNS["month"]),
    "filtered": SALES[SALES.year > 1][::-1],
    "no rows": pd.DataFrame(COLUMNS)[:0],
    "no columns": SALES[[]],
    "nothing": pd.DataFrame(),
    "wide": pd.DataFrame(np.eye(120)),
}


@pytest.mark.parametrize("name", FRAMES)
def test_a_pandas_frame_comes_back_exactly(name):
    restored = back(FRAMES[name])
    pd.testing.assert_frame_equal(
        restored, FRAMES[name], check_exact=True, check_index_type=True, check_column_type=True
    )
    assert comparable_text(store(restored)) == comparable_text(store(FRAMES[name]))


@pytest.mark.parametrize("name", COLUMNS)
def test_a_pandas_series_comes_back_exactly_and_can_be_changed(name):
    series = pd.Series(COLUMNS[name], name=(name, 1)).set_axis(DAYS)
    series.attrs["unit"] = "kg"
    restored = back(series)
    pd.testing.assert_series_equal(restored, series, check_exact=True)
    assert restored.attrs == {"unit": "kg"}
    restored.iloc[1:2] = restored.array[:1]


def test_a_polars_table_comes_back_exactly():
    frame = pl.DataFrame(
        {
            "n": [3.2e-12, None, math.nan],
            "kind": pl.Series(["a", None, "a"], dtype=pl.Categorical),
            "size": pl.Series(["s", "l", "s"], dtype=pl.Enum(["s", "l"])),
            "at": pl.Series([1, 2, None]).cast(pl.Datetime("ns", "Europe/Oslo")),
            "nested": [{"a": [Decimal("1.10")]}, None, {"a": []}],
        }
    )
    assert_frame_equal(back(frame), frame, check_exact=True)
    assert_series_equal(back(frame["at"]), frame["at"])


@pytest.mark.parametrize(
    "value",
    [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(3.2e-12),
        np.array([(1, "a")], [("n", "i4"), ("s", "U2")]),
        np.array([[{"a": 1}, None]], dtype=object),
        np.array(["2027-01-01", "NaT"], "datetime64[ns]"),
        *(np.datetime64("2027-01", "M"), np.timedelta64(1, "ns"), np.complex64(1j)),
        *(pd.NA, pd.NaT, pd.Timedelta(1), pd.Timestamp("2027-01-01 00:00:00.000000001", tz="UTC")),
    ],
    ids=repr,
)
def test_arrays_and_library_scalars_come_back_exactly(value):
    assert repr(back(value)) == repr(value)


@dataclass
class Point:
    x: int


class Size(enum.Enum):
    SMALL = "s"


class Sheet(pd.DataFrame):
    pass


@pytest.mark.parametrize(
    "value",
    [
        pd.DataFrame({"a": [Point(1)]}),
        pd.Series([Size.SMALL]),
        pd.Series(pd.arrays.SparseArray([0, 1])),
        pd.Series(1, pd.bdate_range("2027-01-01", periods=3, freq="C", holidays=["2027-01-04"])),
        Sheet({"a": [1]}),
        pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}),
        pl.LazyFrame({"a": [1]}),
        np.ma.array([1, 2], mask=[True, False]),
        np.array([object()]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_table_that_would_change_is_refused(value):
    with pytest.raises(NotStorable):
        store(value)


def test_a_pickle_in_a_stored_array_is_not_loaded():
    import base64
    import io

    file = io.BytesIO()
    np.save(file, np.array([collections.Counter()]), allow_pickle=True)
    assert pickle.PROTO in file.getvalue()
    data = {"$byref": "bytes", "value": base64.b64encode(file.getvalue()).decode()}
    with pytest.raises(NotStorable, match="allow_pickle"):
        restore({"$byref": "numpy.ndarray", "value": data})


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout


def test_without_pyarrow_the_usual_frame_is_stored_and_another_names_the_extra():
    assert "byref[arrow]" in run("""
import sys
sys.modules["pyarrow"] = None
import pandas as pd
from byref.values.storage import NotStorable, restore, store
frame = pd.DataFrame({"n": [1.5], "s": ["a"]})
assert restore(store(frame)).equals(frame)
try:
    store(frame.astype({"n": "Float64"}))
except NotStorable as error:
    print(error)
""")


def test_plain_data_loads_no_library():
    loaded = run("""
import sys
from byref.tools.rendering import show
from byref.values import copies, sizes, storage
value = [{"a": (1, {2})}, object()]
show(value, 10), copies.snapshot(value), copies.fingerprint(value), sizes.is_large(value)
storage.restore(storage.store(value[0]))
print(*sys.modules)
""").split()
    assert not {"numpy", "pandas", "polars", "pyarrow", "pydantic", "ray"} & set(loaded)


def test_a_registered_form_wins_over_the_built_in_one():
    class Report(pd.DataFrame):
        pass

    register_type(Report, dump=len, load=lambda count: f"{count} rows")
    assert back(Report({"a": [1, 2]})) == "2 rows"


def test_a_form_of_the_release_loads_and_compares_equal_to_todays():
    value = {"b": [1.0, Decimal("1.50"), "\0"], "a": {1: b"x"}, "n": 2**70}
    released = {
        "a": {"$byref": "dict", "value": [[1, {"$byref": "bytes", "value": "eA=="}]]},
        "b": [
            1.0,
            {"$byref": "decimal", "value": "1.50"},
            {"$byref": "text", "value": {"$byref": "bytes", "value": "AA=="}},
        ],
        "n": 2**70,
    }
    assert restore(released) == value
    assert comparable_text(released) == comparable_text(store(value))
    assert '"value": "1.50"' in comparable_text(released)


@pytest.mark.parametrize("library", [pd, pl])
def test_tables_are_compared_by_their_content(library):
    def text(frame):
        return comparable_text(store(frame)).splitlines()

    frame = library.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Rome", "Lima"]})
    changed = library.DataFrame({"id": [1, 2, 3], "city": ["Oslo", "Bern", "Lima"]})
    assert text(library.concat([frame[:1], frame[1:]])) == text(frame)
    assert [line.strip() for line in text(changed) if line not in text(frame)] == ['"city": "Bern",']
