"""`byref tools`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from byref.cli import options
from byref.cli.console import note, say

if TYPE_CHECKING:
    from byref.tools.tool import Tool


def command(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="What --tools takes, or a .chat file.")],
    as_json: Annotated[
        bool,
        Option("--json", help="Print the definitions as one JSON list, in the shape of Chat Completions."),
    ] = False,
    model: options.ModelName = None,
    base_url: options.BaseUrl = None,
    protocol: options.Protocol = None,
    api_key_env: options.KeyVariable = None,
    path: options.SearchPath = None,
    variables: options.Variables = None,
) -> None:
    """Show tools as the model sees them. A model is used only to write a missing NAME.schema.json."""
    from byref.chatfile.document import is_chat_name
    from byref.chatfile.script import Script
    from byref.chatfile.session import opened
    from byref.sources.load import is_tool_source

    pick = options.model_picker(model, base_url, protocol, api_key_env)
    context = options.context_from(path, variables)
    tools: list[Tool] = []
    for each in paths:
        if is_chat_name(each) and not is_tool_source(each):
            with opened(each, save=False) as document:
                tools += Script(document, context, pick, notify=note).tools()
        else:
            tools += options.tools_at([each], Script("", context, pick, notify=note).host())
    if as_json:
        return say(json.dumps([tool.to_dict() for tool in tools], indent=2))
    for tool in tools:
        say(f"{tool.name} ({', '.join(_traits(tool))})", "cyan")
        schema = json.dumps(tool.parameters, indent=2, ensure_ascii=False)
        say("".join(f"  {line}\n" for line in f"{tool.description}\n{schema}".strip().split("\n")))
    return None if tools else note("There are no tools.")


def _traits(tool: "Tool") -> list[str]:
    traits = ["read-only" if tool.read_only else "concurrent" if tool.concurrent else "runs in order"]
    traits += ["needs approval"] if tool.approve else []
    return traits + ([f"times out after {tool.timeout:g} s"] if tool.timeout else [])
