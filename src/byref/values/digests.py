"""A short text that stands for all of a value, so that a test can tell that it changed behind its preview."""

import hashlib
import json
from typing import Any

from byref.values.adapter import slices
from byref.values.jsonform import NoJsonForm, simplify, to_loose_text
from byref.values.parts import BINARY, as_table
from byref.values.previews import preview
from byref.values.remote import is_remote
from byref.values.sizes import estimate

MAX_CHARACTERS = 20_000_000  # A longer value gets no digest, since a chat would have to wait for it.

_ITEMS_AT_ONCE = 1_000  # Other threads get their turn in between.


def _simpler(part: Any) -> Any:
    if isinstance(part, BINARY):
        return f"<bytes with the SHA-256 {hashlib.sha256(part).hexdigest()}>"
    if isinstance(part, set | frozenset):
        return sorted(part, key=canonical_json)
    if (table := as_table(part, 10**9)) is not None:
        return table.records()
    try:
        return simplify(part)
    except NoJsonForm:
        return preview(part)


_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=_simpler).encode


def canonical_json(value: Any) -> str:
    """One text for equal data, in whatever order its keys are. An object counts by its preview."""
    try:
        return _encode(value)
    except TypeError:  # keys such as dates, or keys of several types
        return _encode(json.loads(to_loose_text([value], _simpler))[0])


def digest(value: Any) -> str | None:
    """None if the value is too large, lives in another process, or cannot be written down."""
    try:
        if is_remote(value) or estimate(value)[1] > MAX_CHARACTERS:
            return None
        data = value if as_table(value, 0) is None else _simpler(value)
        pieces = [data]
        if isinstance(data, list | tuple) and data:
            pieces = [data[part] for part in slices(len(data), _ITEMS_AT_ONCE)]
        hashed = hashlib.sha256()
        for piece in pieces:
            hashed.update(canonical_json(piece).encode())
    except Exception:  # A class of the user's can raise anything, and its call has succeeded.
        return None
    return hashed.hexdigest()[:20]
