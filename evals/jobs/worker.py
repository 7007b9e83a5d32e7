"""Runs one system on all jobs at once, in a process of its own, and prints a line of JSON as each ends."""

import importlib
import json
import os
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import NamedTuple

from evals.jobs.job import load


class System(NamedTuple):
    module: str
    options: dict
    environment: str | None = None  # a file of benchmarks/pins; by default, the environment of the caller


SYSTEMS = {
    "byref": System("with_byref", {}),
    "pydantic-ai": System("with_pydantic_ai", {}, "pydantic-ai-harness"),
    "code-mode": System("with_pydantic_ai", {"code_mode": True}, "pydantic-ai-harness"),
}


def end_with_parent():
    """Otherwise a job would wait for its model for ever."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def work(system, split, urls, steps):
    solve = importlib.import_module(f"evals.jobs.{SYSTEMS[system].module}").solve

    def attempt(name):
        job = load(split, name)
        try:
            answer = solve(job, urls[name], steps, **SYSTEMS[system].options)
        except Exception:
            return {"job": name, "answer": None, "faults": [traceback.format_exc()]}
        return {"job": name, "answer": answer, "faults": job.faults(answer)}

    with ThreadPoolExecutor(len(urls)) as pool:
        for finished in as_completed([pool.submit(attempt, name) for name in urls]):
            print(json.dumps(finished.result()), flush=True)


if __name__ == "__main__":
    threading.Thread(target=end_with_parent, daemon=True).start()
    work(**json.loads(sys.argv[1]))
