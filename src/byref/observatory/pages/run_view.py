"""One page of a run's story, and the links within it. No I/O."""

from collections.abc import Mapping

from byref.errors import UsageError
from byref.observatory.pages import links, story
from byref.observatory.pages.story import ArgumentSource, CallItem, StepItem, StoryItem
from byref.observatory.pages.values import Linker
from byref.record.store.entries import cause_of
from byref.record.store.results import RunDetail
from byref.refs.syntax import splits

PAGE_SIZE = 100
PAGE_TEXT = 400_000  # characters, shared out among a page's values
LONGEST_VALUE = 20_000
FEW = 3  # up to this many calls, or failed calls, start unfolded


class Pagination:
    """The part of a sequence that the parameter `page` asks for. Past the end, it is the last."""

    def __init__(self, total: int, size: int, asked: str | int | None) -> None:
        text = str(asked or 1)
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise UsageError("`page` must be a number, from 1.")
        self.total, self.pages = total, max(-(-total // size), 1)
        self.number = min(max(int(text), 1), self.pages)
        self.part = slice((self.number - 1) * size, min(self.number * size, total))


def value_limit(values: int) -> int:
    return min(PAGE_TEXT // max(values, 1), LONGEST_VALUE)


class RunView:
    def __init__(self, run: RunDetail, query: Mapping[str, str], now: float) -> None:
        self.run_id = run.summary.run_id
        self.place = story.own_place(run)
        self.everything = items = story.tell(run, now)
        self.failures = [
            item for item in items if isinstance(item, StepItem | CallItem) and _has_failed(item)
        ]
        self.failed_calls = [item for item in self.failures if isinstance(item, CallItem)]
        alike: dict[tuple[str, str], list[CallItem]] = {}
        for call in self.failed_calls:
            alike.setdefault((call.name, cause_of(call.record)), []).append(call)
        self.causes = list(alike.values())
        self.continues = any(isinstance(item, StepItem) and item.continues for item in items)
        if query.get("failed"):
            items = [*self.failures]
        if words := query.get("find", "").casefold().split():
            items = [item for item in items if _holds(item, words)]

        self.chosen = next((i for i in items if isinstance(i, CallItem) and i.id == query.get("call")), None)
        number = items.index(self.chosen) // PAGE_SIZE + 1 if self.chosen else query.get("page")
        self.page = Pagination(len(items), PAGE_SIZE, number)
        self.items = items[self.page.part]
        self.calls = [item for item in self.items if isinstance(item, CallItem)]
        self.limit = value_limit(len(self.items) + len(self.calls))
        self._shown = set(self.items)

    def is_open(self, call: CallItem) -> bool:
        if call is self.chosen or len(self.calls) <= FEW or call.record.get("images"):
            return True
        return _has_failed(call) and len(self.failures) <= FEW

    def href(self, item: StepItem | CallItem) -> str:
        if item in self._shown:
            return f"#{item.anchor}"
        if isinstance(item, CallItem):
            return links.call_url(self.run_id, item.id)
        number = self.everything.index(item) // PAGE_SIZE + 1
        return f"{links.url('/run', id=self.run_id, page=number)}#{item.anchor}"

    def source_href(self, origin: ArgumentSource) -> str:
        """Empty for one of the caller's values, which no call made."""
        if origin.call:
            return self.href(origin.call)
        return links.call_url(origin.run_id, origin.call_id) if origin.run_id and origin.call_id else ""

    def linker(self, call: CallItem) -> Linker:
        sources = {name: origin for origin in call.sources for name in (origin.name, origin.call_id) if name}

        def link(target: str) -> str | None:
            return next(
                (self.source_href(sources[name]) for name, _ in splits(target) if name in sources), None
            )

        return link


def _has_failed(item: StoryItem) -> bool:
    return item.state in ("error", "crashed")


def _holds(item: StoryItem, words: list[str]) -> bool:
    text = " ".join(item.texts()).casefold()
    return all(word in text for word in words)
