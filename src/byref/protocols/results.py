"""Tools' results as each protocol's messages hold them: writing them, and finding them again."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.protocols.content import anthropic_content, chat_blocks, gemini_content, responses_content
from byref.protocols.fields import Fields, field
from byref.protocols.files import SUPPORT, with_files_fitted
from byref.protocols.replies import VendorReply

NO_OUTPUT = "(no output)"  # some providers refuse an empty result
START_LENGTH = 300  # how much of a result's text `results_in` gives


def result_messages(reply: VendorReply, results: list[Message]) -> list[dict[str, Any]]:
    """What to append to the SDK's message list, given byref's tool message for each call, in call order."""
    calls = reply.originals
    if not calls:
        return []
    if reply.from_byref:
        return [result | {"tool_call_id": call.id} for call, result in zip(calls, results, strict=True)]
    results = [with_files_fitted(result, SUPPORT[reply.protocol]) for result in results]
    if reply.protocol == "openai-chat":
        messages, images = chat_results(calls, results)
        return [*messages, {"role": "user", "content": images}] if images else messages
    if reply.protocol == "openai-responses":
        return responses_results(calls, results)
    if reply.protocol == "anthropic":
        return [{"role": "user", "content": anthropic_results(calls, results)}]
    holds_images = bool(reply.model) and not is_before_gemini_3(reply.model)
    answers, images = gemini_results(calls, results, holds_images)
    return [{"role": "user", "parts": parts} for parts in (answers, images) if parts]


def chat_results(calls: Sequence[ToolCall], results: list[Message]) -> tuple[list[Message], list[Fields]]:
    """The tool messages, and the blocks of a user message that has to follow with their images."""
    messages: list[Message] = []
    images: list[Fields] = []
    for call, result in zip(calls, results, strict=True):
        content = result.get("content")
        if isinstance(content, list):
            blocks = chat_blocks(content)
            shown = [block for block in blocks if block.get("type") != "text"]
            content = text_of(blocks)
            if shown:
                images += [{"type": "text", "text": _caption(call)}, *shown]
                what = "images" if all("image_url" in block for block in shown) else "files"
                content = f"{content}\n(The {what} of this result follow in the next message.)".lstrip()
        messages.append({"role": "tool", "tool_call_id": call.id, "content": content or NO_OUTPUT})
    return messages, images


def responses_results(calls: Sequence[ToolCall], results: list[Message]) -> list[Fields]:
    """An input item for each result."""
    return [
        {
            "type": "function_call_output",
            "call_id": call.id,
            "output": responses_content(result.get("content") or NO_OUTPUT),
        }
        for call, result in zip(calls, results, strict=True)
    ]


def anthropic_results(calls: Sequence[ToolCall], results: list[Message]) -> list[Fields]:
    """The blocks with which the next user message has to begin."""
    blocks: list[Fields] = []
    for call, result in zip(calls, results, strict=True):
        content = result.get("content")
        if isinstance(content, list):
            content = anthropic_content(content)
        elif content and content.isspace():
            content = None
        blocks.append({"type": "tool_result", "tool_use_id": call.id, "content": content or NO_OUTPUT})
        if _has_failed(result):
            blocks[-1]["is_error"] = True
    return blocks


def gemini_results(
    calls: Sequence[ToolCall], results: list[Message], holds_images: bool
) -> tuple[list[Fields], list[Fields]]:
    """The parts that answer the calls, and those of a further message for images that do not fit there."""
    answers: list[Fields] = []
    later: list[Fields] = []
    for call, result in zip(calls, results, strict=True):
        content = result.get("content")
        parts = gemini_content(content) if isinstance(content, list) else ()
        text = "\n".join([part["text"] for part in parts if "text" in part]) if parts else text_of(content)
        # The result goes as text: in an object, a "$ref" key would be taken for a reference to media.
        response = {"error" if _has_failed(result) else "output": text if content else NO_OUTPUT}
        answer: Fields = {"id": call.id, "name": call.name, "response": response}
        if not call.id:
            del answer["id"]
        if images := [part for part in parts if "text" not in part]:
            if holds_images and all(map(_fits_a_response, images)):
                answer["parts"] = images
            else:
                later += [{"text": _caption(call)}, *images]
        answers.append({"functionResponse": answer})
    return answers, later


def _fits_a_response(part: Fields) -> bool:
    return "inlineData" in part and not part["inlineData"]["mimeType"].startswith("audio/")


def is_before_gemini_3(model: str) -> bool:
    """Such a model takes no images in results, and a budget for thinking in place of a level."""
    return model.removeprefix("models/").startswith(("gemini-1", "gemini-2"))


def _has_failed(result: Message) -> bool:
    return bool((result.get(EXTRA) or {}).get("error"))


def _caption(call: ToolCall) -> str:
    return f"From the result of {call.name} ({call.id}):" if call.id else f"From the result of {call.name}:"


def results_in(history: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """The call's id ("" if none) and the start of the text of each result in a list of messages.

    The messages may be of any protocol, as dicts or as an SDK's objects. All other items are skipped.
    """
    for item in history:
        role = item.get("role") if type(item) is dict else field(item, "role")
        if role == "assistant" or role == "model":
            continue
        if role == "tool" and (content := field(item, "content")) is not None:
            yield _result(field(item, "tool_call_id"), content)
        elif role is None and field(item, "type") == "function_call_output":
            yield _result(field(item, "call_id"), field(item, "output"))
        elif isinstance(blocks := field(item, "content"), list | tuple):
            for block in blocks:
                if field(block, "type") == "tool_result":
                    yield _result(field(block, "tool_use_id"), field(block, "content"))
        elif blocks is None:
            yield from _gemini_results_in(field(item, "parts") or item)


def _gemini_results_in(parts: Any) -> Iterator[tuple[str, str]]:
    """Gemini's SDK also takes a part, or a list of them, in place of a message."""
    for part in parts if isinstance(parts, list | tuple) else (parts,):
        if answer := field(part, "function_response", "functionResponse"):
            response = field(answer, "response")
            text = field(response, "output") or field(response, "error") or field(response, "result")
            yield _result(field(answer, "id"), text)


def _result(call_id: Any, content: Any) -> tuple[str, str]:
    if isinstance(content, list | tuple):
        texts = [text for block in content if isinstance(text := field(block, "text"), str)]
        content = "\n".join([text[:START_LENGTH] for text in texts])
    return call_id if isinstance(call_id, str) else "", content[:START_LENGTH] if isinstance(
        content, str
    ) else ""
