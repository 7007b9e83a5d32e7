"""Records a chat from its events. Each turn is a run, unless it is inside one that the user opened."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from byref import events
from byref.messages import Content, Message, ToolCall, text_of
from byref.models.providers import PROVIDERS
from byref.record import wire
from byref.record.api import Call, Run, Step, enclosing_call, new_id
from byref.record.outbox import Outbox, warn_once
from byref.record.scope import active_run
from byref.record.values import as_text, excerpt
from byref.record.wire import Record, format_time
from byref.refs.labels import NOTE
from byref.tools.tool import Tool
from byref.values.credentials import Masker
from byref.values.jsonform import to_json

_UNFINISHED = ("max_steps", "budget", "length", "refusal", "paused")
LINK_SECONDS = 3600.0  # a run that is older may have been pruned, so new records do not lean on it


@dataclass(frozen=True)
class _Place:
    """Where a call is recorded."""

    run_id: str
    tool_call_id: str
    step_id: str | None


@dataclass
class _ChatSoFar:
    """What has been recorded of one chat, so that nothing has to be recorded again."""

    outbox: Outbox
    session_id: str
    masker: Masker = field(default_factory=Masker)  # carries known secrets from run to run
    messages: list[Message] = field(default_factory=list)  # a copy of the last step's conversation
    step: Record | None = None  # a link to that step
    tools: Sequence[Tool] = ()
    tools_step: Record | None = None
    calls: dict[str, _Place] = field(default_factory=dict)
    linked_since: float = field(default_factory=time.time)

    def drop_old_links(self) -> None:
        if time.time() - self.linked_since > LINK_SECONDS:
            self.messages, self.tools, self.linked_since = [], (), time.time()

    def history(self, messages: list[Message]) -> Record:
        """A conversation, as what it adds to that of the last step."""
        keep = len(self.messages)
        if messages[:keep] != self.messages:  # quick, since the copies share their strings
            pairs = enumerate(zip(self.messages, messages, strict=False))
            keep = next((position for position, (old, new) in pairs if old != new), len(messages))
        added = _copy(messages[keep:])
        return {"messages": added, "base": self.step, "keep": keep} if keep else {"messages": added}

    def advance(self, messages: list[Message], step: Record) -> Record:
        """The `history` for a new step."""
        history = self.history(messages)
        self.messages[history.get("keep", 0) :] = history["messages"]
        self.step = step
        return history

    def describe_tools(self, tools: Sequence[Tool], step: Record) -> Record:
        """The fields that give a step's tool definitions."""
        if tools == self.tools or not tools:
            return {"tools_from": self.tools_step if tools else None}
        self.tools, self.tools_step = tools, step
        definitions = [
            {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
        ]
        return {"tool_definitions": to_json(definitions)}


def _free_provider(model: str) -> str | None:
    """Who serves a model on the user's own machine. Without that, it would be priced by its name."""
    prefix = model.partition("/")[0]
    is_free = prefix == "local" or (prefix in PROVIDERS and not PROVIDERS[prefix].key_required)
    return prefix if is_free else None


def _copy(value: Any) -> Any:
    """A JSON value that later edits to the history do not reach."""
    if isinstance(value, dict):
        return {str(key): _copy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    return value if type(value) in (int, float, bool, type(None)) else as_text(value)


def _images(content: Content) -> list[str] | None:
    blocks = content if isinstance(content, list) else ()
    return [block["image_url"]["url"] for block in blocks if block.get("type") == "image_url"] or None


@contextmanager
def _never_raising() -> Iterator[None]:
    try:
        yield
    except Exception:
        warn_once("chat", "a part of a chat could not be recorded.", with_traceback=True)


class _Turn:
    """Turns one turn's events into records of `run`."""

    def __init__(self, run: Run, chat: _ChatSoFar, hist: list[Message], owns_run: bool) -> None:
        self._run = run
        self._chat = chat
        self._hist = hist
        self._system: list[Message] = []
        self._owns_run = owns_run
        self._step: Step | None = None
        self._calls: dict[str, Call] = {}  # those that have no result yet

    def observe(self, event: events.Event) -> None:
        with _never_raising():
            match event:
                case events.TurnStarted():
                    self._start_turn(event)
                case events.RequestStarted():
                    self._start_step(event)
                case events.ReplyFinished():
                    self._finish_step(event)
                case events.ApprovalNeeded():
                    self._call(event.call, event.ref).fields["failure"] = "held"
                case events.CallStarted():
                    self._start_call(event)
                case events.CallFinished():
                    self._finish_call(event)
                case events.TurnFinished():
                    self._finish_turn(event)

    def _start_turn(self, event: events.TurnStarted) -> None:
        self._system = [{"role": "system", "content": event.system}] if event.system else []
        if "prompt" not in self._run.fields:
            users_own = (event.system or "").removesuffix(NOTE).removesuffix("\n\n")
            self._run.prompt(text_of(event.prompt), users_own or None)

    def _start_step(self, event: events.RequestStarted) -> None:
        if self._step is not None and not self._step.has_ended:
            self._step.error("The request was given up, and made again.")
        chat, request = self._chat, event.request
        step = self._step = Step(self._run.run_id, None, self._run.outbox, self._run.masker)
        link = {"run_id": step.run_id, "step_id": step.step_id}
        step.fields |= chat.describe_tools(request.tools, link) | {
            "start_time": format_time(event.at),
            "provider": _free_provider(event.model),
            "history": chat.advance([*self._system, *self._hist], link),
            "compacted": request.compacted or None,
        }
        last = request.messages[-1].get("content") if request.messages else None
        step.prompt(excerpt(text_of(last))).model(event.model)
        self._step_started_at = event.at
        self._run.fields["references"] = request.references is not None
        step.announce()

    def _finish_step(self, event: events.ReplyFinished) -> None:
        if (step := self._step) is None:
            return
        reply, usage = event.reply, event.reply.usage
        step.response(reply.text).model(used=reply.model or None).finish_reason(reply.finish_reason)
        step.tokens(
            max(usage.input_tokens - usage.cached_tokens, 0), usage.cached_tokens, usage.output_tokens
        )
        places = [self._claim(call.id, step.step_id) for call in reply.tool_calls]
        step.fields |= {
            "cache_write_tokens": usage.cache_write_tokens or None,
            "reasoning_tokens": usage.reasoning_tokens or None,
            "reasoning": reply.reasoning or None,
            "tool_call_ids": [place.tool_call_id for place in places] or None,
        }
        if event.first_token_at is not None:
            step.fields["ttft_ms"] = round((event.first_token_at - self._step_started_at) * 1000, 1)
        step.finish(event.at)

    def _claim(self, call_id: str, step_id: str | None) -> _Place:
        """A place of its own for a call, even if another chat of the run has used its id."""
        taken = self._run.call_ids
        own_id = call_id if call_id not in taken and len(call_id) < 1000 else new_id()
        taken.add(own_id)
        place = self._chat.calls[call_id] = _Place(self._run.run_id, own_id, step_id)
        return place

    def _call(self, call: ToolCall, ref: str | None) -> Call:
        if (record := self._calls.get(call.id)) is None:
            place = self._chat.calls.get(call.id)
            if place is None or place.run_id != self._run.run_id:  # it was held, and is resumed
                place = self._claim(call.id, None)
            record = Call(place.run_id, place.tool_call_id, call.name, self._run.outbox, self._run.masker)
            record.args(call.arguments).fields |= {
                "step_id": place.step_id,
                "ref": ref,
                "model_call_id": None if call.id == place.tool_call_id else call.id,
            }
            self._calls[call.id] = record
        return record

    def running_call_id(self) -> str | None:
        place = self._chat.calls.get(events.current_call.get() or "")
        return place.tool_call_id if place and place.run_id == self._run.run_id else events.current_call.get()

    def _start_call(self, event: events.CallStarted) -> None:
        record = self._call(event.call, event.ref)
        record.fields |= {"start_time": format_time(event.at), "failure": None}
        record.announce()

    def _finish_call(self, event: events.CallFinished) -> None:
        record = self._call(event.call, event.ref).result(event.text)
        del self._calls[event.id]
        record.fields |= {
            "start_time": format_time(event.started_at or event.at),
            "failure": event.failure,
            "bad_arguments": list(event.bad_arguments) or None,
            "traceback": event.traceback,
            "sources": [self._source(source) for source in event.sources] or None,
            "saved_tokens": event.saved_tokens or None,
            "images": _images(event.content),
        }
        if event.failure:
            record.status(wire.ERROR, excerpt(event.text))
        record.finish(event.at)

    def _source(self, source: events.Source) -> Record:
        fields = {"argument": source.argument, "reference": source.reference, "name": source.name}
        if place := self._chat.calls.get(source.call_id or ""):
            fields |= {"run_id": place.run_id, "tool_call_id": place.tool_call_id}
        return fields

    def _finish_turn(self, event: events.TurnFinished) -> None:
        run = self._run
        if "response" not in run.fields or run.responder is not None:
            run.response(event.text).responder = self._chat
        run.fields["finish_reason"] = event.finish_reason
        if self._owns_run and event.finish_reason in _UNFINISHED:
            run.status(wire.PARTIAL, f"The turn ended with finish_reason {event.finish_reason}.")

    def close(self, error: BaseException | None) -> None:
        """End what is still open, since the turn paused, failed or was cancelled."""
        if self._step is not None:
            self._step.finish(error=error)
        for record in self._calls.values():
            if record.fields.get("failure") == "held":
                record.status(wire.PARTIAL, "Held for approval.").finish()
            else:
                record.fields["failure"] = "unknown"
                record.status(wire.ERROR, "The turn ended while the tool ran.").finish(error=error)
        chat = self._chat
        with _never_raising():
            self._run.fields["history"] = chat.history([*self._system, *self._hist])
        chat.masker.learn(self._run.masker.known.values())
        if self._owns_run:
            self._run.finish(error=error)


@contextmanager
def recording(
    memo: dict[Any, Any], explicit: bool, run_id: str | None = None
) -> Iterator[Callable[[events.Event], None]]:
    """Record one turn. `memo` lives as long as the chat. It brings the live "hist", and gets the "run_id".

    Outside a run, the turn is recorded only if that was asked for (`explicit`). It replaces an earlier
    turn with the same `run_id`.
    """
    outer, outer_call = active_run.get(), enclosing_call.get()
    if outer is None and not explicit:
        yield lambda event: None
        return
    run = outer if outer is not None and outer_call is None else Run(run_id, conversational=True)
    chat = memo.get("recorded")
    if chat is None or chat.outbox is not run.outbox:
        chat = memo["recorded"] = _ChatSoFar(run.outbox, new_id())
    chat.drop_old_links()
    run.masker.learn(chat.masker.known.values())
    if run is not outer:
        run.fields["session_id"] = chat.session_id
    memo["run_id"] = run.run_id
    turn = _Turn(run, chat, memo["hist"], owns_run=run is not outer)
    active_run.set(run)
    enclosing_call.set(turn.running_call_id)
    try:
        yield turn.observe
    except BaseException as error:
        turn.close(error)
        raise
    else:
        turn.close(None)
    finally:
        active_run.set(outer)
        enclosing_call.set(outer_call)
