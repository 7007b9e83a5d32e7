"""Tools, as each protocol defines them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from byref.protocols.fields import encode
from byref.protocols.names import ProtocolName, check_protocol, wire_name
from byref.protocols.schemas import for_gemini, portable, strict_for_anthropic, strict_for_openai
from byref.schemas.walking import Schema, inline

if TYPE_CHECKING:
    from byref.tools.tool import Tool

_ANTHROPIC_PARAMETER_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


class EncodedTool(Struct, frozen=True):
    """A tool's definition in one protocol, as JSON."""

    name: str  # on the wire
    encoded: bytes
    strict: bool = False
    optional_parameters: int = 0  # these two count towards `StrictLimits`
    unions: int = 0


class StrictLimits(Struct, frozen=True):
    """How much all the strict tools of one request may hold together."""

    tools: float = float("inf")
    optional_parameters: float = float("inf")
    unions: float = float("inf")


NO_LIMITS = StrictLimits()
NO_STRICT_TOOLS = StrictLimits(tools=0)
ANTHROPIC_LIMITS = StrictLimits(tools=20, optional_parameters=24, unions=16)

_cache: WeakKeyDictionary[Tool, dict[tuple[str, bool, bool, bool], EncodedTool]] = WeakKeyDictionary()


def definitions(tools: Iterable[Tool], protocol: ProtocolName, *, references: bool) -> list[dict[str, Any]]:
    """The tools as fresh dicts, for the `tools=` of that protocol's SDK.

    With `references`, each description ends with the shape of the result, and each schema that the server
    may enforce also admits a reference for every value.
    """
    check_protocol(protocol)
    encoded = encode_tools(
        list(tools),
        protocol,
        references=references,
        # Many servers of Chat Completions enforce every schema, and the SDK may be pointed at any of them.
        all_enforced=protocol == "openai-chat",
        limits=ANTHROPIC_LIMITS if protocol == "anthropic" else NO_LIMITS,
    )
    entries = [msgspec.json.decode(tool.encoded) for tool in encoded]
    return [{"functionDeclarations": entries}] if entries and protocol == "gemini" else entries


def encode_tools(
    tools: Sequence[Tool],
    protocol: ProtocolName,
    *,
    references: bool,
    all_enforced: bool,
    limits: StrictLimits,
) -> list[EncodedTool]:
    """Each tool's definition. `all_enforced` says that the server holds the model to every schema.

    A strict tool becomes an ordinary one if the protocol cannot express it, or once `limits` are passed.
    """
    # One strict tool or one forced call makes Gemini enforce all, and a chat's tool list must not change.
    widen_all = references and (all_enforced or protocol == "gemini")
    result = []
    count = optional = unions = 0
    for tool in tools:
        if tool.strict and (strict := _encoded(tool, protocol, True, references, references)).strict:
            count += 1
            optional += strict.optional_parameters
            unions += strict.unions
            if count <= limits.tools and optional <= limits.optional_parameters and unions <= limits.unions:
                result.append(strict)
                continue
        result.append(_encoded(tool, protocol, False, widen_all, references))
    return result


def _encoded(
    tool: Tool, protocol: ProtocolName, strict: bool, widened: bool, references: bool
) -> EncodedTool:
    if (known := _cache.get(tool)) is None:
        known = _cache[tool] = {}
    if (encoded := known.get((protocol, strict, widened, references))) is None:
        schema = portable(tool.parameters)
        if widened:
            from byref.schemas.widening import widen

            schema = widen(schema)
        encoded = _ENCODERS[protocol](
            wire_name(tool.name), tool.describe(references=references), schema, strict
        )
        known[protocol, strict, widened, references] = encoded
    return encoded


def _for_chat(name: str, description: str, schema: Schema, strict: bool) -> EncodedTool:
    closed = strict_for_openai(schema) if strict else None
    function = {"name": name, "description": description, "parameters": closed or inline(schema)}
    entry = {"type": "function", "function": function | {"strict": True} if closed else function}
    return EncodedTool(name, encode(entry), bool(closed))


def _for_responses(name: str, description: str, schema: Schema, strict: bool) -> EncodedTool:
    closed = strict_for_openai(schema) if strict else None
    entry = {"type": "function", "name": name, "description": description, "parameters": closed or schema}
    # Without `strict`, the server would make the schema strict and every parameter required.
    return EncodedTool(name, encode(entry | {"strict": bool(closed)}), bool(closed))


def _for_anthropic(name: str, description: str, schema: Schema, strict: bool) -> EncodedTool:
    if not all(map(_ANTHROPIC_PARAMETER_NAME.fullmatch, schema["properties"])):
        schema, strict = _with_odd_names_as_patterns(schema), False
    entry = {"name": name, "description": description, "input_schema": schema}
    if not strict or (fitted := strict_for_anthropic(schema)) is None:
        return EncodedTool(name, encode(entry))
    closed, optional, unions = fitted
    return EncodedTool(name, encode(entry | {"input_schema": closed, "strict": True}), True, optional, unions)


def _with_odd_names_as_patterns(schema: Schema) -> Schema:
    """Anthropic refuses the whole request over a property such as `$top`. A pattern can say the same."""
    properties, patterns = {}, dict(schema.get("patternProperties", ()))
    for name, parameter in schema["properties"].items():
        if _ANTHROPIC_PARAMETER_NAME.fullmatch(name):
            properties[name] = parameter
        else:
            escaped = re.sub(r"[$^\\.*+?()[\]{}|]", r"\\\g<0>", name)
            patterns[f"^{escaped}$"] = (
                {"title": name, **parameter} if isinstance(parameter, dict) else parameter
            )
    return schema | {"properties": properties, "patternProperties": patterns}


def _for_gemini(name: str, description: str, schema: Schema, strict: bool) -> EncodedTool:
    entry = {"name": name, "description": description, "parametersJsonSchema": for_gemini(schema)}
    return EncodedTool(name, encode(entry), strict)


_ENCODERS = {
    "openai-chat": _for_chat,
    "openai-responses": _for_responses,
    "anthropic": _for_anthropic,
    "gemini": _for_gemini,
}
