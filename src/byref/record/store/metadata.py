"""A run's metadata as the pairs of key and text that it can be found by. No I/O."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

MAX_PAIRS = 100  # of one run
MAX_NESTED = 20  # under one key, so that a long list does not crowd out the other keys


def pairs(metadata: dict[str, Any] | None) -> list[tuple[str, str]]:
    """Nested keys are joined by dots, and each item of a list is a value of the list's key."""
    every = (
        pair for key, value in (metadata or {}).items() for pair in islice(_pairs(key, value), MAX_NESTED)
    )
    return list(islice(every, MAX_PAIRS))


def _pairs(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif value and isinstance(value, dict):
        for name, inner in value.items():
            yield from _pairs(f"{key}.{name}", inner)
    elif value and isinstance(value, list):
        for item in value:
            yield from _pairs(key, item)
    else:
        yield key, msgspec.json.encode(value).decode()
