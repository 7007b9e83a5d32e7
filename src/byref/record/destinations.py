"""Which outbox the settings name, and what becomes of all outboxes at a flush, an exit or a fork."""

import atexit
import hashlib
import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from byref.errors import UsageError
from byref.record.outbox import Outbox, warn_once
from byref.record.store.spool import INBOX, home

EXIT_WAIT = 2.0

_outboxes: dict[Path, Outbox] = {}
_by_settings: dict[tuple[str | None, ...], Outbox] = {}


def outbox_for(tcc_url: str | None = None, api_key: str | None = None, feedback: bool = False) -> Outbox:
    """The outbox that these arguments and the environment name."""
    setting = os.environ.get
    url = tcc_url or (feedback and setting("TCC_FEEDBACK_URL")) or setting("TCC_URL")
    if not url and (base := setting("TCC_BASE_URL")):
        url = base.strip().rstrip("/") + "/v1/custom"
    if url and feedback and url.endswith("/v1/custom"):
        url = url.removesuffix("custom") + "feedback"
    settings = (setting("BYREF_HOME"), url, (api_key or setting("TCC_API_KEY")) if url else None)
    if (outbox := _by_settings.get(settings)) is None:
        outbox = _by_settings[settings] = _open((url or "").strip(), (settings[2] or "").strip())
    return outbox


def _open(url: str, api_key: str) -> Outbox:
    if url and (problem := _problem_with(url, api_key)):
        warn_once(problem, "%s. Records go to the local store instead.", problem)
        url = ""
    if not url:
        path = _folder() / INBOX
        return _outboxes.setdefault(path, Outbox(path, _flush_when_a_worker_process_ends))
    from byref.record.shipping import Endpoint

    # The key is part of the name, since at another server than ours it may choose the account.
    path = _folder() / f"outbox-{_digest(url)}-{_digest(f'{url} {api_key}')}.db"
    outbox = Outbox(path, _flush_when_a_worker_process_ends, Endpoint(url, api_key))
    return _outboxes.setdefault(path, outbox)


def _folder() -> Path:
    try:
        return home()
    except UsageError as error:
        nowhere = Path(os.devnull, "byref")  # cannot be written, so the outbox works from memory
        warn_once(str(nowhere), "records wait in memory. %s", error)
        return nowhere


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _problem_with(url: str, api_key: str) -> str | None:
    if not (api_key.isascii() and api_key.isprintable()):
        return "the API key for recording has characters that no header can hold"
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or parts.username or not (url.isascii() and url.isprintable()) or " " in url:
        return "the URL for recording has to look like http://HOST:PORT/PATH, with no user or password"
    return None


def flush(timeout: float = 10.0) -> bool:
    """Wait until all records so far are stored or shipped. False if some are still waiting.

    Call it before a serverless function returns. It also ships what earlier processes left for the same URL.
    It blocks, so in async code use `await asyncio.to_thread(flush)`.

    Args:
        timeout: The longest wait, in seconds. Records that still wait after it are kept, and sent later.
    """
    outbox_for()
    outbox_for(feedback=True)
    return _flush_all(timeout, retry=True)


def _flush_all(timeout: float, retry: bool) -> bool:
    deadline = time.monotonic() + timeout
    outboxes = list(_outboxes.values())
    for outbox in outboxes[1:]:
        outbox.flush(0, retry)  # starts its thread, so that it need not wait behind a dead endpoint
    results = [outbox.flush(deadline, retry) for outbox in outboxes]
    return all(results)


@atexit.register
def _flush_at_exit() -> None:
    _flush_all(EXIT_WAIT, retry=False)
    for outbox in list(_outboxes.values()):
        outbox.report_losses()


def _flush_when_a_worker_process_ends() -> None:
    """`multiprocessing` ends its forked workers without running `atexit`."""
    global _worker_pid
    util = sys.modules.get("multiprocessing.util")
    if util and _worker_pid != os.getpid() and sys.modules["multiprocessing"].parent_process():
        _worker_pid = os.getpid()
        atexit.unregister(_flush_at_exit)
        util.Finalize(None, _flush_at_exit, exitpriority=0)


_worker_pid = 0


def _reset_in_child() -> None:
    for outbox in _outboxes.values():
        outbox.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_in_child)
