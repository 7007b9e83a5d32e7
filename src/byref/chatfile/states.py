"""Between a chat's state and what its file and folder hold."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeVar

from msgspec import structs

from byref.chat.base import BaseChat
from byref.chat.state import ChatState
from byref.chatfile.document import Document
from byref.chatfile.reader import Transcript
from byref.chatfile.writer import rounds, unanswered
from byref.errors import UsageError
from byref.messages import EXTRA, Message, ToolCall, text_of
from byref.models.model import Model
from byref.refs.labels import labelled, unlabelled
from byref.refs.results import Results, number_of
from byref.tools.tool import Tool
from byref.values.digests import digest
from byref.workspace.calls import CallRecord, move
from byref.workspace.outcomes import failure_text
from byref.workspace.state import VERSION, OpenRound

FILE_EDITED = "Not run: the chat file was edited first."
FACTS_OF_THE_FILE = ("stored_digest", "items")  # Only tests need these, so they stay out of a history.
_UNSTARTED = ("waiting", "held", "approved")

Restored = TypeVar("Restored", bound=BaseChat[Any])


def ref_of(message: Message) -> str | None:
    return message.get(EXTRA, {}).get("ref") if message["role"] == "tool" else None


def for_file(
    messages: Iterable[Message], files: Mapping[str, str], results: Results | None = None
) -> list[Message]:
    """The messages without their labels. A result whose value is in the folder names its file there.

    Given the `results`, such a result also gets a digest if it has none.
    """
    written = []
    for message in messages:
        if ref := ref_of(message):
            facts = message[EXTRA] | ({"stored": files[ref]} if ref in files else {})
            entry = results.entries.get(ref) if results is not None and ref in files else None
            if entry and not facts.keys() & {"form", "digest"} and (whole := digest(entry.value)):
                facts["stored_digest"] = whole
            message = message | {"content": unlabelled(message), EXTRA: facts}
        written.append(message)
    return written


def state_of(transcript: Transcript, document: Document | None, *, to_run: bool) -> ChatState:
    """With `to_run`, calls at the end that have no result become the open round."""
    return _StateFromFile(transcript, document).build(to_run)


def chat_from(
    cls: type[Restored],
    model: Model,
    tools: list[Tool],
    state: Any,
    document: Document | None,
    /,
    **options: Any,
) -> Restored:
    """A chat that takes its large values from the file's folder, though its own states do not need that."""
    for name in ("hist", "state"):
        if options.pop(name, None) is not None:
            raise UsageError(f"The chat's text takes the place of {name}. Leave out {name}=.")
    own_blobs = options.pop("blobs", None)
    chat = cls(model, tools, state=state, blobs=document.folder.blobs if document else None, **options)
    chat.conversation.workspace.config.blobs = own_blobs
    return chat


def _skip_unstarted(calls: Iterable[CallRecord]) -> None:
    for call in calls:
        if call.status in _UNSTARTED:
            move(call, "skipped")
            call.content = failure_text(call.name, FILE_EDITED)


