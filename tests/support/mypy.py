"""Strict mypy with the project's settings, so that it reuses the cache of `make check`."""

import subprocess
import sys

from support.needs import ROOT


def strict_mypy(files):
    """The errors in these files, one a line."""
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return done.stdout
