"""Gets records to where they belong, without ever raising into the program or holding it up.

A record is committed to a spool on the caller's thread. If the spool is locked or the disk fails, it waits
in memory. One background thread for each destination moves records on: from memory to the spool, and from
both to the endpoint, if there is one.
"""

from __future__ import annotations

import atexit
import hashlib
import logging
import os
import random
import sqlite3
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from byref.errors import UsageError
from byref.record.store.spool import INBOX, Spool, home

if TYPE_CHECKING:
    from byref.record.shipping import Endpoint

EXIT_WAIT = 2.0
LOCK_WAIT = 1.0
LOCK_WAIT_ON_A_LOOP = 0.02
LINGER = 0.1  # lets a batch gather
IDLE_CHECK = 5.0  # other processes may have left records in the same spool
FIRST_RETRY, LAST_RETRY = 0.25, 15.0
MAX_MEMORY_BYTES = 64 << 20
BATCH_COUNT, BATCH_BYTES = 1000, 900_000  # under the 1 MB that proxies allow by default

_DISK_ERRORS = (OSError, sqlite3.Error, UsageError)
log = logging.getLogger("byref.record")
_warned: set[str] = set()


def warn_once(topic: str, message: str, *args: object, with_traceback: bool = False) -> None:
    """Through logging, since a `warnings` filter could turn a warning into an exception."""
    if topic not in _warned:
        _warned.add(topic)
        log.warning(f"byref: {message}", *args, exc_info=with_traceback)


def _is_on_a_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    return getattr(asyncio, "_get_running_loop", lambda: None)() is not None


