"""Reading fields that servers give in more than one shape."""

import re
from collections.abc import Callable
from typing import Any

import msgspec

from byref.protocols.fields import Fields

_TEXT_FIELDS = ("text", "refusal", "thinking", "summary", "content", "value")
_PIECE_FIELDS = ("text", "summary", "thinking")
_MOST_ODD_FIELDS = 20
# A reply means the same without these. Its text, calls, indexes and ending are never dropped.
_DISPENSABLE = re.compile(
    r"usage|x_groq|reasoning_details|thinking_blocks|stop_details|container|finishMessage|promptFeedback"
    r"|^\$(\.message|\.response)?\.(id|model|responseId|modelVersion)$"
)


def text_in(value: Any) -> str:
    """The text of a string, of a block, or of a list of either."""
    if isinstance(value, list):
        return "".join(map(text_in, value))
    if isinstance(value, dict):
        return text_in(next(filter(None, map(value.get, _TEXT_FIELDS)), ""))
    return "" if value is None else str(value)


def without_odd_fields(value: Any, kind: Any) -> Any:
    """Convert parsed JSON to `kind`, leaving out nulls and dispensable fields that do not fit it."""
    for _ in range(_MOST_ODD_FIELDS):
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            # The message is the only place in which msgspec gives the path.
            path = str(error).partition(" - at `")[2].removesuffix("`")
            steps = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", path)]
            if not steps or not (_DISPENSABLE.search(path) or "got `null`" in str(error)):
                raise
            holder = value
            for step in steps[:-1]:
                holder = holder[step]
            del holder[steps[-1]]
    return msgspec.convert(value, kind, strict=False)


class SignedEntries:
    """Joins the pieces of reasoning that has to go back, such as OpenRouter's `reasoning_details`."""

    def __init__(self) -> None:
        self._entries: list[tuple[Fields, dict[str, list[str]]]] = []

    def add(self, piece: Fields) -> str:
        """Take in an entry or a piece of one, and return the text that it adds."""
        last = self._entries[-1][0] if self._entries else {}
        same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
        if not (last and same) or "data" in piece or last.get("signature"):
            self._entries.append((dict(piece), {}))
        fields, texts = self._entries[-1]
        added = ""
        for key, value in piece.items():
            if key in _PIECE_FIELDS and isinstance(value, str):
                so_far = texts.setdefault(key, [])
                # The whole text may come again with its signature.
                if not (piece.get("signature") and value == "".join(so_far)):
                    so_far.append(value)
                    added += value
            elif value:
                fields[key] = value
        return added

    def joined(self, join: Callable[[list[str]], str]) -> list[Fields]:
        """The whole entries."""
        return [
            fields | {key: join(parts) for key, parts in texts.items()} for fields, texts in self._entries
        ]
