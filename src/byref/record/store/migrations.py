"""The schema, as the steps that build it. A released step never changes: add one."""

from byref.errors import UsageError
from byref.record.store.database import Database, StoreConnection

# Times are microseconds since the epoch. The columns `summary`, `facts`, `tally` and `body` hold JSON.
#   runs     one row for each run that any record names; `seq` numbers them and is never reused
#   records  `id` is the run's `seq` and then a counter, so that a run's records lie together
#   tags     what a run can be found by (a tool, a status, ...), hashed, in the order of the list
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
]


def migrate(database: Database) -> None:
    """Bring the schema up to date, whole or not at all. Many processes may do so at once."""
    with database.reading() as connection:
        if _version(connection, database) == len(MIGRATIONS):
            return
    with database.writing() as connection:
        for migration in MIGRATIONS[_version(connection, database) :]:
            for statement in migration.format(**connection.schema_words).split(";"):
                if statement.strip():
                    connection.execute(statement)
        connection.execute("UPDATE meta SET version = ?", (len(MIGRATIONS),))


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
