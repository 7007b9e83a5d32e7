"""`chat.save` and `Chat.load`."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec

from byref.chat.base import BaseChat
from byref.chatfile.document import Document
from byref.chatfile.folder import VERSION, Fingerprint, Journal
from byref.chatfile.script import Script, picker
from byref.chatfile.states import for_file, ref_of
from byref.messages import EXTRA, Message, Usage
from byref.refs.results import FAILED, NOT_STORED

Loaded = TypeVar("Loaded", bound=BaseChat)


@dataclass
class _Origin:
    """The file that a chat was last loaded from or saved to, and what it held of the chat then."""

    path: Path
    fingerprint: Fingerprint
    open_calls: dict[str, str]
    system: str | None
    hist: list[Message]
    blobs: dict[str, str]  # by name, those that its messages point to


_origins: WeakKeyDictionary[BaseChat, _Origin] = WeakKeyDictionary()


def load(cls: type[Loaded], path: str | os.PathLike[str], **options: Any) -> Loaded:
    """`context` says what mentions mean, and `tools` join those that the file mentions."""
    document = Document(path)
    document.read()
    script = Script(document, options.pop("context", None), picker(options.pop("model", None)))
    blobs = {
        ref: m[EXTRA]["stored"]
        for m in script.transcript.messages
        if (ref := ref_of(m)) and "stored" in m[EXTRA]
    }
    state, model = script.state(to_run=False), script.model()
    chat = cls(model, script.tools(options.pop("tools", model.tools)), state=state, **options)
    _origins[chat] = _origin(document, state["system"], copy.deepcopy(chat.hist), blobs)
    return chat


def save(chat: BaseChat, path: str | os.PathLike[str]) -> None:
    """Only what an earlier `save` wrote is ever replaced. Text that anyone else has touched stays."""
    state, document = chat.state(), Document(path)
    system, hist = state["system"], state["hist"]
    document.check_is_chat()
    with document.folder.locked():
        if document.path.exists():
            document.read()
            document.repair()
        origin = _origins.get(chat)
        origin = origin if origin and origin.path == document.path else None
        unchanged = origin is None or origin.fingerprint == document.fingerprint
        replaceable = document.saved_from() if unchanged else None
        blobs = {name: document.folder.put(form) for name, form in state["results"].items()}
        grown = origin and origin.system == system and hist[: len(origin.hist)] == origin.hist
        if origin and unchanged and grown and replaceable is None:
            in_file = origin.blobs | _pointed_to(hist[len(origin.hist) :], blobs)
            document.journal, document.open_calls = _journal(state, blobs, in_file), origin.open_calls
            _append(document, hist, len(origin.hist), blobs)
        else:
            in_file = _pointed_to(hist, blobs)
            document.journal = _journal(state, blobs, in_file)
            opening = [] if system is None else [{"role": "system", "content": system}]
            document.save([*opening, *for_file(hist, blobs)], replaceable)
    _origins[chat] = _origin(document, system, hist, in_file)


def _origin(document: Document, system: str | None, hist: list[Message], blobs: dict[str, str]) -> _Origin:
    return _Origin(document.path, document.fingerprint, document.open_calls, system, hist, blobs)


def _pointed_to(messages: list[Message], blobs: dict[str, str]) -> dict[str, str]:
    return {ref: blobs[ref] for ref in map(ref_of, messages) if ref in blobs}


def _journal(state: dict[str, Any], blobs: dict[str, str], in_file: dict[str, str]) -> Journal:
    """All of the state that its messages do not give."""
    told = {ref: message for message in state["hist"] if (ref := ref_of(message))}
    values = {name: blob for name, blob in blobs.items() if in_file.get(name) != blob}

    def follows_from_message(name: str, why: str) -> bool:
        extra = told[name][EXTRA] if name in told else {"form": ""}
        return (
            "form" not in extra
            and name not in in_file
            and why == (FAILED if extra.get("error") else NOT_STORED)
        )

    missing = {name: why for name, why in state["missing"].items() if not follows_from_message(name, why)}
    return Journal(
        version=VERSION,
        references=state["references"],
        next_number=state["next_number"],
        usage=msgspec.convert(state["usage"], Usage),
        compaction=state["compaction"],
        values=values,
        names={
            id: name
            for id, name in state["names"].items()
            if name not in told or name in values or name in missing
        },
        missing=missing,
        round=state["round"],
    )


def _append(document: Document, hist: list[Message], start: int, blobs: dict[str, str]) -> None:
    if start < len(hist):
        while hist[start]["role"] == "tool":  # results for calls that the file ended with
            start -= 1
        document.append(for_file(hist[start:], blobs))
    document.write_journal()
