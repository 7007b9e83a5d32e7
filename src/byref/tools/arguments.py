"""Puts referenced values into a call's arguments, each in the form that its place takes."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from byref import bridge
from byref.errors import CallError
from byref.refs.marking import Reference, TextWithReferences
from byref.refs.paths import LabelledRows, select
from byref.refs.syntax import reference_to
from byref.schemas.slots import Slot
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool
from byref.values.copies import own_copy, snapshot
from byref.values.json_text import JsonTexts, PreciseNumber
from byref.values.jsonform import NoJsonForm, public_fields, simplify, to_plain, to_text
from byref.values.kinds import is_model
from byref.values.parts import as_table, to_python
from byref.values.remote import StandIn, is_remote, local
from byref.values.sizes import estimate

MAX_ITEMS_FROM_ITERATOR = 10_000_000
MAX_FILLED_TEXT = 1_000_000_000

_PARAMETER_OR_ITEM = re.compile(r"(\w+)(?:\[(\d+)\])?")


async def fetched(
    tool: Tool, references: list[Reference], values: dict[str, Any], *, leave_remote: bool
) -> dict[str, Any]:
    """The values, by name, with each remote one brought here.

    With `leave_remote`, one that the tool takes whole, and by reference alone, gets a stand-in instead.
    """
    here = dict(values)
    for name, value in values.items():
        if is_remote(value):
            stays = leave_remote and all(_is_handed_on(ref, tool) for ref in references if ref.name == name)
            here[name] = StandIn(value) if stays else await bridge.in_worker(partial(local, value))
    return here


class Resolved:
    """A call's arguments with the parts that its references select, before any is checked or used up.

    `values` has the value of each name that is referred to. Raises `CallError` for a path that fails.
    Calls that share `texts` parse each JSON string that their paths go into once.
    """

    def __init__(
        self,
        tool: Tool,
        marked: dict[str, Any],
        references: list[Reference],
        values: dict[str, Any],
        texts: JsonTexts | None = None,
    ) -> None:
        self._tool = tool
        self._marked = marked
        self._references = references
        self._texts = texts or JsonTexts()
        targets = {str(ref): ref for ref in references}
        self.parts = {
            target: select(values[ref.name], ref.steps, ref.name, self._texts)
            for target, ref in targets.items()
        }
        self.iterators: list[tuple[Reference, Any]] = []  # also those deep inside a part
        self._to_drain: list[tuple[Reference, Iterator[Any], list[Any]]] = []
        self._slot = Slot.of(tool.parameters)
        self.given = self._fill(marked, self._slot, self._own_copy)

    def unwritten(self) -> int:
        """About the characters that the model would have written without references."""
        sizes = {target: estimate(part)[1] for target, part in self.parts.items()}
        return sum(max(sizes[str(ref)] - len(reference_to(str(ref))), 0) for ref in self._references)

    def validate(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as they were given to validation, and as they came out."""
        tool = self._tool
        try:
            for reference, items, target in self._to_drain:
                target += _bounded(items, reference)
            return self.given, tool.validate(self.given)
        except BadArguments as refusal:
            if self.iterators:
                raise
            try:  # a dataclass for a dict parameter, say: its JSON form may fit where it does not
                given = self._fill(self._marked, self._slot, lambda value, _: to_plain(value))
                return given, tool.validate(given)
            except (BadArguments, NoJsonForm):
                raise refusal from None

    def _own_copy(self, value: Any, reference: Reference) -> Any:
        shared: list[Any] = []
        twin = own_copy(value, shared)
        self.iterators += [(reference, part) for part in shared if isinstance(part, Iterator | AsyncIterator)]
        return twin

    def _fill(self, value: Any, slot: Slot, duplicate: Callable[[Any, Reference], Any]) -> Any:
        if isinstance(value, Reference):
            return self._fitted(self.parts[str(value)], value, slot, duplicate)
        if isinstance(value, TextWithReferences):
            texts = {str(p): _text(self.parts[str(p)], p) for p in value.parts if isinstance(p, Reference)}
            parts = [part if isinstance(part, str) else texts[str(part)] for part in value.parts]
            if sum(map(len, parts)) > MAX_FILLED_TEXT:
                raise CallError(f"The text would pass the limit of {MAX_FILLED_TEXT:,} characters.")
            return "".join(parts)
        if isinstance(value, dict):
            return {key: self._fill(item, slot.child(key), duplicate) for key, item in value.items()}
        if isinstance(value, list):
            return [self._fill(item, slot.child(n), duplicate) for n, item in enumerate(value)]
        return value

    def _fitted(
        self, value: Any, reference: Reference, slot: Slot, duplicate: Callable[[Any, Reference], Any]
    ) -> Any:
        if type(value) is LabelledRows:
            value = value.cells if slot.names("array") and not slot.child(0).takes("object") else list(value)
        if slot.takes_reference_only:
            if isinstance(value, Iterator | AsyncIterator):
                self.iterators.append((reference, value))
            # Parsed JSON text serves later calls too, so no tool may get the very list or dict.
            return snapshot(value) if self._texts.parsed and type(value) in (dict, list) else value
        if isinstance(value, Iterator) and slot.names("array"):
            self.iterators.append((reference, value))
            self._to_drain.append((reference, value, []))
            return self._to_drain[-1][2]
        return duplicate(_converted(value, reference, slot), reference)


