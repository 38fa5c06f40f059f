"""The efficiency report for a reader who may see only some jobs."""

from duckdb import DuckDBPyConnection

from rackpulse.analysis.efficiency import GROUPINGS, Grouping, Period, Report, report
from rackpulse.sinks.views.scope import ForbiddenError, Scope


def groupings_for(scope: Scope | None) -> tuple[Grouping, ...]:
    """Return the allowed groupings, the default first. A row for each node would reveal other users' jobs."""
    return ("user", "account", "partition", "cluster") if scope else GROUPINGS


def report_for(
    connection: DuckDBPyConnection, scope: Scope | None, period: Period, by: Grouping, ranking: str
) -> Report:
    """Under a scope, the rows sum the reader's jobs, and the totals are still those of all nodes."""
    if by not in groupings_for(scope):
        raise ForbiddenError(f"see efficiency by {by}")
    found = report(connection, period, by, ranking)
    if scope and by != "cluster":
        return found._replace(cluster=report(connection, period, "cluster").cluster)
    return found
