"""Ranks tools for a query, by BM25F over their names, descriptions and parameters. It does no I/O."""

import bisect
import heapq
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple

from byref.schemas.walking import walk
from byref.tools.search_terms import abbreviation, has_case_change, initials, synonyms, terms_of
from byref.tools.tool import Tool

# How much a word counts in a tool's name, in its description and in its parameters.
_FIELD_WEIGHTS = (3.0, 1.0, 0.4)
_SATURATION = 1.2  # BM25's k1
_LENGTH_PENALTY = 0.5  # BM25's b
_NEAR_MATCH = 0.6  # what a synonym, initials or a longer form of a word counts, next to the word itself
_SHORTEST_PREFIX = 4
_WHOLE_NAME_BONUS = 0.3  # for a tool whose name has no word that the query lacks
_OTHER_NEEDS = 0.25  # what the rest of a query counts in the ranking for one of its needs
_ALREADY_FOUND = 0.5  # what a word of the query still counts once a tool that matches it best is chosen

_BETWEEN_NEEDS = re.compile(r"[,;\n\uff0c\uff1b]|\b(?:and|then)\b", re.IGNORECASE)
_PUNCTUATION = "`'\"().,:;?"

_Scores = dict[int, float]  # by a tool's place in the index


class _Match(NamedTuple):
    """What one term of a query matches."""

    terms: set[str]
    scores: _Scores


def _parameter_text(tool: Tool) -> str:
    texts: list[object] = []
    for schema, _ in walk(tool.parameters):
        texts += [*schema.get("properties", ()), schema.get("description"), *schema.get("enum", ())]
    return " ".join(text for text in texts if isinstance(text, str))


class _TermCache(dict[str, list[str]]):
    """Tools repeat the same words, so each is split and stemmed only once."""

    def __missing__(self, chunk: str) -> list[str]:
        terms = self[chunk] = terms_of(chunk)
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
        self._synonyms = synonyms()
        self._name_terms = [set(terms_of(tool.name)) for tool in self._tools]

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
        for place, tool in enumerate(self._tools):
            for capitals in initials(tool.name):
                counts[capitals].setdefault(place, _FIELD_WEIGHTS[0])
        return dict(counts)

    def find(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that match best, best first. Tools that share no word with the query are left out.

        Args:
            query: Words that say what the tool should do. Tools that it names exactly come first. Where it
                lists several needs, as in "find customer, refund payment", they take turns.
            limit: The most tools to return.
        """
        needs = [self._query_terms(part) for part in dict.fromkeys(_BETWEEN_NEEDS.split(query))]
        matches = {term: self._match(term) for term in dict.fromkeys(chain(*needs))}
        sums = _summed(list(matches.values()))
        overall = self._varied(list(matches.values()), sums, limit)
        # A lone word is more often the end of a list, as in "area from base and height", than a need.
        phrases = [[matches[term] for term in need] for need in needs if len(need) > 1][:limit]
        rankings = [self._for_need(phrase, sums, limit) for phrase in phrases] if len(phrases) > 1 else []
        turns = chain(*zip_longest(*rankings))
        places = dict.fromkeys([*self._named(query), *overall[:1], *turns, *overall])
        return [self._tools[place] for place in places if place is not None][: max(limit, 0)]

    def _named(self, query: str) -> Iterator[int]:
        """In a sentence, a plain word such as "search" is not taken for the name of a tool."""
        words = query.replace(",", " ").split()
        for written in words:
            word = written if written in self._places else written.strip(_PUNCTUATION)
            if len(words) == 1 or not word.isalpha() or has_case_change(word):
                place = self._places.get(word, self._folded_places.get(word.casefold()))
                if place is not None:
                    yield place

    def _query_terms(self, text: str) -> list[str]:
        terms = []
        for word in (chunk.strip(_PUNCTUATION) for chunk in text.split()):
            own = terms_of(word)
            if own and (capitals := abbreviation(word)):
                own = [capitals]
            elif word.isalnum() and has_case_change(word) and own and own[-1] in self._counts:
                own = own[-1:]  # Otherwise "GitHub" would count three times: as "git", "hub" and "github".
            terms += own
        return list(dict.fromkeys(terms))

    def _forms(self, term: str) -> dict[str, float]:
        """The terms of tools that a term of a query matches, and how much each counts."""
        if abbreviation(term):
            forms = {term: _NEAR_MATCH}
            for word in terms_of(term):
                forms |= self._forms(word)
            return forms
        near = set(self._synonyms.get(term, ()))
        if len(term) >= _SHORTEST_PREFIX:  # "repo" finds "repository", and the other way round
            following = islice(self._vocabulary, bisect.bisect(self._vocabulary, term), None)
            near.update(takewhile(lambda other: other.startswith(term), following))
            near.update(term[:length] for length in range(_SHORTEST_PREFIX, min(len(term), 20)))
        return dict.fromkeys(near, _NEAR_MATCH) | {term: 1.0}

    def _match(self, term: str) -> _Match:
        """A tool's score for one term of a query is that of the term itself, or of its best near match."""
        forms = self._forms(term)
        scores: _Scores = {}
        own_users = len(self._counts.get(term.lower(), ()))
        for form, share in forms.items():
            counts = self._counts.get(form, {})
            # A rare synonym of a common word says no more than that word does.
            users = max(len(counts), own_users)
            rarity = math.log(1 + (len(self._tools) - users + 0.5) / (users + 0.5))
            for place, count in counts.items():
                scores[place] = max(scores.get(place, 0), share * rarity * count / (count + _SATURATION))
        return _Match(set(forms), scores)

    def _name_factors(self, matches: list[_Match]) -> _Scores:
        """For each tool that matches at all, a factor that grows with the share of its name that does."""
        asked = {term for match in matches for term in match.terms}
        names = {place: self._name_terms[place] for match in matches for place in match.scores}
        return {
            place: 1 + _WHOLE_NAME_BONUS * len(name & asked) / (len(name) or 1)
            for place, name in names.items()
        }

    def _for_need(self, matches: list[_Match], query_sums: _Scores, limit: int) -> list[int]:
        """The best tools for one need. The other needs hint at which service is meant."""
        sums = _summed(matches)
        for place in sums:
            sums[place] += _OTHER_NEEDS * (query_sums[place] - sums[place])
        return _highest(sums, self._name_factors(matches), limit)

    def _varied(self, matches: list[_Match], query_sums: _Scores, limit: int) -> list[int]:
        """The best tools, chosen one at a time, so that the words which none has matched yet count most."""
        sums, factors = dict(query_sums), self._name_factors(matches)
        matches = [match for match in matches if match.scores]
        best_scores = [max(match.scores.values()) for match in matches]
        found_shares = [0.0] * len(matches)
        chosen: list[int] = []
        while factors and len(chosen) < limit:
            chosen += _highest(sums, factors, 1)
            del factors[chosen[-1]]
            for number, match in enumerate(matches):
                gain = match.scores.get(chosen[-1], 0) / best_scores[number] - found_shares[number]
                if gain > 0:
                    found_shares[number] += gain
                    for place, score in match.scores.items():
                        sums[place] -= score * gain * (1 - _ALREADY_FOUND)
        return chosen


def _summed(matches: list[_Match]) -> _Scores:
    sums: _Scores = defaultdict(float)
    for match in matches:
        for place, score in match.scores.items():
            sums[place] += score
    return sums


def _highest(sums: _Scores, factors: _Scores, limit: int) -> list[int]:
    return heapq.nsmallest(limit, factors, key=lambda place: (-sums[place] * factors[place], place))
