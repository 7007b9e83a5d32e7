"""One page of a run's story, and the links within it. No I/O."""

from collections.abc import Mapping, Sequence

from byref.errors import UsageError
from byref.observatory.pages import links
from byref.observatory.pages.finding import holds
from byref.observatory.pages.items import ArgumentSource, CallItem, StepItem, StoryItem
from byref.observatory.pages.stories import nest
from byref.observatory.pages.story import Story
from byref.observatory.pages.values import Linker
from byref.record.store.causes import cause_of
from byref.record.store.results import RelatedRuns, RunSummary
from byref.refs.syntax import splits

PAGE_SIZE = 100
PAGE_TEXT = 400_000  # characters, shared out among a page's values
LONGEST_VALUE = 20_000
LISTED_RUNS = 10
CHILDREN_A_CALL = 10  # The rest have pages of their own.
CHILDREN_A_PAGE = 100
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


def has_failed(item: StoryItem) -> bool:
    return item.state in ("error", "crashed")


def telling_sample(calls: list[CallItem], count: int) -> list[CallItem]:
    """So many of them, in their order. Those that did not go well are chosen first."""
    chosen = set(sorted(calls, key=lambda call: call.state == "ok")[:count])
    return [call for call in calls if call in chosen]


class StoryView:
    """What the entries on a page need to know of that page."""

    def __init__(self, items: Sequence[StoryItem]) -> None:
        self.calls = [item for item in items if isinstance(item, CallItem)]
        parents = [call for call in self.calls if call.children]
        room = max(min(CHILDREN_A_CALL, CHILDREN_A_PAGE // max(len(parents), 1)), 1)
        listed = set(items)  # A search lists child calls by themselves.
        self._children = {
            call: telling_sample([c for c in call.children if c not in listed], room) for call in parents
        }
        children = [child for sample in self._children.values() for child in sample]
        self.limit = value_limit(len(items) + len(self.calls) + 2 * len(children))
        self.told_runs: Mapping[str, object] = {}  # by id: nested runs that the page tells inside their calls
        self._anchors = {item.anchor for item in (*items, *children)}

    def children(self, call: CallItem) -> list[CallItem]:
        """Those of its child calls that are shown inside it."""
        return self._children.get(call, [])

    def is_open(self, call: CallItem) -> bool:
        return False

    def href(self, call: CallItem) -> str:
        return f"#{call.anchor}" if call.anchor in self._anchors else links.call_url(call.run_id, call.id)

    def run_href(self, story: Story) -> str:
        return (
            f"#{story.anchor}"
            if story.anchor in self._anchors
            else links.url("/run", id=story.summary.run_id)
        )

    def source_href(self, origin: ArgumentSource) -> str:
        """Empty for one of the caller's values, which no call made."""
        if origin.call:
            return self.href(origin.call)
        return links.call_url(origin.run_id, origin.call_id) if origin.run_id and origin.call_id else ""

    def linker(self, call: CallItem) -> Linker:
        sources = {
            name: origin
            for origin in (call.parent or call).sources
            for name in (origin.name, origin.call_id, origin.model_call_id)
            if name
        }

        def link(target: str) -> str | None:
            return next(
                (self.source_href(sources[name]) for name, _ in splits(target) if name in sources), None
            )

        return link


class RunView(StoryView):
    def __init__(self, story: Story, query: Mapping[str, str], nested_runs: list[RunSummary]) -> None:
        nest([story], nested_runs)
        self.failures = [item for item in story.entries if has_failed(item)]
        self.failed_calls = [call for call in story.calls if has_failed(call)]
        alike: dict[tuple[str, str], list[CallItem]] = {}
        for call in self.failed_calls:
            alike.setdefault((call.name, cause_of(call.record)), []).append(call)
        self.causes = list(alike.values())
        self.has_earlier_messages = any(isinstance(item, StepItem) and item.continues for item in story.items)

        # A child call that a link asks for is shown among the other items of its parent.
        asked = next((call for call in story.calls if call.id == query.get("call")), None)
        self.inside = (asked and asked.parent) or next(
            (call for call in story.calls if call.id == query.get("inside")), None
        )
        wanted = query.get("find", "").strip()
        items: Sequence[StoryItem] = story.entries if wanted or query.get("failed") else story.items
        if self.inside:
            items = self.inside.children
        if query.get("failed"):
            items = [item for item in items if has_failed(item)]
        if wanted:
            items = [item for item in items if holds(item.texts(), wanted)]
        # The call that a link asks for, or the one whose very name is looked for, and not its users.
        calls = (item for item in items if isinstance(item, CallItem))
        self.chosen = next((c for c in calls if c is asked or wanted.strip("$`") in (c.ref, c.id)), None)
        number = query.get("page") or (items.index(self.chosen) // PAGE_SIZE + 1 if self.chosen else 1)
        self.page = Pagination(len(items), PAGE_SIZE, number)
        self.items = items[self.page.part]
        super().__init__(self.items)

        # The list of nested runs starts with the first that a call on this page started.
        here = {each.id for call in self.calls for each in (call, *self.children(call))}
        start = next((n for n, run in enumerate(nested_runs) if run.parent_call_id in here), 0)
        start = max(min(start, len(nested_runs) - LISTED_RUNS), 0)
        self.nested = RelatedRuns(nested_runs[start : start + LISTED_RUNS], start, len(nested_runs))

    def is_open(self, call: CallItem) -> bool:
        is_one_of_few = len(self.calls) <= FEW and call in self.calls
        if call is self.chosen or is_one_of_few or call.record.get("images"):
            return True
        return len(self.failures) <= FEW and any(map(has_failed, (call, *call.children)))
