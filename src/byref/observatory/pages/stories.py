"""Reads runs from the store as stories, and joins each to the runs that it belongs with.

A pause ends a run, and another run goes on with its calls, perhaps in another process. The two share a
session and the ids of those calls, and that is how they are joined.
"""

from collections.abc import Iterable, Iterator, Sequence

from byref.observatory.pages.items import ArgumentSource, CallItem
from byref.observatory.pages.story import Story
from byref.record import wire
from byref.record.store.results import RunSummary
from byref.record.store.store import Store

NEIGHBOURS = 20  # runs on each side, among which the other half of a pause is looked for
LOOKUPS = 100  # of calls in other runs, for one page


class Stories:
    """Serves one page, and reads each run once."""

    def __init__(self, store: Store, now: float) -> None:
        self._store = store
        self._now = now
        self._told: dict[str, Story | None] = {}
        self._joined: set[Story] = set()
        self._sources: dict[tuple[str | None, ...], CallItem | None] = {}

    def get(self, run_id: str) -> Story | None:
        """The run's story, joined to those before and after it. None if there is no such run."""
        story = self._tell(run_id)
        if story is None or story in self._joined:
            return story
        self._joined.add(story)
        self._join_to_earlier(story)
        first = story
        while first.before and not first.before.summary.prompt and first.before not in self._joined:
            first = first.before  # The title of a message that paused several times is in its first run.
            self._join_to_earlier(first)
        if left_open := _left_open(story):
            for later in self._neighbours(story, left_open, later=True):
                _join(story, later)
                if all(call.after for call in left_open):
                    break
        return story

    def _tell(self, run_id: str) -> Story | None:
        if run_id not in self._told:
            run = self._store.run(run_id)
            self._told[run_id] = Story(run, self._now) if run else None
        return self._told[run_id]

    def _join_to_earlier(self, story: Story) -> None:
        if taken_over := _taken_over(story):
            for earlier in self._neighbours(story, taken_over, later=False):
                _join(earlier, story)
                if all(call.before for call in taken_over):
                    break

    def _neighbours(self, story: Story, calls: list[CallItem], *, later: bool) -> Iterator[Story]:
        """The session's runs on one side that used the tool of one of these calls, nearest first."""
        if not (session_id := story.summary.session_id):
            return
        position = self._store.position_in_session(session_id, story.summary.run_id)
        if later:
            runs = self._store.session(session_id, position + 1, NEIGHBOURS).runs
        else:
            runs = self._store.session(
                session_id, max(position - NEIGHBOURS, 0), min(position, NEIGHBOURS)
            ).runs
        tools = {call.name for call in calls}
        for run in runs if later else reversed(runs):
            if not tools.isdisjoint(run.tools) and (other := self._tell(run.run_id)):
                yield other

    def look_up_sources(self, story: Story, calls: Iterable[CallItem]) -> None:
        """Find the calls of other runs whose results these took."""
        for origin in (origin for call in calls for origin in call.sources if not origin.call):
            key = origin.run_id, origin.call_id, origin.model_call_id
            if key not in self._sources and len(self._sources) < LOOKUPS:
                record = self._record_of(origin, story.summary)
                self._sources[key] = CallItem(record) if record else None
            origin.call = self._sources.get(key)

    def _record_of(self, origin: ArgumentSource, user: RunSummary) -> wire.Record | None:
        if origin.run_id and origin.call_id:
            return self._store.record("tool_call", origin.run_id, origin.call_id)
        if not (origin.model_call_id and user.session_id):
            return None
        calls = self._store.earlier_calls(user.session_id, user.run_id, origin.model_call_id)
        calls = [call for call in calls if call.get("ref") == origin.name]
        return max(calls, key=lambda call: wire.parse_time(call["start_time"]), default=None)


def nest(stories: Iterable[Story], runs: Sequence[RunSummary]) -> None:
    """Give each call the runs that it started."""
    calls = {(call.run_id, call.id): call for story in stories for call in story.calls}
    for run in runs:
        if call := calls.get((run.parent_run_id or "", run.parent_call_id or "")):
            call.nested_runs.append(run)


def _left_open(story: Story) -> list[CallItem]:
    return [call for call in story.calls if call.failure == "held" or call.state == "crashed"]


def _taken_over(story: Story) -> list[CallItem]:
    """The calls of a chat's run that none of its own steps asked for."""
    is_a_chats = story.record.get("history") or story.record.get("continues")
    return [call for call in story.calls if not call.record.get("step_id")] if is_a_chats else []


def _join(earlier: Story, later: Story) -> None:
    waiting = {(call.model_id, call.name): call for call in _left_open(earlier)}
    for call in _taken_over(later):
        if left := waiting.get((call.model_id, call.name)):
            left.after, call.before = left.after or call, call.before or left
            earlier.after, later.before = earlier.after or later, later.before or earlier
