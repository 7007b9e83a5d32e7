import sys

import click

from byref.cli import records
from byref.cli.console import say
from byref.cli.records import open_store, print_json, runs_and_records
from byref.record.store.results import Counts
from byref.record.store.store import Store


@click.command()
@click.argument("url", envvar="BYREF_DATABASE", help="The target's postgresql:// URL.")
@records.as_json
def command(url: str, as_json: bool) -> None:
    """Copy the SQLite store in BYREF_HOME into PostgreSQL. Running it again doubles nothing."""
    with Store(url) as target, open_store(None) as source:
        counts = source.copy_to(target, _show_progress)
    if as_json:
        print_json(counts)
    else:
        say(f"Copied {runs_and_records(counts)} from {source.name} to {target.name}.")


def _show_progress(counts: Counts) -> None:
    if sys.stderr.isatty():
        print(f"{counts.records:,} records", end="\r", file=sys.stderr)
