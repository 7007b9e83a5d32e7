"""Repeats the running record of each open run. When that stops, readers know that it has crashed."""

import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Protocol

from byref.record import wire


class OpenRun(Protocol):
    def announce(self) -> None: ...


class Heartbeat:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._runs: weakref.WeakValueDictionary[int, OpenRun] = weakref.WeakValueDictionary()
        self._started = threading.Lock()

    def watch(self, run: OpenRun) -> None:
        self._runs[id(run)] = run
        if self._started.acquire(blocking=False):
            with suppress(RuntimeError):  # the interpreter is shutting down
                threading.Thread(target=self._beat, name="byref-heartbeat", daemon=True).start()

    def _beat(self) -> None:
        while True:
            time.sleep(wire.HEARTBEAT)
            self._announce_all()

    def _announce_all(self) -> None:
        for reference in self._runs.valuerefs():  # a copy, made in one step
            if run := reference():
                run.announce()


heartbeat = Heartbeat()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=heartbeat.reset)
