"""OpenAI Responses, used without state on the server."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import Raw, Struct

from byref.errors import ModelError, ReplyError
from byref.messages import Chunk, Citation, ToolCall, Usage
from byref.models.history import Exchange
from byref.models.request import Request
from byref.models.wire.citations import from_openai, moved, objects_in
from byref.models.wire.drafts import Draft, PartKind
from byref.models.wire.native import Part
from byref.models.wire.outputs import named_for_openai
from byref.models.wire.reader import ReplyReader
from byref.models.wire.shapes import text_in
from byref.models.wire.writer import RequestCache, RequestWriter
from byref.protocols.content import responses_content
from byref.protocols.endings import responses_ending
from byref.protocols.fields import Fields, arguments_text, field
from byref.protocols.names import wire_name
from byref.protocols.results import responses_results
from byref.schemas.walking import Schema

_TEXT_DELTAS = frozenset({"response.output_text.delta", "response.refusal.delta"})
_REASONING_DELTAS = frozenset(f"response.reasoning{kind}.delta" for kind in ("_summary_text", "_text", ""))
_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed", "response.done"})
_WITHOUT_REASONING = ("gpt-3", "gpt-4", "chatgpt-", "ft:gpt-3", "ft:gpt-4")


class _ResponsesDetails(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _ResponsesUsage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _ResponsesDetails | None = None
    output_tokens_details: _ResponsesDetails | None = None


class _Response(Struct):
    id: str | None = None
    model: str | None = None
    status: str | None = None
    output: list[Fields] | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: Fields | None = None
    error: Any = None


class _ResponsesEvent(Struct, gc=False):
    type: str = ""
    delta: Any = None
    output_index: int | None = None
    item_id: str | None = None
    item: Fields | None = None
    response: _Response | None = None
    error: Any = None
    message: Any = None
    code: Any = None


def _text_in(parts: Any, separator: str = "") -> str:
    return separator.join(map(text_in, parts)) if isinstance(parts, list) else text_in(parts)


def _kind_of(item: Fields) -> PartKind:
    if item.get("type") == "function_call":
        return "call"
    # Commentary is said on the way, and is no part of the answer.
    return "text" if item.get("type") == "message" and item.get("phase") != "commentary" else "raw"


class ResponsesReader(ReplyReader):
    event_decoder = msgspec.json.Decoder(_ResponsesEvent)
    whole_decoder = msgspec.json.Decoder(_Response)

    def __init__(self, origin: str, names: Mapping[str, str], asked_model: str = "") -> None:
        super().__init__(origin, names, asked_model)
        self._items: dict[int | str | None, Draft] = {}
        self._open_calls: dict[str, Draft] = {}  # by call id
        self._done: set[Draft] = set()
        self._streamed_reasoning: list[str] = []  # for servers whose finished items leave it out
        self._bad_ending: Literal["", "length", "refusal"] = ""  # as one of the items has shown

    def read_events(self, events: list[_ResponsesEvent], chunks: list[Chunk]) -> None:
        items, size = self._items, 0
        for event in events:
            if type(piece := event.delta) is not str:
                self._read_structure(event, chunks)
                continue
            size += len(piece)
            key = event.item_id if event.output_index is None else event.output_index
            if event.type in _TEXT_DELTAS:
                draft = items.get(key) or self._unfinished(key, {"type": "message"})
                draft.pieces.append(piece)
                chunks.append(Chunk(piece) if draft.kind == "text" else Chunk("", piece))
            elif event.type == "response.function_call_arguments.delta":
                (items.get(key) or self._unfinished(key, {"type": "function_call"})).pieces.append(piece)
            elif event.type in _REASONING_DELTAS:
                self._streamed_reasoning.append(piece)
                chunks.append(Chunk("", piece))
        self.size += size

    def _read_structure(self, event: _ResponsesEvent, chunks: list[Chunk]) -> None:
        if item := event.item:
            key = (
                (item.get("id") or item.get("call_id")) if event.output_index is None else event.output_index
            )
            if event.type == "response.output_item.added":
                self._announce(key, item)
            elif event.type == "response.output_item.done":
                draft = self._items.get(key)
                if draft is None or draft.id != item.get("call_id"):
                    draft = self._open_calls.get(item.get("call_id", ""), draft)
                draft = self._unfinished(key, item) if draft is None or draft in self._done else draft
                self._close(draft, item, chunks)
                if draft.kind == "call" and not self._bad_ending and draft is self.calls[-1]:
                    self.release(chunks, len(self.calls) - 1)
        elif event.type in _LAST_EVENTS and event.response:
            self._read_response(event.response, chunks)
            self.closed = True
        elif event.type == "response.created":
            self.refuse_second_start()
        elif event.type == "error" or event.error:
            self.fail({"error": event.error, "message": event.message, "code": event.code})

    def _announce(self, key: int | str | None, item: Fields) -> None:
        draft = self._open_calls.get(item.get("call_id", ""))
        if draft and draft is self._items.get(key):  # announced again, perhaps with more of its name
            self.drafts.extend(draft, "", str(item.get("name") or ""), "")
        else:
            self._open(key, item)

    def _open(self, key: int | str | None, item: Fields) -> Draft:
        if (kind := _kind_of(item)) == "call":
            index, arguments = key if isinstance(key, int) else None, arguments_text(item.get("arguments"))
            draft = self.add_call(index, item.get("call_id"), item.get("name"), arguments)
            if draft.id:
                self._open_calls[draft.id] = draft
        else:
            draft = self.drafts.begin(kind, {})
            self.size += 1
        if key is not None:
            self._items[key] = draft
        return draft

    def _unfinished(self, key: int | str | None, item: Fields) -> Draft:
        """The item for a key that was never announced. Some servers give no index, and change or omit ids."""
        last = self.drafts.parts[-1] if self.drafts.parts else None
        if last and last not in self._done and last.kind == _kind_of(item) and not isinstance(key, int):
            return last
        return self._open(key, item)

    def _close(self, draft: Draft, item: Fields, chunks: list[Chunk]) -> None:
        self._done.add(draft)
        if item.get("status") == "incomplete":
            self._bad_ending = self._bad_ending or "length"
        if draft.kind == "raw":
            draft.fields = {key: value for key, value in item.items() if value is not None}
            if item.get("type") in ("reasoning", "message"):
                text = _text_in(item.get("summary") or item.get("content"), "\n\n")
                self.reasoning += ["\n\n" * bool(self.reasoning), text] if text else []
            return
        draft.fields = {key: item[key] for key in ("id", "phase", "namespace") if item.get(key)}
        if draft.kind == "call":
            self._open_calls.pop(draft.id, None)
            draft.id, draft.name = str(item.get("call_id") or draft.id), str(item.get("name") or draft.name)
            text = arguments_text(item.get("arguments"))
        else:
            text = _text_in(item.get("content"))
            if any(field(part, "type") == "refusal" for part in item.get("content") or ()):
                self._bad_ending = "refusal"
            if any(part.get("annotations") for part in objects_in(item.get("content"))):
                self.cited[draft] = item["content"]
            if text and not draft.pieces:
                chunks.append(Chunk(text))
        streamed = draft.arguments() if draft.kind == "call" else "".join(draft.pieces)
        if text and text != streamed:
            self.size += 0 if streamed else len(text)
            draft.pieces = ["", text]  # as if announced and then sent whole

    def citations_in(self, entries: list[Any], text: str) -> Iterable[Citation]:
        start = 0
        for part in entries:  # each counts from its own start
            for citation in from_openai(field(part, "annotations")):
                yield moved(citation, start, len(text))
            start += len(text_in(part))

    def read_whole(self, body: _Response) -> None:
        if body.output is not None or body.error or body.status == "failed":
            self._read_response(body, [])

    def _read_response(self, response: _Response, chunks: list[Chunk]) -> None:
        if response.error or response.status == "failed":
            self.fail(response.error or "the response failed")
        if response.status not in (None, "completed", "incomplete"):
            raise ReplyError(f"the response is {response.status}", code=response.status)
        for draft, item in self._with_drafts(response.output or []):  # some servers list nothing here
            if draft not in self._done:
                self._close(draft, item, chunks)
        self.reasoning = self.reasoning or self._streamed_reasoning
        self.id, self.model = response.id or "", response.model or ""
        if usage := response.usage:
            inputs, outputs = (
                usage.input_tokens_details or _ResponsesDetails(),
                usage.output_tokens_details or _ResponsesDetails(),
            )
            counts = usage.input_tokens, usage.output_tokens, inputs.cached_tokens, inputs.cache_write_tokens
            self.usage = Usage(*[count or 0 for count in (*counts, outputs.reasoning_tokens, 1)])
        self.ending = self._bad_ending or "stop"
        if response.status == "incomplete":
            self.ending = responses_ending((response.incomplete_details or {}).get("reason"))

    def _with_drafts(self, output: list[Fields]) -> Iterator[tuple[Draft, Fields]]:
        """Pair the final list's items with those that were streamed.

        The list may hold items that the stream left out, and some servers give its calls new ids.
        """
        listed_ids = {item.get("call_id") for item in output}
        streamed: defaultdict[object, deque[Draft]] = defaultdict(deque)
        for draft in self.drafts.parts:
            streamed[draft.kind, draft.id if draft.id in listed_ids else ""].append(draft)
        for position, item in enumerate(output):
            kind = _kind_of(item)
            queue = streamed[kind, item.get("call_id")] or streamed[kind, ""]
            yield queue.popleft() if queue else self._open(position, item), item

    def parts_to_send_back(self, parts: list[Part]) -> list[Part]:
        return _replayable([part for part in parts if part[0] or part[1]])


def _replayable(parts: list[Part]) -> list[Part]:
    """A reasoning item and the ids of the items after it go back together, or not at all."""
    reasoning = [fields for _, fields in parts if fields.get("type") == "reasoning"]
    readable = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
    if reasoning and readable and parts[-1][1] is not reasoning[-1]:
        return parts
    if reasoning:  # the calls of the provider's own tools cannot go without their ids
        parts = [part for part in parts if not str(part[1].get("type")).endswith(("reasoning", "_call"))]
    return [_without_item_id(*part) for part in parts]


def _without_item_id(value: str | ToolCall | None, fields: Fields) -> Part:
    if value is not None:
        return value, {key: item for key, item in fields.items() if key != "id"}
    if fields.get("type") == "message" and "id" in fields:
        return None, _plain_message(_text_in(fields.get("content")), fields)
    return None, fields


def _plain_message(text: str, fields: Fields) -> Fields:
    message = {"type": "message", "role": "assistant", "content": text}  # llama.cpp needs the type
    return message | {"phase": fields["phase"]} if "phase" in fields else message


class ResponsesWriter(RequestWriter):
    reader_type = ResponsesReader
    setting_fields: ClassVar = {
        "max_tokens": "max_output_tokens",
        "temperature": "temperature",
        "top_p": "top_p",
        "reasoning_effort": "reasoning.effort",
    }

    def path(self, base: str, stream: bool) -> str:
        return f"{base.removesuffix('/responses')}/responses"

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        items: list[Fields] = []
        for value, fields in _replayable(parts) if any(fields for _, fields in parts) else parts:
            if isinstance(value, ToolCall):
                call = {"call_id": value.id, "name": value.name, "arguments": value.arguments}
                items.append({"type": "function_call", **call, **fields})
            elif value is None:
                items.append(fields)
            elif "id" in fields:
                content = [{"type": "output_text", "text": value, "annotations": []}]
                items.append(
                    {"type": "message", "role": "assistant", "status": "completed", "content": content}
                    | fields
                )
            elif value:
                items.append(_plain_message(value, fields))
        items += responses_results(calls, exchange.results)
        return items + [
            {"role": message["role"], "content": responses_content(message["content"])}
            for message in exchange.others
        ]

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        named = self.provider.strict and named_for_openai(schema)
        return {"text.format": {"type": "json_schema", **named}} if named else {}

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        # The newest models cache a leading message, but never `instructions`.
        system = [{"role": "system", "content": cache.system}] if cache.system else []
        body: Fields = {"model": self.model, "input": [*system, *items], "store": False}
        if not self.model.startswith(_WITHOUT_REASONING) and "include" not in cache.refusals:
            body["include"] = ["reasoning.encrypted_content"]
        if request.tools:
            body["tools"] = cache.encoded_tools
            if choice := request.tool_choice:
                body["tool_choice"] = (
                    {"type": "function", "name": wire_name(choice.name)} if choice.name else choice.type
                )
            if request.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = request.parallel_tool_calls
        if stream:
            body["stream"] = True
        return body

    def adapt(self, request: Request, error: ModelError) -> bool:
        # The name of a deployment on Azure does not say whether its model reasons.
        if "encrypted content is not supported" in str(error).lower() and self.cache_of(request).note_refusal(
            "include"
        ):
            return True
        return super().adapt(request, error)


WRITER = ResponsesWriter
