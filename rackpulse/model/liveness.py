"""When a node counts as silent, and a reading as stale. Pages, commands and alert rules all use this."""

from datetime import datetime, timedelta

STALE_AFTER = timedelta(seconds=30)
"""Well beyond the time that a sample takes to reach the store."""
_MISSED_TICKS = 2


def silent_after_s(tick_s: float) -> float:
    """How long a node that samples every `tick_s` may go without a sample before it is silent."""
    return STALE_AFTER.total_seconds() + _MISSED_TICKS * tick_s


def is_stale(ts: datetime, tick_s: float, now: datetime) -> bool:
    """Whether a reading is too far from `now`, in either direction, to show the present."""
    return abs((now - ts).total_seconds()) > silent_after_s(tick_s)


SILENT_AFTER_S_SQL = f"({STALE_AFTER.total_seconds()} + {_MISSED_TICKS} * tick_s)"
"""`silent_after_s` for a row of a view."""
