"""Finds alerts, and puts the most urgent first."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.queries import select
from rackpulse.model import Alert
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import RULES, SEVERITIES
from rackpulse.model.selections import read_selection
from rackpulse.sinks.tables.schemas.alerts import from_row
from rackpulse.system.errors import RackpulseError

VIEWS = ("alerts",)
BACKFILLED_VIEWS = ("alerts", "_coverage")
"""The views that a query with `BACKFILLED_IDS` needs."""
RECENT = timedelta(hours=24)
_NAMED_IDS = 3
_RELATED_WITHIN = timedelta(minutes=5)


class AlertFilter(NamedTuple):
    node: str | None = None
    """A hostlist or pattern, as `read_selection` takes it."""
    job: str | None = None
    rule: str | None = None
    """A name or a shell pattern."""
    severity: Severity | None = None
    """The lowest severity that matches."""
    state: str | None = None

    def matches(self, alert: Alert) -> bool:
        return (
            (not self.state or alert.state == self.state)
            and SEVERITIES.index(alert.severity) >= SEVERITIES.index(self.severity or SEVERITIES[0])
            and (not self.rule or fnmatchcase(alert.rule, self.rule))
            and (not self.job or self.job in jobs_of(alert))
            and (not self.node or any(map(read_selection(self.node).has, alert.nodes)))
        )


class AlertListing(NamedTuple):
    alerts: list[Alert]
    hidden: int
    """How many more match, but are silenced."""


def jobs_of(alert: Alert) -> list[str]:
    return list(dict.fromkeys(filter(None, [alert.job_id, *alert.jobs])))


def is_job_rule(rule: str) -> bool:
    return rule in RULES and RULES[rule].scope == "job"


def needs_attention(alert: Alert) -> bool:
    return alert.state == "firing" and alert.severity != "info" and not alert.silenced


def by_urgency(alerts: Iterable[Alert]) -> list[Alert]:
    """Sort firing alerts before resolved ones, then the most severe first, then the newest first."""
    return sorted(
        alerts,
        key=lambda one: (one.state == "firing", SEVERITIES.index(one.severity), one.started_at, one.id),
        reverse=True,
    )


def alerts_by_node(alerts: Iterable[Alert]) -> defaultdict[str, list[Alert]]:
    """Group the alerts by node, the most urgent first."""
    by_node = defaultdict(list)
    for alert in by_urgency(alerts):
        for node in alert.nodes:
            by_node[node].append(alert)
    return by_node


def filter_alerts(alerts: Iterable[Alert], wanted: AlertFilter, *, with_silenced: bool) -> AlertListing:
    matching = list(filter(wanted.matches, alerts))
    shown = by_urgency(alert for alert in matching if with_silenced or not alert.silenced)
    return AlertListing(shown, len(matching) - len(shown))


def alerts_within(
    connection: DuckDBPyConnection, since: datetime | None, until: datetime | None
) -> list[Alert]:
    """Return the alerts that were firing at any time in the period."""
    condition = "coalesce(resolved_at >= $since, true) AND coalesce(started_at < $until, true)"
    return select_alerts(connection, condition, since=since, until=until)


def related_alerts(connection: DuckDBPyConnection, alert: Alert) -> list[Alert]:
    """Return the alerts on the same node or jobs at the same time. One of them may be the cause."""
    during = alerts_within(connection, alert.started_at - _RELATED_WITHIN, alert.resolved_at)
    jobs = set(jobs_of(alert))
    return by_urgency(
        other
        for other in during
        if other.id != alert.id and ((alert.node and other.node == alert.node) or jobs & set(jobs_of(other)))
    )


def find_alert(connection: DuckDBPyConnection, prefix: str) -> Alert:
    query = f"SELECT id FROM alerts WHERE starts_with(id, $prefix) ORDER BY id LIMIT {_NAMED_IDS + 1}"
    ids = [row["id"] for row in select(connection, query, prefix=prefix.strip())]
    if not ids or not prefix.strip():
        raise RackpulseError(f"the store has no alert whose id starts with {prefix!r}")
    if ids[1:]:
        named = ", ".join(ids[:_NAMED_IDS]) + (" and more" if ids[_NAMED_IDS:] else "")
        raise RackpulseError(f"several alerts have an id that starts with {prefix!r}: {named}")
    return select_alerts(connection, "id = $id", id=ids[0])[0]


def rule_names(connection: DuckDBPyConnection) -> list[str]:
    """Return the names of the rules that have ever fired."""
    return [row["rule"] for row in select(connection, "SELECT DISTINCT rule FROM alerts ORDER BY rule")]


def alerted_nodes(connection: DuckDBPyConnection) -> list[str]:
    """Return the nodes that alerts name. A fabric check may name nodes that have no agent."""
    return [row["node"] for row in select(connection, "SELECT DISTINCT node FROM alerts WHERE node NOTNULL")]


def select_alerts(connection: DuckDBPyConnection, condition: str, /, **parameters: object) -> list[Alert]:
    # Arrow converts timestamps to Python several times faster than DuckDB does.
    rows = connection.sql(f"FROM alerts WHERE {condition}", params=parameters).to_arrow_table()
    return list(map(from_row, rows.to_pylist()))


def firing_alerts(connection: DuckDBPyConnection) -> list[Alert]:
    return select_alerts(connection, "state = 'firing'")
