"""Turns a column of local times, in any common spelling, into UTC."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from itertools import groupby, pairwise
from math import inf
from statistics import median
from time import tzname
from typing import NamedTuple

from rackpulse.importers.text import BadCellError
from rackpulse.model.units import DAY_US, HOUR_US, MICRO, MILLI, MINUTE_US

_EPOCH = date(1970, 1, 1)
_YEARS = range(1971, 2199)
_SERIAL_OF_EPOCH = 25_569  # A spreadsheet's serial number counts the days since 1899-12-30.
_DATE_AND_TIME = re.compile(
    r"'?(?P<date>.{5,40}?)(?:T|[\s,_]+)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\s*(?P<half>[AP]M)?\s*(?P<zone>Z|UTC|GMT|[+-][01]\d(?::?[0-5]\d)?)?",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(r"[\d:]+:\d\d([.,]\d+)?")
_SERIAL = re.compile(r"[3-7]\d{4}[.,]\d{5,}|[3-7]\d{4}(?P<short>[.,]\d+)?")
_UNIX = re.compile(r"(?P<seconds>[1-4]\d{9})(?:[.,](?P<decimals>\d+)|(?P<thousandths>(?:\d{3}){1,3}))?")
_IN_ANY_ORDER = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%A %B %d %Y")
_BY_ORDER = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
TIME_FORMAT_FIX = (
    "give the column the format yyyy/mm/dd hh:mm:ss.000 in the spreadsheet, or import the original"
)


class _Time(NamedTuple):
    day: str | int
    """The date's text, or days since 1970."""
    into_day_us: int
    offset_us: int | None = None


def looks_like_time(cell: str) -> bool:
    """Whether the cell shows a time of day, even if it has no date and so cannot be imported."""
    return len(cell) < 80 and any(form.fullmatch(cell) for form in (_DATE_AND_TIME, _TIME_OF_DAY))


def is_time(cell: str) -> bool:
    """Whether the cell has the form of a supported time. Its date may still be invalid."""
    return len(cell) < 80 and any(form.fullmatch(cell) for form in (_DATE_AND_TIME, _SERIAL, _UNIX))


def lacks_seconds(cell: str) -> bool:
    return bool((match := _DATE_AND_TIME.fullmatch(cell)) and not match["second"])


def zone_note(zone: tzinfo | None) -> str:
    name = zone or f"this machine's zone, {'/'.join(dict.fromkeys(tzname))} (see --timezone)"
    return f"Times were read in {name}."


def to_utc_us(
    cells: Sequence[str], series: Sequence[Hashable], zone: tzinfo | None, date_order: str | None
) -> tuple[list[int], bool]:
    """The times in UTC, and whether any depends on `zone`.

    `series` names each row's source, such as its GPU. The order of one source's rows resolves the hour that
    daylight saving repeats.
    """
    early_us, late_us, is_local = possible_times_us(cells, zone, date_order)
    if early_us != late_us:
        by_source = sorted(range(len(cells)), key=lambda row: str(series[row]))
        for _, rows in groupby(by_source, series.__getitem__):
            _settle_repeated_hours(oldest_first(list(rows), early_us), early_us, late_us)
    return early_us, is_local


