"""Output, notices and questions. The last two go to stderr, so that stdout holds the answer alone."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import click

from byref.cli.terminal import safe
from byref.errors import UsageError

LINE_LENGTH = 200


def say(text: str, colour: str | None = None) -> None:
    """A line of a command's own output, also on a terminal that lacks some of its characters."""
    encoding = sys.stdout.encoding or "utf-8"
    click.secho(safe(text).encode(encoding, "backslashreplace").decode(encoding), fg=colour)


def note(text: str, colour: str | None = None) -> None:
    click.secho(safe(text), err=True, fg=colour)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not (record.name == "byref" and record.exc_info):  # a tool's failure shows as its result
            note(record.getMessage(), "yellow")


@contextlib.contextmanager
def running_tools() -> Iterator[TextIO]:
    """Yields the real stdout. What tools and their child processes print goes to stderr meanwhile."""
    log, notices = logging.getLogger("byref"), _Notices(logging.WARNING)
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace") as out:
        os.dup2(2, 1)
        log.addHandler(notices)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield out
        except SystemExit as error:  # the tool's exit status must not be taken for the command's
            raise UsageError(f"A tool called sys.exit({error.code!r}). Have it raise an exception.") from None
        finally:
            log.removeHandler(notices)
            os.dup2(out.fileno(), 1)


def one_line(text: str) -> str:
    line = " ".join(text[: 2 * LINE_LENGTH].split())
    return line if len(text) <= LINE_LENGTH else f"{line[:LINE_LENGTH]}... ({len(text):,} characters)"


def confirm(question: str) -> bool | None:
    """Yes or no, from stdin, or from the terminal once stdin has ended. None if nobody answers."""
    click.echo(f"{safe(question)} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    from_terminal = bool(answer) and sys.stdin.isatty()
    if not answer and sys.stderr.isatty() and not (sys.stdin and sys.stdin.isatty()):
        with contextlib.suppress(OSError), Path("CON" if os.name == "nt" else "/dev/tty").open() as terminal:
            from_terminal = bool(answer := terminal.readline())
    if not from_terminal:
        note(one_line(answer))
    return answer.strip().lower() in ("y", "yes") if answer else None
