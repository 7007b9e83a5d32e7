"""Takes a server's answers past the SDK's validation, which refuses a whole answer for one faulty part.

The SDK gets a valid answer that holds little more than it needs itself. What the server sent travels in
that answer's `_meta`, and byref reads it part by part.
"""

import logging
from dataclasses import dataclass
from typing import Any

import mcp_types

log = logging.getLogger("byref.mcp")

_AS_SENT = "byref/sent"


@dataclass(frozen=True)
class ListedTool:
    """A tool as its server lists it. Nobody has checked its schemas yet."""

    name: str
    description: str
    input_schema: Any
    output_schema: dict[str, Any] | None
    read_only_hint: bool


async def keep_as_sent(message: Any, send: Any) -> dict[str, Any]:
    """A middleware for the SDK's client."""
    answer: dict[str, Any] = await send(message)
    match message.method:
        case "initialize":
            return _greeting(answer)
        case "tools/list":
            return _page(answer)
        case "tools/call" if answer.get("resultType") != "input_required":
            return {"resultType": "complete", "content": [], "_meta": {_AS_SENT: answer}}
    return answer


def as_sent(part: mcp_types.CallToolResult | mcp_types.Tool) -> dict[str, Any]:
    """What the server itself wrote for a result or a tool."""
    sent: dict[str, Any] = _object(part.meta)[_AS_SENT]
    return sent


def listed_tool(tool: mcp_types.Tool) -> ListedTool:
    entry = as_sent(tool)
    annotations = _object(entry.get("annotations"))
    texts = (entry.get("description"), entry.get("title"), annotations.get("title"))
    return ListedTool(
        name=tool.name,
        description=next((text for text in texts if text and isinstance(text, str)), ""),
        input_schema=_input_schema(entry.get("inputSchema")),
        output_schema=_output_schema(_object(entry.get("outputSchema"))),
        read_only_hint=annotations.get("readOnlyHint") is True,
    )


def _output_schema(schema: dict[str, Any]) -> dict[str, Any] | None:
    """The schema of what `to_value` gives, which unwraps some objects of one key. None if in doubt."""
    properties = _object(schema.get("properties"))
    if len(properties) != 1:
        return schema or None
    [(key, field)] = properties.items()
    if key != "result":
        return None if _object(field).get("type", "string") == "string" else schema
    # The Python SDK's wrapper is an open object with no title, or one such as "searchOutput".
    is_wrapper = (
        str(schema.get("title", "Output")).endswith("Output") and "additionalProperties" not in schema
    )
    return {"anyOf": [field], "$defs": schema.get("$defs", {})} if is_wrapper else None


def _input_schema(schema: Any) -> Any:
    """Go writes null for an empty list or object, and PHP writes [] for an empty object."""
    if not isinstance(schema, dict):
        return schema or None
    return {"type": "object"} | {key: part for key, part in schema.items() if part not in (None, [])}


def _greeting(answer: dict[str, Any]) -> dict[str, Any]:
    instructions = answer.get("instructions")
    return {
        "protocolVersion": answer.get("protocolVersion"),
        "serverInfo": {"name": "", "version": ""},
        "capabilities": {} if _object(answer.get("capabilities")).get("tools") is None else {"tools": {}},
        "instructions": instructions if isinstance(instructions, str) else "",
    }


def _page(answer: dict[str, Any]) -> dict[str, Any]:
    tools = []
    for entry in answer.get("tools") or ():
        if not (isinstance(name := _object(entry).get("name"), str) and name):
            log.warning("An MCP server lists a tool that has no name, which is left out: %.200r", entry)
            continue
        # The SDK looks in the properties for those that it has to copy into HTTP headers.
        properties = _object(_object(entry.get("inputSchema")).get("properties"))
        schema = {"type": "object", "properties": {key: _object(part) for key, part in properties.items()}}
        tools.append({"name": name, "inputSchema": schema, "_meta": {_AS_SENT: entry}})
    page = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": tools}
    return page | ({"nextCursor": str(cursor)} if (cursor := answer.get("nextCursor")) else {})


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
