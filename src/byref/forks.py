"""Makes a fork wait while another thread is importing something for byref.

byref imports its parts and their libraries on first use. A child that is forked halfway through an import
inherits a half-made module, and a lock on it that no thread will ever release. That cannot be mended in the
child, since extension modules cannot be loaded twice. So the fork has to wait.

A hook from `os.register_at_fork` is not enough for that. Other hooks may run before it, and that of `logging`
takes a lock which most imports need in order to finish. So `os.fork` itself is wrapped.

This file is outside `bridge` because it must be loaded with the package, and so may import nothing slow.
"""

import os
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

LONGEST_WAIT_SECONDS = 10  # An import can be endless, or be waiting for the thread that forks.

_deadlines: dict[int, float] = {}  # For each thread that is forking, when it stops waiting.


def make_forks_wait_for_imports() -> None:
    """Wrap the functions of `os` that fork, on the systems that have them."""
    if hasattr(os, "fork"):
        os.fork, os.forkpty = _after_imports(os.fork), _after_imports(os.forkpty)
        # Other hooks can take long enough for a new import to begin, so there is a second look among them.
        os.register_at_fork(before=_wait_for_imports)


def _after_imports(fork: Callable[[], Any]) -> Callable[[], Any]:
    @wraps(fork)
    def wait_and_fork() -> Any:
        _deadlines[get_ident()] = time.monotonic() + LONGEST_WAIT_SECONDS
        try:
            _wait_for_imports()
            return fork()
        finally:
            _deadlines.pop(get_ident(), None)

    return wait_and_fork


def _wait_for_imports() -> None:
    # A fork that only starts another program does not come through `os.fork`, and has no need to wait.
    deadline = _deadlines.get(get_ident(), 0)
    while time.monotonic() < deadline:
        stacks = sys._current_frames()
        del stacks[get_ident()]
        if not any(map(_is_importing_for_byref, stacks.values())):
            return
        time.sleep(0.002)


def _is_importing_for_byref(frame: FrameType | None) -> bool:
    """Whether the stack holds an import of one of byref's modules, or one that began under byref's code."""
    importing = False
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "_find_and_load":  # importlib holds the module's lock in this function.
            importing, module = True, frame.f_locals.get("name")
        if importing and str(module).partition(".")[0] == "byref":
            return True
        frame = frame.f_back
    return False
