"""The comments with which a person steers a test: `byref ignore` and `byref expect`. No I/O."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.syntax import Block, Fences, unescape_mentions
from byref.errors import UsageError, suggestion
from byref.messages import Usage

FORMS = (
    "answer contains TEXT, answer lacks TEXT, answer matches REGEX, call TOOL, no call TOOL, no call, "
    "at most N requests, at most N tokens"
)
ANSWER_SHOWN = 300  # characters

_DIRECTIVE = re.compile(r"(?im)^[^\S\n]*+byref[^\S\n]++(?P<word>[a-z]++):?(?P<rest>.*)")
_WITHOUT_BYREF = re.compile(r"(?im)^[^\S\n]*+expect:?[^\S\n]++(?P<rest>.*)")
_OUTSIDE_A_COMMENT = re.compile(r"(?im)^[^\S\n]*+(?:(?:comment|c)[^\S\n]*+:|#)?[^\S\n]*+byref expect\b")
_OF_THE_ANSWER = re.compile(r"(?i)answer\s+(contains|lacks|matches):?\s+(.+)")
_OF_CALLS = re.compile(r"(?i)(no\s+)?calls?(?:\s+([\w.-]+))?")
_BOUND = re.compile(r"(?i)at\s+most\s+(\d{1,12}|\d{1,3}(?:[,_]\d{3}){1,3})\s+(request|token)s?")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'|\u201c([^\u201d]*)\u201d|\u2018(.*)\u2019""")

ExpectationKind = Literal["contains", "lacks", "matches", "call", "no call", "requests", "tokens"]


@dataclass(frozen=True)
class Expectation:
    place: str  # the file and the line
    kind: ExpectationKind
    text: str = ""  # a text, a pattern or the name of a tool
    bound: int = 0
    pattern: TypedPattern | None = None

    @property
    def is_bound(self) -> bool:
        return self.kind in ("requests", "tokens")

    def check_tool_exists(self, tools: Collection[str]) -> None:
        if self.kind in ("call", "no call") and self.text and self.text not in tools:
            raise UsageError(f"{self.place}: There is no tool {self.text}.{suggestion(self.text, tools)}")

    def unmet(self, answer: str, called: Collection[str], usage: Usage) -> str | None:
        """How a turn falls short of it, or None."""
        said = repr(answer[:ANSWER_SHOWN]) + "..." * (len(answer) > ANSWER_SHOWN)
        match self.kind:
            case "contains" if _folded(self.text) not in _folded(answer):
                return f"the answer lacks {self.text!r}: {said}"
            case "lacks" if _folded(self.text) in _folded(answer):
                return f"the answer contains {self.text!r}: {said}"
            case "matches" if self.pattern and not self.pattern.is_in(answer):
                return f"the answer does not match {self.text}: {said}"
            case "call" if self.text not in called:
                return f"it did not call {self.text}"
            case "no call" if self.text in called or (called and not self.text):
                return f"it called {self.text or min(called)}"
            case "requests" if usage.requests > self.bound:
                return f"it took {usage.requests:,} requests, not at most {self.bound:,}"
            case "tokens" if usage.total_tokens > self.bound:
                return f"it took {usage.total_tokens:,} tokens, not at most {self.bound:,}"
        return None


def _folded(text: str) -> str:
    return " ".join(text.casefold().replace("\u2019", "'").split())


def _lines(comment: Block, word: str) -> Iterator[tuple[str, str]]:
    """The place and the rest of each line that starts with `byref` and that word."""
    for line in _DIRECTIVE.finditer(comment.text):
        typed = line["word"].lower()
        if typed == word:
            yield comment.place(line.start()), line["rest"].strip()
        elif get_close_matches(typed[:20], [word], 1, 0.8):
            raise comment.error(f"Write 'byref {word}', not 'byref {line['word'][:20]}'.", line.start())


def varying_in(comments: Iterable[Block]) -> list[TypedPattern]:
    """The patterns of the lines `byref ignore PATTERN`."""
    lines = (line for comment in comments for line in _lines(comment, "ignore"))
    return [TypedPattern(source, place) for place, source in lines if source]


def expectations_in(comment: Block) -> list[Expectation]:
    """Those of the lines `byref expect ...`. One that cannot be read raises."""
    for line in _WITHOUT_BYREF.finditer(comment.text):
        if _read(line["rest"].strip(), comment.place(line.start())):
            raise comment.error("To have this checked, start it with 'byref expect'.", line.start())
    found = []
    for place, text in _lines(comment, "expect"):
        if (expectation := _read(text, place)) is None:
            raise UsageError(f"{place}: The expectation {text[:80]!r} cannot be read. Use one of: {FORMS}.")
        found.append(expectation)
    return found


def _read(text: str, place: str) -> Expectation | None:
    if found := _OF_THE_ANSWER.fullmatch(text):
        verb, typed = found[1].lower(), found[2]
        if quoted := _QUOTED.fullmatch(typed):
            typed = quoted[quoted.lastindex or 0]
        if not typed.strip():
            return None
        if verb == "matches":
            return Expectation(place, "matches", typed, pattern=TypedPattern(typed, place))
        return Expectation(place, "contains" if verb == "contains" else "lacks", unescape_mentions(typed))
    if (found := _OF_CALLS.fullmatch(text)) and (found[1] or found[2]):
        return Expectation(place, "no call" if found[1] else "call", found[2] or "")
    if found := _BOUND.fullmatch(text):
        kind: ExpectationKind = "requests" if found[2].lower() == "request" else "tokens"
        return Expectation(place, kind, bound=int(found[1].replace(",", "")))
    return None


def refuse_stray_expectations(blocks: Iterable[Block]) -> None:
    """Outside a comment an expectation is plain text, and a test would pass without it."""
    for block in blocks:
        if block.role in ("title", "system", "user", "assistant", "error"):
            fences = Fences(block.text)
            for line in _OUTSIDE_A_COMMENT.finditer(block.text):
                if not fences.cover(line.end()):
                    raise block.error(
                        "This expectation is outside a comment. Start its line with 'comment: byref "
                        "expect', or put it in a code fence to keep it as text.",
                        line.start(),
                    )
