"""A scripted model server on a real loopback socket. It speaks all four protocols, chosen by the path.

    with ModelServer([call("add", a=1, b=2), "It is 3."]) as server:
        Chat(server.model(), tools=[add])("1 + 2?")
    server.requests[1]["messages"]

A turn is a text, a call, a list of those (one reply), an `Answer`, a `Raw`, or a function that takes the
request's body and returns one of them. A function in place of the list of turns answers every request.
"""

import asyncio
import inspect
import itertools
import json
import socket
import threading
from dataclasses import dataclass, field

from support.aws import bedrock_chunk
from support.replies import RENDERERS, Answer, call, ollama, sse, to_answer

__all__ = ["PROTOCOLS", "Answer", "ModelServer", "Raw", "call", "sse"]

PROTOCOLS = list(RENDERERS)


@dataclass
class Raw:
    """A response as it is. `body` is JSON data, text, bytes, or an iterable of pieces.

    Among the pieces, a number is a pause in seconds and a `threading.Event` is waited for.
    With `cut`, the connection drops before the body's end.
    """

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"
    cut: bool = False


class ModelServer:
    """`requests` holds each request's JSON body; `headers` (lower case), `paths` and `bodies` go with it."""

    def __init__(self, turns=(), ssl=None):
        self.turns = turns if callable(turns) else list(turns)
        self.requests, self.headers, self.paths, self.bodies = [], [], [], []
        self.connections = 0
        self._ids = (f"call_{number}" for number in itertools.count(1))
        self._ssl = ssl
        self._socket = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self.url = f"http{'s' if ssl else ''}://127.0.0.1:{self._socket.getsockname()[1]}/v1"
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def model(self, name="scripted", **options):
        from byref.models.model import Model

        return Model(name, **{"base_url": self.url, "max_retries": 0, **options})

    def close(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._listen())

    async def _listen(self):
        server = await asyncio.start_server(self._serve, sock=self._socket, ssl=self._ssl, backlog=4096)
        await self._closing.wait()
        server.close()

    async def _serve(self, reader, writer):
        self.connections += 1
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            while await self._exchange(reader, writer):
                pass
        except (asyncio.IncompleteReadError, asyncio.CancelledError, OSError):
            pass
        finally:
            writer.close()

    async def _exchange(self, reader, writer):
        start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        self.bodies.append(await reader.readexactly(int(headers["content-length"])))
        body = json.loads(self.bodies[-1])
        path = start.split()[1]
        self.requests.append(body)
        self.headers.append(headers)
        self.paths.append(path)
        response = await self._next_response(path, body)
        await _send(response, writer)
        return not response.cut

    async def _next_response(self, path, body):
        if not self.turns:
            return Raw({"error": {"message": "The script has no more turns."}}, 400)
        turn = self.turns if callable(self.turns) else self.turns.pop(0)
        turn = turn(body) if callable(turn) else turn
        turn = await turn if inspect.isawaitable(turn) else turn
        if isinstance(turn, Raw):
            return turn
        if path.endswith("/api/chat"):
            whole, events = ollama(to_answer(turn, self._ids))
            return Raw([f"{json.dumps(event)}\n" for event in events] if body["stream"] else whole)
        whole, events = RENDERERS[_protocol_of(path)](to_answer(turn, self._ids))
        if path.endswith("/invoke-with-response-stream"):
            return Raw(map(bedrock_chunk, events), content_type="application/vnd.amazon.eventstream")
        if body.get("stream") or "streamGenerateContent" in path:
            named = _protocol_of(path) == "anthropic"  # Its SDK passes over an event that has no name.
            pieces = (f"event: {event['type']}\n{sse(event)}" if named else sse(event) for event in events)
            return Raw(pieces, content_type="text/event-stream")
        return Raw(whole)


def _protocol_of(path):
    marks = {"/responses": "openai-responses", "/messages": "anthropic", "enerateContent": "gemini"}
    marks |= {"/invoke": "anthropic", "awPredict": "anthropic"}
    return next((protocol for mark, protocol in marks.items() if mark in path), "openai-chat")


async def _send(response, writer):
    body = json.dumps(response.body) if isinstance(response.body, dict) else response.body
    headers = {"content-type": response.content_type, "transfer-encoding": "chunked", **response.headers}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    writer.write(f"HTTP/1.1 {response.status} Scripted\r\n{lines}\r\n".encode())
    for piece in [body] if isinstance(body, str | bytes) else body:
        if isinstance(piece, threading.Event):
            while not piece.is_set():
                await asyncio.sleep(0.002)
        elif isinstance(piece, int | float):
            await asyncio.sleep(piece)
        elif piece:
            data = piece.encode() if isinstance(piece, str) else piece
            writer.write(b"%x\r\n%b\r\n" % (len(data), data))
            await writer.drain()
            await asyncio.sleep(0)
    if not response.cut:
        writer.write(b"0\r\n\r\n")
    await writer.drain()
