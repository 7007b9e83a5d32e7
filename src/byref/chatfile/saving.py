"""`chat.save` and `Chat.load`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from byref.chat import state as chat_states
from byref.chat.base import BaseChat
from byref.chat.history import copied
from byref.chat.state import ChatState
from byref.chatfile.context import Context
from byref.chatfile.document import Document
from byref.chatfile.journal import VERSION, Fingerprint, Journal
from byref.chatfile.script import Script, picker
from byref.chatfile.states import chat_from, for_file, ref_of
from byref.messages import EXTRA, Message
from byref.models.model import Model
from byref.refs.results import FAILED, NOT_STORED, Results

Loaded = TypeVar("Loaded", bound=BaseChat[Any])


@dataclass
class _Origin:
    """The file that a chat was last loaded from or saved to, and what it held of the chat then."""

    path: Path
    fingerprint: Fingerprint
    open_calls: dict[str, str]
    system: str | None
    hist: list[Message]
    files: dict[str, str]  # by name, the files of the values that its messages point to


_origins: WeakKeyDictionary[BaseChat[Any], _Origin] = WeakKeyDictionary()


def load(
    cls: type[Loaded],
    path: str | os.PathLike[str],
    model: Model | str | None,
    tools: Iterable[Any] | None,
    context: Context | None,
    options: dict[str, Any],
) -> Loaded:
    document = Document(path)
    document.read()
    script = Script(document, context, picker(model))
    files = {
        ref: m[EXTRA]["stored"]
        for m in script.transcript.messages
        if (ref := ref_of(m)) and "stored" in m[EXTRA]
    }
    state, model = script.state(to_run=False), script.model()
    chat = chat_from(
        cls, model, script.tools(model.tools if tools is None else tools), state, document, **options
    )
    _origins[chat] = _origin(document, state.system, copied(chat.hist), files)
    return chat


def save(chat: BaseChat[Any], path: str | os.PathLike[str]) -> None:
    """Only what an earlier `save` wrote is ever replaced. Text that anyone else has touched stays."""
    document = Document(path)
    document.check_is_chat()
    with document.folder.locked():
        state = chat_states.parse(chat.state(blobs=document.folder.blobs))
        system, hist = state.system, state.hist
        if document.path.exists():
            document.read()
            document.repair()
        origin = _origins.get(chat)
        origin = origin if origin and origin.path == document.path else None
        unchanged = origin is None or origin.fingerprint == document.fingerprint
        replaceable = document.saved_from() if unchanged else None
        files = {name: document.folder.put(form) for name, form in state.results.items()}
        grown = origin and origin.system == system and hist[: len(origin.hist)] == origin.hist
        if origin and unchanged and grown and replaceable is None:
            in_file = origin.files | _pointed_to(hist[len(origin.hist) :], files)
            document.journal, document.open_calls = _journal(state, files, in_file), origin.open_calls
            _append(document, hist, len(origin.hist), files, chat.results)
        else:
            in_file = _pointed_to(hist, files)
            document.journal = _journal(state, files, in_file)
            opening = [] if system is None else [{"role": "system", "content": system}]
            document.save([*opening, *for_file(hist, files, chat.results)], replaceable)
    _origins[chat] = _origin(document, system, hist, in_file)


def _origin(document: Document, system: str | None, hist: list[Message], files: dict[str, str]) -> _Origin:
    return _Origin(document.path, document.fingerprint, document.open_calls, system, hist, files)


def _pointed_to(messages: list[Message], files: dict[str, str]) -> dict[str, str]:
    return {ref: files[ref] for ref in map(ref_of, messages) if ref in files}


def _journal(state: ChatState, files: dict[str, str], in_file: dict[str, str]) -> Journal:
    """All of the state that its messages do not give."""
    told = {ref: message for message in state.hist if (ref := ref_of(message))}
    values = {name: file for name, file in files.items() if in_file.get(name) != file}

    def follows_from_message(name: str, why: str) -> bool:
        extra = told[name][EXTRA] if name in told else {"form": ""}
        return (
            "form" not in extra
            and name not in in_file
            and why == (FAILED if extra.get("error") else NOT_STORED)
        )

    missing = {name: why for name, why in state.missing.items() if not follows_from_message(name, why)}
    call_ids = {name: message["tool_call_id"] for name, message in told.items()}
    call_ids |= {call.ref: call.id for call in (state.round.calls if state.round else ()) if call.ref}
    return Journal(
        version=VERSION,
        references=state.references,
        next_number=state.next_number,
        usage=state.usage,
        compaction=state.compaction,
        values=values,
        same_objects=state.same_objects,
        names=state.names | {id: name for name, id in call_ids.items() if name in values or name in missing},
        missing=missing,
        reply=state.reply,
        round=state.round,
        progress=state.progress,
        session_id=state.session_id,
        recorded=state.recorded,
    )


def _append(
    document: Document, hist: list[Message], start: int, files: dict[str, str], results: Results
) -> None:
    if start < len(hist):
        while hist[start]["role"] == "tool":  # results for calls that the file ended with
            start -= 1
        document.append(for_file(hist[start:], files, results))
    document.write_journal()
