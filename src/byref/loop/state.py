"""A conversation as versioned JSON, and back."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Struct, field

from byref.errors import CallError, UsageError
from byref.loop.approval import Held
from byref.loop.compaction import Compaction
from byref.loop.conversation import Conversation, value_in
from byref.loop.job import Job
from byref.loop.ledger import INTERRUPTED
from byref.loop.setup import Setup
from byref.messages import EXTRA, Content, Message, ToolCall, Usage, to_messages
from byref.refs.results import NOT_STORED
from byref.values.sizes import estimate
from byref.values.storage import NotStorable, restore, store

VERSION = 1
Count = Annotated[int, msgspec.Meta(ge=0)]


class _Arguments(Struct):
    given: Any
    validated: Any


class _Call(Struct, omit_defaults=True):
    ref: str | None = None
    problem: str | None = None
    held: bool = False
    arguments: _Arguments | None = None  # of a held call, if they can be stored
    approved: bool = False
    started: bool = False
    content: Content | None = None
    failure: str | None = None
    form: str | None = None


class _Round(Struct):
    message: Message
    calls: list[_Call]


class _Compaction(Struct, frozen=True):
    folded: Count = 0
    stubbed: Count = 0


class State(Struct, kw_only=True):
    version: int
    system: str | None = None
    references: bool = False
    hist: list[Message]
    results: dict[str, Any] = field(default_factory=dict)  # all but those that `hist` shows whole
    missing: dict[str, str] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # by call id
    next_number: Annotated[int, msgspec.Meta(ge=1)] = 1
    round: _Round | None = None
    usage: Usage = Usage()
    compaction: _Compaction = _Compaction()


def dump(conversation: Conversation, system: str | None) -> dict[str, Any]:
    """Fresh JSON values, which share nothing that can change with the conversation."""
    results = conversation.results
    shown = {
        m[EXTRA]["ref"]: m for m in conversation.hist if "form" in m.get(EXTRA, ()) and "ref" in m[EXTRA]
    }
    stored, missing = {}, dict(results.missing)
    for name in list(results):
        try:
            form = store(results.peek(name))
        except NotStorable:
            missing[name] = NOT_STORED
            continue
        if name not in shown or not _shows(shown[name], form):
            stored[name] = form
    for name, form in conversation.unreadable.items():
        if name not in results:
            stored[name] = form
            missing.pop(name, None)
    state = State(
        version=VERSION,
        system=system,
        references=conversation.references,
        hist=conversation.hist,
        results=stored,
        missing=missing,
        names=results.names,
        next_number=results.next_number,
        round=dump_round(conversation),
        usage=conversation.usage,
        compaction=_Compaction(conversation.compaction.folded, conversation.compaction.stubbed),
    )
    return dict(msgspec.to_builtins(state))


def dump_round(conversation: Conversation) -> Any:
    """The round under way, or None. The values of its finished calls are among the results."""
    asked, round_ = conversation.asked, conversation.round
    return (
        msgspec.to_builtins(_Round(asked, list(map(_dump_call, round_.jobs)))) if asked and round_ else None
    )


def _shows(message: Message, form: Any) -> bool:
    try:
        return bool(store(value_in(message)) == form)
    except (LookupError, NotStorable):
        return False


def _dump_call(job: Job) -> _Call:
    if job.done:
        return _Call(job.ref, content=job.content, failure=job.failure, form=job.form)
    stored = job.held and job.held.stored
    return _Call(
        job.ref,
        job.call.problem,
        held=job.held is not None,
        arguments=_Arguments(**stored) if stored else None,
        approved=job.approved,
        started=not job.read_only and (job.committed or job.started_at is not None),
    )


def parse(given: Mapping[str, Any] | str | bytes) -> State:
    try:
        plain = msgspec.json.decode(given if isinstance(given, str | bytes) else msgspec.json.encode(given))
        version = plain.get("version") if isinstance(plain, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise UsageError(
                f"This state has version {version}, and this byref reads up to {VERSION}. Upgrade byref."
            )
        state = msgspec.convert(plain, State)
    except (msgspec.MsgspecError, TypeError, RecursionError, UnicodeError) as error:
        raise UsageError(f"The state is damaged, or did not come from chat.state(): {error}") from None
    if state.version != VERSION:
        raise UsageError(f"The state is damaged: there is no version {state.version}.")
    return state


def load(state: State, conversation: Conversation, setup: Setup) -> None:
    """Fill a new conversation."""
    results = conversation.results
    for call_id, name in state.names.items():
        results.claim(name, call_id)
    conversation.used_ids.update(state.names)
    results.next_number = max(results.next_number, state.next_number)
    results.missing.update(state.missing)
    for name, form in state.results.items():
        try:
            value = restore(form)
        except NotStorable as error:
            results.missing[name] = f"it could not be restored ({error}). Call the tool again"
            conversation.unreadable[name] = form
            continue
        if results.number_of(name) is None:
            results[name] = value
        else:
            results.keep(name, value, estimate(value)[0])
    conversation.hist = state.hist
    conversation.usage = state.usage
    conversation.compaction = Compaction(state.compaction.folded, state.compaction.stubbed)
    conversation.adopt_edits()
    if state.round is not None:
        _load_round(state.round, conversation, setup)


def _load_round(stored: _Round, conversation: Conversation, setup: Setup) -> None:
    try:
        to_messages([stored.message, *({"role": "user", "content": call.content} for call in stored.calls)])
        calls = list(zip(map(ToolCall.from_dict, stored.message["tool_calls"]), stored.calls, strict=True))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"The state is damaged: its round cannot be read ({error!r}).") from None
    round_ = conversation.round = conversation.new_round(setup)
    conversation.asked = stored.message
    round_.accept()
    for call, entry in calls:
        conversation.used_ids.add(call.id)
        job = round_.add(
            msgspec.structs.replace(call, problem=entry.problem), entry.ref, named=bool(entry.ref)
        )
        job.content, job.failure, job.form, job.approved = (
            entry.content,
            entry.failure,
            entry.form,
            entry.approved,
        )
        if entry.started:
            round_.fail(job, "unknown", INTERRUPTED)
        elif entry.held and job.tool is None:
            raise UsageError(
                f"The state has a pending call to {call.name}, and this chat has no such tool. "
                "Restore it with the tools that it was saved with."
            )
        elif entry.held and job.tool is not None:
            try:
                stored_arguments = msgspec.structs.asdict(entry.arguments) if entry.arguments else None
                job.held = Held.from_stored(job.tool, stored_arguments)
            except CallError as error:
                round_.fail(job, "skipped", str(error))
