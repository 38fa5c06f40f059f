"""How long the runs that started in a period had waited since they were submitted."""

from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row

VIEWS = ("jobs",)
_WAITS = """
    SELECT partition, grouping(partition) = 1 AS is_total, count(*) AS runs, median(wait_s) AS median_wait_s,
        quantile_cont(wait_s, 0.9) AS p90_wait_s, max(wait_s) AS longest_wait_s
    FROM (
        SELECT partition, epoch(started_at) - epoch(submitted_at) AS wait_s FROM jobs
        WHERE started_at >= $since AND started_at < $until AND submitted_at <= started_at
            AND workload ISNULL  -- A queue creates a job's pods only once it has waited.
    )
    GROUP BY ROLLUP (partition) ORDER BY is_total DESC, runs DESC, partition"""


class QueueWaits(NamedTuple):
    total: Row
    partitions: list[Row]


def queue_waits(connection: DuckDBPyConnection, since: datetime, until: datetime) -> QueueWaits:
    total, *partitions = select(connection, _WAITS, since=since, until=until)
    return QueueWaits(total, partitions)
