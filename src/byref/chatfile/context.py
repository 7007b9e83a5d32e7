"""What the mentions of a chat file mean: the caller's own names, then files, then models."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from byref import bridge
from byref.chatfile.items import Image, Item, ModelChoice, Processor, Text, Tools
from byref.chatfile.reach import ReachableFolders
from byref.errors import UsageError
from byref.files import File
from byref.messages import to_block
from byref.models.model import Model
from byref.models.providers import PROVIDERS
from byref.reading import TOOL_FILE, shown
from byref.sources.load import is_tool_source, tools_from
from byref.sources.schemas import make_tool
from byref.tools.making import as_tools, tool
from byref.tools.tool import Tool
from byref.values.jsonform import NoJsonForm, to_text

MEDIA_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".gif", ".pdf", ".wav", ".mp3", ".ogg", ".flac", ".m4a")

Source = Mapping[str, Any] | Callable[[str], Any]


def make_context(
    *sources: Source, path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (), files: bool = True
) -> "Context":
    """Say what the mentions of a chat file mean, for `run_chat` and `Chat.load`.

    Args:
        *sources: Mappings from names to values, or functions that take a name and return a value or None.
            The first source that knows a name wins, and files come after all of them. A JSON value is a
            text, `bytes` are an image, a function or a `Tool` is a tool under that name, a list of tools
            offers each under its own name, and a `Model` is a model. Tune's dicts with the `type` "tool",
            "text", "llm" or "processor" work too.
        path: Folders that mentions may reach, besides the chat's own and the working directory.
        files: With False, no mention reaches a file. Use that for text that you do not trust.

    Raises:
        UsageError: A folder does not exist, or a mapping holds a value that no mention can stand for.
    """
    folders = tuple(map(Path, [path] if isinstance(path, str | os.PathLike) else path))
    if missing := [folder for folder in folders if not folder.is_dir()]:
        raise UsageError(f"{missing[0]} is not a folder.")
    context = Context(sources, folders, files=files)
    for source in sources:
        if isinstance(source, Mapping):
            for name, value in source.items():
                _item(name, value, context)  # raises now for a value that no mention could stand for
        elif not callable(source):
            raise UsageError(f"make_context takes mappings and functions, not a {type(source).__name__}.")
    return context


@dataclass(frozen=True)
class Context:
    """What mentions mean: the caller's own names, and the folders to search. `make_context` makes one."""

    sources: tuple[Source, ...] = ()
    path: tuple[Path, ...] = ()
    chat_folders: tuple[Path, ...] = ()  # the folders of the chat, and of the chats that call it
    files: bool = True

    def beside(self, file: Path) -> "Context":
        """A context that searches this file's folder first."""
        return replace(self, chat_folders=(file.absolute().parent, *self.chat_folders))

    def with_texts(self, values: Mapping[str, Any]) -> "Context":
        """A context in which these values come first, as plain text whatever their shape."""
        return replace(
            self, sources=({name: to_text(value) for name, value in values.items()}, *self.sources)
        )

    def finder(self) -> "MentionFinder":
        return MentionFinder(self)

    def read(self, name: str) -> str | None:
        """For tools: a text of the context, a key of a `.env` file or the environment, or a text file."""
        from dotenv import dotenv_values

        finder = self.finder()
        if isinstance(given := finder.from_sources(name), Text):
            return given.text
        for folder in finder.folders.roots if name.isidentifier() else ():
            if (value := dotenv_values(folder / ".env", encoding="utf-8-sig").get(name)) is not None:
                return value
        if name.isidentifier() and name in os.environ:
            return os.environ[name]
        file = finder.text_file(name, ())
        return file.text if file else None


