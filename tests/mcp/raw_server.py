"""An MCP server without the SDK, which can send what the SDK would not.

Arguments: none for stdio, or "json", "gzip" or "events" and a port. ANSWERS holds results by method.
Its tool `say` answers with `line`, where ID stands for the request's id and FILL for `megabytes` of x.
"""

import gzip
import json
import os
import sys
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWERS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "raw", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "say", "inputSchema": {"type": "object"}}]},
} | json.loads(os.environ.get("ANSWERS", "{}"))


def answer(request):
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] in ANSWERS:
        yield json.dumps(reply | {"result": ANSWERS[request["method"]]}).encode()
    elif request["method"] != "tools/call":
        yield json.dumps(reply | {"error": {"code": -32601, "message": "Unknown method"}}).encode()
    elif "line" not in (arguments := request["params"]["arguments"]):
        yield json.dumps(reply | {"result": {"content": request["params"]["name"]}}).encode()
    else:
        start, _, end = arguments["line"].replace("ID", str(request["id"])).partition("FILL")
        yield start.encode("latin-1")
        for _ in range(arguments.get("megabytes", 0)):
            yield b"x" * 1_000_000
        yield end.encode("latin-1")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, kind = json.loads(self.rfile.read(int(self.headers["content-length"]))), sys.argv[1]
        self.send_response(200 if "id" in request else 202)
        self.send_header("content-type", "text/event-stream" if kind == "events" else "application/json")
        self.send_header("content-encoding", "gzip" if kind == "gzip" else "identity")
        self.end_headers()
        if "id" in request:
            with gzip.open(self.wfile, "wb", 1) if kind == "gzip" else nullcontext(self.wfile) as body:
                body.write(b"data: " if kind == "events" else b"")
                body.writelines(answer(request))
                body.write(b"\r\n\r\n")

    def log_message(self, *arguments):
        pass


if sys.argv[1:]:
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        sys.stdout.buffer.writelines(answer(request))
        print(flush=True)
