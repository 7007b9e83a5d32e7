"""Ranks tools for a query, by BM25F over their names, descriptions and parameters. It does no I/O."""

import bisect
import heapq
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile

from byref.schemas.walking import walk
from byref.tools.tool import Tool

# How much a word counts in a tool's name, in its description and in its parameters.
_FIELD_WEIGHTS = (3.0, 1.0, 0.4)
_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.3  # BM25's b
_NEAR_MATCH = 0.6  # what a synonym or a longer form of a word counts, next to the word itself
_SHORTEST_PREFIX = 4

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Thai, Lao, Burmese, Khmer, kana, Chinese characters and Hangul, in which spaces do not set each word apart.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_PLURAL = re.compile(r"(?<=..[^su])s$")
_ENDING = re.compile(r"(?<=...)(ing|ed|ion|ment|er|ly)$")
_LAST_LETTER = re.compile(r"(?<=...)(ie|[eiy])$|(?<=..([^aeiou]))\2$")

_FILLERS = re.compile(
    "a|all|an|and|are|as|at|be|by|can|do|does|for|from|has|have|how|i|in|is|it|its|me|my|of|on|or|our|"
    "that|the|this|to|was|were|what|when|which|who|with|your"
)
# Words that tools and their callers use for the same action or thing.
_SYNONYMS = (
    "create add new make insert",
    "delete remove discard erase drop",
    "update edit modify change set rename",
    "get read fetch retrieve view show download",
    "list show",
    "search find lookup query",
    "run execute start launch",
    "send post publish",
    "put write save store upload",
    "calculate compute",
    "record row item entry",
    "field column",
    "folder directory",
    "database db",
)


def _stem(word: str) -> str:
    """Cuts English endings, so that "creates", "creating" and "creation" all become "creat"."""
    return _LAST_LETTER.sub("", _ENDING.sub("", _PLURAL.sub("", word)))


def _folded(text: str) -> str:
    """The text without letter case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text).casefold()
    return unicodedata.normalize("NFC", "".join(c for c in letters if unicodedata.category(c)[0] != "M"))


def _terms(chunk: str) -> list[str]:
    """What is matched of a piece of text without spaces. "GitHub" gives "git", "hub" and "github"."""
    terms = []
    words = _WORD.findall(_folded(_CASE_CHANGE.sub(" ", chunk)))
    for unspaced, word in dict.fromkeys(words + _WORD.findall(_folded(chunk))):
        if unspaced:
            terms += [*unspaced, *(unspaced[at : at + 2] for at in range(len(unspaced) - 1))]
        elif not _FILLERS.fullmatch(word):
            terms.append(_stem(word))
    return terms


def _parameter_text(tool: Tool) -> str:
    texts: list[object] = []
    for schema, _ in walk(tool.parameters):
        texts += [*schema.get("properties", ()), schema.get("description"), *schema.get("enum", ())]
    return " ".join(text for text in texts if isinstance(text, str))


class _TermCache(dict[str, list[str]]):
    """Tools repeat the same words, so each is split and stemmed only once."""

    def __missing__(self, chunk: str) -> list[str]:
        terms = self[chunk] = _terms(chunk)
        return terms


class ToolIndex:
    """Finds tools by what they do. Build it once; searching does not change it, so threads can share it.

    Args:
        tools: The tools to search. Of two that match equally well, the earlier one comes first.
    """

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = list(tools)
        self._places = {tool.name: place for place, tool in enumerate(self._tools)}
        self._folded_places = {name.casefold(): place for name, place in reversed(self._places.items())}
        self._counts = self._weighted_counts()
        self._vocabulary = sorted(self._counts)
        self._synonyms: dict[str, set[str]] = {}
        for group in map(_terms, _SYNONYMS):
            for term in group:
                self._synonyms.setdefault(term, set()).update(group)

    def _weighted_counts(self) -> dict[str, dict[int, float]]:
        """For each term, how often each tool has it. A term counts for less in a longer text."""
        cache = _TermCache()
        counts: dict[str, dict[int, float]] = defaultdict(dict)
        texts = [(tool.name, tool.description, _parameter_text(tool)) for tool in self._tools]
        for field, weight in enumerate(_FIELD_WEIGHTS):
            bags = [Counter(term for chunk in row[field].split() for term in cache[chunk]) for row in texts]
            total_length = sum(bag.total() for bag in bags) or 1
            for place, bag in enumerate(bags):
                relative_length = bag.total() * len(bags) / total_length
                share = weight / (1 - _LENGTH_PENALTY + _LENGTH_PENALTY * relative_length)
                for term, count in bag.items():
                    counts[term][place] = counts[term].get(place, 0) + count * share
        return dict(counts)

    def find(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that match best, best first. Tools that share no word with the query are left out.

        Args:
            query: Words that say what the tool should do. Tools that it names exactly come first.
            limit: The most tools to return.
        """
        scores: dict[int, float] = defaultdict(float)
        for term in dict.fromkeys(term for chunk in query.split() for term in _terms(chunk)):
            for place, score in self._scores(term).items():
                scores[place] += score
        best = heapq.nsmallest(limit, scores, key=lambda place: (-scores[place], place))
        return [self._tools[place] for place in dict.fromkeys([*self._named(query), *best])][: max(limit, 0)]

    def _named(self, query: str) -> Iterator[int]:
        """In a sentence, a plain word such as "search" is not taken for the name of a tool."""
        words = query.replace(",", " ").split()
        for written in words:
            word = written if written in self._places else written.strip("`'\"().:;?")
            if len(words) == 1 or not word.isalpha() or _CASE_CHANGE.search(word):
                place = self._places.get(word, self._folded_places.get(word.casefold()))
                if place is not None:
                    yield place

    def _scores(self, term: str) -> dict[int, float]:
        """Each tool's score for one term of a query: that of the term itself, or of its best near match."""
        near = set(self._synonyms.get(term, ()))
        if len(term) >= _SHORTEST_PREFIX:  # "repo" finds "repository", and the other way round
            following = islice(self._vocabulary, bisect.bisect(self._vocabulary, term), None)
            near.update(takewhile(lambda other: other.startswith(term), following))
            near.update(term[:length] for length in range(_SHORTEST_PREFIX, min(len(term), 20)))
        scores: dict[int, float] = {}
        own_users = len(self._counts.get(term, ()))
        for match, share in (dict.fromkeys(near, _NEAR_MATCH) | {term: 1.0}).items():
            counts = self._counts.get(match, {})
            # A rare synonym of a common word says no more than that word does.
            users = max(len(counts), own_users)
            rarity = math.log(1 + (len(self._tools) - users + 0.5) / (users + 0.5))
            for place, count in counts.items():
                scores[place] = max(scores.get(place, 0), share * rarity * count / (count + _SATURATION))
        return scores
