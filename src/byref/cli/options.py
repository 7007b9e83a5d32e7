"""The options that the commands for chats share."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from byref.cli.console import confirm
from byref.errors import UsageError, suggestion

if TYPE_CHECKING:
    from byref.chatfile.context import Context
    from byref.chatfile.script import Pick
    from byref.models.model import Model
    from byref.sources.host import ToolHost
    from byref.tools.tool import Tool


PATH = click.Path(path_type=Path)
one_or_more_paths = partial(click.argument, type=PATH, nargs=-1, required=True)


def _no_record(_context: click.Context, _option: click.Parameter, given: bool) -> bool:
    if given:
        os.environ.pop("BYREF_RECORD", None)  # otherwise a chat inside a tool would still be recorded
    return given


tools = click.option(
    "--tools",
    "-t",
    type=PATH,
    multiple=True,
    metavar="PATH",
    help="A Python file, a NAME.tool.* file, a folder of those, or an mcpServers JSON file. Repeatable.",
)
defer = click.option(
    "--defer",
    multiple=True,
    metavar="NAME",
    help="Leave this tool out of the tool list, for the model to search. * is a wildcard. Repeatable.",
)
model = click.option(
    "--model", "-m", metavar="NAME", help="By default the file's model, else BYREF_MODEL, else local."
)
_base_url = click.option(
    "--base-url",
    metavar="URL",
    help="A server of your own, which gets the model's name as it is. "
    "The only key that goes there is that of --api-key-env.",
)
_protocol = click.option(
    "--protocol", metavar="NAME", help="openai-chat (the default), openai-responses, anthropic or gemini."
)
_api_key_env = click.option(
    "--api-key-env", metavar="VARIABLE", help="The environment variable that holds the key."
)
max_steps = click.option(
    "--max-steps",
    type=click.IntRange(0),
    default=10,
    metavar="N",
    help="The most rounds of calls for one message.",
)
expand_answers = click.option(
    "--expand-answers", is_flag=True, help="Let the model put results into its answer, without retyping them."
)
no_record = click.option("--no-record", is_flag=True, callback=_no_record, help="Write no record of the run.")
path = click.option(
    "--path",
    type=PATH,
    multiple=True,
    metavar="FOLDER",
    help="Let mentions reach this folder too. Repeatable.",
)
variables = click.option(
    "--set",
    "variables",
    multiple=True,
    metavar="NAME=TEXT",
    help="Give the mention @NAME a text. Repeatable.",
)


def connection(command: Callable[..., None]) -> Callable[..., None]:
    """The options that say how the model is reached."""
    return _base_url(_protocol(_api_key_env(command)))


def context_from(path: Sequence[Path], variables: Sequence[str]) -> "Context":
    from byref.chatfile.context import make_context

    if odd := [each for each in variables if "=" not in each]:
        raise UsageError(f"--set takes NAME=TEXT, not {odd[0]!r}.")
    return make_context(dict(each.split("=", 1) for each in variables), path=path)


def tools_at(paths: Iterable[Path], host: "ToolHost", deferred: Sequence[str] = ()) -> "tuple[Tool, ...]":
    from byref.sources.load import tools_from
    from byref.tools.making import as_tools

    tools = as_tools([tools_from(path, host) for path in paths])
    names = names_matching(deferred, tools, "--defer")
    return tuple(tool.with_options(defer=True) if tool.name in names else tool for tool in tools)


def names_matching(patterns: Sequence[str], tools: "Iterable[Tool]", option: str) -> set[str]:
    names, found = [tool.name for tool in tools], set()
    for pattern in patterns:
        if not (matches := [name for name in names if fnmatchcase(name, pattern)]):
            raise UsageError(f"{option} {pattern!r} matches no tool.{suggestion(pattern, names)}")
        found.update(matches)
    return found


def model_picker(
    name: str | None, base_url: str | None, protocol: str | None, key_variable: str | None
) -> "Pick":
    from byref.chatfile.script import picker

    if key_variable and not os.environ.get(key_variable):
        # The message does not quote the value, since the user may have passed the key itself.
        raise UsageError("--api-key-env takes the name of an environment variable that is set.")
    pick = picker(
        name, base_url=base_url, protocol=protocol, api_key=key_variable and os.environ[key_variable]
    )
    allowed: set[str] = set()

    def pick_and_ask(mentioned: "Model | str | None") -> "Model":
        if base_url and not (name or mentioned or os.environ.get("BYREF_MODEL")):
            raise UsageError("--base-url needs the model's name at that server: add --model NAME.")
        model = pick(mentioned)
        if not base_url and model.name.partition("/")[0] == "local" and model.name not in allowed:
            _ask_before_download(model.name)
            allowed.add(model.name)
        return model

    return pick_and_ask


def _ask_before_download(name: str) -> None:
    if not sys.stderr.isatty():
        return
    from byref.models.local import pending_download

    if (size := pending_download(name)) is None:
        return
    instead = "To use a provider instead, set its key and pass --model, such as --model claude-sonnet-5-6."
    if (
        confirm(f"The model {name} has to be downloaded once: {size / 1e9:.1f} GB.\n{instead}\nDownload it?")
        is not True
    ):
        raise UsageError(f"Nothing was downloaded. {instead}")
