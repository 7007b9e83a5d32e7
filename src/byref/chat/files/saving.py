"""`chat.save` and `Chat.load`."""

import copy
import os
import re
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import msgspec

from byref.chat.base import BaseChat
from byref.chat.files.document import Document, fingerprint
from byref.chat.files.folder import BLOB_NAME, VERSION, Journal, replace_file
from byref.chat.files.script import Script, picker
from byref.chat.files.states import for_file, ref_of
from byref.chatfile.syntax import sections, split_blocks
from byref.chatfile.writer import write
from byref.messages import EXTRA, Message, Usage
from byref.refs.results import FAILED, NOT_STORED

Loaded = TypeVar("Loaded", bound=BaseChat)


@dataclass
class _Origin:
    """The file that a chat came from, and what it holds of the chat."""

    document: Document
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
    _origins[chat] = _Origin(document, state["system"], copy.deepcopy(chat.hist), blobs)
    return chat


def save(chat: BaseChat, path: str | os.PathLike[str]) -> None:
    """A chat that came from `path` and has only grown is appended, so comments and mentions stay."""
    state, document = chat.state(), Document(path)
    hist: list[Message] = state["hist"]
    origin = _origins.get(chat)
    if origin is not None and origin.document.path != document.path:
        origin = None
    grown = (
        origin is not None and origin.system == state["system"] and hist[: len(origin.hist)] == origin.hist
    )
    with (origin.document if origin else document).folder.locked():
        blobs = {name: document.folder.put(form) for name, form in state["results"].items()}
        if origin is not None and grown:
            _append(origin, state, blobs)
        else:
            head = _earlier_sections(origin.document.text) if origin else ""
            _rewrite(document, state, blobs, head)
            if origin is not None:
                document.read()
                _origins[chat] = _Origin(document, state["system"], hist, _pointed_to(hist, blobs))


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


def _append(origin: _Origin, state: dict[str, Any], blobs: dict[str, str]) -> None:
    document, hist = origin.document, state["hist"]
    start = len(origin.hist)
    origin.blobs |= _pointed_to(hist[start:], blobs)
    document.catch_up()
    document.journal = _journal(state, blobs, origin.blobs)
    if start < len(hist):
        while hist[start]["role"] == "tool":  # results for calls that the file ended with
            start -= 1
        document.append(for_file(hist[start:], blobs))
    document.write_journal()
    origin.hist = hist


def _rewrite(document: Document, state: dict[str, Any], blobs: dict[str, str], head: str) -> None:
    system = [] if state["system"] is None else [{"role": "system", "content": state["system"]}]
    text = head + write([*system, *for_file(state["hist"], blobs)], spill=document.folder.put)
    document.journal = _journal(state, blobs, _pointed_to(state["hist"], blobs))
    document.fingerprint = fingerprint(data := text.encode())
    document.write_journal()
    replace_file(document.path, data, durable=True)
    document.folder.keep_only({*BLOB_NAME.findall(text), *blobs.values()})


def _earlier_sections(text: str) -> str:
    """The text up to the last conversation."""
    blocks = split_blocks(text)
    *earlier, last = sections(blocks)
    if not earlier:
        return ""
    lines = re.split(r"\r\n?|\n", text)
    return "\n".join(lines[: last[0].line - 1] if last else lines) + "\n"
