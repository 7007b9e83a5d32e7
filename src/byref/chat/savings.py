"""The estimate of the tokens that references saved in a turn, less what they cost. No I/O."""

from msgspec import structs

from byref.events import CallFinished, Event, ReplyFinished
from byref.tools import read_result
from byref.tools.rendering import CHARACTERS_PER_TOKEN


class Savings:
    """A page is read after all, and a request that only asks for pages would not have been made."""

    def __init__(self) -> None:
        self.tokens = 0
        self._request_for_pages = 0  # its tokens, until a call has been charged with them

    def count(self, event: Event) -> Event:
        """The event to report: for a page, one whose `saved_tokens` is negative."""
        if type(event) is ReplyFinished:
            names = {call.name for call in event.reply.tool_calls}
            self._request_for_pages = event.usage.total_tokens if names == {read_result.NAME} else 0
        elif type(event) is CallFinished:
            if event.name == read_result.NAME and event.ref is not None:
                cost = len(event.text) // CHARACTERS_PER_TOKEN + self._request_for_pages
                event, self._request_for_pages = structs.replace(event, saved_tokens=-cost), 0
            self.tokens += event.saved_tokens
        return event
