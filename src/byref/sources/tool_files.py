"""`NAME.tool.py`, `.mjs`, `.js`, `.cjs` and `.chat` as tools."""

import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from byref import bridge
from byref.chatfile.mentions import mentions_in
from byref.chatfile.reader import conversation
from byref.errors import UsageError
from byref.messages import ToolResponse
from byref.sources import schemas, workers
from byref.sources.files import TOOL_FILE, read_text, shown
from byref.sources.host import Host
from byref.tools.tool import Tool
from byref.values.jsonform import to_text

DEFAULT_TIMEOUT = 120.0


def load_tool_file(file: Path, host: Host) -> Tool:
    parts = TOOL_FILE.fullmatch(file.name)
    assert parts is not None
    name, kind = parts["name"], parts["kind"].lower()
    if kind == "php":
        raise UsageError(
            f"{shown(file)}: PHP tools are not supported. Python, JavaScript and .chat tools are."
        )
    source = read_text(file)
    function = _sub_chat(file, host) if kind == "chat" else _process(file, host)
    origin = file.with_name(f"{name}.schema.json")
    if origin.exists():
        definition = schemas.read_schema(origin)
    elif definition := _derive(file, kind, source, host):
        origin = file
    elif host.model is None:
        raise UsageError(
            f"{shown(origin)} is missing, and {file.name} has no types to derive it from. "
            "Write it, or have a model write it: byref tools --model NAME FILE"
        )
    else:
        definition = schemas.write_schema(file, origin, host.model())
        host.notify(f"The model wrote {shown(origin)}. Check it.")
    try:
        tool = schemas.make_tool(name, definition, function)
    except UsageError as error:
        raise UsageError(f"{shown(origin)}: {error}") from None
    if kind == "py" and origin != file and "byref" in source:
        # A schema file never takes away an approval that the code asks for.
        tool = tool.with_options(
            approve=tool.approve or (_derive(file, kind, source, host) or {}).get("approve", False)
        )
    return tool if tool.timeout or kind == "chat" else tool.with_options(timeout=DEFAULT_TIMEOUT)


def _derive(file: Path, kind: str, source: str, host: Host) -> dict[str, Any] | None:
    if kind == "chat":
        return _from_mentions(file, source, host)
    if kind != "py":
        return schemas.from_jsdoc(source)
    try:
        answer = bridge.run(bridge.within(DEFAULT_TIMEOUT, workers.ask(file, {}, host.context.read)))
    except (workers.ToolFailed, bridge.TimedOut) as error:
        raise UsageError(f"{shown(file)} cannot be loaded: {error}") from None
    return answer["value"]  # type: ignore[no-any-return]


def _from_mentions(file: Path, source: str, host: Host) -> dict[str, Any]:
    """Each mention that names nothing is a parameter."""
    finder, blocks = host.context.beside(file).finder(), conversation(source, shown(file))
    required: dict[str, bool] = {}
    for block in blocks:
        for mention in mentions_in(block) if block.role != "tool_result" else ():
            name, *stages = mention.stages
            if name.isidentifier() and finder.find(name, [str(file)]) is None:
                optional = any(stage.startswith("init") for stage in stages)
                required[name] = required.get(name, False) or not optional
    lines = (
        line for block in blocks if block.role in ("comment", "system") for line in block.text.split("\n")
    )
    return {
        "description": next((line for line in lines if line and "@" not in line), ""),
        "parameters": {
            "type": "object",
            "properties": {name: {"type": "string"} for name in required},
            "required": [name for name in required if required[name]],
            "additionalProperties": False,
        },
    }


def _process(file: Path, host: Host) -> Callable[..., Awaitable[Any]]:
    workers.interpreter(file)  # a missing Node is better known now than in the middle of a chat
    read = host.context.beside(file).read

    async def call(**arguments: Any) -> Any:
        answer = await workers.ask(file, {"arguments": arguments}, read)
        value, printed = answer.get("value"), answer["printed"]
        if printed and answer.get("keep_printed"):
            return printed + ("" if value is None else to_text(value))
        sys.stderr.write(printed)
        return ToolResponse(answer["blocks"]) if "blocks" in answer else value

    return call


def _sub_chat(file: Path, host: Host) -> Callable[..., Awaitable[Any]]:
    run_chat = host.run_chat
    if run_chat is None:
        raise UsageError(
            f"{shown(file)} needs a model, so it works only in a chat file, byref ask and byref run."
        )

    async def call(**arguments: Any) -> str:
        return await run_chat(file, arguments)

    return call
