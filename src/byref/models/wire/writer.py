"""What writing a request has in common on all protocols. A subclass gives its protocol's shapes.

Tools and messages are encoded once and kept, so a chat's next step encodes only what is new.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from msgspec import Raw, Struct

from byref.errors import ModelError, UsageError
from byref.messages import Block, Message, ToolCall, ToolChoice, text_of
from byref.models.history import Exchange, spans, to_exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.settings import merged
from byref.models.wire.efforts import nearest_effort
from byref.models.wire.native import PORTABLE_ID, Part, native_of, to_parts, with_thought
from byref.models.wire.outputs import OutputFormat
from byref.models.wire.reader import ReplyReader
from byref.protocols.fields import Fields, encode
from byref.protocols.files import SUPPORT, with_files_fitted
from byref.protocols.names import digest, wire_name
from byref.protocols.tool_definitions import NO_LIMITS, NO_STRICT_TOOLS, EncodedTool, encode_tools
from byref.schemas.walking import Schema

if TYPE_CHECKING:
    from byref.tools.tool import Tool

_SYSTEM_ROLES = ("system", "developer")

# What a provider says when it refuses a request that we can write in another way.
_NO_FORCING = re.compile(r"tool_choice.*(support|thinking)|(support|thinking).*tool_choice", re.IGNORECASE)
_TOO_STRICT = re.compile(r"grammar|too complex|too many states", re.IGNORECASE)
_BAD_SIGNATURE = re.compile(
    r"signature|encrypted.content|block_binding|thinking.{1,3}(binding|block)", re.IGNORECASE
)
_BAD_EFFORT = re.compile(r"effort|thinking.?level|think value|unsupported value", re.IGNORECASE)
_NO_REASONING_FIELD = re.compile(r"messages.*(\breasoning(_content|_details|_text)?|thinking_blocks)\b")
_BAD_FILE = re.compile(
    r"image|multimodal|\bvision|pdf|document\b|audio|\b(file(_?data)?|url)\b", re.IGNORECASE
)


def _snapshot(value: Any) -> Any:
    """A copy for noticing later edits. It shares the strings, so comparing it with the original is quick."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _snapshot(item) for key, item in value.items()}
    return [_snapshot(item) for item in value] if isinstance(value, list) else value


def _is_file(block: Block) -> bool:
    return block.get("type") in ("image_url", "file")


def _refused(block: Block) -> Block:
    what = "An image" if block["type"] == "image_url" else "A file"
    return {"type": "text", "text": f"[{what} cannot be shown: the provider refused it.]"}


def _is_forced(choice: ToolChoice | None) -> bool:
    return choice is not None and choice.type in ("required", "function")


class PreparedRequest(Struct):
    """A request, ready to send."""

    body: bytes
    headers: Mapping[str, str]
    names: Mapping[str, str]  # of tools, from the wire's to ours
    asked_to_call: bool  # the choice is only an instruction, so the reply has to be checked for a call


class RequestCache:
    """What has been encoded for one chat, and what the provider has told us about it."""

    def __init__(self) -> None:
        self.tools: tuple[Tool, ...] | None = None
        self.references = False
        self.definitions: list[EncodedTool] = []
        self.encoded_tools: list[Raw] = []
        self.names: dict[str, str] = {}
        self.strict = False  # a tool is sent strict
        self.rewritten = False  # reasoning may have been signed for other messages or tools than these
        self.refusals: set[str] = set()  # what the provider does not take: "forcing", "strict", ...
        self.signed_from = 0  # native turns before this message are not sent
        self.files_from = 0  # nor the files and images of results before this one
        self.effort: str | None = None  # the reasoning effort that was last sent
        self.refused_efforts: set[str] = set()
        self.context = 0  # in tokens, for a server that is told how large a context to make
        self.output = OutputFormat()
        self.forget_messages()

    def note_refusal(self, refusal: str) -> bool:
        """Note a refusal. False if it was known, so that there is nothing new to try."""
        known = refusal in self.refusals
        self.refusals.add(refusal)
        return not known

    def forget_messages(self) -> None:
        self.snapshot: list[Message] = []
        self.system = ""
        self.items: list[Raw] = []
        self.ids: dict[str, tuple[int, int]] = {}  # where each id was first used
        self.role = ""  # of the last message sent
        self.last_exchange = (0, 0, "")  # its start, and the count of items and the role before it
        self.signed = False  # a native turn is among the items
        self.has_result_files = False


