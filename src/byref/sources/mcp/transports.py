"""Sets up the SDK's transports, and keeps what they know of why a server failed."""

import logging
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from byref import bridge
from byref.sources.mcp.config import ServerConfig

log = logging.getLogger("byref.mcp")

STDERR_BYTES = 4_000
STDERR_WAIT_SECONDS = 1
MAX_EVENT_BYTES = 1_000_000_000  # the SDK's default would refuse the large results that references are for
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def _printable(output: bytes) -> str:
    """A server's output without control characters, since exceptions and logs end up on terminals."""
    text = _COLOUR.sub("", output.decode(errors="replace"))
    return "".join(letter for letter in text if letter.isprintable() or letter in "\n\t").strip()


_server_name: ContextVar[str | None] = ContextVar("server_name", default=None)


def _unless_stray_output(record: logging.LogRecord) -> bool:
    """Many servers print a banner. The SDK skips such a line, but logs a traceback for each."""
    if (name := _server_name.get()) is None or record.funcName != "_parse_line":
        return True
    log.debug("%s printed a line that is no MCP message", name)
    return False


logging.getLogger("mcp.client.stdio").addFilter(_unless_stray_output)


class StdioTransport:
    """A child process. `on_end` is called, on another thread, once it has ended."""

    def __init__(self, server: ServerConfig, on_end: Callable[[], None]) -> None:
        self._server = server
        self._on_end = on_end
        self._stderr = b""
        self._reader: threading.Thread | None = None

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        server = self._server
        _server_name.set(server.name)  # for this session's task, and those that the SDK starts from it
        if server.cwd and not Path(server.cwd).is_dir():
            raise NotADirectoryError(f"its working directory {server.cwd} does not exist")
        command = [os.path.expanduser(server.command), *map(str, server.args)]  # noqa: PTH111 - keeps "./"
        if os.name == "posix":  # on Windows the SDK puts the server in a job, which ends with its owner
            guard = Path(__file__).with_name("guard.py")
            command = [sys.executable, "-I", "-S", str(guard), str(os.getpid()), *command]
        env = {name: str(value) for name, value in server.env.items()}
        parameters = StdioServerParameters(command=command[0], args=command[1:], env=env, cwd=server.cwd)
        reading, writing = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(reading,), name="byref-mcp", daemon=True)
        self._reader.start()
        with os.fdopen(writing, "w") as stderr:
            async with stdio_client(parameters, stderr) as streams:
                stderr.close()  # the child has its own copy, so the pipe now ends when the child does
                yield streams

    def _read(self, pipe: int) -> None:
        while output := os.read(pipe, 65_536):
            self._stderr = (self._stderr + output)[-STDERR_BYTES:]
            if log.isEnabledFor(logging.DEBUG):
                log.debug("%s: %s", self._server.name, _printable(output))
        os.close(pipe)
        if os.name == "posix":  # elsewhere no guard holds the pipe, and a live server may close it
            self._on_end()

    async def failure_details(self) -> str:
        if self._reader is not None:
            await bridge.in_worker(self._reader.join, STDERR_WAIT_SECONDS)
        return f"Its stderr ends with:\n{_printable(self._stderr)}" if self._stderr.strip() else ""


class HttpTransport:
    """Streamable HTTP, or the older transport over server-sent events."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._refusal = ""

    def open(self) -> AbstractAsyncContextManager[Any]:
        if self._server.type != "sse":
            return self._streamable()
        return sse_client(
            self._server.url, httpx_client_factory=self._client, max_sse_event_size=MAX_EVENT_BYTES
        )

    @asynccontextmanager
    async def _streamable(self) -> AsyncIterator[Any]:
        async with (
            self._client() as client,
            streamable_http_client(
                self._server.url,
                http_client=client,
                max_sse_event_size=MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _client(self, headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        # No timeout here: the start and each call have their own.
        return httpx2.AsyncClient(
            headers=self._server.headers, timeout=None, event_hooks={"response": [self._note]}
        )

    async def _note(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method != "DELETE":
            advice = " Pass its key in headers." if response.status_code in (401, 403) else ""
            self._refusal = f"It answered with HTTP status {response.status_code}.{advice}"

    async def failure_details(self) -> str:
        return self._refusal
