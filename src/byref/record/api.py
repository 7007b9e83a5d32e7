"""Recording by hand: `run`, `step`, `tool_call` and `submit_feedback`, with contextcompany's interface."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, ClassVar, Literal, Self

from byref.errors import UsageError
from byref.record import wire
from byref.record.destinations import flush, outbox_for
from byref.record.heartbeat import heartbeat
from byref.record.outbox import Outbox
from byref.record.scope import active_run
from byref.record.values import as_text, describe, excerpt
from byref.record.wire import Record, format_time
from byref.record.writer import RecordWriter

__all__ = [
    "RecordedCall",
    "RecordedRun",
    "RecordedStep",
    "flush",
    "run",
    "step",
    "submit_feedback",
    "tool_call",
]

Score = Literal["thumbs_up", "thumbs_down"]

enclosing_call: ContextVar[Callable[[], str | None] | None] = ContextVar("enclosing_call", default=None)
"""Set inside a call or a chat of the active run. It gives the id of the call, if there is one."""

# By run id, so that what is started with only that id is masked with the run's secrets too.
_writers: weakref.WeakValueDictionary[str, RecordWriter] = weakref.WeakValueDictionary()


def new_id() -> str:
    """A UUID4, at a third of the cost of `uuid.uuid4`."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def _id(given: Any) -> str:
    return new_id() if given is None or given == "" else as_text(given)[:1000]


def _text(value: Any) -> str | None:
    return None if value is None else as_text(value)


def _number(value: Any) -> Any:
    """A plain number from a NumPy one or a `Decimal`. Anything else ends up in `invalid_fields`."""
    if value is None or type(value) is int:
        return value
    with suppress(Exception):
        number = float(value)
        return int(number) if number.is_integer() else number
    return as_text(value)


class _OpenRecord:
    """What runs, steps and calls share. `fields` is the record so far."""

    _required: ClassVar[dict[str, Any]]  # each with the value that a `with` block records if it is missing

    def __init__(self, fields: Record, outbox: Outbox, writer: RecordWriter) -> None:
        self.fields = fields
        self.outbox = outbox
        self.writer = writer
        self.has_ended = False
        fields["status_code"] = wire.OK
        fields["start_time"] = format_time(time.time())

    @property
    def run_id(self) -> str:
        """The id of the run that this record belongs to."""
        return str(self.fields["run_id"])

    def _set(self, **fields: Any) -> Self:
        self.fields.update({name: value for name, value in fields.items() if value is not None})
        return self

    def status(self, code: int, message: str | None = None) -> Self:
        """Set the status, without ending the record.

        Args:
            code: 0 for success, 1 for partial success, 2 for an error.
            message: What went wrong. Failures of a tool are grouped by it.
        """
        return self._set(status_code=_number(code), status_message=_text(message))

    def end(self) -> None:
        """Commit the record.

        Raises:
            ValueError: A required field is missing. The record stays open.
            RuntimeError: The record has already ended.
        """
        self._check_open()
        for name in self._required:
            if name not in self.fields:
                kind, setter = self.fields["type"].replace("_", " "), name.removeprefix("tool_")
                raise UsageError(f"[TCC] Cannot end {kind}: {name} is required. Call .{setter}(...) first.")
        self.finish()

    def error(self, status_message: str = "") -> None:
        """Commit the record as failed, whatever fields it has. `status_message` says what went wrong.

        Raises:
            RuntimeError: The record has already ended.
        """
        self._check_open()
        self.status(
            wire.ERROR, None if isinstance(status_message, str) and not status_message else status_message
        )
        self.finish()

    def _check_open(self) -> None:
        if self.has_ended:
            raise RuntimeError(f"[TCC] This {self.fields['type'].replace('_', ' ')} has already ended.")

    def announce(self) -> None:
        """Commit a record that says this is under way. A `with` block does so by itself."""
        self._commit(time.time(), running=True)

    def finish(self, at: float | None = None, error: BaseException | None = None) -> None:
        """Commit the record as it stands, unless that has been done. Unlike `end`, it never raises.

        Args:
            at: When it ended, in seconds since the epoch. By default, now.
            error: The exception that ended it, which is recorded with its traceback.
        """
        if self.has_ended:
            return
        self.has_ended = True
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.fields |= describe(error)
        if self.fields["status_code"] != wire.ERROR:
            self.fields = self._required | self.fields
        self._commit(at or time.time())

    def _commit(self, at: float, **more: Any) -> None:
        record = {**self.fields, "end_time": format_time(at), **more}
        if record["type"] == "tool_call":
            record.setdefault("tool_name", "unknown")
        self.writer.write(record, self.outbox)

    def __enter__(self) -> Self:
        self._check_open()
        self.fields["start_time"] = format_time(time.time())
        self._outer = active_run.get(), enclosing_call.get()
        self._enter()
        self.announce()
        return self

    def _enter(self) -> None:
        """Set the context variables by which a run that starts in the block finds its parent."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # `ContextVar.reset` would raise when a generator is closed from another context.
        active_run.set(self._outer[0])
        enclosing_call.set(self._outer[1])
        self.finish(error=error)


class RecordedCall(_OpenRecord):
    """One call of a tool. Setters return the call. `end()`, `error()` or a `with` block commits it."""

    _required: ClassVar = {"tool_name": "unknown"}

    def __init__(self, run_id: str, call_id: Any, name: Any, outbox: Outbox, writer: RecordWriter) -> None:
        super().__init__(
            {"type": "tool_call", "run_id": run_id, "tool_call_id": _id(call_id)}, outbox, writer
        )
        self.name(name)

    @property
    def tool_call_id(self) -> str:
        """The call's id within its run."""
        return str(self.fields["tool_call_id"])

    def name(self, tool_name: str) -> Self:
        """Set the name of the tool. `end()` needs one."""
        return self._set(tool_name=_text(tool_name))

    def args(self, value: object) -> Self:
        """Set the arguments: a string as it is, anything else as JSON. It is copied as it is now."""
        self.fields["args"] = as_text(value)
        return self

    def result(self, value: object) -> Self:
        """Set the result: a string as it is, anything else as JSON. It is copied as it is now."""
        self.fields["result"] = as_text(value)
        return self

    def _enter(self) -> None:
        if (outer := active_run.get()) and outer.run_id == self.run_id:
            enclosing_call.set(lambda: self.tool_call_id)


