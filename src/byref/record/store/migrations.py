"""The schema, as the steps that build it. A released step never changes: add one."""

import logging

from byref.errors import UsageError
from byref.record.store import writing
from byref.record.store.database import Database, StoreConnection
from byref.record.store.runs import RUN_SHIFT, decode_facts

logger = logging.getLogger("byref.record")

# Times are microseconds since the epoch, but minutes and periods are seconds. The columns `summary`, `facts`,
# `tally` and `body` hold JSON.
#   runs     one row for each run that any record names; `seq` numbers them and is never reused
#   records  `id` is the run's `seq` and then a counter, so that a run's records lie together
#   tags     what a run can be found by (a tool, a status, ...), hashed, in order of start. A row repeats the
#            figures that runs are sorted by. If calls or steps give the tag, it says when the first and the
#            last of them started
#   minutes  when those in between started
#   tallies  counts and latency histograms by period, at several grains
#   words    the search index, by record id
MIGRATIONS = [
    """
    {namespace};
    CREATE TABLE meta (version BIGINT NOT NULL, revision BIGINT NOT NULL, last_run BIGINT NOT NULL);
    INSERT INTO meta VALUES (0, 0, 0);
    CREATE TABLE secrets (name {text} PRIMARY KEY, secret {text} NOT NULL);
    CREATE TABLE runs (
        seq {id}, run_id {text} NOT NULL UNIQUE, started BIGINT NOT NULL, ended BIGINT NOT NULL,
        summary {bytes} NOT NULL
    );
    CREATE TABLE records (
        id {id}, run BIGINT NOT NULL, own_key BIGINT NOT NULL, facts {bytes} NOT NULL, body {bytes} NOT NULL
    );
    CREATE UNIQUE INDEX records_by_key ON records (run, own_key);
    CREATE TABLE tags (tag BIGINT, started BIGINT, run BIGINT, PRIMARY KEY (tag, started, run)) {clustered};
    CREATE TABLE tallies (
        kind {text}, grain BIGINT, period BIGINT, name {text}, detail {text},
        total BIGINT NOT NULL, tally {bytes} NOT NULL,
        PRIMARY KEY (kind, grain, period, name, detail)
    ) {clustered};
    {word_index}
    """,
    """
    DROP TABLE runs; DROP TABLE tags; DROP TABLE words; DELETE FROM tallies;
    CREATE TABLE runs (
        seq {id}, run_id {text} NOT NULL UNIQUE, started BIGINT NOT NULL, heard BIGINT NOT NULL,
        summary {bytes} NOT NULL
    );
    CREATE TABLE tags (
        tag BIGINT, started BIGINT, run BIGINT,
        cost BIGINT NOT NULL, duration BIGINT NOT NULL, tokens BIGINT NOT NULL,
        first_minute BIGINT NOT NULL, last_minute BIGINT NOT NULL,
        PRIMARY KEY (tag, started, run)
    ) {clustered};
    CREATE TABLE minutes (run BIGINT, tag BIGINT, minute BIGINT, PRIMARY KEY (run, tag, minute)) {clustered};
    {word_index}
    """,
]
_DERIVED_SINCE = 2  # the last version whose step empties all that is derived from the records
_BATCH = 500


def migrate(database: Database) -> None:
    """Bring the schema up to date, whole or not at all. Many processes may do so at once."""
    with database.reading() as connection:
        if _version(connection, database) == len(MIGRATIONS):
            return
    with database.writing() as connection:
        version = _version(connection, database)
        for migration in MIGRATIONS[version:]:
            for statement in migration.format(**connection.schema_words).split(";"):
                if statement.strip():
                    connection.execute(statement)
        if version < _DERIVED_SINCE:
            _add_records_again(connection, database)
        connection.execute("UPDATE meta SET version = ?", (len(MIGRATIONS),))


def _add_records_again(connection: StoreConnection, database: Database) -> None:
    """Each batch leaves before it is added under new ids, so that the database hardly grows."""
    [(last_run,)] = connection.execute("SELECT last_run FROM meta")
    if last_run > 5000:
        logger.warning(
            "byref: upgrading the store at %s, once. An interruption loses nothing.", database.name
        )
    sql = f"SELECT id, facts, body FROM records WHERE id > ? AND id < ? ORDER BY id LIMIT {_BATCH}"
    done = 0
    while rows := connection.execute(sql, (done, (last_run + 1) << RUN_SHIFT)):
        connection.execute("DELETE FROM records WHERE id > ? AND id <= ?", (done, rows[-1][0]))
        writing.add(connection, [writing.prepare_again(decode_facts(facts), body) for _, facts, body in rows])
        done = rows[-1][0]


def next_revision(connection: StoreConnection, database: Database) -> None:
    """Begin a change. It is refused if a newer byref has migrated the store since we opened it."""
    connection.execute("UPDATE meta SET revision = revision + 1")
    _refuse_newer(connection.execute("SELECT version FROM meta")[0][0], database)


def _version(connection: StoreConnection, database: Database) -> int:
    version: int = connection.execute("SELECT version FROM meta")[0][0] if connection.has_schema() else 0
    _refuse_newer(version, database)
    return version


def _refuse_newer(version: int, database: Database) -> None:
    if version > len(MIGRATIONS):
        raise UsageError(
            f"The store at {database.name} has version {version}, and this byref knows versions up to "
            f"{len(MIGRATIONS)}. Upgrade byref to use it."
        )
