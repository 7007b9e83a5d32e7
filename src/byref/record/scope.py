"""Which run is open here. A chat asks on every turn, so this module imports almost nothing."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from byref.record.api import RecordedRun

active_run: ContextVar[RecordedRun | None] = ContextVar("active_run", default=None)
