"""From the text that the model writes to what the user gets: no envelope, and values for references."""

import asyncio
from collections.abc import Callable
from functools import partial

from byref import bridge
from byref.chat.envelope import Unwrapper
from byref.chat.output import TypedAnswer
from byref.events import Event, TextDelta
from byref.refs.expanding import Expander, JsonExpander
from byref.workspace.base import BaseWorkspace

LONG_ANSWER = 10_000  # Reading more characters again can take milliseconds.


class Presenter:
    """Shows the replies of a turn that has a typed answer, or that expands references."""

    def __init__(self, workspace: BaseWorkspace, wanted: TypedAnswer | None) -> None:
        self._workspace = workspace
        self.wanted = wanted

    def start(self) -> "ShownText":
        wanted, results = self.wanted, self._workspace.results
        if wanted is None:
            return ShownText(Unwrapper(None), Expander(results))
        if not self._workspace.references:
            return ShownText(Unwrapper(wanted.envelope), None)
        expander = Expander(results, hidden=True) if wanted.is_text else JsonExpander(results)
        return ShownText(Unwrapper(wanted.envelope), expander)

    async def whole(self, text: str) -> str:
        shown = self.start()
        return await bridge.in_worker_if(shown.may_block(text), partial(shown.add, text, last=True))


class ShownText:
    """Takes the text of one reply in pieces."""

    def __init__(self, unwrapper: Unwrapper, expander: Expander | None) -> None:
        self._unwrapper = unwrapper
        self._expander = expander

    def may_block(self, piece: str) -> bool:
        """Whether a value may have to be fetched and written out for this piece."""
        return self._expander is not None and self._expander.may_fill(piece)

    def add(self, piece: str, *, last: bool = False) -> str:
        piece = self._unwrapper.add(piece, last=last)
        return piece if self._expander is None else self._expander.add(piece, last=last)


class Relay:
    """Stands between one reply's deltas and the stream. It has a task, since a large value takes a while."""

    def __init__(self, presenter: Presenter, send: Callable[[list[Event]], None]) -> None:
        self._text = presenter.start()
        self._partials = None
        if presenter.wanted is not None and not presenter.wanted.is_text:
            from byref.chat.partials import PartialReader

            self._partials = PartialReader(presenter.wanted)
        self._send = send
        self._waiting: list[Event] = []
        self._arrived = asyncio.Event()
        self._is_complete = False
        self._shown: list[str] = []
        self._task = asyncio.create_task(self._pass_on())

    def send(self, events: list[Event]) -> None:
        self._waiting += events
        self._arrived.set()

    async def finish(self) -> str:
        """Send the rest. Returns all the text that was shown."""
        self._is_complete = True
        self._arrived.set()
        await self._task
        return "".join(self._shown)

    def drop(self) -> asyncio.Task[None]:
        """Send no more of a reply that never became complete. Returns the task to wait for."""
        if not self._is_complete:
            self._task.cancel()
        return self._task

    async def _pass_on(self) -> None:
        last = False
        while not last:
            await self._arrived.wait()
            self._arrived.clear()
            events, self._waiting, last = self._waiting, [], self._is_complete
            text = "".join([event.text for event in events if type(event) is TextDelta])
            is_long = self._partials is not None and self._partials.size + len(text) > LONG_ANSWER
            is_slow = is_long or self._text.may_block(text)
            if events := await bridge.in_worker_if(is_slow, partial(self._rewritten, events, last)):
                self._send(events)

    def _rewritten(self, events: list[Event], last: bool) -> list[Event]:
        rewritten: list[Event] = []
        for event in events:
            rewritten += self._events_for(event.text, False) if type(event) is TextDelta else [event]
        return rewritten + self._events_for("", True) if last else rewritten

    def _events_for(self, piece: str, last: bool) -> list[Event]:
        self._shown.append(text := self._text.add(piece, last=last))
        events: list[Event] = [TextDelta(text)] if text else []
        if self._partials is not None and (delta := self._partials.add(text, last=last)):
            events.append(delta)
        return events
