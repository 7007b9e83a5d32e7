"""MCP servers for tests: one of our own, and the reference servers that `make test-slow` installs."""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time

import psutil
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from support.needs import ROOT, lacking, program

SAMPLE = [sys.executable, str(ROOT / "tests" / "mcp" / "sample_server.py")]
RAW = [sys.executable, str(ROOT / "tests" / "mcp" / "raw_server.py")]
INSTALLED = ROOT / ".envs" / "mcp-servers"

TOOLS = ROOT / "tests" / "mcp" / "served_tools.py"
ALLOW = ElicitResult(action="accept", content={"allow": True})


def _installed(path):
    return str(INSTALLED / path) if (INSTALLED / path).exists() else lacking(f"the MCP server {path}")


def filesystem_server(folder):
    script = _installed("node_modules/@modelcontextprotocol/server-filesystem/dist/index.js")
    return [program("node"), script, str(folder)]


def git_server():
    program("git")
    return [_installed("git/Scripts/mcp-server-git.exe" if os.name == "nt" else "git/bin/mcp-server-git")]


def entry(command, **settings):
    return {"command": command[0], "args": command[1:], **settings}


def write_config(path, **servers):
    path.write_text(json.dumps({"mcpServers": servers}))
    return path


def eventually(condition):
    deadline = time.monotonic() + 40
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


@contextlib.contextmanager
def http_server(transport, port, command=SAMPLE):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*command, transport, str(port)]) as server:
        try:
            eventually(listening)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def byref_mcp(*arguments):
    return [sys.executable, "-m", "byref", "mcp", *map(str, arguments)]


def connect(*arguments, **options):
    command, *args = byref_mcp(*arguments)
    env = {"BYREF_HOME": os.environ["BYREF_HOME"]}
    return Client(StdioServerParameters(command=command, args=args, env=env), **options)


async def use(client, name, /, **arguments):
    """The result's reference, or None if the call failed, and its text."""
    result = await client.call_tool(name, arguments)
    text = result.content[0].text
    return (None, text) if result.is_error else re.fullmatch(r"(?s)(?:\[(\$`\w+`)\]\n)?(.*)", text).groups()
