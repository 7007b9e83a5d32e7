"""The client for the Model Context Protocol. The SDK is imported only when a server is used."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from byref import bridge
from byref.errors import UsageError
from byref.sources.mcp.config import CALL_SECONDS, START_SECONDS, is_url, read_config, split_words, to_server
from byref.sources.mcp.toolset import McpTools, connect, login_to

if TYPE_CHECKING:
    import httpx2

__all__ = ["McpTools", "log_in", "log_out", "mcp_tools", "tools_from_config"]

PathLike = str | os.PathLike[str]


def mcp_tools(
    command_or_url: PathLike | Sequence[PathLike],
    *,
    include: Collection[str] | None = None,
    exclude: Collection[str] = (),
    prefix: str = "",
    trusted: bool = False,
    approve: bool | Collection[str] = False,
    concurrent: bool | None = None,
    defer: bool = False,
    use_instructions: bool = True,
    headers: Mapping[str, str] | None = None,
    oauth: bool | Mapping[str, Any] = True,
    auth: "httpx2.Auth | None" = None,
    env: Mapping[str, str] | None = None,
    cwd: PathLike | None = None,
    timeout: float = CALL_SECONDS,
    start_timeout: float = START_SECONDS,
) -> McpTools:
    """The tools of an MCP server, given its command or its URL. They serve any `Chat` or `AsyncChat`.

    The server ends when the tools are closed or no longer in use. This blocks until the server has listed
    its tools, so in a running service call `await asyncio.to_thread(mcp_tools, ...)`.

    Args:
        command_or_url: A command, as a list or as a string that is split into words, or an http(s) URL.
            No shell runs the command. A URL may speak streamable HTTP or the older SSE.
        include: Take only these tools. Names are the server's own, and `*` is a wildcard.
        exclude: Leave these tools out.
        prefix: Goes before each tool's name, to keep two servers' tools apart.
        trusted: Believe the server's `readOnlyHint`, so that such tools run early and side by side.
        approve: True, or the names of the tools whose calls wait for approval.
        concurrent: Let the other tools run side by side too. By default the chat decides.
        defer: Leave the tools out of a chat's tool list. The model finds them by a search.
        use_instructions: Add the server's own instructions to the system text, marked as that server's.
        headers: HTTP headers, for a URL. They never follow a redirect to another host.
        oauth: Use the stored login, and at a terminal open the browser if the server asks for one. A dict
            gives any of `client_id`, `client_secret`, `issuer`, `scopes`, `callback_port` and `redirect_uri`.
        auth: Your own authentication instead, such as the SDK's `ClientCredentialsAuth`.
        env: Environment variables, for a command. It inherits PATH, HOME and the like, but no keys.
        cwd: The command's working directory.
        timeout: Seconds for each call.
        start_timeout: Seconds to connect, and as many to list the tools.

    Raises:
        UsageError: An option is wrong, or the server does not start or needs a login.
    """
    settings = {
        **_address(command_or_url),
        "include": include,
        "exclude": exclude,
        "prefix": prefix,
        "trusted": trusted,
        "approve": approve,
        "concurrent": concurrent,
        "defer": defer,
        "use_instructions": use_instructions,
        "headers": dict(headers or {}),
        "oauth": oauth,
        "auth": auth,
        "env": dict(env or {}),
        "cwd": cwd and os.fspath(cwd),
        "timeout": timeout,
        "start_timeout": start_timeout,
    }
    return connect([to_server(settings, "mcp_tools")])


def tools_from_config(path: PathLike) -> McpTools:
    """The tools of all servers in an `mcpServers` JSON file, named SERVER__tool."""
    return connect(read_config(Path(path)))


def log_in(url: str, *, oauth: Mapping[str, Any] | None = None, scopes: Sequence[str] = ()) -> None:
    """Log in to a server in the browser, as `byref login` does, and store the tokens for `mcp_tools`.

    Args:
        url: The server's URL, exactly as `mcp_tools` gets it.
        oauth: The settings that `mcp_tools` gets.
        scopes: Permissions to ask for, beside the usual ones.

    Raises:
        UsageError: The login failed, took over five minutes, or has neither a browser nor a terminal.
    """
    if isinstance(scopes, str):
        raise UsageError('scopes takes a list: scopes=["read"].')
    bridge.run(login_to(to_server({"url": url, "oauth": oauth or True}, "log_in")).log_in(scopes=scopes))


def log_out(url: str, *, oauth: Mapping[str, Any] | None = None) -> None:
    """Delete a server's tokens, and ask it to revoke them. `url` and `oauth` are as for `log_in`."""
    bridge.run(login_to(to_server({"url": url, "oauth": oauth or True}, "log_out")).log_out())


def _address(target: PathLike | Sequence[PathLike]) -> dict[str, object]:
    if isinstance(target, os.PathLike):
        words = [os.fspath(target)]
    elif not isinstance(target, str):
        words = [str(word) for word in target]
    elif is_url(target):
        return {"url": target}
    else:
        try:
            words = split_words(target)
        except ValueError as error:
            raise UsageError(f"Cannot split the server's command: {error}. Give it as a list.") from None
    if words and words[0].lower().endswith(".json"):
        raise UsageError("For an mcpServers file, use byref.sources.mcp.tools_from_config(path).")
    return {"command": words[0] if words else "", "args": words[1:]}
