"""Content that a sender puts in a span's events, as the attributes that others use for it. No I/O."""

from typing import Any

from byref.observatory.otlp_messages import first, structured
from byref.observatory.otlp_spans import Attributes, Span

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")}
_HOLDING_ATTRIBUTES = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def content_of_events(span: Span, is_call: bool) -> Attributes:
    found: Attributes = {}
    for name, fields in span.events:
        if name in _HOLDING_ATTRIBUTES:
            found |= fields
        elif is_call and name == "gen_ai.tool.message":
            found["gen_ai.tool.call.arguments"] = fields.get("content")
        elif is_call and name == "gen_ai.choice":
            found["gen_ai.tool.call.result"] = first(fields, "message", "content")
        elif name in _ROLES:
            _append(found, "gen_ai.input.messages", _message(fields, _ROLES[name]))
        elif name == "gen_ai.choice":
            _append(found, "gen_ai.output.messages", _message(fields, "assistant"))
            found.setdefault("gen_ai.response.finish_reasons", fields.get("finish_reason"))
    return found


def _append(found: Attributes, name: str, message: dict[str, Any]) -> None:
    if not isinstance(found.get(name), list):
        found[name] = []
    found[name].append(message)


def _message(fields: Attributes, role: str) -> dict[str, Any]:
    """The message lies in the event's own fields, or under one of them, as an object or as its parts."""
    said = first(fields, "gen_ai.event.content", "message", "content")
    inner = structured(said)
    if isinstance(inner, dict) and isinstance(inner.get("message"), dict):
        inner = inner["message"]
    if isinstance(inner, dict) and inner.keys() & {"role", "content", "tool_calls"}:
        fields, said = inner, inner.get("content")
    elif isinstance(inner, list) and all(isinstance(part, dict) for part in inner):
        said = inner
    return {
        "role": role,
        "content": said,
        "tool_calls": structured(fields.get("tool_calls")),
        "tool_call_id": first(fields, "tool_call_id", "id") if role == "tool" else None,
    }
