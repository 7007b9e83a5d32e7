"""JSON as people type it into schema files and chat files."""

from typing import Any

from byref.values.written_json import parse_json

MAX_LENIENT_SIZE = 50_000  # the lenient JSON parser is slow; strict JSON has no such limit


def parse_lenient_json(text: str) -> Any:
    """Allows bare keys, single quotes, comments and trailing commas. Raises `ValueError`."""
    try:
        return parse_json(text)
    except ValueError:
        if len(text) > MAX_LENIENT_SIZE:
            raise
    import json5

    try:
        return json5.loads(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
