"""Finds where raw rows or minutes have expired, by comparing them with the hourly counts of samples.

Late and imported rows expire later than others of the same time, so a period may be partly expired.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.history import HOURS, RESOLUTIONS, Resolution
from rackpulse.analysis.intervals import floor_time
from rackpulse.analysis.queries import select_between
from rackpulse.model.catalogue import Family

SHORTEST_KEPT = timedelta(days=1)
"""No row expires sooner. Newer rows are not counted, since one table may be a flush ahead of another."""
EXPIRED = "Finer rows of this time have expired."


class ReadPeriod(NamedTuple):
    since: datetime
    until: datetime
    now: datetime

    def tiers(self, wanted: Resolution) -> Sequence[Resolution]:
        """Return the resolutions whose views `finest_kept` may read."""
        is_old = self.now - self.since > SHORTEST_KEPT
        return RESOLUTIONS[RESOLUTIONS.index(wanted) :] if is_old else [wanted]


def finest_kept(
    connection: DuckDBPyConnection,
    families: Collection[Family],
    wanted: Resolution,
    span: ReadPeriod,
    condition: str = "true",
) -> Resolution:
    """Return the finest resolution, no finer than `wanted`, that has all the families' rows of the period."""
    return next(
        tier
        for tier in span.tiers(wanted)
        if not any(last_expired_hour(connection, family, tier, span, condition) for family in families)
    )


def last_expired_hour(
    connection: DuckDBPyConnection,
    family: Family,
    tier: Resolution,
    span: ReadPeriod,
    condition: str = "true",
) -> datetime | None:
    """Return the start of the period's last hour that has more samples than the tier still holds."""
    if tier == HOURS or span.now - span.since <= SHORTEST_KEPT:
        return None
    until = min(span.until, span.now - SHORTEST_KEPT) - timedelta(microseconds=1)
    first, end = window_start(span.since, HOURS), window_start(until, HOURS) + timedelta(hours=1)

    def counts(resolution: Resolution) -> str:
        return f"""SELECT epoch_us(ts) // 3_600_000_000 AS hour, {resolution.samples_sql} AS n
            FROM {resolution.view(family)} WHERE ts >= $since AND ts < $until AND {condition} GROUP BY ALL"""

    query = f"""SELECT max(hour) AS last FROM ({counts(HOURS)}) AS hourly LEFT JOIN ({counts(tier)}) AS kept
        USING (hour) WHERE hourly.n > coalesce(kept.n, 0)"""
    hour = select_between(connection, query, first, end)[0]["last"]
    return None if hour is None else datetime.fromtimestamp(hour * 3600, UTC)


def window_start(ts: datetime, resolution: Resolution) -> datetime:
    return floor_time(ts, resolution.window_s) if resolution.window_s else ts
