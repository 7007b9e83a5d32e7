"""The client's side of one server. Sessions live on the background loop, so any thread or loop can call."""

import asyncio
import atexit
import contextlib
import logging
import math
from contextvars import Context
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
import mcp_types
import msgspec
from mcp import Client
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from byref import bridge
from byref.errors import OutcomeUnknown, UsageError
from byref.events import ProgressListener, progress_listener
from byref.sources.mcp.answers import ListedTool, as_sent, keep_as_sent, listed_tool
from byref.sources.mcp.config import ServerConfig
from byref.sources.mcp.content import to_value
from byref.sources.mcp.oauth import ServerLogin, explain, is_at_terminal
from byref.sources.mcp.remote import HttpTransport, http_transports
from byref.sources.mcp.stdio import StdioTransport

log = logging.getLogger("byref.mcp")

MAX_PAGES = 1_000
LAST_ANSWERS_SECONDS = 1
EXIT_SECONDS = 8  # a server is asked to end, then told to, then killed


class _AnswerLost(OutcomeUnknown, ConnectionError):
    """The server may have run the call."""


class ServerSession:
    """One run of a server. Its task holds the SDK's client, which must be entered and left in one task."""

    def __init__(self, server: ServerConfig) -> None:
        self.loop = asyncio.get_running_loop()
        self.ended = False
        self.wanted_login: AuthorizationRequiredError | None = None
        self._server = server
        self._choices = http_transports(server) if server.url else [StdioTransport(server, self.end_soon)]
        self.transport = self._choices[0]
        self._client: Client | None = None
        self._failure = "it ended without an answer"
        self._start_finished = asyncio.Event()
        self._leave = asyncio.Event()
        # The SDK shields its clean-up from anyio's cancellation, but not from asyncio's.
        self._starting = anyio.CancelScope(deadline=self.loop.time() + server.start_timeout)
        self.task = self.loop.create_task(self._run(), context=Context())
        _sessions.add(self)
        self.task.add_done_callback(lambda _: _sessions.discard(self))

    async def _run(self) -> None:
        try:
            with self._starting:
                await self._use_either_transport()
            if self.loop.time() >= self._starting.deadline:
                self._failure = f"no answer within {self._server.start_timeout:g} s (start_timeout)"
        except Exception as error:
            self._failure = self.cause_of(error) or self._failure
        finally:
            self.ended = True
            self._start_finished.set()

    async def _use_either_transport(self) -> None:
        for transport in self._choices:
            self.transport = transport
            try:
                return await self._use(transport)
            except Exception:
                if self._client or isinstance(transport, StdioTransport) or not transport.was_refused:
                    raise
        self.transport = self._choices[0]  # its refusal says more, since it is the likelier one
        raise ConnectionError("it refused the connection")

    async def _use(self, transport: HttpTransport | StdioTransport) -> None:
        async with Client(
            transport.open(),
            client_info=mcp_types.Implementation(name="byref", version=version("byref")),
            validate_tool_results=False,  # the call has had its effect, so any result beats an error
            middleware=[keep_as_sent],
            cache=None,
        ) as self._client:
            self._starting.deadline = math.inf
            self._start_finished.set()
            await self._leave.wait()

    async def client(self) -> Client:
        await self._start_finished.wait()
        if self._client is None:
            raise await self.error(f"did not start: {self._failure}.")
        return self._client

    def cause_of(self, error: BaseException) -> str:
        """Why something failed, in words that are safe to show. Empty if the server has simply ended."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, AuthorizationRequiredError):
            self.wanted_login = error
        if isinstance(error, OAuthError):
            return explain(error, self._server)
        if self.transport.fault:
            return self.transport.fault
        if isinstance(error, ConnectionClosedError):
            return self.cause_of(error.__cause__) if error.__cause__ else ""
        if isinstance(error, httpx2.HTTPStatusError):  # its text quotes the URL, which can hold a key
            return "it refused the connection"
        return repr(str(error)[:500].rstrip(".") or type(error).__name__)[1:-1]

    async def error(self, what: str, kind: type[ConnectionError] = ConnectionError) -> ConnectionError:
        """The server's own output goes into a note: that reaches logs and records, but never a model."""
        error = kind(f"The MCP server {self._server.name} {what}")
        if details := await self.transport.failure_details():
            error.add_note(details)
        return error

    def end(self) -> None:
        """End the session. This is safe on any thread, and in the garbage collector."""
        self.ended = True
        self.loop.call_soon_threadsafe(self._end)

    def end_soon(self) -> None:
        """Take no more calls, but let answers that are on their way arrive."""
        self.ended = True
        self.loop.call_soon_threadsafe(self.loop.call_later, LAST_ANSWERS_SECONDS, self._end)

    def _end(self) -> None:
        self._leave.set()
        if self._client is None:
            self._starting.cancel()


