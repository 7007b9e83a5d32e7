"""Role lines, blocks, call headers and escapes. Nothing here resolves or runs anything."""

import json
import re
from typing import Any

from msgspec import Struct

from byref.errors import UsageError
from byref.messages import Content
from byref.sources.lenient_json import parse_lenient_json
from byref.values.jsonform import encodable
from byref.values.written_json import parse_json

SHORT = {
    "system": "s",
    "user": "u",
    "assistant": "a",
    "tool_call": "tc",
    "tool_result": "tr",
    "comment": "c",
    "error": "err",
    "audio": "au",
}
_LONG = {name: name for name in SHORT} | {short: name for name, short in SHORT.items()}

# Patterns start at a line break, not at `^`, which lets `re` skip ahead many times faster.
_NAMES = "|".join(_LONG)
_MISCASED = r"(?=[SUAT])(?i:system|user|assistant|tool_call|tool_result|u)"
_COLON = r"[ \t]*+(?:\(([^)\n]*+)\)[ \t]*+)?:"
_ROLE_LINE = re.compile(rf"\n({_NAMES}){_COLON}")
_MISCASED_LINE = re.compile(rf"\n({_MISCASED}){_COLON}")
_ANY_CASE_LINE = re.compile(rf"\n((?i:{_NAMES})){_COLON}(?!\S)")
# Wider than what we take for a role line: for Tune, the space before the colon may span lines.
_ROLE_LIKE = rf"(?=\\*+(?:{_NAMES}|{_MISCASED})\s*+(?:\([^)\n]*+\)\s*+)?:)"
_NEEDS_ESCAPE = re.compile(rf"\n{_ROLE_LIKE}")
_ESCAPED = re.compile(rf"\n\\{_ROLE_LIKE}")
_AT_SIGN = re.compile(r"@(?:(?=\S)|(?<=\\@))")
_FENCE = re.compile(r"^[ \t]*+(`{3,}+(?![^\n]*`)|~{3,}+)([^\n]*)", re.MULTILINE)
_SEPARATOR = re.compile(r"-{3,}")
CALL_NAME = re.compile(r"[A-Za-z0-9_@-]+")


class Block(Struct, gc=False):
    """A role line and the text up to the next one. The role of what stands above the first is "title"."""

    role: str
    text: str  # trimmed, and without the backslashes that guard role lines
    source: str
    line: int
    speaker: str | None = None
    text_line: int = 0  # where `text` starts
    content: Content | None = None  # the text with its mentions expanded, if it had any

    def place(self, offset: int | None = None) -> str:
        """The file and the line: of the role line, or of a position in the text."""
        line = self.line if offset is None else self.text_line + self.text.count("\n", 0, offset)
        return f"{self.source}:{line}"

    def error(self, cause: str, offset: int | None = None) -> UsageError:
        return UsageError(f"{self.place(offset)}: {cause}")


def split_blocks(text: str, source: str = "<chat>", *, check_case: bool = True) -> list[Block]:
    """The blocks of a chat's text, after one of the role "title", which may be empty."""
    text = "\n" + text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    pieces = iter(["title", None, *_ROLE_LINE.split(text)])
    suspect = check_case and _MISCASED_LINE.search(text) is not None
    blocks: list[Block] = []
    line = 0
    for name, speaker, raw in zip(pieces, pieces, pieces, strict=True):
        assert name is not None and raw is not None
        role, body = _LONG.get(name, name), raw.lstrip()
        if suspect or (check_case and not blocks):
            _refuse_miscased_roles(raw, role, source, line)
        text_line = line + raw.count("\n", 0, len(raw) - len(body))
        body = body.rstrip()
        if "\\" in body:
            body = _ESCAPED.sub("\n", "\n" + body)[1:]
        blocks.append(Block(role, body, source, line or 1, speaker, text_line))
        line += raw.count("\n") + 1
    return blocks


def _refuse_miscased_roles(raw: str, role: str, source: str, line: int) -> None:
    """`User:` is plain text to Tune, but whoever typed it most likely meant a turn."""
    fenced = Fences(raw)
    for match in (_ANY_CASE_LINE if role == "title" else _MISCASED_LINE).finditer(raw):
        name = match[1]
        if fenced.cover(match.end()) or (name.lower() == "system" and role.startswith("tool_")):
            continue
        if role != "title" or _LONG[name.lower()] not in ("comment", "error", "audio"):
            line += raw.count("\n", 0, match.end())
            raise UsageError(
                f"{source}:{line}: Role names are lower case. Write '{name.lower()}:' to start a turn, "
                "or indent the line to keep it as text."
            )


class Fences:
    """Says which positions of a text lie in a Markdown code fence. Ask in ascending order."""

    def __init__(self, text: str) -> None:
        self._marks = _FENCE.finditer(text)
        self._next = next(self._marks, None)
        self._open = ""

    def cover(self, position: int) -> bool:
        while (mark := self._next) and mark.start() <= position:
            if not self._open:
                self._open = mark[1]
            elif mark[1].startswith(self._open) and not mark[2].strip():
                self._open = ""
            self._next = next(self._marks, None)
        return bool(self._open)


def sections(blocks: list[Block]) -> list[list[Block]]:
    """The conversations of a file. A comment of three or more dashes lies between two."""
    found: list[list[Block]] = [[]]
    for block in blocks:
        if block.role == "comment" and _SEPARATOR.fullmatch(block.text):
            found.append([])
        else:
            found[-1].append(block)
    return found


def title_of(text: str, source: str) -> Block:
    """What stands above the first role line."""
    first = _ROLE_LINE.search("\n" + text)
    return split_blocks(text[: first.start()] if first else text, source, check_case=False)[0]


def has_role_line(text: str) -> bool:
    return _ROLE_LINE.search("\n" + text) is not None


def uses_short_names(text: str) -> bool:
    """Whether the first role line is in the short style."""
    first = _ROLE_LINE.search("\n" + text)
    return first is not None and first[1] not in SHORT


def escape_roles(text: str) -> str:
    return _NEEDS_ESCAPE.sub("\n\\\\", "\n" + text)[1:]


def escape_mentions(text: str) -> str:
    return _AT_SIGN.sub(r"\\@", text)


def unescape_mentions(text: str) -> str:
    return text.replace("\\@", "@")


def parse_call(text: str) -> tuple[str, str]:
    """The tool's name and the JSON text of the arguments, from a `tool_call` block. Raises `ValueError`."""
    name = CALL_NAME.match(text)
    if not name:
        raise ValueError("A tool_call starts with the tool's name.")
    header, _, body = text[name.end() :].partition("\n")
    header, body = header.strip() or "{}", body.strip()
    if header[0] != "{":
        raise ValueError(f"After the name {name[0]}, only a JSON object may follow, not {header[:40]!r}.")
    if header[-1] != "}":  # an object on several lines, which leaves no room for a body
        header, body = f"{header}\n{body}", ""
    try:
        arguments = parse_json(header)
        if not body:
            return name[0], header
    except ValueError:
        try:
            arguments = parse_lenient_json(header)
        except ValueError as error:
            cause = re.sub(r"^<string>:\d+ ", "", str(error))
            raise ValueError(f"The arguments for {name[0]} are not a JSON object: {cause}") from None
    if body:
        arguments["text"] = body
    return name[0], dump_arguments(arguments, spaced='": ' in header)


def dump_arguments(arguments: dict[str, Any], *, spaced: bool) -> str:
    separators = (", ", ": ") if spaced else (",", ":")
    return encodable(json.dumps(arguments, ensure_ascii=False, separators=separators))
