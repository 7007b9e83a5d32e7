"""What each turn of a file did, in the form that a new attempt is compared with. No effect runs."""

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from byref.chatfile.replay.directives import Expectation
from byref.chatfile.replay.effects import Effect, StoredAnswer, comparable_arguments
from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.replay.stored import Replayer, StoredCall, stored_rounds
from byref.chatfile.script import Script
from byref.chatfile.states import FACTS_OF_THE_FILE
from byref.chatfile.writer import unanswered
from byref.messages import EXTRA, Message, ToolResponse, added_as
from byref.refs.labels import exact_value
from byref.tools.tool import Tool
from byref.values.digests import canonical_json
from byref.workspace.call_each import LISTS
from byref.workspace.hooks import Call
from byref.workspace.outcomes import failure_text, message_in

_FAILURE_OF = {"failed": "error", "denied": "denied", "not_run": "skipped", "unknown": "unknown"}
_LIST_OF = {failure: name for name, failure in _FAILURE_OF.items()} | {None: "done"}


@dataclass
class StoredTurn:
    """A message of the user's, and all up to the next."""

    position: int  # of that message in the file's conversation
    first_position: int  # the same, unless other messages of the user's come right before it
    place: str
    expectations: list[Expectation] = field(default_factory=list)
    # The rest is filled in by `Baseline`.
    start: int = 0  # the position of the message in the baseline's history
    replies: int = 0
    calls_a_tool: bool = False
    effects: list[Effect] = field(default_factory=list)
    skipped: str | None = None  # why no model can be tested on it
    broken: str | None = None  # why no model could pass it with today's tools


def turns_of(script: Script) -> list[StoredTurn]:
    """A message that the user's next one follows at once is no turn, and nor is one that byref added."""
    turns: list[StoredTurn] = []
    prompts, is_answered = script.transcript.prompts, True
    for position, message in enumerate(script.transcript.messages):
        if message["role"] != "user":
            is_answered = True
        elif not added_as(message):
            first = position if is_answered else turns.pop().first_position
            turns.append(StoredTurn(position, first, prompts[position].place()))
            is_answered = False
    return turns


class Baseline:
    """Goes through the file once. A read-only call runs only if the file lacks its value.

    Where it lacks the value of an effect, the result's text stands in, for the stored turn and the new alike.
    """

    def __init__(
        self,
        script: Script,
        turns: Sequence[StoredTurn],
        tools: Sequence[Tool],
        varying: Sequence[TypedPattern],
    ) -> None:
        transcript = script.transcript
        # A file with comments on its calls and no names comes from a chat that had references off.
        self.references = bool(transcript.names or not transcript.entries)
        self.history: list[Message] = []  # with a result for each call, and a name where references are on
        self._is_by_hand = self.references and not transcript.names
        self._replayer = Replayer(script, tools, self._intercept)
        self.results, self.given = self._replayer.results, self._replayer.given
        self._varying = varying
        self._asked: list[Call] = []  # the effects of the call under way
        self._stand_ins: set[str] = set()  # names
        self._effects_behind: dict[str, frozenset[str]] = {}  # by name, as in `Effect.after`

        starting, position = {turn.position: turn for turn in turns}, 0
        turn = StoredTurn(0, 0, "")  # takes what comes before the first
        for message, calls in stored_rounds(script):
            if position in starting:
                turn, self._effects_behind = starting[position], {}
                turn.start = len(self.history)
            position += 1 + sum(stored.result is not None for stored in calls)
            turn.replies += message["role"] == "assistant"
            self.history.append(_for_another_model(message))
            earlier = len(turn.effects)
            self.history += [self._take(stored, turn) for stored in calls]
            _excuse_corrected(turn.effects, earlier)
        for turn in turns:
            turn.skipped = turn.skipped or _nothing_to_check(turn, tools)

    async def _intercept(self, call: Call, run: Callable[[Call], Awaitable[Any]]) -> Any:
        if call.tool.read_only:
            return await run(call)
        self._asked.append(call)
        return None

    def _take(self, stored: StoredCall, turn: StoredTurn) -> Message:
        """Give the call's name its value, and add its effects to the turn. Returns its result."""
        replayer = self._replayer
        name, tool, sources = replayer.name(stored), replayer.target(stored), replayer.sources(stored)
        after = frozenset[str]().union(*(self._effects_behind.get(source, ()) for source in sources))
        is_valid = stored.failure != "invalid"
        turn.calls_a_tool |= is_valid
        turn.skipped = turn.skipped or replayer.lacks(sources)
        if tool is None and is_valid and stored.failure != "skipped":
            turn.broken = turn.broken or f"{stored.block.place()}: {replayer.no_such_tool(stored)}"
        if self._stand_ins.intersection(sources):
            self._stand_ins.add(name)

        if tool is not None and not tool.read_only and is_valid:
            value = self._take_effects(stored, name, turn, after)
            after = frozenset([stored.call.id])
        else:
            value = self._value_of_read(stored, name)
        self._effects_behind[name] = after
        if stored.failure:
            replayer.lose(stored, name)
        else:
            replayer.keep(stored, name, value)
        result = _for_another_model(stored.result or unanswered(stored.entry))
        if self._is_by_hand:
            result[EXTRA]["ref"] = name
        return result

    def _value_of_read(self, stored: StoredCall, name: str) -> Any:
        try:
            return self._replayer.stored_value(stored)
        except LookupError:
            if not (stored.failure or stored.is_masked):
                ran, value = self._replayer.run(stored, name)
                if not ran.failure:
                    return value
        return self._stand_in(stored, name)

    def _stand_in(self, stored: StoredCall, name: str) -> Any:
        self._stand_ins.add(name)
        return StoredAnswer().value if stored.result is None else exact_value(stored.text, "json")

    def _take_effects(self, stored: StoredCall, name: str, turn: StoredTurn, after: frozenset[str]) -> Any:
        """Resolve the call as a chat would, up to where its tool would run. Returns the call's value."""
        self._asked = []
        ran, listed = self._replayer.run(stored, name)
        if ran.failure and stored.failure != "skipped":
            cause = (
                f"{stored.block.place()}: {stored.call.name} cannot be called as it was: {message_in(ran)}"
            )
            if stored.is_masked or name in self._stand_ins:
                turn.skipped = turn.skipped or f"the file lacks a value that {stored.call.name} needs"
            elif not turn.skipped:
                turn.broken = turn.broken or cause
        try:
            value = self._replayer.stored_value(stored)
        except LookupError:
            value = self._stand_in(stored, name)

        is_each = self._replayer.job(stored) == "call_each"
        if stored.failure:
            message = stored.text.removeprefix(failure_text(stored.call.name, ""))
            answers = [StoredAnswer(message, stored.failure)] * len(self._asked)
        elif is_each and not ran.failure:
            own_arguments = [entry["arguments"] for entry in listed["done"]]
            answers = _answers_to_items(stored, value, own_arguments)
            if not _is_listing(value):
                value = _listing(own_arguments, answers)
                if stored.facts.get("incomplete") and not any(answer.failure for answer in answers):
                    turn.skipped = turn.skipped or f"the file lacks the results of the items of {name}"
        else:
            content = stored.result and stored.result["content"]
            answers = [StoredAnswer(ToolResponse(content) if isinstance(content, list) else value)]
        for call, answer in zip(self._asked, answers, strict=False):
            arguments, place = comparable_arguments(call, self._varying), stored.block.place()
            effect = Effect(call.name, arguments, answer, stored.call.id, place, after, is_each)
            effect.is_optional = answer.failure == "skipped"
            turn.effects.append(effect)
        return value


