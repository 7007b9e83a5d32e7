"""The pages' URLs. Ids can be any text, so they go into the query, never into the path."""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any
from urllib.parse import urlencode

ValueAddress = tuple[str | int, ...]
"""Where a value is stored: the run's id, the record's type and id, then keys and indexes."""


def url(path: str, query: Mapping[str, Any] | None = None, /, **changes: Any) -> str:
    """The path with this query, changed. A parameter that is None or empty is left out."""
    kept = {name: value for name, value in {**(query or {}), **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(kept, doseq=True)}" if kept else path


def picked(query: Mapping[str, str], *names: str) -> dict[str, str]:
    """Those of these parameters that have a value."""
    return {name: value for name in names if (value := query.get(name))}


def anchor(kind: str, *ids: str | int) -> str:
    """The id of a record's element. It stays the same while the run grows."""
    return f"{kind}-{blake2b(repr(ids).encode(), digest_size=6).hexdigest()}"


def call_url(run_id: str, call_id: str) -> str:
    """The page of the run that holds this call, scrolled to it."""
    return f"{url('/run', id=run_id, call=call_id)}#{anchor('call', run_id, call_id)}"


def turn_url(session_id: str, run_id: str) -> str:
    """The page of the session that holds this run, scrolled to it."""
    return f"{url('/session', id=session_id, run=run_id)}#{anchor('run', run_id)}"


def place_url(path: str, place: ValueAddress, **more: Any) -> str:
    return url(path, id=place[0], at=place[1:], **more)
