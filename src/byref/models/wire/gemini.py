"""Gemini generateContent."""

from collections.abc import Iterable
from typing import Any, ClassVar
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from byref.errors import ReplyError, RequestError
from byref.messages import Chunk, Citation, ToolCall, Usage
from byref.models.history import Exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.wire.citations import from_gemini
from byref.models.wire.native import UNSIGNED, Part
from byref.models.wire.reader import ReplyReader
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.content import gemini_content
from byref.protocols.endings import gemini_ending
from byref.protocols.fields import Fields, arguments_text
from byref.protocols.names import wire_name
from byref.protocols.results import gemini_results, is_before_gemini_3
from byref.protocols.schemas import for_gemini
from byref.schemas.walking import Schema, inline

_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY", "function": "ANY"}
_LASTING_FAULTS = ("MISSING_THOUGHT_SIGNATURE", "PUP_LIMITED_DISABLED")  # of the request and the account
_BUDGETS = {"none": 0, "minimal": 512, "low": 2048, "medium": 8192}
_LEVELS = {"none": "MINIMAL", "max": "HIGH"}  # the other efforts are levels too


class _GeminiContent(Struct, gc=False):
    parts: list[Fields] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _GeminiContent | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: Any = None
    index: int | None = None


class _GeminiUsage(Struct, gc=False, rename="camel"):
    prompt_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None
    cached_content_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None


class _GeminiEvent(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _GeminiUsage | None = None
    response_id: str | None = None
    model_version: str | None = None
    prompt_feedback: Fields | None = None
    error: Any = None


def _with_message(cause: str, message: str | None) -> str:
    return f"{cause}: {message}" if message else cause


class GeminiReader(ReplyReader):
    event_decoder = msgspec.json.Decoder(_GeminiEvent)
    whole_decoder = msgspec.json.Decoder(_GeminiEvent | list[_GeminiEvent])

    _text: list[str] | None = None  # the pieces of the last part, if that is plain text
    _counts: _GeminiUsage | None = None

    def read_whole(self, body: _GeminiEvent | list[_GeminiEvent]) -> None:
        self.read_events(body if isinstance(body, list) else [body], [])
        if isinstance(body, _GeminiEvent) and self.drafts.parts:
            self.ending = self.ending or "stop"

    def read_events(self, events: list[_GeminiEvent], chunks: list[Chunk]) -> None:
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
                if candidate.grounding_metadata:
                    self.cited.setdefault(None, []).append(candidate.grounding_metadata)
                    size += len(str(candidate.grounding_metadata))
                if candidate.finish_reason:
                    self._end(candidate.finish_reason, candidate, chunks)
            self._counts = event.usage_metadata or self._counts
            if event.error or event.prompt_feedback or not self.id:
                self._read_envelope(event)
        self.size += size

    def citations_in(self, entries: list[Any], text: str) -> Iterable[Citation]:
        return from_gemini(entries, text)

    def _read_envelope(self, event: _GeminiEvent) -> None:
        self.id, self.model = event.response_id or self.id, event.model_version or self.model
        if event.error:
            self.fail(event.error)
        feedback = event.prompt_feedback or {}
        if reason := feedback.get("blockReason"):
            words = _with_message(f"the prompt was blocked ({reason})", feedback.get("blockReasonMessage"))
            raise RequestError(words, code=reason)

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

    def _end(self, reason: str, candidate: _Candidate, chunks: list[Chunk]) -> None:
        if (ending := gemini_ending(reason)) == "aborted":
            cause = _with_message(f"the reply was aborted with {reason}", candidate.finish_message)
            if reason in _LASTING_FAULTS:
                raise RequestError(cause, code=reason)
            raise ReplyError(cause, code=reason, retryable=True)
        if ending == "refusal" and self.ending != "refusal":
            self.explain_refusal(candidate.finish_message, chunks)
        elif reason == "CONTINUATION" and candidate.continuation_token:
            self.continuation = {"continuationToken": candidate.continuation_token}
        self.ending = ending or self.ending

    def parts(self) -> list[Part]:
        if counts := self._counts:
            given = (counts.prompt_token_count or 0) + (counts.tool_use_prompt_token_count or 0)
            thoughts, cached = counts.thoughts_token_count or 0, counts.cached_content_token_count or 0
            self.usage = Usage(given, (counts.candidates_token_count or 0) + thoughts, cached, 0, thoughts, 1)
        return super().parts()


class GeminiWriter(RequestWriter):
    reader_type = GeminiReader
    key_header = "x-goog-api-key"
    lists_own_calls = True  # it can be told to put the calls of its own tools into its reply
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
        self._old = is_before_gemini_3(model)
        self._signs = not self._name.startswith(("gemini-1", "gemini-2.0"))

    def path(self, base: str, stream: bool) -> str:
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        return f"{base or '/v1beta'}/models/{quote(self._name, safe='/:@')}:{method}"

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
        answers, asked = gemini_results(calls, exchange.results, holds_images=not self._old)
        for message in exchange.others:
            asked += gemini_content(message["content"])
        # Gemini takes calls only after something that the user said.
        opening = [{"text": "Go on."}] if calls and after in ("", "assistant") else []
        turns = (("user", opening), ("model", said), ("user", answers), ("user", asked))
        return [{"role": role, "parts": content} for role, content in turns if content]

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        return {
            "generationConfig.responseMimeType": "application/json",
            "generationConfig.responseJsonSchema": for_gemini(inline(schema)),
        }

    def enforces_output_with_tools(self, request: Request) -> bool:
        is_forced = request.tool_choice is not None and _MODES[request.tool_choice.type] == "ANY"
        return super().enforces_output_with_tools(request) and not self._old and not is_forced

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        body: Fields = {"contents": items}
        if cache.system:
            body["systemInstruction"] = {"parts": [{"text": cache.system}]}
        if request.tools:
            body["tools"] = [{"functionDeclarations": cache.encoded_tools}]
            choice = request.tool_choice
            config: Fields = {"mode": _MODES[choice.type]} if choice else {}
            # Beside functions, Gemini's own tools need their calls in the history, and that needs this mode.
            mixes = (
                self.lists_own_calls and not self._old and request.settings.get("extra_body", {}).get("tools")
            )
            if (cache.strict or mixes) and config.get("mode", "AUTO") == "AUTO":
                config["mode"] = "VALIDATED"
            if choice and choice.name:
                config["allowedFunctionNames"] = [wire_name(choice.name)]
            if config:
                body["toolConfig"] = {"functionCallingConfig": config}
            if mixes:
                body["toolConfig"]["includeServerSideToolInvocations"] = True
        if effort := request.settings.get("reasoning_effort"):
            budget, level = _BUDGETS.get(effort, 24_576), _LEVELS.get(effort, effort.upper())
            thinking = {"thinkingBudget": budget} if self._old else {"thinkingLevel": level}
            body["generationConfig"] = {"thinkingConfig": {**thinking, "includeThoughts": effort != "none"}}
        return body


WRITER = GeminiWriter
