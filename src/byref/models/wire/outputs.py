"""Has the provider enforce the schema of a typed answer, for as long as it is willing to.

The messages ask for the answer in words as well, so a request does just as well without these fields.
"""

import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from byref.errors import ModelError, RequestError
from byref.models.request import Request
from byref.models.settings import merged
from byref.protocols.fields import Fields, encode
from byref.protocols.schemas import portable, strict_for_openai
from byref.schemas.walking import Schema
from byref.schemas.widening import widen

_NAMES_THE_FORMAT = re.compile(
    r"schema|(response|output|text|config).format|structured.output|grammar|response.mime", re.IGNORECASE
)


def named_for_openai(schema: Schema) -> Fields | None:
    """The schema as both of OpenAI's protocols take it, if it has a strict form."""
    strict = strict_for_openai(schema)
    return strict and {"name": "answer", "schema": strict, "strict": True}


class OutputFormat:
    """What one chat has sent to one provider of its answers' schemas, and what was refused."""

    def __init__(self) -> None:
        self._sent: bytes | None = None  # the fields of the last request, if it had any
        self._refused: set[bytes] = set()

    def added_to(self, body: Fields, request: Request, write: Callable[[Schema, Request], Fields]) -> Fields:
        """`write` gives the protocol's fields for a schema, under names in which a dot nests."""
        self._sent = None
        if request.output_schema is None:
            return body
        schema = portable(request.output_schema)
        fields = write(schema if request.references is None else widen(schema), request)
        extra = request.settings.get("extra_body", {})
        if not fields or encode(fields) in self._refused:
            return body
        if taken := [name for name in fields if _has(extra, name)]:
            fields = dict.fromkeys(taken)  # `extra_body` then replaces these, or removes them.
        else:
            self._sent = encode(fields)
        for name, value in fields.items():
            body = merged(body, reduce(lambda inner, key: {key: inner}, reversed(name.split(".")), value))
        return body

    def is_blamed_by(self, error: ModelError) -> bool:
        # Servers that run models themselves answer 500 to a schema that they cannot compile.
        return (
            self._sent is not None
            and error.status in (400, 422, 500)
            and bool(_NAMES_THE_FORMAT.search(str(error)))
        )

    def give_up(self, error: ModelError) -> bool:
        """Leave the fields out from now on. False if that cannot be what the request lacks."""
        if self._sent is None or not (type(error) is RequestError or self.is_blamed_by(error)):
            return False
        self._refused.add(self._sent)
        return True


def _has(extra_body: Any, name: str) -> bool:
    """Whether the user has set or removed this field."""
    key, _, rest = name.partition(".")
    if not isinstance(extra_body, Mapping) or key not in extra_body:
        return False
    return not rest or _has(extra_body[key], rest)
