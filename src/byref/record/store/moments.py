"""Times as people give them to the command line and the API."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, tzinfo
from typing import overload
from zoneinfo import ZoneInfo

from byref.errors import UsageError

_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@overload
def parse_moment(text: str, name: str) -> datetime: ...
@overload
def parse_moment(text: None, name: str) -> None: ...
def parse_moment(text: str | None, name: str) -> datetime | None:
    """An age such as `24h`, counted back from now, or an ISO 8601 time, in UTC unless it names a zone."""
    if text is None:
        return None
    try:
        # Letter case matters: whoever writes 6M means months, and must not prune all but six minutes.
        if age := _AGE.fullmatch(text.strip()):
            return datetime.now(UTC) - timedelta(seconds=float(age[1]) * _SECONDS[age[2]])
        moment = datetime.fromisoformat(text.strip())
    except (ValueError, OverflowError):
        raise UsageError(
            f"{name} must be an age such as 90m, 24h, 7d or 4w, or a time such as 2026-03-04 or "
            f"2026-03-04T05:06:07Z, not {text[:50]!r}."
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def parse_span(parameters: Mapping[str, str]) -> tuple[datetime | None, datetime | None]:
    """The parameters `since` and `until`."""
    return parse_moment(parameters.get("since"), "`since`"), parse_moment(parameters.get("until"), "`until`")


def parse_zone(name: str | None) -> tzinfo:
    """A time zone by its IANA name, or UTC."""
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, ValueError, OSError):
        raise UsageError("`zone` must be the name of a time zone, such as Europe/Berlin.") from None