class _StateFromFile:
    def __init__(self, transcript: Transcript, document: Document | None) -> None:
        self._transcript = transcript
        self._document = document
        self._state = ChatState(
            version=VERSION,
            hist=[],
            references=bool(transcript.names),
            next_number=transcript.last_number + 1,
        )
        self._begun: dict[str, CallRecord] = {}  # by id, what became of the last calls before an edit
        self._children: dict[str, CallRecord] = {}  # by id, the child calls of those

    def build(self, to_run: bool) -> ChatState:
        state, groups = self._state, list(rounds(self._transcript.messages))
        if groups and groups[0][0]["role"] == "system":
            state.system = text_of(groups.pop(0)[0]["content"])
        last_calls = groups[-1][0].get("tool_calls", ()) if groups else ()
        is_open = bool(groups) and len(groups[-1][1]) < len(last_calls)
        open_ids = [call["id"] for call in last_calls] if is_open else []

        if self._document is not None and self._document.has_journal:
            self._take_journal(self._document)
            self._take_round_of_journal(self._document, open_ids)
        self._check_that_no_round_is_lost()
        for message in self._transcript.messages:
            for name in FACTS_OF_THE_FILE:
                message.get(EXTRA, {}).pop(name, None)
            if (ref := ref_of(message)) and (file := message[EXTRA].pop("stored", None)):
                self._fetch(ref, file)
        if state.round is not None and [call.id for call in state.round.calls] == open_ids:
            groups.pop()
        elif state.round is None and open_ids and (to_run or self._begun):
            self._take_round_of_file(*groups.pop())

        coming = [call.ref for call in state.round.calls if call.ref] if state.round else []
        next_name = coming[0] if coming else f"r{state.next_number}"
        state.hist = self._history(groups, next_name, fill_last=state.round is not None)
        return state

    def _check_that_no_round_is_lost(self) -> None:
        if self._transcript.open_round is None:
            return
        block, first_call = self._transcript.open_round
        known = self._document.journal.round if self._document else None
        if known is None or first_call not in (call.id for call in known.calls):
            folder = self._document.folder.path.name if self._document else "NAME.chat.d"
            raise block.error(
                f"A round of calls was open here, and only the folder {folder} can say which of them have "
                "run. Put that folder beside the file. To go on without it, and perhaps repeat those calls, "
                "delete this line."
            )

    def _take_journal(self, document: Document) -> None:
        state, journal, transcript = self._state, document.journal, self._transcript
        untouched = journal.file == document.fingerprint
        mentions_names = any("$`" in text_of(message["content"]) for message in transcript.messages)
        if untouched or transcript.calls or journal.round or mentions_names:
            state.next_number = max(state.next_number, journal.next_number)
        else:  # The conversation starts over, and so the model counts from r1 again.
            journal.names, journal.missing, journal.next_number = {}, {}, 1
            journal.values = {name: file for name, file in journal.values.items() if number_of(name) is None}
        # Where the file gives a name to another call than the folder does, the file is right.
        owners = {name: call_id for call_id, name in transcript.names.items()}
        stale = {name for call_id, name in journal.names.items() if owners.get(name, call_id) != call_id}
        state.names = {call_id: name for call_id, name in journal.names.items() if name not in stale}
        state.missing = {name: why for name, why in journal.missing.items() if name not in stale}
        for name, file in journal.values.items():
            if name not in stale:
                self._fetch(name, file)
        state.references, state.usage, state.session_id = (
            journal.references,
            journal.usage,
            journal.session_id,
        )
        state.recorded = journal.recorded
        if untouched:
            state.compaction, state.progress = journal.compaction, journal.progress
            state.same_objects = journal.same_objects

    def _fetch(self, name: str, file: str) -> None:
        state = self._state
        if name not in state.results and name not in state.missing:
            try:
                if self._document is None:
                    raise LookupError(file)
                state.results[name] = self._document.folder.get(file)
            except LookupError:
                state.missing[name] = "its file in the chat's folder is gone"

    def _take_round_of_journal(self, document: Document, open_ids: list[str]) -> None:
        state, journal = self._state, document.journal
        if journal.round is None:
            return
        calls = [structs.replace(call) for call in journal.round.calls]
        self._children = {call_id: structs.replace(call) for call_id, call in journal.round.children.items()}
        if journal.file != document.fingerprint and [call.id for call in calls] != open_ids:
            # The model has to be told what has happened. What has not happened was meant for another text.
            begun = {call.id: call for call in calls if call.status not in _UNSTARTED}
            _skip_unstarted(self._children.values())
            if begun.keys() <= set(open_ids):  # The file's own calls can tell it.
                self._begun = begun
                return
            _skip_unstarted(calls)
        else:
            state.progress = journal.progress
        state.reply, state.round = journal.reply, OpenRound(calls, journal.round.withheld, self._children)

    def _take_round_of_file(self, reply: Message, results: list[Message]) -> None:
        state, transcript = self._state, self._transcript
        answers = {result["tool_call_id"]: result for result in results}
        if not transcript.names:  # It was written by hand, and there r1 means the file's first call.
            earlier = len(transcript.calls) - len(reply["tool_calls"]) + len(results)
            state.next_number = max(state.next_number, earlier + 1)
        calls = []
        for written in map(ToolCall.from_dict, reply["tool_calls"]):
            if written.id in self._begun and written.id not in answers:
                calls.append(self._begun[written.id])
                continue
            call = CallRecord.from_messages(written, answers.get(written.id))
            call.ref = transcript.names.get(call.id)
            if call.ref is None and not call.finished:
                call.ref = f"r{state.next_number}"
                state.next_number += 1
            calls.append(call)
        state.reply, state.round = reply, OpenRound(calls, children=self._children)

    def _history(
        self, groups: list[tuple[Message, list[Message]]], next_ref: str, fill_last: bool
    ) -> list[Message]:
        groups = [
            (
                message,
                self._filled(message, results) if fill_last or message is not groups[-1][0] else results,
            )
            for message, results in groups
        ]
        hist: list[Message] = []
        newest = next((results[-1] for _, results in reversed(groups) if results), None)
        for message, results in groups:
            for result in results:
                if ref := ref_of(result):
                    after = next_ref if result is newest else f"r{(number_of(ref) or 0) + 1}"
                    last = result is results[-1]
                    result["content"] = labelled(
                        result["content"],
                        ref,
                        result["tool_call_id"],
                        result[EXTRA].get("form"),
                        after if last else None,
                    )
            hist += [message, *results]
        return hist

    def _filled(self, reply: Message, results: list[Message]) -> list[Message]:
        """A result for each call. One that stands in has the call's name, so the model counts on from it."""
        calls = reply.get("tool_calls", ())
        if len(results) == len(calls):
            return results
        answers, names = {result["tool_call_id"]: result for result in results}, self._names_of_unanswered
        return [answers.get(call["id"]) or unanswered(call, names.get(call["id"])) for call in calls]

    @cached_property
    def _names_of_unanswered(self) -> dict[str, str]:
        """By call id. A call that was edited after it had begun leaves its name to the call that ran."""
        taken = {*map(ref_of, self._transcript.messages)}
        taken.update(call.ref for call in (self._state.round.calls if self._state.round else ()))
        return {call_id: name for call_id, name in self._transcript.names.items() if name not in taken}
