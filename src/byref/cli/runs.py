import shutil
from typing import Annotated

import typer

from byref.cli.console import note
from byref.cli.records import (
    AsJson,
    Database,
    Since,
    Until,
    fitted,
    open_store,
    print_json,
    print_table,
)
from byref.observatory.pages.formats import dollars, duration
from byref.record.store.moments import parse_moment
from byref.record.store.results import RunFilter, RunSummary, Status
from byref.record.store.store import MAX_PAGE

Text = str | None


def command(
    search: Annotated[Text, typer.Argument(help="Words in a prompt, a reply, arguments or a result.")] = None,
    status: Annotated[Status | None, typer.Option(help="Runs with this status.")] = None,
    tool: Annotated[Text, typer.Option(metavar="NAME", help="Runs that called this tool.")] = None,
    model: Annotated[Text, typer.Option(metavar="NAME", help="Runs that asked this model.")] = None,
    session: Annotated[Text, typer.Option(metavar="ID", help="Runs of this session.")] = None,
    feedback: Annotated[Text, typer.Option(metavar="SCORE", help="thumbs_up, thumbs_down or any.")] = None,
    failed_calls: Annotated[
        bool, typer.Option("--failed-calls", help="Runs in which a call failed.")
    ] = False,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, help="The most runs to list.")] = 20,
    database: Database = None,
    as_json: AsJson = False,
) -> None:
    """List recorded runs, newest first."""
    where = RunFilter(
        search=search,
        status=status,
        tool=tool,
        model=model,
        session=session,
        feedback=feedback,
        failed_calls=failed_calls,
        since=parse_moment(since, "--since"),
        until=parse_moment(until, "--until"),
    )
    with open_store(database) as store:
        page = store.runs(where, limit=min(limit, MAX_PAGE))
        runs = page.runs
        while page.next and len(runs) < limit:
            page = store.runs(where, limit=min(limit - len(runs), MAX_PAGE), cursor=page.next)
            runs += page.runs
    if as_json:
        print_json(runs)
    elif runs:
        _print(runs)
    elif where == RunFilter():
        note(f"No runs in {store.name} yet. Record one with Chat(..., record=True).")
    else:
        note("No run matches.")
    if page.next:
        note(f"There are more than these {limit}; raise --limit to see them.")


def _print(runs: list[RunSummary]) -> None:
    heads = ["RUN", "STARTED", "STATUS", "TOOK", "CALLS", "FAILED", "COST", "PROMPT"]
    taken = 66 + max(len(run.run_id) for run in runs)
    room = max(20, shutil.get_terminal_size((200, 0)).columns - taken)
    rows = [
        [
            run.run_id,
            f"{run.start_time.astimezone():%Y-%m-%d %H:%M:%S}",
            run.status,
            duration(run.duration_ms),
            str(run.tool_calls),
            str(run.failed_calls),
            dollars(run.cost),
            fitted(run.prompt, room),
        ]
        for run in runs
    ]
    print_table(heads, rows, numbers=range(3, 7))
