"""Recorded text as HTML: JSON as a tree that folds, references as links, the rest as it is."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from html import escape
from itertools import groupby
from keyword import iskeyword
from typing import Any

import msgspec
from markupsafe import Markup

from byref.observatory.pages.formats import clip, plural
from byref.observatory.pages.links import ValueAddress, place_url
from byref.record.values import before_cut
from byref.refs.syntax import REFERENCE
from byref.values.credentials import MASK
from byref.values.jsonform import to_json
from byref.values.rows import is_in_rows, read_json_or_rows

MAX_DEPTH = 40
MAX_TRACEBACK = 12_000  # characters
LINE = 72  # a list or an object that is no longer than this stays on one line
FIRST_ITEMS = 8  # of a long list or object; the rest is folded
OPEN_LINES = 24  # about so many lines of a tree are unfolded at first

Linker = Callable[[str], str | None]
"""Gives the URL for what stands between a reference's backticks: "" if it has none, None if it is text."""

_QUOTED_REFERENCE = re.compile(r'="(\$`[^`"]+`)"')
_FRAME = re.compile(r'^(  File ".*\n(?:    .*\n)*)', re.MULTILINE)
_LIBRARY = re.compile(r"[/\\](?:site-packages|dist-packages|src[/\\]byref|lib[/\\]python3[.\d]*|Lib)[/\\]")
_RAISED = re.compile(r"^(?!Traceback |During handling |The above exception )\S.*", re.MULTILINE)
# Every character is in one token. This is for the eye, so a string of several lines may get no colour.
_PYTHON_TOKEN = re.compile(
    r"""(?P<comment>#.*)|(?P<string>"[^"]*"|'[^']*')"""
    r"|(?P<number>\d[\d_.]*)|(?P<name>(?<![.\w])\w+)|\w+|."
)
_KINDS_OF_TOKEN = {"comment": "aside", "string": "s", "number": "n"}
_IMAGE = re.compile(r"data:(image/(?:png|jpeg|gif|webp));base64,")  # not SVG, which can hold scripts


class _WrittenNumber(str):
    """As it was written: a float would lose digits."""


class _WrittenObject(list[tuple[str, Any]]):
    """The pairs as they were written, a repeated key too."""


_decode = json.JSONDecoder(
    object_pairs_hook=_WrittenObject,
    parse_int=_WrittenNumber,
    parse_float=_WrittenNumber,
    parse_constant=_WrittenNumber,
    strict=False,
).decode


_pairs = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def image_type(url: str) -> str | None:
    """The media type, if the URL holds an image that a page may show."""
    return found[1] if (found := _IMAGE.match(url)) else None


def render(
    text: str,
    place: ValueAddress,
    limit: int,
    link: Linker | None = None,
    wrong: Collection[str] | None = None,
) -> Markup:
    """At most `limit` characters of a value. With `wrong`, it is a call's arguments, and those are marked."""
    if len(text) > limit:
        return Markup('<pre class="code">{}…</pre>{}').format(
            Markup(_linked(text[:limit], link)), more(text, place)
        )
    if is_in_rows(text):
        with suppress(ValueError):  # A mask in place of a number is no JSON.
            text = to_json(read_json_or_rows(text))
    if text.lstrip().startswith(("{", "[")):
        try:
            value, tree = _decode(text), _JsonTree(link)
            if wrong is not None and isinstance(value, _WrittenObject) and value:
                return Markup(tree.arguments(value, wrong))
            return Markup(f'<div class="code json">{tree.html(value, 0)}</div>')
        except (ValueError, RecursionError):
            pass
    return Markup(f'<pre class="code">\n{_linked(text, link)}</pre>')  # HTML drops a first line break


def python(code: str, place: ValueAddress, limit: int, link: Linker) -> Markup:
    """Code with numbered lines, since errors name them. The names of results are links."""

    def marked(found: re.Match[str]) -> str:
        if found["name"] and (href := link(found[0])) is not None:
            target = f' href="{escape(href)}"' if href else ""
            return f'<a class="reference"{target}>{found[0]}</a>'
        kind = "k" if iskeyword(found[0]) else _KINDS_OF_TOKEN.get(found.lastgroup or "")
        return f'<span class="{kind}">{escape(found[0])}</span>' if kind else escape(found[0])

    lines = [_PYTHON_TOKEN.sub(marked, line) for line in code[:limit].splitlines()]
    html = Markup(f'<ol class="code python"><li>{"</li><li>".join(lines)}</li></ol>')
    return html + more(code, place) if len(code) > limit else html


def losses(text: str) -> list[str]:
    """What recording has taken out of a text, in sentences."""
    masked = [f"{MASK} stands where a credential was masked."] * (MASK in text)
    return masked + ["Its end was not recorded."] * (before_cut(text[-100:]) != text[-100:])


