"""How two texts are compared, and how their difference is shown. No I/O."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from byref.chatfile.replay.patterns import TypedPattern
from byref.files import without_files
from byref.messages import Content
from byref.values.credentials import MASK, Masker
from byref.values.rows import read_json_or_rows

DIFF_LINES = 60
DIFF_WIDTH = 200
COMPARED_LINES = 2_000  # difflib takes quadratic time


class TextPair(NamedTuple):
    """What the file holds, and what came out now, in a layout that suits a diff."""

    expected: str = ""
    actual: str = ""

    @property
    def differs(self) -> bool:
        return self.expected != self.actual

    def diff(self) -> list[str]:
        """The lines around the first differences, indented."""
        from difflib import unified_diff

        # Long lines are folded, so that a difference far to the right still shows.
        old, new = (re.findall(rf"[^\n]{{1,{DIFF_WIDTH}}}\n?|\n", text) for text in self)
        pairs = enumerate(zip(old, new, strict=False))
        same = next((at for at, pair in pairs if pair[0] != pair[1]), min(len(old), len(new)))
        start = max(same - 3, 0)
        changes = unified_diff(old[start : start + COMPARED_LINES], new[start : start + COMPARED_LINES])
        lines = ["--- stored", "+++ now"]
        for line in islice(changes, 3, DIFF_LINES):
            lines.append("..." if line.startswith("@@") else line.removesuffix("\n").replace("\r", "\\r"))
        if next(changes, None):
            lines.append("... and more")
        if self.expected.split() == self.actual.split():
            lines.append("Only white space differs.")
        return [f"  {line}" for line in lines]


def without_varying(text: str, varying: Sequence[TypedPattern]) -> str:
    for pattern in varying:
        text = pattern.replaced_in(text, "<ignored>")
    return text


def paired(expected: str, actual: str, varying: Sequence[TypedPattern] = ()) -> TextPair:
    """The texts without what varies. A masked credential in the first stands for any text."""
    expected, actual = without_varying(expected, varying), without_varying(actual, varying)
    if MASK in expected:  # the diff must not show what the file hides
        actual = expected if fits_around_masks(expected, actual) else _masked(actual)
    return TextPair(expected, actual)


def paired_contents(expected: Content, actual: Content, varying: Sequence[TypedPattern]) -> TextPair:
    """The same for two results as a model sees them. JSON is compared by value."""
    return paired(laid_out(flat(expected).strip()), laid_out(flat(actual).strip()), varying)


def nearest(pairs: Iterable[TextPair]) -> TextPair:
    """The pair whose texts agree for longest."""
    return max(pairs, key=lambda pair: (not pair.differs, len(commonprefix(pair))))  # noqa: RUF071


def fits_around_masks(expected: str, actual: str) -> bool:
    first, *others = expected.split(MASK)
    if not others:
        return expected == actual
    position = len(first)
    for part in others[:-1]:
        if (found := actual.find(part, position)) < 0:
            return False
        position = found + len(part)
    return actual.startswith(first) and actual[position:].endswith(others[-1])


def _masked(text: str) -> str:
    masked = Masker().mask(text)
    return laid_out(masked) if masked != text else text


def flat(content: Content) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(
        part["text"] if "text" in part else f"[image {hashlib.sha256(repr(part).encode()).hexdigest()[:12]}]"
        for part in without_files(content)
    )


def laid_out(text: str) -> str:
    """JSON indented and with sorted keys. Any other text stays as it is."""
    try:
        return json.dumps(read_json_or_rows(text), indent=2, sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
