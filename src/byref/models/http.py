"""Connections: one pool for each event loop, and the proxy and certificates that the environment names."""

import asyncio
import atexit
import contextlib
import os
import ssl
import sys
from collections import deque
from collections.abc import AsyncGenerator
from functools import cache, lru_cache
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakSet

import aiohttp
from yarl import URL

from byref.errors import UsageError
from byref.models.watchdog import Watchdog

NEW_TASKS_PER_PASS = 8
# Here the system keeps its certificates where OpenSSL does not look. Elsewhere truststore only adds a cost
# to each handshake.
HAS_OWN_TRUST_STORE = sys.platform in ("darwin", "win32")


class ConnectionPool:
    """The HTTP session of one event loop, and the tasks that are waiting to make their first request on it.

    Only `NEW_TASKS_PER_PASS` tasks begin in one pass of the loop, so those under way get their replies and
    finish before more begin. Otherwise thousands of chats move in step: each opens a connection of its own,
    and the objects of every request live long enough to set off full garbage collections. This is no limit on
    the requests in flight, since a loop with time to spare makes its next pass at once.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._starts_left = NEW_TASKS_PER_PASS
        self._known_tasks: WeakSet[asyncio.Task[Any]] = WeakSet()
        self._queue: deque[asyncio.Future[None]] = deque()
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_most_connections()),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": "byref"},
            read_bufsize=2**18,
        )
        # asyncio reads into a new buffer of 256 KB each time. glibc maps fresh memory for each, at three
        # system calls a read, until it has once seen a larger block freed.
        bytearray(2**19)
        self.watchdog = Watchdog(loop)
        self.lifetime = self._close_with_loop()

    async def _close_with_loop(self) -> AsyncGenerator[None, None]:
        """A loop closes its started async generators before it ends, and has no other hook for its end."""
        try:
            yield
        finally:
            if _pools.pop(self._loop, None):  # A forked child has forgotten its parent's pools.
                await self.session.close()

    async def wait_to_start(self) -> None:
        if (task := asyncio.current_task()) is None or task in self._known_tasks:
            return
        self._known_tasks.add(task)
        if self._starts_left:
            self._starts_left -= 1
            return
        if not self._queue:
            self._loop.call_soon(self._start_next_pass)
        self._queue.append(may_start := self._loop.create_future())
        await may_start

    def _start_next_pass(self) -> None:
        self._starts_left = NEW_TASKS_PER_PASS
        while self._queue and self._starts_left:
            if not (may_start := self._queue.popleft()).cancelled():
                may_start.set_result(None)
                self._starts_left -= 1
        if self._queue:
            self._loop.call_soon(self._start_next_pass)


_pools: dict[asyncio.AbstractEventLoop, ConnectionPool] = {}


async def connections() -> ConnectionPool:
    """The running loop's pool, as soon as the current task may use it."""
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        _drop_pools_of_closed_loops()
        pool = _pools[loop] = ConnectionPool(loop)
        await anext(pool.lifetime)
    await pool.wait_to_start()
    return pool


def _most_connections() -> int:
    """Past half of the process's file limit, a request waits for a connection rather than fail."""
    if sys.platform == "win32":
        return 0
    import resource

    return max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 0)


def _drop_pools_of_closed_loops() -> None:
    """`loop.close()` alone closes no async generators. With the loop gone, they have nothing to await."""
    for loop, pool in list(_pools.items()):
        if loop.is_closed():
            with contextlib.suppress(StopIteration, RuntimeError):
                pool.lifetime.aclose().send(None)


@atexit.register
def _close_pools() -> None:
    _drop_pools_of_closed_loops()
    for loop, pool in list(_pools.items()):
        if not loop.is_running() and not loop.is_closed():
            loop.run_until_complete(pool.lifetime.aclose())


def _abandon_pools() -> None:
    """Never free a forked child's copies, since that would unregister sockets that the parent still uses."""
    if _pools:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_pools)))
        _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_pools)


def _first_variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def proxy_for(url: URL) -> URL | None:
    """The proxy from HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, unless NO_PROXY exempts the host."""
    proxy = _first_variable(f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    if not proxy or proxy_bypass_environment(
        f"{url.host}:{url.port}", {"no": _first_variable("no_proxy", "NO_PROXY")}
    ):
        return None
    try:
        address = URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:
        address = URL()
    if address.scheme not in ("http", "https"):
        raise UsageError(
            "The proxy in the environment must look like http://host:3128. SOCKS is not supported."
        )
    return address


def trust_for(url: URL) -> ssl.SSLContext | bool:
    """The certificates that the environment names, or else the system's. True stands for OpenSSL's own."""
    if url.scheme != "https":
        return True
    if bundle := _first_variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        return _load_bundle(bundle)
    return _system_trust() if HAS_OWN_TRUST_STORE and not os.environ.get("SSL_CERT_DIR") else True


@cache
def _system_trust() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@lru_cache(maxsize=4)
def _load_bundle(path: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise UsageError(
            f"The environment names the CA bundle {path}, which cannot be read: {error}"
        ) from None


class JsonBody(aiohttp.BytesPayload):
    """JSON bytes, without aiohttp's warning for a body past a megabyte."""

    def __init__(self, data: bytes) -> None:
        super().__init__(b"", content_type="application/json")
        self._value, self._size = data, len(data)
