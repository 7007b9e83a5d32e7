"""Finds credentials in text, by the name they go under and by their shape. No I/O.

The program waits while each of its records is searched. So each pattern starts with a literal, which `re`
finds ten times as fast as a choice of words, and checks the characters before it only after a hit. Before any
of them runs on a record, one pass looks for the clues that their matches must hold.
"""

import re
from binascii import a2b_base64
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, NamedTuple

Span = tuple[int, int]


class Secret(NamedTuple):
    """Where a secret lies in a text, and the name of its field if it has one."""

    start: int
    end: int
    name: str = ""


# Shapes

_RANDOM = r"(?=[\w-]{0,80}(?:\d|[A-Z]))"  # so that "sk-learn-style-estimators" is left alone
_TOKENS = {  # the last character of a prefix -> the prefixes that end in it -> what follows
    "-": {
        "sk xai pplx glpat nvapi tvly xapp xoxa xoxb xoxe xoxp xoxr xoxs GOCSPX": _RANDOM + r"[\w-]{16,}",
        "pypi": r"AgE[\w-]{20,}",
    },
    "_": {
        "ghp gho ghu ghs ghr gsk hf npm r8 whsec shpat": _RANDOM + r"[A-Za-z\d]{20,}",
        "service": r"(?=[A-Za-z]{0,80}\d)[A-Za-z\d]{20,}",
        "sk_live sk_test rk_live rk_test github_pat": r"\w{16,}",
    },
    "I": {"AK AS": r"A[A-Z\d]{16}\b", "A": r"za[\w-]{30,}"},
    "J": {"ey": r"[\w-]{8,2000}+\.[\w-]{8,}+\.[\w-]*"},
    ".": {"ya29": r"[\w-]{20,}", "SG": r"[\w-]{16,64}\.[\w-]{16,}"},
}
_WORD_GOES_ON = re.compile(rb"(?<!\\)[A-Za-z\d]")  # the "n" of an escaped line break is no part of a word


def _token_pattern(anchor: str, families: dict[str, str]) -> tuple[re.Pattern[bytes], list[int]]:
    """One group a prefix, and the length of each group's prefix."""
    choices = [(prefix, rest) for prefixes, rest in families.items() for prefix in prefixes.split()]
    last = "".join({prefix[-1] for prefix, _ in choices})
    groups = "|".join(f"(?<={prefix}.)({rest})" for prefix, rest in choices)
    pattern = rf"{re.escape(anchor)}(?<=[{last}].)(?=[\w-]{{8}})(?:{groups})"
    return re.compile(pattern.encode()), [0, *(len(prefix) for prefix, _ in choices)]


_TOKEN_PATTERNS = [_token_pattern(*entry) for entry in _TOKENS.items()]
_PHRASES_BY_CLUE = {  # on lower-case text; the last group that matched is the secret
    r"://(?:(?u:[^/])*@|hooks\.slack|discord\.com|api\.telegram)": (
        rb"://(?:[^\s/:@\"']{0,200}:(?!\d+[/?#\\\"',)])([^\s/\"]{1,200})@[\w\[]"
        rb"|(?=[a-z_-]{0,80}\d)([\w-]{16,200})@\w"  # a token in the user's place
        rb"|(?:hooks\.slack\.com/services/\w+/\w+/|discord\.com/api/webhooks/\d+/|api\.telegram\.org/bot\d+:)"
        rb"([\w-]{16,}))"
    ),
    "bearer ": rb"bearer (?=[\w.~+/-]{0,80}[\d_]|[\w.~+/-]{20})([\w.~+/-]{6,}=*)",
    "--begin | -u | --user ": (
        rb"-(?:----begin [a-z ]{0,20}private key[a-z ]{0,6}-----((?:[^-\"']|-(?!----))*+)"
        rb"|(?<= -)(?:u|-user) [\\\"']{0,4}[\w.@-]{1,80}:(?!(?:\d+|root)\s)([^\s\\\"'$][^\s\\\"']*))"
    ),
    "sig=|signature=|key=": (
        rb"=(?:(?<=[?&]sig=)|(?<=[?&-]signature=)|(?<=[?&]key=)(?=[a-z]{0,80}\d)(?=[a-z\d]{16}))"
        rb"([\w%+/=-]{16,})"
    ),
    "mysql": rb"mysql(?:dump|admin)?\b[^\n|;&]{0,200}?[ '\"]-p[\\\"']{0,4}([^\s\\\"'$,\]][^\s\\\"']*)",
    "identified ": rb"identified (?:with \w+ )?by \\*['\"]([^'\"\\\n%?]+)",
}
_PHRASES = list(map(re.compile, _PHRASES_BY_CLUE.values()))
_BASIC = re.compile(rb"Basic ((?:[A-Za-z\d+/]{4}){2,}+(?:[A-Za-z\d+/]{2}[A-Za-z\d+/=]=)?)")
_USER_AND_PASSWORD = re.compile(rb"[ -~]*:[^\0-\x1f]*")


