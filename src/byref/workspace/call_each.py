"""The child calls of `call_each` and `call_tool`, and the result that is made of them."""

import contextlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from byref.errors import UsageError
from byref.messages import text_of
from byref.refs.labels import exact_value
from byref.refs.marking import may_hold_references
from byref.refs.results import Entry
from byref.tools.built_in import BuiltIn
from byref.tools.rendering import cut
from byref.values.copies import shared_parts
from byref.values.excerpts import excerpt
from byref.values.previews import preview
from byref.values.sizes import estimate
from byref.values.steps import clip
from byref.workspace import deciding, outcomes
from byref.workspace.calls import CallRecord
from byref.workspace.children import ChildRound
from byref.workspace.items import Item
from byref.workspace.outcomes import Returned
from byref.workspace.room import ALWAYS_SHOWN
from byref.workspace.round import Decisions, Ending, Round

MAX_ERRORS_IN_A_ROW = 5
FAILURES_SHOWN = 5  # of each list
ERROR_SHOWN = 1_000  # characters
RESULT_SHOWN = 600
KINDS_SHOWN = 5

# A number that stands alone is kept if it could be a status, such as 0 or 404.
_WORD_WITH_DIGIT = re.compile(r"\b(?!\d{1,3}\b)[^\W\d]*+\d\w*+")

LISTS = ("done", "failed", "denied", "not_run", "unknown")
_LIST_OF = {"done": "done", "invalid": "failed", "error": "failed", "denied": "denied", "skipped": "not_run"}


