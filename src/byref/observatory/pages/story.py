"""A run's records in the order of its conversation. No I/O.

The story follows the steps, not the history, so that it is the same for a run that has not ended, one with
several chats, and one whose sender records no history.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from byref.messages import EXTRA
from byref.observatory.pages import links
from byref.observatory.pages.formats import clip, headline
from byref.observatory.pages.items import ArgumentSource, CallItem, MessageItem, StepItem, StoryItem
from byref.observatory.pages.messages import ContentPart, RecordedMessage, read_message
from byref.record import wire
from byref.record.store.results import RunDetail, RunSummary
from byref.record.values import before_cut
from byref.refs.syntax import REFERENCE, splits


class Story:
    def __init__(self, run: RunDetail, now: float) -> None:
        self.run = run
        self.summary = summary = run.summary
        self.record = run.record or {}
        self.items = _tell(run, now)
        self.entries = list(_with_children(self.items))  # each child call follows its parent
        self.calls = [item for item in self.entries if isinstance(item, CallItem)]
        self.place = _own_place(run)
        self.anchor = links.anchor("run", summary.run_id)
        self.milliseconds = summary.duration_ms
        if summary.status == "running":
            self.milliseconds = max((now - summary.start_time.timestamp()) * 1000, summary.duration_ms)
        # The runs on either side of a pause or a crash, once they have been looked up.
        self.before: Story | None = None
        self.after: Story | None = None

    @property
    def title(self) -> str:
        return self.before.title if self.before and not self.summary.prompt else title_of(self.summary)

    @property
    def continues(self) -> bool:
        """Whether it goes on with an earlier message, and has none of its own."""
        return bool(self.record.get("continues") or (self.before and not self.summary.prompt))

    @property
    def is_paused(self) -> bool:
        return self.record.get("finish_reason") == "paused"

    @property
    def waited(self) -> float:
        """The milliseconds between the end of the run before it and its own start."""
        gap = self.summary.start_time - self.before.summary.end_time if self.before else timedelta()
        return max(gap.total_seconds(), 0) * 1000


def _with_children(items: Iterable[StoryItem]) -> Iterator[StoryItem]:
    for item in items:
        yield item
        if isinstance(item, CallItem):
            yield from item.children


def title_of(run: RunSummary) -> str:
    return headline(run.prompt) or f"Run {clip(run.run_id, 60)}"


def _tell(run: RunDetail, now: float) -> list[StoryItem]:
    status, ended = run.summary.status, run.summary.end_time.timestamp()
    alive = status == "running" or (status == "incomplete" and now - ended < wire.LEASE)
    seen = now if alive else ended
    steps = [
        StepItem(record, alive, seen, number, run.step_costs.get(record["step_id"]))
        for number, record in enumerate(run.steps, 1)
    ]
    calls = calls_by_step(steps, _as_families([CallItem(record, alive, seen) for record in run.tool_calls]))
    answered = {call.get("model_call_id") or call["tool_call_id"] for call in run.tool_calls}

    items: list[StoryItem] = [*calls[None]]
    system, asked = "", _own_text(run, "user", "prompt", "user_prompt")
    for step in steps:
        for said in _new_messages(step, answered):
            if said.role != "system" or said.text != system:
                items.append(MessageItem(said))
            system = said.text if said.role == "system" else system
        if not step.record.get("history"):
            step.shows_prompt = step.record.get("prompt") not in (None, "", asked and asked.text)
        # For a reply without text, OTLP's translation has the calls as the response.
        response = step.record.get("response") or ""
        step.shows_response = not any(response.startswith(f"{call.name}(") for call in calls[step.id])
        items += [step, *calls[step.id]]
    _connect([item for item in items if isinstance(item, CallItem)], run.summary.run_id)
    return _with_own_texts(run, items, asked)


def _as_families(calls: list[CallItem]) -> list[CallItem]:
    """Give each child call to its parent, and return the others. One whose parent is missing stands alone."""
    parents = {call.id: call for call in calls if not call.record.get("parent_call_id")}
    for call in sorted(calls, key=lambda call: (len(call.id), call.id)):  # Their ids end in their numbers.
        if parent := parents.get(call.record.get("parent_call_id") or ""):
            call.parent = parent
            parent.children.append(call)
    return [call for call in calls if call.parent is None]


def _with_own_texts(run: RunDetail, items: list[StoryItem], asked: RecordedMessage | None) -> list[StoryItem]:
    """Add the run's prompts and response, unless the steps have told them."""
    said = [item for item in items if isinstance(item, MessageItem)]
    users = [item.said for item in said if item.said.role == "user"]
    is_new = not (run.record or {}).get("continues")
    if asked and is_new and not any(before_cut(asked.text) in each.text for each in users):
        items.insert(0, MessageItem(asked))
    # The system text comes first, also where a resumed run begins with calls.
    if system := next((item for item in said if item.said.role == "system"), None):
        items.remove(system)
        items.insert(0, system)
    elif own_system := _own_text(run, "system", "prompt", "system_prompt"):
        items.insert(0, MessageItem(own_system))
    answer = _own_text(run, "assistant", "response")
    if answer and not (run.steps and run.steps[-1].get("response") == answer.text):
        items.append(MessageItem(answer))
    return items