class Outbox:
    """The records on their way to the local store (no `endpoint`) or to a URL."""

    def __init__(self, path: Path, endpoint: Endpoint | None = None) -> None:
        # Three connections, so that nobody queues behind a thread that may wait longer for the file.
        self._spool = Spool(path, LOCK_WAIT)
        self._spool_for_callers = Spool(path, LOCK_WAIT)
        self._spool_for_loops = Spool(path, LOCK_WAIT_ON_A_LOOP)
        self._folder = str(path.parent)
        self._endpoint = endpoint
        self._sent_through = 0  # the id of a row that was sent but is still in the spool
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child has to: its parent's thread is gone, and owns what is in memory."""
        self._memory: deque[bytes] = deque()
        self._memory_bytes = 0
        self._held = self._released = 0  # how many records have entered and left the memory
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._has_news = self._is_urgent = False
        self._passes_begun = self._passes_ended = self._last_failed_pass = 0

    def put(self, entry: bytes) -> None:
        spool = self._spool_for_loops if _is_on_a_loop() else self._spool_for_callers
        if self._memory or not self._commit(entry, spool):
            self._hold(entry)
        elif self._endpoint is None:
            return
        if not self._has_news:
            self._wake()

    def _commit(self, entry: bytes, spool: Spool) -> bool:
        try:
            spool.append(entry)
        except _DISK_ERRORS as error:
            self._report(error)
            return False
        return True

    def _report(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
            fate = "shipped from" if self._endpoint else "held in"
            message = "cannot write records to %s (%s). They are %s memory. BYREF_HOME names the folder."
            warn_once(self._folder, message, self._folder, error, fate)

    def _hold(self, entry: bytes) -> None:
        with self._changed:
            if fits := self._memory_bytes + len(entry) <= MAX_MEMORY_BYTES:
                self._memory.append(entry)
                self._memory_bytes += len(entry)
                self._held += 1
        if not fits:
            warn_once("memory", "%d MB of records wait in memory; more are dropped.", MAX_MEMORY_BYTES >> 20)

    def _release(self, count: int) -> None:
        with self._changed:
            self._memory_bytes -= sum(len(self._memory.popleft()) for _ in range(count))
            self._released += count

    def _wake(self, urgent: bool = False) -> None:
        with self._changed:
            self._has_news = True
            self._is_urgent |= urgent
            self._changed.notify_all()
            if self._thread is None:
                thread = threading.Thread(target=self._work, name="byref-outbox", daemon=True)
                try:
                    thread.start()
                except RuntimeError:  # the interpreter is shutting down, or has no thread to spare
                    self._has_news = False
                    return
                self._thread = thread
                _flush_when_a_worker_process_ends()

    def _work(self) -> None:
        pause, retry = LINGER, FIRST_RETRY
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_urgent, pause)
                self._has_news = self._is_urgent = False
                self._passes_begun += 1
            try:
                failed, least_pause = not self._move(), 0.0
            except Exception as error:
                failed, least_pause = True, getattr(error, "retry_after", 0.0)
                name = self._endpoint.name if self._endpoint else self._spool.path
                message = "cannot send records to %s (%s). They are kept, and sent again."
                warn_once(f"send {name}", message, name, error)
            with self._changed:
                self._passes_ended += 1
                if failed:
                    self._last_failed_pass = self._passes_ended
                self._changed.notify_all()
                if not failed:
                    self._changed.wait_for(lambda: self._has_news, IDLE_CHECK)
            pause = max(retry * random.uniform(0.5, 1), least_pause) if failed else LINGER
            retry = min(retry * 2, LAST_RETRY) if failed else FIRST_RETRY
            if self._folder in _warned and not least_pause:  # what is in memory should not wait long
                pause = min(pause, 1.0)

    def _move(self) -> bool:
        """One pass over what waits. False if some of it is stuck."""
        while self._memory and self._commit(self._memory[0], self._spool):
            self._release(1)
        if self._endpoint is None:
            return not self._memory
        while batch := self._batch_from_memory():
            self._release(self._endpoint.send(batch))
        try:
            self._ship_spool(self._endpoint)
        except _DISK_ERRORS as error:
            self._report(error)
            return False
        return True

    def _ship_spool(self, endpoint: Endpoint) -> None:
        self._remove_sent()
        if not (last := self._last_id()):
            return
        with _turn_to_ship(self._spool.path.with_suffix(".lock")) as is_our_turn:
            while is_our_turn and (rows := self._spool.read(BATCH_COUNT, BATCH_BYTES)) and rows[0][0] <= last:
                while rows:
                    if done := endpoint.send([entry for _, entry in rows]):
                        self._sent_through = rows[done - 1][0]
                        self._remove_sent()
                        del rows[:done]

    def _remove_sent(self) -> None:
        """On a full disk this fails too, and what was sent must not be sent again and again."""
        if self._sent_through:
            self._spool.remove(self._sent_through)
            self._sent_through = 0

    def _batch_from_memory(self) -> list[bytes]:
        batch: list[bytes] = []
        size = 0
        with self._changed:
            for entry in self._memory:
                size += len(entry)
                if batch and (size > BATCH_BYTES or len(batch) == BATCH_COUNT):
                    break
                batch.append(entry)
        return batch

    def _last_id(self) -> int:
        return self._spool.last_id() if self._endpoint else 0

    def flush(self, deadline: float, retry: bool) -> bool:
        """Wait until what was put so far has arrived. Without `retry`, a real failure ends the wait."""
        held, last = self._held, None
        while True:
            try:
                if self._released >= held:
                    last = self._last_id() if last is None else last
                    if not last or not (rows := self._spool.read(1)) or rows[0][0] > last:
                        return True
            except _DISK_ERRORS:
                return self._held > 0  # nothing was in the spool if all had to go through memory
            with self._changed:
                awaited = self._passes_begun + 1
                self._wake(urgent=True)
                while self._thread and self._passes_ended < awaited and time.monotonic() < deadline:
                    self._changed.wait(min(deadline - time.monotonic(), 60))
                failed = self._last_failed_pass >= awaited
                is_only_locked = self._memory and self._folder not in _warned
                if self._passes_ended < awaited or (failed and not (retry or is_only_locked)):
                    return False
            if time.monotonic() >= deadline:
                return False
            time.sleep(max(min(FIRST_RETRY if failed else 0.002, deadline - time.monotonic()), 0))

    def report_losses(self) -> None:
        if self._memory:
            message = "%d records are lost, since %s stayed locked until the program ended."
            warn_once(self._folder, message, len(self._memory), self._spool.path)


