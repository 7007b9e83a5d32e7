"""Keeps a file up to date with a running chat. A round costs the same however long the chat is."""

import contextlib
from collections.abc import Sequence

from byref import events
from byref.chat.base import BaseChat
from byref.chatfile.document import Document
from byref.chatfile.states import for_file, ref_of
from byref.loop.state import dump_round
from byref.messages import Message
from byref.values.storage import NotStorable, store


class Keeper:
    """`prompt` is the next user message as it was typed, if the chat gets it with its mentions expanded."""

    def __init__(self, chat: BaseChat, document: Document, prompt: str | None = None) -> None:
        self._chat = chat
        self._document = document
        self._prompt = prompt
        self._kept = len(chat.hist)
        chat._observers.append(self._observe)
        theirs = chat._setup.checkpoint

        async def checkpoint() -> None:
            self.note_round()
            if theirs is not None:
                await theirs()

        chat._setup.checkpoint = checkpoint

    def _observe(self, event: events.Event) -> None:
        match event:
            case events.TurnStarted():
                self._kept = min(self._kept, len(self._chat.hist))  # a failed turn takes its message back
            case events.RequestStarted() | events.RoundFinished():
                self._keep_history(asking=type(event) is events.RequestStarted)
            case events.CallFinished():
                self._keep_value(event.ref)
                self.note_round()
            case events.ApprovalNeeded() | events.TurnFinished():
                self.note_round()

    def _keep_value(self, ref: str | None) -> None:
        round_ = self._chat._conversation.round
        job = next((job for job in round_.jobs if job.ref == ref), None) if round_ and ref else None
        self._document.journal.values.pop(ref or "", None)  # from a run whose result was deleted
        if job and job.ref and not job.form and not job.failure:
            with contextlib.suppress(NotStorable):
                self._document.journal.values[job.ref] = self._document.folder.put(store(job.value))
                self._document.journal.names[job.call.id] = job.ref

    def _keep_history(self, *, asking: bool) -> None:
        messages = self._chat.hist[self._kept :]
        self._kept += len(messages)
        if asking and self._prompt is not None:
            self._document.append_prompt(self._prompt)
            self._prompt, messages = None, []
        if messages:
            self.append(messages)

    def append(self, messages: Sequence[Message]) -> None:
        self._document.catch_up()  # while the journal still holds the round
        journal = self._document.journal
        written = for_file(messages, journal.values)
        for message in messages:
            if ref := ref_of(message):
                journal.values.pop(ref, None)
                journal.missing.pop(ref, None)
                journal.names.pop(message["tool_call_id"], None)
        self._update_journal()
        self._document.append(written)

    def note_round(self) -> None:
        self._update_journal()
        self._document.write_journal()

    def _update_journal(self) -> None:
        journal, conversation = self._document.journal, self._chat._conversation
        journal.round = dump_round(conversation)
        journal.references = conversation.references
        journal.next_number = conversation.results.next_number
        journal.usage = conversation.usage
        journal.compaction = {}  # its positions are those of this history, which may differ from the file's
