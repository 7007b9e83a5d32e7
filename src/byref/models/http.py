"""Connections: one pool for each event loop, and the proxy and certificates that the environment names."""

import asyncio
import atexit
import contextlib
import os
import ssl
import sys
import time
from collections.abc import AsyncGenerator
from functools import lru_cache
from typing import Self
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import aiohttp
from yarl import URL

from byref.errors import UsageError

ATTEMPT_TIMEOUTS = 10  # how many times `timeout` one attempt may take, however busy the server keeps us

_Keeper = AsyncGenerator[aiohttp.ClientSession, None]
_pools: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, _Keeper]] = {}


async def session() -> aiohttp.ClientSession:
    """The running loop's session."""
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        _drop_pools_of_closed_loops()
        keeper = _keep_session(loop)
        pool = _pools[loop] = await anext(keeper), keeper
    return pool[0]


async def _keep_session(loop: asyncio.AbstractEventLoop) -> _Keeper:
    """A loop closes its async generators before it ends, and offers no other such hook."""
    connector = aiohttp.TCPConnector(limit=_most_connections())
    client = aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=2**18
    )
    try:
        yield client
    finally:
        if _pools.pop(loop, None):  # not so in a forked child
            await client.close()


def _most_connections() -> int:
    """Past half of the process's file limit, a request waits for a connection rather than fail."""
    if sys.platform == "win32":
        return 0
    import resource

    return max(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, 0)


def _drop_pools_of_closed_loops() -> None:
    for loop, (_, keeper) in list(_pools.items()):
        if loop.is_closed():  # by hand, without the hook; closing then has nothing to wait for
            with contextlib.suppress(StopIteration, RuntimeError):
                keeper.aclose().send(None)


@atexit.register
def _close_pools() -> None:
    _drop_pools_of_closed_loops()
    for loop, (_, keeper) in list(_pools.items()):
        if not loop.is_running() and not loop.is_closed():
            loop.run_until_complete(keeper.aclose())


def _abandon_pools() -> None:
    """Leak a forked child's copies for good: finalising them would unhook the parent's sockets."""
    if _pools:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(dict(_pools)))
        _pools.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_pools)


def _variable(*names: str) -> str:
    return next(filter(None, map(os.environ.get, names)), "")


def proxy_for(url: URL) -> URL | None:
    """The proxy from HTTPS_PROXY, HTTP_PROXY or ALL_PROXY, unless NO_PROXY exempts the host."""
    proxy = _variable(f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    if not proxy or proxy_bypass_environment(
        f"{url.host}:{url.port}", {"no": _variable("no_proxy", "NO_PROXY")}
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
    """The CA bundle that the environment names, or True for the system's."""
    if url.scheme != "https":
        return True
    bundle = _variable("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    return _load_bundle(bundle) if bundle else True


@lru_cache(maxsize=4)
def _load_bundle(path: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        raise UsageError(
            f"The environment names the CA bundle {path}, which cannot be read: {error}"
        ) from None


class Expired(TimeoutError):
    """A `Watchdog` ran out: after a silence, or else at the limit for a whole attempt."""

    def __init__(self, timeout: float, silent: bool) -> None:
        limit = timeout * ATTEMPT_TIMEOUTS
        whole = f"the reply did not end within {limit:g} s ({ATTEMPT_TIMEOUTS} times timeout)"
        super().__init__(f"nothing came for {timeout:g} s (timeout)" if silent else whole)
        self.silent = silent


class Watchdog:
    """Bounds one attempt with a single timer. aiohttp's own read timeout sets a new one for every packet."""

    __slots__ = ("_cancelling", "_end", "_expired", "_task", "_timeout", "_timer", "last_sign")

    def __init__(self, timeout: float) -> None:
        self.last_sign = time.monotonic()  # of life; whoever reads the response keeps it up to date
        self._timeout = timeout
        self._end = self.last_sign + timeout * ATTEMPT_TIMEOUTS
        self._expired: Expired | None = None

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self._task, self._cancelling = task, task.cancelling()
        self._timer = task.get_loop().call_later(self._timeout, self._check)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._timer.cancel()
        if self._expired and self._task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
            raise self._expired

    def _check(self) -> None:
        silence_ends = self.last_sign + self._timeout
        if (left := min(silence_ends, self._end) - time.monotonic()) > 0:
            self._timer = self._task.get_loop().call_later(left, self._check)
        else:
            self._expired = Expired(self._timeout, silence_ends < self._end)
            self._task.cancel()


class Body(aiohttp.BytesPayload):
    """JSON bytes, without aiohttp's warning for a body past a megabyte."""

    def __init__(self, data: bytes) -> None:
        super().__init__(b"", content_type="application/json")
        self._value, self._size = data, len(data)
