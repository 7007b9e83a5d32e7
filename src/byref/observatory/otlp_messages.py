"""Conversations and tool definitions from span attributes, in the shapes that our records have. No I/O.

Senders differ and content is opt-in, so whatever is of an unexpected shape is kept as text.
"""

import re
from typing import Any

import msgspec

from byref.messages import Message
from byref.observatory.otlp_spans import Attributes
from byref.record.values import as_text

_INDEX = re.compile(r"\.(\d{1,6})\.")


def structured(value: Any) -> Any:
    """Content comes as a structured value or as its JSON text."""
    if isinstance(value, str) and value[:1] in ("[", "{"):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def first(attributes: Attributes, *names: str) -> Any:
    for name in names:
        if (value := attributes.get(name)) is not None:
            return value
    return None


def _place(name: str, prefix: str) -> tuple[int, str] | None:
    index = name.startswith(prefix) and _INDEX.match(name, len(prefix))
    return (int(index[1]), name[index.end() :]) if index else None


def _unflatten(attributes: Attributes, prefix: str) -> list[Attributes]:
    """`PREFIX.0.role`, `PREFIX.1.role` as a list of `{"role": ...}`."""
    items: dict[int, Attributes] = {}
    for name in attributes:
        if prefix in name and (place := _place(name, prefix)):
            items.setdefault(place[0], {})[place[1]] = attributes[name]
    return [items[number] for number in sorted(items)] if items else []


def _call(call_id: Any, name: Any, arguments: Any) -> dict[str, Any]:
    function = {
        "name": as_text(name or "unknown"),
        "arguments": "{}" if arguments is None else as_text(arguments),
    }
    return {"id": as_text(call_id or ""), "type": "function", "function": function}


def _listed_call(call: dict[str, Any]) -> dict[str, Any]:
    """A call in the shape of GenAI, the AI SDK or Chat Completions."""
    inner = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = first(inner, "name", "toolName"), first(inner, "arguments", "args", "input")
    return _call(first(call, "id", "toolCallId"), name, arguments)


def _image_url(part: dict[str, Any]) -> Any:
    if part.get("type") == "blob" and str(part.get("mime_type")).startswith("image/"):
        return f"data:{part['mime_type']};base64,{part.get('content')}"
    if part.get("type") == "uri" and part.get("modality") == "image":
        return part.get("uri")
    return part["image_url"].get("url") if isinstance(part.get("image_url"), dict) else None


def _from_parts(entry: Any, default_role: str) -> list[Message]:
    """One message with parts, as messages: each tool result is one of its own."""
    if not isinstance(entry, dict):
        return [{"role": default_role, "content": as_text(entry)}]
    parts = first(entry, "parts", "content") or []
    listed = entry.get("tool_calls")
    calls = [_listed_call(c) for c in listed if isinstance(c, dict)] if isinstance(listed, list) else []
    texts, images = [], []
    messages: list[Message] = []
    for part in parts if isinstance(parts, list) else [parts]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind == "text":
            texts.append(as_text(first(part, "content", "text") or ""))
        elif kind in ("tool_call", "tool-call"):
            calls.append(_listed_call(part))
        elif kind in ("tool_call_response", "tool-result"):
            call_id, result = first(part, "id", "toolCallId"), first(part, "response", "result", "output")
            messages.append(
                {"role": "tool", "tool_call_id": as_text(call_id or ""), "content": as_text(result)}
            )
        elif kind and isinstance(url := _image_url(part), str):
            images.append({"type": "image_url", "image_url": {"url": url}})
        elif kind not in ("reasoning", "thinking"):
            texts.append(as_text(part))
    if texts or images or calls or not messages:
        text = "\n".join(texts)
        content = [{"type": "text", "text": text}, *images] if images else text
        messages.append({"role": as_text(entry.get("role") or default_role), "content": content})
        if calls:
            messages[-1]["tool_calls"] = calls
        if entry.get("tool_call_id"):
            messages[-1]["tool_call_id"] = as_text(entry["tool_call_id"])
    return messages


def listed_messages(value: Any, default_role: str) -> list[Message]:
    value = structured(value)
    entries = value if isinstance(value, list) else [] if value is None else [value]
    return [message for entry in entries for message in _from_parts(entry, default_role)]


def _flat_message(flat: Attributes, default_role: str) -> list[Message]:
    """A message of OpenInference, or of Traceloop, which has no `message.` and `tool_call.` in its names."""
    flat = {name.removeprefix("message."): value for name, value in flat.items()}
    calls = [
        {
            "id": first(call, "tool_call.id", "id"),
            "name": first(call, "tool_call.function.name", "name"),
            "arguments": first(call, "tool_call.function.arguments", "arguments"),
        }
        for call in _unflatten(flat, "tool_calls")
    ]
    parts = [
        {"type": "image_url", "image_url": {"url": url}}
        if (url := part.get("message_content.image.image.url"))
        else part.get("message_content.text", "")
        for part in _unflatten(flat, "contents")
    ]
    return _from_parts(flat | {"tool_calls": calls, "parts": parts or None}, default_role)


def _flat_messages(attributes: Attributes, default_role: str, *prefixes: str) -> list[Message]:
    flats = [flat for prefix in prefixes for flat in _unflatten(attributes, prefix)]
    return [message for flat in flats for message in _flat_message(flat, default_role)]


def input_messages(attributes: Attributes) -> list[Message]:
    listed = first(attributes, "gen_ai.input.messages", "ai.prompt.messages", "pydantic_ai.all_messages")
    system = attributes.get("gen_ai.system_instructions")
    if listed is None and (prompt := structured(attributes.get("ai.prompt"))):
        prompt = prompt if isinstance(prompt, dict) else {"prompt": prompt}
        listed, system = first(prompt, "messages", "prompt"), prompt.get("system")
    if listed is None:
        messages = _flat_messages(attributes, "user", "llm.input_messages", "gen_ai.prompt")
    else:
        messages = listed_messages(listed, "user")
    return _from_parts({"parts": structured(system)}, "system") + messages if system else messages


def output_messages(attributes: Attributes) -> list[Message]:
    if (listed := attributes.get("gen_ai.output.messages")) is not None:
        return listed_messages(listed, "assistant")
    text, calls = attributes.get("ai.response.text"), structured(attributes.get("ai.response.toolCalls"))
    if text or calls:
        return _from_parts({"content": text, "tool_calls": calls}, "assistant")
    return _flat_messages(attributes, "assistant", "llm.output_messages", "gen_ai.completion")


def tool_definitions(attributes: Attributes) -> str | None:
    listed = structured(first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools"))
    if listed is None:
        listed = [
            tool.get("tool.json_schema")
            or {name.removeprefix("tool."): value for name, value in tool.items()}
            for prefix in ("llm.tools", "llm.request.functions")
            for tool in _unflatten(attributes, prefix)
        ]
    if not listed:
        return None
    return as_text([_definition(structured(tool)) for tool in listed] if isinstance(listed, list) else listed)


def _definition(tool: Any) -> Any:
    if isinstance(tool, dict) and isinstance(tool.get("function"), dict):
        tool = tool["function"]
    if not (isinstance(tool, dict) and "name" in tool):
        return tool
    parameters = structured(first(tool, "parameters", "input_schema", "inputSchema"))
    return {
        "name": tool["name"],
        "description": tool.get("description") or "",
        "parameters": parameters or {},
    }
