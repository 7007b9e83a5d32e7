"""Asks a model one turn of a file again, and judges what it does. No effect runs."""

import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from byref.chat.chats import Chat
from byref.chat.history import copied
from byref.chat.options import MAX_STEPS
from byref.chatfile.reader import Transcript
from byref.chatfile.replay.effects import AwaitedEffects, Difference, StoredAnswer, comparable_arguments
from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.replay.stored import without_approval
from byref.chatfile.replay.turns import Baseline, StoredTurn
from byref.chatfile.script import Script
from byref.chatfile.states import chat_from, ref_of, state_of
from byref.errors import Abort, AuthError, ModelError, UsageError
from byref.messages import Message, Reply, Usage, added_as, text_of, to_block
from byref.models.model import Model
from byref.models.request import Request
from byref.record import api, wire
from byref.refs.results import NOT_STORED, Entry, number_of
from byref.tools.tool import Tool
from byref.workspace.hooks import Call, Deny, Stop

_UNFINISHED = {"max_steps": "it ran out of steps", "length": "its reply was cut off"}


@dataclass(frozen=True)
class Contender:
    """What is put to the test: a model, and perhaps a system text in place of the file's."""

    name: str
    model: Model
    system_file: str | None = None
    system: str | None = None

    def __str__(self) -> str:
        return f"{self.name} with {self.system_file}" if self.system_file else self.name


@dataclass
class Attempt:
    """It has passed unless it has a `difference`, or an `error` from a request that brought no reply."""

    contender: Contender
    turn: StoredTurn
    usage: Usage
    seconds: float
    difference: Difference | None = None
    error: str | None = None
    run_id: str | None = None

    @property
    def status(self) -> str:
        return "error" if self.error else "failed" if self.difference else "passed"

    def lines(self) -> list[str]:
        """What a person is told of an attempt that did not pass."""
        what = f"failed: {self.difference.text}" if self.difference else f"gave no reply: {self.error}"
        lines = [f"{self.turn.place}: {self.contender} {what}"]
        if self.difference and self.difference.texts.differs:
            lines += self.difference.texts.diff()
        return lines + ([f"  byref show {self.run_id}"] if self.run_id else [])


class Examiner:
    """Makes attempts at the turns of one file. Each starts from the stored conversation before its turn."""

    def __init__(
        self, script: Script, baseline: Baseline, tools: Sequence[Tool], varying: Sequence[TypedPattern]
    ) -> None:
        self._script, self._baseline, self._varying = script, baseline, varying
        self._tools = without_approval(tools)

    def attempt(
        self, turn: StoredTurn, contender: Contender, *, max_steps: int | None = None, record: bool = True
    ) -> Attempt:
        """By default the model gets twice the rounds that the stored turn took, and at least ten."""
        judge = _Judge(turn, self._varying)
        chat = self._chat_before(turn, contender, judge, record=record)
        steps = max(MAX_STEPS, 2 * turn.replies) if max_steps is None else max_steps
        with api.run() if record else contextlib.nullcontext() as run:
            started, difference, error = time.monotonic(), None, None
            try:
                reply = chat(self._message_of(turn), max_steps=steps)
                difference = judge.verdict(reply)
            except AuthError:
                raise  # Every other attempt would end in the same way.
            except ModelError as cause:
                error = str(cause)
            seconds = time.monotonic() - started
            attempt = Attempt(contender, turn, chat.usage, seconds, difference, error)
            if run is not None:
                attempt.run_id = run.run_id
                facts = {"test": turn.place, "test_contender": contender, "test_result": attempt.status}
                run.metadata({name: str(fact) for name, fact in facts.items()})
                if attempt.status != "passed":
                    run.status(wire.ERROR, difference.text if difference else error)
        return attempt

    def _message_of(self, turn: StoredTurn) -> Message:
        """The user's message, with what the model was then told of values and of the answer's type."""
        message, *following = self._baseline.history[turn.start :]
        added = takewhile(added_as, following)
        notes = [text_of(each["content"]) for each in added if added_as(each) != "next_name"]
        if isinstance(content := message["content"], list):
            return message | {"content": [*content, *map(to_block, notes)]}
        return message | {"content": "\n\n".join(filter(None, [content, *notes]))}

    def _chat_before(self, turn: StoredTurn, contender: Contender, judge: "_Judge", *, record: bool) -> Chat:
        baseline = self._baseline
        messages = copied(baseline.history[: turn.start])
        names = [name for name in map(ref_of, messages) if name]
        last_number = max((number_of(name) or 0 for name in names), default=0)
        state = state_of(Transcript(messages, last_number=last_number), None, to_run=False)
        state.system = self._script.system_text(
            state.system if contender.system is None else contender.system
        )
        chat = chat_from(
            Chat,
            self._script.with_settings(contender.model),
            self._tools,
            state,
            None,
            tc_refs=True if baseline.references and self._tools else None,
            around_call=judge.around_call,
            around_request=judge.around_request,
            record=record,
        )
        for name in (*names, *baseline.given):
            if name in baseline.results:
                chat.results.keep(name, Entry(baseline.results.entries[name].value), None)
            elif name in baseline.given:
                chat.results.forget(name, NOT_STORED)
        return chat


class _Judge:
    """Stands between the model and the tools for one attempt, which ends at the first difference."""

    def __init__(self, turn: StoredTurn, varying: Sequence[TypedPattern]) -> None:
        self._turn, self._varying = turn, varying
        self._awaited = AwaitedEffects(turn.effects)
        self._called: set[str] = set()
        self._difference: Difference | None = None

    async def around_call(self, call: Call, run: Callable[[Call], Awaitable[Any]]) -> Any:
        self._called.add(call.name)
        if call.tool.read_only:
            return await run(call)
        found: StoredAnswer | Difference = StoredAnswer()
        if self._difference is not None:
            found = self._difference
        elif self._turn.replies:  # Otherwise the file does not say which effects are right.
            try:
                found = self._awaited.take(call.name, comparable_arguments(call, self._varying))
            except UsageError as error:  # It is the file's fault, so the model must not get it as a result.
                raise Abort(str(error)) from None
        if isinstance(found, StoredAnswer):
            return found.play()
        self._difference = found
        return Deny("The stored turn has no such call here.")

    async def around_request(self, request: Request, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        if self._difference is not None:
            raise Stop
        return await send(request)

    def verdict(self, reply: Reply) -> Difference | None:
        turn = self._turn
        if difference := self._difference or self._awaited.first_missing():
            return difference
        if reply.finish_reason in _UNFINISHED:
            return Difference(_UNFINISHED[reply.finish_reason])
        for expectation in turn.expectations:
            if unmet := expectation.unmet(reply.text, self._called, reply.usage):
                return Difference(f"{unmet} ({expectation.place})")
        # A bound says nothing of the work: a model that does none meets it best.
        says_more = turn.effects or not all(expectation.is_bound for expectation in turn.expectations)
        if turn.calls_a_tool and not self._called and not says_more:
            return Difference("it called no tool, and the stored turn did")
        return None
