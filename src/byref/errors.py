"""Every exception that byref raises, sorted by who has to act.

ByrefError
    UsageError                    you: a bad definition, setting, file or state
    CallError                     the model: a call that cannot run; a `Chat` tells the model instead
    ModelError                    a request that brought no usable reply
        RequestError              you: the provider refused it, and would again
            AuthError
            ContextOverflowError
        ProviderError             the provider or the network; a retry can help
            RateLimitError
        ReplyError                the model: the reply cannot be used
    Abort                         raised by your tool or hook, to reach the caller
    OutcomeUnknown                whoever can check: a call has failed, and may have had its effect
"""

from collections.abc import Iterable


class ByrefError(Exception):
    """The base of all of byref's errors."""


class UsageError(ByrefError, ValueError):
    """A definition, setting, file or state that byref cannot work with."""


class CallError(ByrefError, ValueError):
    """A call that cannot run as it was written. The message is meant for the model."""


class ModelError(ByrefError):
    """A request that brought no usable reply. It has `status`, `code`, `retry_after` and `retryable`."""

    retryable = False

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        retry_after: float | None = None,
        retryable: bool | None = None,
    ) -> None:
        """Make the error, as a back end of your own or a test's script does.

        Args:
            message: What went wrong.
            status: The HTTP status, if there was one.
            code: The provider's own name for the error, if it gave one.
            retry_after: The seconds that the provider asked us to wait, if it did.
            retryable: Whether the same request may succeed later. By default, only for a `ProviderError`.
        """
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after
        if retryable is not None:
            self.retryable = retryable


class RequestError(ModelError):
    """The provider refused the request as it stands."""


class AuthError(RequestError):
    """The key is missing, wrong, or not allowed to do this."""


class ContextOverflowError(RequestError):
    """The request does not fit into the model's context."""


class ProviderError(ModelError):
    """The provider or the network failed."""

    retryable = True


class RateLimitError(ProviderError):
    """The provider wants fewer requests."""


class ReplyError(ModelError):
    """The model replied, but with nothing that can be used."""


class Abort(ByrefError):
    """Raise this in a tool or a hook to end the turn with an exception, not with an error result."""


class OutcomeUnknown(ByrefError):
    """A call failed at a point where it may have had its effect, so it is not safe to make it again."""


def missing_extra(extra: str, purpose: str) -> UsageError:
    """The error for a feature whose optional packages are not installed."""
    return UsageError(
        f'{purpose} needs the extra byref[{extra}]. In a clone of byref, run: pip install ".[{extra}]"'
    )


def suggestion(name: str, known: Iterable[str], prefix: str = "") -> str:
    """A sentence, with a space in front, that offers the nearest name. Empty if none is near."""
    from difflib import get_close_matches

    by_folded = {each.casefold(): each for each in known}
    nearest = get_close_matches(name[:200].casefold(), by_folded, 1)
    return f" Did you mean {prefix}{by_folded[nearest[0]]}?" if nearest else ""
