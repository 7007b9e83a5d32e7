"""The back end for models behind HTTP: keys, one attempt, and retries."""

import asyncio
import contextlib
import inspect
import logging
import os
import random
import re
import time
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from importlib import import_module
from typing import Any

import aiohttp
from yarl import URL

from byref import bridge
from byref.errors import AuthError, ModelError, ProviderError, ReplyError, RequestError, UsageError
from byref.messages import Chunk, Reply
from byref.models import http
from byref.models.clouds.connecting import connect
from byref.models.clouds.login import Authorization, Login
from byref.models.providers import SECRET_NAME, Bedrock, Provider, Vertex, locate
from byref.models.request import Listener, Request
from byref.models.watchdog import AttemptTimedOut, WatchedAttempt
from byref.models.wire.reader import ReplyReader
from byref.models.wire.writer import PreparedRequest, RequestWriter
from byref.protocols.names import ProtocolName

FIRST_RETRY_WAIT = 0.5
LONGEST_RETRY_WAIT = 120
MAX_CONTINUATIONS = 10
MAX_ERROR_SIZE = 1_000_000
ERROR_BODY_WAIT = 2
LARGE_BODY = 500_000  # hashing more than this for a signature would hold up the event loop

_MODULES = {
    "openai-chat": "chat",
    "openai-responses": "responses",
    "anthropic": "anthropic",
    "gemini": "gemini",
}
_NOT_IN_HEADERS = re.compile(r"[^\t -~]")

_log = logging.getLogger("byref")


@lru_cache(maxsize=256)
def writer_for(provider: Provider, model: str) -> RequestWriter:
    """The protocol's writer for this model. Only that protocol's module is imported."""
    module = import_module(f"byref.models.wire.{provider.own_api or _MODULES[provider.protocol]}")
    return module.WRITER(provider, model)  # type: ignore[no-any-return]


async def open_back_end(
    name: str,
    *,
    base_url: str | None,
    protocol: ProtocolName | None,
    provider: str | Provider | None,
    **options: Any,
) -> "HttpBackEnd":
    """The back end for a model. `Model` explains the options."""
    row, model = locate(name, base_url, protocol, provider)
    if not isinstance(row, Bedrock | Vertex):
        return HttpBackEnd(writer_for(row, model), None, **options)
    has_key = bool(options["api_key"]) or "authorization" in map(str.lower, options["headers"])
    writer, login = await connect(row, model, options["headers"], has_key, options["timeout"])
    # Like a key from the environment, the cloud's credentials were not given for just any `base_url`.
    return HttpBackEnd(writer, login if row.key_required and not has_key else None, **options)


