"""Gets records to where they belong, without ever raising into the program or holding it up.

A record is committed to a spool on the caller's thread. If the spool is locked or the disk fails, it waits
in memory. One background thread for each destination moves records on: from memory to the spool, and from
both to the endpoint, if there is one.
"""

from __future__ import annotations

import json
import logging
import os
import random
import sqlite3
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from byref.errors import UsageError
from byref.record import wire
from byref.record.store.spool import MAX_LOG_BYTES, PAGE_BYTES, Checkpoint, Spool

if TYPE_CHECKING:
    from byref.record.shipping import Endpoint

LOCK_WAIT = 1.0
LOCK_WAIT_ON_A_LOOP = 0.02
LINGER = 0.1  # lets a batch gather
IDLE_CHECK = 5.0  # other processes may have left records in the same spool
STRANDED = 3600.0  # the age of a record that no running program seems to be sending
FIRST_RETRY, LAST_RETRY = 0.25, 15.0
MAX_MEMORY_BYTES = 64 << 20
MAX_UNSENT_BYTES = 1 << 30  # on disk; an endpoint that stays away must not cost the program its disk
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

    def __init__(
        self, path: Path, on_thread_start: Callable[[], None], endpoint: Endpoint | None = None
    ) -> None:
        self.path = path
        # Three connections, so that nobody queues behind a thread that may wait longer for the file.
        self._spool = Spool(path, LOCK_WAIT)
        self._spool_for_callers = Spool(path, LOCK_WAIT)
        self._spool_for_loops = Spool(path, LOCK_WAIT_ON_A_LOOP)
        self._folder = str(path.parent)
        self._endpoint = endpoint
        self._on_thread_start = on_thread_start
        self._others: dict[Path, Spool] = {}  # of the same URL, under other keys
        self._may_adopt = True
        self._sent_through: dict[Spool, int] = {}  # the id of a row that was sent but is still there
        self.reset()

    def reset(self) -> None:
        """Start afresh, as a forked child has to: its parent's thread is gone, and owns what is in memory."""
        self._memory: deque[bytes] = deque()
        self._memory_bytes = 0
        self._held = self._released = 0  # how many records have entered and left the memory
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._logged_bytes = 0  # since the last checkpoint
        self._checkpoints_due: set[Checkpoint] = set()
        self._has_news = self._is_urgent = False
        self._passes_begun = self._passes_ended = self._last_failed_pass = 0

    def put(self, entry: bytes) -> int | None:
        """Take a record. Returns the id of its row in the spool, or None if it has to wait in memory."""
        row = None if self._memory else self._commit(entry, self._spool_for_this_thread())
        if row is None:
            self._hold(entry)
        if not self._has_news and (row is None or self._endpoint is not None):
            self._wake()
        self._logged_bytes += len(entry) + 2 * PAGE_BYTES
        if self._logged_bytes > MAX_LOG_BYTES // 4:
            self._checkpoint_in_the_background("PASSIVE")
        return row

    def _checkpoint_in_the_background(self, mode: Checkpoint) -> None:
        self._logged_bytes = 0
        self._checkpoints_due.add(mode)
        self._wake()

    def overwrite(self, rows: Iterable[int], change: Callable[[bytes], bytes]) -> None:
        """Change those of these rows that are still in the spool, and erase their old bytes."""
        spool = self._spool_for_this_thread()
        try:
            spool.overwrite(rows, change)
            if not spool.checkpoint("TRUNCATE"):
                self._checkpoint_in_the_background("TRUNCATE")
        except _DISK_ERRORS as error:
            self._report(error)

    def _spool_for_this_thread(self) -> Spool:
        return self._spool_for_loops if _is_on_a_loop() else self._spool_for_callers

    def _commit(self, entry: bytes, spool: Spool) -> int | None:
        try:
            return spool.append(entry)
        except _DISK_ERRORS as error:
            self._report(error)
            return None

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
                self._on_thread_start()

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
        while self._checkpoints_due:
            with suppress(*_DISK_ERRORS):  # The next commit reports it.
                self._spool.checkpoint(self._checkpoints_due.pop())
        if self._endpoint is None:
            return not self._memory
        while batch := self._batch_from_memory():
            self._release(self._endpoint.send(batch))
        try:
            self._ship(self._spool, self._endpoint)
            if others := self._left_by_others():
                self._adopt(others, self._endpoint)
        except _DISK_ERRORS as error:
            self._report(error)
            return False
        return True

    def _left_by_others(self) -> dict[Spool, int]:
        """The spools of this URL that hold records under another key, with their last ids."""
        own = self._spool.path
        for path in own.parent.glob(f"{own.name.rpartition('-')[0]}-*.db") if self._may_adopt else ():
            if path != own and path not in self._others:
                self._others.setdefault(path, Spool(path, LOCK_WAIT))
        return {spool: last for spool in list(self._others.values()) if (last := spool.last_id())}

    def _adopt(self, others: Iterable[Spool], endpoint: Endpoint) -> None:
        """After a change of key, nobody else would send these. Our server has one store for all keys."""
        if endpoint.is_ours():
            for spool in others:
                self._ship(spool, endpoint)
            return
        self._may_adopt, self._others = False, {}  # at a plain endpoint, a key may choose the account
        for spool in others:
            if any(
                time.time() - wire.parse_time(json.loads(entry)["start_time"]) > STRANDED
                for _, entry in spool.read(1)
            ):
                message = "%s holds records for %s that only a program with another key can send."
                warn_once(str(spool.path), message, spool.path, endpoint.name)

    def _ship(self, spool: Spool, endpoint: Endpoint) -> None:
        self._remove_sent(spool)
        if not (last := spool.last_id()):
            return
        with _turn_to_ship(spool.path.with_suffix(".lock")) as is_our_turn:
            while (
                is_our_turn
                and spool.size() > MAX_UNSENT_BYTES
                and (rows := spool.read(BATCH_COUNT, BATCH_BYTES))
            ):
                message = "%d MB of records wait for %s; the oldest are dropped."
                warn_once(f"full {spool.path}", message, MAX_UNSENT_BYTES >> 20, endpoint.name)
                spool.remove(rows[-1][0])
            while is_our_turn and (rows := spool.read(BATCH_COUNT, BATCH_BYTES)) and rows[0][0] <= last:
                while rows:
                    if done := endpoint.send([entry for _, entry in rows]):
                        self._sent_through[spool] = rows[done - 1][0]
                        self._remove_sent(spool)
                        del rows[:done]

    def _remove_sent(self, spool: Spool) -> None:
        """On a full disk this fails too, and what was sent must not be sent again and again."""
        if spool in self._sent_through:
            spool.remove(self._sent_through[spool])
            del self._sent_through[spool]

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

    def _unsent(self) -> dict[Spool, int]:
        """The last id in each spool that this outbox has to ship."""
        if self._endpoint is None:
            return {}
        return {self._spool: self._spool.last_id()} | self._left_by_others()

    def flush(self, deadline: float, retry: bool) -> bool:
        """Wait until what was put so far has arrived. Without `retry`, a real failure ends the wait."""
        held, last = self._held, None
        while True:
            try:
                if self._released >= held:
                    last = self._unsent() if last is None else last
                    if not any(0 < spool.first_id() <= last.get(spool, 0) for spool in self._unsent()):
                        return True
            except _DISK_ERRORS:
                return self._held > 0  # a spool that cannot be read is empty if records went through memory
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
