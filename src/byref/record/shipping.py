"""Sends records to an endpoint that takes the contextcompany format.

It uses the models' HTTP client, but on the outbox's thread and in an event loop of its own, since it has to
work while the interpreter shuts down. Only a program that ships imports this module.
"""

import asyncio
import errno
import io
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from yarl import URL

from byref.models import http
from byref.record import wire
from byref.record.masking import encode
from byref.record.values import shorten
from byref.values.credentials import mask_text

TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=30, sock_read=30)
MAX_ANSWER_BYTES = 1 << 20
MAX_RETRY_AFTER = 60.0
SHORTENED_LENGTH = 10_000
LARGE_BODY = 1_000_000
HANGUPS_THAT_MEAN_TOO_LARGE = 4
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

log = logging.getLogger("byref.record")


class EndpointUnavailable(Exception):
    """The endpoint did not take the records, but may later."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class _RecordHead(msgspec.Struct, gc=False):
    type: str
    run_id: str
    running: bool = False
    corrected: bool = False


_read_head = msgspec.json.Decoder(_RecordHead).decode


class _EndpointAnswer(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class _LoopWithoutThreads(asyncio.SelectorEventLoop):
    """Looks host names up on its own thread: at exit, Python has already shut its thread pools down."""

    def run_in_executor(self, executor: Any, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        future = self.create_future()
        future.set_result(func(*args))
        return future


class Endpoint:
    """One URL with its key, and what its answers have shown about it. Only the outbox's thread uses it."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url
        self._headers = {"Content-Type": "application/json", "User-Agent": "byref"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        parts = urlsplit(url)
        self.name = f"{parts.scheme}://{parts.netloc}"  # a path or query may hold a secret
        self._is_ours: bool | None = None  # known after its first answer
        self._max_count = 1 << 30  # lowered by an endpoint that finds a batch too large
        self._send_singly = 0  # how many more, to find the record for which a batch was refused
        self._hangups = 0
        self._has_warned = False

    def is_ours(self) -> bool:
        """Whether it is `byref serve`. If it has not answered yet, an empty batch asks."""
        if self._is_ours is None:
            self._post(b'{"type":"batch","items":[]}')
            self._is_ours = bool(self._is_ours)
        return self._is_ours

    def send(self, entries: Sequence[bytes]) -> int:
        """Make at most one request, and return how many of the first entries are done with."""
        heads = self._next_batch(entries[: 1 if self._send_singly else self._max_count])
        if self._is_ours is None and any(head.running or head.corrected for head in heads):
            self.is_ours()
            return 0
        body = self._body(heads, entries)
        status, answer = self._post(body) if body else (200, b"")
        if status == 413 and len(heads) > 1:
            self._max_count = len(heads) // 2
            return 0
        if status == 413:
            status, answer = self._post(encode(shorten(msgspec.json.decode(body), SHORTENED_LENGTH)))
        if status >= 400 and not self._is_ours and len(heads) > 1:
            self._send_singly = len(heads)
            return 0
        if status >= 400 and not self._has_warned:
            self._has_warned = True
            said = mask_text(answer.decode(errors="replace"))[:300]
            log.warning("byref: %s refused a record, which is dropped: %d %r", self.name, status, said)
        self._send_singly = max(self._send_singly - 1, 0)
        return len(heads)

    def _next_batch(self, entries: Sequence[bytes]) -> list[_RecordHead]:
        """Our server takes any mix. A plain one takes feedback alone, and one run in a batch."""
        heads = [_read_head(entries[0])]
        for head in map(_read_head, entries[1:]):
            same_run = head.run_id == heads[0].run_id and "feedback" not in (head.type, heads[0].type)
            if not (self._is_ours or same_run):
                break
            heads.append(head)
        return heads

    def _body(self, heads: list[_RecordHead], entries: Sequence[bytes]) -> bytes:
        # A plain endpoint does not replace records, so it would count a running or corrected one twice.
        pairs = [
            (head, entry)
            for head, entry in zip(heads, entries, strict=False)
            if self._is_ours or not (head.running or head.corrected)
        ]
        if len(pairs) == 1 and pairs[0][0].type == "feedback":
            feedback = msgspec.json.decode(pairs[0][1])
            del feedback["type"]
            return encode({"runId": feedback.pop("run_id"), **feedback})
        pairs.sort(key=lambda pair: pair[0].type != "run")
        items = [entry for head, entry in pairs if not head.running]
        started = [entry for head, entry in pairs if head.running]
        if not started and len(items) <= 1:
            return b"".join(items)
        more = b',"started":[%b]' % b",".join(started) if started else b""
        return b'{"type":"batch","items":[%b]%b}' % (b",".join(items), more)

    def _post(self, body: bytes) -> tuple[int, bytes]:
        """The status and text of a final answer: success, or a refusal of this very body."""
        try:
            with asyncio.Runner(loop_factory=_LoopWithoutThreads) as runner:
                status, answer, delay = runner.run(self._request(body))
        except (OSError, ValueError, aiohttp.ClientError) as error:
            # A proxy may refuse a large body by hanging up, before we get to read its 413.
            self._hangups = self._hangups + 1 if _is_hangup(error) and len(body) > LARGE_BODY else 0
            if self._hangups >= HANGUPS_THAT_MEAN_TOO_LARGE:
                return 413, b""
            reason = str(error).replace(self._url, self.name) or type(error).__name__
            raise EndpointUnavailable(mask_text(reason)) from None
        self._hangups = 0
        if status >= 300 and status not in (400, 413, 422):
            hint = "; check TCC_API_KEY" if status in (401, 403) else ""
            raise EndpointUnavailable(
                f"HTTP {status}{hint}", min(float(delay), MAX_RETRY_AFTER) if delay.isdecimal() else 0
            )
        if status != 413:
            self._is_ours = False
            with suppress(msgspec.DecodeError, AttributeError):
                self._is_ours = msgspec.json.decode(answer).get("byref") == wire.VERSION
        return status, answer

    async def _request(self, body: bytes) -> _EndpointAnswer:
        url = URL(self._url, encoded=True)
        try:
            async with (await http.connections()).session.post(
                url,
                data=io.BytesIO(body),
                headers=self._headers,
                allow_redirects=False,  # the key and the records go to the URL that was named, and no other
                proxy=None if url.host in _LOOPBACK else http.proxy_for(url),
                ssl=http.trust_for(url),
                timeout=TIMEOUT,
            ) as response:
                answer = b""
                while chunk := await response.content.read(MAX_ANSWER_BYTES - len(answer)):
                    answer += chunk
                return _EndpointAnswer(response.status, answer, response.headers.get("Retry-After", ""))
        finally:
            # This closes the session. It happens while the loop runs, or the exit handler of `http` could
            # take the loop over from another thread.
            await asyncio.get_running_loop().shutdown_asyncgens()


def _is_hangup(error: Exception) -> bool:
    is_reset = getattr(error, "errno", None) in (errno.EPIPE, errno.ECONNRESET)
    return is_reset or isinstance(error, ConnectionResetError | aiohttp.ServerDisconnectedError)
