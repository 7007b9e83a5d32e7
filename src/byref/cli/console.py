"""Output, notices and questions. The last two go to stderr, so that stdout holds the answer alone."""

import contextlib
import os
import sys
from pathlib import Path

import typer

from byref.cli.terminal import safe

LINE_LENGTH = 200


def say(text: str, colour: str | None = None) -> None:
    """A line of a command's own output, also on a terminal that lacks some of its characters."""
    encoding = sys.stdout.encoding or "utf-8"
    typer.secho(safe(text).encode(encoding, "backslashreplace").decode(encoding), fg=colour)


def note(text: str, colour: str | None = None) -> None:
    typer.secho(safe(text), err=True, fg=colour)


def one_line(text: str) -> str:
    line = " ".join(text[: 2 * LINE_LENGTH].split())
    return line if len(text) <= LINE_LENGTH else f"{line[:LINE_LENGTH]}... ({len(text):,} characters)"


def confirm(question: str) -> bool | None:
    """Yes or no, from stdin, or from the terminal once stdin has ended. None if nobody answers."""
    typer.echo(f"{safe(question)} [y/N] ", err=True, nl=False)
    answer = sys.stdin.readline() if sys.stdin else ""
    from_terminal = bool(answer) and sys.stdin.isatty()
    if not answer and sys.stderr.isatty() and not (sys.stdin and sys.stdin.isatty()):
        with contextlib.suppress(OSError), Path("CON" if os.name == "nt" else "/dev/tty").open() as terminal:
            from_terminal = bool(answer := terminal.readline())
    if not from_terminal:
        note(one_line(answer))
    return answer.strip().lower() in ("y", "yes") if answer else None
