"""`byref ask`."""

import contextlib
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from byref.cli import options
from byref.cli.console import note
from byref.errors import ModelError, UsageError

if TYPE_CHECKING:
    from byref.chat import Chat
    from byref.chatfile.document import Document
    from byref.messages import Block, Content

MAX_PIPED_BYTES = 20_000_000
SILENT_STDIN_SECONDS = 3


@click.command()
@click.argument("prompt", nargs=-1, help="The question. Without one, a chat starts.")
@options.tools
@options.defer
@options.model
@options.connection
@click.option("--system", "-s", metavar="TEXT", help="The system text.")
@click.option(
    "--save",
    type=options.PATH,
    metavar="FILE.chat",
    help="Write the chat to this new file, with mentions of its tools and model.",
)
@click.option(
    "--attach",
    "-a",
    multiple=True,
    metavar="FILE",
    help="A PDF, text, image or audio, or its URL. Repeatable.",
)
@options.max_steps
@options.expand_answers
@options.no_record
def command(
    prompt: Sequence[str],
    tools: Sequence[Path],
    defer: Sequence[str],
    model: str | None,
    base_url: str | None,
    protocol: str | None,
    api_key_env: str | None,
    system: str | None,
    save: Path | None,
    attach: Sequence[str],
    max_steps: int,
    expand_answers: bool,
    no_record: bool,
) -> None:
    """Ask one question, or chat. The answer goes to stdout, and each call and result to stderr.

    Piped input, up to 20 MB, is put before the question, or is the question. It never answers a request for
    approval. If it takes over 3 seconds to start, add - as the last argument. An @ is plain text here.

    With any tool, references are on. What tools print and their progress go to stderr. Control characters
    from models and tools are printed as escapes, so that they cannot steer your terminal.
    """
    from byref.chat import Chat
    from byref.chatfile.document import Document
    from byref.chatfile.saver import FileSaver
    from byref.chatfile.script import Script
    from byref.cli.turns import PAUSED, exit_status, take_turn
    from byref.values.jsonform import encodable

    files = _attached(attach)
    on_terminal, words = sys.stdin.isatty(), list(prompt)
    wait = words[-1:] in ([], ["-"])
    parts = ["" if on_terminal else _piped(wait=wait), " ".join(words[:-1] if wait else words)]
    question = encodable("\n\n".join(part for part in parts if part.strip()))
    if not question and (prompt or not on_terminal):
        raise UsageError('The question is empty. Give one: byref ask "What is 2 + 2?"')
    document = Document(save, note) if save else None
    _refuse_existing(document)

    script = Script("", pick=options.model_picker(model, base_url, protocol, api_key_env), notify=note)
    offered = options.tools_at(tools, script.host(), defer)
    chat = Chat(
        script.model(),
        offered,
        system=system,
        tc_refs=bool(offered) or expand_answers,
        expand_answers=expand_answers,
        record=not no_record,
    )
    with document.folder.locked() if document else contextlib.nullcontext():
        if document:
            _refuse_existing(document)
            _start_file(document, chat, tools, mention_model=not base_url)
            chat.savers.append(FileSaver(chat, document))
        try:
            if not question:
                return _converse(chat, files, max_steps)
            status = exit_status(take_turn(chat, _with_files(question, files), max_steps))
        finally:
            if document:
                document.catch_up(more_follows=False)
    if status == PAUSED:
        then = (
            f"To decide, run: byref run {document.name}" if document else "Ask on a terminal, or add --save."
        )
        note(f"Nobody approved the call, so it did not run. {then}", "yellow")
    sys.exit(status)


def _attached(sources: Sequence[str]) -> "list[Block]":
    from byref.files import URL_STARTS, File

    return [File(each if each.lower().startswith(URL_STARTS) else Path(each)).to_block() for each in sources]


def _with_files(text: str, files: "list[Block]") -> "Content":
    return [*files, {"type": "text", "text": text}] if files else text


def _piped(*, wait: bool) -> str:
    """Unless told to wait, give up on a silent stdin: ssh, CI and parent processes leave theirs open."""
    first: list[bytes] = []
    reader = threading.Thread(target=lambda: first.append(os.read(sys.stdin.fileno(), 1)), daemon=True)
    reader.start()
    reader.join(None if wait else SILENT_STDIN_SECONDS)
    if not first:
        note(f"Nothing was piped in {SILENT_STDIN_SECONDS} s, so going on. To wait, end the command with -")
        sys.stdin = Path(os.devnull).open()  # noqa: SIM115 (what comes later must not answer an approval)
        return ""
    data = first[0] + sys.stdin.buffer.read(MAX_PIPED_BYTES)
    if len(data) > MAX_PIPED_BYTES:
        raise UsageError(f"The piped input is longer than the limit of {MAX_PIPED_BYTES:,} bytes.")
    from byref.reading import decode

    return decode(data, Path("stdin")).rstrip("\r\n")


def _refuse_existing(document: "Document | None") -> None:
    if document and document.path.exists() and document.path.stat().st_size:
        raise UsageError(f'{document.name} exists. To go on with it: byref run {document.name} --user "..."')


def _start_file(document: "Document", chat: "Chat", tools: Sequence[Path], *, mention_model: bool) -> None:
    """Begin with mentions of the model and the tools, so that `byref run` needs no options."""
    from byref.chatfile.context import Context
    from byref.chatfile.items import ModelChoice
    from byref.sources.load import is_tool_source, tool_files_in

    finder = Context().beside(document.path).finder()
    mentions = []
    with contextlib.suppress(UsageError):
        if mention_model and isinstance(finder.find(chat.model.name, ()), ModelChoice):
            mentions.append(f"@{{ {chat.model.name} }}")
    for file in (file for path in tools for file in (tool_files_in(path) if path.is_dir() else [path])):
        try:
            finder.folders.check(file)
            name = Path(os.path.relpath(file, document.path.parent)).as_posix()
        except ValueError:
            note(f"A mention cannot reach {file}, so pass it to byref run with --tools.")
            continue
        name = name.replace("|", "\\|").replace("}", "\\}")
        mentions.append(f"@{{ {name} }}" if is_tool_source(file) else f"@{{ {name} | tools }}")
    document.start(
        (document.writer.block("comment", " ".join(mentions)) if mentions else "")
        + (document.writer.message({"role": "system", "content": chat.system}) if chat.system else "")
    )


def _converse(chat: "Chat", files: "list[Block]", max_steps: int) -> None:
    from byref.cli.turns import exit_status, take_turn

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401  (it gives `input` line editing and a history)
    note(f"Chatting with {chat.model.name}. Ctrl-C stops a reply, and Ctrl-D or 'exit' ends the chat.")
    while True:
        try:
            if not sys.stdout.isatty():
                print("> ", end="", file=sys.stderr, flush=True)
            message = input("> " if sys.stdout.isatty() else "").strip()
        except (EOFError, KeyboardInterrupt):
            return note("")
        if message in ("exit", "quit"):
            return None
        try:
            if message:
                exit_status(take_turn(chat, _with_files(message, files), max_steps))
                files = []
        except KeyboardInterrupt:
            note("Stopped.", "yellow")
        except ModelError as error:
            note(str(error), "red")
