"""Where finer rows have expired. The hours are kept, and count the samples that there were.

Late and imported rows outlive the others of their time, so some rows may be left where not all are.
"""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.history import HOURS, RAW, RESOLUTIONS, Resolution
from rackpulse.model.catalogue import Family
from rackpulse.sinks.views.pruning import pruning_files

SHORTEST_KEPT = timedelta(days=1)
"""Newer hours have all their rows, but their tables may be a flush apart."""
EXPIRED = "Finer rows of this time have expired."


class Span(NamedTuple):
    since: datetime
    until: datetime
    now: datetime

    def tiers(self, wanted: Resolution) -> Sequence[Resolution]:
        """Those whose views `finest_kept` may need."""
        is_old = self.now - self.since > SHORTEST_KEPT
        return RESOLUTIONS[RESOLUTIONS.index(wanted) :] if is_old else [wanted]


def finest_kept(
    connection: DuckDBPyConnection,
    families: Collection[Family],
    wanted: Resolution,
    span: Span,
    condition: str = "true",
) -> Resolution:
    return next(
        tier
        for tier in span.tiers(wanted)
        if not any(last_expired_hour(connection, family, tier, span, condition) for family in families)
    )


def last_expired_hour(
    connection: DuckDBPyConnection, family: Family, tier: Resolution, span: Span, condition: str = "true"
) -> datetime | None:
    if tier == HOURS or span.now - span.since <= SHORTEST_KEPT:
        return None
    until = min(span.until, span.now - SHORTEST_KEPT) - timedelta(microseconds=1)
    bounds = {
        "first": window_start(span.since, HOURS),
        "end": window_start(until, HOURS) + timedelta(hours=1),
    }

    def counts(resolution: Resolution) -> str:
        samples = "count(*)" if resolution == RAW else "sum(samples)"
        return f"""SELECT epoch_us(ts) // 3_600_000_000 AS hour, {samples} AS n
            FROM {family.name}{resolution.view_suffix} WHERE ts >= $first AND ts < $end AND {condition}
            GROUP BY ALL"""

    query = f"""SELECT max(hour) FROM ({counts(HOURS)}) AS once LEFT JOIN ({counts(tier)}) AS kept
        USING (hour) WHERE once.n > coalesce(kept.n, 0)"""
    with pruning_files(connection, bounds["first"], bounds["end"]):
        [(hour,)] = connection.execute(query, bounds).fetchall()
    return None if hour is None else datetime.fromtimestamp(hour * 3600, UTC)


def window_start(ts: datetime, resolution: Resolution) -> datetime:
    window_s = resolution.window_s
    return datetime.fromtimestamp(ts.timestamp() // window_s * window_s, UTC) if window_s else ts
