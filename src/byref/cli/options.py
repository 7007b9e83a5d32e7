"""The options that the commands for chats share."""

import os
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from byref.cli.console import confirm
from byref.errors import UsageError, suggestion

if TYPE_CHECKING:
    from byref.chatfile.context import Context
    from byref.chatfile.script import Pick
    from byref.models.model import Model
    from byref.sources.host import ToolHost
    from byref.tools.tool import Tool


def _no_record(given: bool) -> bool:
    if given:
        os.environ.pop("BYREF_RECORD", None)  # otherwise a chat inside a tool would still be recorded
    return given


Tools = Annotated[
    list[Path] | None,
    Option(
        "--tools",
        "-t",
        metavar="PATH",
        help="A Python file, a NAME.tool.* file, a folder of those, or an mcpServers JSON file. Repeatable.",
    ),
]
Deferred = Annotated[
    list[str] | None,
    Option(
        "--defer",
        metavar="NAME",
        help="Leave this tool out of the tool list, for the model to search. * is a wildcard. Repeatable.",
    ),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model", "-m", metavar="NAME", help="By default the file's model, else BYREF_MODEL, else local."
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url",
        metavar="URL",
        help="A server of your own, which gets the model's name as it is. "
        "The only key that goes there is that of --api-key-env.",
    ),
]
Protocol = Annotated[
    str | None,
    Option(
        "--protocol", metavar="NAME", help="openai-chat (the default), openai-responses, anthropic or gemini."
    ),
]
KeyVariable = Annotated[
    str | None,
    Option("--api-key-env", metavar="VARIABLE", help="The environment variable that holds the key."),
]
MaxSteps = Annotated[int, Option("--max-steps", min=0, help="The most rounds of calls for one message.")]
ExpandAnswers = Annotated[
    bool, Option("--expand-answers", help="Let the model put results into its answer, without retyping them.")
]
NoRecord = Annotated[bool, Option("--no-record", callback=_no_record, help="Write no record of the run.")]
SearchPath = Annotated[
    list[Path] | None,
    Option("--path", metavar="FOLDER", help="Let mentions reach this folder too. Repeatable."),
]
Variables = Annotated[
    list[str] | None, Option("--set", metavar="NAME=TEXT", help="Give the mention @NAME a text. Repeatable.")
]


def context_from(path: list[Path] | None, variables: list[str] | None) -> "Context":
    from byref.chatfile.context import make_context

    if odd := [each for each in variables or () if "=" not in each]:
        raise UsageError(f"--set takes NAME=TEXT, not {odd[0]!r}.")
    return make_context(dict(each.split("=", 1) for each in variables or ()), path=path or ())


def tools_at(
    paths: Iterable[Path] | None, host: "ToolHost", deferred: list[str] | None = None
) -> "tuple[Tool, ...]":
    from byref.sources.load import tools_from
    from byref.tools.making import as_tools

    tools = as_tools([tools_from(path, host) for path in paths or ()])
    names = names_matching(deferred, tools, "--defer")
    return tuple(tool.with_options(defer=True) if tool.name in names else tool for tool in tools)


def names_matching(patterns: list[str] | None, tools: "Iterable[Tool]", option: str) -> set[str]:
    names, found = [tool.name for tool in tools], set()
    for pattern in patterns or ():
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
