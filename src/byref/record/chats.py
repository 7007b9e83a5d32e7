"""Records a chat from its events. Each turn is a run, unless it is inside one that the user opened."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from byref import events
from byref.messages import EXTRA, Content, Message, ToolCall, text_of
from byref.record import wire
from byref.record.api import RecordedCall, RecordedRun, RecordedStep, enclosing_call, new_id
from byref.record.outbox import Outbox, warn_once
from byref.record.requests import SentMessages, settings_of
from byref.record.scope import active_run
from byref.record.secret_pages import SecretPages
from byref.record.values import as_text, excerpt
from byref.record.wire import Record, format_time
from byref.record.writer import RecordWriter
from byref.refs.labels import without_note
from byref.tools.tool import Tool
from byref.values.jsonform import to_json

_UNFINISHED = ("max_steps", "budget", "length", "refusal", "paused")
CORRECTABLE_RUNS = 50  # of the user's own runs that a chat took part in, the newest can still be corrected
LINK_SECONDS = 3600.0  # an older run may have been pruned, so new records do not link to it


@dataclass(frozen=True)
class _CallLocation:
    """Where a call is recorded."""

    run_id: str
    tool_call_id: str
    step_id: str | None


@dataclass
class _AlreadyRecorded:
    """What has been recorded of one chat, so that nothing has to be recorded again."""

    outbox: Outbox
    pages: SecretPages = field(default_factory=SecretPages)
    messages: list[Message] = field(default_factory=list)  # a copy of the last step's conversation
    step: Record | None = None  # a link to that step
    tools: Sequence[Tool] = ()
    tools_step: Record | None = None
    calls: dict[str, _CallLocation] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)  # the ids of calls that have waited for approval
    linked_since: float = field(default_factory=time.time)

    def __post_init__(self) -> None:
        pages = self.pages
        self.sent = SentMessages(lambda message: _copy(pages.message(message)))

    def drop_old_links(self) -> None:
        if time.time() - self.linked_since > LINK_SECONDS:
            self.messages, self.tools, self.linked_since = [], (), time.time()

    def history(self, messages: list[Message]) -> Record:
        """A conversation, as what it adds to that of the last step."""
        keep = len(self.messages)
        if messages[:keep] != self.messages:  # quick, since the copies share their strings
            pairs = enumerate(zip(self.messages, messages, strict=False))
            keep = next((position for position, (old, new) in pairs if old != new), len(messages))
        added = [_copy(self.pages.message(message)) for message in messages[keep:]]
        return {"messages": added, "base": self.step, "keep": keep} if keep else {"messages": added}

    def advance(self, messages: list[Message], step: Record) -> Record:
        """The `history` for a new step."""
        history = self.history(messages)
        keep = history.get("keep", 0)
        self.messages[keep:] = _copy(messages[keep:])
        self.step = step
        return history

    def describe_tools(self, tools: Sequence[Tool], step: Record, references: bool) -> Record:
        """The fields that give a step's tool definitions."""
        if tools == self.tools or not tools:
            return {"tools_from": self.tools_step if tools else None}
        self.tools, self.tools_step = tools, step
        definitions = [
            {"name": t.name, "description": t.describe(references=references), "parameters": t.parameters}
            for t in tools
        ]
        return {"tool_definitions": to_json(definitions)}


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


