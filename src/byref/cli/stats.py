import click

from byref.cli import records
from byref.cli.console import say
from byref.cli.records import (
    open_store,
    print_json,
    print_table,
    usage_line,
)
from byref.errors import missing_extra
from byref.models import prices
from byref.observatory.pages.formats import dollars, duration, percent
from byref.record.store.entries import UNNAMED
from byref.record.store.moments import parse_moment
from byref.record.store.results import ModelStats, Stats, ToolStats


@click.command()
@records.since
@records.until
@records.database
@records.as_json
def command(since: str | None, until: str | None, database: str | None, as_json: bool) -> None:
    """Count runs, steps and tool calls, with failures, latency, tokens and cost."""
    span = parse_moment(since, "--since"), parse_moment(until, "--until")
    with open_store(database) as store:
        stats = store.stats(*span)
    if as_json:
        print_json(stats)
        return
    others = _others(stats)
    say(f"runs        {stats.runs:,} ({stats.failed_runs:,} failed)")
    say(f"steps       {stats.steps:,} ({stats.failed_steps:,} failed)")
    say(f"tool calls  {stats.tool_calls:,} ({stats.failed_calls:,} failed{others and f', {others}'})")
    say(f"tokens      {usage_line(stats)}")
    heads = ["CALLS", "FAILED", "P50", "P95"]
    if stats.tools:
        say("")
        rows = [[*_cells(tool), _others(tool)] for tool in stats.tools]
        print_table(["TOOL", *heads, "OTHER OUTCOMES" if others else ""], rows, numbers=range(1, 5))
    if stats.models:
        say("")
        rows = [
            [
                *_cells(model),
                f"{model.input_tokens:,}",
                f"{model.output_tokens:,}",
                dollars(model.cost, model.unpriced_steps),
            ]
            for model in stats.models
        ]
        print_table(["MODEL", *heads, "TOKENS IN", "TOKENS OUT", "COST"], rows, numbers=range(1, 8))
    if stats.unpriced_steps and not prices.installed():
        say(f"\n{missing_extra('prices', 'Pricing steps as they are stored')}")


def _others(calls: Stats | ToolStats) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(calls.other_outcomes.items()))


def _cells(each: ToolStats | ModelStats) -> list[str]:
    failed = f"{each.errors:,} ({percent(each.error_rate)})" if each.errors else "0"
    return [each.name or UNNAMED, f"{each.calls:,}", failed, duration(each.p50_ms), duration(each.p95_ms)]