def _is_handed_on(reference: Reference, tool: Tool) -> bool:
    place = _PARAMETER_OR_ITEM.fullmatch(reference.argument)
    if reference.steps or not reference.whole or not place or place[1] not in tool.signature.only_checked:
        return False
    slot = Slot.of(tool.parameters).child(place[1])
    return (slot.child(int(place[2])) if place[2] else slot).takes_reference_only


def _text(value: Any, reference: Reference) -> str:
    try:
        return value.text if type(value) is PreciseNumber else to_text(value)
    except NoJsonForm as error:
        raise CallError(
            f"{reference_to(str(reference))} cannot be used as text in {reference.argument}: {error}. "
            "Pass it to a parameter that takes its type, or select a part of it."
        ) from None


def _converted(value: Any, reference: Reference, slot: Slot) -> Any:
    """The value as the kind of JSON that its place takes, where validation would not see to that."""
    value = to_python(value)
    table = as_table(value, 0)
    if slot.takes_plain_text and not isinstance(value, str) and not _fits_besides_text(value, slot):
        return _text(value, reference)
    if table is None:
        if slot.names("array") and not slot.names("object") and is_model(type(value)):
            return simplify(value)  # validation would take its (name, value) pairs for the items
        return value
    if slot.names("array") and table.is_frame:
        # Validation would iterate over it, and pass the tool its columns as if they were the items.
        raise CallError(
            f"{reference.argument} takes a list, and {reference} is a table. Select a column, "
            f"{reference_to(f'{reference}.COLUMN')}, or the rows, {reference_to(f'{reference}[*]')}."
        )
    if slot.names("array"):
        return table.records() if table.is_series and slot.child(0).names("object") else table.cells()
    if slot.names("object") and (labelled := table.by_label()) is not None:
        return labelled
    return value


def _fits_besides_text(value: Any, slot: Slot) -> bool:
    if value is None or isinstance(value, bool):
        return slot.names("null" if value is None else "boolean")
    if isinstance(value, int | float):
        return slot.names("number") or (slot.names("integer") and value % 1 == 0)
    if isinstance(value, Mapping) or public_fields(value) is not None:
        return slot.names("object")
    if slot.names("array") and not isinstance(value, bytes):
        return hasattr(value, "__iter__")
    return any("format" in branch for branch in slot.branches)


def _bounded(items: Iterator[Any], reference: Reference) -> Iterator[Any]:
    for count, item in enumerate(items):
        if count == MAX_ITEMS_FROM_ITERATOR:
            raise CallError(f"{reference} yields more than {MAX_ITEMS_FROM_ITERATOR:,} items.")
        yield item
