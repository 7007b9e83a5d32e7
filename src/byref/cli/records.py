"""What the commands on records share: their options, and how they print."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click
import msgspec

from byref.cli.console import note, say
from byref.cli.terminal import safe
from byref.observatory.pages.formats import dollars, plural
from byref.record.store.results import Counts, RunSummary, Stats
from byref.record.store.store import Store

database = click.option(
    "--database",
    show_envvar=True,
    envvar="BYREF_DATABASE",
    metavar="URL",
    help="A postgresql:// URL, in place of the SQLite store in BYREF_HOME.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
since = click.option(
    "--since",
    metavar="WHEN",
    help="From this age (15m, 24h, 7d, 4w) or ISO 8601 time on. A time without a zone is in UTC.",
)
until = click.option("--until", metavar="WHEN", help="Up to this age or time.")


def open_store(database: str | None) -> Store:
    store = Store(database)
    if (waiting := store.backlog()) > 20_000:
        note(f"Indexing {waiting:,} new records first. An interruption loses none.")
    return store


def print_json(value: Any) -> None:
    """In ASCII, so that recorded text cannot steer a terminal and any locale can print it."""
    print(json.dumps(msgspec.to_builtins(value), indent=2).replace("\x7f", "\\u007f"))


def fitted(text: str, width: int = 200) -> str:
    """One line of at most this width."""
    line = safe(" ".join(text[: 4 * width].split()))
    return line if len(line) <= width and len(text) <= 4 * width else f"{line[: width - 3]}..."


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]], numbers: range) -> None:
    """Plain columns, fit for `grep` too. Those in `numbers` are aligned on the right."""
    from rich.cells import cell_len

    lines = [list(heads), *([fitted(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, line, strict=True)]
        cells = [gaps[i] + cell if i in numbers else cell + gaps[i] for i, cell in enumerate(line)]
        say("  ".join(cells).rstrip())


def runs_and_records(counts: Counts) -> str:
    return f"{plural(counts.runs, 'run')} ({plural(counts.records, 'record')})"


def usage_line(usage: RunSummary | Stats) -> str:
    line = f"{usage.input_tokens:,} in ({usage.cached_tokens:,} cached), {usage.output_tokens:,} out"
    if usage.saved_tokens:
        effect = "saved by" if usage.saved_tokens > 0 else "more than without"
        line += f", about {abs(usage.saved_tokens):,} {effect} references"
    if usage.cost is not None:
        line += f"; {dollars(usage.cost, usage.unpriced_steps)}"
    if usage.unpriced_steps:
        line += f"; no price for {plural(usage.unpriced_steps, 'step')}"
    return line
