"""Takes records over HTTP, and answers only when they are committed.

One thread decodes and another writes, so that the two overlap. Requests that arrive during a write share the
next one.
"""

import asyncio
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from byref.errors import UsageError
from byref.observatory import bodies, otlp
from byref.observatory.otlp_json import read_json
from byref.observatory.otlp_protobuf import read_protobuf
from byref.observatory.otlp_spans import Span, error_reply
from byref.record import wire
from byref.record.masking import mask_record
from byref.record.store.entries import StoreEntry, prepare
from byref.record.store.store import Store
from byref.values.credentials import Masker
from byref.values.jsonform import encodable

PATHS = ("/", "/v1/custom", "/v1/feedback", "/v1/traces", "/v1/otel-steps")
PROTOBUF = "application/x-protobuf"
MAX_HELD_BYTES = 128 << 20  # of all requests under way, each as sent or as decoded, whichever is more
MAX_REQUESTS = 500
SILENCE_SECONDS = 30  # how long a client may pause while it sends a body
_MAX_LISTED_ERRORS = 20
_TRANSACTION = 2000  # records


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_protobuf(request: web.Request) -> bool:
    return request.content_type in (PROTOBUF, "application/protobuf")


def error_response(request: web.Request, status: int, message: str) -> web.Response:
    """An error as its sender can read it. OTLP wants the text in `message`, and its own encoding."""
    message = encodable(message)
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    if is_protobuf(request):
        body = error_reply(message)
        return web.Response(status=status, body=body, content_type=PROTOBUF, headers=headers)
    return web.json_response({"byref": wire.VERSION, "message": message}, status=status, headers=headers)


class _DecodedRequest(NamedTuple):
    entries: list[StoreEntry]
    status: int
    reply: bytes


def _decode(body: bytes, encoding: str, protobuf: bool) -> _DecodedRequest:
    body = bodies.decompress(body, encoding)
    if protobuf:
        return _decode_spans(read_protobuf(body), protobuf)
    document = bodies.parse_json(body)
    if isinstance(document, dict) and (not document or "resourceSpans" in document):
        return _decode_spans(read_json(document), protobuf)
    try:
        return _decode_records(wire.records_in(document))
    except RecursionError as error:  # feedback is encoded to give it an id
        raise UsageError(f"Bad feedback: {error}") from None


def _decode_spans(spans: Iterable[Span], protobuf: bool) -> _DecodedRequest:
    translation = otlp.translate(spans)
    entries, errors = _admit(translation.records, checked=True)
    if errors:
        message = translation.message or errors[0]["message"]
        translation = translation._replace(rejected=translation.rejected + len(errors), message=message)
    return _DecodedRequest(entries, 200, otlp.reply(translation, protobuf))


def _decode_records(records: list[Any]) -> _DecodedRequest:
    bodies.check_counts(records=len(records))
    entries, errors = _admit(records, checked=False)
    reply: dict[str, Any] = {"byref": wire.VERSION, "accepted": len(entries)}
    if errors:
        reply |= {
            "rejected": len(errors),
            "message": errors[0]["message"],
            "errors": errors[:_MAX_LISTED_ERRORS],
        }
    return _DecodedRequest(entries, 400 if errors else 200, msgspec.json.encode(reply))


def _admit(records: list[Any], checked: bool) -> tuple[list[StoreEntry], list[dict[str, Any]]]:
    """The good records, masked, and what is wrong with each of the others."""
    entries = []
    errors: list[dict[str, Any]] = []
    maskers: defaultdict[str, Masker] = defaultdict(Masker)  # by run
    passed = []
    for index, record in enumerate(records):
        try:
            masker = maskers[(record if checked else wire.check(record))["run_id"]]
            passed.append((index, mask_record(record, masker), masker, masker.known))
        except (ValueError, RecursionError) as error:
            errors.append(_fault(index, error))
    for index, record, masker, known_then in passed:
        try:
            # A later record of the run may have named a secret that this one repeats.
            entries.append(prepare(record if masker.known is known_then else mask_record(record, masker)))
        except (ValueError, RecursionError) as error:
            errors.append(_fault(index, error))
    return entries, errors


def _fault(index: int, error: Exception) -> dict[str, Any]:
    message = "The record is nested too deeply." if isinstance(error, RecursionError) else str(error)
    return {"index": index, "message": encodable(message)}


class _RequestsUnderWay:
    """The requests under way, and the bytes that they hold."""

    def __init__(self) -> None:
        self._requests = self._bytes = 0

    def check(self) -> None:
        if self._requests > MAX_REQUESTS or self._bytes > MAX_HELD_BYTES:
            raise Refusal(429, "Too many records are waiting to be stored. Send these again shortly.")

    @contextmanager
    def request(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts more bytes as held, until the request ends."""
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            held += size
            self._bytes += size

        self._requests += 1
        try:
            yield hold
        finally:
            self._requests -= 1
            self._bytes -= held


class Ingestion:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._decoder = ThreadPoolExecutor(1, "byref-decoder")
        self._writer = ThreadPoolExecutor(1, "byref-writer")
        self._decoding = asyncio.Lock()
        self._waiting: list[tuple[list[StoreEntry], asyncio.Future[None]]] = []
        self._writing: asyncio.Task[None] | None = None
        self._load = _RequestsUnderWay()

    def routes(self) -> list[web.RouteDef]:
        return [web.post(path, self._receive) for path in PATHS]

    def close(self) -> None:
        self._decoder.shutdown()
        self._writer.shutdown()

    async def _receive(self, request: web.Request) -> web.Response:
        try:
            return await self._take(request)
        except bodies.BodyTooLarge as error:
            raise Refusal(413, str(error)) from None

    async def _take(self, request: web.Request) -> web.Response:
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in bodies.ENCODINGS:
            raise Refusal(415, "The Content-Encoding must be gzip or deflate, or absent.")
        bodies.check_size(request.content_length or 0)
        protobuf = is_protobuf(request)
        with self._load.request() as hold:
            body = await self._read(request, hold)
            async with self._decoding:
                self._load.check()  # what waits for the writer may have grown since
                loop = asyncio.get_running_loop()
                batch = await loop.run_in_executor(self._decoder, _decode, body, encoding, protobuf)
                hold(max(0, sum(len(entry.body) for entry in batch.entries) - len(body)))
            del body
            if batch.entries:
                await self._commit(batch.entries)
        content_type = PROTOBUF if protobuf else "application/json"
        return web.Response(status=batch.status, body=batch.reply, content_type=content_type)

    async def _read(self, request: web.Request, hold: Callable[[int], None]) -> bytes:
        body = io.BytesIO()
        while True:
            self._load.check()
            try:
                async with asyncio.timeout(SILENCE_SECONDS):
                    chunk = await request.content.readany()
            except (OSError, web.RequestPayloadError):  # TimeoutError is an OSError
                raise Refusal(408, "The body did not arrive whole.") from None
            if not chunk:
                return body.getvalue()
            bodies.check_size(body.tell() + len(chunk))
            hold(body.write(chunk))

    async def _commit(self, entries: list[StoreEntry]) -> None:
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append((entries, committed))
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_waiting())
        await asyncio.shield(committed)

    async def _write_waiting(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            group, self._waiting = self._waiting, []
            entries = [entry for batch, _ in group for entry in batch]
            try:
                for start in range(0, len(entries), _TRANSACTION):
                    part = entries[start : start + _TRANSACTION]
                    await loop.run_in_executor(self._writer, self._store.write, part)
            except Exception as error:
                for _, committed in group:
                    committed.set_exception(error)
            else:
                for _, committed in group:
                    committed.set_result(None)
