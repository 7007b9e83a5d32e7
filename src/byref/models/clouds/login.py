"""Keeps a cloud's credentials fresh. Finding and renewing them blocks, so that has a thread of its own."""

import asyncio
import copy
import os
import re
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import ClassVar, NamedTuple, Protocol

from yarl import URL

from byref.errors import ByrefError, ProviderError, UsageError

_HOST_LABEL = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")


class Authorization(NamedTuple):
    """What proves who sends a request."""

    headers: Mapping[str, str]
    secrets: list[str]  # to mask in whatever the server echoes


class CloudCredentials(Protocol):
    """Credentials as they were at one moment. Nothing here does I/O."""

    project: str | None

    def is_fresh(self) -> bool: ...

    def authorize(self, url: URL, body: bytes) -> Authorization: ...


class Login:
    """One identity in a cloud. All models and event loops that use it share each renewal."""

    advice: ClassVar[str]  # what to do about credentials that are missing or refused

    def __init__(self) -> None:
        self._credentials: CloudCredentials | None = None
        self._renewal: Future[CloudCredentials] | None = None
        self._renewing_process = 0  # a forked child has no thread that would end its parent's renewal

    def renew(self, old: CloudCredentials | None) -> CloudCredentials:
        """Renew these credentials, or else look for some. This may block."""
        raise NotImplementedError

    def at_hand(self) -> CloudCredentials | None:
        """The credentials, if they can be used as they are."""
        credentials = self._credentials
        return credentials if credentials and credentials.is_fresh() else None

    async def credentials(self, timeout: float) -> CloudCredentials:
        """Fresh credentials. Raises `AuthError` if there are none, or `ProviderError` if a retry may help."""
        if credentials := self.at_hand():
            return credentials
        renewal = self._renewal
        if renewal is None or renewal.done() or self._renewing_process != os.getpid():
            renewal = self._start_renewal()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(renewal), timeout)
        except TimeoutError:
            self._renewal = self._credentials = None  # the next attempt begins anew
            raise ProviderError(f"timed out: no credentials came for {timeout:g} s", code="timeout") from None
        except ByrefError as error:
            raise copy.copy(error) from None  # each of those who waited adds its own words

    def forget(self) -> None:
        """Look for credentials anew next time, since the user may log in again meanwhile."""
        self._credentials = None

    def _start_renewal(self) -> Future[CloudCredentials]:
        renewal: Future[CloudCredentials] = Future()
        renewal.set_running_or_notify_cancel()  # so that one who stops waiting cannot cancel it for all
        self._renewal, self._renewing_process = renewal, os.getpid()
        threading.Thread(target=self._run, args=(renewal,), name="byref-login", daemon=True).start()
        return renewal

    def _run(self, renewal: Future[CloudCredentials]) -> None:
        try:
            self._credentials = credentials = self.renew(self._credentials)
        except BaseException as error:
            self.forget()
            renewal.set_exception(error)
        else:
            renewal.set_result(credentials)


_logins: dict[object, Login] = {}


def shared_login(make: Callable[..., Login], *arguments: object, variables: tuple[str, ...]) -> Login:
    """The login for these arguments and for the present values of all variables with these prefixes.

    A service may make a model for each request, and must not assume a role or fetch a token each time.
    """
    environment = sorted(pair for pair in os.environ.items() if pair[0].startswith(variables))
    key = (make, arguments, *environment)
    return _logins.get(key) or _logins.setdefault(key, make(*arguments))


def checked_region(region: str, example: str) -> str:
    """A region becomes a part of the host's name, and so decides who is sent the credentials."""
    if not _HOST_LABEL.fullmatch(label := region.strip().lower()):
        raise UsageError(f"{region!r} is not the name of a region, such as {example}.")
    return label
