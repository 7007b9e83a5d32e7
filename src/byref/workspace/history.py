"""Keeps the names of results in step with a history that somebody else may have edited."""

from collections.abc import Iterable

from byref.messages import EXTRA, Content, Exact, Message
from byref.refs.labels import exact_value, read_label, unlabelled
from byref.refs.results import AMBIGUOUS, FAILED, NOT_STORED, Entry, Results


def adopt(
    results: Results, name: str, call_id: str, content: Content, exact: Exact | None, failed: bool
) -> None:
    """Take in a finished call, so that its name is never given out again. A value shown whole is kept."""
    shown = (content, exact) if exact else None
    if results.call_ids.get(name, call_id) != call_id:
        results.forget(name, AMBIGUOUS)
    elif (entry := results.entries.get(name)) is not None:
        if entry.shown != shown:
            entry.shown = shown
            results.report_change(name)
    elif name not in results.missing:
        try:
            results.keep(name, Entry(exact_value(content, exact), shown), len(content))
        except LookupError:
            results.forget(name, FAILED if failed else NOT_STORED)
    results.claim(name, call_id)


def adopt_messages(results: Results, messages: Iterable[Message]) -> tuple[set[str], set[str]]:
    """Adopt the results among byref's own messages.

    Returns the names that the messages carry, and the names of all calls whose results are there.
    """
    carried, present = set(), set()
    for message in messages:
        if message["role"] != "tool":
            continue
        call_id, facts = message["tool_call_id"], message.get(EXTRA, {})
        if name := facts.get("ref"):
            adopt(results, name, call_id, unlabelled(message), facts.get("form"), bool(facts.get("error")))
            carried.add(name)
        elif call_id in results.names:
            present.add(results.names[call_id])
    return carried, carried | present


def adopt_labels(results: Results, texts: Iterable[tuple[str, str]]) -> set[str]:
    """The names of the calls whose results are there, given each result's call id and text.

    Such a history is in a vendor's shape, so the labels are all that it says of names.
    """
    present = set()
    for call_id, text in texts:
        label = read_label(text)
        if label and results.call_ids.get(label.name) == label.call_id:
            present.add(label.name)
        elif label and call_id in ("", label.call_id) and results.number_of(label.name) is not None:
            adopt(results, label.name, label.call_id, "", None, False)
            present.add(label.name)
        elif call_id in results.names:
            present.add(results.names[call_id])
    return present
