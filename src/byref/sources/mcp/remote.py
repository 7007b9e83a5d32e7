"""A server at a URL, through the SDK's two transports for HTTP."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from byref.sources.mcp.config import ServerConfig
from byref.sources.mcp.lines import MAX_MESSAGE_BYTES, MessageTooLarge, whole_lines
from byref.sources.mcp.oauth import ServerLogin

_WRONG_TRANSPORT = (400, 404, 405, 406)  # how a server answers a request of the transport that it lacks


class HttpTransport:
    """Streamable HTTP, or with `sse` the older transport over server-sent events."""

    def __init__(self, server: ServerConfig, *, sse: bool) -> None:
        self.shares_connection = sse  # otherwise each call has a connection of its own
        self.fault = ""  # why byref itself stopped reading a shared connection
        self._server = server
        self._status: int | None = None  # of the last request that was refused

    @property
    def was_refused(self) -> bool:
        """Whether the server's answer suggests that it speaks only the other transport."""
        return self._status in _WRONG_TRANSPORT

    def open(self) -> AbstractAsyncContextManager[Any]:
        if not self.shares_connection:
            return self._streamable()
        return sse_client(
            self._server.url, httpx_client_factory=self._client, max_sse_event_size=MAX_MESSAGE_BYTES
        )

    @asynccontextmanager
    async def _streamable(self) -> AsyncIterator[Any]:
        async with (
            self._client() as client,
            streamable_http_client(
                self._server.url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _client(self, headers: Any = None, timeout: Any = None, auth: Any = None) -> httpx2.AsyncClient:
        server = self._server
        # No timeout here: the start and each call have their own.
        return httpx2.AsyncClient(
            headers=server.headers,
            auth=ServerLogin(server).auth if server.uses_oauth else server.auth,
            timeout=None,
            event_hooks={"response": [self._on_response]},
        )

    async def _on_response(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method != "DELETE":
            self._status = response.status_code
        response.stream = _MendedBody(response, self)
        response.headers.pop("content-encoding", None)  # the new stream has been decompressed

    async def failure_details(self) -> str:
        advice = " Pass its key in headers, if it takes one." if self._status in (401, 403) else ""
        return f"It answered with HTTP status {self._status}.{advice}" if self._status else ""


def http_transports(server: ServerConfig) -> list[HttpTransport]:
    """Both transports, with the likelier first. As in the editors, a URL needs no `type`."""
    sse_first = server.type == "sse" or (not server.type and urlsplit(server.url).path.endswith("/sse"))
    return [HttpTransport(server, sse=sse_first), HttpTransport(server, sse=not sse_first)]


class _MendedBody(httpx2.AsyncByteStream):
    """A response's body, decompressed so that the limit counts what would fill the memory."""

    def __init__(self, response: httpx2.Response, transport: HttpTransport) -> None:
        self._transport = transport
        self._source = httpx2.Response(
            response.status_code,
            headers=response.headers.copy(),
            stream=response.stream,
            request=response.request,
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        is_stream = self._source.headers.get("content-type", "").lower().startswith("text/event-stream")
        try:
            async for lines in whole_lines(self._source.aiter_bytes(), one_message=not is_stream):
                yield lines
        except MessageTooLarge as error:
            if self._transport.shares_connection:
                self._transport.fault = str(error)
            raise httpx2.SSEError(str(error)) from None  # the one error after which the SDK does not resume

    async def aclose(self) -> None:
        await self._source.aclose()