class MentionFinder:
    """The `Resolver` for one reading of a chat. It remembers what it has found on the disk."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.folders = ReachableFolders(
            [*context.chat_folders, Path.cwd(), *context.path] if context.files else []
        )
        self._found: dict[tuple[str, ...], Item | None] = {}

    def from_sources(self, name: str) -> Item | None:
        """What the caller's sources say that a name means."""
        for source in self._context.sources:
            value = source.get(name) if isinstance(source, Mapping) else source(name)
            if value is not None:
                item = _item(name, value, self._context)
                return item() if callable(item) else item
        return None

    def find(self, name: str, within: Sequence[str]) -> Item | None:
        key = (name, *within)
        if key not in self._found:
            self._found[key] = self.from_sources(name) or self._file(name, within) or _model(name)
        return self._found[key]

    def _file(self, name: str, within: Sequence[str]) -> Item | None:
        file = self.folders.find(name, within) if self._context.files else None
        if file is None:
            return None
        if is_tool_source(file):
            return self.tools_in(str(file))
        if file.suffix.lower() in MEDIA_SUFFIXES:
            return Image(to_block(File(file)))
        return Text(self.folders.read_text(file), shown(file))

    def text_file(self, name: str, within: Sequence[str]) -> Text | None:
        file = self.folders.find(name, within) if self._context.files else None
        if file is None or (
            is_tool_source(file) and not (TOOL_FILE.fullmatch(file.name) and name.endswith(file.name))
        ):
            return None
        return Text(self.folders.read_text(file), shown(file))

    def tools_in(self, file: str) -> Tools:
        path = Path(file).absolute()
        return Tools(partial(tools_from, path), str(path))

    def names(self, near: str, within: Sequence[str]) -> Iterator[str]:
        for source in self._context.sources:
            yield from source if isinstance(source, Mapping) else ()
        yield from self.folders.names(near, within)


def _model(name: str) -> ModelChoice | None:
    provider, _, rest = name.partition("/")
    if provider == "local" or (rest and provider in PROVIDERS):
        return ModelChoice(name)
    # `@claude-notes.md` is a missing file, and `@gpt-4.1` a model.
    prefixed = not rest and any(name.startswith(row.prefixes) for row in PROVIDERS.values())
    return ModelChoice(name) if prefixed and not Path(name).suffix[1:].isalpha() else None


def _item(name: str, value: Any, context: Context) -> Item | Callable[[], Item]:
    """What a value of the caller's stands for. A text that has to be read first is a function."""
    match value:
        case Model():
            return ModelChoice(value)
        case bytes() | File():
            return Image(to_block(value))
        case {"type": "tool", "schema": schema, "exec": function} if callable(function):
            return _offer(make_tool(name, schema, _with_one_dict(function, context)))
        case {"type": "text", "read": function} if callable(function):
            return lambda: Text(to_text(_awaited(function())))
        case {"type": "llm", "model": str() | Model() as model}:
            return ModelChoice(model)
        case {"type": "processor", "exec": function} if callable(function):
            return Processor(lambda text, arguments: _awaited(function(text, arguments)))
        case {"type": "tool" | "text" | "llm" | "processor" as kind}:
            needs = {"tool": "schema and exec", "text": "read", "llm": "model", "processor": "exec"}[kind]
            raise UsageError(f"The {kind} {name!r} of the context needs {needs}.")
        case [_, *_] if all(map(callable, value)):
            return _offer(*as_tools(value))
    if callable(value):
        return _offer(value if isinstance(value, Tool) and value.name == name else tool(value, name=name))
    try:
        return Text(to_text(value))
    except NoJsonForm:
        raise UsageError(
            f"The context's {name!r} is a {type(value).__name__}. Give a text, a tool, a Model or a File."
        ) from None


def _offer(*tools: Tool) -> Tools:
    return Tools(lambda host: tools)


def _awaited(value: Any) -> Any:
    return bridge.run(value) if inspect.iscoroutine(value) else value


def _with_one_dict(function: Callable[..., Any], context: Context) -> Callable[..., Any]:
    """Tune's convention: `function(args, context)`, or `function(args)`."""
    try:
        inspect.signature(function).bind({}, context)
        rest: tuple[Context, ...] = (context,)
    except (TypeError, ValueError):
        rest = ()

    async def call_async(**arguments: Any) -> Any:
        return await function(arguments, *rest)

    return call_async if bridge.is_async(function) else lambda **arguments: function(arguments, *rest)
