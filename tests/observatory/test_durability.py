"""What was acknowledged is stored, once, whichever process dies."""

import http.client
import itertools
import os
import subprocess
import sys
import threading
import time

import pytest

from byref.record.store.results import RunFilter
from support.observatory import Observatory, batch, call_record, run_record
from support.postgres import Postgres, shared_postgres

CALLS = 20


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Load:
    """Senders that never pause. Each repeats a batch, at the next server, until it is acknowledged."""

    def __init__(self, *servers):
        self.acknowledged, self.failures = [], 0
        self._servers, self._numbers, self._stop = servers, itertools.count(), threading.Event()
        self._senders = [threading.Thread(target=self._send, daemon=True) for _ in range(4)]

    def _send(self):
        servers = itertools.cycle(self._servers)
        while not self._stop.is_set():
            run_id = f"run{next(self._numbers)}"
            calls = [call_record(run_id, f"c{i}", result="payload " * 100) for i in range(CALLS)]
            body = batch(run_record(run_id), *calls, call_record("shared", run_id))
            while not self._is_acknowledged(next(servers), body):
                self.failures += 1
                time.sleep(0.01)
            self.acknowledged.append(run_id)

    def _is_acknowledged(self, server, body):
        try:
            return server.post("/v1/custom", body).status == 200
        except (OSError, http.client.HTTPException):
            return False

    def wait_for_more(self):
        wanted = len(self.acknowledged) + 25
        wait_until(lambda: len(self.acknowledged) >= wanted)

    def __enter__(self):
        for sender in self._senders:
            sender.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for sender in self._senders:
            sender.join(30)

    def check(self, store):
        count = len(self.acknowledged)
        assert self.failures
        assert all(len(store.run(run_id).tool_calls) == CALLS for run_id in self.acknowledged)
        assert len(store.run("shared").tool_calls) == store.run("shared").summary.tool_calls == count
        assert (store.stats().runs, store.stats().tool_calls) == (count + 1, count * (CALLS + 1))
        assert len(store.runs(RunFilter(search="payload"), limit=1000).runs) == min(count, 1000)


def test_kill_9_of_the_server_under_load(observatory):
    with Load(observatory) as load:
        for _ in range(3):
            load.wait_for_more()
            observatory.kill()
            observatory.start()
        load.wait_for_more()
    load.check(observatory.store)


def test_two_servers_on_one_database_with_one_killed():
    url = shared_postgres().new_database()
    with Observatory(url) as first, Observatory(url) as second:
        with Load(first, second) as load:
            load.wait_for_more()
            first.kill()
            load.wait_for_more()
        load.check(second.store)
        assert second.request("GET", f"/api/stats?token={first.token}").status == 200


@pytest.fixture
def own_postgres():
    postgres = Postgres()
    yield postgres
    postgres.remove()


PROGRAM = """
import byref, sys
with byref.run("program") as run:
    run.prompt("Recorded while the database is down")
print(byref.flush(0.3), flush=True)
sys.stdin.readline()
print(byref.flush(60))
"""


def test_while_the_database_is_down_the_answer_is_503_and_clients_lose_nothing(own_postgres):
    with Observatory(own_postgres.new_database()) as server:
        with Load(server) as load:
            load.wait_for_more()
            own_postgres.stop()
            answer = server.post("/v1/custom", run_record("refused"))
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
            assert [server.get(path).status for path in ("/api/runs", "/", "/healthz")] == [503] * 3
            own_postgres.start()
            load.wait_for_more()
        load.check(server.store)

        own_postgres.stop()
        env = os.environ | {"TCC_BASE_URL": server.url}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", PROGRAM], env=env, **pipes) as program:
            assert program.stdout.readline() == "False\n"
            own_postgres.start()
            assert program.communicate("\n")[0] == "True\n"
        assert server.get("/api/runs/program").json()["summary"]["status"] == "ok"
        assert server.request("GET", "/healthz", headers={"Host": "balancer"}).status == 200
        assert server.log.count("Cannot use the store") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="sets the limits of another process")
def test_a_disk_that_takes_no_more_gives_503_until_it_does():
    import resource

    record = call_record(result="large " * 500_000)
    with Observatory() as server:
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1 << 20, unlimited[1]))
        assert server.post("/v1/custom", record).status == 503
        assert server.get("/api/stats").json()["tool_calls"] == 0
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        assert server.post("/v1/custom", record).status == 200
        assert server.store.run("run").tool_calls == [record]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_sigterm_ends_it_cleanly(observatory):
    observatory.post("/v1/custom", run_record())
    observatory.process.terminate()
    assert (observatory.process.wait(30), observatory.log) == (0, "")
