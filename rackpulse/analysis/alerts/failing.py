"""Ranks the nodes by how often they fail."""

from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import BACKFILLED_IDS, BACKFILLED_VIEWS, USERS_MISTAKES
from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES

VIEWS = BACKFILLED_VIEWS
ONE_INCIDENT_MIN = 5
"""Alerts this close together count as one incident, because one fault often sets off several rules."""
# A hang does not count against a node, because the program is as often the cause as the node is.
_FAULTS = tuple(name for name in RULES if name not in (*USERS_MISTAKES, "pipeline_outage", "job_hang"))
_RANKING = f"""
    WITH faults AS (
        SELECT *, started_at - lag(started_at) OVER (PARTITION BY node ORDER BY started_at) AS gap
        FROM alerts
        WHERE rule IN {_FAULTS} AND severity != 'info' AND NOT silenced AND node NOTNULL
            AND coalesce(resolved_at >= $since, true) AND id NOT IN {BACKFILLED_IDS}
    )
    SELECT node, count(*) FILTER (gap ISNULL OR gap > $together) AS incidents,
        histogram(rule) AS by_rule, max(started_at) AS last_at
    FROM faults GROUP BY node ORDER BY incidents DESC, last_at DESC, node LIMIT $most"""


def failing_nodes(connection: DuckDBPyConnection, since: datetime, most: int) -> list[Row]:
    """Return rows of `node`, `incidents`, `last_at` and `by_rule`, the number of alerts of each rule."""
    return select(connection, _RANKING, since=since, together=timedelta(minutes=ONE_INCIDENT_MIN), most=most)
