"""How much of a chat is on record. A chat's state holds this, so this module imports almost nothing."""

from msgspec import Struct


class Bookmark(Struct, frozen=True):
    """With it, a chat that is restored in another process records only what is new."""

    destination: str  # a digest of where the records went
    since: float  # when the conversation was last recorded whole
    step: tuple[str, str]  # the run's id and the step's
    messages: int  # how many that step's conversation has
    digest: str  # of those messages
    tools_step: tuple[str, str] | None = None  # the step that holds the tool definitions
    tools_digest: str = ""
    left_out: tuple[str, ...] = ()  # the results that may hold secrets without their names