def gist(arguments: str, length: int) -> str:
    """A call's arguments on one line, as `name=value`."""
    with suppress(ValueError, RecursionError):
        if len(arguments) < 10_000:
            pairs = _pairs(arguments).items()
            arguments = ", ".join(f"{name}={bytes(value).decode()}" for name, value in pairs)
            arguments = _QUOTED_REFERENCE.sub(r"=\1", arguments)
    return clip(arguments, length)


def traceback(text: str, place: ValueAddress) -> Markup:
    """The end of a traceback. Python frames in libraries are folded, but for the one that raised."""
    parts: list[tuple[bool, str]] = []
    pieces = [piece for piece in _FRAME.split(text[-MAX_TRACEBACK:].rstrip()) if piece]
    for piece, following in zip(pieces, [*pieces[1:], ""], strict=False):
        head, _, source = piece.partition("\n")
        if _FRAME.fullmatch(piece):
            is_folded = bool(_LIBRARY.search(head) and _FRAME.fullmatch(following))
            parts.append((is_folded, f'<span class="frame">{escape(head)}</span>\n{escape(source)}'))
        else:
            parts.append((False, _RAISED.sub(r'<span class="raised">\g<0></span>', escape(piece))))
    html = "…" * (len(text) > MAX_TRACEBACK)
    for is_folded, group in groupby(parts, key=lambda part: part[0]):
        frames = [part for _, part in group]
        label = f"<summary>{plural(len(frames), 'frame')} in libraries</summary>"
        html += f'<details class="fold">{label}{"".join(frames)}</details>' if is_folded else "".join(frames)
    return Markup(f'<div class="code traceback">{html}</div>') + (
        more(text, place) if len(text) > MAX_TRACEBACK else ""
    )


def more(text: str, place: ValueAddress) -> Markup:
    return Markup('<a class="more" href="{}">Show all {:,} characters</a>').format(
        place_url("/run/value", place), len(text)
    )


def _linked(text: str, link: Linker | None) -> str:
    if link is None or "$`" not in text:
        return escape(text)
    parts, position = [], 0
    for found in REFERENCE.finditer(text):
        if not found[1] and (href := link(found[2])) is not None:
            target = f' href="{escape(href)}"' if href else ""
            parts += [
                escape(text[position : found.start()]),
                f'<a class="reference"{target}>{escape(found[0])}</a>',
            ]
            position = found.end()
    return "".join(parts) + escape(text[position:])


def _list(items: list[str]) -> str:
    return f"<ul><li>{'</li><li>'.join(items)}</li></ul>"


def _fits(value: Any, room: int) -> int:
    """The room that is left after the value is written on one line, or less than 0."""
    if isinstance(value, str):
        return -1 if "\n" in value else room - len(value) - 2
    if not isinstance(value, list | tuple):
        return room - 5
    for item in value:
        if (room := _fits(item, room - 2)) < 0:
            break
    return room


class _JsonTree:
    def __init__(self, link: Linker | None) -> None:
        self._link = link
        self._open_lines = 0

    def arguments(self, pairs: _WrittenObject, wrong: Collection[str]) -> str:
        rows = []
        for name, value in pairs:
            mark = ' class="wrong" title="This argument failed validation"' if name in wrong else ""
            rows.append(f"<dt{mark}>{escape(name)}</dt><dd>{self.html(value, 1)}</dd>")
        return f'<dl class="code json arguments">{"".join(rows)}</dl>'

    def html(self, value: Any, depth: int, key: str = "") -> str:
        if isinstance(value, _WrittenNumber):
            return f'{key}<span class="n">{value}</span>'
        if isinstance(value, str):
            body = _linked(value, self._link)
            whole = body.startswith("<a ") and REFERENCE.fullmatch(value)
            return key + (body if whole else f'<span class="s">"{body}"</span>')
        if not isinstance(value, list):
            return f'{key}<span class="b">{json.dumps(value)}</span>'
        if depth > MAX_DEPTH:
            raise RecursionError
        inline = _fits(value, LINE) >= 0
        lines = len(value) if len(value) <= 2 * FIRST_ITEMS else FIRST_ITEMS
        is_open = depth == 0 or self._open_lines + lines <= OPEN_LINES
        self._open_lines += lines if is_open and not inline else 0
        if isinstance(value, _WrittenObject):
            start, end, noun = "{", "}", "key"
            items = [self.html(v, depth + 1, f'<span class="k">{escape(k)}</span>: ') for k, v in value]
        else:
            start, end, noun = "[", "]", "item"
            items = [self.html(item, depth + 1) for item in value]
        if inline:
            return f"{key}{start}{', '.join(items)}{end}"
        size = plural(len(value), noun)
        if rest := items[lines:]:
            items[lines:] = [
                f'<details class="rest"><summary>{len(rest):,} more</summary>{_list(rest)}</details>'
            ]
        summary = f'<summary data-folded="{size}" data-end="{end}">{key}{start}</summary>'
        return f"<details{' open' * is_open}>{summary}{_list(items)}{end}</details>"
