import datetime
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest

from byref.tools.rendering import show
from byref.values.jsonform import to_json
from byref.values.sizes import estimate, text_size


@dataclass
class Point:
    x: float
    day: datetime.date


def rows(count):
    return [{"id": 1000 + n, "name": f"customer {n}", "scores": [n / 7, None]} for n in range(count)]


@pytest.mark.parametrize(
    "value", [7, None, [], {}, rows(30), {"a": (True, {2})}, Point(0.5, datetime.date.min)]
)
def test_text_size_is_the_length_of_the_json(value):
    assert text_size(value, 10**6) == len(to_json(value))


def test_counting_stops_past_the_limit():
    assert 100 < text_size({"numbers": range(10**15)}, 100) < 130


def test_a_cycle_is_past_any_limit_and_has_an_estimate():
    loop = []
    loop += [loop, loop]
    assert text_size(loop, 10**12) > 10**12
    assert estimate(loop)[0] < 1000


def test_estimates_are_close_for_rows():
    tracemalloc.start()
    value = {"rows": rows(20_000)}
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    memory, text = estimate(value)
    assert memory == pytest.approx(held, rel=0.3)
    assert text == pytest.approx(len(to_json(value)), rel=0.1)


def test_one_heavy_part_is_found_and_a_shared_one_counts_once():
    class Holder:
        def __init__(self):
            self.data = bytes(10**6)

    assert estimate({**dict.fromkeys(range(200)), "last": Holder()})[0] > 10**6
    assert estimate(["x" * 10**6] * 1000)[0] < 2 * 10**6


def test_tables_report_their_buffers():
    array = np.ones((100_000, 10))
    for value in (array, pd.DataFrame(array), pl.DataFrame(array), pd.Series(array.ravel())):
        memory, text = estimate(value)
        assert memory == pytest.approx(array.nbytes, rel=0.05)
        assert text == pytest.approx(5 * array.size, rel=0.15)
    texts = pd.DataFrame({"text": [f"{n:01000}" for n in range(5000)]})
    assert estimate(texts)[0] == pytest.approx(5 * 10**6, rel=0.2)


def test_an_iterator_is_not_consumed():
    numbers = iter([1])
    text_size([numbers], 100)
    estimate([numbers])
    assert list(numbers) == [1]


@pytest.mark.parametrize(
    "view",
    [
        lambda array: array[:3],
        lambda array: {"corner": array[:2, :2].T},
        lambda array: list(array[:, :2]),
        lambda array: [{"row": row} for row in array],
        lambda array: np.lib.stride_tricks.sliding_window_view(array[0], 2),
        lambda array: memoryview(array.tobytes())[:5],
        lambda array: pd.DataFrame(array, copy=False).iloc[:3],
        lambda array: pd.Series(["x" * 8000] * 1000).iloc[:3],
    ],
)
def test_a_view_counts_what_it_keeps_alive_once(view):
    value = view(np.ones((1000, 1000)))
    assert estimate(value)[0] == pytest.approx(8 * 10**6, rel=0.1)
    assert show(value, 8000).size == estimate(value)[0]


def test_views_of_different_arrays_each_count():
    assert estimate([np.ones(1000)[:1] for _ in range(1000)])[0] == pytest.approx(8 * 10**6, rel=0.1)
