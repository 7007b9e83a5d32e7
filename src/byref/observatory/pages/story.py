"""A run's records in the order of its conversation. No I/O.

The story follows the steps, not the history, so that it is the same for a run that has not ended, one with
several chats, and one whose sender records no history.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from byref.observatory.pages import links
from byref.observatory.pages.formats import duration
from byref.observatory.pages.messages import ContentPart, RecordedMessage, read_message
from byref.record import wire
from byref.record.store.results import RunDetail
from byref.record.values import before_cut
from byref.refs.syntax import REFERENCE, splits


@dataclass(eq=False)
class MessageItem:
    kind: ClassVar[str] = "message"
    state: ClassVar[str] = "ok"
    said: RecordedMessage

    @property
    def anchor(self) -> str:
        return links.anchor("message", repr(self.said.place))

    def texts(self) -> list[str]:
        return [self.said.text]


@dataclass(eq=False)
class TimedItem:
    """A step or a call."""

    kind: ClassVar[str]
    record: wire.Record
    alive: bool = False  # whether the run goes on
    seen: float = 0  # the time now if it does, else its last sign of life

    @property
    def id(self) -> str:
        return wire.key(self.record)[2]

    @property
    def run_id(self) -> str:
        return wire.key(self.record)[1]

    @cached_property
    def anchor(self) -> str:
        return links.anchor(self.kind, self.id)

    @cached_property
    def start(self) -> float:
        return wire.parse_time(self.record["start_time"])

    @property
    def milliseconds(self) -> float:
        end = max(wire.parse_time(self.record["end_time"]), self.seen if self.record.get("running") else 0)
        return max(end - self.start, 0) * 1000

    @property
    def took(self) -> str:
        if self.state == "crashed":
            return f"≥ {duration(self.milliseconds)}" if self.milliseconds >= 1 else duration(None)
        return duration(self.milliseconds if self.has_run else None)

    @property
    def has_run(self) -> bool:
        return self.record.get("failure") not in ("invalid", "denied", "skipped", "held")

    @property
    def state(self) -> str:
        if self.record.get("running"):
            return "running" if self.alive else "crashed"
        return {wire.OK: "ok", wire.ERROR: "error"}.get(self.record["status_code"], "partial")

    def piece(self, name: str) -> ContentPart:
        kind, run_id, own_id = wire.key(self.record)
        return ContentPart(self.record.get(name) or "", (run_id, kind, own_id, name))

    def texts(self) -> list[str]:
        names = ("tool_name", "args", "result", "response", "status_message")
        return [text for name in names if isinstance(text := self.record.get(name), str)]


@dataclass(eq=False)
class StepItem(TimedItem):
    kind: ClassVar[str] = "step"
    number: int = 0
    cost: float | None = None
    shows_prompt: bool = False
    shows_response: bool = True
    continues: bool = False  # whether its request held messages from before this run

    @property
    def name(self) -> str:
        return str(self.record.get("model_used") or self.record.get("model_requested") or "Model")


@dataclass
class ArgumentSource:
    """A result, or one of the caller's values, that went into an argument."""

    argument: str
    reference: str
    name: str
    run_id: str | None = None
    call_id: str | None = None
    call: "CallItem | None" = None  # if it is in this run
    tool: str = ""  # if it is in another, and was looked up


@dataclass(eq=False)
class CallItem(TimedItem):
    kind: ClassVar[str] = "call"
    sources: list[ArgumentSource] = field(default_factory=list)
    users: list["CallItem"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.record["tool_name"])

    @property
    def ref(self) -> str | None:
        return self.record.get("ref")

    @property
    def complaint(self) -> str:
        text = self.record.get("status_message") or self.record.get("result") or ""
        if self.state == "crashed":
            return "The run stopped while this call ran."
        return text.removeprefix(f"Error executing {self.name}: ")


StoryItem = MessageItem | StepItem | CallItem


def tell(run: RunDetail, now: float) -> list[StoryItem]:
    status, ended = run.summary.status, run.summary.end_time.timestamp()
    alive = status == "running" or (status == "incomplete" and now - ended < wire.LEASE)
    seen = now if alive else ended
    steps = [
        StepItem(record, alive, seen, number, run.step_costs.get(record["step_id"]))
        for number, record in enumerate(run.steps, 1)
    ]
    calls = calls_by_step(steps, [CallItem(record, alive, seen) for record in run.tool_calls])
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
    return _with_own_texts(run, items, asked, has_system=bool(system))


def _with_own_texts(
    run: RunDetail, items: list[StoryItem], asked: RecordedMessage | None, has_system: bool
) -> list[StoryItem]:
    """Add the run's prompts and response, unless the steps have told them."""
    users = [item.said for item in items if isinstance(item, MessageItem) and item.said.role == "user"]
    if asked and not any(before_cut(asked.text) in said.text for said in users):
        items.insert(0, MessageItem(asked))
    if not has_system and (system := _own_text(run, "system", "prompt", "system_prompt")):
        items.insert(0, MessageItem(system))
    answer = _own_text(run, "assistant", "response")
    if answer and not (run.steps and run.steps[-1].get("response") == answer.text):
        items.append(MessageItem(answer))
    return items


def own_place(run: RunDetail) -> links.ValueAddress:
    return run.summary.run_id, "run", run.record["run_id"] if run.record else ""


def _own_text(run: RunDetail, role: str, *keys: str) -> RecordedMessage | None:
    value = run.record
    for key in keys:
        value = (value or {}).get(key)
    place = (*own_place(run), *keys)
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
    for call in sorted(calls, key=lambda call: written.get(call.id, len(calls))):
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
            if said.role != "tool" or said.answers not in answered:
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
            origin.call = by_id.get(call_id) if run_of_source == run_id else None
            call.sources.append(origin)
        if not call.sources and call.state != "ok":
            call.sources = list(_sources_in_arguments(call, named, run_id))
        for source_call in {origin.call for origin in call.sources if origin.call}:
            source_call.users.append(call)
        if call.ref:
            named[call.ref] = call


def _sources_in_arguments(
    call: CallItem, named: dict[str, CallItem], run_id: str
) -> Iterator[ArgumentSource]:
    """The sources of a call that has none on record, since it still runs or is held."""
    for escaped, target in dict.fromkeys(REFERENCE.findall(call.piece("args").text[:20_000])):
        name = splits(target)[0][0]
        if not escaped and (source := named.get(name)):
            yield ArgumentSource("", target, name, run_id, source.id, source)
