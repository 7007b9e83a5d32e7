"""`byref test`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from byref.cli import options
from byref.cli.console import running_tools
from byref.errors import UsageError, suggestion

if TYPE_CHECKING:
    from byref.chatfile.replay.attempts import Contender
    from byref.cli.test_report import FileReport, Reporter


@click.command()
@options.one_or_more_paths("files", metavar="FILE.chat...", help="Chat files, or folders of them.")
@options.tools
@click.option(
    "--allow",
    multiple=True,
    metavar="NAME",
    help="Run this tool though it is not read-only or needs approval. Repeatable. Not with --model.",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="REGEX",
    help="Leave out the parts of results and arguments that match. Repeatable.",
)
@click.option("--update", is_flag=True, help="Write the new results into the files. Not with --model.")
@click.option(
    "--model",
    "-m",
    "models",
    multiple=True,
    metavar="NAME",
    help="Ask this model each turn again. Repeatable.",
)
@click.option(
    "--system",
    "systems",
    type=options.PATH,
    multiple=True,
    metavar="FILE",
    help="Give it this system text, not the file's. Repeatable.",
)
@click.option(
    "--repeat", type=click.IntRange(1), default=1, metavar="N", help="Ask it each turn this many times."
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print one JSON object with files, scores and attempts. All else goes to stderr.",
)
@click.option(
    "--max-steps",
    type=click.IntRange(0),
    metavar="N",
    help="The most rounds of calls for one turn. By default 10, or twice the stored ones.",
)
@options.defer
@options.connection
@options.path
@options.variables
@options.no_record
def command(
    files: Sequence[Path],
    tools: Sequence[Path],
    allow: Sequence[str],
    ignore: Sequence[str],
    update: bool,
    models: Sequence[str],
    systems: Sequence[Path],
    repeat: int,
    as_json: bool,
    max_steps: int | None,
    defer: Sequence[str],
    base_url: str | None,
    protocol: str | None,
    api_key_env: str | None,
    path: Sequence[Path],
    variables: Sequence[str],
    no_record: bool,
) -> None:
    """Run the calls of chat files again, and fail where a result differs.

    Only read-only tools and those named by --allow run. A file in which nothing was checked fails.

    With --model, that model is also asked each turn again. No effect runs. The turn passes if the model asks
    for the stored effects and meets the file's expectations. --base-url, --protocol and --api-key-env hold
    for every model.
    """
    from byref.chatfile.replay.patterns import TypedPattern
    from byref.chatfile.replay.suite import ChatSuite
    from byref.chatfile.replay.update import update as write_results
    from byref.chatfile.session import opened
    from byref.cli.test_report import Reporter

    if models and (allow or update):
        raise UsageError("With --model no effect runs and no file changes. Leave out --allow and --update.")
    if not models and (systems or repeat > 1 or base_url or max_steps is not None):
        raise UsageError("--system, --repeat, --base-url and --max-steps need --model NAME.")
    varying = [TypedPattern(pattern, "--ignore") for pattern in ignore]
    context = options.context_from(path, variables)
    contenders = contenders_from(models, systems, base_url, protocol, api_key_env)
    reporter, known = Reporter(contenders, as_json=as_json), set[str]()
    for file in _chat_files(files):
        try:
            with opened(file, save=update) as document, running_tools():
                suite = ChatSuite(
                    document, context, partial(options.tools_at, tools, deferred=defer), varying
                )
                known |= {tool.name for tool in suite.tools}
                examiner = suite.examiner if contenders else None
                outcomes = suite.check_results(allow)
                if update:
                    write_results(suite.script, outcomes)
        except UsageError as error:
            reporter.add_bad_file(str(file), error)
        else:
            reporter.add_file(suite, outcomes, examiner)
    if not reporter.bad_files and (name := min(set(allow) - known, default=None)):
        raise UsageError(f"--allow names {name!r}, and there is no such tool.{suggestion(name, known)}")
    _ask_again(reporter.files, contenders, repeat, reporter, max_steps=max_steps, record=not no_record)
    sys.exit(reporter.finish())


def _ask_again(
    files: "list[FileReport]",
    contenders: "list[Contender]",
    repeat: int,
    reporter: "Reporter",
    *,
    max_steps: int | None,
    record: bool,
) -> None:
    """One contender after another, since a local model takes long to load."""
    turns = [(file, turn) for file in files for turn in file.turns_to_ask()]
    total = len(contenders) * len(turns) * repeat
    for contender in contenders:
        for file, turn in turns:
            assert file.examiner is not None
            for _ in range(repeat):
                with running_tools():
                    attempt = file.examiner.attempt(turn, contender, max_steps=max_steps, record=record)
                reporter.add_attempt(file, attempt, total)


def contenders_from(
    models: Sequence[str],
    systems: Sequence[Path],
    base_url: str | None = None,
    protocol: str | None = None,
    key_variable: str | None = None,
) -> "list[Contender]":
    """Each model with each system text."""
    from byref.chatfile.replay.attempts import Contender
    from byref.reading import read_text

    texts = {str(file): read_text(file).replace("\r\n", "\n").strip() for file in systems}
    contenders = []
    for name in dict.fromkeys(models):
        model = options.model_picker(name, base_url, protocol, key_variable)(None)
        contenders += [Contender(name, model, *each) for each in texts.items()] or [Contender(name, model)]
    return contenders


def _chat_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        found = [file for file in path.rglob("*.chat") if not file.name.endswith(".tool.chat")]
        if path.is_dir() and not found:
            raise UsageError(f"The folder {path} holds no .chat file.")
        files += sorted(found) or [path]
    return files
