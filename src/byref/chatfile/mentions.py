"""Finds `@name`, `@{ name | processor }` and `@@name`, and puts in what a resolver says that they mean."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct, field, structs

from byref.chatfile.items import Image, Item, ModelChoice, Resolver, Text, Tools
from byref.chatfile.notes import parse_note
from byref.chatfile.processors import Stage
from byref.chatfile.syntax import Block, Fences, split_blocks, unescape_mentions
from byref.errors import UsageError, suggestion
from byref.messages import Block as Part, Content, to_block

MAX_INCLUDED_CHARACTERS = 100_000_000
MAX_INCLUDES = 2_000
MAX_INCLUDE_DEPTH = 50

_ROLES_WITH_MENTIONS = ("system", "user", "tool_result", "comment")
# Not after a letter (me@host.org), a slash (medium.com/@me), a backtick (`@tool`) or a backslash.
_MENTION = re.compile(
    r"@(?<![\w/`\\@]@)(?P<as_chat>@)?"
    r"(?:\{(?P<braced>(?:[^}\\\n]|\\.){0,1000}+)(?P<closed>\})?|(?P<bare>(?:\w|[.~]{0,2}/|\.\w)\S*+))"
)
_PUNCTUATION = ".,;:!?)]}>\"'*"


class Mention(NamedTuple):
    start: int
    end: int
    stages: list[str]  # the name, then each processor with its arguments
    as_chat: bool  # written with @@, so the role lines and mentions of the included text count
    fenced: bool  # inside a Markdown code fence
    closed: bool  # false for an @{ without its }


class Expanded(Struct):
    blocks: list[Block] = field(default_factory=list)
    tools: list[Tools] = field(default_factory=list)
    model: ModelChoice = ModelChoice(None)  # the last one mentioned


def mentions_in(block: Block) -> Iterator[Mention]:
    if block.role not in _ROLES_WITH_MENTIONS or "@" not in block.text:
        return
    fences = Fences(block.text)
    for match in _MENTION.finditer(block.text):
        fenced, as_chat = fences.cover(match.start()), bool(match["as_chat"])
        if match["bare"] is None:
            stages = re.split(r"(?<!\\)\|", match["braced"])
            stages = [re.sub(r"\\([}|])", r"\1", stage).strip() for stage in stages]
            yield Mention(*match.span(), stages, as_chat, fenced, bool(match["closed"]))
        elif as_chat or not fenced:
            name = match["bare"].rstrip(_PUNCTUATION)
            yield Mention(
                match.start(), match.start("bare") + len(name), name.split("|"), as_chat, fenced, True
            )


def expand(blocks: Iterable[Block], resolver: Resolver, file: str | None = None) -> Expanded:
    """Expand the mentions in the blocks of `file`. No tool is loaded, and the blocks are left as they are."""
    expansion = _Expansion(resolver)
    for block in blocks:
        expansion.add(block, (file,) if file else ())
    expansion.close()
    return expansion.expanded


class _Expansion:
    def __init__(self, resolver: Resolver) -> None:
        self.expanded = Expanded()
        self._resolver = resolver
        self._open: Block | None = None
        self._pieces: list[str | Part] = []
        self._characters = self._includes = 0
        self._result_files: dict[tuple[str, ...], Text | None] = {}

    def add(self, block: Block, within: tuple[str, ...], *, last_of_include: bool = False) -> None:
        self.close()
        plain = "@" not in block.text and not last_of_include
        if plain or block.role not in _ROLES_WITH_MENTIONS or (block.role == "comment" and parse_note(block)):
            self.expanded.blocks.append(block)
        else:
            self._open = block
            self._fill(block, within)

    def close(self) -> None:
        if self._open is not None:
            self.expanded.blocks.append(structs.replace(self._open, content=_join(self._pieces)))
            self._open, self._pieces = None, []

    def _fill(self, block: Block, within: tuple[str, ...]) -> None:
        done = 0
        for mention in mentions_in(block):
            try:
                item = self._meaning(mention, block, within)
            except UsageError as error:
                raise block.error(str(error), mention.start) from None
            if item is None:
                continue
            self._pieces.append(unescape_mentions(block.text[done : mention.start]))
            done = mention.end
            if isinstance(item, Text) and mention.as_chat:
                self._include(item, mention.stages[0], within)
                self._open = self._open or structs.replace(block)  # the include ended in an assistant's turn
            elif isinstance(item, Text):
                self._pieces.append(item.text)
            elif isinstance(item, Image):
                self._pieces.append(item.part)
            elif isinstance(item, Tools):
                self.expanded.tools.append(item)
            elif isinstance(item, ModelChoice) and item.model is None:
                chosen = self.expanded.model
                self.expanded.model = ModelChoice(chosen.model, chosen.settings | item.settings)
            elif isinstance(item, ModelChoice):
                self.expanded.model = item
        self._pieces.append(unescape_mentions(block.text[done:]))

    def _include(self, item: Text, name: str, within: tuple[str, ...]) -> None:
        assert self._open is not None
        title, *blocks = split_blocks(item.text, item.file or f"@@{name}", check_case=False)
        within = (*within, item.file or f"@@{name}")
        self._fill(structs.replace(title, role=self._open.role), within)
        for block in blocks:
            self.add(block, within, last_of_include=block is blocks[-1])

    def _meaning(self, mention: Mention, block: Block, within: tuple[str, ...]) -> Item | None:
        """What the mention stands for, or None if it is plain text."""
        name, *stages = mention.stages
        item: Item | None
        if block.role == "tool_result":
            item = (
                None
                if stages or mention.as_chat or not mention.closed
                else self._file_for_result(name, within)
            )
        else:
            item = self._resolve(mention, within)
        if item is None:
            if block.role == "tool_result" or mention.fenced:
                return None
            raise UsageError(self._not_found(name, within))
        if not isinstance(item, Text | Image | Tools | ModelChoice):
            raise UsageError(f"{name} is a processor. Use it as @{{ NAME | {name} }}.")
        if isinstance(item, Image) and block.role == "system":
            raise UsageError(f"{name} is no text, so it belongs in a user block.")
        if isinstance(item, Text):
            self._check_limits(item, name, mention.as_chat, within)
        elif isinstance(item, Image):
            self._count(sum(map(len, item.part[item.part["type"]].values())))
        return item

    def _file_for_result(self, name: str, within: tuple[str, ...]) -> Text | None:
        key = (name, *within)
        if key not in self._result_files:  # old files hold source code, with the same `@param` on every line
            try:
                item = self._resolver.text_file(name, within)
            except UsageError:
                item = None
            self._result_files[key] = None if item is None or item.file in within else item
        return self._result_files[key]

    def _resolve(self, mention: Mention, within: tuple[str, ...]) -> Item | None:
        name, *stages = mention.stages
        if not mention.closed:
            if mention.fenced:
                return None
            raise UsageError("This @{ is not closed on its line. For plain text, write \\@{.")
        item = self._resolver.find(name, within) if name else None
        if mention.fenced and item is None and not any(stage.startswith("init") for stage in stages):
            return None  # Perl's or PowerShell's own @{...}
        for stage in stages:
            processor, _, arguments = stage.partition(" ")
            if not name and item is None and processor in ("prop", "json_format"):
                item = ModelChoice(None)
            item = Stage(processor, arguments.strip(), self._resolver, within).apply(item)
        return item

    def _not_found(self, name: str, within: tuple[str, ...]) -> str:
        hint = suggestion(name, self._resolver.names(name, within), "@")
        return f"No file, tool, text or model is named {name[:200]!r}.{hint} For plain text, write \\@."

    def _check_limits(self, item: Text, name: str, as_chat: bool, within: tuple[str, ...]) -> None:
        origin = item.file or f"@@{name}"
        if origin in within and (as_chat or item.file):
            cycle = " -> ".join([*within[within.index(origin) :], origin])
            raise UsageError(f"This mention makes an include cycle: {cycle}")
        self._includes += as_chat
        if self._includes > MAX_INCLUDES or len(within) > MAX_INCLUDE_DEPTH:
            raise UsageError(
                f"A chat may have {MAX_INCLUDES:,} includes with @@, {MAX_INCLUDE_DEPTH} levels deep."
            )
        self._count(len(item.text))

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_INCLUDED_CHARACTERS:
            raise UsageError(f"A chat's mentions may include {MAX_INCLUDED_CHARACTERS:,} characters in all.")


def _join(pieces: list[str | Part]) -> Content:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(map(str, pieces)).strip()
    parts: list[Part] = []
    for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
        if not is_text:
            parts += map(to_block, run)
        elif text := "".join(map(str, run)).strip():
            parts.append(to_block(text))
    return parts
