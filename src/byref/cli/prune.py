import click

from byref.cli import records
from byref.cli.console import say
from byref.cli.records import open_store, print_json, runs_and_records
from byref.record.store.moments import parse_moment


@click.command()
@click.option(
    "--older-than",
    required=True,
    metavar="WHEN",
    help="An age (12h, 30d, 8w) or a time (2026-03-04, in UTC).",
)
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@records.database
@records.as_json
def command(older_than: str, dry_run: bool, database: str | None, as_json: bool) -> None:
    """Delete each run in which nothing has happened since the given time, with all its records.

    This is safe beside a running server. With SQLite it overwrites the text and shrinks the file, for which
    it needs some free space. A chat's later runs keep their whole conversation, so the text of a deleted
    turn is gone only once the rest of its chat is.
    """
    before = parse_moment(older_than, "--older-than")
    with open_store(database) as store:
        counts = store.prune(before, dry_run=dry_run)
    if as_json:
        print_json(counts)
    else:
        verb = "Would delete" if dry_run else "Deleted"
        say(f"{verb} {runs_and_records(counts)} from before {before.astimezone():%Y-%m-%d %H:%M %Z}.")
