"""A durable queue of byte strings in a private SQLite file, for many threads and processes.

It is a file of its own, so that a program's `end()` never waits for a reader that is indexing.
"""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from byref.errors import UsageError

FORMAT_VERSION = 1
INBOX = "inbox.db"
BUSY_SECONDS = 10.0
PAGE_BYTES = 4096
# Past this, a commit has to move the log into the file, and waits for the disk. `checkpoint` forestalls that.
MAX_LOG_BYTES = 16 << 20

Checkpoint = Literal["PASSIVE", "TRUNCATE"]  # The first holds up no append. The second erases the log.


def home() -> Path:
    """The folder that holds the records. It may not exist yet."""
    if not (folder := os.environ.get("BYREF_HOME")):
        import platformdirs

        folder = platformdirs.user_data_dir("byref", appauthor=False)
    try:
        return Path(folder).expanduser().absolute()
    except (RuntimeError, OSError):  # a user without a home, or a working folder that was deleted
        raise UsageError(f"Cannot tell where {folder} is. Set BYREF_HOME to a full path.") from None


def connect_privately(
    path: Path, timeout: float = BUSY_SECONDS, cached_statements: int = 16
) -> sqlite3.Connection:
    """Open a database in WAL mode that its owner alone can read. SQLite's side files inherit that."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        _create_privately(path)
    connection = sqlite3.connect(
        path,
        timeout=timeout,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=cached_statements,
    )
    try:
        if path.stat().st_mode & 0o077:
            path.chmod(0o600)
        _switch_to_wal(connection, timeout)
    except BaseException:
        connection.close()
        raise
    return connection


def _create_privately(path: Path) -> None:
    """By a link, since closing a descriptor of the file itself would drop another thread's locks on it."""
    draft = path.with_name(f"{path.name}-{os.urandom(8).hex()}")
    draft.touch(0o600)
    with suppress(OSError):  # another process was first, or there are no links here and SQLite creates it
        path.hardlink_to(draft)
    draft.unlink()


def _switch_to_wal(connection: sqlite3.Connection, timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while True:  # SQLite's own busy timeout does not cover two processes that both switch a new file
        try:
            if not connection.execute("PRAGMA page_count").fetchone()[0]:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.005)
        else:
            return


class Spool:
    """Entries leave in the order they came. Methods raise `OSError`, `sqlite3.Error` or `UsageError`."""

    def __init__(self, path: Path, timeout: float = BUSY_SECONDS) -> None:
        """`timeout` is how long a call waits for another process that holds the file's lock."""
        self.path = path
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.RLock()  # reentrant, since a signal handler or a finaliser may record too
        with _registry_lock:
            _spools.add(self)

    def append(self, entry: bytes) -> int:
        """Commit one entry and return its id. From here on it survives the death of the process."""
        with self._lock:
            connection = self._connection or self._connect()
            return connection.execute("INSERT INTO entries (body) VALUES (?)", (entry,)).lastrowid or 0

    def overwrite(self, ids: Iterable[int], change: Callable[[bytes], bytes]) -> None:
        """Change those of these entries that are still here. The log keeps their old bytes."""
        with self._lock:
            connection = self._connection or self._connect()
            for entry_id in ids:
                row = connection.execute("SELECT body FROM entries WHERE id = ?", (entry_id,)).fetchone()
                if row and row[0] is not None:
                    sql = "UPDATE entries SET body = ? WHERE id = ? AND body IS NOT NULL"
                    connection.execute(sql, (change(row[0]), entry_id))

    def checkpoint(self, mode: Checkpoint) -> bool:
        """Move the log into the file. False if another connection was in the way."""
        with self._lock:
            connection = self._connection or self._connect()
            return not connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchone()[0]

    def read(self, limit: int = 1000, max_bytes: int = 4 << 20) -> list[tuple[int, bytes]]:
        """The oldest entries with their ids: at least one if there is any, however large."""
        entries: list[tuple[int, bytes]] = []
        with self._lock:
            if self._connection is None and not self.path.exists():
                return entries
            connection = self._connection or self._connect()
            cursor = connection.execute(
                "SELECT id, body FROM entries WHERE body IS NOT NULL ORDER BY id LIMIT ?", (limit,)
            )
            for entry in cursor:
                max_bytes -= len(entry[1])
                if max_bytes < 0 and entries:
                    break
                entries.append(entry)
            cursor.close()
        return entries

    def first_id(self) -> int:
        """The id of the oldest entry, or 0 if there is none."""
        return self._number("SELECT id FROM entries WHERE body IS NOT NULL ORDER BY id LIMIT 1")

    def last_id(self) -> int:
        """The id of the newest entry, or 0 if there is none."""
        return self._number("SELECT id FROM entries WHERE body IS NOT NULL ORDER BY id DESC LIMIT 1")

    def size(self) -> int:
        """About how many bytes the entries take."""
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def _number(self, sql: str) -> int:
        with self._lock:
            if self._connection is None and not self.path.exists():
                return 0
            row = (self._connection or self._connect()).execute(sql).fetchone()
        return int(row[0]) if row else 0

    def remove(self, through_id: int) -> None:
        """Drop entries up to this id. Ids are never reused, so it is safe for two readers to do so."""
        with self._lock:
            connection = self._connection or self._connect()
            # An empty row stays to keep the count. AUTOINCREMENT would write a second page for each append.
            connection.execute("DELETE FROM entries WHERE id < ?", (through_id,))
            connection.execute("UPDATE entries SET body = NULL WHERE id = ?", (through_id,))
            if connection.execute("PRAGMA freelist_count").fetchone()[0] > 4096:
                connection.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        """Release the file. The next use opens it again."""
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _connect(self) -> sqlite3.Connection:
        connection = connect_privately(self.path, self._timeout)
        try:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = ON")
            connection.execute(f"PRAGMA wal_autocheckpoint = {MAX_LOG_BYTES // PAGE_BYTES}")
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise UsageError(f"{self.path} was written by a newer byref. Upgrade byref to use it.")
            if version == 0:
                connection.executescript(
                    "BEGIN IMMEDIATE;"
                    "CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, body BLOB);"
                    f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
                )
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection


_registry_lock = threading.RLock()
_spools: weakref.WeakSet[Spool] = weakref.WeakSet()
_held_for_fork: list[Spool] = []


def _close_before_fork() -> None:
    """A child that inherits an open SQLite file believes that it holds its parent's locks."""
    _registry_lock.acquire()
    for spool in _spools:
        spool._lock.acquire()
        _held_for_fork.append(spool)
        spool.close()


def _release_after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_release_after_fork, after_in_child=_release_after_fork
    )
