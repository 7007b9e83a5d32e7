"""Turns OpenTelemetry spans into records. No I/O.

It reads the GenAI conventions, OpenInference, Traceloop's, the AI SDK's and LiteLLM's. An agent's span is a
run, a model's a step, and a tool's a call. A trace may come in any number of requests, so a record's
identity never depends on other spans; they only add detail when they come along. The store makes the links.
"""

import re
from collections import defaultdict
from typing import Any, NamedTuple

from byref.errors import UsageError
from byref.messages import Message, text_of
from byref.observatory import otlp_messages as content
from byref.observatory.otlp_messages import first, structured
from byref.observatory.otlp_spans import (
    Attributes,
    Span,
    export_response,
    read_json,
    read_protobuf,
)
from byref.record import wire
from byref.record.values import as_text, excerpt
from byref.record.wire import Record, format_time

_KIND_NAMES = {
    "step": "chat text_completion generate_content completion embeddings llm embedding",
    "tool_call": "execute_tool tool ai.toolcall retriever retrieval reranker",
    "run": "invoke_agent invoke_workflow agent workflow ai.generatetext ai.streamtext ai.generateobject"
    " ai.streamobject",
}
_KINDS = {name: kind for kind, names in _KIND_NAMES.items() for name in names.split()}
_KIND_ATTRIBUTES = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "ai.operationId",
    "traceloop.span.kind",
    "llm.request.type",
)
_NAMED_RUN = ("tcc.runId", "metadata.tcc.runId", "ai.telemetry.metadata.tcc.runId")
_SESSION = ("tcc.sessionId", "ai.telemetry.metadata.tcc.sessionId", "session.id", "gen_ai.conversation.id")
_INPUT = ("input.value", "traceloop.entity.input")
_OUTPUT = ("output.value", "traceloop.entity.output")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    *_INPUT,
)
_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", "tool_response", *_OUTPUT)
_TOKENS = {
    "input": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt"
    " ai.usage.inputTokens ai.usage.promptTokens",
    "completion_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens"
    " llm.token_count.completion ai.usage.outputTokens ai.usage.completionTokens",
    "prompt_cached_tokens": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens"
    " llm.token_count.prompt_details.cache_read ai.usage.cachedInputTokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_write.input_tokens"
    " llm.token_count.prompt_details.cache_write",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens llm.token_count.completion_details.reasoning"
    " ai.usage.reasoningTokens",
}
_TOKEN_FIELDS = {name: field for field, names in _TOKENS.items() for name in names.split()}
# Attributes under other names are the application's own, and are kept as they are.
_CONVENTIONS = (
    *("gen_ai.", "llm.", "openinference.", "input.", "output.", "tool.", "tool_", "ai.", "traceloop."),
    *("logfire.", "pydantic_ai.", "model_request_parameters", "final_result", "metadata", "tcc."),
)
_TRACE_AND_SPAN_ID = re.compile(r"[\da-f]{32} [\da-f]{16}")
_LATEST_TIME = 2**64 / 1e9


class Translation(NamedTuple):
    records: list[Record]  # valid, and not masked yet
    rejected: int  # the number of bad spans
    message: str  # what was wrong with the first


def translate(body: bytes, protobuf: bool) -> Translation:
    """The records of an `ExportTraceServiceRequest`. Raises `UsageError` if the body is not one."""
    traces: defaultdict[str, list[Span]] = defaultdict(list)
    problems = []
    for span in read_protobuf(body) if protobuf else read_json(body):
        if isinstance(span, str):
            problems.append(span)
        elif not _TRACE_AND_SPAN_ID.fullmatch(f"{span.trace_id} {span.span_id}"):
            problems.append("Bad span: `traceId` must be 32 hex digits, and `spanId` 16.")
        elif not (0 <= span.start <= _LATEST_TIME and 0 <= span.end <= _LATEST_TIME):
            problems.append("Bad span: `startTimeUnixNano` and `endTimeUnixNano` must be 64-bit numbers.")
        else:
            traces[span.trace_id].append(span)
    records = [record for spans in traces.values() for record in _TraceRecords(spans, problems).records]
    return Translation(records, len(problems), problems[0] if problems else "")


def reply(translation: Translation, protobuf: bool) -> bytes:
    """The body of the 200 that answers the request."""
    return export_response(translation.rejected, translation.message, protobuf)