def _by_shape(data: bytes, lower: bytes) -> Iterator[Span]:
    for pattern, lengths in _TOKEN_PATTERNS:
        for match in pattern.finditer(data):
            start = match.start() - lengths[match.lastindex or 0]
            if not (start and _WORD_GOES_ON.match(data, start - 1)):
                yield start, match.end()
    for pattern in _PHRASES:
        for match in pattern.finditer(lower):
            yield match.span(match.lastindex or 0)
    for match in _BASIC.finditer(data):
        if _USER_AND_PASSWORD.fullmatch(a2b_base64(match[1])):  # and not "Basic input/output"
            yield match.span(1)


# Names

_NAME_GOES_ON = r"(?:s|_?(?:\d|confirm(?:ation)?|value|string|base))?"
_SECRET_NAME = re.compile(
    r"(?:(?:password|passwd|passphrase|secret"
    r"|(?:api|secret|private|access|signing|encryption|auth|license|master|subscription|account|app)_?key)"
    + _NAME_GOES_ON
    + r"|(?:^|_)(?:pwd|authorization|cookies?|credentials?)|_pass"
    r"|(?:api|access|refresh|auth|session|bearer|id|bot|csrf|security|private)_?token)$"
)
_DOUBTFUL_NAME = re.compile(r"(?:token|(?:^|_)auth|^pass)$")  # also a word of a sentence, a currency, a mode
_HARMLESS_NAME = re.compile(
    r"(?:^|_)(?:page|next|continuation|pagination|cursor|sync|eos|bos|pad|unk|stop|first|last|per|max)_?token$"
    r"|^(?:has|is|use|needs|requires?|show|first|second|mountain|forward|backward|boarding|prior)_"
)
_MAY_BE_A_NUMBER = re.compile(r"(?i)(?:password|passwd|passphrase|pwd|secret|key|token|db_pass)\d?$")
_AFTER_A_NAME = (
    r"\\*[\"']?\]?\s{0,40}[:=>]"  # a separator
    r"|\\*[\"']\s{0,40}[,}\]]"  # the end of a string, as in the pair of a header and its value
    r"|\\*[\"']?(?:[,;|\t\r\n`\[]|\\[nrt])|\.\w"  # the next cell of a table's head, or step of a path
    r'|\\*" \(\d'  # a value in a preview, and its count
    r'|"\) '  # the label of a row in a series
    r"| "
)
_ENDINGS = (
    rf"k(?:ey{_NAME_GOES_ON}|en|ies?)",
    rf"p(?:ass(?:(?:word|wd|phrase){_NAME_GOES_ON})?|wd)",
    rf"cre(?:t{_NAME_GOES_ON}|dentials?)",
    r"auth(?:orization)?",
)
_NAME_ENDS = [re.compile(f"{ending}(?={_AFTER_A_NAME})".encode()) for ending in _ENDINGS]
_NAME_BACKWARDS = re.compile(rb"(?:[\w-](?!\\))*")
_SPOKEN = re.compile(rb" (?:is|was):? ")
_SEPARATOR = re.compile(
    r"""\\*["']?\]?[ \t]*(=>|:=|:(?: ?str =)?|=(?!=)|>(?=[^<\n]{1,500}</))[ \t]*| (is|was):? | """
)
# From a name to its value in a pair: a header as Python prints it, or a variable in YAML.
_PAIRED = re.compile(r"""\\*["'], ?(?=b?\\*["'][^"'\n]{1,4000}["']\))|\r?\n *value: *""")
_NEXT_ARGUMENT = re.compile(
    r"""["'], ?(["'])(?!-)([^"'\n]+)\1"""
)  # in a command that Python prints as a list
_NETRC_LOGIN = re.compile(r"(?:login|machine) \S+(?:\s|\\n)+password$")
_REJECTED_INPUT = re.compile(r"\n  [^\n]{0,300} input_value=([^\n]*), input_type=")  # in pydantic's errors
_PREVIEW_SUMMARY = re.compile(r"\w+, (?:[\d,]+ to )?[\d,]+ (?:key|item|character)|JSON text |missing in \d")
_ATTRIBUTE = re.compile(r"[a-z_]+(?:\.[a-z_]+)+")
# Not the quote that closes a text, as in `input("Password: ")`.
_QUOTED = re.compile(r"""b?(\\*["'`])(?!, | [+|]|\)(?:\s|$))((?:(?!\1)(?:\\.|[^\n]))*+)""")
_BARE = re.compile(r"""[^\s"'`<\\]+""")
_BARE_END = re.compile(r"[&;,](?=[\w.-]{1,40}=)|(?:[,;.)}\]]|(?<=\)):){1,8}$")
_NESTED = re.compile(
    r"""[\[{(]\s*\\*["'](?!type\b|\$ref|anyOf|description|title)[^\[\]{}()]{0,4000}[\]})]?"""
)
_HEADER = re.compile(
    r"""(?i)(?:(?:bearer|basic|token|digest|bot|api-?key|negotiate|aws4\S*) |[\w.-]{1,80}=)[^\r\n"'\\]+"""
)
_NO_SECRET = re.compile(  # nothing, a reference, a variable or a placeholder
    r"|(?:Bearer )?(?:\$`[^`]*`|\$[A-Z_]+|\$\{\w+\})|\{\{? ?\w+ ?\}\}?"
    r"|\?|%s|%\(\w+\)s|\$\d|:[a-z_]+"  # SQL's
    r"|<[\w -]+>|\*+|\.\.\.|(?:\w+ )?\[REDACTED\]?"
)
_CODE = re.compile(
    r"(?i)(?:str|secretstr|string|int|bool|none|null|true|false|required|optional|await)$"
    r"|[a-z_.]+[(\[]|[\[{(]|\$$|(?:self|args|os|config|settings|process)\."
)
_SQL_PASSWORD = re.compile(r"(?:PASSWORD|(?:with|login|encrypted) password) '$")
_PARSER_COMPLAINS = re.compile(r"(?i)(?:unexpected|expected|unknown|illegal) token$")
_PROSE_GOES_ON = re.compile(r",? [A-Za-z]+(?![\w=:])")
_SPOKEN_SECRET = re.compile(r"(?!\d{1,3}(?:%|-[a-z]+)$).*[\d@#$%*_]")  # not "case-sensitive" or "24-hour"
_PLAIN_WORD = re.compile(r"\W?[^\W\d_]{0,15}\W?|\d{1,5}")
_WORDS = re.compile(r"[A-Za-z]{1,12}(?: [A-Za-z]{1,12})*")
_PASSWORD_NAME = re.compile(r"(?i)password|passwd|passphrase|pwd|(?:^|_)pass$")
_SCHEMA_TYPES = ("string", "object", "array", "integer", "number")


