"""Tells from a model's code whether it may take a secret out from under its field's name. No I/O."""

import re

from byref.values.credential_patterns import is_secret_name

# As in `row["key"]`, `row.get("key")` and `itemgetter("key")`.
_KEY = re.compile(r"""(?:[\w)\]]\[|(?:get|pop|getter)\()\s*\\?["']([^"'\\\n]{1,80})\\?["']""")
_QUOTED_WORD = re.compile(r"""["']([\w-]{1,80})["']""")
_FUNCTION = re.compile(r"\b(\w+)\(")
# These reach the values of a record, or of a text, without naming them.
_UNNAMED = re.compile(r"\.(?:values|items|r?split\w*|r?partition)\(|\b(?:re|csv)\.|\]\[[^\]\"']*\]")


def names_a_secret(code: str) -> bool:
    """Whether it reads a field, or calls a function, that has the name of a secret."""
    return any(map(is_secret_name, [*_KEY.findall(code), *_FUNCTION.findall(code)]))


def reads_only_harmless_fields(code: str) -> bool:
    """Whether it takes values by their keys alone. The key "value" does not say what it holds."""
    keys = {key.lower() for key in _KEY.findall(code)}
    mentions_a_secret = any(map(is_secret_name, _QUOTED_WORD.findall(code)))
    return bool(keys) and "value" not in keys and not mentions_a_secret and not _UNNAMED.search(code)
