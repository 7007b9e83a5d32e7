"""A conversation as versioned JSON, and back."""

from typing import Any

from msgspec import Struct

from byref import bridge
from byref.chat.compaction import Compaction
from byref.chat.conversation import Conversation
from byref.chat.options import Count, Progress
from byref.chat.state_version_1 import upgraded
from byref.errors import UsageError
from byref.messages import Message, ToolCall, Usage, to_messages
from byref.record.bookmark import Bookmark
from byref.workspace import state as states
from byref.workspace.state import GivenState, ResultsState, escaped
from byref.workspace.stored_results import Blobs


class CompactedUpTo(Struct, frozen=True):
    folded: Count = 0
    stubbed: Count = 0


class ChatState(ResultsState, kw_only=True):
    system: str | None = None
    hist: list[Message]
    reply: Message | None = None  # whose calls are the open round's
    progress: Progress | None = None
    usage: Usage = Usage()
    compaction: CompactedUpTo = CompactedUpTo()
    session_id: str | None = None
    recorded: Bookmark | None = None


def dump(conversation: Conversation, blobs: Blobs | None = None) -> dict[str, Any]:
    """Fresh JSON values, which share nothing with the conversation."""
    fields = conversation.workspace.state_fields(blobs)
    return fields | _small_fields(conversation) | {"hist": escaped(conversation.history.messages)}


async def checkpoint(conversation: Conversation, run_plain: bridge.ThreadRunner) -> dict[str, Any]:
    """The same at the cost of what is new. Its unchanged parts are shared with earlier checkpoints."""
    await conversation.workspace.prepare_checkpoint(run_plain)
    fields = conversation.workspace.checkpoint_fields() | _small_fields(conversation, with_reply=False)
    return fields | {"hist": conversation.history.for_checkpoint(), "reply": _stored_reply(conversation)}


def _small_fields(conversation: Conversation, *, with_reply: bool = True) -> dict[str, Any]:
    compaction = conversation.compaction
    return {
        "system": escaped(conversation.system),
        "reply": escaped(conversation.reply) if with_reply else None,
        "progress": escaped(conversation.progress),
        "usage": conversation.usage.to_dict(),
        "compaction": {"folded": compaction.folded, "stubbed": compaction.stubbed},
        "session_id": conversation.session_id,
        "recorded": escaped(conversation.bookmark()),
    }


def _stored_reply(conversation: Conversation) -> Any:
    """A reply of a thousand calls is encoded once, not at each of its two thousand checkpoints."""
    known = conversation.memo.get("stored reply")
    if known is None or known[0] is not conversation.reply:
        known = conversation.memo["stored reply"] = conversation.reply, escaped(conversation.reply)
    return known[1]


def parse(given: GivenState | ChatState) -> ChatState:
    """Raises `UsageError` for a state that is damaged, or newer than this byref."""
    return given if isinstance(given, ChatState) else states.parse(given, ChatState, upgraded)


def load(state: ChatState, conversation: Conversation) -> None:
    """Fill a new conversation."""
    history = conversation.history
    history.editable = state.hist
    history.adopt_edits()
    history.used_ids.update(state.names, _ids_of_open_round(state))
    conversation.workspace.restore(state, history.messages)
    conversation.reply, conversation.progress = state.reply, state.progress
    conversation.options = dict(state.progress.options) if state.progress else {}
    conversation.usage, conversation.session_id = state.usage, state.session_id
    recorded = state.recorded  # not the whole state, which would stay alive with it
    conversation.bookmark = lambda: recorded
    conversation.compaction = Compaction(state.compaction.folded, state.compaction.stubbed)


def _ids_of_open_round(state: ChatState) -> list[str]:
    calls = state.round.calls if state.round else []
    try:
        to_messages(
            [*filter(None, [state.reply]), *({"role": "user", "content": call.content} for call in calls)]
        )
        ids = (
            [] if state.reply is None else [ToolCall.from_dict(call).id for call in state.reply["tool_calls"]]
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"The state is damaged: its open round cannot be read ({error!r}).") from None
    if ids != [call.id for call in calls] or (state.reply is None) != (state.round is None):
        raise UsageError("The state is damaged: its open round does not fit the reply that asked for it.")
    return ids