class HttpBackEnd:
    """Sends the requests of one model to its URL. A cloud's `login` serves where there is no key."""

    def __init__(
        self,
        writer: RequestWriter,
        login: Login | None,
        *,
        api_key: str | Callable[[], Any] | None,
        headers: Mapping[str, str],
        timeout: float,
        max_retries: int,
    ) -> None:
        self._writer, self._provider, self._login = writer, writer.provider, login
        base = _parse_url(self._provider.base_url or "")
        self._urls = [_endpoint(base, self._writer, stream) for stream in (False, True)]
        if base.user and (
            api_key or self._provider.key_required or "authorization" in map(str.lower, headers)
        ):
            raise UsageError("Give either a password in base_url or a key, not both.")
        self._api_key = api_key
        self._headers = {name.lower(): value for name, value in headers.items()}
        for header, value in self._headers.items():
            if not isinstance(value, str) or _NOT_IN_HEADERS.search(header + value):
                raise UsageError(f"The header {header!r} must be one line of ASCII text.")
        self._timeout = timeout
        self._max_retries = max_retries
        self._options: dict[str, Any] = {
            "allow_redirects": False,  # a redirect would carry the key to a host that it was not given for
            "proxy": http.proxy_for(base),
            "ssl": http.trust_for(base),
            "timeout": aiohttp.ClientTimeout(total=None, sock_connect=20),
        }

    async def respond(self, request: Request, listener: Listener | None) -> Reply:
        if request.memo is None:
            request = request.replace(memo={})
        reply, reader = await self._ask(request, listener, None)
        while reader.continuation is not None and reply.usage.requests <= MAX_CONTINUATIONS:
            _log.debug("%s paused its reply, and is asked to go on", self._writer.model)
            reply, reader = await self._ask(request, listener and _ContinuationListener(listener), reader)
        return reply

    async def _ask(
        self, request: Request, listener: Listener | None, paused: ReplyReader | None
    ) -> tuple[Reply, ReplyReader]:
        """One request with its retries. With `paused`, it continues the reply that this reader holds."""
        stream = listener is not None or self._writer.must_stream(request)
        url = self._urls[stream]
        prepared = self._writer.prepare(request, stream, paused)
        retries = 0
        # Credentials that were found for an earlier request may have been replaced since.
        may_log_in_again = bool(self._login and self._login.at_hand())
        while True:
            proof = await self._key()
            login = None if proof.headers else self._login
            reader = self._writer.reader(prepared, paused)
            try:
                if login:
                    proof = await self._sign(login, url, prepared.body)
                headers = {**prepared.headers, **proof.headers, **self._headers}
                return await self._attempt(url, headers, prepared, reader, listener), reader
            except ModelError as error:
                refused = self._writer.recover(request, error)
                self._explain(error, url, proof.secrets, login)
                _log.debug("%s: %s", type(error).__name__, str(error))
                if login and isinstance(error, AuthError):
                    login.forget()
                    if may_log_in_again and (listener is None or listener.restart()):
                        may_log_in_again = False
                        continue
                if refused and (listener is None or listener.restart()):
                    _log.debug("Trying %s again, with the request in another form", self._writer.model)
                    prepared = self._writer.prepare(request, stream, paused)
                    continue
                wait = error.retry_after
                if wait is None:
                    wait = min(FIRST_RETRY_WAIT * 2**retries, 8) * random.uniform(0.75, 1)
                if not error.retryable or retries >= self._max_retries or wait > LONGEST_RETRY_WAIT:
                    raise
                if listener is not None and not listener.restart():
                    raise
            retries += 1
            _log.debug(
                "Retry %d of %d for %s in %.1f s", retries, self._max_retries, self._writer.model, wait
            )
            await asyncio.sleep(wait)

    async def _key(self) -> Authorization:
        """The key, read anew for each attempt since keys rotate, and the header that carries it."""
        key: Any = self._api_key
        provider, source = self._provider, "api_key"
        if callable(key):
            key = await bridge.in_worker(key)  # token providers block
            key = await key if inspect.isawaitable(key) else key
            if not isinstance(key, str):
                raise UsageError(f"The api_key function must return a string, not a {type(key).__name__}.")
        elif key is None:
            for source in provider.key_variables:
                if key := os.environ.get(source):
                    break
        if not (key := (key or "").strip()):
            is_needed = provider.key_required and provider.key_variables and not self._login
            if is_needed and not self._has_own_credentials():
                variables = " or ".join(provider.key_variables)
                raise AuthError(f"There is no key for {provider.name}. Set {variables}, or pass api_key.")
            return Authorization({}, [])
        if not (key.isascii() and key.isprintable()):
            raise AuthError(
                f"{source} holds a line break or another character that no key has. Copy it again."
            )
        usual = "authorization" if source == "ANTHROPIC_AUTH_TOKEN" else self._writer.key_header
        header = (provider.key_header or usual).lower()
        return Authorization({header: f"Bearer {key}" if header == "authorization" else key}, [key])

    async def _sign(self, login: Login, url: URL, body: bytes) -> Authorization:
        credentials = await login.credentials(self._timeout)
        return await bridge.in_worker_if(len(body) > LARGE_BODY, lambda: credentials.authorize(url, body))

    def _has_own_credentials(self) -> bool:
        return any(map(SECRET_NAME.search, self._headers))

    async def _attempt(
        self,
        url: URL,
        headers: dict[str, str],
        prepared: PreparedRequest,
        reader: ReplyReader,
        listener: Listener | None,
    ) -> Reply:
        pool = await http.connections()
        body = http.JsonBody(prepared.body)
        if is_logged := _log.isEnabledFor(logging.DEBUG):
            _log.debug("POST %s for %s, %d bytes", _without_credentials(url), self._writer.model, body.size)
        try:
            with WatchedAttempt(pool.watchdog, self._timeout) as attempt:
                async with pool.session.post(url, data=body, headers=headers, **self._options) as response:
                    if is_logged:
                        self._log_response(response, time.monotonic() - attempt.last_data_at)
                    if response.status >= 300:
                        await _read_refusal(response, reader)
                    else:
                        await _read_reply(response.content, reader, listener, attempt)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if not reader.ending:  # after the ending, only the stream's closing events are lost
                raise self._network_error(error) from None  # aiohttp's errors hold the request's headers
        reply = reader.finish()
        if prepared.asked_to_call and not reply.tool_calls and reply.finish_reason == "stop":
            raise ReplyError("the model was told to call a tool, and did not", retryable=True)
        return reply

    def _log_response(self, response: aiohttp.ClientResponse, seconds: float) -> None:
        names = ("request-id", "x-request-id", "x-amzn-requestid")
        id = next(filter(None, map(response.headers.get, names)), None)
        named = f", request id {id}" if id else ""
        _log.debug("HTTP %d for %s after %.2f s%s", response.status, self._writer.model, seconds, named)

    def _network_error(self, error: Exception) -> ModelError:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return RequestError(
                f"its certificate is not trusted ({error.certificate_error}). "
                "For a private CA, set SSL_CERT_FILE to its bundle."
            )
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            cause = getattr(error, "strerror", None) or "timed out"
            return ProviderError(f"cannot connect ({cause}). Is the server running?", code="connection")
        if isinstance(error, AttemptTimedOut):
            return ProviderError(f"timed out: {error}", code="timeout", retryable=error.silent)
        cause = getattr(error, "message", error)
        return ProviderError(
            f"the connection broke before the reply was complete ({cause})", code="connection"
        )

    def _explain(self, error: ModelError, url: URL, keys: list[str], login: Login | None) -> None:
        """Say where the error comes from, and take out whatever secret the server echoed."""
        place = _without_credentials(url)
        proxy = self._options["proxy"]
        if proxy:
            place += f" (through the proxy {proxy.host}:{proxy.port})"
        secrets = [*keys, url.password, proxy and proxy.password]
        pairs = [*self._headers.items(), *url.query.items()]
        secrets += [value.rpartition(" ")[2] for name, value in pairs if SECRET_NAME.search(name)]
        text = str(error)
        for secret in secrets:
            if secret and len(secret) > 3:
                text = text.replace(secret, "***")
        if len(text) > 2000:
            text = text[:2000] + "..."
        if isinstance(error, AuthError) and login:
            text += f" ({login.advice})"
        elif isinstance(error, AuthError):
            source = self._provider.key_variables if self._api_key is None else ()
            text += f" (check {' or '.join(source) or 'api_key'})"
        elif error.status in (404, 405) and "model" not in text.lower().replace("model's reply", ""):
            text += (
                f" (check the base URL, which often ends in /v1, and that the server speaks "
                f"{self._provider.protocol}; protocol= picks another)"
            )
        error.args = (f"{self._writer.model} at {place}: {text}",)


