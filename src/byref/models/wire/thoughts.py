"""Reasoning that a server left in the text, between tags, because it has no parser for that model."""

from typing import NamedTuple

from byref.messages import Chunk

_CLOSING_TAGS = {
    f"<{name}>": f"</{name}>" for name in ("think", "thinking", "thought", "seed:think", "mm:think")
} | {"[THINK]": "[/THINK]", "◁think▷": "◁/think▷"}
_OPENING_TAGS = tuple(_CLOSING_TAGS)
_LONE_TAG = "</think>"


class ThoughtFilter:
    """Sorts a reply's text into reasoning and answer, piece by piece. Tags count only before the answer."""

    has_answer_begun = False
    _closing = ""  # the tag that ends the reasoning, while inside it
    _has_thought = False
    _held = ""  # text that may turn out to be part of a tag

    def sort(self, chunks: list[Chunk]) -> list[Chunk]:
        """The chunks, with the text between tags as reasoning."""
        result: list[Chunk] = []
        for position, chunk in enumerate(chunks):
            if self.has_answer_begun:
                return result + chunks[position:]
            result += self._sort_text(chunk.delta) if chunk.delta else [chunk]
        return result

    def rest(self) -> Chunk:
        """What is still held when the text ends."""
        return Chunk("", self._held) if self._closing else Chunk(self._held)

    def _sort_text(self, piece: str) -> list[Chunk]:
        text, self._held = self._held + piece, ""
        chunks: list[Chunk] = []
        while True:
            if self._closing:
                thought, closed, text = text.partition(self._closing)
                if not closed:
                    thought, self._held = _without_start_of(self._closing, thought)
                    return [*chunks, Chunk("", thought)] if thought else chunks
                chunks += [Chunk("", thought)] if thought else []
                self._closing = ""
            start = text.lstrip()
            if self._has_thought:
                text = start
            if start.startswith(_OPENING_TAGS):
                opening = next(filter(start.startswith, _OPENING_TAGS))
                text, self._closing, self._has_thought = start[len(opening) :], _CLOSING_TAGS[opening], True
            elif len(text) < 100 and any(tag.startswith(start) for tag in _OPENING_TAGS):
                self._held = text
                return chunks
            else:
                self.has_answer_begun = True
                return [*chunks, Chunk(text)]


def _without_start_of(tag: str, text: str) -> tuple[str, str]:
    """The text, and apart from it an end that may grow into the tag."""
    at = text.rfind(tag[0], -len(tag))
    return (text[:at], text[at:]) if at >= 0 and tag.startswith(text[at:]) else (text, "")


class Thought(NamedTuple):
    """The reasoning with which a text begins."""

    words: str
    length: int  # in the text, with its tags and the blanks after it


def may_hold_thought(text: str) -> bool:
    """A quick test, which nearly all replies fail."""
    return text[:120].lstrip().startswith(_OPENING_TAGS) or _LONE_TAG in text


def thought_in(text: str, is_reasoning_apart: bool) -> Thought | None:
    """The reasoning at the start of a whole text. `is_reasoning_apart` says that the server gave some."""
    if not text.lstrip().startswith(_OPENING_TAGS):
        return _thought_without_opening(text, is_reasoning_apart)
    thoughts = ThoughtFilter()
    chunks = [*thoughts.sort([Chunk(text)]), thoughts.rest()]
    words = "".join(chunk.reasoning for chunk in chunks)
    return Thought(words.strip(), len(text) - sum(len(chunk.delta) for chunk in chunks))


def _thought_without_opening(text: str, is_reasoning_apart: bool) -> Thought | None:
    """Some chat templates put the opening tag into the prompt. An answer may also just quote the tag."""
    before, _, after = text.partition(_LONE_TAG)
    ends_a_line = not before or before.endswith("\n") or after.startswith("\n")
    is_quoted = "<think>" in before or before.count("```") % 2 or (is_reasoning_apart and before.strip())
    return Thought(before.strip(), len(text) - len(after.lstrip())) if ends_a_line and not is_quoted else None
