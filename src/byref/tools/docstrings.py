"""Splits a docstring into what it says of each parameter, and all the rest, which is kept as it is."""

import inspect
import re
from collections.abc import Container

_TITLE = r"(?:(?:(?:keyword|other) )?(?:args|arguments|parameters|params)|kwargs|attributes)"
_GOOGLE_HEADING = re.compile(rf"{_TITLE}:", re.IGNORECASE)
_NUMPY_HEADING = re.compile(rf"{_TITLE}:?", re.IGNORECASE)
_UNDERLINE = re.compile(r"-{3,}|={3,}")

# The first line of an entry in each style: "a (int): Text", "a, b : int" and ":param int a: Text".
_GOOGLE_ENTRY = re.compile(r"(?:[-*] )?[`*]*(?P<names>\w+)[`*]*\s*(?:\(.*?\))?\s*:(?P<text>.*)")
_NUMPY_ENTRY = re.compile(r"\**(?P<names>\w+(?:, *\w+)*)\s*(?::.*)?(?P<text>)")
_SPHINX_ENTRY = re.compile(
    r"[:@](?:param|parameter|arg|argument|key|keyword|ivar) +(?:[^:]* )?(?P<names>\w+) *:(?P<text>.*)"
)
_SPHINX_TYPE = re.compile(r"[:@](?:type|vartype) +(?P<names>\w+) *:.*(?P<text>)")


def split_docstring(docstring: str, parameters: Container[str]) -> tuple[str, dict[str, str]]:
    """The docstring without its entries for `parameters`, and the text of each of those entries.

    It reads the styles of Google, NumPy, Sphinx and Epydoc.
    """
    lines = inspect.cleandoc(docstring).splitlines()
    kept: list[str] = []
    notes: dict[str, str] = {}
    at = 0
    while at < len(lines):
        if _is_underlined(lines, at) and _NUMPY_HEADING.fullmatch(lines[at].strip()):
            heading, styles = lines[at : at + 2], [_NUMPY_ENTRY]
        elif _GOOGLE_HEADING.fullmatch(lines[at].strip()):
            heading, styles = lines[at : at + 1], [_GOOGLE_ENTRY]
        else:
            heading, styles = [], [_SPHINX_ENTRY, _SPHINX_TYPE]
        entries, end = _entries(lines, at + len(heading), styles)
        if not entries:
            kept.append(lines[at])
            at += 1
            continue
        others: list[str] = []  # such as the keys of `**options`
        for first, block in entries:
            names = first["names"].replace(",", " ").split()
            if not all(name in parameters for name in names):
                others += block
            elif text := " ".join(" ".join([first["text"], *block[1:]]).split()):
                notes |= dict.fromkeys(names, text)
        kept += heading + others if others else [""]
        at = end
    return re.sub(r"\n{3,}", "\n\n", "\n".join(kept)).strip(), notes


def _entries(
    lines: list[str], start: int, styles: list[re.Pattern[str]]
) -> tuple[list[tuple[re.Match[str], list[str]]], int]:
    """The list that starts at this line, as each entry's first line and all of its lines, and its end."""
    entries: list[tuple[re.Match[str], list[str]]] = []
    depth = 0
    for at in range(start, len(lines)):
        line = lines[at]
        if not line.strip() or (entries and _indent(line) > depth):
            if entries:
                entries[-1][1].append(line)
            continue
        first = next(filter(None, (style.fullmatch(line.strip()) for style in styles)), None)
        if first is None or _is_underlined(lines, at) or _indent(line) < depth:
            return entries, at
        depth = _indent(line)
        entries.append((first, [line]))
    return entries, len(lines)


def _is_underlined(lines: list[str], at: int) -> bool:
    return at + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[at + 1].strip()))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
