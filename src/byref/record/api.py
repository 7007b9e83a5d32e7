"""Recording by hand: `run`, `step`, `tool_call` and `submit_feedback`, with contextcompany's interface."""

from __future__ import annotations

import os
import threading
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
from byref.record.outbox import Outbox, warn_once
from byref.record.scope import active_run
from byref.record.values import as_text, describe, excerpt, prepare
from byref.record.wire import Record, format_time
from byref.values.credentials import Masker

__all__ = ["Call", "Run", "Step", "flush", "run", "step", "submit_feedback", "tool_call"]

Score = Literal["thumbs_up", "thumbs_down"]

enclosing_call: ContextVar[Callable[[], str | None] | None] = ContextVar("enclosing_call", default=None)
"""Set inside a call or a chat of the active run. It gives the id of the call, if there is one."""


def new_id() -> str:
    """A UUID4, at a third of the cost of `uuid.uuid4`."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def _id(given: Any) -> str:
    return new_id() if given is None or given == "" else as_text(given)[:1000]


def _text(value: Any) -> str | None:
    return None if value is None else as_text(value)


def _number(value: Any) -> Any:
    """A plain number from a NumPy one or a `Decimal`. What is none is set aside when the record ends."""
    if value is None or type(value) is int:
        return value
    with suppress(Exception):
        number = float(value)
        return int(number) if number.is_integer() else number
    return as_text(value)


def _write(record: Record, outbox: Outbox, masker: Masker) -> bool:
    try:
        outbox.put(prepare(record, masker))
    except Exception:
        warn_once("write", "a record could not be written.", with_traceback=True)
        return False
    return True


class _Recorded:
    """What runs, steps and calls share. `fields` is the record so far."""

    _required: ClassVar[dict[str, Any]]  # with what a `with` block records if one was never set

    def __init__(self, fields: Record, outbox: Outbox, masker: Masker) -> None:
        self.fields = fields
        self.outbox = outbox
        self.masker = masker
        self.has_ended = False
        fields["status_code"] = wire.OK
        fields["start_time"] = format_time(time.time())

    @property
    def run_id(self) -> str:
        return str(self.fields["run_id"])

    def _set(self, **fields: Any) -> Self:
        self.fields.update({name: value for name, value in fields.items() if value is not None})
        return self

    def status(self, code: int, message: str | None = None) -> Self:
        """Set the status: 0 for success, 1 for partial success, 2 for an error."""
        return self._set(status_code=_number(code), status_message=_text(message))

    def end(self) -> None:
        """Commit the record. Raises `ValueError`, and stays open, if a required field is missing."""
        self._check_open()
        for name in self._required:
            if name not in self.fields:
                kind, setter = self.fields["type"].replace("_", " "), name.removeprefix("tool_")
                raise UsageError(f"[TCC] Cannot end {kind}: {name} is required. Call .{setter}(...) first.")
        self.finish()

    def error(self, status_message: str = "") -> None:
        """Commit the record as failed, whatever fields it has."""
        self._check_open()
        self.status(
            wire.ERROR, None if isinstance(status_message, str) and not status_message else status_message
        )
        self.finish()

    def _check_open(self) -> None:
        if self.has_ended:
            raise RuntimeError(f"[TCC] This {self.fields['type'].replace('_', ' ')} has already ended.")

    def announce(self) -> None:
        """Commit a record that says this is under way."""
        self._commit(time.time(), running=True)

    def finish(self, at: float | None = None, error: BaseException | None = None) -> None:
        """Commit the record as it stands, unless that has been done."""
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
        _write(record, self.outbox, self.masker)

    def __enter__(self) -> Self:
        self._check_open()
        self.fields["start_time"] = format_time(time.time())
        self._outer = active_run.get(), enclosing_call.get()
        self._enter()
        self.announce()
        return self

    def _enter(self) -> None:
        """Say what the block is inside of."""

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # Not `reset`, which raises when a generator is closed from another context.
        active_run.set(self._outer[0])
        enclosing_call.set(self._outer[1])
        self.finish(error=error)


class Call(_Recorded):
    """One call of a tool."""

    _required: ClassVar = {"tool_name": "unknown"}

    def __init__(self, run_id: str, call_id: Any, name: Any, outbox: Outbox, masker: Masker) -> None:
        super().__init__(
            {"type": "tool_call", "run_id": run_id, "tool_call_id": _id(call_id)}, outbox, masker
        )
        self.name(name)

    @property
    def tool_call_id(self) -> str:
        return str(self.fields["tool_call_id"])

    def name(self, tool_name: str) -> Self:
        return self._set(tool_name=_text(tool_name))

    def args(self, value: Any) -> Self:
        """Set the arguments: a string as it is, anything else as JSON, as it is now."""
        self.fields["args"] = as_text(value)
        return self

    def result(self, value: Any) -> Self:
        """Set the result: a string as it is, anything else as JSON, as it is now."""
        self.fields["result"] = as_text(value)
        return self

    def _enter(self) -> None:
        if (outer := active_run.get()) and outer.run_id == self.run_id:
            enclosing_call.set(lambda: self.tool_call_id)


class Step(_Recorded):
    """One request to a model."""

    _required: ClassVar = {"prompt": "", "response": ""}

    def __init__(self, run_id: str, step_id: Any, outbox: Outbox, masker: Masker) -> None:
        super().__init__({"type": "step", "run_id": run_id, "step_id": _id(step_id)}, outbox, masker)

    @property
    def step_id(self) -> str:
        return str(self.fields["step_id"])

    def prompt(self, text: str) -> Self:
        return self._set(prompt=_text(text) or "")

    def response(self, text: str) -> Self:
        return self._set(response=_text(text) or "")

    def model(self, requested: str | None = None, used: str | None = None) -> Self:
        return self._set(model_requested=_text(requested), model_used=_text(used))

    def finish_reason(self, reason: str) -> Self:
        return self._set(finish_reason=_text(reason))

    def tokens(
        self,
        prompt_uncached: int | None = None,
        prompt_cached: int | None = None,
        completion: int | None = None,
    ) -> Self:
        return self._set(
            prompt_uncached_tokens=_number(prompt_uncached),
            prompt_cached_tokens=_number(prompt_cached),
            completion_tokens=_number(completion),
        )

    def cost(self, real_total: float) -> Self:
        """Set what the request really cost, in US dollars."""
        return self._set(real_total_cost=_number(real_total))

    def tool_definitions(self, definitions: Any) -> Self:
        return self._set(tool_definitions=_text(definitions))

    def tool_call(self, tool_name: str | None = None, tool_call_id: str | None = None) -> Call:
        """Start a call that this step asked for."""
        call = Call(self.run_id, tool_call_id, tool_name, self.outbox, self.masker)
        call.fields["step_id"] = self.step_id
        return call


class Run(_Recorded):
    """One piece of work, from a prompt to a response. Chats inside `with run():` are recorded into it."""

    _required: ClassVar = {"prompt": {"user_prompt": ""}}

    def __init__(
        self,
        run_id: str | None = None,
        session_id: str | None = None,
        conversational: bool | None = None,
        api_key: str | None = None,
        tcc_url: str | None = None,
    ) -> None:
        outer = active_run.get()
        if outer and not (tcc_url or api_key):
            tcc_url, api_key = outer.destination
        self.destination: tuple[str | None, str | None] = (_text(tcc_url), _text(api_key))
        masker = outer.masker if outer else Masker()  # a tool may hand its arguments on to its own chat
        super().__init__({"type": "run", "run_id": _id(run_id)}, outbox_for(*self.destination), masker)
        self._set(session_id=_text(session_id), conversational=conversational)
        self.call_ids: set[str] = set()  # those that chats have taken
        self.responder: object = None  # the chat that set the response, if it was one
        self._is_announced = False
        if outer and outer.run_id != self.run_id:
            call_id = enclosing_call.get()
            self._set(parent_run_id=outer.run_id, parent_call_id=call_id and call_id())

    def prompt(self, user_prompt: str, system_prompt: str | None = None) -> Self:
        self.fields["prompt"] = {"user_prompt": as_text(user_prompt)}
        if system_prompt is not None:
            self.fields["prompt"]["system_prompt"] = as_text(system_prompt)
        self.announce()
        return self

    def response(self, text: str) -> Self:
        self.responder = None
        return self._set(response=_text(text))

    def metadata(self, data: Mapping[str, Any] | None = None, **more: Any) -> Self:
        """Add to the run's metadata. Values are recorded as text."""
        added = {as_text(name): as_text(value) for name, value in {**(data or {}), **more}.items()}
        return self._set(metadata=self.fields.get("metadata", {}) | added)

    def step(self, step_id: str | None = None) -> Step:
        self._announce_once()
        return Step(self.run_id, step_id, self.outbox, self.masker)

    def tool_call(self, tool_name: str | None = None, tool_call_id: str | None = None) -> Call:
        self._announce_once()
        return Call(self.run_id, tool_call_id, tool_name, self.outbox, self.masker)

    def feedback(self, score: Score | None = None, text: str | None = None) -> bool:
        tcc_url, api_key = self.destination
        return submit_feedback(self.run_id, score, text, api_key, tcc_url)

    def _announce_once(self) -> None:
        if not self._is_announced:
            self.announce()

    def announce(self) -> None:
        if self.has_ended:
            return
        if not self._is_announced:
            self._is_announced = True
            _heartbeat.watch(self)
        # It is repeated for as long as the run lasts, so it is kept small.
        prompt = self.fields.get("prompt", {})
        prompt = {name: excerpt(text) for name, text in list(prompt.items())}
        self._commit(time.time(), running=True, prompt=prompt or None, response=None, history=None)

    def _enter(self) -> None:
        active_run.set(self)
        enclosing_call.set(None)