@lru_cache(maxsize=2048)
def _secrecy(name: str) -> int:
    """2 if the name is that of a secret, 1 if it may be, else 0."""
    name = re.sub(r"(?<=[a-z\d])(?=[A-Z])|[-. ]", "_", name).lower()
    if _HARMLESS_NAME.search(name):
        return 0
    return 2 if _SECRET_NAME.search(name) else 1 if _DOUBTFUL_NAME.search(name) else 0


def is_secret(name: Any, value: Any) -> bool:
    """Whether a value has to be masked for the name that it goes under."""
    secrecy = isinstance(name, str) and _secrecy(name[-64:])
    if not secrecy or isinstance(value, bool | None):
        return False
    if isinstance(value, dict):
        return secrecy == 2 and bool(value) and value.get("type") not in _SCHEMA_TYPES
    if not isinstance(value, str | list):  # a number, which under most names is a count
        return secrecy == 2 and bool(_MAY_BE_A_NUMBER.search(name))
    if name.lower().endswith(("cookie", "cookies")):
        items = value if isinstance(value, list) else [value]
        if all(isinstance(item, str) and _WORDS.fullmatch(item) for item in items):  # such as "oatmeal"
            return False
    if isinstance(value, list):
        return bool(value)
    if _NO_SECRET.fullmatch(value) or (name.lower() == "pwd" and value.startswith("/")):
        return False
    return secrecy == 2 or not _PLAIN_WORD.fullmatch(value)


