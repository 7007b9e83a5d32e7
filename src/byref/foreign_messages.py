"""Turns the messages of LangChain and of the vendors' SDKs into dicts in the Chat Completions shape.

None of those packages is imported. Reasoning is left out, since only its own provider would take it back.
"""

import base64
import binascii
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from byref.errors import UsageError
from byref.files import File
from byref.values.jsonform import to_text

Fields = dict[str, Any]

_LANGCHAIN_ROLES = {"HumanMessage": "user", "AIMessage": "assistant", "SystemMessage": "system"}
_TEXTS = ("text", "input_text", "output_text")
_FILES = ("image", "document", "input_file", "file", "audio")
_FOREIGN_BLOCKS = {"tool_use", "tool_result", "thinking", "redacted_thinking", "input_image"}
_FOREIGN_BLOCKS |= {*_TEXTS, *_FILES} - {"text", "file"}


def is_foreign(item: Any) -> bool:
    """Whether this is an object of one of those packages, or a dict in a shape other than byref's."""
    if not isinstance(item, dict):
        return hasattr(item, "model_dump") and any(hasattr(item, name) for name in ("role", "type"))
    if "role" not in item:
        return item.get("type") in ("function_call", "function_call_output", "reasoning")
    if not isinstance(content := item.get("content"), list):
        return content is None and "parts" in item
    return any(
        str(part.get("type")) in _FOREIGN_BLOCKS if isinstance(part, dict) else hasattr(part, "model_dump")
        for part in content
    )


def converted(items: Iterable[Any]) -> Iterator[Any]:
    """The items, with each foreign one as the message or the messages that it stands for."""
    reader = _ForeignReader()
    latest: Fields | None = None
    for item in items:
        if not is_foreign(item):
            latest = None
            yield item
            continue
        try:
            messages = reader.read(item)
        except (LookupError, TypeError, AttributeError, binascii.Error) as error:
            raise UsageError(f"This message is damaged ({error!r}): {item!r:.80}") from None
        for message in messages:
            # The Responses API has an item for each call of one reply.
            if latest and latest["role"] == "assistant" and "content" not in message:
                latest.setdefault("tool_calls", []).extend(message["tool_calls"])
            else:
                latest = {"content": None} | message
                yield latest


class _ForeignReader:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._unanswered: defaultdict[str, deque[str]] = defaultdict(deque)  # ids made for Gemini, by tool

    def read(self, item: Any) -> list[Fields]:
        classes = [
            kind.__name__ for kind in type(item).__mro__ if kind.__module__.startswith("langchain_core")
        ]
        if "BaseMessage" in classes:
            return [_from_langchain(item, classes)]
        fields = _fields(item)
        match fields.get("type"):
            case "function_call":
                call = _call(fields["call_id"], fields["name"], fields["arguments"])
                return [{"role": "assistant", "tool_calls": [call]}]
            case "function_call_output":
                return [_result(fields["call_id"], fields["output"])]
            case "reasoning":
                return []
        if "parts" in fields:
            role = "assistant" if fields.get("role") == "model" else "user"
            return _from_blocks(
                role, [block for part in fields["parts"] if (block := self._gemini_block(part))]
            )
        if isinstance(content := fields.get("content"), list):
            return _from_blocks(fields["role"], [_fields(block) for block in content])
        kept = {key: fields[key] for key in ("role", "tool_calls") if fields.get(key)}
        return [kept | {"content": content or fields.get("refusal")}]

    def _gemini_block(self, given: Any) -> Fields | None:
        part = _fields(given)
        if call := part.get("function_call") or part.get("functionCall"):
            if not (id_ := call.get("id")):
                self._unanswered[call["name"]].append(id_ := f"call_gemini_{next(self._numbers)}")
            return {"type": "tool_use", "id": id_, "name": call["name"], "input": call.get("args")}
        if answer := part.get("function_response") or part.get("functionResponse"):
            id_, response = answer.get("id") or self._unanswered[answer["name"]].popleft(), answer["response"]
            text = to_text(
                next(iter(response.values())) if response.keys() in ({"output"}, {"error"}) else response
            )
            return {
                "type": "tool_result",
                "tool_use_id": id_,
                "content": text,
                "is_error": "error" in response,
            }
        if inline := part.get("inline_data") or part.get("inlineData"):
            media_type = inline.get("mime_type") or inline.get("mimeType")
            return {"type": "file", "data": inline["data"], "mime_type": media_type}
        return None if part.get("thought") else {"type": "text", "text": part["text"]}


def _fields(item: Any) -> Fields:
    return item if isinstance(item, dict) else dict(item.model_dump(exclude_none=True))


def _from_langchain(message: Any, classes: list[str]) -> Fields:
    content = message.content
    if "ToolMessage" in classes:
        return _result(message.tool_call_id, content, message.status == "error")
    role = (
        next((_LANGCHAIN_ROLES[name] for name in classes if name in _LANGCHAIN_ROLES), None) or message.role
    )
    if role != "assistant":
        return {"role": role, "content": _content(content)}
    written = [*message.tool_calls, *message.invalid_tool_calls] if "AIMessage" in classes else []
    return _reply(str(message.text), [_call(call["id"], call["name"], call["args"]) for call in written])


def _from_blocks(role: str, blocks: list[Fields]) -> list[Fields]:
    if role == "assistant":
        text = "".join(block.get("text") or block.get("refusal") or "" for block in blocks)
        uses = [block for block in blocks if block["type"] == "tool_use"]
        return [_reply(text, [_call(use["id"], use["name"], use["input"]) for use in uses])]
    messages = [
        _result(block["tool_use_id"], block.get("content", ""), bool(block.get("is_error")))
        for block in blocks
        if block["type"] == "tool_result"
    ]
    others = [block for block in blocks if block["type"] != "tool_result"]
    return [*messages, {"role": role, "content": _content(others)}] if others else messages


def _reply(text: str, calls: list[Fields]) -> Fields:
    return {"role": "assistant", "content": text or None} | ({"tool_calls": calls} if calls else {})


def _call(id_: str, name: str, arguments: Any) -> Fields:
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": to_text(arguments or {})}}


def _result(call_id: str, content: Any, failed: bool = False) -> Fields:
    message = {"role": "tool", "tool_call_id": call_id, "content": _content(content)}
    return message | ({"byref": {"error": True}} if failed else {})


def _content(content: Any) -> str | list[Fields]:
    if isinstance(content, str):
        return content
    blocks = [
        _block({"type": "text", "text": part} if isinstance(part, str) else _fields(part)) for part in content
    ]
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0]["type"] == "text" else blocks


def _block(block: Fields) -> Fields:
    kind = block.get("type")
    if kind in _TEXTS:
        return {"type": "text", "text": block["text"]}
    if kind in ("image_url", "input_image"):
        image = block["image_url"]
        return {"type": "image_url", "image_url": image if isinstance(image, dict) else {"url": image}}
    if isinstance(block.get("file"), dict):  # It has byref's own shape already.
        return block
    if kind not in _FILES:
        raise UsageError(f"A message holds text, images, PDFs and audio, not {kind!r}.")
    source = block.get("source", block)
    url = source.get("url") or source.get("file_url")
    if url and kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    data = url or source.get("base64") or source.get("file_data") or source["data"]
    if isinstance(data, str) and not url:
        is_text = source.get("type") == "text"
        data = data.encode() if is_text else base64.urlsafe_b64decode(data.rpartition(",")[2])
    media_type = source.get("media_type") or source.get("mime_type")
    return File(data, name=block.get("filename") or block.get("title"), media_type=media_type).to_block()
