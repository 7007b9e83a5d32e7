"""Runs a file's calls again, with no model, and compares each result with the stored one."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from byref.chatfile.replay.patterns import TypedPattern
from byref.chatfile.replay.stored import Replayer, StoredCall, stored_rounds
from byref.chatfile.replay.texts import TextPair, flat, laid_out, nearest, paired, paired_contents
from byref.chatfile.script import Script
from byref.messages import Content
from byref.tools.rendering import INLINE_LIMIT, show
from byref.tools.tool import Tool
from byref.values.digests import canonical_json, digest
from byref.values.jsonform import to_json
from byref.values.previews import preview
from byref.values.storage import NotStorable, comparable_text, store
from byref.workspace.calls import CallRecord

_NEVER_RAN = {
    "denied": "it was denied",
    "skipped": "it did not run",
    "invalid": "it did not run",
    "unknown": "its outcome is unknown",
    "timeout": "its outcome is unknown",
}
# In the text of a `call_each`, or in its value if a file holds that as JSON.
_ITEMS_NEVER_RAN = re.compile(
    r'^(?:denied|not_run|unknown): \d|"(?:denied|not_run|unknown)":\s*\[\s*\{', re.M
)
_APPROVER_CHANGED = re.compile(r"\[Its approver changed |^An approver changed \d", re.M)
_ONLY_A_PREVIEW = "only its preview is stored, which is the same; --update stores the whole value"


@dataclass
class Outcome:
    """What became of one call."""

    stored: StoredCall
    status: Literal["passed", "failed", "skipped", "updated"]
    reason: str = ""  # why it was skipped, or why it failed if `texts` do not show that
    texts: TextPair = TextPair()  # noqa: RUF009
    ran: CallRecord | None = None
    value: Any = None  # what it returned
    is_effect: bool = False  # It was skipped because it needs `--allow`.

    def lines(self) -> list[str]:
        """What a person is told of a call that did not pass."""
        start = f"{self.stored.block.place()}: {self.stored.call.name}"
        if not self.texts.differs:
            return [f"{start} {self.status}: {self.reason}"]
        what = "was updated" if self.status == "updated" else "gives another result"
        return [f"{start} {what}:", *self.texts.diff()]


def check_results(
    script: Script, tools: Sequence[Tool], allow: Collection[str], varying: Sequence[TypedPattern]
) -> Iterator[Outcome]:
    """Only read-only tools and those that `allow` names run."""
    checker = _ResultChecker(Replayer(script, tools), allow, varying)
    for _, calls in stored_rounds(script):
        yield from map(checker.check, calls)


class _ResultChecker:
    def __init__(self, replayer: Replayer, allow: Collection[str], varying: Sequence[TypedPattern]) -> None:
        self._replayer, self._allow, self._varying = replayer, allow, varying

    def check(self, stored: StoredCall) -> Outcome:
        replayer = self._replayer
        name, tool = replayer.name(stored), replayer.target(stored)
        if reason := self._why_it_never_runs(stored):
            outcome = Outcome(stored, "skipped", reason)
        elif tool is None:
            outcome = Outcome(stored, "failed", replayer.no_such_tool(stored))
        elif not tool.read_only and tool.name not in self._allow:
            outcome = Outcome(stored, "skipped", f"it needs --allow {tool.name}", is_effect=True)
        elif reason := replayer.lacks(replayer.sources(stored)):
            outcome = Outcome(stored, "skipped", reason)
        else:
            ran, value = replayer.run(stored, name)
            outcome = self._compared(stored, ran, value)
            outcome.ran, outcome.value = ran, value
            return outcome
        try:  # Later calls find the value that the file holds.
            replayer.keep(stored, name, replayer.stored_value(stored))
        except LookupError:
            replayer.lose(stored, name)
        return outcome

    def _why_it_never_runs(self, stored: StoredCall) -> str | None:
        job = self._replayer.job(stored)
        if stored.result is None:
            return "it has no result"
        if stored.failure in _NEVER_RAN:
            return _NEVER_RAN[stored.failure]
        if stored.is_masked:
            return "its arguments were masked"
        if _APPROVER_CHANGED.search(stored.text):  # The call as it is written was never allowed.
            return "an approver changed its arguments"
        if job == "call_each" and _ITEMS_NEVER_RAN.search(stored.text):
            return "some of its items were denied, or did not run or finish"
        return "it is built in" if job in ("read_result", "find_tools") else None

    def _compared(self, stored: StoredCall, ran: CallRecord, value: Any) -> Outcome:
        if ran.failure or stored.failure:
            return _judged(stored, self._with_text(stored, ran.content))
        if "stored" in stored.facts and (texts := self._with_stored_value(stored.facts["stored"], value)):
            return _judged(stored, texts)
        # The chat may have had another `inline_limit`, or less room in its round, than the call has here.
        roomy = show(value, max(2 * len(stored.text), INLINE_LIMIT))
        if "form" in stored.facts:
            return _judged(stored, self._with_exact_text(stored, flat(roomy.content), value))
        noted = stored.facts.get("digest") or stored.facts.get("stored_digest")
        now = digest(value) if noted else None
        if noted and noted == now:
            return Outcome(stored, "passed")

        whole: list[Content] = []
        if not roomy.hidden:
            has_printed = value is None or flat(ran.content).startswith(flat(roomy.content))
            whole += [roomy.content, ran.content] if has_printed else [roomy.content]
        in_part = [ran.content, preview(value)]
        if "ref" not in stored.facts:  # Without references the model saw all of it, up to a limit.
            unnamed = show(value, None).content
            is_cut = "\n[Cut: " in flat(unnamed)[-200:]
            (in_part if is_cut else whole).append(unnamed)
        pairs = [self._with_text(stored, content) for content in whole]
        if any(not pair.differs for pair in pairs):
            return Outcome(stored, "passed")
        texts = nearest([*pairs, *(self._with_text(stored, content) for content in in_part)])
        if texts.differs:
            return _judged(stored, texts)
        if not noted:
            return Outcome(stored, "skipped", _ONLY_A_PREVIEW)
        if now and self._has_varying_parts(value):
            return Outcome(stored, "skipped", f"it has ignored parts, and {_ONLY_A_PREVIEW}")
        return Outcome(stored, "failed", "its preview is the same, but the whole value has changed")

    def _has_varying_parts(self, value: Any) -> bool:
        if not self._varying:
            return False
        text = value if isinstance(value, str) else laid_out(canonical_json(value))
        return any(pattern.is_in(text) for pattern in self._varying)

    def _with_stored_value(self, file: str, value: Any) -> TextPair | None:
        folder, blobs = self._replayer.folder, dict[str, bytes]()
        try:
            expected = comparable_text(folder.get(file), folder.blobs)
            return paired(expected, comparable_text(store(value, blobs), blobs), self._varying)
        except (LookupError, NotStorable):
            return None

    def _with_text(self, stored: StoredCall, content: Content) -> TextPair:
        assert stored.result is not None
        return paired_contents(stored.result["content"], content, self._varying)

    def _with_exact_text(self, stored: StoredCall, actual: str, value: Any) -> TextPair:
        expected, was_text, is_text = stored.text, stored.facts["form"] == "text", isinstance(value, str)
        if not was_text and not is_text:
            expected, actual = laid_out(expected), laid_out(actual)
        elif was_text != is_text:  # "5" has become 5, or the reverse
            expected, actual = (to_json(expected), actual) if was_text else (expected, to_json(actual))
        return paired(expected, actual, self._varying)


def _judged(stored: StoredCall, texts: TextPair) -> Outcome:
    return Outcome(stored, "failed", texts=texts) if texts.differs else Outcome(stored, "passed")