class RecordedStep(_OpenRecord):
    """One request to a model. Setters return the step. `end()`, `error()` or a `with` block commits it."""

    _required: ClassVar = {"prompt": "", "response": ""}

    def __init__(self, run_id: str, step_id: Any, outbox: Outbox, writer: RecordWriter) -> None:
        super().__init__({"type": "step", "run_id": run_id, "step_id": _id(step_id)}, outbox, writer)

    @property
    def step_id(self) -> str:
        """The step's id within its run."""
        return str(self.fields["step_id"])

    def prompt(self, text: str) -> Self:
        """Set what the model was sent. `end()` needs it."""
        return self._set(prompt=_text(text) or "")

    def response(self, text: str) -> Self:
        """Set what the model answered. `end()` needs it, even if it is empty."""
        return self._set(response=_text(text) or "")

    def model(self, requested: str | None = None, used: str | None = None) -> Self:
        """Set the model, by which the step is priced.

        Args:
            requested: The name in the request, such as "gpt-4o".
            used: The name in the reply, such as "gpt-4o-2024-08-06".
        """
        return self._set(model_requested=_text(requested), model_used=_text(used))

    def finish_reason(self, reason: str) -> Self:
        """Set why the model stopped, in the provider's word, such as "stop" or "tool_calls"."""
        return self._set(finish_reason=_text(reason))

    def tokens(
        self,
        prompt_uncached: int | None = None,
        prompt_cached: int | None = None,
        completion: int | None = None,
    ) -> Self:
        """Set the counts of tokens. One that is left out keeps its value.

        Args:
            prompt_uncached: Input tokens that were not read from the provider's cache.
            prompt_cached: Input tokens that were.
            completion: Output tokens, with those of reasoning.
        """
        return self._set(
            prompt_uncached_tokens=_number(prompt_uncached),
            prompt_cached_tokens=_number(prompt_cached),
            completion_tokens=_number(completion),
        )

    def cost(self, real_total: float) -> Self:
        """Set what the request really cost, in US dollars. Without it, the model's list price is used."""
        return self._set(real_total_cost=_number(real_total))

    def tool_definitions(self, definitions: object) -> Self:
        """Set the tools that the request offered: a string as it is, anything else as JSON."""
        return self._set(tool_definitions=_text(definitions))

    def tool_call(self, tool_name: str | None = None, tool_call_id: str | None = None) -> RecordedCall:
        """Start a call that this step asked for.

        Args:
            tool_name: The tool's name. It can also be set later, with `name()`.
            tool_call_id: An id that is unique within the run. By default, a new UUID.
        """
        call = RecordedCall(self.run_id, tool_call_id, tool_name, self.outbox, self.writer)
        call.fields["step_id"] = self.step_id
        return call


