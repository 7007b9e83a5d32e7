"""One page of a session: its runs as one conversation, with the chats that their tools ran in place."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from byref.observatory.pages.items import CallItem, MessageItem, StoryItem
from byref.observatory.pages.messages import field
from byref.observatory.pages.run_view import Pagination, StoryView
from byref.observatory.pages.stories import Stories, nest
from byref.observatory.pages.story import Story
from byref.record.store.results import RunSummary
from byref.record.store.store import MAX_PAGE, Store

RUNS_A_PAGE = 20
ENTRIES_A_RUN = 40  # Of a longer run, the middle is left to its own page.
NESTED_RUNS_A_PAGE = 20  # Further ones are links.
MAX_NESTING = 5


@dataclass
class ToldRun:
    """A run as the session's page tells it. `left_out` entries lie between `first` and `last`."""

    story: Story
    first: list[StoryItem]
    left_out: int = 0
    last: tuple[StoryItem, ...] = ()

    @classmethod
    def of(cls, story: Story, items: list[StoryItem]) -> "ToldRun":
        if len(items) <= ENTRIES_A_RUN:
            return cls(story, items)
        half = ENTRIES_A_RUN // 2
        return cls(story, items[:half], len(items) - 2 * half, tuple(items[-half:]))

    @property
    def items(self) -> list[StoryItem]:
        return [*self.first, *self.last]


class SessionTotals:
    """Sums over the session's first runs and those nested in them. `is_whole` if that is all of them."""

    def __init__(self, store: Store, session_id: str) -> None:
        found = store.session(session_id)
        self.runs, self.first = found.total, next(iter(found.runs), None)
        self.is_whole = found.total == len(found.runs)
        self.counted = {run.run_id: run for run in found.runs}
        for _ in range(MAX_NESTING):
            found = store.nested_runs(run.run_id for run in found.runs)
            self.is_whole &= found.total == len(found.runs)
            self.counted |= {run.run_id: run for run in found.runs}
        self.is_whole &= not found.runs
        self.nested_runs = len(self.counted) - min(self.runs, MAX_PAGE)
        self.other_outcomes: Counter[str] = Counter()
        for run in self.counted.values():
            self.other_outcomes.update(run.other_outcomes)
        costs = [run.cost for run in self.counted.values() if run.cost is not None]
        self.cost = sum(costs) if costs else None

    def __getitem__(self, name: str) -> int:
        """The sum of a field of `RunSummary`."""
        return sum(getattr(run, name) for run in self.counted.values())


class SessionView(StoryView):
    def __init__(self, store: Store, total: int, query: Mapping[str, str], now: float) -> None:
        self._store, self._stories = store, Stories(store, now)
        session_id, number = query["id"], query.get("page")
        if not number and (run_id := query.get("run")):
            number = str(store.position_in_session(session_id, run_id) // RUNS_A_PAGE + 1)
        self.page = Pagination(total, RUNS_A_PAGE, number)
        stories = self._read(store.session(session_id, self.page.part.start, RUNS_A_PAGE).runs)

        # Some senders give a nested run its parent's session. It is told once, inside its call.
        calls: set[tuple[str | None, str | None]] = set()
        outer = []
        for story in stories:
            if (story.summary.parent_run_id, story.summary.parent_call_id) not in calls:
                outer.append(story)
            calls |= {(call.run_id, call.id) for call in story.calls}
        self.runs = list(_told(outer))
        self._nested: dict[str, ToldRun] = {}  # by run id
        level = self.runs
        for _ in range(MAX_NESTING):
            level = self._tell_nested(level)

        everything = [*self.runs, *self._nested.values()]
        for told in everything:
            self._stories.look_up_sources(told.story, _calls_among(told.items))
        super().__init__([item for told in everything for item in told.items])
        self.told_runs = self._nested
        self._anchors |= {told.story.anchor for told in everything}

    def _read(self, runs: Iterable[RunSummary]) -> list[Story]:
        return [story for run in runs if (story := self._stories.get(run.run_id))]

    def _tell_nested(self, level: list[ToldRun]) -> list[ToldRun]:
        """Tell the runs that these have started, and return them."""
        stories = [told.story for told in level]
        nest(stories, self._store.nested_runs(story.summary.run_id for story in stories).runs)
        outer = {told.story.summary.run_id for told in self.runs}
        added = []
        for call in (call for told in level for call in _calls_among(told.items)):
            runs = [run for run in call.nested_runs if run.run_id not in outer]
            for told in _told(self._read(runs[: NESTED_RUNS_A_PAGE - len(self._nested)])):
                self._nested[told.story.summary.run_id] = told
                added.append(told)
        return added

    def is_open(self, call: CallItem) -> bool:
        return bool(call.nested_runs)


def _calls_among(items: Iterable[StoryItem]) -> list[CallItem]:
    return [item for item in items if isinstance(item, CallItem)]


def _told(stories: Iterable[Story]) -> Iterator[ToldRun]:
    """Each run without the system text, unless that has changed."""
    system = ""
    for story in stories:
        items, first = story.items, next(iter(story.items), None)
        if isinstance(first, MessageItem) and first.said.role == "system":
            # The message may or may not end in what byref adds to it.
            text = field(story.record, "prompt", "system_prompt") or first.said.text
            items, system = items[1:] if text == system else items, text
        yield ToldRun.of(story, items)
