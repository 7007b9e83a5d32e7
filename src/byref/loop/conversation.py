"""All that a chat remembers: its history, its results, the round under way, and what it has used."""

import copy
import json
from typing import Any, Self

from byref.errors import UsageError
from byref.loop.compaction import Compaction
from byref.loop.round import Round
from byref.loop.setup import Setup
from byref.messages import EXTRA, Message, ToolCall, Usage, text_of, to_message
from byref.refs.labels import unlabelled
from byref.refs.results import FAILED, NOT_STORED, Results

AMBIGUOUS = "the history gives this name to two calls. Call the tool again"


def ignore(event: Any) -> None:
    """Where events go between turns."""


class Conversation:
    def __init__(self, results: Results) -> None:
        self.hist: list[Message] = []
        self.results = results
        self.references = False
        self.usage = Usage()
        self.compaction = Compaction()
        self.used_ids: set[str] = set()
        # The round under way. It enters the history whole, once each of its calls has a result.
        self.asked: Message | None = None
        self.round: Round | None = None
        self.unreadable: dict[str, Any] = {}  # stored values that this process cannot read, to store again
        self.memo: dict[Any, Any] = {}
        self._known: list[Message] = []  # the history as we left it

    def new_round(self, setup: Setup) -> Round:
        return Round(setup, self.results if self.references else None, ignore)

    def extend(self, messages: list[Message]) -> None:
        self.hist += messages
        self._known += messages

    def withdraw(self, count: int) -> None:
        del self.hist[-count:], self._known[-count:]

    def commit(self) -> list[Message]:
        assert self.asked is not None and self.round is not None
        messages = [self.asked, *self.round.messages()]
        self.results.trim(spare=len(self.round.jobs))
        self.asked = self.round = None
        self.extend(messages)
        return messages

    def adopt_edits(self) -> None:
        """Take in messages that we did not write, so that their names and ids are never given out again."""
        if self.hist == self._known:
            return
        known = set(map(id, self._known))
        try:
            for position, item in enumerate(self.hist):
                if id(item) not in known:
                    message = self.hist[position] = to_message(item)
                    self.used_ids.update(
                        ToolCall.from_dict(call).id for call in message.get("tool_calls") or ()
                    )
                    if message["role"] == "tool" and "ref" in message.get(EXTRA, ()):
                        self._adopt_result(message)
        except (UsageError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"hist[{position}] is not in the Chat Completions shape: {error!r}") from None
        self._known = self.hist.copy()

    def _adopt_result(self, message: Message) -> None:
        results, name, call_id = self.results, message[EXTRA]["ref"], message["tool_call_id"]
        if results.call_ids.get(name, call_id) != call_id:
            results.pop(name, None)
            results.missing[name] = AMBIGUOUS
        elif name not in results and name not in results.missing:
            try:
                results.keep(name, value_in(message), len(text_of(message["content"])))
            except LookupError:
                results.missing[name] = FAILED if message[EXTRA].get("error") else NOT_STORED
        results.claim(name, call_id)

    def reopen_last_round(self, setup: Setup) -> None:
        """If the history ends in calls that lack results, make them the round under way."""
        start = len(self.hist) - 1
        while start >= 0 and self.hist[start]["role"] == "tool":
            start -= 1
        calls = [
            ToolCall.from_dict(call)
            for call in (self.hist[start].get("tool_calls") or () if start >= 0 else ())
        ]
        answers = {message["tool_call_id"]: message for message in self.hist[start + 1 :]}
        if all(call.id in answers for call in calls):
            return
        self.asked, self.round = self.hist[start], self.new_round(setup)
        self.withdraw(len(self.hist) - start)
        self.round.accept()
        for call in calls:
            answer = answers.get(call.id, {})
            extra = answer.get(EXTRA, {})
            job = self.round.add(call, extra.get("ref"), named=not answer or "ref" in extra)
            if answer:
                job.content, job.form = unlabelled(answer), extra.get("form")
                job.failure = extra.get("failure", "error") if extra.get("error") else None

    def fork(self, setup: Setup) -> Self:
        other = copy.copy(self)
        other.results, other.used_ids, other.memo = self.results.fork(), self.used_ids.copy(), {}
        other.compaction = copy.copy(self.compaction)
        other.hist, other.asked, other._known = copy.deepcopy((self.hist, self.asked, self._known))
        if self.round is not None:
            other.round = other.new_round(setup)
            other.round.accept()
            for job in self.round.jobs:
                twin = other.round.add(job.call, job.ref, named=job.ref is not None)
                for name in job.__struct_fields__:
                    setattr(twin, name, getattr(job, name))
        return other


def value_in(message: Message) -> Any:
    """The value of a result that was shown whole. Raises `LookupError` for any other."""
    form, content = message[EXTRA].get("form"), unlabelled(message)
    if form is None or not isinstance(content, str):
        raise LookupError(message[EXTRA].get("ref"))
    try:
        return json.loads(content) if form == "json" else content
    except (ValueError, RecursionError):  # edited since, and text is what it now is
        return content
