import shutil
from collections.abc import Sequence
from typing import get_args

import click

from byref.cli import records
from byref.cli.console import note
from byref.cli.records import (
    fitted,
    open_store,
    print_json,
    print_table,
)
from byref.errors import UsageError
from byref.observatory.pages.formats import dollars, duration
from byref.record.store.moments import parse_moment
from byref.record.store.results import Outcome, RunFilter, RunSummary, Sort, Status
from byref.record.store.store import MAX_PAGE


@click.command()
@click.argument("search", required=False, help="Words in prompts, replies, calls or metadata.")
@click.option("--status", type=click.Choice(get_args(Status)), help="Runs with this status.")
@click.option("--tool", metavar="NAME", help="Runs that called this tool.")
@click.option("--model", metavar="NAME", help="Runs that asked this model.")
@click.option("--session", metavar="ID", help="Runs of this session.")
@click.option("--feedback", metavar="SCORE", help="thumbs_up, thumbs_down or any.")
@click.option("--failed-calls", is_flag=True, help="Runs in which a call failed.")
@click.option("--outcome", type=click.Choice(get_args(Outcome)), help="Runs in which a call went this way.")
@click.option(
    "--metadata", multiple=True, metavar="KEY=VALUE", help="Runs with this metadata. Can be repeated."
)
@records.since
@records.until
@click.option(
    "--sort",
    type=click.Choice(get_args(Sort)),
    default="newest",
    help="What comes first: the newest, or the greatest.",
)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, metavar="N", help="The most runs to list.")
@records.database
@records.as_json
def command(
    search: str | None,
    status: Status | None,
    tool: str | None,
    model: str | None,
    session: str | None,
    feedback: str | None,
    failed_calls: bool,
    outcome: Outcome | None,
    metadata: Sequence[str],
    since: str | None,
    until: str | None,
    sort: Sort,
    limit: int,
    database: str | None,
    as_json: bool,
) -> None:
    """List recorded runs, by default the newest first."""
    where = RunFilter(
        search=search,
        status=status,
        tool=tool,
        model=model,
        session=session,
        feedback=feedback,
        failed_calls=failed_calls,
        outcome=outcome,
        metadata=_pairs(metadata),
        since=parse_moment(since, "--since"),
        until=parse_moment(until, "--until"),
    )
    with open_store(database) as store:
        page = store.runs(where, sort=sort, limit=min(limit, MAX_PAGE))
        runs = page.runs
        while page.next and len(runs) < limit:
            page = store.runs(where, sort=sort, limit=min(limit - len(runs), MAX_PAGE), cursor=page.next)
            runs += page.runs
        count = store.count(where) if page.next else None
    if as_json:
        print_json(runs)
    elif runs:
        _print(runs)
    elif where == RunFilter():
        note(f"No runs in {store.name} yet. Record one with Chat(..., record=True).")
    else:
        note("No run matches.")
    if count:
        total = f"{count.total:,}" if count.total_is_exact else f"at least {max(count.total, limit + 1):,}"
        note(f"These are {limit:,} of {total} runs; raise --limit to see more.")


def _pairs(given: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in given:
        key, has_value, value = text.partition("=")
        if not has_value or pairs.setdefault(key, value) != value:
            raise UsageError(
                "--metadata takes KEY=VALUE, such as customer=acme, with one value for each key."
            )
    return pairs


def _print(runs: list[RunSummary]) -> None:
    heads = ["RUN", "STARTED", "STATUS", "TOOK", "CALLS", "FAILED", "TOKENS", "COST", "PROMPT"]
    taken = 76 + max(len(run.run_id) for run in runs)
    room = max(20, shutil.get_terminal_size((200, 0)).columns - taken)
    rows = [
        [
            run.run_id,
            f"{run.start_time.astimezone():%Y-%m-%d %H:%M:%S}",
            run.status,
            duration(run.duration_ms),
            str(run.tool_calls),
            str(run.failed_calls),
            f"{run.input_tokens + run.output_tokens:,}",
            dollars(run.cost, run.unpriced_steps),
            fitted(run.prompt, room),
        ]
        for run in runs
    ]
    print_table(heads, rows, numbers=range(3, 8))
