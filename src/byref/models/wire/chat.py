"""OpenAI Chat Completions, and the many servers that speak it more or less."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from byref.errors import ReplyError
from byref.messages import Chunk, Citation, Message, ToolCall, Usage
from byref.models.history import Exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.wire.citations import from_openai, objects_in
from byref.models.wire.faults import fields_of
from byref.models.wire.native import UNSIGNED, Part
from byref.models.wire.outputs import named_for_openai
from byref.models.wire.reader import ReplyReader
from byref.models.wire.shapes import SignedEntries, text_in
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.content import chat_content
from byref.protocols.endings import chat_ending
from byref.protocols.fields import Fields, arguments_text
from byref.protocols.names import wire_name
from byref.protocols.results import chat_results
from byref.schemas.walking import Schema
from byref.values.written_json import parse_json

_MISTRAL_MODEL = re.compile(r"(mis|mix|minis|magis|codes|devs|pix)tral", re.IGNORECASE)
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_REASONING_BLOCKS = ("thinking", "reasoning", "reasoning_content", "reasoning_text", "redacted_thinking")


class _ChatFunction(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _ChatFragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _ChatFunction | None = None
    extra_content: Any = None


class _ChatDelta(Struct, gc=False):
    content: Any = None
    tool_calls: list[_ChatFragment] | None = None
    function_call: _ChatFunction | None = None  # the form from before tool_calls
    reasoning_content: Any = None
    reasoning: Any = None
    reasoning_text: Any = None  # Copilot
    reasoning_details: list[Fields] | None = None  # OpenRouter
    thinking_blocks: list[Fields] | None = None  # LiteLLM
    refusal: Any = None
    annotations: Any = None
    extra_content: Any = None


class _ChatChoice(Struct, gc=False):
    delta: _ChatDelta | None = None
    finish_reason: str | None = None
    index: int | None = None
    message: _ChatDelta | None = None
    error: Any = None


class _ChatDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _ChatUsage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _ChatDetails | None = None
    completion_tokens_details: _ChatDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral
    cost: Any = None  # these three are OpenRouter's
    is_byok: Any = None
    cost_details: Any = None


class _GroqFields(Struct, gc=False):
    usage: _ChatUsage | None = None


class _ChatEvent(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_ChatChoice] | None = None
    usage: _ChatUsage | None = None
    x_groq: _GroqFields | None = None
    error: Any = None
    message: Any = None  # of an error that has no wrapper
    code: Any = None


_NO_DETAILS = _ChatDetails()
_NO_FUNCTION = _ChatFunction()


def _to_usage(usage: _ChatUsage) -> Usage:
    given, written = usage.prompt_tokens or 0, usage.completion_tokens or 0
    unlisted = max((usage.total_tokens or 0) - given - written, 0)  # Gemini shows thinking only in the total
    inputs, outputs = (
        usage.prompt_tokens_details or _NO_DETAILS,
        usage.completion_tokens_details or _NO_DETAILS,
    )
    cached = inputs.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or 0
    reasoning = outputs.reasoning_tokens or unlisted
    return Usage(given, written + unlisted, cached, inputs.cache_write_tokens or 0, reasoning, 1)


def _billed(usage: _ChatUsage) -> float | None:
    """With the user's own key for the upstream provider, `cost` is only the gateway's fee."""
    if usage.cost is None:
        return None
    parts = [usage.cost]
    if usage.is_byok and isinstance(usage.cost_details, dict):
        parts.append(usage.cost_details.get("upstream_inference_cost") or 0)
    return float(sum(parts)) if all(type(part) in (int, float) for part in parts) else None


class ChatReader(ReplyReader):
    event_decoder = whole_decoder = msgspec.json.Decoder(_ChatEvent, strict=False)

    def __init__(self, origin: str, names: Mapping[str, str], asked_model: str = "") -> None:
        super().__init__(origin, names, asked_model)
        self._text: list[str] = []
        self._echo: Fields = {}  # the message's fields that go back with it
        self._thinking_block: Fields = {}
        self._old_call: list[_ChatFunction] = []  # the pieces of a `function_call`
        self._refused = False
        self._reasoning_field = ""
        # The latest call's position, how many of its pieces are counted, and the braces that they leave open.
        self._braces = (-1, 0, 0)
        self._signed: dict[str, SignedEntries] = {}  # by the field that they came in

    def read_whole(self, body: _ChatEvent) -> None:
        if not body.choices and not body.error:
            return
        self.read_events([body], [])
        if body.choices and body.choices[0].message:
            self.ending = self.ending or ("refusal" if self._refused else "stop")

    def read_events(self, events: list[_ChatEvent], chunks: list[Chunk]) -> None:
        text, by_index, size = self._text, self.drafts.call_at, 0
        for event in events:
            for choice in event.choices or ():
                if choice.index:
                    continue
                if delta := choice.delta:
                    if (
                        delta.reasoning_content
                        or delta.reasoning
                        or delta.reasoning_text
                        or delta.reasoning_details
                        or delta.thinking_blocks
                        or delta.extra_content
                    ):
                        self._read_reasoning(delta, chunks)
                    if content := delta.content:
                        if type(content) is str and text:
                            text.append(content)
                            chunks.append(Chunk(content))
                            size += len(content)
                        else:
                            self._read_content(content, chunks)
                    if delta.tool_calls:
                        for fragment in delta.tool_calls:
                            function = fragment.function or _NO_FUNCTION
                            draft, piece = by_index.get(fragment.index), function.arguments
                            if (
                                draft
                                and type(piece) is str
                                and not (fragment.id or function.name or fragment.extra_content)
                            ):
                                draft.pieces.append(piece)
                                size += len(piece)
                            else:
                                self._read_fragment(fragment, chunks)
                    if delta.refusal or delta.function_call or delta.annotations:
                        self._read_rare_fields(delta, chunks)
                elif choice.message and not self.drafts.parts:
                    self._read_message(choice.message, chunks)
                if choice.finish_reason or choice.error:
                    self._read_ending(choice, event)
            if event.usage or event.x_groq or event.error or event.message or not self.id:
                self._read_envelope(event)
        self.size += size
        if self.calls and not self.ending and (pieces := self.calls[-1].pieces) and "}" in pieces[-1]:
            self._release_if_closed(chunks, pieces)

    def _release_if_closed(self, chunks: list[Chunk], pieces: list[str]) -> None:
        """No event ends a call. Each is parsed once, when its braces first balance, so the cost is linear."""
        at = len(self.calls) - 1
        _, counted, unclosed = self._braces if self._braces[0] == at else (at, 0, 0)
        if counted and not unclosed:
            return
        text = "".join(pieces[counted:])
        unclosed += text.count("{") - text.count("}")
        self._braces = (at, len(pieces), unclosed)
        if not unclosed and not self.calls[at].has_no_arguments():  # "{}" may only hold their place
            self.release(chunks, at)

    def _read_envelope(self, event: _ChatEvent) -> None:
        self.id, self.model = event.id or self.id, event.model or self.model
        if usage := event.usage or (event.x_groq and event.x_groq.usage):
            self.usage, self.billed = _to_usage(usage), _billed(usage)
        if event.error or (event.message and not event.choices):
            self.fail({"error": event.error, "message": event.message, "code": event.code})

    def _read_ending(self, choice: _ChatChoice, event: _ChatEvent) -> None:
        reason = choice.finish_reason or ""
        ending = chat_ending(reason)
        if choice.error or ending == "failed":
            self.fail(choice.error or event.error or f"the reply ended with the reason {reason!r}")
        elif ending == "aborted":
            raise ReplyError(f"the reply was aborted with {reason}", code=reason, retryable=True)
        elif self.ending in ("", "stop"):
            self.ending = "refusal" if self._refused else ending

    def is_whole_without_reason(self) -> bool:
        """Ollama may give no reason. It sends each call in one piece, so one that is not whole was cut."""
        calls_are_whole = all(call.has_whole_arguments() for call in self.calls)
        return self.closed and bool(self.drafts.parts) and calls_are_whole and not self._refused

    def _read_message(self, message: _ChatDelta, chunks: list[Chunk]) -> None:
        self._read_reasoning(message, chunks)
        if message.content:
            self._read_content(message.content, chunks)
        if message.refusal or message.function_call or message.annotations:
            self._read_rare_fields(message, chunks)
        for position, entry in enumerate(message.tool_calls or ()):
            function = entry.function or _NO_FUNCTION
            draft = self.add_call(position, entry.id, function.name, arguments_text(function.arguments))
            if entry.extra_content:
                draft.fields["extra_content"] = entry.extra_content

    def _read_rare_fields(self, delta: _ChatDelta, chunks: list[Chunk]) -> None:
        if annotations := objects_in(delta.annotations):
            self.cited.setdefault(None, []).extend(annotations)
            self.size += len(str(annotations))
        if delta.refusal:
            self._refused = True
            self._read_content(text_in(delta.refusal), chunks)
        elif function := delta.function_call:
            self._old_call.append(function)
            self.size += len(arguments_text(function.arguments))

    def citations_in(self, entries: list[Any], text: str) -> Iterable[Citation]:
        return from_openai(entries)

    def _read_content(self, content: Any, chunks: list[Chunk]) -> None:
        if isinstance(content, list):
            for block in content:
                self._read_content(block, chunks)
        elif isinstance(content, dict) and content.get("type") in _REASONING_BLOCKS:
            self._think(text_in(content), chunks)
            if isinstance(content.get("thinking"), list):  # Mistral needs it back in this form
                self._thinking_block |= {key: value for key, value in content.items() if value}
        elif text := content if type(content) is str else text_in(content):
            self._refused |= isinstance(content, dict) and content.get("type") == "refusal"
            if not self._text:
                self.drafts.begin("text", {}).pieces = self._text
            self._text.append(text)
            self.size += len(text)
            chunks.append(Chunk(text))

    def _think(self, text: str, chunks: list[Chunk]) -> None:
        if text:
            self.reasoning.append(text)
            self.size += len(text)
            chunks.append(Chunk("", text))

    def _read_reasoning(self, delta: _ChatDelta, chunks: list[Chunk]) -> None:
        if text := delta.reasoning_content:
            self._reasoning_field = "reasoning_content"
        elif text := delta.reasoning:
            self._reasoning_field = "reasoning"
        elif text := delta.reasoning_text:
            self._reasoning_field = "reasoning_text"
        if delta.extra_content:
            self._echo["extra_content"] = delta.extra_content
        if delta.reasoning_details or delta.thinking_blocks:
            signed = self._read_signed("reasoning_details", delta.reasoning_details)
            signed += self._read_signed("thinking_blocks", delta.thinking_blocks)
            if not self._reasoning_field:  # else these only repeat that field
                text = signed
        if text:
            self._think(text if type(text) is str else text_in(text), chunks)

    def _read_signed(self, field: str, pieces: list[Fields] | None) -> str:
        if not pieces:
            return ""
        entries = self._signed.get(field) or self._signed.setdefault(field, SignedEntries())
        text = "".join(map(entries.add, pieces))
        self.size += len(text) + sum(len(str(piece.get("data", ""))) for piece in pieces)
        return text

    def _read_fragment(self, fragment: _ChatFragment, chunks: list[Chunk]) -> None:
        function = fragment.function or _NO_FUNCTION
        arguments = arguments_text(function.arguments)
        draft = self.add_fragment(chunks, fragment.index, fragment.id, function.name, arguments)
        if fragment.extra_content:
            draft.fields["extra_content"] = fragment.extra_content

    def fail(self, body: Any, status: int | None = None) -> None:
        """Groq checks calls itself, and reports the model's mistake as an error of ours."""
        error = fields_of(body)
        if error.get("code") != "tool_use_failed":
            return super().fail(body, status)
        attempt = str(error.get("failed_generation") or "")
        try:
            written = parse_json(attempt)
            name, arguments = str(written["name"]), arguments_text(written.get("arguments"))
        except (ValueError, KeyError, TypeError):
            name, arguments = "invalid_call", arguments_text({"text": attempt})
        for earlier in self.calls:
            earlier.problem = "This call did not run: the provider refused the reply for another call in it."
        draft = self.add_call(len(self.calls), "", name, arguments)
        draft.problem = f"The provider refused this call: {error.get('message')}"
        self.ending = "stop"
        return None

    def parts(self) -> list[Part]:
        if self._old_call and not self.calls:  # some gateways send each call in both forms
            for piece in self._old_call:
                if piece.name or piece.arguments:
                    self.add_fragment([], 0, "", piece.name, arguments_text(piece.arguments))
        return super().parts()

    def parts_to_send_back(self, parts: list[Part]) -> list[Part]:
        echo = self._echo
        for field, entries in self._signed.items():
            echo[field] = entries.joined(self.joined)
        if self._thinking_block:
            thinking = [{"type": "text", "text": self.joined(self.reasoning)}]
            echo["content"] = [self._thinking_block | {"thinking": thinking}]
        elif self._reasoning_field and "reasoning_details" not in echo:
            echo[self._reasoning_field] = self.joined(self.reasoning)
        return [(None, echo), *parts] if echo else parts


