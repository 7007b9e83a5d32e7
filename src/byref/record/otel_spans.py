"""Makes the spans of one turn from its events.

Attributes that start with `byref.` are fields of the record for the same run, step or call. So `byref serve`
shows the spans as it does the records, and knows the two for one if both arrive.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from byref import events
from byref.messages import Message, Reply, text_of
from byref.models.model import Model
from byref.models.request import Request
from byref.record import wire
from byref.record.chats import UNFINISHED, TurnRecorder, last_user_message, never_raising
from byref.record.otel import OtelExport
from byref.record.otel_attributes import Attributes, model_attributes, reply_attributes, settings_attributes
from byref.record.otel_content import SpanContent
from byref.record.values import describe, excerpt
from byref.record.wire import Record
from byref.values.jsonform import encodable, to_json

# A tool may hand a secret on to a chat of its own.
_outer_content: ContextVar[SpanContent | None] = ContextVar("outer_content", default=None)


@dataclass
class ChatSpans:
    """What the spans of one chat's turns share."""

    content: SpanContent = field(default_factory=SpanContent)
    results: dict[str, Record] = field(default_factory=dict)  # by call id, the ids of a named call's record


@dataclass(slots=True)
class _CallSpan:
    span: Span
    # A call that starts while its reply streams is announced only if the whole reply still has it.
    state: Literal["unannounced", "running"] = "unannounced"
    record_id: str | None = None
    left_at: int | None = None  # when its tool returned


