"""A typed answer as far as it has been written. No I/O."""

import contextlib
import re
from functools import cached_property, partial
from typing import Any

from pydantic_core import from_json

from byref.chat.output import TypedAnswer
from byref.events import OutputDelta
from byref.schemas.walking import Schema, map_children
from byref.schemas.widening import REFERENCE_PATTERN

# The text is read again once it has grown by this share. All readings together then cost a fixed multiple
# of the last, and so does sending them on.
GROWTH = 1 / 32

_START = re.compile(r"(?:\A|```(?:json)?)\s*(?=[\[{])", re.IGNORECASE)
_OPEN_NUMBER = re.compile(r"(?<=[:,\[])\s*-?[\d.eE+-]+\Z")  # 12 may yet become 1200
_LONGEST_NUMBER = 400
_NEEDS_THE_END = {"required", "minItems", "minProperties", "contains", "discriminator"}


class PartialReader:
    """Takes the text of one reply in pieces, with no references in it."""

    def __init__(self, wanted: TypedAnswer) -> None:
        self._wanted = wanted
        self._pieces: list[str] = []
        self.size = 0
        self._size_read = 0
        self._latest: Any = None

    def add(self, piece: str, *, last: bool = False) -> OutputDelta | None:
        """The event to send, if there is something new and all of it is valid."""
        self._pieces.append(piece)
        self.size += len(piece)
        if self.size - self._size_read <= (0 if last else self._size_read * GROWTH):
            return None
        text = "".join(self._pieces)
        self._pieces, self._size_read = [text], self.size
        data = self._read(text)
        if not data or data == self._latest:
            return None
        self._latest = data
        return OutputDelta(data, partial(_as_the_type, self._wanted, data))

    def _read(self, text: str) -> Any:
        if not (start := _START.search(text)):
            return None
        number = _OPEN_NUMBER.search(text, max(len(text) - _LONGEST_NUMBER, 0))
        text = text[start.end() : number.start() if number else None]
        # An open string is shown if it fits already. One of a few choices, say, has to be complete.
        for mode in ("trailing-strings", "on"):
            with contextlib.suppress(ValueError):
                data = from_json(text.encode(), allow_partial=mode, allow_inf_nan=False)
                if self._validator.is_valid(data := self._wanted.without_fillers(data, text)):
                    return data
        return None

    @cached_property
    def _validator(self) -> Any:
        import jsonschema_rs

        schema = _for_a_beginning(self._wanted.own_schema)
        return jsonschema_rs.validator_for(schema, validate_formats=False, retriever=lambda uri: {})


def _for_a_beginning(schema: Schema) -> Schema:
    """The schema without the rules that only a complete value can meet."""
    if schema.get("pattern") == REFERENCE_PATTERN:  # The text has what it can show of the object instead.
        return {}
    return {
        "anyOf" if keyword == "oneOf" else keyword: value
        for keyword, value in map_children(schema, _for_a_beginning).items()
        if keyword not in _NEEDS_THE_END
    }


def _as_the_type(wanted: TypedAnswer, data: Any) -> Any:
    # The user's validators were written for whole answers, and may raise anything for a part of one.
    with contextlib.suppress(Exception):
        return wanted.validate(data)
    with contextlib.suppress(Exception):
        return wanted.validate(_without_open_item(data))
    return None


def _without_open_item(data: Any) -> Any:
    """The data without the last item of the outermost list that is being written."""
    if isinstance(data, dict) and data:
        key = next(reversed(data))
        return data | {key: _without_open_item(data[key])}
    return data[:-1] if isinstance(data, list) else data
