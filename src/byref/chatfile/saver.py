"""Keeps a file up to date with a running chat. A call costs the same in a round of any length."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from byref import bridge, events
from byref.chat.base import BaseChat
from byref.chat.state import CompactedUpTo
from byref.chatfile.document import Document
from byref.chatfile.journal import JournalChange
from byref.chatfile.states import for_file, ref_of
from byref.errors import UsageError
from byref.messages import Message, added_as
from byref.refs.results import NOT_STORED, Entry
from byref.values.sizes import is_large
from byref.workspace.round import Round
from byref.workspace.saving import stored_round
from byref.workspace.stored_results import LeftOut, as_stored, may_change

Changed = list[tuple[str, Entry, bool]]  # each name with its value, and whether that has certainly changed


class FileSaver:
    """`prompt` is the next user message as it was typed, if the chat gets it with its mentions expanded."""

    def __init__(self, chat: BaseChat[Any], document: Document, prompt: str | None = None) -> None:
        self._conversation = chat.conversation
        self._document = document
        self._prompt = prompt
        self._prompt_is_ahead = False  # It is in the file, and the history has yet to show it.
        self._written = len(chat.hist)  # messages
        self._changed_values = chat.results.watch()
        if (reopened := chat.conversation.workspace.round) is not None:
            # A `call_each` may have got its result as the round was reopened, and so before we could watch.
            unsaved = reopened.by_name.keys() - document.journal.values.keys()
            self._changed_values |= dict.fromkeys(unsaved & chat.results.entries.keys(), True)
        self._round: Round | None = None  # the one in the journal
        self._changes_seen = 0  # of that round

    def observe(self, event: events.Event) -> None:
        messages = self._conversation.history.messages
        if event.type == "turn_started":
            self._written = min(self._written, len(messages))  # A turn that fails takes its message back.
        elif event.type in ("request_started", "round_finished"):
            new, self._written = messages[self._written :], len(messages)
            if self._prompt_is_ahead:
                new, self._prompt_is_ahead = list(filter(added_as, new)), False
            # The next name is worked out again whenever the file is read.
            if new := [message for message in new if added_as(message) != "next_name"]:
                self.append(new)
        elif event.type == "turn_finished":
            self._write_journal()
        # The message does not wait for its request, which a budget or a hook may prevent.
        is_between_rounds = event.type in ("turn_started", "round_finished") and not self._conversation.reply
        if self._prompt is not None and is_between_rounds:
            self._document.append_prompt(self._prompt)
            self._prompt, self._prompt_is_ahead = None, True

    async def save(self) -> None:
        journal, failure = self._document.journal, None
        change = JournalChange()
        while changed := self._take_changed_values():  # Calls can finish while a large value is written.
            try:
                if any(is_large(entry.value) for _, entry, _ in changed):
                    failure = await bridge.in_worker(self._store, changed, change) or failure
                else:
                    failure = self._store(changed, change) or failure
            except BaseException:
                self._changed_values |= dict.fromkeys(
                    [*change.values, *(name for name, _, _ in changed)], True
                )
                raise
        round_ = self._conversation.workspace.round
        if round_ is None or round_ is not self._round:
            journal.apply(change)
            self._write_journal()
        else:
            calls, self._changes_seen = round_.changes[self._changes_seen :], len(round_.changes)
            for call in calls:
                if call.id in round_.positions:
                    change.calls[round_.positions[call.id]] = structs.replace(call)
                else:
                    change.children[call.id] = structs.replace(call)
            self._document.add_to_journal(change)
        if failure is not None:
            raise failure

    def _take_changed_values(self) -> Changed:
        results, journal = self._conversation.workspace.results, self._document.journal
        entries = results.entries
        for name in self._changed_values:
            if not results.knows(name):  # It was the result of a child call, whose parent has finished.
                journal.values.pop(name, None)
                journal.missing.pop(name, None)
        changed = [
            (name, entries[name], sure) for name, sure in self._changed_values.items() if name in entries
        ]
        self._changed_values.clear()
        return changed

    def _store(self, changed: Changed, change: JournalChange) -> UsageError | None:
        """Write values to the folder. If one does not fit, the calls still have to be noted as finished."""
        folder, call_ids = self._document.folder, self._conversation.workspace.results.call_ids
        failure = None
        for name, entry, certain in changed:
            if not (certain or may_change(entry)):
                continue
            try:
                stored = as_stored(entry, folder.blobs)
                change.values[name] = None if isinstance(stored, LeftOut) else folder.put(stored)
            except UsageError as error:
                stored, change.values[name], failure = LeftOut(NOT_STORED), None, failure or error
            if isinstance(stored, LeftOut) and stored.cause is None:
                continue
            if isinstance(stored, LeftOut):
                change.missing[name] = NOT_STORED
            if name in call_ids:
                change.names[call_ids[name]] = name
        return failure

    def append(self, messages: Sequence[Message]) -> None:
        journal, change = self._document.journal, JournalChange()
        failure = self._store(self._take_changed_values(), change)  # Usually `save` has left none.
        journal.apply(change)
        self._document.catch_up()  # The journal has to hold the round until this is done.
        written = for_file(messages, journal.values)
        for message in messages:
            if ref := ref_of(message):
                journal.values.pop(ref, None)
                journal.missing.pop(ref, None)
                journal.names.pop(message["tool_call_id"], None)
        self._update_journal()
        self._document.append(written)
        if failure is not None:
            raise failure

    def _write_journal(self) -> None:
        self._update_journal()
        self._document.write_journal()

    def _update_journal(self) -> None:
        journal, conversation = self._document.journal, self._conversation
        workspace = conversation.workspace
        self._round = round_ = workspace.round
        self._changes_seen = len(round_.changes) if round_ else 0
        journal.reply, journal.round = conversation.reply, stored_round(round_) if round_ else None
        journal.references, journal.next_number = workspace.references, workspace.results.next_number
        journal.usage, journal.progress = conversation.usage, conversation.progress
        journal.session_id, journal.recorded = conversation.session_id, conversation.bookmark()
        journal.compaction = CompactedUpTo()  # Its positions are this history's, and the file's may differ.
