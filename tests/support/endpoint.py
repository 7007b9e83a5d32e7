"""What the tests of recording share: a plain contextcompany endpoint, the local store, and other programs."""

import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from byref.record.store.store import Store


class Endpoint:
    """Keeps every request. `answer(body)` gives a status, or a status and headers."""

    def __init__(self, answer=lambda body: 200, port=0):
        self.answer = answer
        self.requests = []  # (path, headers, body, status)
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answer = endpoint.answer(body)
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                endpoint.requests.append((self.path, self.headers, body, status))
                self.send_response(status)
                for name, value in {"Content-Length": "2", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"{}")

            def log_message(self, *args):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
        self._server.handle_error = lambda *_: None  # tests kill its clients
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def records(self):
        """All that it accepted, repeats included."""
        bodies = [body for _, _, body, status in self.requests if status == 200]
        return [record for body in bodies for record in body.get("items", [body])]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def stored(run_id, folder=None):
    """A run as the store has it: `record`, `steps`, `tool_calls`, `feedback` and `summary`."""
    with Store(folder) as store:
        return store.run(run_id)


def stored_runs(folder=None):
    """Every run, oldest first."""
    with Store(folder) as store:
        return [store.run(run.run_id) for run in reversed(store.runs(limit=1000).runs)]


def start_program(source, *arguments, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_program(source, *arguments, **environment):
    """The program's output and its error output. It has to succeed."""
    program = start_program(source, *arguments, **environment)
    out, err = program.communicate()
    assert program.returncode == 0, err
    return out, err


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result
