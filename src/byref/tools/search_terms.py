"""Turns text into the terms that tool search matches."""

import re
import unicodedata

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
_ABBREVIATION = re.compile(r"([A-Z]{2,4})s?")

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


def terms_of(chunk: str) -> list[str]:
    """What is matched of a piece of text without spaces. "GitHub" gives "git", "hub" and "github"."""
    terms = []
    words = _WORD.findall(_folded(_CASE_CHANGE.sub(" ", chunk)))
    for unspaced, word in dict.fromkeys(words + _WORD.findall(_folded(chunk))):
        if unspaced:
            terms += [*unspaced, *(unspaced[at : at + 2] for at in range(len(unspaced) - 1))]
        elif not _FILLERS.fullmatch(word):
            terms.append(_stem(word))
    return terms


def has_case_change(word: str) -> bool:
    """Whether the word is written like "getIssue"."""
    return _CASE_CHANGE.search(word) is not None


def abbreviation(word: str) -> str | None:
    """The capitals of a word such as "PR" or "PRs"."""
    match = _ABBREVIATION.fullmatch(word)
    return match[1] if match else None


def initials(name: str) -> set[str]:
    """What could abbreviate a part of a name. "get_pull_request" gives "GP", "PR" and "GPR"."""
    letters = "".join(word[0] for _, word in _WORD.findall(_CASE_CHANGE.sub(" ", name)) if word).upper()
    runs = {letters[at : at + size] for size in (2, 3, 4) for at in range(len(letters) - size + 1)}
    return set(filter(abbreviation, runs))


def synonyms() -> dict[str, set[str]]:
    """For each term that has any, the terms that mean the same."""
    found: dict[str, set[str]] = {}
    for group in map(terms_of, _SYNONYMS):
        for term in group:
            found.setdefault(term, set()).update(group)
    return found
