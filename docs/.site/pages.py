"""A MkDocs hook that adds the pages which are no files under docs/.

These are the README, the changelog, the references that come from docstrings and from the commands' help,
and a page for each other file of the repository that a page links to, such as an example.
"""

import posixpath
import re
from importlib import import_module
from pathlib import Path
from typing import get_args

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

from byref.cli import COMMANDS, load_command
from byref.events import Event, Source

ROOT = Path(__file__).parents[2]
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
COMMANDS_PAGE = "generated/commands.md"
# `run`, `step` and `tool_call` return these, so users call their methods without importing them.
RECORDERS = [f"byref.record.api.{name}" for name in ("RecordedRun", "RecordedStep", "RecordedCall")]
# A code block is matched only so that nothing in it is taken for a link.
BLOCK_OR_LINK = re.compile(r"^```.*?^```$|\]\((?!\w+:)(?P<path>[^)#\s]+)", re.M | re.S)


def public_names() -> dict[str, list[str]]:
    """Each page of the API reference, with the full names that it describes."""
    return {
        "byref": exports("byref") + RECORDERS,
        "byref.events": [f"byref.events.{kind.__name__}" for kind in (*get_args(Event), Source)],
        "byref.testing": exports("byref.testing"),
        "byref.adapters": exports("byref.adapters.pydantic_ai") + exports("byref.adapters.langchain"),
    }


def exports(module: str) -> list[str]:
    return [f"{module}.{name}" for name in sorted(import_module(module).__all__, key=str.lower)]


def api_page(title: str, names: list[str]) -> str:
    # An event's own docstring describes some of its fields, and those have to be listed too.
    options = "\n    options: {show_if_no_docstring: true}" if title == "byref.events" else ""
    return "\n\n".join([f"# {title}", *(f"::: {name}{options}" for name in names)])


def commands_page() -> str:
    parts = ["# Commands", "This is what `byref COMMAND --help` prints. [The guide](../cli.md) has examples."]
    for name in COMMANDS:
        command = load_command(name)
        context = click.Context(
            command, info_name=f"byref {name}", terminal_width=88, **command.context_settings
        )
        parts += [f"## byref {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(parts)


def source_page(path: str) -> str:
    """Shows a file of the repository, or the files directly in one of its folders."""
    target = ROOT / path
    parts = ["---\nsearch: {exclude: true}\n---", f"# {path}"]
    for file in sorted(filter(Path.is_file, target.iterdir())) if target.is_dir() else [target]:
        parts.append(
            f'`````{file.suffix[1:] or "text"} title="{file.name}"\n{file.read_text("utf-8")}\n`````'
        )
    return "\n\n".join(parts)


def place_in_site(path: str) -> str:
    """Where the site has what the repository has at `path`."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return TOP_PAGES.get(path, f"source/{path}.md")


def with_site_links(path: str, linked: set[str]) -> str:
    """The page at `path`, with links that work in the site. Their targets are added to `linked`."""

    def move(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["path"]))
        linked.add(target)
        return "](" + posixpath.relpath(place_in_site(target), posixpath.dirname(place_in_site(path)) or ".")

    return BLOCK_OR_LINK.sub(move, (ROOT / path).read_text("utf-8"))


def on_config(config: MkDocsConfig) -> None:
    (reference,) = (section["Reference"] for section in config.nav if "Reference" in section)
    reference.append({"Python API": [{title: f"generated/{title}.md"} for title in public_names()]})
    reference.append({"Command line": [COMMANDS_PAGE]})
    if written := sorted((ROOT / "docs/reference").rglob("*.md")):
        reference.append({"Details": [page.relative_to(ROOT / "docs").as_posix() for page in written]})


def on_files(files: Files, config: MkDocsConfig) -> None:
    def add(place: str, text: str, inclusion: InclusionLevel = InclusionLevel.INCLUDED) -> None:
        files.append(File.generated(config, place, content=text, inclusion=inclusion))

    linked: set[str] = set()
    for page in files.documentation_pages():
        page.content_string = with_site_links(f"docs/{page.src_uri}", linked)
    for path, place in TOP_PAGES.items():
        add(place, with_site_links(path, linked))
    # A target that does not exist gets no page, so MkDocs reports the link.
    for path in sorted(linked):
        if place_in_site(path).startswith("source/") and (ROOT / path).exists():
            add(place_in_site(path), source_page(path), InclusionLevel.NOT_IN_NAV)
    for title, names in public_names().items():
        add(f"generated/{title}.md", api_page(title, names))
    add(COMMANDS_PAGE, commands_page())
