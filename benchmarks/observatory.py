"""The Observatory: against Phoenix, with a million records, and how much one server takes.

    python -m benchmarks.observatory [phoenix] [million] [rates]

The first run installs Phoenix and builds the million-record store, both under .envs/, which takes minutes.
Phoenix always listens for gRPC on every address, so that part runs in a network namespace with only loopback,
and needs Linux.
"""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil

from benchmarks import environments
from benchmarks.traffic import MODELS, TOOLS, Traffic
from byref.record.store.migrations import MIGRATIONS
from byref.record.store.results import RunFilter
from byref.record.store.store import Store

sys.path.append(str(environments.ROOT / "tests"))
from support.observatory import Observatory, batch
from support.postgres import Postgres, free_port

BATCH = 512  # spans, as OpenTelemetry's exporter sends them
PROTOBUF = {"Content-Type": "application/x-protobuf"}
DAY = 86400
SORTS = ["cost", "duration", "tokens"]
ZONES = ["UTC", "America/Los_Angeles", "Europe/Berlin", "Asia/Calcutta"]


def megabytes(process):
    """The most that it has held, where the system tells, and else what it holds now."""
    with suppress(OSError):
        return int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return psutil.Process(process.pid).memory_info().rss / 1e6


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("The server did not get there.")
        time.sleep(0.02)


def accepted(response):
    if response.status != 200:
        raise RuntimeError(f"HTTP {response.status}: {response.body[:300]}")
    return response


class Byref:
    def __init__(self, folder):
        self._server = Observatory(folder).start()
        self.process = self._server.process
        accepted(self._server.get("/"))

    def send(self, body):
        accepted(self._server.post("/v1/traces", body, PROTOBUF))

    def queryable(self):
        stats = self._server.get("/api/stats").json()
        return stats["runs"] + stats["steps"] + stats["tool_calls"]


class Phoenix:
    def __init__(self, folder):
        port = free_port()
        self._url, self._database = f"http://127.0.0.1:{port}", folder / "phoenix.db"
        settings = {
            "HOST": "127.0.0.1",
            "PORT": str(port),
            "GRPC_PORT": str(free_port()),
            "WORKING_DIR": str(folder),
            "TELEMETRY_ENABLED": "false",
            "ALLOW_EXTERNAL_RESOURCES": "false",
        }
        self.process = subprocess.Popen(
            [environments.python("phoenix"), "-m", "phoenix.server.main", "serve"],
            env=environments.variables(folder)
            | {f"PHOENIX_{name}": value for name, value in settings.items()},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder,
        )
        wait_until(self._is_ready)

    def _is_ready(self):
        with suppress(OSError), urllib.request.urlopen(f"{self._url}/healthz"):
            return True
        return False

    def send(self, body):
        urllib.request.urlopen(urllib.request.Request(f"{self._url}/v1/traces", body, PROTOBUF)).close()

    def queryable(self):
        """Asked of its database, which costs Phoenix less than its API would."""
        with closing(sqlite3.connect(f"file:{self._database}?mode=ro", uri=True)) as connection:
            return connection.execute("SELECT coalesce(max(id), 0) FROM spans").fetchone()[0]


def phoenix():
    environments.python("phoenix")
    command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable]
    subprocess.run([*command, "-m", "benchmarks.observatory", "isolated"], cwd=environments.ROOT, check=True)


def isolated(batches=8):
    traffic = Traffic(1)
    bodies = [traffic.export_request(BATCH, time.time() - 60) for _ in range(1 + 6 * batches)]
    print(f"{batches * BATCH:,} spans of {len(bodies[0]) // BATCH:,} bytes, from first sent to all queryable")
    print(f"{'':10}{'ready':>9}{'memory':>10}{'1 sender':>14}{'4 senders':>14}   (median of 3)")
    rates = {}
    for contestant in (Byref, Phoenix):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            server = contestant(Path(folder))
            ready = time.perf_counter() - began
            try:
                spans_a_second(server, bodies[:1], 1)  # imports, and the price table
                parts = iter(bodies[start : start + batches] for start in range(1, len(bodies), batches))
                rates[contestant] = [
                    statistics.median(spans_a_second(server, next(parts), senders) for _ in range(3))
                    for senders in (1, 4)
                ]
                cells = "".join(f"{rate:12,.0f}/s" for rate in rates[contestant])
                print(
                    f"{contestant.__name__:10}{ready:7.2f} s{megabytes(server.process):7.0f} MB{cells}",
                    flush=True,
                )
            finally:
                server.process.kill()
                server.process.wait()
    ratios = (ours / theirs for ours, theirs in zip(*rates.values(), strict=True))
    print(f"{'ratio':29}" + "".join(f"{ratio:13.1f}x" for ratio in ratios))