def _kind(span: Span) -> str | None:
    """The type of the span's record; "other" for a framework's inner span, None if it is not about AI."""
    attributes, kind = span.attributes, None
    for name in _KIND_ATTRIBUTES:
        if isinstance(value := attributes.get(name), str):
            if value.endswith((".doGenerate", ".doStream")):
                return "step"
            if (kind := _KINDS.get(value.lower(), "other")) != "other":
                return kind
    if kind is None and first(attributes, "gen_ai.tool.name", "ai.toolCall.name"):
        return "tool_call"
    if span.name == "litellm_request" or (kind is None and "gen_ai.request.model" in attributes):
        return "step"
    if "pydantic_ai.all_messages" in attributes:
        return "run"
    return kind or ("other" if first(attributes, *_NAMED_RUN) else None)


def _text(attributes: Attributes, *names: str) -> str | None:
    value = first(attributes, *names)
    return value if value is None or type(value) is str else as_text(value)


def _amount(value: Any, scale: int = 1) -> float | None:
    try:
        return number if value is not None and 0 <= (number := float(value) * scale) <= 1e12 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _run_id(span: Span) -> str:
    return _text(span.attributes, *_NAMED_RUN, "gen_ai.agent.call.id") or span.trace_id


def _base(kind: str, span: Span) -> Record:
    attributes, exception = span.attributes, span.exception
    record = {
        "type": kind,
        "run_id": _run_id(span),
        "start_time": format_time(span.start),
        "end_time": format_time(max(span.start, span.end)),
        "status_code": wire.OK,
        "trace_id": span.trace_id,
        "attributes": {k: v for k, v in attributes.items() if not k.startswith(_CONVENTIONS)} or None,
    }
    if span.failed or "error.type" in attributes:
        said = ": ".join(
            as_text(exception[k]) for k in ("exception.type", "exception.message") if k in exception
        )
        record["status_code"] = wire.ERROR
        record["status_message"] = span.status_message or said or _text(attributes, "error.type")
        record["traceback"] = _text(exception, "exception.stacktrace")
    return record


def _said(messages: list[Message]) -> str:
    """A reply's text or, if it has none, its calls."""
    text = "\n".join(filter(None, (text_of(message["content"]) for message in messages)))
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return text or "\n".join(f"{call['name']}({call['arguments']})" for call in calls)


def _last_text(messages: list[Message], role: str) -> str | None:
    return next((text_of(m["content"]) for m in reversed(messages) if m["role"] == role), None)