class RecordedRun(_OpenRecord):
    """One piece of work, from a prompt to a response. Chats inside `with run():` are recorded into it.

    Setters return the run. `end()`, `error()` or a `with` block commits it.
    """

    _required: ClassVar = {"prompt": {"user_prompt": ""}}

    def __init__(
        self,
        run_id: str | None = None,
        session_id: str | None = None,
        conversational: bool | None = None,
        api_key: str | None = None,
        tcc_url: str | None = None,
        *,
        writer: RecordWriter | None = None,
    ) -> None:
        outer = active_run.get()
        if outer and not (tcc_url or api_key):
            tcc_url, api_key = outer.destination
        self.destination: tuple[str | None, str | None] = (_text(tcc_url), _text(api_key))
        # Nested runs share a writer, since a tool may hand a secret on to its own chat.
        writer = outer.writer if outer else writer or RecordWriter()
        super().__init__({"type": "run", "run_id": _id(run_id)}, outbox_for(*self.destination), writer)
        self._set(session_id=_text(session_id), conversational=conversational)
        self.call_ids: set[str] = set()  # the ids of the calls that chats have recorded in this run
        self.response_is_from_a_chat = False  # if so, a later turn replaces it
        self._is_announced = False
        _writers[self.run_id] = writer
        if outer and outer.run_id != self.run_id:
            call_id = enclosing_call.get()
            self._set(parent_run_id=outer.run_id, parent_call_id=call_id and call_id())

    def prompt(self, user_prompt: str, system_prompt: str | None = None) -> Self:
        """Set what was asked, which is the run's title. `end()` needs it. The run now shows as running.

        Args:
            user_prompt: The user's message.
            system_prompt: The system text, if there is one.
        """
        self.fields["prompt"] = {"user_prompt": as_text(user_prompt)}
        if system_prompt is not None:
            self.fields["prompt"]["system_prompt"] = as_text(system_prompt)
        self.announce()
        return self

    def response(self, text: str) -> Self:
        """Set the final answer. Chats in the run's block do not replace it."""
        self.response_is_from_a_chat = False
        return self._set(response=_text(text))

    def metadata(self, data: Mapping[str, Any] | None = None, **more: Any) -> Self:
        """Add to the run's metadata, from a mapping, keywords or both. Values are recorded as text."""
        added = {as_text(name): as_text(value) for name, value in {**(data or {}), **more}.items()}
        return self._set(metadata=self.fields.get("metadata", {}) | added)

    def step(self, step_id: str | None = None) -> RecordedStep:
        """Start a request to a model. `step_id` is unique within the run, and by default a new UUID."""
        self._announce_once()
        return RecordedStep(self.run_id, step_id, self.outbox, self.writer)

    def tool_call(self, tool_name: str | None = None, tool_call_id: str | None = None) -> RecordedCall:
        """Start a call of a tool. To say which step asked for it, start it from that step.

        Args:
            tool_name: The tool's name. It can also be set later, with `name()`.
            tool_call_id: An id that is unique within the run. By default, a new UUID.
        """
        self._announce_once()
        return RecordedCall(self.run_id, tool_call_id, tool_name, self.outbox, self.writer)

    def feedback(self, score: Score | None = None, text: str | None = None) -> bool:
        """Record what a user thought of the run, before or after its end. True once it is on its way.

        Args:
            score: "thumbs_up" or "thumbs_down".
            text: A comment of up to 2,000 characters.

        Raises:
            ValueError: Both are missing, or the text is too long.
        """
        tcc_url, api_key = self.destination
        return submit_feedback(self.run_id, score, text, api_key, tcc_url)

    def _announce_once(self) -> None:
        if not self._is_announced:
            self.announce()

    def announce(self) -> None:
        """Commit a record that says the run is under way, and repeat it until the run ends."""
        if self.has_ended:
            return
        if not self._is_announced:
            self._is_announced = True
            heartbeat.watch(self)
        # This record is repeated for as long as the run lasts, so it is kept small.
        prompt = self.fields.get("prompt", {})
        prompt = {name: excerpt(text) for name, text in list(prompt.items())}
        self._commit(time.time(), running=True, prompt=prompt or None, response=None, history=None)

    def _enter(self) -> None:
        active_run.set(self)
        enclosing_call.set(None)


