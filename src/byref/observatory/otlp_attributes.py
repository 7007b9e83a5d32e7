"""What one span says, under the names that the various conventions have for it. No I/O."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from byref.observatory.otlp_messages import first, result_text, structured
from byref.observatory.otlp_spans import Attributes, Span
from byref.record import wire
from byref.record.values import as_text
from byref.record.wire import Record, format_time

_KIND_NAMES = {
    "step": "chat text_completion generate_content completion embeddings llm embedding"
    " acompletion atext_completion aembedding responses aresponses anthropic_messages",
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
# byref's own spans have these fields of their records, each under "byref.".
_OWN_FIELDS = {
    "run": ("parent_run_id", "parent_call_id", "finish_reason", "status_code"),
    "step": ("step_id", "provider", "model_requested"),
    "tool_call": (
        *("tool_call_id", "step_id", "parent_call_id", "ref", "sources", "saved_tokens"),
        *("failure", "status_code", "is_preview"),
    ),
}
_NAMED_RUN = ("byref.run_id", "tcc.runId", "metadata.tcc.runId", "ai.telemetry.metadata.tcc.runId")
_SESSION = (
    *("tcc.sessionId", "ai.telemetry.metadata.tcc.sessionId", "session.id", "gen_ai.conversation.id"),
    "traceloop.association.properties.session_id",
)
_ARGUMENTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments")
_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", "tool_response")
_COST = ("llm.cost.total", "operation.cost", "gen_ai.usage.cost", "gen_ai.cost.total_cost")
_TOKENS = {
    "input": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt"
    " ai.usage.inputTokens ai.usage.promptTokens",
    "completion_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens"
    " llm.token_count.completion ai.usage.outputTokens ai.usage.completionTokens",
    "prompt_cached_tokens": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens"
    " llm.token_count.prompt_details.cache_read ai.usage.cachedInputTokens"
    " gen_ai.usage.input_tokens.cached gen_ai.usage.cache_read_tokens gen_ai.usage.details.cache_read_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_write.input_tokens"
    " llm.token_count.prompt_details.cache_write gen_ai.usage.cache_creation_input_tokens"
    " gen_ai.usage.cache_write_input_tokens gen_ai.usage.input_tokens.cache_write"
    " gen_ai.usage.cache_write_tokens gen_ai.usage.details.cache_write_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens llm.token_count.completion_details.reasoning"
    " ai.usage.reasoningTokens gen_ai.usage.reasoning_tokens gen_ai.usage.details.reasoning_tokens",
}
_TOKEN_FIELDS = {name: field for field, names in _TOKENS.items() for name in names.split()}
# Attributes under other names are the application's own, and are kept as they are.
_CONVENTIONS = (
    *("gen_ai.", "llm.", "openinference.", "input.", "output.", "tool.", "tool_", "ai.", "traceloop."),
    *("logfire.", "pydantic_ai.", "model_request_parameters", "final_result", "metadata", "tcc."),
    *("hidden_params", "litellm.", "byref."),
)
_METADATA_PREFIXES = ("ai.telemetry.metadata.", "traceloop.association.properties.")
# These put their own name where the provider's belongs.
_FRAMEWORKS = ("strands-agents", "langchain", "crewai", "llamaindex", "spring_ai", "_other")


def kind_of(span: Span) -> str | None:
    """The type of the span's record; "other" for a framework's inner span, None if it is not about AI."""
    attributes, kind = span.attributes, None
    if "byref.discarded" in attributes:  # a read that started early, for a reply that was then given up
        return "other"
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


def text_in(attributes: Attributes, *names: str) -> str | None:
    value = first(attributes, *names)
    return value if value is None or type(value) is str else as_text(value)


def _amount(value: Any, scale: int = 1) -> float | None:
    try:
        return number if value is not None and 0 <= (number := float(value) * scale) <= 1e12 else None
    except (TypeError, ValueError, OverflowError):
        return None


def run_id_of(span: Span) -> str:
    return (text_in(span.attributes, *_NAMED_RUN, "gen_ai.agent.call.id") or span.trace_id)[:1000]


def common_fields(kind: str, span: Span) -> Record:
    attributes = span.attributes
    record = {
        "type": kind,
        "run_id": run_id_of(span),
        "start_time": format_time(span.start),
        "end_time": format_time(max(span.start, span.end)),
        "status_code": wire.OK,
        "trace_id": span.trace_id,
        "span_id": span.span_id,
        "parent_span_id": None if span.is_root else span.parent_id,
        "instrumentation": span.instrumentation,
        "attributes": {k: v for k, v in attributes.items() if not k.startswith(_CONVENTIONS)} or None,
    }
    if span.failed or attributes.get("error.type"):
        exception = dict(span.events).get("exception", {})
        said = ": ".join(
            as_text(exception[k]) for k in ("exception.type", "exception.message") if k in exception
        )
        record["status_code"] = wire.ERROR
        record["status_message"] = span.status_message or said or text_in(attributes, "error.type")
        record["traceback"] = text_in(exception, "exception.stacktrace")
    return record


def own_fields(kind: str, attributes: Attributes) -> Record:
    if "byref.run_id" not in attributes:
        return {}
    fields = {
        name: attributes[f"byref.{name}"] for name in _OWN_FIELDS[kind] if f"byref.{name}" in attributes
    }
    for name in fields.keys() & wire.ID_FIELDS.values():  # A record cannot do without these.
        fields[name] = as_text(fields[name])[:1000] or "unknown"
    if fields.get("provider") == "":  # It is not known, but the conventions demand a name.
        fields["provider"] = None
    return fields | ({"sources": structured(fields["sources"])} if "sources" in fields else {})


def input_of(attributes: Attributes) -> str | None:
    """What went into the function that a span wraps."""
    given = structured(attributes.get("traceloop.entity.input"))
    if isinstance(given, dict) and given.keys() == {"args", "kwargs"}:
        match given["args"], given["kwargs"]:
            case [], by_name:
                return as_text(by_name)
            case [str(only)], by_name if not by_name:
                return only
    return text_in(attributes, "input.value", "traceloop.entity.input")


def output_of(attributes: Attributes) -> str | None:
    """What came out of the function that a span wraps."""
    given = attributes.get("traceloop.entity.output")
    if isinstance(given, str) and isinstance(texts := structured(f"[{given}]"), list) and len(texts) == 1:
        return texts[0] if isinstance(texts[0], str) else given  # It writes a string as JSON too.
    return text_in(attributes, "output.value", "traceloop.entity.output")


def step_fields(attributes: Attributes) -> Record:
    reasons = first(
        attributes, "gen_ai.response.finish_reasons", "llm.finish_reason", "ai.response.finishReason"
    )
    reason = reasons[0] if isinstance(reasons := structured(reasons), list) and reasons else reasons
    ttft = _amount(attributes.get("gen_ai.response.time_to_first_chunk"), 1000)
    return _token_counts(attributes) | {
        "model_requested": text_in(
            attributes, "gen_ai.request.model", "llm.request.model_name", "llm.model_name", "ai.model.id"
        ),
        "model_used": text_in(attributes, "gen_ai.response.model", "llm.model_name", "ai.response.model"),
        "provider": _provider(attributes),
        "response_id": text_in(attributes, "gen_ai.response.id", "ai.response.id"),
        "finish_reason": as_text(reason) if reason else None,
        "real_total_cost": _amount(first(attributes, *_COST)),
        "ttft_ms": _amount(attributes.get("ai.response.msToFirstChunk")) if ttft is None else ttft,
    }


def _token_counts(attributes: Attributes) -> dict[str, int]:
    counts: dict[str, int] = {}
    for name in sorted(attributes.keys() & _TOKEN_FIELDS.keys()):
        if (count := _amount(attributes[name])) is not None and not counts.get(_TOKEN_FIELDS[name]):
            counts[_TOKEN_FIELDS[name]] = int(count)
    if (given := counts.pop("input", None)) is not None:
        read, written = counts.get("prompt_cached_tokens", 0), counts.get("cache_write_tokens", 0)
        # The conventions count the cache in, but some senders pass on Anthropic's figure, which does not.
        counts["prompt_uncached_tokens"] = given - read if given >= read + written else given + written
    return counts


def _provider(attributes: Attributes) -> str | None:
    name = text_in(attributes, "gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system") or ""
    if name.lower() in _FRAMEWORKS:
        return None
    if name.lower() != "openai":
        return name or None
    # Many providers are reached through OpenAI's SDK, so the server says more than the name.
    host = text_in(attributes, "server.address")
    if not host and (url := text_in(attributes, "gen_ai.openai.api_base")):
        with suppress(ValueError):
            host = urlsplit(url).hostname
    return f"https://{host}" if host and host != "api.openai.com" else name


def call_fields(span: Span) -> Record:
    attributes = span.attributes
    names = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
    result = first(attributes, *_RESULT)
    return {
        "tool_call_id": span.span_id,  # models repeat their ids, and a call may be tried twice
        "model_call_id": text_in(
            attributes, "gen_ai.tool.call.id", "tool.id", "ai.toolCall.id", "tool_call.id"
        ),
        "tool_name": text_in(attributes, *names) or span.name or "unknown",
        "args": text_in(attributes, *_ARGUMENTS) or input_of(attributes),
        "result": output_of(attributes) if result is None else result_text(result),
    }


def run_fields(span: Span) -> Record:
    given = structured(span.attributes.get("metadata"))
    metadata = {"span": span.name} | (given if isinstance(given, dict) else {})
    for name in ("service.name", "openinference.project.name", "user.id", "gen_ai.agent.name", "agent.name"):
        if value := span.attributes.get(name) or span.resource.get(name):
            metadata[name] = value
    for prefix in _METADATA_PREFIXES:
        metadata |= {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}
    return {
        "session_id": text_in(span.attributes, *_SESSION),
        "metadata": {k: as_text(v) if isinstance(v, dict | list) else v for k, v in metadata.items()},
    }