_sessions: set[ServerSession] = set()


async def _end_all(sessions: list[ServerSession]) -> None:
    own = [
        session for session in sessions if bridge.on_thread_of(session.loop)
    ]  # after a fork, skip the parent's
    for session in own:
        session.end()
    if own:
        await asyncio.wait([session.task for session in own], timeout=EXIT_SECONDS)


@atexit.register
def _end_at_exit() -> None:
    if _sessions:
        with contextlib.suppress(TimeoutError):
            ending = asyncio.run_coroutine_threadsafe(_end_all(list(_sessions)), bridge.background_loop())
            ending.result(EXIT_SECONDS)


class ServerConnection:
    """The link that a server's tools share. A session that has ended is replaced at the next call."""

    def __init__(self, server: ServerConfig) -> None:
        self.server = server
        self.instructions = ""  # as they were when the tools were listed
        self._session: ServerSession | None = None
        self._closed = False

    def _current(self) -> ServerSession:
        if self._closed:
            raise UsageError(f"The connection to the MCP server {self.server.name} was closed.")
        session = self._session
        if session is None or session.ended or not bridge.on_thread_of(session.loop):
            if session is not None:
                log.info("Connecting to the MCP server %s again", self.server.name)
            session = self._session = ServerSession(self.server)
        return session

    async def list_tools(self) -> list[ListedTool]:
        """Only here may a login begin unasked, since during a call a model and its timeout are waiting."""
        session = self._current()
        try:
            return await self._list_tools(session)
        except UsageError:
            if not (session.wanted_login and self.server.uses_oauth and is_at_terminal()):
                raise
        await ServerLogin(self.server).log_in(session.wanted_login.challenge)
        return await self._list_tools(self._current())

    async def _list_tools(self, session: ServerSession) -> list[ListedTool]:
        try:
            client = await session.client()
            self.instructions = client.instructions or ""
            try:
                return await bridge.within(self.server.start_timeout, _all_pages(client))
            except Exception as error:
                session.end()
                cause = session.cause_of(error) or "it ended"
                raise await session.error(f"did not list its tools: {cause}.") from None
        except ConnectionError as error:
            raise UsageError(" ".join([str(error), *getattr(error, "__notes__", ())])) from None

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        msgspec.json.encode(arguments)  # half a surrogate pair must fail this call, not the SDK's writer
        loop, calling = bridge.background_loop(), self._call(name, arguments, progress_listener.get())
        if bridge.on_thread_of(loop):
            return to_value(await calling)
        return to_value(await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(calling, loop)))

    async def _call(
        self, name: str, arguments: dict[str, Any], listener: ProgressListener | None, again: bool = False
    ) -> dict[str, Any]:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            if listener is not None:
                listener(progress, total, message or "")

        session = self._current()
        client = await session.client()
        try:
            return as_sent(await client.call_tool(name, arguments, progress_callback=on_progress))
        except SessionNotFoundError:  # the server has restarted, and refused the call without running it
            session.end_soon()
            if again:
                raise
            return await self._call(name, arguments, listener, again=True)
        except OAuthError as error:
            cause = explain(error, self.server)
            raise ConnectionError(f"The MCP server {self.server.name} cannot be used: {cause}.") from None
        except ConnectionClosedError as error:
            if isinstance(error.__cause__, httpx2.ConnectError):
                raise await session.error("cannot be reached, so the call did not run.") from error
            if isinstance(error.__cause__, httpx2.SSEError):
                raise await session.error(f"ran the call, but {error.__cause__}.", _AnswerLost) from None
            if not session.transport.shares_connection:
                raise await session.error(
                    "dropped the call, so its outcome is unknown.", _AnswerLost
                ) from error
            session.end()
            fault = session.transport.fault
            what = f"was cut off, since {fault}. The call's" if fault else "ended during the call, so its"
            what += " outcome is unknown. The next call starts it afresh."
            raise await session.error(what, _AnswerLost) from None

    async def close(self) -> None:
        self._closed = True
        await _end_all([self._session] if self._session else [])

    def __del__(self) -> None:
        if self._session is not None and not self._session.ended:
            self._session.end()


async def _all_pages(client: Client) -> list[ListedTool]:
    tools: list[ListedTool] = []
    cursor = None
    if client.server_capabilities.tools is None:  # a server of resources or prompts alone
        return tools
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += map(listed_tool, page.tools)
        if not (cursor := page.next_cursor):
            return tools
    raise UsageError(f"the list goes on past {MAX_PAGES:,} pages")
