"""The seam between the store's SQL and a database, and the SQLite side of it.

Statements are written once, with `?` for a parameter and `{rows}` for a query that yields many rows given
from Python. Only the word index has SQL of its own in each database.
"""

import itertools
import sqlite3
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from byref.errors import ByrefError
from byref.record.store.spool import connect_privately
from byref.record.store.words import Term

Row = tuple[Any, ...]
LOCK_SECONDS = 30


class Sql(NamedTuple):
    """A statement, or a part of one, with its parameters."""

    text: str
    parameters: tuple[Any, ...] = ()

    def then(self, text: str, *parameters: Any) -> "Sql":
        return Sql(f"{self.text} {text}".strip(), self.parameters + parameters)


class StoreUnavailable(ByrefError):
    """The database cannot be reached, read or written. Trying again later can help."""


@contextmanager
def giving_way() -> Iterator[None]:
    """Pause after one step of a long job. SQLite has no queue: its other writers poll for the lock."""
    began = time.monotonic()
    yield
    time.sleep((time.monotonic() - began) / 3)


class StoreConnection(ABC):
    """One connection, used by one thread at a time."""

    schema_words: ClassVar[dict[str, str]]  # what a migration's placeholders stand for
    matching_ids: ClassVar[str]  # ids of records that match {query}, from the id {first} to before {last}
    for_each: ClassVar[str]  # for each row of {given}, those of {table} that its index finds by {conditions}

    @abstractmethod
    def begin(self, write: bool) -> None:
        """Start a transaction. One that reads sees a snapshot; one that writes is the only such."""

    @abstractmethod
    def has_schema(self) -> bool: ...

    @abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    @abstractmethod
    def execute_over(self, sql: str, rows: Sequence[Row]) -> list[Row]:
        """Run a statement that holds `{rows}`. No value may be None."""

    @abstractmethod
    def index_words(self, texts: Sequence[tuple[int, str]]) -> None: ...

    @abstractmethod
    def unindex_words(self, texts: Sequence[tuple[int, str]]) -> None: ...

    @abstractmethod
    def word_query(self, term: Term) -> str:
        """The query of `matching_ids`."""

    @abstractmethod
    def reclaim_space(self) -> None:
        """Tidy up after many deletions. Called outside a transaction."""

    @abstractmethod
    def close(self) -> None: ...


class Database(ABC):
    """A pool of connections, for any number of threads."""

    name: str  # fit to show: it holds no password
    errors: ClassVar[tuple[type[Exception], ...]]

    def __init__(self) -> None:
        self._idle: dict[bool, list[StoreConnection]] = {False: [], True: []}
        self._writer = threading.Lock()

    @abstractmethod
    def connect(self, write: bool) -> StoreConnection: ...

    @contextmanager
    def failures(self) -> Iterator[None]:
        try:
            yield
        except self.errors as error:
            reason = " ".join(str(error).split())
            raise StoreUnavailable(f"Cannot use the store at {self.name}: {reason}") from error

    @contextmanager
    def connection(self, write: bool) -> Iterator[StoreConnection]:
        with self.failures():
            try:
                connection = self._idle[write].pop()
            except IndexError:
                connection = self.connect(write)
            try:
                yield connection
            except BaseException:
                connection.close()  # which rolls back
                raise
        self._idle[write].append(connection)

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[StoreConnection]:
        with self.connection(write) as connection:
            connection.begin(write)
            yield connection
            connection.execute("COMMIT")

    @contextmanager
    def reading(self) -> Iterator[StoreConnection]:
        with self._transaction(write=False) as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[StoreConnection]:
        with self._writer, self._transaction(write=True) as connection:
            yield connection

    def close(self) -> None:
        for idle in self._idle.values():
            with suppress(IndexError):
                while True:
                    idle.pop().close()


class SqliteConnection(StoreConnection):
    schema_words: ClassVar[dict[str, str]] = {
        "namespace": "",
        "id": "INTEGER PRIMARY KEY",
        "bytes": "BLOB",
        "text": "TEXT",
        "clustered": "WITHOUT ROWID",
        "word_index": "CREATE VIRTUAL TABLE words USING "
        "fts5(text, content='', detail=none, columnsize=0, tokenize=ascii);"
        # Merging the index's parts is much of the work of storing a record. By default, 4 are merged at once.
        "INSERT INTO words (words, rank) VALUES ('automerge', 8)",
    }
    matching_ids = (
        "SELECT rowid AS id FROM words WHERE words MATCH {query} AND rowid >= {first} AND rowid < {last}"
    )
    for_each = "SELECT {table}.* FROM {given} CROSS JOIN {table} WHERE {conditions}"

    def __init__(self, path: Path, write: bool) -> None:
        # No statement cache: a cached statement keeps a copy of its last parameters, megabytes of them.
        self._sqlite = connect_privately(path, LOCK_SECONDS, cached_statements=0)
        if write:
            self._sqlite.executescript(
                "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA cache_size = -12000;"
                "PRAGMA wal_autocheckpoint = 8000; PRAGMA journal_size_limit = 67108864"
            )

    def begin(self, write: bool) -> None:
        self._sqlite.execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def has_schema(self) -> bool:
        return bool(self.execute("SELECT 1 FROM sqlite_master WHERE name = 'meta'"))

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        return self._sqlite.execute(sql, parameters).fetchall()

    def execute_over(self, sql: str, rows: Sequence[Row]) -> list[Row]:
        # Not `executemany`: it gives up the GIL for each row, and waits to get it back from busy threads.
        found = []
        for start in range(0, len(rows), 2000):
            chunk = rows[start : start + 2000]
            values = ",".join([f"({','.join('?' * len(chunk[0]))})"] * len(chunk))
            query = f"SELECT * FROM (VALUES {values}) WHERE true"
            found += self.execute(sql.format(rows=query), list(itertools.chain.from_iterable(chunk)))
        return found

    def index_words(self, texts: Sequence[tuple[int, str]]) -> None:
        self.execute_over("INSERT INTO words (rowid, text) {rows}", sorted(texts))

    def unindex_words(self, texts: Sequence[tuple[int, str]]) -> None:
        rows = [("delete", *text) for text in sorted(texts)]
        self.execute_over("INSERT INTO words (words, rowid, text) {rows}", rows)

    def word_query(self, term: Term) -> str:
        return f'"{term.word}"{"*" * term.is_prefix}'

    def reclaim_space(self) -> None:
        # Deleted words stay in the index until it is merged. A negative number starts that, and pages are
        # written as long as there is work left.
        for pages in itertools.chain([-500], itertools.repeat(500)):
            before = self._sqlite.total_changes
            with giving_way():
                self.execute("INSERT INTO words (words, rank) VALUES ('merge', ?)", (pages,))
            if self._sqlite.total_changes - before < 2:
                break
        for _ in range(0, self.execute("PRAGMA freelist_count")[0][0], 2000):
            with giving_way():
                self._sqlite.executescript("PRAGMA incremental_vacuum(2000)")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._sqlite.close()


class Sqlite(Database):
    errors = (sqlite3.DatabaseError, OSError)

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.name = str(path)

    def connect(self, write: bool) -> StoreConnection:
        return SqliteConnection(self.path, write)
