"""Runs a test's script in a process of its own."""

import subprocess
import sys
import textwrap


def run_script(script, *arguments):
    """The words that it prints. It must exit normally, and warn of nothing but forking with threads."""
    warnings = ["-W", "default", "-W", "ignore:This process:DeprecationWarning"]
    command = [sys.executable, *warnings, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.split()
