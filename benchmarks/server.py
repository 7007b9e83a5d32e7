"""The scripted model, in a process of its own. It prints its port, and ends when its stdin closes.

It speaks just enough HTTP, on a bare socket, that thousands of chats measure the client and not the server.
`GET /stats` gives the requests and bytes since it was last asked.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from functools import lru_cache

from benchmarks import protocols
from benchmarks.script import Script, WrongWork
from benchmarks.worker import allow_many_sockets

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
STREAMED = re.compile(rb'"stream": ?true')
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
stats = Counter()


def whole(body, status="200 OK"):
    data = json.dumps(body).encode()
    return (
        f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n".encode()
        + data
    )


def framed(event):
    """One HTTP chunk an event, as providers send them."""
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    text = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
    data = f"{name}data: {text}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


@lru_cache(maxsize=512)
def packets(protocol, turn, streamed, paced):
    """The response, as (deltas sent by then, bytes)."""
    body, events = protocol(turn)
    if not streamed:
        return [(0, whole(body))]
    groups = [[STREAM_HEAD]]
    for is_delta, event in events:
        if is_delta and paced:
            groups.append([])
        groups[-1].append(framed(event))
    groups[-1].append(b"0\r\n\r\n")
    return list(enumerate(map(b"".join, groups)))


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.buffer = bytearray()

    def data_received(self, data):
        self.buffer += data
        start = self.buffer.find(b"\r\n\r\n") + 4
        if start < 4:
            return
        length = LENGTH.search(self.buffer, 0, start)
        if len(self.buffer) >= start + (int(length[1]) if length else 0):
            request, self.buffer = bytes(self.buffer), bytearray()
            self.answer(request.split(b" ", 2)[1].decode(), request[start:])

    def answer(self, path, body):
        if path == "/stats":
            self.transport.write(whole(stats))
            stats.clear()
            return
        try:
            script = Script.found_in(body)
            turn = script.reply(body)
        except WrongWork as error:
            self.transport.write(whole({"error": {"message": f"wrong work: {error}"}}, "400 Bad Request"))
            return
        stats.update(
            requests=1, read=len(body), written=sum(sum(map(len, deltas)) for _, deltas in turn.calls)
        )
        stats["largest"] = max(stats["largest"], len(body))
        streamed = "streamGenerateContent" in path or bool(STREAMED.search(body))
        start = time.monotonic() + script.latency
        self.send(packets(protocols.for_path(path), turn, streamed, bool(script.pace)), 0, start, script.pace)

    def send(self, parts, position, start, pace):
        for deltas, data in parts[position:]:
            if (delay := start + deltas * pace - time.monotonic()) > 0:
                asyncio.get_running_loop().call_later(delay, self.send, parts, deltas, start, pace)
                return
            self.transport.write(data)


async def main():
    allow_many_sockets()
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=8192)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
