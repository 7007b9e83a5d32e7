"""Lends helper processes to runs of code. All of it blocks, and belongs to no event loop.

A run has a helper to itself, so a busy one holds up no other. When all helpers are taken, a run that waits
for a function is parked: its state is saved, and it goes on in whichever helper is free when the function has
returned. So a function can itself run code, to any depth, with a bounded number of processes.
"""

import atexit
import contextlib
import math
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from pathlib import Path
from typing import IO, Any, cast

from byref.errors import UsageError
from byref.workspace.sandbox import limits
from byref.workspace.sandbox.messages import Pickled, receive

IDLE_SECONDS = 60.0
PARK_AFTER_SECONDS = 0.05  # most functions return sooner, and parking copies all of a run's data

_PING = Pickled(("ping",))


class Crashed(Exception):
    """The run's helper is gone."""


class _Helper:
    def __init__(self) -> None:
        script = Path(__file__).with_name("helper.py")
        paths = os.pathsep.join(str(path) for path in sys.path if path)
        self._process = subprocess.Popen(
            [sys.executable, "-P", script, str(os.getpid())],
            bufsize=0,  # a forked child must have no buffered request to flush
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": ""},  # raw writes can fall short
            start_new_session=True,  # Ctrl-C does not reach it, and one signal ends it with its worker
        )
        pipes = self._process.stdin, self._process.stdout, self._process.stderr
        self._pipes = self._requests, self._replies, self._errors = cast(tuple[IO[bytes], ...], pipes)
        self._owner = os.getpid()
        self.was_idle = False  # since it last answered
        self.free_since = time.monotonic()  # when it last stopped running code

    def send(self, *messages: Pickled) -> None:
        with contextlib.suppress(OSError):  # `receive` finds out why
            for message in messages:
                message.send(self._requests)

    def receive(self, max_bytes: float) -> Any:
        try:
            return receive(self._replies, max_bytes)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.kill()
        if self._process.wait() == 1 and (said := self._errors.read().decode(errors="replace").strip()):
            raise UsageError(f"The sandbox cannot start. Reinstall pydantic-monty. {said.splitlines()[-1]}")
        raise Crashed

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def answers(self) -> bool:
        """A process that has just been killed can still look alive, so only an answer shows that it is."""
        self.send(_PING)
        try:
            return bool(self.receive(math.inf))
        except Crashed:
            return False

    def kill(self) -> None:
        if sys.platform == "win32":
            self._process.kill()
        elif self._owner == os.getpid() and self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.close()

    def close(self) -> None:
        self.kill()
        self.close_pipes()
        self._process.wait()


class _Pool:
    """`changed` guards the pool, and the state of each of its sandboxes."""

    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.helpers: set[_Helper] = set()
        self.idle: list[_Helper] = []  # the longest idle comes first
        self.paused: dict[Sandbox, _Helper] = {}  # those that wait for a function
        self.queue: deque[Sandbox] = deque()  # those that wait for a helper

    def free_helper(self) -> _Helper | None:
        while self.idle:
            if (helper := self.idle.pop()).is_alive():
                return helper
            self.helpers.remove(helper)
            helper.close_pipes()
        if len(self.helpers) >= limits.MAX_PROCESSES:
            return None
        self.helpers.add(helper := _Helper())
        threading.Thread(target=self._retire, args=(helper,), name="byref-sandbox", daemon=True).start()
        return helper

    def give_back(self, helper: _Helper) -> None:
        with self.changed:
            helper.free_since, helper.was_idle = time.monotonic(), True
            self.idle.append(helper)
            self.changed.notify_all()

    def discard(self, helper: _Helper) -> None:
        helper.close()
        with self.changed:
            self.helpers.discard(helper)
            self.changed.notify_all()

    def _retire(self, helper: _Helper) -> None:
        while helper in self.helpers:
            time.sleep(IDLE_SECONDS / 2)
            with self.changed:
                if helper not in self.idle or time.monotonic() - helper.free_since < IDLE_SECONDS:
                    continue
                self.idle.remove(helper)
            self.discard(helper)


_pool = _Pool()


