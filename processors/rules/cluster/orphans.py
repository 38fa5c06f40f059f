"""Closes the firing alerts that no rule tracks any more, so that none fires for ever.

That happens when a checkpoint is lost, a node moves to another partition or stream, or a node is retired.
"""

from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from rackpulse.analysis.queries import select
from rackpulse.config.alerts import AlertThresholds
from rackpulse.model import Alert
from rackpulse.model.rules import is_node_rule
from rackpulse.model.timestamps import microseconds, to_datetime
from rackpulse.model.units import MICRO
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.sinks.tables.schemas.alerts import from_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS


def firing_alerts(history: StoredHistory) -> list[Revision]:
    """The latest revision of each alert that the view `alerts` shows as firing."""
    query = f"""WITH revisions AS NOT MATERIALIZED (FROM {history.all_rows(ALERTS)})
        SELECT DISTINCT ON (id) *, NOT bool_and(silenced) OVER (PARTITION BY id) AS was_published
        FROM revisions WHERE id IN (
            SELECT id FROM revisions GROUP BY id HAVING arg_max(state, (revision, updated_at)) = 'firing'
        ) ORDER BY id, revision DESC, updated_at DESC"""
    return [Revision(from_row(row), row["was_published"]) for row in select(history.connection, query)]


class Orphans:
    def __init__(self) -> None:
        self._suspects: set[tuple[str, int]] = set()

    def sweep(
        self,
        firing: Iterable[Revision],
        samples: Mapping[str, LastSample],
        active_nodes: Container[str],
        cluster_alert_ids: set[str],
        limits: AlertThresholds,
        now_us: int,
    ) -> list[Revision]:
        """Return the revisions that close orphans. `samples` must have been read before `firing`."""

        def reason(alert: Alert) -> str | None:
            if alert.id in cluster_alert_ids:
                return None
            if not is_node_rule(alert.rule):
                return "its rule lost track of it"
            if (sample := samples.get(alert.node or "")) is None:  # Its checkpoint is lost, or yet to come.
                is_old = now_us - microseconds(alert.updated_at) > limits.forget_after_s * MICRO
                return "the node is retired" if is_old else None
            if alert.node not in active_nodes:
                return "the node is retired"
            is_dropped = alert.id not in sample.alert_ids and sample.ts_us > microseconds(alert.updated_at)
            return "its rule lost track of it" if is_dropped else None

        found = [(alert, was_published, why) for alert, was_published in firing if (why := reason(alert))]
        # Tables are committed before checkpoints, so an alert must seem orphaned in two sweeps in a row.
        earlier, self._suspects = self._suspects, {(alert.id, alert.revision) for alert, _, _ in found}
        return [
            Revision(_closed(alert, why, now_us), was_published)
            for alert, was_published, why in found
            if (alert.id, alert.revision) in earlier
        ]


def _closed(alert: Alert, reason: str, now_us: int) -> Alert:
    return replace(
        alert,
        revision=alert.revision + 1,
        state="resolved",
        resolved_at=max(to_datetime(now_us), alert.started_at),
        updated_at=to_datetime(now_us),
        evidence=alert.evidence | {"closed": reason},
    )
