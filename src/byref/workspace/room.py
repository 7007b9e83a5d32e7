"""How much of each result a round shows, so that many middling results do not fill the context."""

import re
from collections.abc import Sequence

from byref.tools import read_result
from byref.tools.built_in import BuiltIn
from byref.tools.tool import Tool
from byref.values.lines import is_long_csv
from byref.workspace import outcomes
from byref.workspace.calls import CallRecord
from byref.workspace.options import Config
from byref.workspace.outcomes import Returned

RESULTS_SHOWN_WHOLE = 2  # A round's results may take this many times `inline_limit` together.
ALWAYS_SHOWN = 600  # characters; a preview would save next to nothing
DATA_SHOWN_WHOLE = 1_500  # characters of a tool's result with many short items, by default
COMPUTED_DATA_SHOWN_WHOLE = 4_000  # The model has asked for these items, so it may well want to read them.
MANY_ITEMS = 30


class Room:
    """Counts the characters that a round has shown. `calls` are those of its complete reply."""

    def __init__(self, config: Config, calls: Sequence[CallRecord]) -> None:
        self._config = config
        self._calls = calls
        self._worked_on: set[str] | None = None
        self.shown = 0

    def fitted(self, call: CallRecord, tool: Tool | None, result: Returned) -> Returned:
        """The result as the model is shown it. `tool` is the one whose rules hold for the call."""
        if call.ref is not None and len(result.content) > ALWAYS_SHOWN:
            config = self._config
            if config.compute:  # A model that cannot write code may not follow columns either.
                result = outcomes.in_rows(result)
            if tool is not None and tool.inline_limit is None:
                room = self.left_for(call)
                if config.compute and config.inline_limit is None and _is_data_to_compute_on(result):
                    room = min(
                        room, COMPUTED_DATA_SHOWN_WHOLE if isinstance(tool, BuiltIn) else DATA_SHOWN_WHOLE
                    )
                result = outcomes.within(result, room)
        self.shown += len(result.content)
        return result

    def left_for(self, call: CallRecord) -> int:
        """The most characters of this call's result that are shown whole."""
        limit = self._config.shown_whole
        left = 0 if call.ref in self._names_worked_on() else RESULTS_SHOWN_WHOLE * limit - self.shown
        return min(limit, max(left, ALWAYS_SHOWN))

    def _names_worked_on(self) -> set[str]:
        """A preview is enough of a result that the same reply computes on, takes items from, or reads."""
        if self._worked_on is None:
            self._worked_on = set()
            for call in self._calls:
                tool = self._config.tools.get(call.name)
                takes_data = isinstance(tool, BuiltIn) and tool.job in ("compute", "call_each")
                if takes_data or call.name == read_result.NAME:
                    self._worked_on.update(re.findall(r"(?:\\n|\b)(r\d+)\b", call.arguments))
        return self._worked_on


def _is_data_to_compute_on(result: Returned) -> bool:
    """Whether it is many items of short values. Their counts serve a model better than all of them."""
    text, value = result.content, result.value
    if not isinstance(text, str) or not result.shown_whole or text.count(",") * 25 < len(text):
        return False  # Prose has far fewer commas.
    if isinstance(value, dict):  # such as one page of a list
        return any(isinstance(part, list) and len(part) > MANY_ITEMS for part in value.values())
    if isinstance(value, list):
        return len(value) > MANY_ITEMS
    return is_long_csv(text) if isinstance(value, str) else text.count("\n") > MANY_ITEMS
