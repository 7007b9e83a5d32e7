"""Conversations and tool definitions from span attributes, in the shapes that our records have. No I/O.

Senders differ and content is opt-in, so whatever is of an unexpected shape is kept as text.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from byref.messages import Message
from byref.observatory.otlp_spans import Attributes
from byref.record.values import as_text

# Bedrock's and Gemini's parts have no `type`. Their one key says what they are.
_TYPE_BY_KEY = {
    "toolUse": "tool_call",
    "functionCall": "tool_call",
    "function_call": "tool_call",
    "toolResult": "tool_call_response",
    "functionResponse": "tool_call_response",
    "function_response": "tool_call_response",
    "reasoningContent": "reasoning",
}
_CALL_ID = ("call_id", "toolCallId", "toolUseId", "tool_use_id", "id")
_INDEX = re.compile(r"\.(\d{1,6})\.")


def structured(value: Any) -> Any:
    """Content comes as a structured value or as its JSON text."""
    if isinstance(value, str) and value[:1] in ("[", "{"):
        # The second is slower, but takes NaN and half a surrogate pair.
        for decode in (msgspec.json.decode, json.loads):
            with suppress(ValueError, RecursionError):
                return decode(value)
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
    """A call in the shape of GenAI, the AI SDK or a provider."""
    inner = call["function"] if isinstance(call.get("function"), dict) else call
    name, arguments = first(inner, "name", "toolName"), first(inner, "arguments", "args", "input")
    return _call(first(call, *_CALL_ID), name, arguments)


def _image_url(part: dict[str, Any]) -> Any:
    if part.get("type") == "blob" and str(part.get("mime_type")).startswith("image/"):
        return f"data:{part['mime_type']};base64,{part.get('content')}"
    if part.get("type") == "uri" and part.get("modality") == "image":
        return part.get("uri")
    return part["image_url"].get("url") if isinstance(part.get("image_url"), dict) else None


def _typed(part: Any) -> dict[str, Any]:
    """A part with a `type`."""
    if not isinstance(part, dict):
        return {"type": "text", "text": part}
    if "type" in part:
        return part
    for key, kind in _TYPE_BY_KEY.items():
        if isinstance(inner := part.get(key), dict):
            text = inner.get("reasoningText")
            return (text if isinstance(text, dict) else inner) | {"type": kind}
    return part | {"type": "reasoning" if part.get("thought") else "text"} if "text" in part else part


def result_text(result: Any) -> str:
    """A tool's result, which may be a list of text blocks."""
    blocks = structured(result)
    if isinstance(blocks, list) and blocks and all(map(_is_text_block, blocks)):
        return "\n".join(block["text"] for block in blocks)
    return as_text(result)


def _is_text_block(block: Any) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str) and block.keys() <= {"type", "text"}


def _from_parts(entry: Any, default_role: str) -> list[Message]:
    """One message with parts, as messages: each tool result is one of its own.

    The model's reasoning is put under "reasoning".
    """
    if not isinstance(entry, dict):
        return [{"role": default_role, "content": as_text(entry)}]
    parts = first(entry, "parts", "content") or []
    texts, images, calls = [], [], []
    thoughts = [first(entry, "reasoning_content", "reasoning")]
    messages: list[Message] = []
    for part in map(_typed, parts if isinstance(parts, list) else [parts]):
        kind = part.get("type")
        if kind in ("text", "input_text", "output_text"):
            texts.append(first(part, "content", "text"))
        elif kind in ("tool_call", "tool-call", "tool_use"):
            calls.append(_listed_call(part))
        elif kind in ("tool_call_response", "tool-result", "tool_result"):
            call_id, result = first(part, *_CALL_ID), first(part, "response", "result", "output", "content")
            messages.append(
                {"role": "tool", "tool_call_id": as_text(call_id or ""), "content": result_text(result)}
            )
        elif kind in ("reasoning", "thinking"):
            thoughts.append(first(part, "content", "text", "thinking"))
        elif isinstance(url := _image_url(part), str):
            images.append({"type": "image_url", "image_url": {"url": url}})
        else:
            texts.append(part)
    if not calls and isinstance(listed := entry.get("tool_calls"), list):  # LiteLLM has them in both places
        calls = [_listed_call(call) for call in listed if isinstance(call, dict)]
    text, reasoning = _joined(texts), _joined(thoughts)
    if text or images or calls or reasoning or not messages:
        content = [{"type": "text", "text": text}, *images] if images else text
        message: Message = {"role": as_text(entry.get("role") or default_role), "content": content}
        if calls:
            message["tool_calls"] = calls
        if entry.get("tool_call_id"):
            message["tool_call_id"] = as_text(entry["tool_call_id"])
        if reasoning:
            message["reasoning"] = reasoning
        messages.append(message)
    return messages


def _joined(texts: list[Any]) -> str:
    return "\n".join([as_text(text) for text in texts if text not in (None, "")])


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
        else {
            "type": "reasoning" if part.get("message_content.type") in ("reasoning", "thinking") else "text",
            "text": part.get("message_content.text"),
        }
        for part in _unflatten(flat, "contents")
    ]
    return _from_parts(flat | {"tool_calls": calls, "parts": parts or None}, default_role)


def _flat_messages(attributes: Attributes, default_role: str, *prefixes: str) -> list[Message]:
    flats = [flat for prefix in prefixes for flat in _unflatten(attributes, prefix)]
    return [message for flat in flats for message in _flat_message(flat, default_role)]


def input_messages(attributes: Attributes) -> list[Message]:
    listed = first(
        attributes, "gen_ai.input.messages", "ai.prompt.messages", "pydantic_ai.all_messages", "gen_ai.prompt"
    )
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
    if (listed := first(attributes, "gen_ai.output.messages", "gen_ai.completion")) is not None:
        return listed_messages(listed, "assistant")
    text, calls = attributes.get("ai.response.text"), structured(attributes.get("ai.response.toolCalls"))
    if text or calls:
        reasoning = attributes.get("ai.response.reasoning")
        return _from_parts({"content": text, "tool_calls": calls, "reasoning": reasoning}, "assistant")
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
