"""Gemini generateContent."""

import mimetypes
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from byref.errors import ReplyError, RequestError
from byref.messages import EXTRA, Chunk, Content, Message, ToolCall, Usage, text_of
from byref.models.history import Exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.wire.native import Fields, Part
from byref.models.wire.reader import Reader, arguments_text
from byref.models.wire.schemas import for_gemini
from byref.models.wire.values import NO_OUTPUT, UNSIGNED, blocks_of, encode, image_of, wire_name
from byref.models.wire.writer import Definition, Memory, Writer
from byref.schemas.walking import Schema

_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE")
_ENDINGS = {"STOP": "stop", "MAX_TOKENS": "length", "CONTINUATION": "length"} | dict.fromkeys(
    _FILTERS, "refusal"
)
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY", "function": "ANY"}
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_LEVELS = {"none": "MINIMAL", "minimal": "MINIMAL", "low": "LOW", "medium": "MEDIUM"}


class _Content(Struct, gc=False):
    parts: list[Fields] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    index: int | None = None


class _Usage(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _Event(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    response_id: str | None = None
    model_version: str | None = None
    prompt_feedback: Fields | None = None
    error: Any = None


class GeminiReader(Reader):
    event_decoder = msgspec.json.Decoder(_Event)
    whole_decoder = msgspec.json.Decoder(_Event | list[_Event])

    _text: list[str] | None = None  # the pieces of the last part, if that is plain text
    _counts: _Usage | None = None

    def read_whole(self, body: _Event | list[_Event]) -> None:
        self.read_events(body if isinstance(body, list) else [body], [])
        if isinstance(body, _Event) and self.drafts.parts:
            self.ending = self.ending or "stop"

    def read_events(self, events: list[_Event], chunks: list[Chunk]) -> None:
        size = 0
        for event in events:
            for candidate in event.candidates or ():
                if candidate.index:
                    continue
                for part in (candidate.content and candidate.content.parts) or ():
                    if len(part) == 1 and (piece := part.get("text")) and self._text:
                        self._text.append(piece)
                        chunks.append(Chunk(piece))
                        size += len(piece)
                    else:
                        self._read_part(part, chunks)
                if candidate.finish_reason:
                    self._end(candidate.finish_reason, candidate.finish_message)
            self._counts = event.usage_metadata or self._counts
            if event.error or event.prompt_feedback or not self.id:
                self._read_envelope(event)
        self.size += size

    def _read_envelope(self, event: _Event) -> None:
        self.id, self.model = event.response_id or self.id, event.model_version or self.model
        if event.error:
            self.fail(event.error)
        if reason := (event.prompt_feedback or {}).get("blockReason"):
            raise RequestError(f"the prompt was blocked ({reason})", code=reason)

    def _read_part(self, part: Fields, chunks: list[Chunk]) -> None:
        text = part.get("text")
        self.size += len(text or "")
        if (call := part.pop("functionCall", None)) is not None:
            self._read_call(call, part, chunks)
            self._text = None
        elif text and not part.get("thought"):
            del part["text"]
            draft = self.drafts.begin("text", part)
            draft.pieces.append(text)
            self._text = None if part else draft.pieces  # a signed part is never merged with another
            chunks.append(Chunk(text))
        else:
            if text:
                self.reasoning.append(text)
                chunks.append(Chunk("", text))
            if part.keys() - {"text", "thought"}:
                self.drafts.begin("raw", part)
                self._text = None

    def _read_call(self, call: Fields, fields: Fields, chunks: list[Chunk]) -> None:
        if call.get("willContinue") or call.get("partialArgs"):
            raise ReplyError("a call came as partialArgs. Switch streamFunctionCallArguments off.")
        id, name, arguments = call.get("id"), call.get("name"), arguments_text(call.get("args") or {})
        if not self.is_stream:
            self.add_call(None, id, name, arguments).fields = fields
            return
        self.add_fragment(chunks, None, id, name, arguments).fields |= fields
        if arguments != "{}":  # which may only hold their place
            self.release(chunks, len(self.calls) - 1)

    def _end(self, reason: str, message: str | None) -> None:
        if reason == "FINISH_REASON_UNSPECIFIED":
            return
        if not (ending := _ENDINGS.get(reason.removeprefix("IMAGE_"))):
            cause = f"the reply was aborted with {reason}" + (f": {message}" if message else "")
            raise ReplyError(cause, code=reason, retryable=reason != "MISSING_THOUGHT_SIGNATURE")
        self.ending = ending

    def parts(self) -> list[Part]:
        if counts := self._counts:
            given = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
            thoughts, cached = counts.thoughts_token_count or 0, counts.cached_content_token_count or 0
            self.usage = Usage(given, (counts.candidates_token_count or 0) + thoughts, cached, 0, thoughts, 1)
        return super().parts()


def _parts(content: Content | None) -> list[Fields]:
    parts: list[Fields] = []
    for block in blocks_of(content):
        if block.get("type") == "text":
            parts += [{"text": block["text"]}] if block["text"] else []
            continue
        media, data = image_of(block)
        if media:
            parts.append({"inlineData": {"mimeType": media, "data": data}})
        else:
            parts.append(
                {"fileData": {"mimeType": mimetypes.guess_type(data)[0] or "image/jpeg", "fileUri": data}}
            )
    return parts


class GeminiWriter(Writer):
    reader_type = GeminiReader
    key_header = "x-goog-api-key"
    setting_fields: ClassVar = {
        "max_tokens": "generationConfig.maxOutputTokens",
        "temperature": "generationConfig.temperature",
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "presence_penalty": "generationConfig.presencePenalty",
        "frequency_penalty": "generationConfig.frequencyPenalty",
        "seed": "generationConfig.seed",
        "stop": "generationConfig.stopSequences",
        "reasoning_effort": "",
    }

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        self._name = model.removeprefix("models/")
        self._old = self._name.startswith(("gemini-1", "gemini-2"))
        self._signs = not self._name.startswith(("gemini-1", "gemini-2.0"))

    def path(self, base: str, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{base or '/v1beta'}/models/{self._name}:{method}"

    def define(self, name: str, description: str, schema: Schema, strict: bool) -> Definition | None:
        entry = {"name": name, "description": description, "parametersJsonSchema": for_gemini(schema)}
        return Definition(name, encode(entry), strict)

    def enforces_schemas(self) -> bool:
        """VALIDATED and ANY hold every tool to its schema, and a chat's tool list must not change."""
        return True

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        said: list[Fields] = []
        for value, fields in parts:
            if isinstance(value, ToolCall):
                if self._signs and value is calls[0]:
                    fields = {"thoughtSignature": UNSIGNED} | fields
                call = {"id": value.id, "name": value.name, "args": Raw(value.arguments)}
                said.append({"functionCall": call, **fields})
            elif value or fields:
                said.append(fields if value is None else {"text": value, **fields})
        asked: list[Fields] = []
        answers = [
            self._answer(call, result, asked) for call, result in zip(calls, exchange.results, strict=True)
        ]
        for message in exchange.others:
            asked += _parts(message["content"])
        opening = (
            [{"text": "Go on."}] if calls and after in ("", "assistant") else []
        )  # calls must follow a user
        turns = (("user", opening), ("model", said), ("user", answers), ("user", asked))
        return [{"role": role, "parts": content} for role, content in turns if content]

    def _answer(self, call: ToolCall, result: Message, later: list[Fields]) -> Fields:
        """The result as a part. Images that it cannot hold are added to `later`."""
        content = result.get("content")
        key = "error" if (result.get(EXTRA) or {}).get("error") else "output"
        # As text: in an object, a "$ref" key would be taken for a reference to media.
        answer: Fields = {
            "id": call.id,
            "name": call.name,
            "response": {key: text_of(content) if content else NO_OUTPUT},
        }
        if isinstance(content, list) and (images := [part for part in _parts(content) if "text" not in part]):
            if self._old or any("fileData" in image for image in images):
                later += [{"text": f"From the result of {call.name} ({call.id}):"}, *images]
            else:
                answer["parts"] = images
        return {"functionResponse": answer}

    def write_body(self, request: Request, memory: Memory, items: list[Raw], stream: bool) -> Fields:
        body: Fields = {"contents": items}
        if memory.system:
            body["systemInstruction"] = {"parts": [{"text": memory.system}]}
        if request.tools:
            body["tools"] = [{"functionDeclarations": memory.encoded_tools}]
            choice = request.tool_choice
            config: Fields = {"mode": _MODES[choice.type]} if choice else {}
            if memory.strict and config.get("mode", "AUTO") == "AUTO":
                config["mode"] = "VALIDATED"
            if choice and choice.name:
                config["allowedFunctionNames"] = [wire_name(choice.name)]
            if config:
                body["toolConfig"] = {"functionCallingConfig": config}
        if effort := request.settings.get("reasoning_effort"):
            budget, level = _BUDGETS.get(effort, 24_576), _LEVELS.get(effort, "HIGH")
            thinking = {"thinkingBudget": budget} if self._old else {"thinkingLevel": level}
            body["generationConfig"] = {"thinkingConfig": {**thinking, "includeThoughts": effort != "none"}}
        return body


WRITER = GeminiWriter