class RequestWriter:
    """Writes requests for one model of one provider."""

    reader_type: ClassVar[type[ReplyReader]]
    key_header: ClassVar[str] = "authorization"
    setting_fields: ClassVar[Mapping[str, str]]  # a dot nests
    legal_id = PORTABLE_ID
    strict_limits = NO_LIMITS

    def __init__(self, provider: Provider, model: str) -> None:
        self.provider = provider
        self.model = model
        self.origin = f"{provider.protocol}@{urlsplit(provider.base_url or '').hostname}"
        self.file_support = SUPPORT[provider.protocol]
        self.fields = {**self.setting_fields, **dict(provider.renames)}

    def path(self, base: str, stream: bool) -> str:
        """The request's path and query, percent-encoded, given the path of the base URL."""
        raise NotImplementedError

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        """The items for an exchange. `parts` and `calls` bear the wire's ids and names; `after` is a role."""
        raise NotImplementedError

    def write_body(self, request: Request, cache: RequestCache, items: list[Raw], stream: bool) -> Fields:
        """The body, but for the settings that `setting_fields` places."""
        raise NotImplementedError

    def write_output(self, schema: Schema, cache: RequestCache) -> Fields:
        """The fields that hold the answer to this schema, if there are any. A dot in a name nests."""
        return {}

    def enforces_output_with_tools(self, request: Request) -> bool:
        return self.provider.output_with_tools

    def headers(self, request: Request, cache: RequestCache) -> Mapping[str, str]:
        return {}

    def must_stream(self, request: Request) -> bool:
        """Whether the reply is fetched as a stream even if nobody listens."""
        return False

    def can_force(self, request: Request) -> bool:
        return self.provider.forcing != "ask"

    def without_reasoning(self, parts: list[Part]) -> list[Part]:
        """What another model of this provider is sent of a turn. Most providers sort that out themselves."""
        return parts

    def write_continuation(self, body: Fields, paused: ReplyReader) -> Fields:
        """The body that asks for the rest of a paused reply."""
        return body | (paused.continuation or {})

    def reader(self, prepared: PreparedRequest, paused: ReplyReader | None = None) -> ReplyReader:
        reader = self.reader_type(self.origin, prepared.names, self.model)
        reader.earlier = paused
        return reader

    def recover(self, request: Request, error: ModelError) -> bool:
        """Whether to try another form of the request. A server need not say that it refuses a format."""
        output = self.cache_of(request).output
        if output.is_blamed_by(error):
            return output.give_up(error)
        return error.status in (400, 422) and (self.adapt(request, error) or output.give_up(error))

    def adapt(self, request: Request, error: ModelError) -> bool:
        """Learn from a refusal that another form of the request avoids. True if there is one to try."""
        cache, text = self.cache_of(request), str(error)
        if _is_forced(request.tool_choice) and _NO_FORCING.search(text):
            return cache.note_refusal("forcing")
        if cache.strict and _TOO_STRICT.search(text):
            cache.tools = None
            return cache.note_refusal("strict")
        if cache.effort and _BAD_EFFORT.search(text) and re.search(rf"(?i)\b{cache.effort}\b", text):
            cache.refused_efforts.add(cache.effort)
            return self._effort(request, cache) is not None
        if cache.signed and _NO_REASONING_FIELD.search(text) and cache.note_refusal("reasoning"):
            cache.forget_messages()
            return True
        if cache.has_result_files and _BAD_FILE.search(text):  # else every later request would fail too
            logging.getLogger("byref").warning(
                "%s refused a tool's image or file, so it is left out.", self.model
            )
            cache.files_from, cache.rewritten = len(request.messages), True
            cache.forget_messages()
            return True
        if cache.signed and _BAD_SIGNATURE.search(text):  # from another account or model, say
            cache.signed_from = len(request.messages)
            cache.forget_messages()
            return True
        return False

    def _effort(self, request: Request, cache: RequestCache) -> str | None:
        wanted = request.settings.get("reasoning_effort")
        model = "" if self.provider.name == "openrouter" else self.model  # which finds the nearest itself
        return wanted and nearest_effort(wanted, model, cache.refused_efforts)

    def cache_of(self, request: Request) -> RequestCache:
        memo = {} if request.memo is None else request.memo
        if (cache := memo.get(self)) is None:
            cache = memo[self] = RequestCache()
        return cache

    def prepare(self, request: Request, stream: bool, paused: ReplyReader | None = None) -> PreparedRequest:
        cache = self.cache_of(request)
        if cache.tools != request.tools or cache.references != (request.references is not None):
            self._encode_tools(request, cache)
        try:
            self._encode_messages(request.messages, cache)
            added = request.messages[len(cache.snapshot) :]
            cache.snapshot += added if request.frozen_messages else _snapshot(added)
        except BaseException as error:
            cache.forget_messages()
            if isinstance(error, KeyError | TypeError | AttributeError):
                raise UsageError(f"A message is not in the Chat Completions shape ({error!r}).") from error
            raise
        if not cache.items:
            raise UsageError(
                "A request needs at least one message that is not empty, beside the system text."
            )
        cache.effort = self._effort(request, cache) if "reasoning_effort" in request.settings else None
        if cache.effort and cache.effort != request.settings["reasoning_effort"]:
            request = request.replace(settings={**request.settings, "reasoning_effort": cache.effort})
        items, choice = cache.items, request.tool_choice
        ask = _is_forced(choice) and ("forcing" in cache.refusals or not self.can_force(request))
        if ask:
            items, request = [*items, self._instruction(choice, cache)], request.replace(tool_choice=None)
        if ask or request.compacted:  # the next request will lack the instruction
            cache.rewritten = True
        body = self.write_body(request, cache, items, stream)
        body = cache.output.added_to(body, request, self._output_fields)
        if request.settings:
            body = self._with_settings(body, request.settings)
        if paused is not None:
            body = self.write_continuation(body, paused)
        checked = ask and not request.settings.get("text_calls")  # those are read from the text later
        try:
            return PreparedRequest(encode(body), self.headers(request, cache), cache.names, checked)
        except TypeError as error:
            raise UsageError(f"extra_body must be JSON: {error}") from None

    def _output_fields(self, schema: Schema, request: Request) -> Fields:
        has_tools = request.tools or request.settings.get("extra_body", {}).get("tools")
        if has_tools and not self.enforces_output_with_tools(request):
            return {}  # Most servers would refuse, or let the model make no call.
        return self.write_output(schema, self.cache_of(request))

    def _instruction(self, choice: ToolChoice | None, cache: RequestCache) -> Raw:
        what = f"the tool {wire_name(choice.name)}" if choice and choice.name else "one of the tools"
        exchange = Exchange(None, [], [], [{"role": "user", "content": f"Answer by calling {what} now."}])
        return Raw(encode(self.write_exchange([], [], exchange, cache.role))[1:-1])

    def _with_settings(self, body: Fields, settings: Mapping[str, Any]) -> Fields:
        for name, value in settings.items():
            if field := self.fields.get(name):
                *outer, last = field.split(".")
                target = body
                for key in outer:
                    target = target.setdefault(key, {})
                target[last] = value
            elif field is None and name not in ("extra_body", "text_calls"):
                raise UsageError(
                    f"The {self.provider.protocol} protocol has no setting {name}. Leave it out."
                )
        if extra := settings.get("extra_body"):
            if isinstance(extra.get("tools"), list):  # the provider's own tools go beside ours
                extra = {**extra, "tools": [*body.get("tools", ()), *extra["tools"]]}
            return merged(body, extra, removes=True)
        return body

    def _encode_tools(self, request: Request, cache: RequestCache) -> None:
        tools, references = request.tools, request.references is not None
        may_be_strict = self.provider.strict and "strict" not in cache.refusals
        definitions = encode_tools(
            tools,
            self.provider.protocol,
            references=references,
            all_enforced=self.provider.enforces_schemas,
            limits=self.strict_limits if may_be_strict else NO_STRICT_TOOLS,
        )
        cache.rewritten |= cache.tools is not None
        cache.strict = any(definition.strict for definition in definitions)
        cache.tools, cache.references, cache.definitions = tools, references, definitions
        cache.encoded_tools = [Raw(b",".join([definition.encoded for definition in definitions]))]
        cache.names = {d.name: tool.name for d, tool in zip(definitions, tools, strict=True)}

    def _encode_messages(self, messages: list[Message], cache: RequestCache) -> None:
        start = len(cache.snapshot)
        if messages[:start] != cache.snapshot or not cache.items:
            cache.rewritten |= bool(cache.items)
            cache.signed_from = min(cache.signed_from, len(messages))
            cache.files_from = min(cache.files_from, len(messages))
            cache.forget_messages()
            start = next(
                (at for at, m in enumerate(messages) if m.get("role") not in _SYSTEM_ROLES), len(messages)
            )
            cache.system = "\n\n".join(filter(None, [text_of(m.get("content")) for m in messages[:start]]))
        elif (
            start < len(messages) and messages[start].get("role") != "assistant"
        ):  # the last exchange goes on
            start, count, cache.role = cache.last_exchange
            del cache.items[count:]
        for begin, end in spans(messages, start):
            cache.last_exchange = (begin, len(cache.items), cache.role)
            self._encode_exchange(to_exchange(messages[begin:end]), begin, cache)

    def _encode_exchange(self, exchange: Exchange, at: int, cache: RequestCache) -> None:
        parts: list[Part] = []
        calls = []
        if exchange.assistant:
            native = native_of(exchange.assistant, self.origin) if at >= cache.signed_from else None
            cache.signed |= native is not None
            for position, call in enumerate(exchange.calls):
                id = call.id
                # A provider takes back the ids that it made, whatever they look like.
                legal = self.legal_id.fullmatch(id) or (native and id and self.legal_id is PORTABLE_ID)
                if cache.ids.setdefault(id, (at, position)) != (at, position):
                    id = digest(f"{id} {at} {position}", 9)
                elif not legal:
                    id = digest(id, 9)
                calls.append(ToolCall(id, wire_name(call.name), call.arguments))
            parts = to_parts(exchange.assistant, calls, native)
            if native and (native.get("model", self.model) != self.model or "reasoning" in cache.refusals):
                parts = self.without_reasoning(parts)
            elif native and isinstance(thought := native.get("thought"), str):
                parts = with_thought(parts, thought)
        for position, result in enumerate(exchange.results):
            if type(result.get("content")) is list:
                blocks = with_files_fitted(result, self.file_support)["content"]
                if at < cache.files_from:
                    blocks = [_refused(block) if _is_file(block) else block for block in blocks]
                cache.has_result_files |= any(map(_is_file, blocks))
                exchange.results[position] = result | {"content": blocks}
        if exchange.others:
            exchange.others = [with_files_fitted(message, self.file_support) for message in exchange.others]
        if items := self.write_exchange(parts, calls, exchange, cache.role):
            cache.items.append(Raw(encode(items)[1:-1]))
            cache.role = "user" if exchange.others else "tool" if calls else "assistant"
