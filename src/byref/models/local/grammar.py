"""Grammars, in llguidance's Lark dialect, that admit only well-formed replies."""

import json
import re
from collections.abc import Collection, Iterable

from byref.models.local.template import CallFormat, ChatTemplate
from byref.schemas.walking import Schema

# Text that no JSON holds. The worker abandons a step when it comes, which keeps the step out of the cache.
END_MARK = "\x1f"
END_RULE = json.dumps(END_MARK) + " /[a-z]{999}/"
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_ANY_TEXT = r"/(.|\n)*/"
_SOME_TEXT = r"/(.|\n)+/"


def literal(text: str, template: ChatTemplate) -> str:
    """The rule for exactly this text. Control tokens are named by their ids."""
    parts = [part for part in template.token_pattern.split(text) if part]
    rules = (
        f"<[{template.tokens[part]}]>" if part in template.tokens else json.dumps(part) for part in parts
    )
    return " ".join(rules) or '""'


def one_of(texts: Iterable[str], template: ChatTemplate) -> str:
    return f"({' | '.join(literal(text, template) for text in texts)})"


def _first_mark(opening: str) -> str:
    """The opening's first tag or word, after which a call has to follow."""
    found = re.search(r"<[^>]*>|\[[A-Z_]+\]|[^\s:]*:?(?<=\S)", opening)
    return found[0] if found else ""


def text_grammar(opening: str, template: ChatTemplate) -> str:
    """A reply with no call. Text never holds a control token."""
    mark = _first_mark(opening)
    if not mark.startswith("<") or mark in template.tokens:
        return f"start: {_ANY_TEXT}"
    # Barring the whole tag would let the model begin it, and then have to misspell it.
    return f"start: TEXT\nTEXT: /[^<](.|\\n)*/ & ~({_ANY_TEXT} {json.dumps(mark[:5])} {_ANY_TEXT})"


def start_grammar(starts: Collection[str], template: ChatTemplate, *, text: bool) -> str:
    """One of `starts`, which all begin with the same mark. If `text`, prose may precede or replace it."""
    if not text:
        return f"start: {one_of(starts, template)}"
    mark = _first_mark(min(starts))
    rest = one_of((start.partition(mark)[2] for start in starts), template)
    if mark in template.tokens:
        return f"start: TEXT | TEXT? {literal(mark, template)} {rest}\nTEXT: {_SOME_TEXT}"
    return f"start: {_SOME_TEXT} | prose {rest}\nprose[lazy]: {_ANY_TEXT} {json.dumps(mark)}"


def call_grammar(
    space: str, schema: Schema, form: CallFormat, heads: Collection[str], template: ChatTemplate
) -> str:
    """One call's arguments, and then the end of the reply or the next call's head."""
    # Where the list could also go on, the model has to be able to choose its own end token.
    endings = literal(form.closing, template) + (
        "" if form.between.startswith(form.closing) else f" {END_RULE}"
    )
    if heads:
        endings += f" | {literal(form.between, template)} {one_of(heads, template)} {END_RULE}"
    rule = json.dumps({"x-guidance": _SPACING, **schema})
    return f"start: {json.dumps(space)} arguments ({endings})\narguments: %json {rule}"
