"""Stores on both databases, a real `byref serve` on them, and records to fill them with.

A test module takes the fixtures with `from support.observatory import location, observatory, store`.
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple
from urllib.parse import urlencode

import pytest

from byref.record.store.spool import home
from byref.record.store.store import Store
from byref.record.wire import format_time
from support.postgres import shared_postgres

BYREF = [sys.executable, "-c", "from byref.cli import main; main()"]


def _timed(kind, run_id, at, took, fields):
    at = time.time() - took if at is None else at
    times = {"start_time": format_time(at), "end_time": format_time(at + took)}
    return {"type": kind, "run_id": run_id, **times, "status_code": 0} | fields


def run_record(run_id="run", prompt="Hello", *, at=None, took=1.0, **fields):
    return _timed("run", run_id, at, took, {"prompt": {"user_prompt": prompt}} | fields)


def step_record(run_id="run", step_id="step", *, at=None, took=0.5, **fields):
    return _timed("step", run_id, at, took, {"step_id": step_id, "prompt": "", "response": ""} | fields)


def call_record(run_id="run", call_id="call", name="weather", *, at=None, took=0.1, **fields):
    return _timed("tool_call", run_id, at, took, {"tool_call_id": call_id, "tool_name": name} | fields)


def feedback_record(run_id="run", score="thumbs_up", *, at=None, **fields):
    start = format_time(time.time() if at is None else at)
    return {
        "type": "feedback",
        "run_id": run_id,
        "feedback_id": score,
        "start_time": start,
        "score": score,
    } | fields


def batch(*records):
    return {"type": "batch", "items": list(records)}


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Observatory:
    """A `byref serve` process on a folder (by default BYREF_HOME) or a database URL. It keeps its port."""

    def __init__(self, location=None, *flags, port=0, env=None):
        self.location = location or home()
        self.port = port
        self._flags = flags
        self._env = env or {}
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = self._store = None

    def start(self):
        place = "BYREF_DATABASE" if isinstance(self.location, str) else "BYREF_HOME"
        self.process = subprocess.Popen(
            [*BYREF, "serve", "--port", str(self.port), *self._flags],
            env=os.environ | {place: str(self.location)} | self._env,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )
        self.welcome = "".join(self.process.stdout.readline() for _ in range(4))
        if not (link := re.search(r"http://\S+:(\d+)/\?token=(\S+)", self.welcome)):
            self.kill()
            raise RuntimeError(f"byref serve did not start: {self.log}")
        self.port, self.token = int(link[1]), self._env.get("BYREF_READ_TOKEN", link[2])
        self.url = f"http://127.0.0.1:{self.port}"
        self.link = f"{self.url}/?token={self.token}"
        self.key = key[1] if (key := re.search(r"TCC_API_KEY=(\S+)", self.welcome)) else None
        return self

    def kill(self):
        """As `kill -9` does."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    @property
    def store(self):
        """The server's store, opened in this process."""
        self._store = self._store or Store(self.location)
        return self._store

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def post(self, path, body, headers=None):
        """Send bytes as they are and anything else as JSON, with no credentials."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.request("POST", path, data, {"Content-Type": "application/json"} | (headers or {}))

    def get(self, path, **query):
        """Read with the token."""
        target = f"{path}?{urlencode(query)}" if query else path
        return self.request("GET", target, headers={"Authorization": f"Bearer {self.token}"})

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.kill()
        if self._store:
            self._store.close()
        sys.stderr.write(self.log)
        self._log.close()


@pytest.fixture(params=["sqlite", "postgres"])
def location(request):
    """Where an empty store can be made: the folder BYREF_HOME, then a PostgreSQL URL."""
    return home() if request.param == "sqlite" else shared_postgres().new_database()


@pytest.fixture
def store(location):
    with Store(location) as opened:
        yield opened


@pytest.fixture
def observatory(location):
    with Observatory(location) as server:
        yield server
