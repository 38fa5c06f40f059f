"""Converts between datetimes and microseconds since 1970, exactly and without floats."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(ts_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ts_us)


def microseconds(ts: datetime) -> int:
    return (ts - _EPOCH) // timedelta(microseconds=1)
