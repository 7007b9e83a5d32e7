"""What "Find in this run" matches: the text as a page shows it, however a record spells it. No I/O."""

import json
import re
import unicodedata
from collections.abc import Iterable

from byref.observatory.pages.messages import text_or_empty
from byref.record.store.results import RunDetail

_JSON_ESCAPES = re.compile(r"""(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+""")


def _folded(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def holds(texts: Iterable[str], wanted: str) -> bool:
    """Whether each word of `wanted` is in one of the texts, as it is or as JSON unescapes it."""
    text = "\n".join(texts)
    if "\\" in text:
        text += "\n" + _JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text)
    text = _folded(text)
    return all(word in text for word in _folded(wanted).split())


def cards_that_hold(run: RunDetail, definitions: str, wanted: str) -> list[tuple[str, str]]:
    """The id and the title of each part of a run's page, besides its conversation, that holds the words."""
    if not wanted.strip():
        return []
    own, session_id = run.record or {}, run.summary.session_id or ""
    details = [run.summary.run_id, session_id, own.get("finish_reason"), own.get("metadata")]
    cards: dict[tuple[str, str], list[object]] = {
        ("outcome", "The run's outcome"): [own.get("status_message"), own.get("traceback")],
        ("definitions", "Tool definitions"): [definitions],
        ("metadata", "Details"): details,
        ("feedback", "Feedback"): [said.get("text") or said.get("score") for said in run.feedback],
    }
    return [card for card, shown in cards.items() if holds(map(text_or_empty, shown), wanted)]