class _ContinuationListener:
    """Passes on the text that continues a paused reply. The calls follow once the reply is whole."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._has_passed_on = False

    def add(self, chunks: list[Chunk]) -> None:
        chunks = [chunk for chunk in chunks if not chunk.tool_calls]
        self._has_passed_on |= bool(chunks)
        self._listener.add(chunks)

    def restart(self) -> bool:
        return not self._has_passed_on


def _without_credentials(url: URL) -> str:
    return str(url.with_user(None).with_query(None))


def _parse_url(text: str) -> URL:
    with contextlib.suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    raise UsageError("The base URL must look like http://localhost:8000/v1.")


@lru_cache(maxsize=256)
def _endpoint(base: URL, writer: RequestWriter, stream: bool) -> URL:
    path, _, query = writer.path(base.raw_path.rstrip("/"), stream).partition("?")
    return base.with_path(path, encoded=True, keep_query=True).update_query(query or {})


async def _read_reply(
    content: aiohttp.StreamReader, reader: ReplyReader, listener: Listener | None, attempt: WatchedAttempt
) -> None:
    while data := await content.readany():
        attempt.last_data_at = time.monotonic()
        chunks = reader.feed(data)
        if listener is not None and (chunks or reader.size):
            listener.add(chunks)
        if content.at_eof():
            return
        if reader.closed:  # a connection is reused only if read to its end, but some servers never end it
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await content.readany()
            return


async def _read_refusal(response: aiohttp.ClientResponse, reader: ReplyReader) -> None:
    if response.status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        raise RequestError(
            f"HTTP {response.status}: it redirects to {target!r}. Correct base_url.",
            status=response.status,
        )
    body = bytearray()
    with contextlib.suppress(aiohttp.ClientError, TimeoutError):  # the status says enough
        async with asyncio.timeout(ERROR_BODY_WAIT):
            while len(body) < MAX_ERROR_SIZE and (data := await response.content.readany()):
                body += data
    try:
        reader.refused(response.status, bytes(body))
    except ModelError as error:
        if (wait := _retry_after(response.headers)) is not None:
            error.retry_after = wait
        if (verdict := response.headers.get("x-should-retry")) in ("true", "false"):
            has_no_quota = error.status == 429 and isinstance(error, RequestError)
            error.retryable = verdict == "true" and not has_no_quota
        raise


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