def run(
    run_id: str | None = None,
    session_id: str | None = None,
    conversational: bool | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> RecordedRun:
    """Start a run: one piece of work, from a prompt to a response.

    In `with run() as r:`, every chat of the block is recorded into it, and the block's end commits it.
    Without a block, set `r.prompt(...)` and call `r.end()`.

    Args:
        run_id: The run's id. By default, a new UUID.
        session_id: Groups the runs of one conversation. By default, that of the first chat in the block.
        conversational: Whether a person started the run with a message.
        api_key: Sent to the server as a bearer token. By default, `TCC_API_KEY`.
        tcc_url: Where the records go. By default, where those of an enclosing run go, else to `TCC_URL`
            or `TCC_BASE_URL`, else to the local store.
    """
    return RecordedRun(run_id, session_id, conversational, api_key, tcc_url)


def _writer_for(run_id: str) -> RecordWriter:
    return _writers.get(run_id) or RecordWriter()


def _outbox_of_run(run_id: str, tcc_url: str | None, api_key: str | None) -> Outbox:
    outer = active_run.get()
    if outer and outer.run_id == run_id and not (tcc_url or api_key):
        return outer.outbox
    return outbox_for(_text(tcc_url), _text(api_key))


def step(
    run_id: str, step_id: str | None = None, api_key: str | None = None, tcc_url: str | None = None
) -> RecordedStep:
    """Start a request to a model, where only the run's id is at hand. Otherwise use `r.step()`.

    Args:
        run_id: The id of the run that it belongs to.
        step_id: An id that is unique within the run. By default, a new UUID.
        api_key: Sent to the server as a bearer token. By default, `TCC_API_KEY`.
        tcc_url: Where the record goes. By default, as for `run`.
    """
    run_id = _id(run_id)
    return RecordedStep(run_id, step_id, _outbox_of_run(run_id, tcc_url, api_key), _writer_for(run_id))


def tool_call(
    run_id: str,
    tool_call_id: str | None = None,
    tool_name: str | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> RecordedCall:
    """Start a call of a tool, where only the run's id is at hand. Otherwise use `r.tool_call()`.

    Args:
        run_id: The id of the run that it belongs to.
        tool_call_id: An id that is unique within the run. By default, a new UUID.
        tool_name: The tool's name. It can also be set later, with `name()`.
        api_key: Sent to the server as a bearer token. By default, `TCC_API_KEY`.
        tcc_url: Where the record goes. By default, as for `run`.
    """
    run_id = _id(run_id)
    outbox = _outbox_of_run(run_id, tcc_url, api_key)
    return RecordedCall(run_id, tool_call_id, tool_name, outbox, _writer_for(run_id))


def submit_feedback(
    run_id: str,
    score: Score | None = None,
    text: str | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> bool:
    """Record what a user thought of a run, before or after its end. True once it is on its way.

    Args:
        run_id: The id of the run.
        score: "thumbs_up" or "thumbs_down".
        text: A comment of up to 2,000 characters.
        api_key: Sent to the server as a bearer token. By default, `TCC_API_KEY`.
        tcc_url: Where the feedback goes. By default, to `TCC_FEEDBACK_URL`, or else as for `run`.

    Raises:
        ValueError: There is neither a score nor a text, or the text is too long.
    """
    run_id = _id(run_id)
    score_text, text = _text(score) or None, _text(text) or None
    if not (score_text or text):
        raise UsageError("[TCC] Feedback needs a score or a text.")
    if text and len(text) > wire.MAX_FEEDBACK:
        raise UsageError(f"[TCC] Feedback text has {len(text)} characters; the limit is {wire.MAX_FEEDBACK}.")
    record = {
        "type": "feedback",
        "run_id": run_id,
        "feedback_id": new_id(),
        "start_time": format_time(time.time()),
        "score": score_text,
        "text": text,
    }
    return _writer_for(run_id).write(record, outbox_for(_text(tcc_url), _text(api_key), feedback=True))