def is_secret_name(name: str) -> bool:
    """Whether a field of this name may hold a secret, whatever its value."""
    return bool(_secrecy(name[-64:]))


def is_password_name(name: str) -> bool:
    """Whether people choose the values of this field, so that one may well be a plain word or a number."""
    return bool(_PASSWORD_NAME.search(name))


def is_header(name: str) -> bool:
    """Whether a pair is a header and its value, and not two column names."""
    return name.lower().endswith(("authorization", "cookie", "-key", "-token"))


def _secret_names(data: bytes, lower: bytes) -> Iterator[tuple[int, str]]:
    """Where the name of a secret ends, with something after it that may be its value, and that name."""
    for pattern in _NAME_ENDS:
        for match in pattern.finditer(lower):
            end = match.end()
            backwards = _NAME_BACKWARDS.match(data[max(end - 64, 0) : end][::-1])
            name = backwards[0][::-1].decode() if backwards else ""
            if name.lower() == "key" and lower.endswith((b"api key", b"secret key", b"access key"), 0, end):
                name = "api key"
            if _secrecy(name) and (
                name.startswith("--") or lower[end : end + 1] != b" " or _value_may_follow(lower, end)
            ):
                yield end, name


def _value_may_follow(lower: bytes, end: int) -> bool:
    """Whether a name with a space after it can be more than a word of a sentence."""
    return bool(
        _SPOKEN.match(lower, end)
        or lower[end : end + 41].lstrip().startswith((b":", b"=", b"'", b"(", b"|"))
        or _NETRC_LOGIN.search(lower[max(end - 200, 0) : end].decode())
    )