@contextmanager
def _turn_to_ship(path: Path) -> Iterator[bool]:
    """Whether this process may ship now. Two at once would send the same records.

    These locks die with their process and are not inherited by a fork, unlike `flock`'s.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            if sys.platform == "win32":
                import msvcrt

                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            else:
                os.lockf(descriptor, os.F_TLOCK, 0)
        except (BlockingIOError, PermissionError):
            yield False
        else:
            yield True
    finally:
        os.close(descriptor)


_outboxes: dict[Path, Outbox] = {}
_by_settings: dict[tuple[str | None, ...], Outbox] = {}


def outbox_for(tcc_url: str | None = None, api_key: str | None = None, feedback: bool = False) -> Outbox:
    """The outbox that these arguments and the environment name."""
    setting = os.environ.get
    url = tcc_url or (feedback and setting("TCC_FEEDBACK_URL")) or setting("TCC_URL")
    if not url and (base := setting("TCC_BASE_URL")):
        url = base.strip().rstrip("/") + "/v1/custom"
    if url and feedback and url.endswith("/v1/custom"):
        url = url.removesuffix("custom") + "feedback"
    settings = (setting("BYREF_HOME"), url, (api_key or setting("TCC_API_KEY")) if url else None)
    if (outbox := _by_settings.get(settings)) is None:
        outbox = _by_settings[settings] = _open((url or "").strip(), (settings[2] or "").strip())
    return outbox


def _open(url: str, api_key: str) -> Outbox:
    if url and (problem := _problem_with(url, api_key)):
        warn_once(problem, "%s. Records go to the local store instead.", problem)
        url = ""
    if not url:
        path = home() / INBOX
        return _outboxes.setdefault(path, Outbox(path))
    from byref.record.shipping import Endpoint

    # The key is part of the name, so that no process sends records under another one's key.
    path = home() / f"outbox-{hashlib.sha256(f'{url} {api_key}'.encode()).hexdigest()[:16]}.db"
    return _outboxes.setdefault(path, Outbox(path, Endpoint(url, api_key)))


def _problem_with(url: str, api_key: str) -> str | None:
    if not (api_key.isascii() and api_key.isprintable()):
        return "the API key for recording has characters that no header can hold"
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or parts.username or not (url.isascii() and url.isprintable()) or " " in url:
        return "the URL for recording has to look like http://HOST:PORT/PATH, with no user or password"
    return None


def flush(timeout: float = 10.0) -> bool:
    """Wait until all records so far are stored or shipped. False if `timeout` seconds were not enough.

    Call it before a serverless function returns. It also ships what earlier processes left for the same URL.
    """
    outbox_for()
    outbox_for(feedback=True)
    return _flush_all(timeout, retry=True)


def _flush_all(timeout: float, retry: bool) -> bool:
    deadline = time.monotonic() + timeout
    outboxes = list(_outboxes.values())
    for outbox in outboxes[1:]:
        outbox.flush(0, retry)  # sets it going, so that a dead endpoint does not use up the others' time
    results = [outbox.flush(deadline, retry) for outbox in outboxes]
    return all(results)


@atexit.register
def _flush_at_exit() -> None:
    _flush_all(EXIT_WAIT, retry=False)
    for outbox in list(_outboxes.values()):
        outbox.report_losses()


def _flush_when_a_worker_process_ends() -> None:
    """`multiprocessing` ends its forked workers without running `atexit`."""
    global _worker_pid
    util = sys.modules.get("multiprocessing.util")
    if util and _worker_pid != os.getpid() and sys.modules["multiprocessing"].parent_process():
        _worker_pid = os.getpid()
        atexit.unregister(_flush_at_exit)
        util.Finalize(None, _flush_at_exit, exitpriority=0)


_worker_pid = 0


def _reset_in_child() -> None:
    for outbox in _outboxes.values():
        outbox.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
