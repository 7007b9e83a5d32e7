"""Anthropic Messages."""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct

from byref.errors import ModelError, ProviderError, ReplyError, UsageError
from byref.messages import Chunk, Citation, ToolCall, Usage
from byref.models.history import Exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.wire.citations import from_anthropic, objects_in
from byref.models.wire.drafts import Draft
from byref.models.wire.native import Part
from byref.models.wire.reader import ReplyReader
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.content import anthropic_content
from byref.protocols.endings import anthropic_ending
from byref.protocols.fields import Fields, arguments_text
from byref.protocols.names import wire_name
from byref.protocols.results import anthropic_results
from byref.protocols.schemas import strict_for_anthropic
from byref.protocols.tool_definitions import ANTHROPIC_LIMITS, StrictLimits
from byref.schemas.walking import Schema

DEFAULT_MAX_TOKENS = 32_000  # the protocol demands a limit, and a low one cuts long arguments short
# Above this, a reply may take over ten minutes, and a connection that is silent for so long is dropped.
MAX_UNSTREAMED_TOKENS = 21_333

_PAUSES = ("pause_turn", "compaction")
_INPUT_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_HEADERS = {"anthropic-version": "2023-06-01"}
_BINDING_HEADERS = _HEADERS | {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_000, "max": 30_000}
_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d)(?!\d))?")


class _AnthropicMessage(Struct):
    id: str | None = None
    model: str | None = None
    content: list[Fields] | None = None
    stop_reason: str | None = None
    stop_details: Fields | None = None
    container: Fields | None = None
    usage: Fields | None = None
    error: Any = None


class _AnthropicDelta(Struct, gc=False):
    text: str | None = None
    partial_json: str | None = None
    thinking: str | None = None
    signature: str | None = None
    citation: Any = None
    content: Any = None  # this and the next are of a compaction block
    encrypted_content: str | None = None
    stop_reason: str | None = None
    stop_details: Fields | None = None
    container: Fields | None = None


