"""A chat's messages and texts as the GenAI conventions write them, without credentials. No I/O."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from byref.events import ApprovalNeeded, CallFinished, CallStarted
from byref.files import without_files
from byref.messages import Message, Reply, text_of
from byref.record.masking import encode, mask_record
from byref.record.memory import definitions_of
from byref.record.secret_pages import SecretPages
from byref.tools.tool import Tool
from byref.values.credentials import Masker
from byref.values.jsonform import encodable, to_json

Part = dict[str, Any]

_FINISH_REASONS = {"tool_calls": "tool_call", "refusal": "content_filter"}


class SpanContent:
    """Follows one chat. Each request repeats the conversation, but a message is masked only once."""

    def __init__(self) -> None:
        self.masker = Masker()
        self.pages = SecretPages()
        self._messages: list[Message] = []
        self._encoded: list[str] = []  # one for each of those
        self._known = self.masker.known  # the secrets that those are masked with
        self._tools: tuple[Sequence[Tool], str] = (), ""

    def text(self, text: str) -> str:
        return encodable(self._masked("value", text))

    def arguments(self, event: ApprovalNeeded | CallStarted | CallFinished) -> str:
        return self.text(self.pages.arguments(event))

    def system(self, text: str) -> str:
        return msgspec.json.encode([{"type": "text", "content": self.text(text)}]).decode()

    def conversation(self, messages: list[Message]) -> str:
        count = len(self._messages)
        if messages[:count] != self._messages:
            pairs = enumerate(zip(self._messages, messages, strict=False))
            count = next((at for at, (old, new) in pairs if old != new), len(messages))
        self._messages[count:] = map(dict, messages[count:])  # A hook may use one dict for all its requests.
        self._encoded[count:] = map(self._entry, messages[count:])
        if self.masker.known is not self._known:  # An earlier message may repeat a secret that is known now.
            self._known = self.masker.known
            self._encoded = list(map(self._entry, messages))
        return f"[{','.join(self._encoded)}]"

    def message(self, message: Message) -> str:
        """A list of one message."""
        return f"[{self._entry(message)}]"

    def reply(self, reply: Reply) -> str:
        message = reply.to_message() | {"reasoning": reply.reasoning}
        reason = _FINISH_REASONS.get(reply.finish_reason, reply.finish_reason)
        return f"[{self._entry(message, finish_reason=reason)}]"

    def tools(self, tools: Sequence[Tool], references: bool) -> str:
        if tools != self._tools[0]:
            listed = [{"type": "function", **each} for each in definitions_of(tools, references)]
            self._tools = tools, encodable(self._masked("tool_definitions", to_json(listed)))
        return self._tools[1]

    def _masked(self, field: str, value: Any) -> Any:
        return mask_record({"type": "step", field: value}, self.masker)[field]

    def _entry(self, message: Message, **more: str) -> str:
        message = self.pages.message(message)
        content = without_files(message.get("content"))
        # Only these are masked, so that ids and names stay, and the provider's own copy goes nowhere.
        said = self._masked(
            "value",
            [
                [call["function"]["arguments"] for call in message.get("tool_calls") or ()],
                message.get("reasoning") or "",
                text_of(content),
                [block["image_url"]["url"] for block in content if block.get("type") == "image_url"]
                if isinstance(content, list)
                else [],
            ],
        )
        return encode({"role": message["role"], "parts": _parts(message, *said), **more}).decode()


def _parts(
    message: Message, arguments: list[str], reasoning: str, text: str, images: list[str]
) -> list[Part]:
    if message["role"] == "tool":
        return [{"type": "tool_call_response", "id": message["tool_call_id"], "response": text}]
    parts: list[Part] = [{"type": "reasoning", "content": reasoning}] if reasoning else []
    if text:
        parts.append({"type": "text", "content": text})
    parts += map(_image, images)
    for call, written in zip(message.get("tool_calls") or (), arguments, strict=True):
        name = call["function"]["name"]
        parts.append({"type": "tool_call", "id": call["id"], "name": name, "arguments": _as_object(written)})
    return parts


def _image(url: str) -> Part:
    if url.startswith("data:"):  # Each request would repeat it, and collectors refuse batches of a few MB.
        return {"type": "text", "content": f"[an image of {len(url):,} characters]"}
    return {"type": "uri", "modality": "image", "uri": url}


def _as_object(arguments: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(arguments)
    return arguments
