"""Tells which of a node's samples the store lacks, and where its jobs were left off."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

import duckdb

from rackpulse.importers.overlap import expired_hours_sql
from rackpulse.importers.tacc.node_samples import Stay, Stretch
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model.readings import MICRO

_DAY_US = 86_400 * MICRO
_LONGEST_JOB_US = 31 * _DAY_US
_BETWEEN = "node = $node AND ts BETWEEN make_timestamptz($first_us) AND make_timestamptz($last_us)"

# A row accounts for the interval before it, and a period lasts while each row has one.
_PERIODS = f"""
    SELECT min(epoch_us(ts) - coalesce(interval_s * 1e6, 0)::BIGINT) AS start_us, max(epoch_us(ts)) FROM (
        SELECT ts, interval_s, count(*) FILTER (interval_s IS NULL) OVER (ORDER BY ts) AS period
        FROM cpu WHERE {_BETWEEN}
    ) GROUP BY period
    UNION ALL SELECT first_us, last_us FROM {expired_hours_sql("cpu")} ORDER BY start_us"""
_LAST_STAYS = f"""
    SELECT job_id, arg_max(cgroup_id, ts), arg_max(epoch_us(ts) - (age_s * 1e6)::BIGINT, ts),
        max(ts) = (SELECT max(ts) FROM cpu WHERE {_BETWEEN})
    FROM job_usage WHERE {_BETWEEN} AND origin = 'imported' AND job_id IN $jobs GROUP BY job_id"""


def new_stretches(
    views: duckdb.DuckDBPyConnection, node: str, snapshots: Sequence[Snapshot]
) -> list[Stretch]:
    """The first sample of each moment that lies outside all stored periods, in order of time."""
    by_time = {snapshot.ts_us: snapshot for snapshot in reversed(snapshots)}
    window = {"node": node, "first_us": min(by_time) - _DAY_US, "last_us": max(by_time) + _DAY_US}
    periods_us = views.execute(_PERIODS, window).fetchall()
    starts_us, ends_us = [start for start, _ in periods_us], sorted(end for _, end in periods_us)
    after_period = defaultdict(list)
    for ts_us in sorted(by_time):
        if (started := bisect_right(starts_us, ts_us)) == bisect_left(ends_us, ts_us):
            after_period[started].append(by_time[ts_us])
    return [Stretch(some, _last_stays(views, node, some)) for some in after_period.values()]


def _last_stays(views: duckdb.DuckDBPyConnection, node: str, snapshots: list[Snapshot]) -> dict[str, Stay]:
    if not (jobs := sorted({job_id for snapshot in snapshots for job_id in snapshot.jobs})):
        return {}
    first_us = snapshots[0].ts_us
    parameters = {"node": node, "first_us": first_us - _LONGEST_JOB_US, "last_us": first_us, "jobs": jobs}
    return {job_id: Stay(*stay) for job_id, *stay in views.execute(_LAST_STAYS, parameters).fetchall()}