def _for_another_model(message: Message) -> Message:
    """A copy without what only the file needs, and without reasoning that was signed for another prompt."""
    left_out = (*FACTS_OF_THE_FILE, "stored", "native")
    return message | {
        EXTRA: {name: fact for name, fact in message.get(EXTRA, {}).items() if name not in left_out}
    }


def _excuse_corrected(effects: list[Effect], latest_round: int) -> None:
    """A model need not repeat a failed call that a later reply of the stored turn got right."""
    succeeded = {effect.tool for effect in effects[latest_round:] if not effect.answer.failure}
    for effect in effects[:latest_round] if succeeded else ():
        effect.is_optional |= effect.answer.failure is not None and effect.tool in succeeded


def _nothing_to_check(turn: StoredTurn, tools: Sequence[Tool]) -> str | None:
    if turn.expectations or turn.calls_a_tool:
        return None
    if not turn.replies:
        return "it has neither a stored reply nor an expectation"
    if all(tool.read_only and not tool.approve for tool in tools):  # No model could ask for an effect.
        return "it has neither a call nor an expectation"
    return None


def _is_listing(value: Any) -> bool:
    """Whether it has the shape of a result of `call_each`."""
    return isinstance(value, dict) and all(
        isinstance(entries := value.get(name, []), list) and all(isinstance(each, dict) for each in entries)
        for name in LISTS
    )


def _answers_to_items(stored: StoredCall, value: Any, own_arguments: list[Any]) -> list[StoredAnswer]:
    """From the call's stored value, or else from the texts that a download lists in its comment."""
    if _is_listing(value):
        by_arguments: dict[str, deque[StoredAnswer]] = {}
        for name in LISTS:
            for entry in value.get(name, []):
                answer = StoredAnswer(entry.get("result", StoredAnswer().value))
                if name != "done":
                    answer = StoredAnswer(str(entry.get("error", "")), _FAILURE_OF[name])
                by_arguments.setdefault(canonical_json(entry.get("arguments")), deque()).append(answer)
        queues = [by_arguments.get(canonical_json(own)) for own in own_arguments]
        return [queue.popleft() if queue else StoredAnswer() for queue in queues]
    items = stored.facts.get("items", [])
    if len(items) != len(own_arguments):
        return [StoredAnswer()] * len(own_arguments)
    return [
        StoredAnswer(text.partition(": ")[2], failure) if failure else StoredAnswer(exact_value(text, "json"))
        for text, failure in items
    ]


def _listing(own_arguments: list[Any], answers: list[StoredAnswer]) -> dict[str, list[dict[str, Any]]]:
    lists: dict[str, list[dict[str, Any]]] = {name: [] for name in LISTS}
    for own, answer in zip(own_arguments, answers, strict=True):
        entry = {"arguments": own, "error" if answer.failure else "result": answer.value}
        lists[_LIST_OF.get(answer.failure, "failed")].append(entry)
    return lists
