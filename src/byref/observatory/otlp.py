"""Turns OpenTelemetry spans into records. No I/O.

It reads the GenAI conventions, OpenInference, Traceloop's, the AI SDK's and LiteLLM's. An agent's span is a
run, a model's a step, and a tool's a call. A trace may come in any number of requests, so each span makes a
record by itself; others only add detail when they come along. The store joins what has come apart.
"""

import re
import time
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from byref.messages import Message, text_of
from byref.observatory import otlp_attributes as said, otlp_messages as content
from byref.observatory.otlp_events import content_of_events
from byref.observatory.otlp_spans import Span, export_response
from byref.record import wire
from byref.record.spans import once_each, prompt_in
from byref.record.values import excerpt, made_valid
from byref.record.wire import Record

_TRACE_AND_SPAN_ID = re.compile(r"[\da-f]{32} [\da-f]{16}")


class Translation(NamedTuple):
    records: list[Record]  # valid, and not masked yet
    rejected: int  # the number of bad spans
    message: str  # what was wrong with the first


def translate(spans: Iterable[Span]) -> Translation:
    """The records of a request's spans. Only a span that cannot be identified is rejected."""
    traces: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    rejected = 0
    for span in spans:
        if _TRACE_AND_SPAN_ID.fullmatch(f"{span.trace_id} {span.span_id}"):
            span.start = span.start or span.end or time.time()
            traces[span.trace_id][span.span_id] = span
        else:
            rejected += 1
    records = [made_valid(record) for trace in traces.values() for record in _records_of(trace.values())]
    message = "Bad span: `traceId` must be 32 hex digits, and `spanId` 16." if rejected else ""
    return Translation(records, rejected, message)


def reply(translation: Translation, protobuf: bool) -> bytes:
    """The body of the 200 that answers the request."""
    return export_response(translation.rejected, translation.message, protobuf)


class _StepsOfRun:
    """What the steps of one run, so far in this request, have held."""

    def __init__(self) -> None:
        self.opening: list[Message] = []
        self.messages: list[Message] = []
        self.reply: list[Message] = []
        self._link: Record | None = None
        self._tools: tuple[str | None, Record | None] = None, None

    def history(self, messages: list[Message]) -> Record | None:
        keep = len(self.messages)
        if keep and messages[:keep] == self.messages:
            return {"messages": messages[keep:], "base": self._link, "keep": keep}
        return {"messages": messages} if messages else None

    def add(self, step: Record, reply: list[Message]) -> None:
        """Replace what the step repeats of earlier ones with links to those."""
        link = {"run_id": step["run_id"], "step_id": step["step_id"]}
        messages = (step.get("history") or {}).get("messages", [])
        step["history"] = self.history(messages)
        if (tools := step.get("tool_definitions")) and tools == self._tools[0]:
            step["tool_definitions"], step["tools_from"] = None, self._tools[1]
        elif tools:
            self._tools = tools, link
        self.opening = self.opening or messages
        self.messages, self.reply, self._link = messages, reply, link


def _records_of(trace: Iterable[Span]) -> list[Record]:
    """The records of those spans of one trace that came together."""
    # Outer spans come last, so where several describe one run, the outermost one's fields are kept.
    spans = sorted(trace, key=lambda span: (span.is_root, span.end, -span.start))
    kinds = [said.kind_of(span) for span in spans]
    records, replies = [], {}
    for span, kind in zip(spans, kinds, strict=True):
        if span.events:
            span.attributes = content_of_events(span, kind == "tool_call") | span.attributes
        if kind == "step":
            replies[span.span_id] = content.output_messages(span.attributes)
            records.append(_step(span, replies[span.span_id]))
        elif kind == "tool_call":
            records.append(_call(span))
    records = once_each(records)

    steps: defaultdict[str, _StepsOfRun] = defaultdict(_StepsOfRun)
    for record in records:
        if record["type"] == "step":
            ids = [record["span_id"], *record.get("inner_span_ids", ())]
            steps[record["run_id"]].add(record, next(filter(None, map(replies.get, ids)), []))
    return records + _runs(spans, kinds, steps)


def _runs(spans: list[Span], kinds: list[str | None], steps: defaultdict[str, _StepsOfRun]) -> list[Record]:
    runs: list[Record] = []
    for span, kind in zip(spans, kinds, strict=True):
        run_id = said.run_id_of(span)
        if kind in ("step", "tool_call"):  # alone it is a run too, unless its sender records the run itself
            is_run = span.is_root and run_id == span.trace_id
        elif kind is None:  # such as a web request, which matters if models were asked and no agent said so
            is_run = span.is_root and all(run["run_id"] != run_id for run in runs)
        else:
            is_run = span.is_root or kind == "run"
        if is_run:
            is_tentative = kind is None and run_id not in steps
            runs.append(_run(span, kind, steps[run_id]) | {"is_tentative": is_tentative or None})
    return runs


def _take_reasoning(messages: list[Message]) -> str:
    """A reply's reasoning is recorded once, with its step, and not in each later history."""
    return "\n".join([message.pop("reasoning") for message in messages if "reasoning" in message])


def _answer(messages: list[Message]) -> str:
    """A reply's text or, if it has none, its calls."""
    text = "\n".join(filter(None, (text_of(message["content"]) for message in messages)))
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return text or "\n".join(f"{call['name']}({call['arguments']})" for call in calls)


def _step(span: Span, replies: list[Message]) -> Record:
    attributes = span.attributes
    messages = content.input_messages(attributes)
    _take_reasoning(messages)
    call_ids = [call["id"] for message in replies for call in message.get("tool_calls", ())]
    prompt = excerpt(text_of(messages[-1]["content"])) if messages else None
    return {
        **said.common_fields("step", span),
        "step_id": span.span_id,
        "prompt": prompt or said.input_of(attributes) or "",
        "response": _answer(replies) or said.output_of(attributes) or "",
        "reasoning": _take_reasoning(replies) or None,
        "tool_call_ids": call_ids or None,
        "history": {"messages": messages} if messages else None,
        "tool_definitions": content.tool_definitions(attributes),
        **said.step_fields(attributes),
        **said.own_fields("step", attributes),
    }


def _call(span: Span) -> Record:
    record = said.common_fields("tool_call", span)
    record["failure"] = "error" if record["status_code"] == wire.ERROR else None
    return record | said.call_fields(span) | said.own_fields("tool_call", span.attributes)


def _run(span: Span, kind: str | None, steps: _StepsOfRun) -> Record:
    attributes, record = span.attributes, said.common_fields("run", span)
    messages, replies = content.input_messages(attributes), content.output_messages(attributes)
    _take_reasoning(messages + replies)
    prompt = prompt_in(steps.opening) | prompt_in(messages)
    # A step's own input is the whole request.
    if (given := said.input_of(attributes)) and not (kind == "step" and prompt.get("user_prompt")):
        prompt["user_prompt"] = given
    if record["run_id"] == span.trace_id:
        record["parent_span_id"] = None
    whole = messages + replies if len(messages) >= len(steps.messages) else steps.messages + steps.reply
    response = _answer(replies) or said.text_in(attributes, "final_result") or said.output_of(attributes)
    return {
        **record,
        "prompt": prompt or None,
        "response": response
        or ("" if replies else _answer(steps.reply) or None),  # It may have said nothing.
        "history": steps.history(whole),
        **said.run_fields(span),
        **said.own_fields("run", attributes),
    }