def _said(message: Message) -> Message:
    said = {"role": message["role"], "content": chat_content(message["content"])}
    return said | {"name": message["name"]} if "name" in message else said


class ChatWriter(RequestWriter):
    reader_type = ChatReader
    setting_fields: ClassVar = {
        name: name
        for name in ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "seed", "stop")
    } | {"reasoning_effort": "reasoning_effort"}

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        self.fields["max_tokens"] = provider.max_tokens_field
        # The rules of Mistral's chat template hold wherever its models are served.
        self._alternate = bool(_MISTRAL_MODEL.search(model)) or provider.name == "mistral"
        if self._alternate:
            self.legal_id = _MISTRAL_ID
        self._asks_for_cache = provider.name == "openrouter" and model.startswith("anthropic/")

    def path(self, base: str, stream: bool) -> str:
        return f"{base.removesuffix('/chat/completions')}/chat/completions"

    def without_reasoning(self, parts: list[Part]) -> list[Part]:
        """Here reasoning is no part of the protocol, so a host's other models may refuse its fields."""
        return [(value, fields) for value, fields in parts if value is not None]

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        results, images = chat_results(calls, exchange.results)
        items = [self._assistant(parts), *results] if parts else results
        others = [{"role": "user", "content": images}] if images else []
        others += map(_said, exchange.others)
        if others and self._alternate and (calls or (after == "tool" and not parts)):
            items.append({"role": "assistant", "content": "OK."})
        return items + others

    def _assistant(self, parts: list[Part]) -> Message:
        message: Message = {"role": "assistant", "content": None}
        calls = []
        for value, fields in parts:
            if isinstance(value, ToolCall):
                calls.append(value.to_dict() | fields)
            elif value is None:
                message |= fields
            elif isinstance(blocks := message["content"], list):  # Mistral's thinking
                message["content"] = [*blocks, {"type": "text", "text": value}]
            else:
                message["content"] = (blocks or "") + value
        if calls:
            message["tool_calls"] = calls
            if self.origin.endswith("@generativelanguage.googleapis.com") and "extra_content" not in message:
                calls[0].setdefault("extra_content", {"google": {"thought_signature": UNSIGNED}})
            if self.provider.reasoning_field:
                message.setdefault(self.provider.reasoning_field, "")
        return message

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        named = self.provider.strict and named_for_openai(schema)
        return {"response_format": {"type": "json_schema", "json_schema": named}} if named else {}

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        system = [{"role": "system", "content": cache.system}] if cache.system else []
        body: Fields = {"model": self.model, "messages": [*system, *items]}
        if request.tools:
            body["tools"] = cache.encoded_tools
            if (choice := request.tool_choice) and not choice.name:
                body["tool_choice"] = choice.type
            elif choice and choice.name and self.provider.forcing == "named":
                body["tool_choice"] = {"type": "function", "function": {"name": wire_name(choice.name)}}
            elif choice and choice.name:
                only = [Raw(d.encoded) for d in cache.definitions if d.name == wire_name(choice.name)]
                body |= {"tools": only, "tool_choice": "required"}
            if request.parallel_tool_calls is not None or not self.provider.parallel_by_default:
                body["parallel_tool_calls"] = request.parallel_tool_calls is not False
        if self._asks_for_cache:
            body["cache_control"] = {"type": "ephemeral"}
        if stream:
            body["stream"] = True
            if self.provider.stream_usage:
                body["stream_options"] = {"include_usage": True}
        return body


WRITER = ChatWriter