class _Heartbeat:
    """Repeats the running record of each open run. When that stops, readers know that it has crashed."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._runs: weakref.WeakValueDictionary[int, Run] = weakref.WeakValueDictionary()
        self._started = threading.Lock()

    def watch(self, run: Run) -> None:
        self._runs[id(run)] = run
        if self._started.acquire(blocking=False):
            with suppress(RuntimeError):  # the interpreter is shutting down
                threading.Thread(target=self._beat, name="byref-heartbeat", daemon=True).start()

    def _beat(self) -> None:
        while True:
            time.sleep(wire.HEARTBEAT)
            self._announce_all()

    def _announce_all(self) -> None:
        for reference in self._runs.valuerefs():  # a copy, made in one step
            if run := reference():
                run.announce()


_heartbeat = _Heartbeat()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_heartbeat.reset)


def run(
    run_id: str | None = None,
    session_id: str | None = None,
    conversational: bool | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> Run:
    """Start a run. It goes to `tcc_url`, `TCC_URL` or `TCC_BASE_URL`, or else to the local store."""
    return Run(run_id, session_id, conversational, api_key, tcc_url)


def _home_of(run_id: str, tcc_url: str | None, api_key: str | None) -> tuple[Outbox, Masker]:
    outer = active_run.get()
    if outer and outer.run_id == run_id and not (tcc_url or api_key):
        return outer.outbox, outer.masker
    return outbox_for(_text(tcc_url), _text(api_key)), Masker()


def step(
    run_id: str, step_id: str | None = None, api_key: str | None = None, tcc_url: str | None = None
) -> Step:
    """Start a step of the run with this id."""
    return Step(_id(run_id), step_id, *_home_of(run_id, tcc_url, api_key))


def tool_call(
    run_id: str,
    tool_call_id: str | None = None,
    tool_name: str | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> Call:
    """Start a tool call of the run with this id."""
    return Call(_id(run_id), tool_call_id, tool_name, *_home_of(run_id, tcc_url, api_key))


def submit_feedback(
    run_id: str,
    score: Score | None = None,
    text: str | None = None,
    api_key: str | None = None,
    tcc_url: str | None = None,
) -> bool:
    """Record what a user thought of a run, before or after its end. True once it is on its way."""
    score_text, text = _text(score) or None, _text(text) or None
    if not (score_text or text):
        raise UsageError("[TCC] Feedback needs a score or a text.")
    if text and len(text) > wire.MAX_FEEDBACK:
        raise UsageError(f"[TCC] Feedback text has {len(text)} characters; the limit is {wire.MAX_FEEDBACK}.")
    record = {
        "type": "feedback",
        "run_id": _id(run_id),
        "feedback_id": new_id(),
        "start_time": format_time(time.time()),
        "score": score_text,
        "text": text and Masker().mask(text)[: wire.MAX_FEEDBACK],  # a mask can be longer than its secret
    }
    return _write(record, outbox_for(_text(tcc_url), _text(api_key), feedback=True), Masker())
