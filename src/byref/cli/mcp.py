"""`byref mcp`: serves tools to an MCP client over stdio."""

import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

import click

from byref.cli import options
from byref.cli.console import note

EXIT_SECONDS = 10


@click.command()
@options.one_or_more_paths(
    "paths", metavar="PATH...", help="Python files, tool files or their folders, mcpServers files."
)
@click.option(
    "--inline-limit",
    type=click.IntRange(1),
    metavar="SIZE",
    help="Show a result of more characters than this as a preview. By default 8,000.",
)
@click.option(
    "--reach",
    multiple=True,
    metavar="NAME",
    help="Let call_each and call_tool run this tool, though the client then cannot see its name. "
    "* is a wildcard. Repeatable.",
)
@options.defer
@options.no_record
@options.model
@options.connection
def command(
    paths: Sequence[Path],
    inline_limit: int | None,
    reach: Sequence[str],
    defer: Sequence[str],
    no_record: bool,
    model: str | None,
    base_url: str | None,
    protocol: str | None,
    api_key_env: str | None,
) -> None:
    """Serve tools over MCP on stdio, with previews and references.

    A model is used only by NAME.tool.chat files, and to write a missing NAME.schema.json.
    """
    from byref import bridge
    from byref.chatfile.script import Script
    from byref.sources.mcp.toolset import require_sdk

    require_sdk()
    from byref.adapters.mcp.gateway import Gateway
    from byref.adapters.mcp.server import serve

    requests, responses = _take_stdio()
    pick = options.model_picker(model, base_url, protocol, api_key_env)
    host = Script("", options.context_from((), ()), pick, notify=note).host()
    tools = options.tools_at(paths, host, defer)
    reachable = options.names_matching(reach, tools, "--reach")
    gateway = Gateway(tools, inline_limit=inline_limit, record=not no_record, reachable=reachable)
    if requests.isatty():
        note(f"Serving {len(gateway.tools)} tools on stdio, for an MCP client. Ctrl-C ends it.")

    async def serve_and_leave() -> None:
        try:
            await serve(gateway, requests, responses)
        finally:  # a tool that hangs on the main thread must not keep us here once the client has gone
            deadline = threading.Timer(EXIT_SECONDS, os._exit, [1])
            deadline.daemon = True
            deadline.start()

    bridge.run(serve_and_leave())


def _take_stdio() -> tuple[TextIO, TextIO]:
    """Keep both streams for the protocol. Tools, from their import on, print to stderr and read nothing."""
    requests = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    responses = os.fdopen(os.dup(1), "w", encoding="utf-8", newline="\n")
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, responses
