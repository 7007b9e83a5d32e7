import collections
import io
import logging
import socket
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import BaseModel, ConfigDict, Field

from byref.values.copies import fingerprint, own_copy, shared_parts, snapshot
from byref.values.sizes import is_large


@dataclass(frozen=True)
class Cart:
    items: list
    _notes: list = field(default_factory=list)


class Pair(NamedTuple):
    left: list


class Order(BaseModel):
    model_config = ConfigDict(extra="allow")
    order_lines: list = Field(alias="orderLines")


class Stack(list):
    pass


class Session(msgspec.Struct):
    seen: list


@pytest.mark.parametrize("copy", [snapshot, own_copy])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda items: items,
        lambda items: {"a": (items,)},
        lambda items: collections.defaultdict(list, a=items),
        lambda items: collections.deque([items], 5),
        Cart,
        lambda items: Cart([], items),
        Pair,
        lambda items: Order.model_construct(order_lines=items),
        lambda items: Order(orderLines=[], other=items),
    ],
)
def test_plain_data_stays_as_it_was(copy, wrap):
    items = ["tea"]
    value = wrap(items)
    before, twin = repr(value), copy(value)
    items.append("yacht")
    assert repr(twin) == before != repr(value)
    assert shared_parts(value) == []


@pytest.mark.parametrize(
    "thing", [object(), Stack([1]), Session([]), pd.DataFrame(), np.ones(1), iter([1])], ids=type
)
def test_any_other_object_is_the_very_object(thing):
    value = {"cart": Cart([thing, thing]), "path": Path("a")}
    assert snapshot(thing) is snapshot(value)["cart"].items[0] is thing
    assert [id(part) for part in shared_parts(value)] == [id(thing)]


def test_an_own_copy_copies_all_that_has_a_json_form():
    shared, lock = [], threading.Lock()
    value = [Stack([[1]]), Session([1]), lock]
    twin = own_copy(value, shared)
    value[0][0].append(2)
    value[1].seen.append(2)
    assert (twin, shared) == ([[[1]], Session([1]), lock], [lock])


def test_cycles_and_great_depth_are_copied():
    ring = {"items": []}
    ring["items"].append(ring)
    twin = snapshot(ring)
    assert twin["items"][0] is twin is not ring

    deep = innermost = []
    for _ in range(5000):
        deep = [deep]
    twin = snapshot(deep)
    innermost.append("later")
    for _ in range(5000):
        (twin,) = twin
    assert twin == []


def test_what_cannot_be_copied_is_shared():
    @dataclass
    class Stubborn:
        def __copy__(self):
            raise RuntimeError

    nested, stubborn = (), Stubborn()
    for _ in range(5000):
        nested = (nested,)
    assert snapshot([nested, stubborn])[1] is stubborn


def test_a_part_that_is_met_many_times_is_not_copied_each_time():
    value = [0]
    for _ in range(80):
        value = [value, value]
    twin = snapshot(value)
    assert twin[0] is twin[1] is not value[0]


class Transfer:
    __slots__ = ("__dict__", "__pin", "unset")

    def __init__(self):
        self.__pin = 1
        self.to = "ann"
        self.history = [{"amounts": {1, 2}}, collections.deque([1]), Order(orderLines=[1])]
        self.file = io.BytesIO(b"a")
        self.raw = bytearray(b"a")
        self.text = "a" * 1_100_000
        self.frame = pd.DataFrame({"n": [1, 2], "s": ["a", "b"], "o": [[1], [2]]})
        self.polars = pl.DataFrame({"n": [1, 2]})
        self.array = np.zeros((200, 200))
        self.lock, self.event, self.log = threading.Lock(), threading.Event(), logging.getLogger("transfer")
        self.rest, self.path, self.me = iter([1, 2]), Path("a/b"), self

    @property
    def costly(self):
        pytest.fail("a property was run")


@pytest.mark.parametrize(
    "change",
    [
        "t.to = 'bob'",
        "t._Transfer__pin = 1.0",
        "t.unset = None",
        "t.history[0]['amounts'].add(3)",
        "t.history[1].append(1)",
        "t.history[2].order_lines.append(1)",
        "t.raw[0] = 0",
        "t.file.write(b'b')",
        "t.text = t.text[:-1] + 'b'",
        "t.frame.loc[1, 'n'] = 3",
        "t.frame.loc[1, 's'] = 'c'",
        "t.frame.o[1].append(1)",
        "t.frame.index = [1, 0]",
        "t.frame.columns = ['s', 'n', 'o']",
        "t.polars[1, 'n'] = 3",
        "t.array[199, 150] = 1",
        "t.lock = threading.Lock()",
        "t.path = Path('a/c')",
    ],
)
def test_a_change_of_data_changes_the_fingerprint(change):
    transfer = Transfer()
    old_lock, before = transfer.lock, fingerprint([transfer])
    exec(change, globals(), {"t": transfer, "old_lock": old_lock})
    assert fingerprint([transfer]) != before


def test_use_that_changes_no_data_leaves_the_fingerprint():
    transfer = Transfer()
    with socket.socket() as transfer.connection:
        before = fingerprint([transfer])
        (
            transfer.frame.describe(),
            transfer.frame.groupby("s").n.sum(),
            transfer.frame.loc[1],
            str(transfer.frame),
        )
        transfer.polars.sort("n"), hash(transfer.path), transfer.log.debug("looked"), transfer.lock.acquire()
        assert fingerprint([transfer]) == before
    assert list(transfer.rest) == [1, 2]


def test_a_broken_part_does_not_hide_a_change_beside_it():
    class Broken(dict):
        def items(self):
            raise RuntimeError

    value = Stack([Broken(), 10**5000, 1])
    before = fingerprint([value])
    value[2] = 2
    assert fingerprint([value]) != before


def test_which_values_are_large():
    cycle = []
    cycle.append(cycle)
    small = [None, "a" * 1000, {"a": [1, Cart([2])]}, object(), iter([1]), Path("a")]
    large = ["a" * 10**6, {"rows": Cart([0] * 10**4)}, [pd.DataFrame()], range(10**30), cycle, Transfer()]
    assert [is_large(value) for value in small + large] == [False] * len(small) + [True] * len(large)
