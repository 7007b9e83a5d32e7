"""Runs the command line as its users do: in a process of its own."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "byref"]


def byref(*arguments, stdin="", server=None):
    return subprocess.run(
        command(*arguments, server=server), input=stdin, capture_output=True, encoding="utf-8", timeout=100
    )


def command(*arguments, server=None):
    model = ["--model", "scripted", "--base-url", server.url] if server else []
    return [*COMMAND, *map(os.fspath, arguments), *model]


def put(name, text):
    """Write a file into the working directory."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return path


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
