"""Moments as people type them."""

import re
from datetime import UTC, datetime, timedelta

from rackpulse.system.errors import RackpulseError

_AGO = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(s|m|min|h|d|w)", re.ASCII)
_UNITS_S = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_YEARS = range(1970, 2200)


def parse_moment(text: str, now: datetime) -> datetime:
    """`now`, a span before now such as `24h`, or an ISO date or time, in UTC unless it has an offset."""
    given = text.strip()
    try:
        if match := _AGO.fullmatch(given.lower()):
            moment = now - timedelta(seconds=float(match[1]) * _UNITS_S[match[2]])
        else:
            moment = now if given.lower() == "now" else datetime.fromisoformat(given)
        moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise RackpulseError(
            f"{text!r} is neither a span such as 30m, 24h or 7d, nor a time such as 2026-03-01 or "
            "2026-03-01T14:00+01:00"
        ) from None
    if moment.year not in _YEARS:
        raise RackpulseError(f"{text!r} is not between the years {_YEARS[0]} and {_YEARS[-1]}")
    return moment


def parse_period(
    since: str | None, until: str | None, now: datetime
) -> tuple[datetime | None, datetime | None]:
    start, end = (parse_moment(text, now) if text else None for text in (since, until))
    if start and start >= (end or now):
        raise RackpulseError(
            f"the period is empty: it starts at {shown(start)} and ends at {shown(end or now)}"
        )
    return start, end


def shown(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"
