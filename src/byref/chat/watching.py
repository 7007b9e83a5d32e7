"""Who follows a chat's turns: the recorder and the OpenTelemetry export. Each is imported at first use."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from byref.chat.conversation import Conversation
from byref.events import Event
from byref.models.model import Model
from byref.record import scope

if TYPE_CHECKING:
    from byref.record.chats import ChatRecorder
    from byref.record.otel_spans import ChatSpans, TurnSpans


class Watchers(NamedTuple):
    """Those of one turn."""

    observers: list[Callable[[Event], None]]
    spans: "TurnSpans | None" = None


class Watching:
    """One for each chat. A fork has its own."""

    def __init__(self, record: bool | None) -> None:
        self._record = record
        self._recorder: ChatRecorder | None = None
        self._spans: ChatSpans | None = None

    def turn(self, conversation: Conversation, model: Model) -> AbstractContextManager[Watchers]:
        explicit = os.environ.get("BYREF_RECORD") == "1" if self._record is None else self._record
        recorded = self._record is not False and (explicit or scope.active_run.get() is not None)
        if not recorded and scope.otel_export is None:
            return nullcontext(Watchers([]))
        return self._watched_turn(conversation, model, recorded, explicit)

    @contextmanager
    def _watched_turn(
        self, conversation: Conversation, model: Model, recorded: bool, explicit: bool
    ) -> Iterator[Watchers]:
        from byref.record.api import new_id
        from byref.record.chats import ChatRecorder

        session_id = conversation.session_id = conversation.session_id or new_id()
        hist, system = conversation.history.messages, conversation.system
        observers, spans = [], None
        with ExitStack() as stack:
            if recorded:
                if self._recorder is None:
                    self._recorder = ChatRecorder(session_id, conversation.bookmark())
                    conversation.bookmark = self._recorder.bookmark
                observers.append(
                    stack.enter_context(self._recorder.turn(hist, explicit=explicit, system=system))
                )
            if (export := scope.otel_export) is not None:
                from byref.record.otel_spans import ChatSpans, TurnSpans

                self._spans = self._spans or ChatSpans()
                recorder = self._recorder.latest_turn if self._recorder else None
                spans = TurnSpans(export, self._spans, model, session_id, hist, system, recorder)
                stack.enter_context(spans.current())
                observers.append(spans.observe)
            yield Watchers(observers, spans)
