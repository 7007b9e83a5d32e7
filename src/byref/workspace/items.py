"""Reads the arguments of `call_each` and `call_tool`: which tool is called, and with what each time."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, structs

from byref.errors import CallError
from byref.refs.marking import Reference
from byref.refs.paths import select
from byref.tools.built_in import BuiltIn, is_built_in
from byref.tools.signature import BadArguments
from byref.tools.tool import Tool
from byref.values.copies import own_copy
from byref.values.excerpts import excerpt
from byref.values.json_text import JsonTexts
from byref.values.parts import as_table, parts
from byref.values.steps import EVERY
from byref.workspace.calls import CallRecord, as_text
from byref.workspace.children import as_arguments
from byref.workspace.outcomes import unknown_tool
from byref.workspace.resolving import Marked, mark, tool_for, whole_reference
from byref.workspace.round import Round

FAULTS_SHOWN = 3


class Item(Struct, frozen=True):
    """One call of the tool."""

    marked: Marked  # with the shared arguments
    own: dict[str, Any]  # its own arguments, as the result lists them
    text: str  # all of them, for its record


class WrittenItems:
    """The arguments as the model typed them. It and its methods raise `CallError`."""

    def __init__(self, round_: Round, call: CallRecord) -> None:
        built_in = tool_for(round_, call)
        if not isinstance(built_in, BuiltIn):  # A restored chat can have other tools.
            raise CallError(f"{call.name} is no longer a built-in tool.")
        self._round, self._written, self._texts = round_, call.arguments, JsonTexts()
        self._is_single = built_in.job == "call_tool"
        typed = built_in.decode(call.as_written().get_arguments())
        shared, arguments = typed.pop("shared", None), typed.pop("arguments", None)
        # Those two may be references, so they are checked here and not by the schema.
        placeholder = {} if self._is_single or arguments is None else {"arguments": list[Any]()}
        self.tool = self._target(built_in.validate(typed | placeholder, from_json=True)["tool"])
        if any(call_id.startswith(f"{call.id}/") for call_id in round_.positions):
            raise CallError("Another call of this reply has the id of one of its items. Make it again.")

        self._typed_shared = {} if shared is None else shared
        self._shared = self._one(self._typed_shared, "shared")
        self._items: Reference | list[Reference | Marked]
        if self._is_single:
            self._items = [self._one({} if arguments is None else arguments, "arguments")]
        elif isinstance(arguments, list):
            self._check_count(len(arguments))
            self._items = [self._one(item, f"arguments[{n}]") for n, item in enumerate(arguments)]
        elif reference := whole_reference(round_, arguments, "arguments"):
            self._items = reference
        else:
            raise CallError(f"arguments must be a list of objects, not {excerpt(arguments, 80)}.")

    def _target(self, name: str) -> Tool:
        config = self._round.config
        tool = None if name in self._round.withheld else config.tools.get(name)
        if tool is None:
            known = [name for name in self._round.offered_names() if config.reaches(config.tools[name])]
            raise CallError(f"{name[:200]}: {unknown_tool(name, known)}")
        if not config.reaches(tool):
            what = "A built-in tool" if is_built_in(tool) else name
            raise CallError(f"{what} cannot be called through another tool. Call it directly.")
        return tool

    def _one(self, typed: Any, place: str) -> Reference | Marked:
        """The arguments for one call, or a reference to them."""
        if isinstance(typed, dict):
            return mark(self._round, self.tool, typed, self._written)
        if reference := whole_reference(self._round, typed, place):
            return reference
        raise self._not_an_object(place, typed)

    def _not_an_object(self, place: str, value: Any) -> CallError:
        names = ", ".join(self.tool.args) or "none"
        wanted = f"an object of arguments for {self.tool.name} ({names})"
        return CallError(f"{place} must be {wanted}, not {excerpt(value, 80)}.")

    def _check_count(self, count: int) -> None:
        if count > (limit := self._round.config.max_items):
            raise CallError(
                f"It takes up to {limit:,} items, and these are {count:,}, so none ran. "
                f"Make several calls, with slices such as [:{limit}]."
            )

    @property
    def references(self) -> list[Reference]:
        items = self._items if isinstance(self._items, list) else [self._items]
        groups = (
            [part] if isinstance(part, Reference) else part.references for part in (*items, self._shared)
        )
        return [reference for group in groups for reference in group]

    def items(self, values: dict[str, Any]) -> list[Item]:
        """Each call, given the values of the names in `references`."""
        if isinstance(self._items, Reference):
            name = str(self._items)
            own = [self._fields(row, f"{name}[{n}]") for n, row in enumerate(self._rows(self._items, values))]
        else:
            own = [self._filled(part, values) for part in self._items]
        shared, shared_values = self._filled(self._shared, values)
        shown = self._typed_shared if isinstance(self._shared, Marked) else shared_values
        return [
            Item(self._joined(shared, marked), fields, as_text({**shown, **fields})) for marked, fields in own
        ]

    def resolved(self, values: dict[str, Any]) -> dict[str, Any]:
        """The built-in tool's own arguments with the values of their references, to show to an approver."""
        own, shared = [item.own for item in self.items(values)], self._filled(self._shared, values)[1]
        arguments = {"tool": self.tool.name, "arguments": own[0] if self._is_single else own}
        return arguments | ({"shared": shared} if shared else {})

    def _joined(self, shared: Marked, own: Marked) -> Marked:
        arguments = shared.arguments | own.arguments
        references = [*shared.references, *own.references]
        return Marked(self.tool, arguments, references, shared.values | own.values, self._texts)

    def _part(self, reference: Reference, values: dict[str, Any]) -> Any:
        part = select(values[reference.name], reference.steps, reference.name, self._texts)
        return self._texts.parse(part) if isinstance(part, str) else part

    def _rows(self, reference: Reference, values: dict[str, Any]) -> list[Any]:
        part = self._part(reference, values)
        table, inner = as_table(part, 0), parts(part)
        if table is not None:
            self._check_count(table.height)
        elif inner is None or isinstance(inner, Mapping):
            raise CallError(f"arguments must be a list of objects, and {reference} is {excerpt(part, 80)}.")
        else:
            self._check_count(len(inner))
        return list(select(part, [EVERY], str(reference), self._texts))

    def _filled(self, part: Reference | Marked, values: dict[str, Any]) -> tuple[Marked, dict[str, Any]]:
        if isinstance(part, Reference):
            return self._fields(self._part(part, values), str(part))
        used = {reference.name: values[reference.name] for reference in part.references}
        marked = structs.replace(part, values=used, texts=self._texts)
        return marked, marked.filled(used).given if used else own_copy(part.arguments)

    def _fields(self, value: Any, name: str) -> tuple[Marked, dict[str, Any]]:
        inner = parts(value)
        if not isinstance(inner, Mapping) or not all(isinstance(key, str) for key in inner):
            raise self._not_an_object(name, value)
        fields = dict(inner)
        return as_arguments(self.tool, fields, name), fields

    def check(self, items: list[Item]) -> None:
        """Raise unless every item is valid. Each is validated again as it starts, so no copies pile up."""
        if self._is_single:
            return
        faults: list[tuple[int, CallError]] = []
        for index, item in enumerate(items):
            try:
                _validate(item.marked)
            except CallError as error:
                faults.append((index, error))
        if faults:
            lines = [f"None ran, since {len(faults):,} of {len(items):,} items are invalid."]
            for index, fault in faults[:FAULTS_SHOWN]:
                text = str(fault).removeprefix(str(BadArguments())).strip()
                lines.append(f"Item {index}, {excerpt(items[index].own, 200)}:\n{text}")
            raise CallError("\n".join(lines))


def _validate(marked: Marked) -> None:
    if not marked.references:
        marked.tool.validate(own_copy(marked.arguments), from_json=True)
        return
    resolved = marked.filled(marked.values)
    if resolved.iterators:
        raise CallError(f"{resolved.iterators[0][0]} is an iterator, which can serve only a direct call.")
    resolved.validate()