def possible_times_us(
    cells: Sequence[str], zone: tzinfo | None, date_order: str | None
) -> tuple[list[int], list[int], bool]:
    """Each cell's earlier and later time in UTC, and whether any depends on `zone`.

    The two differ only in the hour that daylight saving repeats.
    """
    times = [_parse_time(row, cell) for row, cell in enumerate(cells)]
    days = _days([time.day for time in times], date_order)

    @cache
    def offsets_us(minute: int) -> list[int]:
        local = datetime.fromtimestamp(minute * 60, UTC).replace(tzinfo=zone)
        return [(minute * 60 - round(local.replace(fold=fold).timestamp())) * MICRO for fold in (0, 1)]

    early_us, late_us = [], []
    for row, (day, into_day_us, offset_us) in enumerate(times):
        local_us = days[day] * DAY_US + into_day_us
        before_us, after_us = offsets_us(local_us // MINUTE_US) if offset_us is None else [offset_us] * 2
        if before_us < after_us:
            raise BadCellError(row, "is in the hour that daylight saving skips; name the log's --timezone")
        early_us.append(local_us - before_us)
        late_us.append(local_us - after_us)
    return early_us, late_us, any(time.offset_us is None for time in times)


def median_tick_ms(*series_us: Sequence[int]) -> int:
    """A log's sampling interval, from the ordered times of each source. A single sample counts as 1 s."""
    steps_us = [after - before for times_us in series_us for before, after in pairwise(times_us)]
    return min(max(round(median(steps_us) / MILLI), 1), DAY_US // MILLI) if steps_us else 1000


def oldest_first(rows: list[int], times_us: Sequence[int]) -> list[int]:
    """The rows, reversed if most of them are listed newest first."""
    steps_us = [times_us[after] - times_us[before] for before, after in pairwise(rows)]
    return rows[::-1] if sum((step > 0) - (step < 0) for step in steps_us) < 0 else rows


def _parse_time(row: int, cell: str) -> _Time:
    if match := _DATE_AND_TIME.fullmatch(cell):
        day, hour, minute, second, half, zone = match.groups("")
        hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
        if hours < 24:
            seconds = (hours * 60 + int(minute)) * 60 + float(second.replace(",", ".") or 0)
            return _Time(day, round(seconds * MICRO), _offset_us(zone) if zone else None)
    elif (match := _SERIAL.fullmatch(cell)) and not match["short"]:
        since_epoch_ms = round((float(cell.replace(",", ".")) - _SERIAL_OF_EPOCH) * DAY_US / 1000)
        return _Time(*divmod(since_epoch_ms * 1000, DAY_US))
    elif match := _UNIX.fullmatch(cell):
        fraction = match["decimals"] or match["thousandths"] or ""
        return _Time(*divmod(int(match["seconds"] + fraction[:6].ljust(6, "0")), DAY_US), 0)
    raise BadCellError(row, f"is not a date with a time of day; {TIME_FORMAT_FIX}")


def _offset_us(zone: str) -> int:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (int(digits[:2]) * HOUR_US + int(digits[2:]) * MINUTE_US) * (-1 if zone[0] == "-" else 1)


def _days(spellings: list[str | int], date_order: str | None) -> dict[str | int, int]:
    """Each date as days since 1970, using the one order of day, month and year that fits them all."""
    distinct = dict.fromkeys(spellings)
    orders = [date_order] if date_order else list(_BY_ORDER)
    for day in distinct:
        orders = [order for order in orders if _day(day, order) is not None]
        if not orders:
            fix = f"does not fit --date-order {date_order}" if date_order else "fits no order of the others"
            is_date = any(_day(day, order) is not None for order in _BY_ORDER)
            reason = f"has a date that {fix}" if is_date else f"has no valid date; {TIME_FORMAT_FIX}"
            raise BadCellError(spellings.index(day), reason)
    for day in distinct:
        if len({_day(day, order) for order in orders}) > 1:
            reason = f"has an ambiguous date; give --date-order {' or '.join(orders)}"
            raise BadCellError(spellings.index(day), reason)
    return {day: _day(day, orders[0]) or 0 for day in distinct}


@lru_cache(4096)
def _day(spelling: str | int, order: str) -> int | None:
    if isinstance(spelling, int):
        return spelling
    words = " ".join(re.findall(r"[^\W_]+", spelling))
    for layout in _IN_ANY_ORDER + _BY_ORDER[order]:
        with suppress(ValueError):
            day = datetime.strptime(words, layout).replace(tzinfo=UTC).date()
            return (day - _EPOCH) // timedelta(days=1) if day.year in _YEARS else None
    return None


def _settle_repeated_hours(rows: list[int], times_us: list[int], late_us: Sequence[int]) -> None:
    """In an hour that daylight saving repeats, give the rows of the second pass their later time."""
    runs = [list(run) for _, run in groupby(rows, lambda row: times_us[row] != late_us[row])]
    for number, run in enumerate(runs):
        if times_us[run[0]] != late_us[run[0]]:
            before_us = times_us[runs[number - 1][-1]] if number else None
            after_us = times_us[runs[number + 1][0]] if number + 1 < len(runs) else None
            earlier_us, later_us = [times_us[row] for row in run], [late_us[row] for row in run]
            if (split := _clock_change(earlier_us, later_us, before_us, after_us)) is None:
                reason = (
                    "is in the hour that daylight saving repeats, and the order of the rows does not tell "
                    "which one; give the offset, as in --timezone +02:00"
                )
                raise BadCellError(run[0], reason)
            for row in run[split:]:
                times_us[row] = late_us[row]


def _clock_change(
    early_us: list[int], late_us: list[int], before_us: int | None, after_us: int | None
) -> int | None:
    """How many rows came before the clocks went back, judged by the smallest gap. None if unclear."""

    def longest_gap_us(split: int) -> float:
        first_us = early_us[0] if split else late_us[0]
        last_us = late_us[-1] if split < len(late_us) else early_us[-1]
        gaps_us = [first_us - (before_us or first_us), (after_us or last_us) - last_us]
        if 0 < split < len(late_us):
            gaps_us.append(late_us[split] - early_us[split - 1])
        return max(gaps_us) if min(gaps_us) >= 0 else inf

    steps_back = [row for row in range(1, len(early_us)) if early_us[row] < early_us[row - 1]]
    if len(steps_back) > 1:
        return None
    choices = sorted((longest_gap_us(split), split) for split in steps_back or range(len(early_us) + 1))
    (least_us, split), (next_us, _) = [*choices, (inf, 0)][:2]
    return split if least_us + HOUR_US / 4 < next_us else None
