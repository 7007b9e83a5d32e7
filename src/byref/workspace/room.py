"""How much of each result a round shows, so that many middling results do not fill the context."""

import re
from collections.abc import Sequence

from byref.tools import read_result
from byref.tools.built_in import BuiltIn
from byref.workspace.calls import CallRecord
from byref.workspace.options import Config

RESULTS_SHOWN_WHOLE = 2  # A round's results may take this many times `inline_limit` together.
ALWAYS_SHOWN = 600  # characters; a preview would save next to nothing


class Room:
    """Counts the characters that a round has shown. `calls` are those of its complete reply."""

    def __init__(self, config: Config, calls: Sequence[CallRecord]) -> None:
        self._config = config
        self._calls = calls
        self._worked_on: set[str] | None = None
        self.shown = 0

    def left_for(self, call: CallRecord) -> int:
        """The most characters of this call's result that are shown whole."""
        limit = self._config.inline_limit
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