def spans_a_second(server, bodies, senders):
    wanted, began = server.queryable() + BATCH * len(bodies), time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(server.send, bodies))
    wait_until(lambda: server.queryable() >= wanted)
    return BATCH * len(bodies) / (time.perf_counter() - began)


def million_records():
    """A folder with a store of 125,000 runs over 30 days, and the time at which they end."""
    folder = environments.ROOT / ".envs" / f"million-records-v{len(MIGRATIONS)}"
    if not (stamp := folder / "ends-at.txt").exists():
        print(f"Building {folder.relative_to(environments.ROOT)}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        traffic, end, runs = Traffic(2), time.time(), 125_000
        with Store(folder) as store:
            for first in range(0, runs, 250):
                starts = (end - 30 * DAY * (1 - number / runs) for number in range(first, first + 250))
                store.add(record for at in starts for record in traffic.run(at))
        stamp.write_text(str(end))
    return folder, float(stamp.read_text())


def views(traffic, run_ids, end):
    """For each kind of view, a function that picks one of its addresses."""
    rng, words = traffic.random, traffic.vocabulary

    def ago(days):
        return f"{datetime.fromtimestamp(end - days * DAY, UTC):%Y-%m-%dT%H:%M:%SZ}"

    def day(days_ago):
        return f"since={ago(days_ago)}&until={ago(days_ago - 1)}"

    def session():
        return f"session-{int(end - rng.random() * 30 * DAY) // 300}"

    return {
        "list": lambda: rng.choice(["/", f"/?until={ago(30 * rng.random())}"]),
        "filter: status, tool": lambda: f"/?status=error&tool={rng.choice(TOOLS)}",
        "filter: tool, model": lambda: (
            f"/?tool={rng.choice(TOOLS)}&model={rng.choice(MODELS)}&failed_calls=1"
        ),
        "filter: session": lambda: f"/?session={session()}",
        "filter: metadata": lambda: f"/?metadata.customer=c{rng.randrange(1, 30)}",
        "filter: broad ones": lambda: (
            f"/?status=ok&metadata.environment=production&tool={rng.choice(TOOLS[:3])}"
        ),
        **{f"sort: {sort}": lambda sort=sort: f"/?sort={sort}" for sort in SORTS},
        "sort: a later page": lambda: (
            f"/?sort=duration&cursor={rng.choice(['', 'before-'])}{rng.randrange(2, 6)}000000-1"
        ),
        "sort and filter": lambda: (
            f"/?sort={rng.choice(SORTS)}&model={rng.choice(MODELS)}&tool={rng.choice(TOOLS)}"
        ),
        "sort and search": lambda: f"/?sort={rng.choice(SORTS)}&search={rng.choice(words[:3000])}",
        "runs behind a bar": lambda: f"/?time_of=call&tool={rng.choice(TOOLS)}&{day(rng.randrange(1, 30))}",
        "runs behind a cost": lambda: f"/?time_of=step&sort=cost&since={ago(30 * rng.random())}",
        "search: common word": lambda: f"/?search={rng.choice(words[:100])}",
        "search: middling word": lambda: f"/?search={rng.choice(words[100:10_000])}",
        "search: rare word": lambda: (
            f"/?search={rng.choice([rng.choice(words[10_000:]), rng.randrange(10**7)])}"
        ),
        "search: two words": lambda: f"/?search={rng.choice(words[:100])}+{rng.choice(words[:3000])}",
        "search: a phrase": lambda: (
            f"/?search={'+'.join([*rng.sample(words[:10], 2), rng.choice(words[:3000])])}"
        ),
        "search and filter": lambda: f"/?search={rng.choice(words[:3000])}&status=error",
        "run page": lambda: f"/run?id={rng.choice(run_ids)}",
        "session page": lambda: f"/session?id=session-{int(end - rng.uniform(1, 29) * DAY) // 300}",
        "tools: a day": lambda: f"/tools?since={ago(1)}",
        "tools: a week": lambda: f"/tools?since={ago(7)}",
        "tools: all": lambda: f"/tools?sort={rng.choice(['calls', 'error_rate', 'p95'])}",
        "overview: a day": lambda: f"/overview?since={ago(1)}",
        "overview: a week": lambda: f"/overview?since={ago(7)}",
        "overview: all": lambda: "/overview",
    }


def million(rate=1000, repeats=40):
    cached, end = million_records()
    traffic = Traffic(3)
    with tempfile.TemporaryDirectory(dir=cached.parent) as scratch:
        folder = Path(shutil.copytree(cached, Path(scratch) / "store"))
        with (folder / "records.db").open("r+b") as copy:
            os.fsync(copy.fileno())  # or the server's first commit would wait for the copy to reach the disk
        with Store(folder) as store:
            stats = store.stats()
            days = (RunFilter(until=datetime.fromtimestamp(end - day * DAY, UTC)) for day in range(30))
            run_ids = [run.run_id for where in days for run in store.runs(where).runs]
        size = (folder / "records.db").stat().st_size / 1e9
        print(f"\n{stats.runs + stats.steps + stats.tool_calls:,} records, {size:.1f} GB")

        began = time.perf_counter()
        with Observatory(folder) as server:
            accepted(server.get("/"))
            print(f"ready, with the first page served, in {time.perf_counter() - began:.2f} s")
            accepted(server.post("/v1/traces", traffic.export_request(8, end), PROTOBUF))
            addresses = views(traffic, run_ids, end)
            times = {name: [] for name in addresses}
            stop = threading.Event()
            with ThreadPoolExecutor(1) as pool:
                ingesting = pool.submit(ingest_steadily, server, Traffic(4), end, rate, stop)
                try:
                    for name in [*addresses] * repeats:
                        address, began = addresses[name](), time.perf_counter()
                        reader = {
                            "Byref-Token": server.token,
                            "Byref-Time-Zone": traffic.random.choice(ZONES),
                        }
                        accepted(server.request("GET", address, headers=reader))
                        times[name].append(1000 * (time.perf_counter() - began))
                finally:
                    stop.set()
            print(f"whole pages, {repeats} of each, while {ingesting.result():,.0f} records a second arrive")
            for name, taken in times.items():
                p95 = statistics.quantiles(taken, n=20)[-1]
                print(f"  {name:24}p50 {statistics.median(taken):6.1f} ms   p95 {p95:6.1f} ms")
            print(f"peak memory {megabytes(server.process):.0f} MB")


def ingest_steadily(server, traffic, since, rate, stop):
    began, sent = time.perf_counter(), 0
    while not stop.wait(began + sent / rate - time.perf_counter()):
        records = [record for _ in range(BATCH // 8) for record in traffic.run(since + sent / rate)]
        accepted(server.post("/v1/custom", batch(*records)))
        sent += len(records)
    return sent / (time.perf_counter() - began)


def rates():
    traffic = Traffic(5)
    records = [record for number in range(4200) for record in traffic.run(time.time() - 60 + number / 100)]
    singly = [json.dumps(record).encode() for record in records[:1600]]
    batched = [json.dumps(batch(*records[at : at + 500])).encode() for at in range(1600, len(records), 500)]
    print("\nRecords a second that are committed, from 8 senders")
    print(f"{'':24}{'one a request':>16}{'500 a request':>16}")
    with ExitStack() as stack:
        postgres = Postgres(durable=True)
        stack.callback(postgres.remove)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, location, count in [
            ("SQLite", folder, 1),
            ("PostgreSQL", postgres.new_database(), 1),
            ("PostgreSQL, 2 servers", postgres.new_database(), 2),
        ]:
            with ExitStack() as running:
                servers = [running.enter_context(Observatory(location)) for _ in range(count)]
                seconds_to_send(servers, [batch(*traffic.run(time.time())) for _ in servers])
                one, many = seconds_to_send(servers, singly), seconds_to_send(servers, batched)
            print(
                f"{name:24}{len(singly) / one:16,.0f}{(len(records) - len(singly)) / many:16,.0f}", flush=True
            )


def seconds_to_send(servers, bodies):
    def send(number):
        accepted(servers[number % len(servers)].post("/v1/custom", bodies[number]))

    began = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(len(bodies))))
    return time.perf_counter() - began


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (phoenix, million, rates, isolated)}
    if not PARTS.keys() >= set(sys.argv[1:]):
        sys.exit(__doc__)
    for setting in ("BYREF_DATABASE", "BYREF_INGEST_KEY"):  # never the user's own store
        os.environ.pop(setting, None)
    for chosen in sys.argv[1:] or ("phoenix", "million", "rates"):
        PARTS[chosen]()