class _TurnRecorder:
    """Turns one turn's events into records of `run`."""

    def __init__(self, run: RecordedRun, chat: _AlreadyRecorded, hist: list[Message], owns_run: bool) -> None:
        self._run = run
        self._chat = chat
        self._hist = hist
        self._system: list[Message] = []
        self._owns_run = owns_run
        self._step: RecordedStep | None = None
        self._calls: dict[str, RecordedCall] = {}  # those that have no result yet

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
                    self._chat.held.add(event.id)
                case events.CallStarted():
                    self._start_call(event)
                case events.CallFinished():
                    self._finish_call(event)
                case events.TurnFinished():
                    self._finish_turn(event)

    def _start_turn(self, event: events.TurnStarted) -> None:
        self._system = [{"role": "system", "content": event.system}] if event.system else []
        if "prompt" not in self._run.fields:
            users_own = without_note(event.system or "")
            prompt = event.prompt
            if prompt is None:
                self._run.fields["continues"] = True
                prompt = self._message_under_way()
            self._run.prompt(text_of(prompt), users_own or None)

    def _message_under_way(self) -> Content | None:
        """The user's last message. It may hold a secret that only a call in another process has named."""
        for message in self._hist:
            for call in message.get("tool_calls") or ():
                self._run.writer.learn_from_text(call["function"]["arguments"])
        said = (m for m in reversed(self._hist) if m["role"] == "user" and not m.get(EXTRA, {}).get("added"))
        return next(said, {}).get("content")

    def _start_step(self, event: events.RequestStarted) -> None:
        if self._step is not None and not self._step.has_ended:
            self._step.error("The request was given up, and made again.")
        chat, request = self._chat, event.request
        step = self._step = RecordedStep(self._run.run_id, None, self._run.outbox, self._run.writer)
        link = {"run_id": step.run_id, "step_id": step.step_id}
        conversation = [*self._system, *self._hist]
        history = step.fields["history"] = chat.advance(conversation, link)
        step.fields |= chat.sent.fields(request.messages, conversation, history.get("keep", 0))
        step.fields |= chat.describe_tools(request.tools, link, request.references is not None) | {
            "start_time": format_time(event.at),
            "settings": settings_of(request),
            "provider": request.model.destination.provider or request.model.destination.server,
            "compacted": request.compacted or None,
        }
        # Compaction may have cut the last message to a stub, in which a secret can no longer be recognised.
        messages = self._hist if request.compacted else request.messages
        last = chat.pages.message(messages[-1]).get("content") if messages else None
        step.prompt(excerpt(text_of(last))).model(event.model)
        self._step_started_at = event.at
        self._run.fields["references"] = request.references is not None
        step.announce()

    def _finish_step(self, event: events.ReplyFinished) -> None:
        if (step := self._step) is None:
            return
        reply, usage = event.reply, event.reply.usage
        for call in reply.tool_calls:  # first, since the step's own record may repeat their secrets
            self._run.writer.learn_from_text(call.arguments)
        step.response(reply.text).model(used=reply.model or None).finish_reason(reply.finish_reason)
        step.tokens(
            max(usage.input_tokens - usage.cached_tokens, 0), usage.cached_tokens, usage.output_tokens
        )
        locations = [self._locate_new_call(call.id, step.step_id) for call in reply.tool_calls]
        step.fields |= {
            "cache_write_tokens": usage.cache_write_tokens or None,
            "reasoning_tokens": usage.reasoning_tokens or None,
            "real_total_cost": reply.billed,
            "reasoning": reply.reasoning or None,
            "tool_call_ids": [location.tool_call_id for location in locations] or None,
        }
        if event.first_token_at is not None:
            step.fields["ttft_ms"] = round((event.first_token_at - self._step_started_at) * 1000, 1)
        step.finish(event.at)

    def _locate_new_call(self, call_id: str, step_id: str | None) -> _CallLocation:
        """Choose the id of a call's record: the model's id, unless another chat of the run has used that."""
        taken = self._run.call_ids
        own_id = call_id if call_id not in taken and len(call_id) < 1000 else new_id()
        taken.add(own_id)
        location = self._chat.calls[call_id] = _CallLocation(self._run.run_id, own_id, step_id)
        return location

    def _call(self, call: ToolCall, ref: str | None) -> RecordedCall:
        if (record := self._calls.get(call.id)) is None:
            location = self._chat.calls.get(call.id)
            if location is None or location.run_id != self._run.run_id:  # it was held, and is resumed
                location = self._locate_new_call(call.id, None)
            record = RecordedCall(
                location.run_id, location.tool_call_id, call.name, self._run.outbox, self._run.writer
            )
            record.args(call.arguments).fields |= {
                "step_id": location.step_id,
                "ref": ref,
                "model_call_id": None if call.id == location.tool_call_id else call.id,
            }
            self._calls[call.id] = record
        return record

    def running_call_id(self) -> str | None:
        location = self._chat.calls.get(events.current_call.get() or "")
        return (
            location.tool_call_id
            if location and location.run_id == self._run.run_id
            else events.current_call.get()
        )

    def _start_call(self, event: events.CallStarted) -> None:
        record = self._call(event.call, event.ref)
        record.fields |= {"start_time": format_time(event.at), "failure": None}
        record.announce()

    def _finish_call(self, event: events.CallFinished) -> None:
        pages = self._chat.pages
        pages.note_call(event.id, event.name, event.call.arguments)
        text = pages.result(event.id, event.ref, event.text, event.is_error)
        record = self._call(event.call, event.ref).result(text)
        del self._calls[event.id]
        record.fields |= {
            "start_time": format_time(event.started_at or event.at),
            "failure": event.failure,
            "was_held": event.id in self._chat.held or None,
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
        if location := self._chat.calls.get(source.call_id or ""):
            fields |= {"run_id": location.run_id, "tool_call_id": location.tool_call_id}
        elif source.call_id:
            fields["model_call_id"] = source.call_id
        return fields

    def _finish_turn(self, event: events.TurnFinished) -> None:
        run = self._run
        if "response" not in run.fields or run.response_is_from_a_chat:
            run.response(event.text).response_is_from_a_chat = True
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
        with _never_raising():
            self._run.fields["history"] = self._chat.history([*self._system, *self._hist])
        if self._owns_run:
            self._run.finish(error=error)


class ChatRecorder:
    """Records the turns of one chat, which keeps it for as long as it lives.

    Each turn's run gets `session_id`, unless the user opened that run and gave it a session.
    """

    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self._recorded: _AlreadyRecorded | None = None
        self._writer = RecordWriter()  # writes the runs that the chat opens, and knows all its secrets
        self._other_writers: deque[RecordWriter] = deque(maxlen=CORRECTABLE_RUNS)

    @contextmanager
    def turn(
        self, hist: list[Message], *, explicit: bool, run_id: str | None = None
    ) -> Iterator[Callable[[events.Event], None]]:
        """Record one turn. Gives the function that takes the turn's events.

        Args:
            hist: The chat's live list of messages, without the system text.
            explicit: Whether recording was asked for. If not, only a turn inside a run is recorded.
            run_id: The id of the turn's own run, which replaces an earlier run of that id.
        """
        outer, outer_call = active_run.get(), enclosing_call.get()
        if outer is None and not explicit:
            yield lambda event: None
            return
        if outer is not None and outer_call is None:
            run = outer
        else:
            run = RecordedRun(run_id, conversational=True, writer=self._writer)
        run.fields.setdefault("session_id", self.session_id)
        if self._recorded is None or self._recorded.outbox is not run.outbox:
            self._recorded = _AlreadyRecorded(run.outbox)
        self._recorded.drop_old_links()
        known_secrets = self._writer.masker.known
        with _never_raising():
            run.writer.learn_from(self._writer)
        turn = _TurnRecorder(run, self._recorded, hist, owns_run=run is not outer)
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
            with _never_raising():
                self._correct_earlier_turns(run.writer, known_secrets)

    def _correct_earlier_turns(self, writer: RecordWriter, known_before: object) -> None:
        """Part of a turn's conversation is stored in earlier runs, which must lose its secrets too."""
        self._writer.learn_from(writer)
        if self._writer.masker.known is not known_before:
            for other in list(self._other_writers):
                other.learn_from(self._writer)
        if writer is not self._writer and writer not in self._other_writers:
            self._other_writers.append(writer)
