"""`byref tools`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from byref.cli import options
from byref.cli.console import note, say

if TYPE_CHECKING:
    from byref.tools.tool import Tool


@click.command()
@options.one_or_more_paths("paths", metavar="PATH...", help="What --tools takes, or a .chat file.")
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the definitions as one JSON list, in the shape of Chat Completions.",
)
@options.model
@options.connection
@options.path
@options.variables
def command(
    paths: Sequence[Path],
    as_json: bool,
    model: str | None,
    base_url: str | None,
    protocol: str | None,
    api_key_env: str | None,
    path: Sequence[Path],
    variables: Sequence[str],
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
