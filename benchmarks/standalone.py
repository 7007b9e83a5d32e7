"""Runs a suite that needs no scripted server, in a process and a home folder of its own.

Such a suite is a module with a function `measure(quick)`. That returns a dict: `lines` holds the head and the
lines of its table, and `rows`, if it has goals, holds their figures in the form of `goal_row`.
"""

import json
import subprocess
import sys
import tempfile
from importlib import import_module

from benchmarks import environments
from benchmarks.script import WrongWork


def run(suite, quick):
    with tempfile.TemporaryDirectory() as home:
        variables = environments.variables(home)
        del variables["OTEL_SDK_DISABLED"]  # One suite times the SDK, with an exporter that sends nothing.
        command = [sys.executable, "-m", "benchmarks.standalone", suite, *["--quick"] * quick]
        ended = subprocess.run(command, env=variables, cwd=home, stdout=subprocess.PIPE, check=False)
    if ended.returncode:
        raise WrongWork(f"the suite {suite} ended with an error")
    return json.loads(ended.stdout.splitlines()[-1])


def goal_row(title, unit, goal, medians):
    """`medians` holds a figure for "byref" and for each peer, and `goal` is as for a `Workload`."""
    figures = {label: {"median": median} for label, median in medians.items()}
    return {"title": title, "unit": unit, "goal": goal, "figures": figures}


if __name__ == "__main__":
    print(json.dumps(import_module(f"benchmarks.{sys.argv[1]}").measure(quick="--quick" in sys.argv)))