def _value_after(text: str, end: int, name: str) -> Span | None:
    """The secret that follows its name in free text: a header, a setting, source code or a sentence."""
    if name.startswith("--") and (argument := _NEXT_ARGUMENT.match(text, end)):
        return argument.span(2) if is_secret(name, argument[2]) else None
    if rejected := _REJECTED_INPUT.match(text, end):
        return rejected.span(1) if rejected[1][:1] != "{" and is_secret(name, rejected[1]) else None
    if (pair := _PAIRED.match(text, end)) and (pair[0].rstrip().endswith(":") or is_header(name)):
        paired = _QUOTED.match(text, pair.end()) or _BARE.match(text, pair.end())
        span = paired.span(paired.lastindex or 0) if paired else (0, 0)
        return span if is_secret(name, text[span[0] : span[1]]) else None
    separator = _SEPARATOR.match(text, end)
    is_sql = name.lower() == "password" and _SQL_PASSWORD.search(text, max(end - 30, 0), end + 2)
    is_netrc = name == "password" and _NETRC_LOGIN.search(text, max(end - 200, 0), end) and "machine " in text
    if not (separator and (separator[1] or separator[2] or name.startswith("--") or is_sql or is_netrc)):
        return None
    start = separator.end()
    if _PREVIEW_SUMMARY.match(text, start) or _PARSER_COMPLAINS.search(text, max(end - 20, 0), end):
        return None
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2) if is_secret(name, quoted[2]) else None
    if name.lower().endswith(("authorization", "cookie")) and (header := _HEADER.match(text, start)):
        return header.span() if is_secret(name, header[0]) else None
    if nested := _NESTED.match(text, start):
        return nested.span() if separator[1] and (_secrecy(name) == 2 or text[start] != "{") else None
    if not (bare := _BARE.match(text, start, start + 8192)):
        return None
    value = _BARE_END.split(bare[0], maxsplit=1)[0]
    in_prose = separator[2] or (separator[1] == ":" and _PROSE_GOES_ON.match(text, start + len(value)))
    if _CODE.match(value) or value in (name, "--") or (in_prose and _PLAIN_WORD.fullmatch(value)):
        return None
    if separator[0] == " = " and _ATTRIBUTE.fullmatch(value):
        return None
    if separator[2] and not _SPOKEN_SECRET.match(value):
        return None
    return (start, start + len(value)) if is_secret(name, value) else None


class Findings(NamedTuple):
    """What a first look at a text has found."""

    text: str
    by_shape: list[Secret]
    names: list[tuple[int, str]]  # where each name of a secret ends, and that name

    def by_name(self) -> list[Secret]:
        """The values that follow the names, if the text is not JSON."""
        secrets, reached = [], 0
        for end, name in self.names:
            if end >= reached and (span := _value_after(self.text, end, name)):
                secrets.append(Secret(*span))
                reached = span[1]
        return secrets


def find(text: str) -> Findings:
    data = text.encode("ascii", "replace")  # one byte a character, so that positions carry over
    lower = data.lower()
    by_shape = [Secret(*span) for span in _by_shape(data, lower)]
    return Findings(text, by_shape, sorted(_secret_names(data, lower)))


_CASED = [_BASIC, *(pattern for pattern, _ in _TOKEN_PATTERNS)]
_search = re.Pattern.search


@cache
def _clue_finder() -> Callable[[str], bool]:
    """A function that says whether lower-case text holds a clue to any of the patterns above.

    pydantic's patterns run on Rust's `regex`, which looks for all clues in one pass. It has no lookarounds.
    """
    from pydantic_core import SchemaValidator, core_schema

    token_starts = [
        re.escape(prefix + anchor).lower()
        for anchor, families in _TOKENS.items()
        for prefix in " ".join(families).split()
    ]
    tokens = rf"(?:{'|'.join(token_starts)})[\w-]{{8}}"
    names = f"(?:{'|'.join(_ENDINGS)})(?:{_AFTER_A_NAME})"
    ascii_only = "(?-u)"  # as in the patterns of bytes
    clues = ascii_only + "|".join([tokens, names, "basic ", *_PHRASES_BY_CLUE])
    return SchemaValidator(core_schema.str_schema(pattern=clues, regex_engine="rust-regex")).isinstance_python


def is_suspect(data: bytes) -> bool:
    """False if this JSON surely holds no credential."""
    lower = data.lower()
    if not _clue_finder()(lower.decode("latin-1")):
        return False
    # Most clues lead nowhere, and `search` says so at a lower cost than the generators.
    if any(map(_search, _CASED, repeat(data))) or any(map(_search, _PHRASES, repeat(lower))):
        return True
    return any(_secret_names(data, lower))
