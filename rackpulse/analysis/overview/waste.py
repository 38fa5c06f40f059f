"""Who left most unused."""

from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis import efficiency
from rackpulse.analysis.jobs import search
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row

VIEWS = (*efficiency.VIEWS, *search.VIEWS)
_MOST = 5


class Waste(NamedTuple):
    cluster: Row
    users: list[Row]
    jobs: list[search.Job]
    """Those that ran in the period, by what they left unused in their whole run."""


def top_waste(
    connection: DuckDBPyConnection, since: datetime, until: datetime, ranking: str, limits: JobThresholds
) -> Waste:
    column = efficiency.RANKINGS[ranking][0]
    period = efficiency.choose_period(connection, since, until, until)
    report = efficiency.report(connection, period, "user", ranking)
    jobs = search.find_jobs(connection, search.Filter(since=since, until=until), limits, ranking, _MOST)
    return Waste(
        report.cluster,
        [row for row in report.rows[:_MOST] if row[column]],
        [job for job in jobs if job.row[column]],
    )