def _step_details(attributes: Attributes) -> Record:
    counts = {
        field: int(count)
        for name in attributes.keys() & _TOKEN_FIELDS.keys()
        if (count := _amount(attributes[name])) is not None and (field := _TOKEN_FIELDS[name])
    }
    if "input" in counts:
        counts["prompt_uncached_tokens"] = max(counts.pop("input") - counts.get("prompt_cached_tokens", 0), 0)
    reasons = first(
        attributes, "gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason"
    )
    reason = reasons[0] if isinstance(reasons := structured(reasons), list) and reasons else reasons
    ttft = _amount(attributes.get("gen_ai.response.time_to_first_chunk"), 1000)
    return counts | {
        "model_requested": _text(attributes, "gen_ai.request.model", "llm.model_name", "ai.model.id"),
        "model_used": _text(attributes, "gen_ai.response.model", "llm.model_name", "ai.response.model"),
        "provider": _text(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
        "finish_reason": as_text(reason) if reason else None,
        "real_total_cost": _amount(
            first(attributes, "llm.cost.total", "operation.cost", "gen_ai.usage.cost")
        ),
        "ttft_ms": _amount(attributes.get("ai.response.msToFirstChunk")) if ttft is None else ttft,
    }


def _metadata(span: Span) -> dict[str, Any]:
    given = structured(span.attributes.get("metadata"))
    metadata = {"span": span.name} | (given if isinstance(given, dict) else {})
    for name in ("service.name", "openinference.project.name", "user.id", "gen_ai.agent.name", "agent.name"):
        if value := span.attributes.get(name) or span.resource.get(name):
            metadata[name] = value
    prefix = "ai.telemetry.metadata."
    return metadata | {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}


class _EarlierSteps:
    """What the steps of one run, so far in this request, have held."""

    def __init__(self) -> None:
        self.opening: list[Message] = []
        self.messages: list[Message] = []
        self.reply: list[Message] = []
        self.link: Record | None = None
        self.tools: tuple[str | None, Record | None] = None, None

    def history(self, messages: list[Message]) -> Record | None:
        keep = len(self.messages)
        if keep and messages[:keep] == self.messages:
            return {"messages": messages[keep:], "base": self.link, "keep": keep}
        return {"messages": messages} if messages else None


class _TraceRecords:
    """The records of those spans of one trace that came together."""

    def __init__(self, spans: list[Span], problems: list[str]) -> None:
        self.records: list[Record] = []
        self._steps: defaultdict[str, _EarlierSteps] = defaultdict(_EarlierSteps)
        self._runs: set[str] = set()
        once_each = {span.span_id: span for span in spans}.values()
        # Outer spans come last, so where several describe one run, the outermost one's fields are kept.
        for span in sorted(once_each, key=lambda span: (not span.parent_id, span.end, -span.start)):
            try:
                self._add(span)
            except (UsageError, RecursionError) as error:
                problems.append(f"Span {span.span_id}: {error}")

    def _add(self, span: Span) -> None:
        kind = _kind(span)
        if kind == "step":
            self._keep(self._step(span))
        elif kind == "tool_call":
            self._keep(self._call(span))
        is_root = not span.parent_id.strip("0")
        if kind in ("step", "tool_call"):  # alone it is a run too, unless its sender records the run itself
            is_run = is_root and _run_id(span) == span.trace_id
        elif kind is None:  # such as a web request, which matters if models were asked and no agent said so
            is_run = is_root and span.trace_id in self._steps and span.trace_id not in self._runs
        else:
            is_run = is_root or kind == "run"
        if is_run:
            self._keep(self._run(span))

    def _keep(self, record: Record) -> None:
        self.records.append(wire.check({name: value for name, value in record.items() if value is not None}))

    def _step(self, span: Span) -> Record:
        attributes = span.attributes
        record = _base("step", span) | _step_details(attributes)
        steps = self._steps[record["run_id"]]
        link = {"run_id": record["run_id"], "step_id": span.span_id}
        messages, replies = content.input_messages(attributes), content.output_messages(attributes)
        call_ids = [call["id"] for message in replies for call in message.get("tool_calls", ())]
        prompt = excerpt(text_of(messages[-1]["content"])) if messages else None
        record |= {
            "step_id": span.span_id,
            "prompt": prompt or _text(attributes, *_INPUT) or "",
            "response": _said(replies) or _text(attributes, *_OUTPUT) or "",
            "tool_call_ids": call_ids or None,
            "history": steps.history(messages),
        }
        if (tools := content.tool_definitions(attributes)) and tools == steps.tools[0]:
            record["tools_from"] = steps.tools[1]
        elif tools:
            record["tool_definitions"], steps.tools = tools, (tools, link)
        steps.opening = steps.opening or messages
        steps.messages, steps.reply, steps.link = messages, replies, link
        return record

    def _call(self, span: Span) -> Record:
        attributes, record = span.attributes, _base("tool_call", span)
        call_id = _text(attributes, "gen_ai.tool.call.id", "tool.id", "ai.toolCall.id", "tool_call.id")
        names = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
        return record | {
            "tool_call_id": span.span_id,  # models repeat their ids, and a call may be tried twice
            "model_call_id": call_id,
            "tool_name": _text(attributes, *names) or span.name or "unknown",
            "args": _text(attributes, *_ARGUMENTS),
            "result": _text(attributes, *_RESULT),
            "failure": "error" if record["status_code"] == wire.ERROR else None,
        }

    def _run(self, span: Span) -> Record:
        attributes, record = span.attributes, _base("run", span)
        self._runs.add(record["run_id"])
        steps = self._steps[record["run_id"]]
        messages, replies = content.input_messages(attributes), content.output_messages(attributes)
        opening = messages or steps.opening
        prompt = {
            "user_prompt": _text(attributes, *_INPUT) or _last_text(opening, "user"),
            "system_prompt": _last_text(opening, "system"),
        }
        if _kind(span) == "step":  # its `input.value` is the whole request
            prompt["user_prompt"] = _last_text(opening, "user") or prompt["user_prompt"]
        if span.parent_id.strip("0") and record["run_id"] != span.trace_id:
            record["parent_span_id"] = span.parent_id
        whole = messages + replies if len(messages) >= len(steps.messages) else steps.messages + steps.reply
        return record | {
            "prompt": {name: text for name, text in prompt.items() if text is not None} or None,
            "response": _said(replies)
            or _text(attributes, "final_result", *_OUTPUT)
            or _said(steps.reply)
            or None,
            "session_id": _text(attributes, *_SESSION),
            "metadata": _metadata(span),
            "history": steps.history(whole),
        }
