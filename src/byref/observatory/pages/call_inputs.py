"""What a call's references gave to it: as recorded, or else as the results that they name show. No I/O."""

from contextlib import suppress
from typing import NamedTuple

from byref.errors import CallError
from byref.observatory.pages.items import ArgumentSource, CallItem
from byref.observatory.pages.messages import ContentPart
from byref.record.inputs import MAX_INPUTS
from byref.refs.paths import select
from byref.refs.syntax import parse_path, reference_to
from byref.values.jsonform import to_json

MAX_PARSED = 20_000  # characters of a result


class ShownInput(NamedTuple):
    origin: ArgumentSource
    piece: ContentPart
    is_preview: bool


def inputs_of(call: CallItem) -> list[ShownInput]:
    if call.code is not None or call.name == "read_result" or call.failure == "skipped":
        return []
    sources = {origin.reference: origin for origin in call.sources}
    if call.parent:  # An item has only some of the references that were written for all.
        arguments = call.piece("args").text
        sources = {
            o.reference: o
            for o in call.parent.sources
            if to_json(reference_to(o.reference))[1:-1] in arguments
        }
    recorded = _recorded(call.parent or call)
    shown = []
    for reference, origin in list(sources.items())[:MAX_INPUTS]:
        if found := recorded.get(reference) or _from_the_result(origin):
            shown.append(ShownInput(origin, *found))
    return shown


def _recorded(call: CallItem) -> dict[str, tuple[ContentPart, bool]]:
    """A call that is resumed in another process runs with the values that it was held with."""
    found = {}
    for holder in filter(None, (call.before, call)):
        for index, each in enumerate(holder.record.get("inputs") or ()):
            piece = ContentPart(
                each["text"], (holder.run_id, "tool_call", holder.id, "inputs", index, "text")
            )
            found[each["reference"]] = piece, bool(each.get("is_preview"))
    return found


def _from_the_result(origin: ArgumentSource) -> tuple[ContentPart, bool] | None:
    if origin.call is None or origin.call.state != "ok":
        return None
    result, path = origin.call.piece("result"), origin.reference.removeprefix(origin.name)
    if not path:
        return result, origin.call.is_preview
    with suppress(CallError, ValueError, RecursionError):  # A path goes into JSON, which a preview is not.
        if (
            result.text.startswith(("{", "["))
            and len(result.text) <= MAX_PARSED
            and not origin.call.is_preview
        ):
            return result._replace(text=to_json(select(result.text, parse_path(path), origin.name))), False
    return None