class _AnthropicEvent(Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _AnthropicDelta | None = None
    content_block: Fields | None = None
    message: _AnthropicMessage | str | None = None
    usage: Fields | None = None
    error: Any = None


class AnthropicReader(ReplyReader):
    event_decoder = msgspec.json.Decoder(_AnthropicEvent)
    whole_decoder = msgspec.json.Decoder(_AnthropicMessage)

    def __init__(self, origin: str, names: Mapping[str, str], asked_model: str = "") -> None:
        super().__init__(origin, names, asked_model)
        self._blocks: dict[int, Draft] = {}
        # By index too. Gateways send pieces for a block of another kind, or for one that they never began.
        self._texts: dict[int, Draft] = {}
        self._thoughts: dict[int, Draft] = {}
        self._inputs: dict[int, Draft] = {}
        self._stopped: set[Draft] = set()
        self._container: Fields | None = None  # in which the provider runs the model's code
        self._iterations: list[Fields] = []
        self._counts: dict[str, int] = {}
        self._unreleased = 0  # the first call that has not been looked at

    def read_whole(self, body: _AnthropicMessage) -> None:
        if body.error:
            self.fail(body.error)
        if body.content is not None:
            self._read_message(body)
            self._end(body.stop_reason or "end_turn", body, [])

    def read_events(self, events: list[_AnthropicEvent], chunks: list[Chunk]) -> None:
        texts, inputs, size = self._texts, self._inputs, 0
        for event in events:
            if (delta := event.delta) is None:
                self._read_structure(event, chunks)
                continue
            if piece := delta.text:
                draft = texts.get(event.index) or self._open(event.index, {"type": "text"}, chunks)
                chunks.append(Chunk(piece))
            elif piece := delta.partial_json:
                if (block := inputs.get(event.index)) is None:
                    raise ProviderError("the stream holds the arguments of a call that it never began")
                draft = block
            elif piece := delta.thinking:
                draft = self._thought_at(event.index)
                chunks.append(Chunk("", piece))
                self.reasoning.append(piece)
            else:
                self._read_other_delta(event, delta, chunks)
                continue
            draft.pieces.append(piece)
            size += len(piece)
        self.size += size

    def _thought_at(self, index: int) -> Draft:
        return self._thoughts.get(index) or self._open(index, {"type": "thinking"}, [])

    def _read_other_delta(self, event: _AnthropicEvent, delta: _AnthropicDelta, chunks: list[Chunk]) -> None:
        if event.type == "message_delta":
            self._count(event.usage)
            self._container = delta.container or self._container
            if delta.stop_reason:
                self._end(delta.stop_reason, delta, chunks)
        elif delta.citation:
            text = self._texts.get(event.index) or self._open(event.index, {"type": "text"}, chunks)
            self._cite(text, [delta.citation])
        elif delta.signature:
            self._extend_field(self._thought_at(event.index), "signature", delta.signature)
        elif (draft := self._blocks.get(event.index)) and draft.kind == "raw":
            self._extend_field(draft, "content", delta.content)
            self._extend_field(draft, "encrypted_content", delta.encrypted_content)

    def _cite(self, draft: Draft, entries: Any) -> None:
        """Those of a search go back. Those of a document name its position, which an edit may change."""
        for entry in objects_in(entries):
            self.cited.setdefault(draft, []).append(entry)
            self.size += len(str(entry))
            if "encrypted_index" in entry:
                draft.fields.setdefault("citations", []).append(entry)

    def citations_in(self, entries: list[Any], text: str) -> Iterable[Citation]:
        return from_anthropic(entries, len(text))

    def _extend_field(self, draft: Draft, name: str, piece: Any) -> None:
        if isinstance(piece, str):
            draft.fields[name] = (draft.fields.get(name) or "") + piece
            self.size += len(piece)

    def _read_structure(self, event: _AnthropicEvent, chunks: list[Chunk]) -> None:
        if event.type == "content_block_start" and event.content_block:
            if event.index not in self._blocks:
                self._release_calls(chunks)
            draft = self._open(event.index, event.content_block, chunks)
            if draft.kind == "text" and draft.pieces:
                chunks.append(Chunk(draft.pieces[0]))
        elif event.type == "content_block_stop":
            # With no arguments yet, a call may have been cut by the token limit, which is announced later.
            if ended := self._blocks.get(event.index):
                self._stopped.add(ended)
                if any(ended.pieces):
                    self._release_calls(chunks)
        elif event.type == "message_start" and isinstance(event.message, _AnthropicMessage):
            self.refuse_second_start()
            self._read_message(event.message)
        elif event.type == "message_stop":
            self.closed = True
        elif event.type == "error" or event.error:
            self.fail(event.error or event.message)

    def _release_calls(self, chunks: list[Chunk]) -> None:
        for at in range(self._unreleased, len(self.calls)):
            if self.calls[at] in self._stopped:  # else its arguments may still come, between those of others
                self.release(chunks, at)
        self._unreleased = len(self.calls)

    def _read_message(self, message: _AnthropicMessage) -> None:
        self.id, self.model = message.id or "", message.model or ""
        self._container = message.container
        self._count(message.usage)
        for index, block in enumerate(message.content or ()):
            self._open(index, block, [])

    def _open(self, index: int, block: Fields, chunks: list[Chunk]) -> Draft:
        if block.get("type") == "tool_use":
            draft = self._inputs[index] = self._open_call(index, block, chunks)
        elif block.get("type") == "text":
            draft = self._texts[index] = self.drafts.begin("text", {})
            draft.pieces += [block["text"]] if block.get("text") else []
            if "citations" in block:
                self._cite(draft, block["citations"])
        elif block.get("type") == "thinking":
            draft = self._thoughts[index] = self.drafts.begin("raw", block)
            draft.pieces += [block["thinking"]] if block.setdefault("thinking", "") else []
            self.reasoning += draft.pieces
        else:
            draft = self._inputs[index] = self.drafts.begin("raw", block)
        self.size += 1
        self._blocks[index] = draft
        return draft

    def _open_call(self, index: int, block: Fields, chunks: list[Chunk]) -> Draft:
        id, name = block.pop("id", None), block.pop("name", None)
        arguments = arguments_text(block.pop("input", None) or None)
        if self.is_stream:
            draft = self.add_fragment(chunks, index, id, name, arguments)
        else:
            draft = self.add_call(index, id, name, arguments)
        if block.get("caller") == {"type": "direct"}:
            del block["caller"]
        draft.fields |= {key: value for key, value in block.items() if key != "type" and value}
        return draft

    def _count(self, usage: Fields | None) -> None:
        """Counts are running totals. No request has no input, so zeros for all of it only hold a place."""
        if not usage:
            return
        details = usage.get("output_tokens_details")
        flat = usage | details if isinstance(details, dict) else usage
        has_input = usage.get("input_tokens") or any(map(usage.get, _INPUT_COUNTS))
        for key, value in flat.items():
            if type(value) is int and (has_input or key not in _INPUT_COUNTS):
                self._counts[key] = value
        if isinstance(iterations := usage.get("iterations"), list):
            self._iterations = [entry for entry in iterations if isinstance(entry, dict)]

    def _with_iterations(self) -> dict[str, int]:
        """The top-level counts leave out the iterations in which the server compacts or asks an advisor."""
        counts = dict(self._counts)
        for name in (*_INPUT_COUNTS, "output_tokens"):
            listed = [(each.get("type"), n) for each in self._iterations if type(n := each.get(name)) is int]
            apart = sum(n for kind, n in listed if kind in ("compaction", "advisor_message"))
            counts[name] = max(counts.get(name, 0) + apart, sum(n for _, n in listed))
        return counts

    def _end(self, reason: str, source: _AnthropicMessage | _AnthropicDelta, chunks: list[Chunk]) -> None:
        if (ending := anthropic_ending(reason)) == "aborted":
            raise ReplyError("the reply broke a strict schema and was discarded", code=reason, retryable=True)
        if ending == "refusal" and self.ending != "refusal":
            self.explain_refusal((source.stop_details or {}).get("explanation"), chunks)
        elif reason in _PAUSES and self.calls:  # the turn goes on when their results are sent
            ending = "stop"
        elif reason in _PAUSES:
            self.continuation = {"container": self._container.get("id")} if self._container else {}
        self.ending = ending

    def parts(self) -> list[Part]:
        counts = self._with_iterations() if self._iterations else self._counts
        read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
        given, output = counts.get("input_tokens", 0) + read + written, counts.get("output_tokens", 0)
        self.usage = Usage(given, output, read, written, counts.get("thinking_tokens", 0), 1)
        for draft in self.drafts.parts:
            if draft.kind == "raw" and draft.pieces:
                text = self.joined(draft.pieces)
                if "thinking" in draft.fields:
                    draft.fields["thinking"] = text
                else:  # a tool that the provider runs itself, whose input may have been cut off
                    with contextlib.suppress(ValueError):
                        draft.fields["input"] = msgspec.json.decode(text)
        # Thinking without a signature was cut off, and cannot be sent back.
        return [part for part in super().parts() if "thinking" not in part[1] or part[1].get("signature")]


class AnthropicWriter(RequestWriter):
    reader_type = AnthropicReader
    key_header = "x-api-key"
    setting_fields: ClassVar = {name: name for name in ("max_tokens", "temperature", "top_p", "top_k")} | {
        "stop": "stop_sequences",
        "reasoning_effort": "",
    }

    def __init__(self, provider: Provider, model: str) -> None:
        super().__init__(provider, model)
        found = _VERSION.search(model)
        version = (int(found[1]), int(found[2] or 0)) if found else (99, 0)
        self._budgeted = version < (4, 6)
        self._enforces_output = provider.strict and version >= (4, 1)
        self._no_thinking = "between_tools" if "sonnet" in model and version == (5, 5) else "disabled"
        self._binds_thinking = "claude" in model and version >= (5, 1)  # these refuse a forced choice, too
        self.strict_limits = StrictLimits(tools=256) if found and version >= (5, 6) else ANTHROPIC_LIMITS
        self._max_tokens = DEFAULT_MAX_TOKENS if version >= (3, 7) else 4096

    def path(self, base: str, stream: bool) -> str:
        return f"{base.removesuffix('/messages').removesuffix('/v1')}/v1/messages"

    def must_stream(self, request: Request) -> bool:
        return self._token_limit(request) > MAX_UNSTREAMED_TOKENS

    def can_force(self, request: Request) -> bool:
        thinking = request.settings.get("extra_body", {}).get("thinking") or self._thinking(request)
        return super().can_force(request) and not self._binds_thinking and thinking.get("type") != "enabled"

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        said: list[Fields] = []
        for value, fields in parts:
            if isinstance(value, ToolCall):
                call = {"type": "tool_use", "id": value.id, "name": value.name, "input": Raw(value.arguments)}
                said.append(call | fields)
            elif value is None:
                said.append(fields)
            else:
                said += [block | fields for block in anthropic_content(value)]
        answered = anthropic_results(calls, exchange.results)
        for message in exchange.others:
            answered += anthropic_content(message["content"])
        return [{"role": role, "content": c} for role, c in (("assistant", said), ("user", answered)) if c]

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        body: Fields = {"model": self.model, "max_tokens": self._max_tokens, "messages": items}
        body["cache_control"] = {"type": "ephemeral"}
        if cache.system.strip():  # a mark of its own lets other chats share the tools and the system text
            body["system"] = [{"type": "text", "text": cache.system, "cache_control": {"type": "ephemeral"}}]
        if request.tools:
            body["tools"] = cache.encoded_tools
            if choice := _tool_choice(request):
                body["tool_choice"] = choice
        thinking = self._thinking(request)
        if thinking.get("type") == "adaptive":
            effort = request.settings["reasoning_effort"]
            body["output_config"] = {"effort": "low" if effort == "minimal" else effort}
        if self._drops_stale_thinking(request, cache):
            binding = {"prefix_mismatch_behavior": "drop_block"}
            thinking = {"type": "adaptive", **thinking, "block_binding": binding}
        if thinking:
            body["thinking"] = thinking
        if stream:
            body["stream"] = True
        return body

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        if not (self._enforces_output and (fitted := strict_for_anthropic(schema))):
            return {}
        closed, optional, unions = fitted  # These share their limits with the strict tools.
        optional += sum(tool.optional_parameters for tool in cache.definitions)
        unions += sum(tool.unions for tool in cache.definitions)
        if optional > self.strict_limits.optional_parameters or unions > self.strict_limits.unions:
            return {}
        return {"output_config.format": {"type": "json_schema", "schema": closed}}

    def write_continuation(self, body: Fields, paused: ReplyReader) -> Fields:
        said = self.write_exchange(paused.all_parts, [], Exchange(None, [], [], []), "user")
        return super().write_continuation(body, paused) | {"messages": [*body["messages"], *said]}

    def _token_limit(self, request: Request) -> int:
        limit: int = request.settings.get("max_tokens", self._max_tokens)
        return limit

    def _thinking(self, request: Request) -> Fields:
        if (effort := request.settings.get("reasoning_effort")) is None:
            return {}
        if effort == "none":
            return {"type": self._no_thinking}
        if not self._budgeted:
            return {"type": "adaptive", "display": "summarized"}
        limit = self._token_limit(request)
        if limit <= _BUDGETS["minimal"]:
            raise UsageError(f"With reasoning_effort, {self.model} needs max_tokens above 1024.")
        return {"type": "enabled", "budget_tokens": min(_BUDGETS[effort], max(limit * 3 // 4, 1024))}

    def _drops_stale_thinking(self, request: Request, cache: RequestCache) -> bool:
        """The newest models refuse thinking whose prefix has changed, unless they may drop it."""
        if not cache.signed or request.settings.get("reasoning_effort") == "none":
            return False
        return "binding" in cache.refusals or (self._binds_thinking and cache.rewritten)

    def headers(self, request: Request, cache: RequestCache) -> Mapping[str, str]:
        return _BINDING_HEADERS if self._drops_stale_thinking(request, cache) else _HEADERS

    def adapt(self, request: Request, error: ModelError) -> bool:
        cache = self.cache_of(request)
        pattern = "thinking" if self._binds_thinking else "block_binding|bound to"
        stale = cache.signed and re.search(pattern, str(error))
        if stale and not self._drops_stale_thinking(request, cache) and cache.note_refusal("binding"):
            return True
        return super().adapt(request, error)


def _tool_choice(request: Request) -> Fields:
    choice: Fields = {}
    if chosen := request.tool_choice:
        kind = "any" if chosen.type == "required" else chosen.type
        choice = {"type": "tool", "name": wire_name(chosen.name)} if chosen.name else {"type": kind}
    if request.parallel_tool_calls is False and choice.get("type") != "none":
        choice = {"type": "auto", **choice, "disable_parallel_tool_use": True}
    return choice


WRITER = AnthropicWriter
