"""Finds the HPCPerfStats samples that the store lacks, and the stored jobs that they continue."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

import duckdb

from rackpulse.importers.deduplication import IN_WINDOW, expired_hours_sql
from rackpulse.importers.tacc.node_samples import LoggedAllocation, NewSegment
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.importers.times import DAY_US

_LONGEST_JOB_US = 31 * DAY_US

# The periods that the store covers. A row covers the interval before it, and a row without an interval starts
# a new period.
_PERIODS = f"""
    SELECT min(epoch_us(ts) - coalesce(interval_s * 1e6, 0)::BIGINT) AS start_us, max(epoch_us(ts)) FROM (
        SELECT ts, interval_s, count(*) FILTER (interval_s IS NULL) OVER (ORDER BY ts) AS period
        FROM cpu WHERE {IN_WINDOW}
    ) GROUP BY period
    UNION ALL SELECT first_us, last_us FROM {expired_hours_sql("cpu")} ORDER BY start_us"""
_LAST_ALLOCATIONS = f"""
    SELECT job_id, arg_max(cgroup_id, ts), arg_max(epoch_us(ts) - (age_s * 1e6)::BIGINT, ts),
        max(ts) = (SELECT max(ts) FROM cpu WHERE {IN_WINDOW})
    FROM job_usage WHERE {IN_WINDOW} AND origin = 'imported' AND job_id IN $jobs GROUP BY job_id"""


def new_segments(
    views: duckdb.DuckDBPyConnection, node: str, snapshots: Sequence[Snapshot]
) -> list[NewSegment]:
    """The samples outside all stored periods, in order of time and with one for each moment."""
    by_time = {snapshot.ts_us: snapshot for snapshot in reversed(snapshots)}
    window = {"node": node, "first_us": min(by_time) - DAY_US, "last_us": max(by_time) + DAY_US}
    periods_us = views.execute(_PERIODS, window).fetchall()
    starts_us, ends_us = [start for start, _ in periods_us], sorted(end for _, end in periods_us)
    after_period = defaultdict(list)
    for ts_us in sorted(by_time):
        if (started := bisect_right(starts_us, ts_us)) == bisect_left(ends_us, ts_us):
            after_period[started].append(by_time[ts_us])
    return [NewSegment(some, _last_allocations(views, node, some)) for some in after_period.values()]


def _last_allocations(
    views: duckdb.DuckDBPyConnection, node: str, snapshots: list[Snapshot]
) -> dict[str, LoggedAllocation]:
    if not (jobs := sorted({job_id for snapshot in snapshots for job_id in snapshot.jobs})):
        return {}
    first_us = snapshots[0].ts_us
    parameters = {"node": node, "first_us": first_us - _LONGEST_JOB_US, "last_us": first_us, "jobs": jobs}
    rows = views.execute(_LAST_ALLOCATIONS, parameters).fetchall()
    return {job_id: LoggedAllocation(*allocation) for job_id, *allocation in rows}
