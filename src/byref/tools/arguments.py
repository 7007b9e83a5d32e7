"""Puts referenced values into a call's arguments, each in the form that its place takes."""

import copy
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Self

from byref import bridge
from byref.errors import CallError
from byref.refs.marking import Reference, Template
from byref.refs.paths import select
from byref.refs.syntax import reference_to
from byref.schemas.slots import Slot
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool
from byref.values.jsonform import SCALARS, NoJsonForm, is_a, public_fields, simplify, to_plain, to_text
from byref.values.remote import Remote, StandIn
from byref.values.sizes import estimate

MAX_ITEMS_FROM_ITERATOR = 10_000_000
MAX_FILLED_TEXT = 1_000_000_000

_PARAMETER_OR_ITEM = re.compile(r"(\w+)(?:\[(\d+)\])?")


class Resolved:
    """A call's arguments with the parts that its references select, before any is checked or used up."""

    def __init__(
        self, tool: Tool, marked: dict[str, Any], references: list[Reference], parts: dict[str, Any]
    ):
        self._tool = tool
        self._marked = marked
        self._references = references
        self.parts = parts
        self.iterators: list[tuple[Reference, Any]] = []  # also those deep inside a part
        self._to_drain: list[tuple[Reference, Iterator[Any], list[Any]]] = []
        self._slot = Slot.of(tool.parameters)
        self._given = self._fill(marked, self._slot, self._own_copy)

    @classmethod
    async def of(
        cls,
        tool: Tool,
        marked: dict[str, Any],
        references: list[Reference],
        value_of: Callable[[str], Any],
        *,
        leave_remote: bool = False,
    ) -> Self:
        """With `leave_remote`, a remote value stays away if the tool takes all of it, by reference alone."""
        values = {ref.name: value_of(ref.name) for ref in references}
        for name, value in values.items():
            if isinstance(value, Remote):
                uses = (ref for ref in references if ref.name == name)
                stays = leave_remote and all(_is_handed_on(ref, tool) for ref in uses)
                values[name] = StandIn(value) if stays else await bridge.in_worker(value.get)
        parts = {str(ref): select(values[ref.name], ref.steps, ref.name) for ref in references}
        return cls(tool, marked, references, parts)

    def unwritten(self) -> int:
        """About the characters that the model would have written without references."""
        sizes = {
            target: part.remote.characters if type(part) is StandIn else estimate(part)[1]
            for target, part in self.parts.items()
        }
        return sum(max(sizes[str(ref)] - len(reference_to(str(ref))), 0) for ref in self._references)

    def validate(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as they were given to validation, and as they came out."""
        tool = self._tool
        try:
            for reference, items, target in self._to_drain:
                target += _bounded(items, reference)
            return self._given, tool.validate(self._given)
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
        if isinstance(value, Template):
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
        if slot.takes_reference_only:
            if isinstance(value, Iterator | AsyncIterator):
                self.iterators.append((reference, value))
            return value
        if isinstance(value, Iterator) and slot.names("array"):
            self.iterators.append((reference, value))
            self._to_drain.append((reference, value, []))
            return self._to_drain[-1][2]
        try:
            return duplicate(_converted(value, reference, slot), reference)
        except RecursionError:
            raise CallError(f"{reference} contains itself or nests too deeply to be copied.") from None


def _is_handed_on(reference: Reference, tool: Tool) -> bool:
    place = _PARAMETER_OR_ITEM.fullmatch(reference.argument)
    if reference.steps or not reference.whole or not place or place[1] not in tool.signature.only_checked:
        return False
    slot = Slot.of(tool.parameters).child(place[1])
    return (slot.child(int(place[2])) if place[2] else slot).takes_reference_only


def _text(value: Any, reference: Reference) -> str:
    try:
        return to_text(value)
    except NoJsonForm as error:
        raise CallError(
            f"{reference_to(str(reference))} cannot be used as text in {reference.argument}: {error}. "
            "Pass it to a parameter that takes its type, or select a part of it."
        ) from None


def _converted(value: Any, reference: Reference, slot: Slot) -> Any:
    """The value as the kind of JSON that its place takes, where validation would not see to that."""
    if is_a(value, "numpy", "number") or is_a(value, "numpy", "bool_"):
        value = value.item()
    if slot.takes_plain_text and not isinstance(value, str) and not _fits_besides_text(value, slot):
        return _text(value, reference)
    if slot.names("array"):
        if is_a(value, "numpy", "ndarray"):  # with nanoseconds, `tolist` would turn times into integers
            return (value.astype(f"{value.dtype.kind}8[us]") if "[ns]" in value.dtype.str else value).tolist()
        if is_a(value, "pandas", "Series") or is_a(value, "polars", "Series"):
            return value.to_list()
        if is_a(value, "pydantic.main", "BaseModel") and not slot.names("object"):
            return simplify(value)  # validation would take its (name, value) pairs for the items
        if is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame"):
            # Validation would iterate over it, and pass the tool its columns as if they were the items.
            raise CallError(
                f"{reference.argument} takes a list, and {reference} is a table. Select a column, "
                f"{reference_to(f'{reference}.COLUMN')}, or the rows, {reference_to(f'{reference}[*]')}."
            )
    if slot.names("object") and is_a(value, "pandas", "Series") and value.index.is_unique:
        return value.to_dict()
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


def own_copy(value: Any, shared: list[Any] | None = None) -> Any:
    """A deep copy of all that is data. Objects with no JSON form are not copied, and go into `shared`."""
    kind = type(value)
    if kind is str or kind in SCALARS:
        return value
    if kind is list:
        return [item if type(item) in SCALARS else own_copy(item, shared) for item in value]
    if kind is dict:
        return {key: own_copy(item, shared) for key, item in value.items()}
    if kind is tuple:
        return tuple(own_copy(item, shared) for item in value)
    if (fields := public_fields(value)) is not None and not isinstance(value, tuple):
        twin = copy.copy(value)
        for name, field in fields.items():
            if (own := own_copy(field, shared)) is not field:
                if name in (getattr(twin, "__pydantic_extra__", None) or ()):
                    twin.__pydantic_extra__[name] = own
                else:
                    object.__setattr__(twin, name, own)  # frozen records too
        return twin
    try:
        if not isinstance(value, dict | list | tuple | bytearray):
            simplify(value[:0] if kind is range else value)
        return copy.deepcopy(value)
    except (NoJsonForm, TypeError):
        if shared is not None:
            shared.append(value)
        return value
