"""What writing a request has in common on all protocols. A subclass gives its protocol's shapes.

Tools and messages are encoded once and kept, so a chat's next step encodes only what is new.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Raw, Struct

from byref.errors import ModelError, UsageError
from byref.messages import Block, Content, Message, ToolCall, ToolChoice, text_of
from byref.models.history import Exchange, spans, to_exchange
from byref.models.providers import Provider
from byref.models.request import Request
from byref.models.settings import merged
from byref.models.wire.native import Fields, Part, native_of, to_parts
from byref.models.wire.reader import Reader
from byref.models.wire.schemas import Schema, portable

if TYPE_CHECKING:
    from byref.tools.tool import Tool

NO_OUTPUT = "(no output)"
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_SYSTEM_ROLES = ("system", "developer")
_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:  # a lone surrogate, which providers refuse even when it is escaped
        return _encode(_copy(value, lambda text: text.encode(errors="replace").decode()))


def _copy(value: Any, convert: Any = None) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_copy(item, convert) for item in value]
    return convert(value) if convert and isinstance(value, str) else value


def _digest(text: str, length: int) -> str:
    return sha256(json.dumps(text).encode()).hexdigest()[:length]


def wire_name(name: str) -> str:
    """The tool's name, or a stand-in for it that every provider takes."""
    if _PORTABLE_NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]|^(?![A-Za-z_])', '_', name)[:55]}_{_digest(name, 6)}"


def blocks_of(content: Content | None) -> list[Block]:
    return content if isinstance(content, list) else [{"type": "text", "text": content or ""}]


def image_of(block: Block) -> tuple[str | None, str]:
    """An image block's media type and base64 data, or None and its URL."""
    if block.get("type") != "image_url":
        raise UsageError(f"A message holds text and image_url blocks, not {block.get('type')!r}.")
    url: str = block["image_url"]["url"]
    if not url.startswith("data:"):
        return None, url
    head, _, data = url.partition(",")
    return head[5:].partition(";")[0], data


class Prepared(Struct):
    """A request, ready to send."""

    body: bytes
    headers: Mapping[str, str]
    names: Mapping[str, str]  # of tools, from the wire's to ours
    asked_to_call: bool  # the choice could not be forced, so it is only an instruction


class Definition(Struct):
    """A tool as one protocol sends it."""

    name: str
    encoded: bytes
    strict: bool = False
    cost: tuple[int, ...] = ()  # what it uses up of the provider's limits for strict tools


class Memory:
    """What has been encoded for one chat, and what the provider has told us about it."""

    def __init__(self) -> None:
        self.tools: tuple[Tool, ...] | None = None
        self.references = False
        self.definitions: list[Definition] = []
        self.encoded_tools: list[Raw] = []
        self.names: dict[str, str] = {}
        self.unbound = False  # signed reasoning no longer matches what precedes it
        self.lax = False  # the strict schemas were too much for the provider
        self.unforced = False  # this model refuses a forced tool choice
        self.forget_messages()

    def forget_messages(self) -> None:
        self.snapshot: list[Message] = []
        self.system = ""
        self.items: list[Raw] = []
        self.ids: dict[str, tuple[int, int]] = {}  # where each id was first used
        self.role = ""  # of the last message sent
        self.last_exchange = (0, 0, "")  # its start, and the count of items and the role before it
        self.signed = False  # a native turn is among the items


