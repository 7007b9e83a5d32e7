"""Which run is open here, and whether spans are made. A chat asks on every turn, so this imports little."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from byref.record.api import RecordedRun
    from byref.record.otel import OtelExport

active_run: ContextVar[RecordedRun | None] = ContextVar("active_run", default=None)
otel_export: OtelExport | None = None
