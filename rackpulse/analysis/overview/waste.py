"""Finds the users and jobs that left the most unused in a period."""

from datetime import datetime
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis import efficiency
from rackpulse.analysis.jobs import search
from rackpulse.config.jobs import JobThresholds
from rackpulse.model.rows import Row

VIEWS = (*efficiency.VIEWS, *search.VIEWS)
_TOP = 5


class Waste(NamedTuple):
    cluster: Row
    users: list[Row]
    other_users: list[Row]
    """The remaining users who left anything unused."""
    jobs: list[search.Job]
    """The jobs that ran in the period, ranked by what they left unused in their whole run."""


def top_waste(
    connection: DuckDBPyConnection, since: datetime, until: datetime, ranking: str, limits: JobThresholds
) -> Waste:
    column = efficiency.RANKINGS[ranking][0]
    period = efficiency.choose_period(connection, since, until, until)
    report = efficiency.report(connection, period, "user", ranking)
    jobs = search.find_jobs(connection, search.JobFilter(since=since, until=until), limits, ranking, _TOP)
    users = [row for row in report.rows if row[column]]
    return Waste(report.cluster, users[:_TOP], users[_TOP:], [job for job in jobs if job.row[column]])
