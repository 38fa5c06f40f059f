"""Times as microseconds since 1970, converted exactly and without floats."""

import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(ts_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ts_us)


def microseconds(ts: datetime) -> int:
    return (ts - _EPOCH) // timedelta(microseconds=1)


def wall_clock_us() -> int:
    """Now, by this machine's clock."""
    return time.time_ns() // 1000
