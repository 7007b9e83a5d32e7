"""Notes what a previewed result was, where a chat file or a record may become a test of it."""

from functools import partial

from byref import bridge
from byref.values.digests import digest
from byref.values.sizes import is_large
from byref.workspace.round import Round


async def add_digests(round_: Round) -> None:
    """Give a digest to each call of a finished round whose text is not its exact value."""
    entries = {} if round_.results is None else round_.results.entries
    for call in round_.calls:
        if call.exact is None and call.digest is None and call.ref in entries:
            value = entries[call.ref].value
            call.digest = await bridge.in_worker_if(is_large(value), partial(digest, value))
