"""One chat file as a test: what `byref test` and the plugin for pytest share."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from byref.chatfile.context import Context
from byref.chatfile.document import Document
from byref.chatfile.replay.attempts import Examiner
from byref.chatfile.replay.directives import expectations_in, refuse_stray_expectations, varying_in
from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.replay.results import Outcome, check_results
from byref.chatfile.replay.turns import Baseline, turns_of
from byref.chatfile.script import Script
from byref.chatfile.syntax import title_of
from byref.sources.host import ToolHost
from byref.tools.tool import Tool


class ChatSuite:
    """Making one reads the file and its expectations, and runs nothing. `more_tools` loads further tools."""

    def __init__(
        self,
        document: Document,
        context: Context,
        more_tools: Callable[[ToolHost], Iterable[Tool]],
        varying: Sequence[TypedPattern] = (),
    ) -> None:
        self.script = script = Script(document, context)
        self._more_tools = more_tools
        refuse_stray_expectations([title_of(document.text, document.name), *script.blocks])
        self._varying = [*varying, *varying_in(block for _, block in script.transcript.comments)]
        self.turns = turns_of(script)
        self.expectation_count = self._assign_expectations()

    def _assign_expectations(self) -> int:
        """One belongs to the user's message above it. Above the first message, it holds for every turn."""
        starts, count = [turn.first_position for turn in self.turns], 0
        for messages_above, comment in self.script.transcript.comments:
            if not (expectations := expectations_in(comment)):
                continue
            if not self.turns:
                raise comment.error("This expectation needs a message. Add a line such as 'user: Hello'.")
            count += len(expectations)
            turns_above = bisect_left(starts, messages_above)
            owners = [self.turns[turns_above - 1]] if turns_above else self.turns
            for turn in owners:
                turn.expectations += expectations
        return count

    @cached_property
    def tools(self) -> list[Tool]:
        return self.script.tools(self._more_tools(self.script.host()))

    def check_results(self, allow: Collection[str] = ()) -> list[Outcome]:
        """Run the stored calls again, as far as they are read-only or `allow` names their tools."""
        return list(check_results(self.script, self.tools, allow, self._varying))

    @cached_property
    def examiner(self) -> Examiner:
        """Only once this exists do the `turns` say whether they are skipped or broken."""
        names = [tool.name for tool in self.tools]
        for turn in self.turns:
            for expectation in turn.expectations:
                expectation.check_tool_exists(names)
        baseline = Baseline(self.script, self.turns, self.tools, self._varying)
        return Examiner(self.script, baseline, self.tools, self._varying)