class Sandbox:
    """The place of one run. It has a helper while it is running or paused, and a snapshot while parked."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self._pool = _pool
        self._state = "new"  # then running, paused, parking, parked or closed
        self._helper: _Helper | None = None
        self._snapshot: bytes | None = None

    def exchange(self, *request: Pickled) -> tuple[str, tuple[Any, ...]]:
        """Run the code up to its next reply, and give what it printed too. Raises `Crashed` or `TooLarge`."""
        pool = self._pool
        helper = self._take_live_helper()
        try:
            if self._snapshot is not None:
                helper.send(Pickled(("restore", self.settings, self._snapshot)))
                self._snapshot = None
            helper.send(*request)
            printed, reply = helper.receive(limits.MAX_RESULT_BYTES)
            with pool.changed:
                if self._state == "closed":
                    raise Crashed
                if reply[0] == "call":
                    self._state, pool.paused[self], helper.free_since = "paused", helper, time.monotonic()
                    pool.changed.notify_all()
                else:
                    self._state = "closed"
                    pool.give_back(helper)
        except BaseException:
            self.close()
            pool.discard(helper)
            raise
        return printed, reply

    def close(self) -> None:
        """End the run, whatever it is doing. This does not block."""
        pool = self._pool
        if pool is not _pool:  # this is a forked child, and the run is its parent's
            return
        with pool.changed:
            if self._state == "paused":
                helper = pool.paused.pop(self)
                helper.send(Pickled(("end",)))
                pool.give_back(helper)
            elif self._state == "running" and self._helper:
                self._helper.kill()  # `exchange` wakes up, and discards it
            self._state, self._snapshot = "closed", None
            pool.changed.notify_all()

    def _take_live_helper(self) -> _Helper:
        """A helper that died while it was idle must not fail the run that comes next."""
        while (helper := self._take_helper()).was_idle and not helper.answers():
            with self._pool.changed:
                self._helper = None
            self._pool.discard(helper)
        helper.was_idle = False
        return helper

    def _take_helper(self) -> _Helper:
        pool = self._pool
        while True:
            with pool.changed:
                pool.changed.wait_for(lambda: self._state != "parking")
                found = pool.paused.pop(self) if self._state == "paused" else self._wait_in_line()
                if isinstance(found, _Helper):
                    self._state, self._helper = "running", found
                    return found
                found._state, helper = "parking", pool.paused.pop(found)
            found._park(helper)

    def _wait_in_line(self) -> "_Helper | Sandbox":
        """A free helper, or a paused run that can give up its own."""
        pool = self._pool
        pool.queue.append(self)
        try:
            while self._state != "closed":
                wait = None
                if pool.queue[0] is self:
                    if helper := pool.free_helper():
                        return helper
                    if oldest := next(iter(pool.paused), None):
                        wait = pool.paused[oldest].free_since + PARK_AFTER_SECONDS - time.monotonic()
                        if wait <= 0:
                            return oldest
                pool.changed.wait(wait)
            raise Crashed
        finally:
            pool.queue.remove(self)
            pool.changed.notify_all()

    def _park(self, helper: _Helper) -> None:
        pool, snapshot = self._pool, None
        try:
            helper.send(Pickled(("park",)))
            _, (kind, saved, *_) = helper.receive(math.inf)
            snapshot = saved if kind == "parked" else None
            pool.give_back(helper)
        except Crashed:
            pool.discard(helper)
        finally:
            with pool.changed:
                if self._state == "parking":
                    self._state, self._snapshot = ("parked" if snapshot else "closed"), snapshot
                pool.changed.notify_all()


def _forget_helpers() -> None:
    global _pool
    inherited, _pool = _pool, _Pool()
    for helper in inherited.helpers:
        helper.close_pipes()
        helper.is_alive()  # `Popen` learns that it is not our child, and so does not warn of it


@atexit.register
def _end_helpers() -> None:
    for helper in list(_pool.helpers):
        helper.close()


if hasattr(os, "register_at_fork"):
    # A child forked while a helper starts would keep pipes open that it does not know of.
    os.register_at_fork(
        before=lambda: _pool.changed.acquire(),
        after_in_parent=lambda: _pool.changed.release(),
        after_in_child=_forget_helpers,
    )