class Writer:
    """Writes requests for one model of one provider."""

    reader_type: ClassVar[type[Reader]]
    key_header: ClassVar[str] = "authorization"
    setting_fields: ClassVar[Mapping[str, str]]  # a dot nests
    legal_id = PORTABLE_ID

    def __init__(self, provider: Provider, model: str) -> None:
        self.provider = provider
        self.model = model
        self.origin = f"{provider.protocol}@{urlsplit(provider.base_url or '').hostname}"
        self.fields = {**self.setting_fields, **dict(provider.renames)}
        self._definitions: WeakKeyDictionary[Tool, dict[tuple[bool, bool], Definition]] = WeakKeyDictionary()

    def path(self, base: str, stream: bool) -> str:
        """The request's path and query, given the path of the base URL."""
        raise NotImplementedError

    def define(self, name: str, description: str, schema: Schema, strict: bool) -> Definition | None:
        """The tool's definition. None if it is to be strict and the protocol cannot express that."""
        raise NotImplementedError

    def write_exchange(
        self, parts: list[Part], calls: list[ToolCall], exchange: Exchange, after: str
    ) -> list[Any]:
        """The items for an exchange. `parts` and `calls` bear the wire's ids and names; `after` is a role."""
        raise NotImplementedError

    def write_body(self, request: Request, memory: Memory, items: list[Raw], stream: bool) -> Fields:
        """The body, but for the settings that `setting_fields` places."""
        raise NotImplementedError

    def headers(self, request: Request, memory: Memory) -> Mapping[str, str]:
        return {}

    def can_force(self, request: Request) -> bool:
        return self.provider.forcing != "ask"

    def within_limits(self, strict: list[Definition]) -> int:
        """How many of these strict tools one request can hold."""
        return len(strict)

    def reader(self, prepared: Prepared) -> Reader:
        return self.reader_type(self.origin, prepared.names)

    def adapt(self, request: Request, error: ModelError) -> bool:
        """Learn from a refusal that another form of the request avoids. True if there is one to try."""
        if error.status not in (400, 422):
            return False
        memory, text = self.memory(request), str(error).lower()
        forced = request.tool_choice and request.tool_choice.type in ("required", "function")
        if (
            forced
            and not memory.unforced
            and re.search(r"tool_choice.*(support|thinking)|(support|thinking).*tool_choice", text)
        ):
            memory.unforced = True
            return True
        if any(d.strict for d in memory.definitions) and re.search(
            r"grammar|too complex|too many states", text
        ):
            memory.lax, memory.tools = True, None
            return True
        return False

    def memory(self, request: Request) -> Memory:
        memo = {} if request.memo is None else request.memo
        if (memory := memo.get(self)) is None:
            memory = memo[self] = Memory()
        return memory

    def prepare(self, request: Request, stream: bool) -> Prepared:
        memory = self.memory(request)
        if memory.tools != request.tools or memory.references != (request.references is not None):
            self._encode_tools(request, memory)
        try:
            self._encode_messages(request.messages, memory)
        except BaseException as error:
            memory.forget_messages()
            if isinstance(error, KeyError | TypeError | AttributeError):
                raise UsageError(f"A message is not in the Chat Completions shape ({error!r}).") from error
            raise
        if not memory.items:
            raise UsageError(
                "A request needs at least one message that is not empty, beside the system text."
            )
        items, choice = memory.items, request.tool_choice
        ask = bool(choice and choice.type in ("required", "function"))
        if ask := ask and (memory.unforced or not self.can_force(request)):
            items, request = [*items, self._instruction(choice, memory)], request.replace(tool_choice=None)
            memory.unbound = True  # the instruction will be missing from the next request
        body = self.write_body(request, memory, items, stream)
        if request.settings:
            body = self._with_settings(body, request.settings)
        try:
            return Prepared(encode(body), self.headers(request, memory), memory.names, ask)
        except TypeError as error:
            raise UsageError(f"extra_body must be JSON: {error}") from None

    def _instruction(self, choice: ToolChoice | None, memory: Memory) -> Raw:
        what = f"the tool {wire_name(choice.name)}" if choice and choice.name else "one of the tools"
        exchange = Exchange(None, [], [], [{"role": "user", "content": f"Answer by calling {what} now."}])
        return Raw(encode(self.write_exchange([], [], exchange, memory.role))[1:-1])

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
            return merged(body, extra)
        return body

    def _encode_tools(self, request: Request, memory: Memory) -> None:
        tools, references = request.tools, request.references is not None
        may_be_strict = self.provider.strict and not memory.lax
        definitions = [self._definition(tool, tool.strict and may_be_strict, references) for tool in tools]
        strict = [at for at, definition in enumerate(definitions) if definition.strict]
        for at in strict[self.within_limits([definitions[at] for at in strict]) :]:
            definitions[at] = self._definition(tools[at], False, references)
        memory.tools, memory.references, memory.definitions = tools, references, definitions
        memory.encoded_tools = [Raw(b",".join([definition.encoded for definition in definitions]))]
        memory.names = {
            d.name: tool.name for d, tool in zip(definitions, tools, strict=True) if d.name != tool.name
        }

    def _definition(self, tool: Tool, strict: bool, references: bool) -> Definition:
        if (known := self._definitions.get(tool)) is None:
            known = self._definitions[tool] = {}
        if (definition := known.get((strict, references))) is None:
            schema = portable(tool.parameters)
            if references and (strict or self.provider.enforces_schemas):
                from byref.refs.schema import widen

                schema = widen(schema)
            definition = self.define(wire_name(tool.name), tool.description, schema, strict)
            definition = known[strict, references] = definition or self._definition(tool, False, references)
        return definition

    def _encode_messages(self, messages: list[Message], memory: Memory) -> None:
        start = len(memory.snapshot)
        if messages[:start] != memory.snapshot or not memory.items:
            memory.forget_messages()
            start = next(
                (at for at, m in enumerate(messages) if m.get("role") not in _SYSTEM_ROLES), len(messages)
            )
            memory.system = "\n\n".join(filter(None, [text_of(m.get("content")) for m in messages[:start]]))
        elif (
            start < len(messages) and messages[start].get("role") != "assistant"
        ):  # the last exchange goes on
            start, count, memory.role = memory.last_exchange
            del memory.items[count:]
        for begin, end in spans(messages, start):
            memory.last_exchange = (begin, len(memory.items), memory.role)
            self._encode_exchange(to_exchange(messages[begin:end]), begin, memory)
        memory.snapshot += _copy(messages[len(memory.snapshot) :])

    def _encode_exchange(self, exchange: Exchange, at: int, memory: Memory) -> None:
        parts: list[Part] = []
        calls = []
        if exchange.assistant:
            if native := native_of(exchange.assistant, self.origin):
                memory.signed = True
            for position, call in enumerate(exchange.calls):
                id = call.id
                # A provider takes back the ids that it made, whatever they look like.
                legal = self.legal_id.fullmatch(id) or (native and id and self.legal_id is PORTABLE_ID)
                if memory.ids.setdefault(id, (at, position)) != (at, position):
                    id = _digest(f"{id} {at} {position}", 9)
                elif not legal:
                    id = _digest(id, 9)
                calls.append(ToolCall(id, wire_name(call.name), call.arguments))
            parts = to_parts(exchange.assistant, calls, native)
        if items := self.write_exchange(parts, calls, exchange, memory.role):
            memory.items.append(Raw(encode(items)[1:-1]))
            memory.role = "user" if exchange.others else "tool" if calls else "assistant"
