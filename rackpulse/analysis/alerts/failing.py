"""Ranks the nodes by their number of faults. Unlike incidents, these include warnings."""

from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import BACKFILLED_VIEWS
from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row
from rackpulse.model.rules import NO_FAULTS_OF_NODES, RULES
from rackpulse.sinks.views.incidents import BACKFILLED_IDS, ONE_INCIDENT_MIN

VIEWS = BACKFILLED_VIEWS
_FAULTS = tuple(name for name in RULES if name not in NO_FAULTS_OF_NODES)
_RANKING = f"""
    WITH found AS (
        SELECT *, started_at - lag(started_at) OVER (PARTITION BY node ORDER BY started_at) AS gap
        FROM alerts
        WHERE rule IN {_FAULTS} AND severity != 'info' AND node NOTNULL
            AND coalesce(resolved_at >= $since, true) AND id NOT IN {BACKFILLED_IDS}
    )
    SELECT node, count(*) FILTER (gap ISNULL OR gap > $together) AS faults,
        histogram(rule) AS by_rule, max(started_at) AS last_at
    FROM found GROUP BY node ORDER BY faults DESC, last_at DESC, node LIMIT $most"""


def failing_nodes(connection: DuckDBPyConnection, since: datetime, most: int) -> list[Row]:
    """Return rows of `node`, `faults`, `last_at` and `by_rule`, the number of alerts of each rule."""
    return select(connection, _RANKING, since=since, together=timedelta(minutes=ONE_INCIDENT_MIN), most=most)