class TurnSpans:
    """`recorder` is that of the same turn, if it is recorded. It has to get each event first."""

    def __init__(
        self,
        export: OtelExport,
        chat: ChatSpans,
        model: Model,
        session_id: str,
        hist: list[Message],
        system: str | None,
        recorder: TurnRecorder | None,
    ) -> None:
        self._tracer, self._chat, self._recorder = export.tracer, chat, recorder
        self._hist, self._system = hist, system
        run_id = recorder.run.run_id if recorder else os.urandom(16).hex()
        self._shared = {"gen_ai.conversation.id": session_id, "byref.run_id": run_id}
        if recorder:
            self._shared["gen_ai.conversation.id"] = recorder.run.fields["session_id"]
        operation = {"gen_ai.operation.name": "invoke_agent"} | model_attributes(
            model.destination, model.name
        )
        self._turn = self._tracer.start_span("invoke_agent", attributes=operation | self._shared)
        self._context = trace.set_span_in_context(self._turn)
        self._content = chat.content if export.include_content and self._turn.is_recording() else None
        self._prompt: Message | None = None
        self._reply: Reply | None = None
        self._request: tuple[Span, events.RequestStarted] | None = None
        self._step_id: str | None = None
        self._calls: dict[str, _CallSpan] = {}  # those that have no result yet
        self._held: dict[str, tuple[events.ApprovalNeeded, Attributes]] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        """The whole turn runs inside this."""
        outer = _outer_content.get()
        if self._content and outer:
            self._content.masker.learn(outer.masker.known.values())
        token = context.attach(self._context)
        _outer_content.set(self._content)
        error = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            _outer_content.set(outer)
            context.detach(token)
            with never_raising():
                self._end_request(None, error)  # if another observer's error kept it from being made
                self._end_open_calls()
                self._end_turn(error)
            if self._content and outer:
                outer.masker.learn(self._content.masker.known.values())
            del error  # Its traceback holds this frame.

    def observe(self, event: events.Event) -> None:
        with never_raising():
            if type(event) is events.CallStarted:
                self._announce_call(event, event.at)
            elif type(event) is events.CallFinished:
                self._end_call(event)
            elif type(event) is events.RequestStarted:
                self._start_request(event)
            elif type(event) is events.ReplyFinished:
                self._end_request(event, None)
            elif type(event) is events.ApprovalNeeded:
                self._held[event.id] = event, self._record_ids(event)
            elif type(event) is events.TurnStarted:
                self._prompt = None if event.prompt is None else {"role": "user", "content": event.prompt}
                for started in event.resumed:
                    self._announce_call(started, time.time())
            elif type(event) is events.TurnFinished:
                self._reply = event.reply.replace(text=event.written)

    def _fail(self, span: Span, error: BaseException) -> None:
        """An error's text can repeat a prompt or a result, so it is content."""
        kind, text = type(error).__name__, None
        span.set_attribute("error.type", kind)
        if self._content:
            fields = describe(error)
            text, stack = (self._content.text(fields[name]) for name in ("status_message", "traceback"))
            details = {"exception.type": kind, "exception.message": text.partition(": ")[2]}
            span.add_event("exception", details | {"exception.stacktrace": stack})
        span.set_status(StatusCode.ERROR, text)

    # The turn

    def _end_turn(self, error: BaseException | None) -> None:
        attributes: Attributes = {}
        if self._recorder:
            fields = self._recorder.run.fields
            attributes = {
                f"byref.{name}": fields[name]
                for name in ("parent_run_id", "parent_call_id")
                if name in fields
            }
        if reply := self._reply:
            # Under the names that a request has, most back ends would add these to the requests' own.
            attributes["gen_ai.aggregated_usage.input_tokens"] = reply.usage.input_tokens
            attributes["gen_ai.aggregated_usage.output_tokens"] = reply.usage.output_tokens
            attributes["byref.finish_reason"] = reply.finish_reason
            if reply.finish_reason in UNFINISHED:
                attributes["byref.status_code"] = wire.PARTIAL
        if content := self._content:
            content.conversation(self._hist)  # It may name a secret that the prompt holds.
            if prompt := self._prompt or last_user_message(self._hist):
                attributes["gen_ai.input.messages"] = content.message(prompt)
            if self._system:
                attributes["gen_ai.system_instructions"] = content.system(self._system)
            if reply:
                attributes["gen_ai.output.messages"] = content.reply(reply.replace(tool_calls=[]))
        if error is not None:
            self._fail(self._turn, error)
        self._turn.set_attributes(attributes)
        self._turn.end()

    # Requests

    def _start_request(self, event: events.RequestStarted) -> None:
        request: Request = event.request
        destination = request.model.destination
        attributes = {"gen_ai.operation.name": "chat"} | model_attributes(destination, event.model)
        attributes |= self._shared
        if request.settings or request.model.settings:
            attributes |= settings_attributes(request)
        step = self._recorder and self._recorder.step
        if step:
            attributes["byref.step_id"] = step.step_id
        kind = SpanKind.CLIENT if destination.server else SpanKind.INTERNAL
        # The current span is the parent. That is the turn's, unless a hook has made one of its own.
        span = self._tracer.start_span(
            f"chat {destination.model}", kind=kind, attributes=attributes, start_time=_nanoseconds(event.at)
        )
        self._request = span, event
        self._step_id = step.step_id if step else _hex_id(span)
        if step:
            step.fields |= _span_ids(span)

    @contextmanager
    def inside_request(self) -> Iterator[None]:
        """The request that has just started is made inside this."""
        token = context.attach(trace.set_span_in_context(self._request[0] if self._request else self._turn))
        try:
            yield
        except BaseException as error:
            with never_raising():
                self._end_request(None, error)
            raise
        finally:
            context.detach(token)

    def _end_request(self, event: events.ReplyFinished | None, error: BaseException | None) -> None:
        if self._request is None:
            return
        (span, started), self._request = self._request, None
        attributes = {} if event is None else reply_attributes(event, started.at)
        if content := self._content:
            if event is not None:  # first, since a call may name a secret that the messages hold
                attributes["gen_ai.output.messages"] = content.reply(event.reply)
            attributes |= self._sent(started.request, content)
        if error is not None:
            self._fail(span, error)
        span.set_attributes(attributes)
        span.end(None if event is None else _nanoseconds(event.at))

    def _sent(self, request: Request, content: SpanContent) -> Attributes:
        messages, attributes = list(request.messages), {}
        system = messages.pop(0) if messages and messages[0]["role"] == "system" else None
        # In a stub that compaction has cut, a secret can no longer be recognised.
        attributes["gen_ai.input.messages"] = content.conversation(
            self._hist if request.compacted else messages
        )
        if system:
            attributes["gen_ai.system_instructions"] = content.system(text_of(system["content"]))
        if request.tools:
            attributes["gen_ai.tool.definitions"] = content.tools(
                request.tools, request.references is not None
            )
        return attributes

    # Calls

    def _open_call(
        self, call_id: str, name: str, parent_id: str | None, at: float | None = None
    ) -> _CallSpan:
        """`parent_id` is that of the call that made this one, such as a `call_each`."""
        if (call := self._calls.get(call_id)) is None:
            parent = self._calls.get(parent_id or "")
            name = encodable(name[:200])
            span = self._tracer.start_span(
                f"execute_tool {name}",
                trace.set_span_in_context(parent.span) if parent else self._context,
                attributes={
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": name,
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.call.id": encodable(call_id),
                    **self._shared,
                },
                start_time=_nanoseconds(at or time.time()),
            )
            call = self._calls[call_id] = _CallSpan(span)
        return call

    @contextmanager
    def inside_call(self, call_id: str, name: str, parent: tuple[str, str] | None) -> Iterator[None]:
        """A call's hook and tool run inside this. `parent` is its parent's id and name, if any."""
        call = _CallSpan(self._turn)
        with never_raising():
            if (earlier := self._calls.get(call_id)) and earlier.left_at:  # of a reply that was given up
                self._end_open_call(call_id)
            if parent:
                self._open_call(*parent, None)
            call = self._open_call(call_id, name, parent[0] if parent else None)
        token = context.attach(trace.set_span_in_context(call.span))
        try:
            yield
        finally:
            context.detach(token)
            call.left_at = time.time_ns()

    def _record_ids(
        self, event: events.CallStarted | events.CallFinished | events.ApprovalNeeded
    ) -> Attributes:
        ids = {"byref.step_id": self._step_id, "byref.ref": event.ref}
        if parent := self._calls.get(event.parent_id or ""):
            ids["byref.parent_call_id"] = parent.record_id
        if record := self._recorder and self._recorder.record_of(event.id):
            for name in "tool_call_id", "step_id", "parent_call_id":
                ids[f"byref.{name}"] = record.fields.get(name)
        return {name: value for name, value in ids.items() if value is not None}

    def _announce_call(self, event: events.CallStarted | events.CallFinished, at: float) -> _CallSpan:
        self._held.pop(event.id, None)
        call = self._open_call(event.id, event.name, event.parent_id, at)
        if call.state == "unannounced":
            ids = self._record_ids(event)
            call.state, call.record_id = "running", ids.get("byref.tool_call_id") or _hex_id(call.span)
            if self._content:
                ids["gen_ai.tool.call.arguments"] = self._content.arguments(event)
            call.span.set_attributes(ids)
            if record := self._recorder and self._recorder.record_of(event.id):
                record.fields |= _span_ids(call.span)
        return call

    def _end_call(self, event: events.CallFinished) -> None:
        call = self._announce_call(event, event.started_at or event.at)
        del self._calls[event.id]
        span, text = call.span, None
        if event.is_preview:
            span.set_attribute("byref.is_preview", True)
        if event.saved_tokens:
            span.set_attribute("byref.saved_tokens", event.saved_tokens)
        if content := self._content:
            text = content.text(content.pages.result(event.id, event.ref, event.text, event.is_error))
            span.set_attributes({"gen_ai.tool.call.result": text} | self._links(event, call))
            if event.traceback:
                stack = content.text(event.traceback)
                span.add_event("exception", {"exception.message": text, "exception.stacktrace": stack})
        if event.failure:
            span.set_attributes({"error.type": event.failure, "byref.failure": event.failure})
            span.set_status(StatusCode.ERROR, text and excerpt(text))
        span.end(_nanoseconds(event.at))

    def _links(self, event: events.CallFinished, call: _CallSpan) -> Attributes:
        """Which result fed which argument. The model wrote those paths, so they are content."""
        results = self._chat.results
        if event.ref:
            results[event.id] = {"run_id": self._shared["byref.run_id"], "tool_call_id": call.record_id}
        sources = [
            {"argument": source.argument, "reference": source.reference, "name": source.name}
            | results.get(source.call_id or "", {})
            for source in event.sources
        ]
        return {"byref.sources": self._chat.content.text(to_json(sources))} if sources else {}

    def _end_open_calls(self) -> None:
        for event, ids in self._held.values():
            call = self._open_call(event.id, event.name, event.parent_id)
            call.state = "running"
            if self._content:
                ids["gen_ai.tool.call.arguments"] = self._content.arguments(event)
            call.span.set_attributes(ids)
        for call_id in reversed(list(self._calls)):
            self._end_open_call(call_id)

    def _end_open_call(self, call_id: str) -> None:
        call = self._calls.pop(call_id)
        if call.state == "unannounced":
            call.span.set_attribute("byref.discarded", True)
        elif call_id in self._held or (self._reply and self._reply.finish_reason == "paused"):
            call.span.set_attributes({"byref.failure": "held", "byref.status_code": wire.PARTIAL})
        else:
            call.span.set_attributes({"byref.failure": "unknown", "error.type": "unknown"})
            call.span.set_status(StatusCode.ERROR)
        call.span.end(call.left_at)


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def _hex_id(span: Span) -> str:
    return f"{span.get_span_context().span_id:016x}"


def _span_ids(span: Span) -> Record:
    """For the record, so that another library's span for the same request or call is known as such."""
    if not span.is_recording():
        return {}
    return {"trace_id": f"{span.get_span_context().trace_id:032x}", "span_id": _hex_id(span)}