def _own_place(run: RunDetail) -> links.ValueAddress:
    return run.summary.run_id, "run", run.record["run_id"] if run.record else ""


def _own_text(run: RunDetail, role: str, *keys: str) -> RecordedMessage | None:
    value = run.record
    for key in keys:
        value = (value or {}).get(key)
    place = (*_own_place(run), *keys)
    return RecordedMessage(role, place, [ContentPart(str(value), place)]) if value else None


def calls_by_step(steps: list[StepItem], calls: list[CallItem]) -> defaultdict[str | None, list[CallItem]]:
    """Each step's calls, as the model wrote them. A call that names no step goes with the last before it."""
    known, starts = {step.id for step in steps}, [step.start for step in steps]
    written = {
        call_id: position
        for step in steps
        for position, call_id in enumerate(step.record.get("tool_call_ids") or ())
    }
    grouped: defaultdict[str | None, list[CallItem]] = defaultdict(list)
    # The step that asked for a resumed call is in another run, but names are given in order too.
    for call in sorted(calls, key=lambda c: (written.get(c.id, len(calls)), len(c.ref or ""), c.ref or "")):
        step_id = call.record.get("step_id")
        if step_id not in known:
            before = bisect_left(starts, call.start)
            # Times are whole milliseconds. A step that starts with a call follows it, unless it was
            # recorded by hand, after the fact, and so took no time.
            tied = steps[before] if before < len(steps) and starts[before] == call.start else None
            if tied and not (tied.milliseconds or tied.record.get("history")):
                before += 1
            step_id = steps[before - 1].id if before else None
        grouped[step_id].append(call)
    return grouped


def _new_messages(step: StepItem, answered: set[str]) -> Iterator[RecordedMessage]:
    """What the step's request added since the model last spoke, less the results that have a record."""
    history = step.record.get("history") or {"messages": []}
    place = (step.record["run_id"], "step", step.id, "history", "messages")
    roles = [message.get("role") for message in history["messages"]]
    spoke = max((index for index, role in enumerate(roles) if role == "assistant"), default=-1)
    if step.number == 1:
        step.continues = spoke >= 0 or history.get("keep", 0) > 0
    for index, role in enumerate(roles):
        if index > spoke or role in ("system", "developer"):
            said = read_message(history["messages"][index], (*place, index))
            # A chat's own results have a record, which after a pause may be in the run before.
            is_recorded = said.answers in answered or EXTRA in history["messages"][index]
            if said.role != "tool" or not is_recorded:
                yield said


def _connect(calls: list[CallItem], run_id: str) -> None:
    by_id = {call.id: call for call in calls}
    named: dict[str, CallItem] = {}
    for call in calls:
        for source in call.record.get("sources") or ():
            call_id = source.get("tool_call_id")
            run_of_source = source.get("run_id") or run_id
            origin = ArgumentSource(
                source["argument"], source["reference"], source["name"], run_of_source, call_id
            )
            origin.model_call_id = source.get("model_call_id")
            origin.call = by_id.get(call_id) if run_of_source == run_id else None
            call.sources.append(origin)
        if not call.sources and call.state != "ok" and not call.parent:
            call.sources = list(_sources_in_arguments(call, named, run_id))
        for source_call in {origin.call for origin in call.sources if origin.call}:
            source_call.users.append(call)
        if call.ref:
            named[call.ref] = call


def _sources_in_arguments(
    call: CallItem, named: dict[str, CallItem], run_id: str
) -> Iterator[ArgumentSource]:
    """The sources of a call that still runs or is held, which version 0.1.0 did not record."""
    for escaped, target in dict.fromkeys(REFERENCE.findall(call.piece("args").text[:20_000])):
        name = splits(target)[0][0]
        if not escaped and (source := named.get(name)):
            yield ArgumentSource("", target, name, run_id, source.id, call=source)
