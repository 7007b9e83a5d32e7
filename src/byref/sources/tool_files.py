"""`NAME.tool.py`, `.mjs`, `.js` and `.cjs` as tools."""

import sys
from collections.abc import Awaitable, Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

from byref import bridge
from byref.errors import UsageError
from byref.messages import ToolResponse
from byref.reading import TOOL_FILE, read_text, shown
from byref.sources import schemas, workers
from byref.sources.host import ToolHost
from byref.tools.tool import Tool
from byref.values.jsonform import to_text

DEFAULT_TIMEOUT = 120.0


def load_tool_file(file: Path, host: ToolHost) -> Tool:
    kind = file.suffix.lower()
    if kind == ".php":
        raise UsageError(
            f"{shown(file)}: PHP tools are not supported. Python, JavaScript and .chat tools are."
        )
    if kind == ".chat":
        if host.load_chat is None:
            raise UsageError(
                f"{shown(file)} needs a model, so it works only in a chat file, byref ask and byref run."
            )
        return host.load_chat(file)
    source = read_text(file)
    derive = cache(lambda: _python_definition(file, host) if kind == ".py" else schemas.from_jsdoc(source))
    tool = tool_for_file(file, _in_own_process(file, host), derive, host)
    if kind == ".py" and "byref" in source:
        # A schema file never takes away an approval that the code asks for.
        tool = tool.with_options(approve=tool.approve or (derive() or {}).get("approve", False))
    return tool if tool.timeout else tool.with_options(timeout=DEFAULT_TIMEOUT)


def tool_for_file(
    file: Path, function: Callable[..., Any], derive: Callable[[], dict[str, Any] | None], host: ToolHost
) -> Tool:
    """The tool that calls `function`. Its schema is NAME.schema.json, else `derive()`, else a model's."""
    parts = TOOL_FILE.fullmatch(file.name)
    assert parts is not None
    origin = file.with_name(f"{parts['name']}.schema.json")
    if origin.exists():
        definition = schemas.read_schema(origin)
    elif definition := derive():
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
        return schemas.make_tool(parts["name"], definition, function)
    except UsageError as error:
        raise UsageError(f"{shown(origin)}: {error}") from None


def _python_definition(file: Path, host: ToolHost) -> dict[str, Any] | None:
    try:
        answer = bridge.run(bridge.within(DEFAULT_TIMEOUT, workers.ask(file, {}, partial(host.read, file))))
    except (workers.ToolFailed, bridge.TimedOut) as error:
        raise UsageError(f"{shown(file)} cannot be loaded: {error}") from None
    return answer["value"]  # type: ignore[no-any-return]


def _in_own_process(file: Path, host: ToolHost) -> Callable[..., Awaitable[Any]]:
    workers.interpreter(file)  # a missing Node is better known now than in the middle of a chat
    read = partial(host.read, file)

    async def call(**arguments: Any) -> Any:
        answer = await workers.ask(file, {"arguments": arguments}, read)
        value, printed = answer.get("value"), answer["printed"]
        if printed and answer.get("keep_printed"):
            return printed + ("" if value is None else to_text(value))
        sys.stderr.write(printed)
        return ToolResponse(answer["blocks"]) if "blocks" in answer else value

    return call
