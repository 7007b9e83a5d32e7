"""Regular expressions that a person typed. One that backtracks without end is an error, not a hang."""

from collections.abc import Callable
from typing import TypeVar

import regex

from byref.errors import UsageError

SECONDS = 2  # for a short text
CHARACTERS_PER_SECOND = 1_000_000  # A long text gets more time.
MAX_REPEAT = 1_000

Found = TypeVar("Found")


class TypedPattern:
    """`place` starts each error, and is such as `shop.chat:3` or `--ignore`."""

    def __init__(self, source: str, place: str) -> None:
        self._start = f"{place}: {source[:80]!r}"
        # The library writes a counted repeat out in full, which can take gigabytes.
        if any(int(count) > MAX_REPEAT for count in regex.findall(r"(?<!\\)\{(\d{1,100})[,}]", source)):
            raise UsageError(f"{self._start} repeats something more than {MAX_REPEAT:,} times. Use + or *.")
        try:
            self._pattern = regex.compile(source)
        except (regex.error, RecursionError, ValueError) as error:
            raise UsageError(f"{self._start} is no regular expression: {error}.") from None

    def is_in(self, text: str) -> bool:
        return self._in_time(lambda limit: self._pattern.search(text, timeout=limit), text) is not None

    def replaced_in(self, text: str, replacement: str) -> str:
        return self._in_time(lambda limit: self._pattern.sub(replacement, text, timeout=limit), text)

    def _in_time(self, search: Callable[[float], Found], text: str) -> Found:
        limit = SECONDS + len(text) // CHARACTERS_PER_SECOND
        try:
            return search(limit)
        except TimeoutError:
            raise UsageError(
                f"{self._start} took more than {limit} s. Rewrite it so that it can match a text in only "
                "one way, without a repeat inside a repeat."
            ) from None
