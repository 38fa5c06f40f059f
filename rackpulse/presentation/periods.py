"""Parses and formats times and periods, in the reader's time zone."""

import re
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from rackpulse.system.errors import RackpulseError

_AGO = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d|w)", re.ASCII)
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_YEARS = range(1970, 2200)
_ZONE: ContextVar[ZoneInfo] = ContextVar("zone")


def reader_zone() -> ZoneInfo:
    """The time zone that the current dashboard visitor has chosen, or else UTC."""
    return _ZONE.get(None) or ZoneInfo("UTC")


def set_reader_zone(zone: ZoneInfo) -> None:
    _ZONE.set(zone)


def zone_name() -> str:
    """The zone's city alone, which is short enough for a table's heading."""
    return reader_zone().key.rpartition("/")[2].replace("_", " ")


def is_span(text: str) -> bool:
    return bool(_AGO.fullmatch(text.strip().lower()))


def parse_span(text: str) -> timedelta:
    if not (match := _AGO.fullmatch(text.strip().lower())):
        raise RackpulseError(f"{text!r} is not a span such as 30m, 8h or 3d")
    return timedelta(seconds=float(match[1]) * _UNITS_S[match[2]])


def parse_time(text: str, now: datetime) -> datetime:
    """Parse `now`, a span before now such as `24h`, or an ISO date or time.

    A time without an offset is in the reader's zone.
    """
    given = text.strip()
    try:
        if is_span(given):
            when = now - parse_span(given)
        else:
            when = now if given.lower() == "now" else datetime.fromisoformat(given)
        when = when.replace(tzinfo=when.tzinfo or reader_zone()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise RackpulseError(
            f"{text!r} is neither a span such as 30m, 24h or 7d, nor a time such as 2026-03-01 or "
            "2026-03-01T14:00+01:00"
        ) from None
    if when.year not in _YEARS:
        raise RackpulseError(f"{text!r} is not between the years {_YEARS[0]} and {_YEARS[-1]}")
    return when


def parse_period(
    since: str | None, until: str | None, now: datetime
) -> tuple[datetime | None, datetime | None]:
    start, end = (parse_time(text, now) if text else None for text in (since, until))
    if start and start >= (end or now):
        raise RackpulseError(
            f"the period is empty: it starts at {format_time(start)} and ends at {format_time(end or now)}"
        )
    return start, end


def format_time(when: datetime) -> str:
    return f"{when.astimezone(reader_zone()):%Y-%m-%d %H:%M:%S %Z}"


def to_second(when: datetime) -> str:
    return f"{when.astimezone(reader_zone()):%Y-%m-%d %H:%M:%S}"


def to_minute(when: datetime) -> str:
    return to_second(when)[:-3]


def format_period(since: datetime | None, until: datetime | None) -> str:
    start, end = (to_minute(when) if when else "" for when in (since, until))
    if not start:
        return f"Up to {end or 'now'}"
    return f"{start} to {end.removeprefix(start[:11]) or 'now'}"


def format_iso_time(when: datetime) -> str:
    """The time with its offset, so that `parse_time` reads it back the same in any zone."""
    return when.astimezone(reader_zone()).isoformat(timespec="seconds").replace("+00:00", "Z")
