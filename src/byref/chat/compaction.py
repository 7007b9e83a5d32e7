"""Shortens what requests show of a long history. The history itself is never touched.

Old results become one-line stubs. If even the stubs are too many, the oldest rounds fold into one note.
Both happen in rare, large steps, since each step costs the provider's prompt cache.
"""

from collections.abc import Sequence

from byref.chat.sizes import RequestSize, tokens_in
from byref.events import Compacted
from byref.messages import EXTRA, Message
from byref.refs.labels import as_stub, next_name_note, stated_next_name
from byref.refs.syntax import reference_to
from byref.tools.tool import Tool

# These are shares of the limit.
RECENT_SHARE = 0.25  # The newest results stay whole up to this.
FOLD_ABOVE = 0.7  # Past this, stubs alone would leave too little room until the next compaction.
FOLD_TO = 0.5


class Compaction:
    """Rounds before the position `folded` are left out, and results before `stubbed` are stubs."""

    def __init__(self, folded: int = 0, stubbed: int = 0) -> None:
        self.folded = min(folded, stubbed)
        self.stubbed = stubbed
        self.scale = 1.0  # the provider's count of tokens over our estimate
        self.floor = 0  # the estimate just after the last compaction
        self._fold = _Fold()
        self._old: list[Message] = []

    def refresh(self, hist: Sequence[Message]) -> None:
        """Build the old part of the view again, since the history may have been edited."""
        if self.stubbed > len(hist):
            self.folded = self.stubbed = 0
        self._fold = _Fold()
        self._rebuild(hist)

    def _rebuild(self, hist: Sequence[Message]) -> None:
        while 0 < self.folded < self.stubbed and hist[self.folded]["role"] == "tool":
            self.folded += 1
        self._fold.extend_to(self.folded, hist)
        self._old = self._fold.shown() + list(map(as_stub, hist[self.folded : self.stubbed]))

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
        self._rebuild(hist)
        size = tokens_in(self.view(hist))
        if size <= budget * FOLD_ABOVE:
            return
        for position in range(self.folded, min(self.stubbed, newest)):
            if hist[position]["role"] != "tool":
                self.folded = position
                if size <= budget * FOLD_TO:
                    break
            if _in_round(hist[position]):
                size -= tokens_in([as_stub(hist[position])])
        self._rebuild(hist)


class Compactor:
    """Watches the size of a turn's requests, and compacts when they pass the limit."""

    def __init__(
        self, compaction: Compaction, limit: int, system: Message | None, tools: Sequence[Tool]
    ) -> None:
        self._compaction = compaction
        self._limit = limit
        self._size = RequestSize()
        self._fixed = tokens_in([system or {}, *(tool.to_dict(references=True) for tool in tools)])

    def _measure(self, hist: list[Message]) -> int:
        return self._fixed + self._size.of(self._compaction.view(hist))

    def learn(self, input_tokens: int) -> None:
        """Correct later estimates by the provider's count for the last request."""
        self._compaction.scale = max(1.0, input_tokens / (self._fixed + self._size.messages))

    def compact_if_needed(self, hist: list[Message], *, overflowed: bool) -> Compacted | None:
        compaction, before = self._compaction, self._measure(hist)
        limit = self._limit / compaction.scale
        if overflowed:
            limit = min(limit, before * FOLD_ABOVE)
        elif before <= limit:
            return None
        elif compaction.floor > limit and before < compaction.floor + limit * RECENT_SHARE:
            return None  # The limit cannot be met, and trying at every step would only spoil the cache.
        compaction.shrink(hist, limit - self._fixed)
        after = compaction.floor = self._measure(hist)
        if after >= before:
            return None
        return Compacted(int(before * compaction.scale), int(after * compaction.scale))


def _in_round(message: Message) -> bool:
    return message["role"] == "tool" or bool(message.get("tool_calls"))


class _Fold:
    """The start of a history, shown as what people and the model said and one note for the calls between."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._kept: list[Message] = []
        self._calls = 0
        self._refs: list[str] = []

    def extend_to(self, end: int, hist: Sequence[Message]) -> None:
        for message in hist[len(self._messages) : end]:
            self._messages.append(message)
            if not _in_round(message):
                self._kept.append(message)
            elif message["role"] == "tool":
                self._calls += 1
                if ref := message.get(EXTRA, {}).get("ref"):
                    self._refs.append(ref)

    def shown(self) -> list[Message]:
        if not self._calls:
            return self._kept
        note = f"[{self._calls} earlier tool calls are left out to save space."
        ending = "]"
        if refs := self._refs:
            note += f" Their results, {reference_to(refs[0])} to {reference_to(refs[-1])}, can still be used."
            if next_name := stated_next_name(self._messages):
                ending += f" {next_name_note(next_name)}"
        return [*self._kept, {"role": "user", "content": note + ending}]
