"""`byref test`."""

import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from byref.cli import options
from byref.cli.console import note, running_tools, say
from byref.errors import UsageError

if TYPE_CHECKING:
    from byref.chatfile.replay import Outcome

DIFF_LINES = 60
DIFF_WIDTH = 200
COMPARED_LINES = 2_000  # difflib takes quadratic time


def command(
    files: Annotated[list[Path], Argument(metavar="FILE.chat...", help="Chat files, or folders of them.")],
    tools: options.Tools = None,
    allow: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run this tool though it is not read-only. Repeatable.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(metavar="REGEX", help="Leave out parts of results that vary. Repeatable.")
    ] = None,
    update: Annotated[bool, Option("--update", help="Write the new results into the files.")] = False,
    path: options.SearchPath = None,
    variables: options.Variables = None,
) -> None:
    """Run the calls of chat files again, with no model, and fail where a result differs.

    Only read-only tools and those named by --allow run. A file in which nothing was checked fails.
    """
    from byref.chatfile.replay import replay, varying_in
    from byref.chatfile.script import Script
    from byref.chatfile.session import opened
    from byref.chatfile.update import update as write_results
    from byref.errors import suggestion

    try:
        varying = [re.compile(pattern) for pattern in ignore or ()]
    except re.error as error:
        raise UsageError(f"--ignore {error.pattern!r} is no regular expression: {error}.") from None
    context = options.context_from(path, variables)
    known, status = set[str](), 0
    for file in _chat_files(files):
        try:
            with opened(file, save=update) as document, running_tools():
                script = Script(document, context)
                offered = script.tools(options.tools_at(tools, script.host()))
                known |= {tool.name for tool in offered}
                outcomes = list(replay(script, offered, allow or (), varying + varying_in(script)))
                if changed := [each for each in outcomes if update and each.differs and each.ran]:
                    write_results(script, changed)
        except UsageError as error:
            note(f"byref: {error}", "red")
            status = 2
        else:
            status = max(status, _report(document.name, outcomes, updated=update))
    if status < 2 and (name := min(set(allow or ()) - known, default=None)):
        raise UsageError(f"--allow names {name!r}, and there is no such tool.{suggestion(name, known)}")
    raise Exit(status)


def _chat_files(paths: list[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = [file for file in path.rglob("*.chat") if not file.name.endswith(".tool.chat")]
        if path.is_dir() and not found:
            raise UsageError(f"The folder {path} holds no .chat file.")
        files += sorted(found) or [path]
    return files


def _report(name: str, outcomes: list["Outcome"], *, updated: bool) -> int:
    counts: Counter[str] = Counter()
    for outcome in outcomes:
        place = f"{outcome.block.source}:{outcome.block.line}: {outcome.call['function']['name']}"
        if outcome.skipped:
            kind = "skipped"
            say(f"{place} skipped: {outcome.skipped}", "yellow")
        elif outcome.ran is None:
            kind = "failed"
            say(f"{place} failed: {outcome.actual}", "red")
        elif outcome.differs:
            kind = "updated" if updated else "failed"
            say(f"{place} {'was updated' if updated else 'gives another result'}:", "red")
            _show_diff(outcome.expected, outcome.actual)
        else:
            kind = "passed"
        counts[kind] += 1
    summary = [
        f"{counts[kind]} {kind}" for kind in ("passed", "failed", "updated", "skipped") if counts[kind]
    ]
    unchecked = counts["skipped"] == len(outcomes)
    failed = unchecked or counts["failed"] > 0
    summary += ["nothing was checked"] if unchecked else []
    say(f"{'FAIL' if failed else 'ok'} {name}: {', '.join(summary)}", "red" if failed else "green")
    return int(failed)


def _show_diff(expected: str, actual: str) -> None:
    from difflib import unified_diff

    # Long lines are folded, so that a difference far to the right still shows.
    old, new = (re.findall(rf"[^\n]{{1,{DIFF_WIDTH}}}\n?|\n", text) for text in (expected, actual))
    same = next(
        (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1]),
        min(len(old), len(new)),
    )
    start = max(same - 3, 0)
    lines = unified_diff(old[start : start + COMPARED_LINES], new[start : start + COMPARED_LINES])
    say("  --- stored\n  +++ now")
    for line in islice(lines, 3, DIFF_LINES):
        text = "..." if line.startswith("@@") else line.removesuffix("\n").replace("\r", "\\r")
        say(f"  {text}", {"-": "red", "+": "green"}.get(line[0]))
    if next(lines, None):
        say("  ... and more")
    if expected.split() == actual.split():
        say("  Only white space differs.")
