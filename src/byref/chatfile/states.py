"""Between a chat's state and what its file and folder hold."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

from byref.chatfile.document import Document
from byref.chatfile.reader import Transcript
from byref.chatfile.writer import rounds, unanswered
from byref.loop.conversation import value_in
from byref.loop.state import VERSION
from byref.messages import EXTRA, Message, text_of
from byref.refs.labels import labelled, unlabelled
from byref.refs.results import FAILED, NOT_STORED, Results
from byref.values.storage import store

FILE_EDITED = "Not run: the chat file was edited first."

_number_of = Results().number_of


def ref_of(message: Message) -> str | None:
    return message.get(EXTRA, {}).get("ref") if message["role"] == "tool" else None


def for_file(messages: Iterable[Message], blobs: Mapping[str, str]) -> list[Message]:
    """The messages without their labels. A result whose value is in the folder says where."""
    return [
        message
        | {
            "content": unlabelled(message),
            EXTRA: message[EXTRA] | ({"stored": blobs[ref]} if ref in blobs else {}),
        }
        if (ref := ref_of(message))
        else message
        for message in messages
    ]


def state_of(transcript: Transcript, document: Document | None, *, to_run: bool) -> dict[str, Any]:
    """A state for `Chat(state=)`. With `to_run`, calls at the end become the round under way."""
    return _Restoration(transcript, document).state(to_run)


class _Restoration:
    def __init__(self, transcript: Transcript, document: Document | None) -> None:
        self._transcript = transcript
        self._document = document
        self._results: dict[str, Any] = {}
        self._missing: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._next_number = transcript.last_number + 1
        self._begun: dict[str, dict[str, Any]] = {}  # by id, what became of the last calls before an edit

    def state(self, to_run: bool) -> dict[str, Any]:
        groups = list(rounds(self._transcript.messages))
        system = text_of(groups.pop(0)[0]["content"]) if groups and groups[0][0]["role"] == "system" else None
        state: dict[str, Any] = {
            "version": VERSION,
            "system": system,
            "references": bool(self._transcript.names),
        }
        last_calls = groups[-1][0].get("tool_calls", ()) if groups else ()
        open_ids = (
            [call["id"] for call in last_calls] if groups and len(groups[-1][1]) < len(last_calls) else []
        )

        round_ = None
        if self._document is not None and self._document.has_journal:
            state |= self._from_journal(self._document)
            round_ = self._round_from_journal(self._document, open_ids)
        for message in self._transcript.messages:
            if (ref := ref_of(message)) and (blob := message[EXTRA].pop("stored", None)):
                self._fetch(ref, blob)
        if round_ is not None and _ids(round_) == open_ids:
            groups.pop()
        elif round_ is None and open_ids and (to_run or self._begun):
            round_ = self._round_from_file(*groups.pop())

        coming = [call["ref"] for call in round_["calls"] if call.get("ref")] if round_ else []
        hist = self._history(groups, coming[0] if coming else f"r{self._next_number}", fill_last=bool(round_))
        return state | {
            "hist": hist,
            "results": self._results,
            "missing": self._missing,
            "names": self._names,
            "next_number": self._next_number,
            "round": round_,
        }

    def _from_journal(self, document: Document) -> dict[str, Any]:
        journal, transcript = document.journal, self._transcript
        untouched = journal.file == document.fingerprint
        mentions_names = any("$`" in text_of(message["content"]) for message in transcript.messages)
        if untouched or transcript.calls or journal.round or mentions_names:
            self._next_number = max(self._next_number, journal.next_number)
        else:  # the conversation starts over, and so the model counts from r1 again
            journal.names, journal.missing, journal.next_number = {}, {}, 1
            journal.values = {name: blob for name, blob in journal.values.items() if _number_of(name) is None}
        # Where the file gives a name to another call than the folder does, the file is right.
        owners = {name: call_id for call_id, name in transcript.names.items()}
        stale = {name for call_id, name in journal.names.items() if owners.get(name, call_id) != call_id}
        self._names = {call_id: name for call_id, name in journal.names.items() if name not in stale}
        self._missing = {name: why for name, why in journal.missing.items() if name not in stale}
        for name, blob in journal.values.items():
            if name not in stale:
                self._fetch(name, blob)
        return {
            "references": journal.references,
            "usage": journal.usage.to_dict(),
            "compaction": journal.compaction if untouched else {},
        }

    def _fetch(self, name: str, blob: str) -> None:
        if name not in self._results and name not in self._missing:
            try:
                if self._document is None:
                    raise LookupError(blob)
                self._results[name] = self._document.folder.get(blob)
            except LookupError:
                self._missing[name] = "its file in the chat's folder is gone. Call the tool again"

    def _round_from_journal(self, document: Document, open_ids: list[str]) -> dict[str, Any] | None:
        round_ = document.journal.round
        if round_ is None:
            return None
        try:
            calls = list(zip(round_["message"]["tool_calls"], round_["calls"], strict=True))
            if document.journal.file != document.fingerprint and _ids(round_) != open_ids:
                # What has happened has to be told. What has not was meant for another text.
                begun = {call["id"]: job for call, job in calls if "content" in job or job.get("started")}
                if begun.keys() <= set(open_ids):  # the file's own calls can tell it
                    self._begun = begun
                    return None
                waiting = [(call, job) for call, job in calls if call["id"] not in begun]
                for call, job in waiting:
                    content = f"Error executing {call['function']['name']}: {FILE_EDITED}"
                    job |= {"content": content, "failure": "skipped", "held": False}
            for _, job in calls:
                self._recall(job)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise document.folder.damaged(repr(error)) from None
        return round_

    def _round_from_file(self, reply: Message, results: list[Message]) -> dict[str, Any]:
        answers = {result["tool_call_id"]: result for result in results}
        jobs: list[dict[str, Any]] = []
        if not self._transcript.names:  # written by hand, where r1 means the file's first call
            self._next_number = max(
                self._next_number, len(self._transcript.calls) - len(reply["tool_calls"]) + len(results) + 1
            )
        for call in reply["tool_calls"]:
            ref = self._transcript.names.get(call["id"])
            if answer := answers.get(call["id"]):
                extra = answer.get(EXTRA, {})
                failure = extra.get("failure", "error") if extra.get("error") else None
                jobs.append(
                    {"ref": ref, "content": answer["content"], "form": extra.get("form"), "failure": failure}
                )
                self._recall(jobs[-1])
            elif job := self._begun.get(call["id"]):
                jobs.append(job)
                self._recall(job)
            else:
                jobs.append({"ref": ref or f"r{self._next_number}"})
                self._next_number += ref is None
                self._results.pop(ref or "", None)
        return {"message": reply, "calls": jobs}

    def _recall(self, job: dict[str, Any]) -> None:
        """Give a finished call of the open round its value, which no message of the history shows yet."""
        ref = job.get("ref")
        if ref and "content" in job and ref not in self._results and ref not in self._missing:
            with contextlib.suppress(LookupError):
                self._results[ref] = store(
                    value_in({"content": job["content"], EXTRA: {"form": job.get("form")}})
                )
                return
            self._missing[ref] = FAILED if job.get("failure") else NOT_STORED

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
                    after = next_ref if result is newest else f"r{(_number_of(ref) or 0) + 1}"
                    last = result is results[-1]
                    result["content"] = labelled(
                        result["content"], ref, result["tool_call_id"], after if last else None
                    )
            hist += [message, *results]
        return hist

    def _filled(self, reply: Message, results: list[Message]) -> list[Message]:
        """A result for each call. One that stands in has the call's name, so the model counts on from it."""
        calls = reply.get("tool_calls", ())
        if len(results) == len(calls):
            return results
        answers, names = {result["tool_call_id"]: result for result in results}, self._transcript.names
        return [answers.get(call["id"]) or unanswered(call, names.get(call["id"])) for call in calls]


def _ids(round_: dict[str, Any]) -> list[str]:
    return [call["id"] for call in round_["message"]["tool_calls"]]
