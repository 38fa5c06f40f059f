"""Times as the wire has them, in microseconds since 1970, and back. No float rounds them."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(ts_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ts_us)


def microseconds(ts: datetime) -> int:
    return (ts - _EPOCH) // timedelta(microseconds=1)
