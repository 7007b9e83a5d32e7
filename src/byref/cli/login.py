"""`byref login`: logs in to a remote MCP server, or out of it."""

from collections.abc import Sequence
from pathlib import Path

import click

from byref.cli.console import note
from byref.errors import UsageError


@click.command()
@click.argument("target", metavar="URL|FILE", help="A server's URL, or an mcpServers JSON file.")
@click.argument("name", required=False, metavar="[SERVER]", help="Which of the file's servers.")
@click.option(
    "--scope", "scopes", multiple=True, metavar="NAME", help="Ask for this permission too. Repeatable."
)
@click.option("--forget", is_flag=True, help="Log out: revoke the tokens, and delete them.")
def command(target: str, name: str | None, scopes: Sequence[str], forget: bool) -> None:
    """Log in to a remote MCP server in the browser. The login also holds for your own programs."""
    from byref import bridge
    from byref.sources.mcp.config import is_url, read_config, to_server
    from byref.sources.mcp.toolset import login_to

    servers = [to_server({"url": target}, "login")] if is_url(target) else read_config(Path(target))
    remote = [server for server in servers if server.url]
    chosen = [server for server in remote if name in (None, server.name)]
    if len(chosen) != 1:
        names = ", ".join(server.name for server in remote) or "none"
        raise UsageError(f"Name one of the servers that have a URL: {names}.")
    login = login_to(chosen[0])
    bridge.run(login.log_out() if forget else login.log_in(scopes=scopes))
    note(f"Logged {'out of' if forget else 'in to'} {chosen[0].name}.")
