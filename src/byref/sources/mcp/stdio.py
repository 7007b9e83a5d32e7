"""A server in a child process. The SDK has such a transport too, but it reads a line of any length."""

import contextlib
import json
import logging
import os
import re
import sys
import threading
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TextIO

import anyio
import mcp_types
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.os.win32 import utilities as windows
from mcp.shared.message import SessionMessage

from byref import bridge
from byref.sources.mcp.config import ServerConfig
from byref.sources.mcp.lines import MessageTooLarge, whole_lines

log = logging.getLogger("byref.mcp")

STDERR_BYTES = 4_000
STDERR_WAIT_SECONDS = 1
GRACE_SECONDS = 2  # for each step of ending a server
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CLOSED = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class StdioTransport:
    """A child process. `on_end` is called, on another thread, once it has ended."""

    shares_connection = True  # when one call loses it, all do

    def __init__(self, server: ServerConfig, on_end: Callable[[], None]) -> None:
        self.fault = ""  # why byref itself stopped reading
        self._server = server
        self._on_end = on_end
        self._stderr = b""
        self._reader: threading.Thread | None = None

    @contextlib.asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        reading, writing = os.pipe()
        self._reader = threading.Thread(target=self._read, args=(reading,), name="byref-mcp", daemon=True)
        self._reader.start()
        with os.fdopen(writing, "w") as stderr:  # the child has its own copy, so the pipe ends when it does
            process = await _start(self._server, stderr)
        to_client, from_server = anyio.create_memory_object_stream[SessionMessage]()
        to_server, from_client = anyio.create_memory_object_stream[SessionMessage]()
        with to_client, from_server, to_server, from_client:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._receive, process.stdout, to_client)
                tasks.start_soon(_send, from_client, process.stdin, to_client)
                try:
                    yield from_server, to_server
                finally:
                    from_server.close()
                    to_server.close()
                    with anyio.CancelScope(shield=True):
                        await _stop(process)
                    tasks.cancel_scope.cancel()

    async def _receive(self, stdout: ByteReceiveStream, to_client: ObjectSendStream[SessionMessage]) -> None:
        try:
            async for lines in whole_lines(stdout):
                for line in filter(None, lines.split(b"\n")):
                    if (message := _parsed(line)) is None:  # many servers print a banner
                        log.debug("%s printed a line that is no MCP message", self._server.name)
                    else:
                        await to_client.send(SessionMessage(message))
        except MessageTooLarge as error:
            self.fault = str(error)
        except RecursionError:
            self.fault = "it sent a message that nests too deeply"
        except _CLOSED:
            pass
        await to_client.aclose()
        with contextlib.suppress(*_CLOSED):
            async for _ in stdout:  # a server cannot end while it waits to write
                pass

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


async def _start(server: ServerConfig, stderr: TextIO) -> Any:
    if server.cwd and not Path(server.cwd).is_dir():
        raise NotADirectoryError(f"its working directory {server.cwd} does not exist")
    program = os.path.expanduser(server.command)  # noqa: PTH111 - keeps "./"
    arguments = [str(argument) for argument in server.args]
    env = get_default_environment() | {name: str(value) for name, value in server.env.items()}
    if os.name != "posix":  # the SDK puts the server in a job, which ends with its owner
        program = windows.get_windows_executable_command(program)
        env = {name.upper(): value for name, value in env.items()}
        return await windows.create_windows_process(program, arguments, env, stderr, server.cwd)
    guard = [sys.executable, "-I", "-S", str(Path(__file__).with_name("guard.py")), str(os.getpid())]
    return await anyio.open_process(
        [*guard, program, *arguments], env=env, stderr=stderr, cwd=server.cwd, start_new_session=True
    )


async def _stop(process: Any) -> None:
    """Ask the server to end by closing its input. If it does not, tell it to, and then kill it."""
    with contextlib.suppress(*_CLOSED), anyio.move_on_after(GRACE_SECONDS):
        await process.stdin.aclose()
        await process.wait()
    if os.name != "posix":
        await windows.terminate_windows_process_tree(process)
    elif process.returncode is None:
        await terminate_posix_process_tree(process, GRACE_SECONDS)
    with contextlib.suppress(*_CLOSED), anyio.move_on_after(GRACE_SECONDS):
        await process.stdout.aclose()
        await process.wait()


async def _send(
    from_client: ObjectReceiveStream[SessionMessage],
    stdin: ByteSendStream,
    to_client: ObjectSendStream[SessionMessage],
) -> None:
    try:
        async for each in from_client:
            await stdin.send(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
    except _CLOSED:
        await to_client.aclose()  # or a call would wait for the answer to a request that was never sent


def _parsed(line: bytes) -> mcp_types.JSONRPCMessage | None:
    """The line's message. A faulty answer becomes an error, so that its call does not wait in vain."""
    with contextlib.suppress(ValueError):
        return mcp_types.jsonrpc_message_adapter.validate_json(line, by_name=False)
    if (start := line.find(b"{")) < 0 or b'"jsonrpc"' not in line:
        return None
    try:  # this takes what was printed just before the message, and a raw tab inside a string
        message = json.loads(line[start:], strict=False)
    except ValueError:
        return None
    with contextlib.suppress(ValueError):
        return mcp_types.jsonrpc_message_adapter.validate_python(message, by_name=False)
    if "jsonrpc" not in message or "method" in message or type(message.get("id")) not in (int, str):
        return None
    cause = f"The server's answer is no valid MCP message: {_printable(line[start : start + 1_000])}"
    error = mcp_types.ErrorData(code=mcp_types.PARSE_ERROR, message=cause)
    return mcp_types.JSONRPCError(jsonrpc="2.0", id=message["id"], error=error)


def _printable(output: bytes) -> str:
    """A server's output without control characters, since exceptions and logs end up on terminals."""
    text = _COLOUR.sub("", output.decode(errors="replace"))
    return "".join(letter for letter in text if letter.isprintable() or letter in "\n\t").strip()