class ItemsRound(ChildRound):
    """A call for each item. When the last has finished, so has the call that they were delegated by."""

    def __init__(self, outer: Round, parent: CallRecord) -> None:
        super().__init__(outer, parent)
        self.changes, self.held = outer.changes, outer.held  # These calls are saved with the outer round.
        self._own_arguments: dict[str, dict[str, Any]] = {}  # by call id
        self._returned: dict[str, Returned] = {}  # by call id
        self._sources_with_objects: list[str] = []
        self._errors_in_a_row = 0

    def add_items(self, items: Sequence[Item]) -> None:
        for index, item in enumerate(items):
            self.attach(self.add_child(index, item.marked, item.text), item)

    def attach(self, child: CallRecord, item: Item) -> None:
        self.arguments[child.id], self._own_arguments[child.id] = item.marked, item.own

    def watch_objects_in(self, values: dict[str, Any]) -> None:
        """An item's effect may change an object among these results, and a checkpoint has to notice."""
        self._sources_with_objects = [name for name, value in values.items() if shared_parts(value)]

    def check_decisions(self, decisions: Decisions) -> None:
        deciding.check_decisions(self, decisions)

    def decide(self, decisions: Mapping[str, Any]) -> None:
        deciding.decide(self, decisions)

    def child_records(self) -> Sequence[CallRecord]:
        return self.calls

    def _publish(self, call: CallRecord, ending: Ending) -> None:
        results = self.outer.results
        if ending.result is not None:
            self._returned[call.id] = ending.result
            if results is not None and (call.changed_arguments or not ending.result.exact):
                # Otherwise its record has the value.
                results.keep(call.id, Entry(ending.result.value), None)
        if results is not None and not call.read_only:
            for name in self._sources_with_objects:
                results.report_change(name, certain=False)
        super()._publish(call, ending)
        self.take_note_of(call)
        self.conclude_if_finished()

    def take_note_of(self, call: CallRecord) -> None:
        """Stop further starts if this finished call gives cause to."""
        if _list_of(call) == "done":
            self._errors_in_a_row = 0
        elif _list_of(call) == "unknown":
            self.skip_the_rest("Not run: the outcome of an earlier item is unknown.")
        elif _list_of(call) == "failed":
            self._errors_in_a_row += 1
            if self._errors_in_a_row == MAX_ERRORS_IN_A_ROW:
                self.skip_the_rest(f"Not run: {MAX_ERRORS_IN_A_ROW} items in a row had failed.")

    def conclude_if_finished(self) -> None:
        parent, outer = self.parent, self.outer
        if parent.status != "delegated" or not self.finished:
            return
        built_in = outer.config.tools.get(parent.name)
        if not (isinstance(built_in, BuiltIn) and built_in.job == "call_tool"):
            parent.incomplete |= any(child.failure for child in self.calls)
            outer.succeed(parent, self._all_outcomes())
        elif (child := self.calls[0]).failure:
            outer.fail(parent, child.failure, outcomes.message_in(child))
        elif child.id not in self._returned:  # The two finish together, so no state has only one finished.
            raise UsageError(f"The state is damaged: the result of {parent.id} is missing.")
        else:
            parent.changed_arguments = child.changed_arguments
            outer.succeed(parent, self._returned[child.id])
        if outer.results is not None:
            for child in self.calls:
                if outer.results.knows(child.id):
                    outer.results.remove(child.id)

    def _all_outcomes(self) -> Returned:
        lists: dict[str, list[dict[str, Any]]] = {name: [] for name in LISTS}
        for child in self.calls:
            lists[_list_of(child)].append(self._entry(child))
        done = [child for child in self.calls if child.status == "done"]
        # Of effects the model needs the count. What was read, it may well want to see.
        room = self.outer.room.left_for(self.parent) if self.parent.read_only else ALWAYS_SHOWN // 2
        lines = [self._done_text(done, room)] if done or not self.calls else []
        lines += [_failures_text(name, lists[name]) for name in LISTS[1:] if lists[name]]
        if changed := [self._arguments_of(child) for child in done if child.changed_arguments]:
            lines.append(
                f"An approver changed {len(changed)} of those done, to: {excerpt(changed, ERROR_SHOWN)}"
            )
        content = "\n".join(lines)
        hidden = sum(len(child.content) for child in self.calls) - len(content)
        size = (
            sum(result.size for result in self._returned.values())
            + estimate(list(self._own_arguments.values()))[0]
        )
        return Returned(lists, content, size=size, hidden=max(hidden, 0), is_preview=True)

    def _arguments_of(self, child: CallRecord) -> dict[str, Any]:
        own = self._own_arguments.get(child.id)
        written: dict[str, Any] = json.loads(child.arguments) if own is None else own
        return written | json.loads(child.changed_arguments) if child.changed_arguments else written

    def _entry(self, child: CallRecord) -> dict[str, Any]:
        entry: dict[str, Any] = {"arguments": self._arguments_of(child)}
        was_lost = child.id not in self._own_arguments  # in a restore, so that there is only its record
        if was_lost and ("…" in child.arguments or may_hold_references(child.arguments)):
            entry["arguments"] = child.arguments  # These are not its values. A text cannot be run again.
        if child.failure:
            return entry | {"error": outcomes.message_in(child)}
        with contextlib.suppress(LookupError):  # A value that could not be stored is left out.
            return entry | {"result": self._value_of(child)}
        return entry

    def _value_of(self, child: CallRecord) -> Any:
        if child.id in self._returned:
            return self._returned[child.id].value
        if self.outer.results is not None and child.id in self.outer.results:
            return self.outer.results.entries[child.id].value
        return exact_value(child.content, child.exact)

    def _done_text(self, done: list[CallRecord], room: int) -> str:
        """Many tools report a failure in their result, so results that differ from the rest are shown."""
        heading = f"done: {len(done)}"
        if sum(len(child.content) + len(child.arguments) for child in done) <= room:
            return "\n".join([heading, *(self._line_of(child, room) for child in done)])
        kinds: dict[str, list[CallRecord]] = {}
        for child in done:
            kinds.setdefault(self._kind_of_result(child), []).append(child)
        usual, *others = sorted(kinds.values(), key=len, reverse=True)
        if len(others) >= KINDS_SHOWN:
            results = preview([self._entry(child).get("result") for child in done], ALWAYS_SHOWN)
            return f"{heading}, the first: {self._line_of(done[0])}\nTheir results: {results}"
        lines = [f"{heading}, {len(usual) if others else 'all'} like this: {self._line_of(usual[0])}"]
        for children in others:
            lines += map(self._line_of, children[:FAILURES_SHOWN])
            lines += [f"and {len(children) - FAILURES_SHOWN} more like that"] * (
                len(children) > FAILURES_SHOWN
            )
        return "\n".join(lines)

    def _line_of(self, child: CallRecord, room: int = RESULT_SHOWN) -> str:
        return f"{excerpt(self._arguments_of(child), 200)} -> {clip(text_of(child.content), room)}"

    def _kind_of_result(self, child: CallRecord) -> str:
        """Its text without the item's own arguments, and without words that have a digit, such as ids."""
        text = text_of(child.content)[:RESULT_SHOWN]
        for value in self._arguments_of(child).values():
            if isinstance(value, str) and len(value) > 2:
                text = text.replace(value, "")
        return _WORD_WITH_DIGIT.sub("", text)


def _list_of(call: CallRecord) -> str:
    """A read that was interrupted has simply failed, since it is safe to try again."""
    return _LIST_OF.get(call.status) or ("failed" if call.read_only else "unknown")


def _failures_text(name: str, entries: list[dict[str, Any]]) -> str:
    """The model is told of every unknown outcome. Of other failures it sees the first, and new errors."""
    lines: list[str] = []
    errors: list[str] = []
    for entry in entries:
        is_wanted = len(lines) < FAILURES_SHOWN or (
            entry["error"] not in errors and len(lines) < 2 * FAILURES_SHOWN
        )
        if name == "unknown" or is_wanted:
            error = "the same" if [entry["error"]] == errors[-1:] else cut(entry["error"], ERROR_SHOWN)
            lines.append(f"{excerpt(entry['arguments'], ERROR_SHOWN)} -> {error}")
            errors.append(entry["error"])
    heading = f"{name}: {len(entries)}{'' if len(lines) == len(entries) else ', among them:'}"
    return "\n".join([heading, *lines])
