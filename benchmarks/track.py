"""Runs workloads: the model server, a process for each contestant, and repeats taken in turn."""

import contextlib
import dataclasses
import http.client
import json
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from benchmarks import environments
from benchmarks.script import WrongWork
from benchmarks.worker import WITHOUT_SERVER

METHODS = ("ask", "stream", "aask", "astream")


class Track(contextlib.ExitStack):
    """Each entrant runs `repeats` times, or fewer once its runs of a workload have taken `seconds`."""

    def __init__(self, repeats, seconds):
        super().__init__()
        self.repeats, self.seconds = repeats, seconds
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.workers = {}
        self.port = int(self.spawn(sys.executable, "-m", "benchmarks.server").stdout.readline())
        self.url = f"http://127.0.0.1:{self.port}"

    def spawn(self, *command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        variables = environments.variables(self.home)
        process = self.enter_context(subprocess.Popen(command, env=variables, cwd=self.home, **pipes))
        self.callback(process.kill)
        return process

    def measure(self, workload):
        """For each entrant: the median, all samples, and the traffic of its last run."""
        runs = {entrant.label: [] for entrant in workload.entrants}
        timers = {entrant.label: self.prepare(workload, entrant) for entrant in workload.entrants}
        for repeat in range(self.repeats):
            for entrant in workload.entrants[:: -1 if repeat % 2 else 1]:
                if sum(run["wall"] for run in runs[entrant.label]) < self.seconds:
                    runs[entrant.label].append(timers[entrant.label]())
        figures = {}
        for label, timings in runs.items():
            samples = [float(f"{workload.figure(timing):.4g}") for timing in timings]
            traffic = {key: value for key, value in timings[-1].items() if key not in ("wall", "delay")}
            figures[label] = {"median": statistics.median_low(samples), "samples": samples, **traffic}
        return figures

    def prepare(self, workload, entrant):
        """Warm the entrant up, and return a function that times one run."""
        script = dataclasses.replace(workload.script, passing=entrant.passing)
        python = environments.python(entrant.environment)
        if workload.mode not in METHODS + WITHOUT_SERVER:
            run = self.program(python, entrant, script, workload.mode)
            run()
            return run
        job = {"url": self.url, "script": dataclasses.asdict(script), "mode": workload.mode}
        job |= {"chats": workload.chats, "contestant": entrant.contestant, "options": entrant.options}
        requests = 0 if workload.mode in WITHOUT_SERVER else script.requests * workload.chats

        def start():
            return self.spawn(python, "-m", "benchmarks.worker")

        def in_new_process():
            worker = start()
            exchange(worker, job, entrant)
            timing = self.counted(lambda: watched(worker, entrant), requests)
            worker.kill()
            return timing

        if workload.memory:
            return in_new_process
        if entrant.label not in self.workers:
            self.workers[entrant.label] = start()
        worker = self.workers[entrant.label]
        recorded = self.recorded_steps(python) if entrant.options.get("record") else None
        exchange(worker, job, entrant)
        if recorded is not None and self.recorded_steps(python) == recorded:
            raise WrongWork(f"{entrant.label}: recording is on, but the store has no new step")
        return lambda: self.counted(lambda: exchange(worker, {}, entrant), requests)

    def recorded_steps(self, python):
        return json.load(self.spawn(python, "-m", "byref", "stats", "--json").stdout)["steps"]

    def counted(self, run, requests):
        self.traffic()
        timing = run() | self.traffic()
        if timing.get("requests", 0) != requests:
            raise WrongWork(f"{timing.get('requests', 0)} requests were made, not {requests}")
        return timing

    def traffic(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/stats")
            return json.load(connection.getresponse())

    def program(self, python, entrant, script, mode):
        """A function that times a new process until it has printed what is expected."""
        answer = "".join(script.answer.text)
        if mode == "start":
            command = (python, "-m", "benchmarks.first_answer", entrant.contestant, self.url, script.prompt)
            return lambda: self.counted(
                lambda: self.until(answer, *command, str(script.tools)), script.requests
            )
        byref = (python, "-m", "byref")
        if mode == "--help":
            return lambda: self.until("Usage", *byref, "--help")
        (self.home / "plan.py").write_text("from benchmarks.tools import advance\n\n__all__ = ['advance']\n")

        def run_file():
            (self.home / "plan.chat").write_text(f"user: {script.prompt}\n")
            flags = ("--tools", "plan.py", "--model", "scripted", "--base-url", f"{self.url}/v1")
            return self.counted(
                lambda: self.until(answer, *byref, "run", "plan.chat", *flags), script.requests
            )

        if mode == "run":
            return run_file
        run_file()
        run_id = json.load(self.spawn(*byref, "runs", "--json", "--limit", "9999").stdout)[0]["run_id"]
        return lambda: self.until(answer[:20], *byref, "show", run_id)

    def until(self, expected, *command):
        started = time.perf_counter()
        variables = environments.variables(self.home)
        with tempfile.TemporaryFile("w+") as errors:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
            with subprocess.Popen(command, env=variables, cwd=self.home, **pipes) as process:
                found = any(expected in line for line in process.stdout)
                wall = time.perf_counter() - started
                process.stdout.read()
            if process.returncode or not found:
                errors.seek(0)
                raise WrongWork(f"{' '.join(map(str, command))} did not print {expected!r}:\n{errors.read()}")
        return {"wall": wall}


def exchange(worker, job, entrant):
    print(json.dumps(job), file=worker.stdin, flush=True)
    answer = json.loads(worker.stdout.readline() or '{"error": "its process ended"}')
    if "error" in answer:
        raise WrongWork(f"{entrant.label}: {answer['error']}")
    return answer


def watched(worker, entrant):
    """One run, with how far the worker's resident memory rose during it."""
    process = psutil.Process(worker.pid)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(exchange, worker, {}, entrant)
        while not run.done():
            wait([run], timeout=0.01)
            peak = max(peak, process.memory_info().rss)
    return run.result() | {"memory": peak - before}
