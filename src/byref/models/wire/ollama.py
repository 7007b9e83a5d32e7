"""Ollama's own API, a close relative of Chat Completions.

Ollama's /v1 silently cuts a prompt to the size of the context, often 4,096 tokens, and has no field for
either. Here byref asks for a context that fits, and for an error if the model has none so large.
"""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from byref.errors import ContextOverflowError, ModelError, UsageError
from byref.messages import Chunk, Message, ToolCall, Usage, text_of
from byref.models.history import Exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.wire.chat import ChatWriter
from byref.models.wire.native import Part
from byref.models.wire.reader import ReplyReader
from byref.models.wire.sse import LineSplitter
from byref.models.wire.writer import PreparedRequest, RequestCache
from byref.protocols.fields import Fields, arguments_text
from byref.protocols.files import FileSupport
from byref.schemas.walking import Schema

SMALLEST_CONTEXT = 8192
ROOM_FOR_REPLY = 4096  # in tokens, unless max_tokens says how much
BYTES_PER_TOKEN = 3
TOKENS_PER_IMAGE = 2000

_THINK: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "high", "max": "high"}


class _OllamaFunction(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _OllamaCall(Struct, gc=False):
    function: _OllamaFunction
    id: str | None = None


class _OllamaMessage(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_OllamaCall] | None = None


class _OllamaEvent(Struct, gc=False):
    message: _OllamaMessage | None = None
    done: bool = False
    done_reason: str | None = None
    model: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    error: Any = None


class OllamaReader(ReplyReader):
    """A whole reply is a stream of one line."""

    event_decoder = msgspec.json.Decoder(_OllamaEvent)
    on_done: Callable[[], None]

    def __init__(self, origin: str, names: Mapping[str, str], asked_model: str = "") -> None:
        super().__init__(origin, names, asked_model)
        self._splitter = LineSplitter()
        self._text = self.drafts.begin("text", {}).pieces

    def read_events(self, events: list[_OllamaEvent], chunks: list[Chunk]) -> None:
        for event in events:
            if message := event.message:
                if thought := message.thinking:
                    self.reasoning.append(thought)
                    self.size += len(thought)
                    chunks.append(Chunk("", thought))
                if text := message.content:
                    self._text.append(text)
                    self.size += len(text)
                    chunks.append(Chunk(text))
                for call in message.tool_calls or ():  # each comes whole
                    self.add_call(None, call.id, call.function.name, arguments_text(call.function.arguments))
                    self.release(chunks, len(self.calls) - 1)
            if event.error:
                self.fail(event.error)
            if event.done:
                self.ending = "length" if event.done_reason == "length" else "stop"
                self.closed, self.model = True, event.model or ""
                self.usage = Usage(event.prompt_eval_count, event.eval_count, requests=1)
                self.on_done()

    def parts_to_send_back(self, parts: list[Part]) -> list[Part]:
        thinking: list[Part] = [(None, {"reasoning": self.joined(self.reasoning)})] if self.reasoning else []
        return thinking + [part for part in parts if part[0]]


class _SizedRequest(PreparedRequest):
    context: int


class OllamaWriter(ChatWriter):
    setting_fields: ClassVar = {name: f"options.{name}" for name in ChatWriter.setting_fields} | {
        "reasoning_effort": ""
    }

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        self.file_support = FileSupport("Ollama")
        self.fields["max_tokens"] = "options.num_predict"
        # Ollama loads the model anew for each other size, so all chats ask for the largest that has worked.
        self._context = SMALLEST_CONTEXT

    def path(self, base: str, stream: bool) -> str:
        for ending in "/chat/completions", "/v1", "/chat", "/api":
            base = base.removesuffix(ending)
        return f"{base}/api/chat"

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        names = {call.id: call.name for call in calls}
        return [_to_ollama(item, names) for item in super().write_exchange(parts, calls, exchange, after)]

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        return {"format": schema}

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        system = [{"role": "system", "content": cache.system}] if cache.system else []
        body: Fields = {"model": self.model, "messages": [*system, *items], "stream": stream}
        if request.tools and not (request.tool_choice and request.tool_choice.type == "none"):
            body["tools"] = cache.encoded_tools
        if effort := request.settings.get("reasoning_effort"):
            body["think"] = _THINK.get(effort, effort)
        needed = _context_for(request, cache, BYTES_PER_TOKEN)
        cache.context = max(cache.context, needed, self._context)
        return body | {"truncate": False, "shift": False, "options": {"num_ctx": cache.context}}

    def prepare(self, request: Request, stream: bool, paused: ReplyReader | None = None) -> PreparedRequest:
        prepared = super().prepare(request, stream, paused)
        return _SizedRequest(**msgspec.structs.asdict(prepared), context=self.cache_of(request).context)

    def reader(self, prepared: PreparedRequest, paused: ReplyReader | None = None) -> ReplyReader:
        assert isinstance(prepared, _SizedRequest)

        def keep_context() -> None:
            self._context = max(self._context, prepared.context)

        reader = OllamaReader(self.origin, prepared.names, self.model)
        reader.on_done = keep_context
        return reader

    def adapt(self, request: Request, error: ModelError) -> bool:
        cache = self.cache_of(request)
        if not isinstance(error, ContextOverflowError):
            return super().adapt(request, error)
        # Digits take a token each, and no text takes more than one for each byte.
        is_chosen = "num_ctx" in request.settings.get("extra_body", {}).get("options", ())
        if is_chosen or cache.context >= _context_for(request, cache, 1):
            cache.context = 0
            return False
        cache.context *= 2
        return True


def _context_for(request: Request, cache: RequestCache, bytes_per_token: int) -> int:
    """The power of two that holds the prompt and a reply. Ollama lowers it to the most that a model has."""
    size = len(cache.system) + sum(map(len, cache.encoded_tools)) + sum(map(len, cache.items))
    tokens: int = request.settings.get("max_tokens", ROOM_FOR_REPLY)
    for message in request.messages:
        if type(content := message.get("content")) is list:
            images = [block["image_url"]["url"] for block in content if block.get("type") == "image_url"]
            size -= sum(map(len, images))
            tokens += TOKENS_PER_IMAGE * len(images)
    return 1 << (tokens + max(size, 0) // bytes_per_token).bit_length()


def _to_ollama(message: Message, names: Mapping[str, str]) -> Message:
    content = message["content"]
    result: Message = {"role": message["role"], "content": text_of(content)}
    if isinstance(content, list):
        result["images"] = [_image_data(block) for block in content if block.get("type") != "text"]
    if thinking := message.get("reasoning"):
        result["thinking"] = thinking
    if calls := message.get("tool_calls"):
        result["tool_calls"] = [
            {
                "id": call["id"],
                "function": call["function"] | {"arguments": Raw(call["function"]["arguments"])},
            }
            for call in calls
        ]
    if id := message.get("tool_call_id"):
        result |= {"tool_call_id": id, "tool_name": names[id]}
    return result


def _image_data(block: Fields) -> str:
    url: str = block["image_url"]["url"]
    if not url.startswith("data:"):
        raise UsageError("Ollama fetches no image from a URL. Give the image's bytes.")
    return url.partition(",")[2]


WRITER = OllamaWriter
