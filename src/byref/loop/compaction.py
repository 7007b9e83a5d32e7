"""Shortens what requests show of a long history. The history itself is never touched.

Old results become one-line stubs. If even the stubs are too many, the oldest rounds fold into one note.
Both happen in rare, large steps, since each step costs the provider's prompt cache.
"""

from collections.abc import Iterable, Sequence

import msgspec

from byref.events import Compacted
from byref.messages import EXTRA, Message, text_of
from byref.refs.labels import labelled, unlabelled
from byref.refs.syntax import reference_to
from byref.tools.tool import Tool

BYTES_PER_TOKEN = 3.5  # prose has about 4, and JSON fewer
IMAGE_TOKENS = 1_000
STUB_CHARACTERS = 60
RECENT_SHARE = 0.25  # of the budget: the newest results, which stay whole
FOLD_ABOVE = 0.7  # of the budget: with stubs alone the next step would come too soon
FOLD_TO = 0.5


def tokens_in(messages: Iterable[Message]) -> int:
    """An estimate, which errs on the high side by counting the JSON around the text."""
    total = 0
    for message in messages:
        content = message.get("content")
        if isinstance(content, list):
            total += IMAGE_TOKENS * sum(block.get("type") != "text" for block in content)
        sent = {key: value for key, value in message.items() if key != EXTRA} | {"content": text_of(content)}
        total += int(len(msgspec.json.encode(sent)) / BYTES_PER_TOKEN) + 1
    return total


class Compaction:
    """Rounds before the position `folded` are left out, and results before `stubbed` are stubs."""

    def __init__(self, folded: int = 0, stubbed: int = 0) -> None:
        self.folded = min(folded, stubbed)
        self.stubbed = stubbed
        self.scale = 1.0  # the provider's count of tokens over our estimate
        self.floor = 0  # the estimate just after the last compaction
        self._old: list[Message] = []

    def refresh(self, hist: Sequence[Message]) -> None:
        """Build the old part of the view again, since the history may have been edited."""
        if self.stubbed > len(hist):
            self.folded = self.stubbed = 0
        while 0 < self.folded < self.stubbed and hist[self.folded]["role"] == "tool":
            self.folded += 1
        self._old = _folded(hist[: self.folded]) + list(map(_stub, hist[self.folded : self.stubbed]))

    def view(self, hist: list[Message]) -> list[Message]:
        return self._old + hist[self.stubbed :] if self.stubbed else hist

    def shrink(self, hist: list[Message], budget: float) -> None:
        """Bring the view well under `budget` tokens, as far as results and their calls allow."""
        newest = len(hist)
        while newest > self.stubbed and hist[newest - 1]["role"] == "tool":
            newest -= 1
        recent = tokens_in(hist[newest:])
        # The model has not seen the newest round yet, so that one goes only if it cannot fit.
        boundary = newest if recent <= budget * FOLD_ABOVE else len(hist)
        while (
            boundary > self.stubbed
            and (recent := recent + tokens_in(hist[boundary - 1 : boundary])) <= budget * RECENT_SHARE
        ):
            boundary -= 1
        self.stubbed = boundary
        self.refresh(hist)
        size = tokens_in(self.view(hist))
        if size <= budget * FOLD_ABOVE:
            return
        for position in range(self.folded, min(self.stubbed, newest)):
            if hist[position]["role"] != "tool":
                self.folded = position
                if size <= budget * FOLD_TO:
                    break
            if _in_round(hist[position]):
                size -= tokens_in([_stub(hist[position])])
        self.refresh(hist)


class Gauge:
    """Watches the size of a turn's requests, and compacts when they pass the limit."""

    def __init__(self, limit: int, system: Message | None, tools: Sequence[Tool]) -> None:
        self._limit = limit
        self._fixed = tokens_in([system or {}, *(tool.to_dict() for tool in tools)])
        self._size = 0
        self._counted = 0  # messages of the view

    def _measure(self, view: list[Message]) -> int:
        self._size += tokens_in(view[self._counted :])
        self._counted = len(view)
        return self._fixed + self._size

    def learn(self, compaction: Compaction, input_tokens: int) -> None:
        compaction.scale = max(1.0, input_tokens / (self._fixed + self._size))

    def check(self, compaction: Compaction, hist: list[Message], *, overflowed: bool) -> Compacted | None:
        before = self._measure(compaction.view(hist))
        limit = self._limit / compaction.scale
        if overflowed:
            limit = min(limit, before * FOLD_ABOVE)
        elif before <= limit or (
            compaction.floor > limit and before < compaction.floor + limit * RECENT_SHARE
        ):
            return None  # where the limit cannot be met, at least do not spoil the cache at every step
        compaction.shrink(hist, limit - self._fixed)
        self._size = self._counted = 0
        after = compaction.floor = self._measure(compaction.view(hist))
        return (
            Compacted(int(before * compaction.scale), int(after * compaction.scale))
            if after < before
            else None
        )


def _in_round(message: Message) -> bool:
    return message["role"] == "tool" or bool(message.get("tool_calls"))


def _stub(message: Message) -> Message:
    if message["role"] != "tool":
        return message
    content, ref = unlabelled(message), message.get(EXTRA, {}).get("ref")
    text = text_of(content)
    if isinstance(content, str) and len(text) <= 2 * STUB_CHARACTERS:
        return message
    start = " ".join(text[:STUB_CHARACTERS].split())
    stub = f"{start}... (shortened; {'still there by reference' if ref else 'call again for the rest'})"
    if ref:
        stub = text_of(labelled(stub, ref, message["tool_call_id"])).replace("\n", " ")
    return message | {"content": stub}


def _folded(messages: Sequence[Message]) -> list[Message]:
    """What people and the model said, and one note for all the calls between."""
    kept = [message for message in messages if not _in_round(message)]
    results = [message.get(EXTRA, {}) for message in messages if message["role"] == "tool"]
    if not results:
        return kept
    note = f"[{len(results)} earlier tool calls are left out to save space."
    if refs := [extra["ref"] for extra in results if "ref" in extra]:
        note += f" Their results, {reference_to(refs[0])} to {reference_to(refs[-1])}, can still be used."
    return [*kept, {"role": "user", "content": note + "]"}]
