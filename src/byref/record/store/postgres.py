"""The PostgreSQL side of the seam in `database.py`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from byref.errors import UsageError, missing_extra
from byref.record.store.database import LOCK_SECONDS, Database, Row, StoreConnection
from byref.record.store.words import Term, split

try:
    import psycopg
except ImportError:
    raise missing_extra("postgres", "A store in PostgreSQL") from None

_ARRAYS = {int: "%b::bigint[]", str: "%b::text[]", bytes: "%b::bytea[]"}
_WRITER_LOCK = int.from_bytes(b"byref")
# Settings are local to the transaction, so that they hold behind a connection pooler too.
_SETTINGS = "SET LOCAL search_path = byref; SET LOCAL jit = off"
_BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SETTINGS}"
_BEGIN_WRITING = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; {_SETTINGS}; SET LOCAL lock_timeout = '{LOCK_SECONDS}s';"
    # A server that freezes or loses its network must not hold up the others for ever.
    f"SET LOCAL idle_in_transaction_session_timeout = '{LOCK_SECONDS}s';"
    f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
)
_CONNECTION_DEFAULTS = {
    "application_name": "byref",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 1000 * LOCK_SECONDS,
}


class PostgresConnection(StoreConnection):
    schema_words: ClassVar[dict[str, str]] = {
        "namespace": "CREATE SCHEMA IF NOT EXISTS byref",
        "id": "BIGINT PRIMARY KEY",
        "bytes": "BYTEA",
        "text": 'TEXT COLLATE "C"',
        "clustered": "",
        "word_index": "CREATE TABLE words (id BIGINT PRIMARY KEY, lexemes TSVECTOR NOT NULL);"
        "CREATE INDEX words_by_lexeme ON words USING GIN (lexemes)",
    }
    matching_ids = "SELECT id FROM words WHERE lexemes @@ {query}::tsquery AND id >= {first} AND id < {last}"
    # Without OFFSET, the planner makes a join of this, and reads the whole table.
    for_each = (
        "SELECT found.* FROM {given}, LATERAL (SELECT * FROM {table} WHERE {conditions} OFFSET 0) AS found"
    )

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._postgres = self._connect()
        if (encoding := self._postgres.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            self.close()
            raise UsageError(f"The database's encoding is {encoding}. Create one with ENCODING 'UTF8'.")

    def _connect(self) -> psycopg.Connection[Row]:
        return psycopg.connect(**self._settings, autocommit=True, prepare_threshold=None)

    def begin(self, write: bool) -> None:
        statement = _BEGIN_WRITING if write else _BEGIN_READING
        try:
            self._postgres.execute(statement)
        except psycopg.Error:
            if not self._postgres.broken:
                raise
            self._postgres = self._connect()  # it was cut while idle, by a restart or a firewall
            self._postgres.execute(statement)

    def has_schema(self) -> bool:
        # Not `to_regclass`, whose cache can predate the wait for the lock.
        return bool(self.execute("SELECT 1 FROM pg_tables WHERE schemaname = 'byref' AND tablename = 'meta'"))

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        cursor = self._postgres.execute(sql.replace("?", "%s"), parameters, binary=bool(parameters))
        return cursor.fetchall() if cursor.description else []

    def execute_over(self, sql: str, rows: Sequence[Row]) -> list[Row]:
        if not rows:
            return []
        arrays = ", ".join(_ARRAYS[type(value)] for value in rows[0])
        columns = [list(column) for column in zip(*rows, strict=True)]
        return self.execute(sql.format(rows=f"SELECT * FROM unnest({arrays})"), columns)

    def index_words(self, texts: Sequence[tuple[int, str]]) -> None:
        # Split here, since PostgreSQL's own parser keeps a path or a URL in one piece.
        self.execute_over(
            "INSERT INTO words SELECT id, array_to_tsvector(string_to_array(text, ' ')) "
            "FROM ({rows}) AS given (id, text)",
            [(record_id, " ".join(set(split(text)))) for record_id, text in texts],
        )

    def unindex_words(self, texts: Sequence[tuple[int, str]]) -> None:
        self.execute_over("DELETE FROM words WHERE id IN ({rows})", [text[:1] for text in texts])

    def word_query(self, term: Term) -> str:
        return f"'{term.word}'{':*' * term.is_prefix}"

    def reclaim_space(self) -> None:
        tables = "records", "runs", "tags", "minutes", "tallies", "words"
        self.execute(f"VACUUM (ANALYZE) {', '.join(f'byref.{table}' for table in tables)}")

    def close(self) -> None:
        self._postgres.close()


class Postgres(Database):
    errors = (psycopg.DatabaseError, psycopg.InterfaceError)

    def __init__(self, url: str) -> None:
        super().__init__()
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.ProgrammingError:  # its message quotes the URL, password and all
            given = {"host": "@"}
        # An unescaped @ or / in a password moves the rest of it into the host, the port or the name.
        if "@" in f"{given.get('host')}{given.get('port')}{given.get('dbname')}":
            raise UsageError(
                "The database URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with special characters of the password percent-encoded."
            )
        self._settings = _CONNECTION_DEFAULTS | given | {"client_encoding": "UTF8"}
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self, write: bool) -> StoreConnection:
        return PostgresConnection(self._settings)
