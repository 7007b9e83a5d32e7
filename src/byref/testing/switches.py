"""Switches that hold for the whole process, so that they reach an application's other threads too."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from byref.models.model import Model, overrides

Stand = TypeVar("Stand", bound=Model)


@contextmanager
def use_model(model: Stand) -> Iterator[Stand]:
    """Have `model` answer in place of every other, also of those that were made earlier."""
    before, overrides.model = overrides.model, model
    try:
        yield model
    finally:
        overrides.model = before


@contextmanager
def forbid_requests(forbid: bool = True) -> Iterator[None]:
    """Make any request to a real model raise. With `forbid=False`, a block inside lifts that."""
    before, overrides.forbid = overrides.forbid, forbid
    try:
        yield
    finally:
        overrides.forbid = before
