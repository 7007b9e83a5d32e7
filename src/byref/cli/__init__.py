"""The command line. Only the command in use is imported."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from byref import __version__
from byref.cli.terminal import safe
from byref.errors import ByrefError

if TYPE_CHECKING:
    import click

COMMANDS = {
    "ask": "Ask one question, or chat, with tools from files.",
    "run": "Continue a .chat file in place.",
    "test": "Replay .chat files, and check tools, prompts and models.",
    "tools": "Show tools as the model sees them.",
    "mcp": "Serve tools over MCP, with previews and references.",
    "login": "Log in to a remote MCP server.",
    "serve": "Start the Observatory: ingestion and web viewer.",
    "runs": "List recorded runs.",
    "show": "Show one recorded run.",
    "stats": "Count records, tokens and failures.",
    "prune": "Delete old records.",
    "copy": "Copy the records into PostgreSQL.",
}

USAGE = "\n".join(
    [
        "Usage: byref COMMAND [OPTIONS]\n",
        "LLM tool calling in which results travel by reference.\n",
        "Commands:",
        *(f"  {name:7}{summary}" for name, summary in COMMANDS.items()),
        "\nbyref COMMAND --help lists a command's options, and byref --version prints the version.",
    ]
)


def load_command(name: str) -> "click.Command":
    """One of `COMMANDS`, ready to run or to give its help."""
    command: click.Command = import_module(f"byref.cli.{name}").command
    command.context_settings.update(help_option_names=["--help", "-h"], show_default=True)
    return command


def main() -> None:
    for stream, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, stream) is None:  # closed by the caller
            setattr(sys, stream, open(os.devnull, mode))  # noqa: PTH123, SIM115
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in ("--help", "-h", "--version"):
        print(f"byref {__version__}" if name == "--version" else USAGE)
        return
    if name not in COMMANDS:
        print(f"byref: there is no command {name!r}.\n\n{USAGE}", file=sys.stderr)
        sys.exit(2)
    gc.set_threshold(20_000)  # Imports make many objects and no garbage, yet set off full collections.
    try:
        load_command(name)(arguments, prog_name=f"byref {name}")
    except (ByrefError, OSError) as error:
        print(f"byref: {safe(str(error))}", file=sys.stderr)
        sys.exit(2)
