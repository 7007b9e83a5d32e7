"""`byref test` as tests for pytest: one for a file's results, and one for each turn and model."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pytest

from byref.chatfile.document import Document
from byref.chatfile.replay.attempts import Contender
from byref.chatfile.replay.suite import ChatSuite
from byref.chatfile.replay.turns import StoredTurn
from byref.cli import options
from byref.cli.terminal import safe
from byref.cli.test import contenders_from
from byref.errors import ByrefError, UsageError


class ChatItem(pytest.Function):
    """A function, so that fixtures with `autouse` reach it."""

    line = 1

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.line - 1, self.name


class CollectedChat(pytest.File):
    """Collecting reads the file, and loads no tool."""

    def collect(self) -> Iterator[pytest.Item]:
        try:
            document = Document(self.path)
            document.read()
            context = options.context_from(self._paths("chat_path"), self.config.getoption("chat_set"))
            self._suite = ChatSuite(document, context, partial(options.tools_at, self._paths("chat_tools")))
            systems = [*map(Path, self.config.getoption("chat_system"))]
            self._contenders = contenders_from(self.config.getoption("chat_model"), systems)
            if systems and not self._contenders:
                raise UsageError("--chat-system needs --chat-model NAME.")
        except UsageError as error:
            raise self.CollectError(safe(str(error))) from None
        yield self._item("results", self._check_results)
        for number, turn in enumerate(self._suite.turns, 1):
            for contender in self._contenders:
                item = self._item(f"turn{number}[{contender}]", partial(self._check_turn, turn, contender))
                item.line = int(turn.place.rpartition(":")[2])
                yield item

    def _paths(self, option: str) -> list[Path]:
        """They are absolute, since a fixture may change the working directory."""
        return [self.config.invocation_params.dir / path for path in self.config.getoption(option)]

    def _item(self, name: str, check: Callable[[], list[str]]) -> ChatItem:
        """`check` returns the lines that say why the test has failed."""

        def test() -> None:
            try:
                lines = check()
            except ByrefError as error:
                lines = [str(error)]
            if lines:
                pytest.fail(safe("\n".join(lines)), pytrace=False)

        return ChatItem.from_parent(self, name=name, callobj=test)

    def _check_results(self) -> list[str]:
        suite = self._suite
        outcomes = suite.check_results(self.config.getoption("chat_allow"))
        if failed := [line for each in outcomes if each.status == "failed" for line in each.lines()]:
            return failed
        skipped = [line for each in outcomes if each.status == "skipped" for line in each.lines()]
        if self._contenders:
            _ = suite.examiner  # It finds out which turns can be checked.
            if all(turn.skipped for turn in suite.turns):
                return [f"{suite.script.name}: no turn can be checked."]
            if len(skipped) == len(outcomes):
                pytest.skip("no stored call can run")
        elif len(skipped) == len(outcomes):
            return [*skipped, f"{suite.script.name}: nothing was checked."]
        return []

    def _check_turn(self, turn: StoredTurn, contender: Contender) -> list[str]:
        examiner = self._suite.examiner
        if turn.broken:
            return [turn.broken]
        if turn.skipped:
            pytest.skip(turn.skipped)
        attempt = examiner.attempt(turn, contender)
        return [] if attempt.status == "passed" else attempt.lines()
