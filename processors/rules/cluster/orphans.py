"""Closes alerts that no rule follows any more, so that none fires for ever.

That happens when a checkpoint is lost, a node moves to another partition or stream, or a node is retired.
"""

from collections.abc import Container, Iterable, Mapping

from msgspec.structs import replace

from rackpulse.model import Alert
from rackpulse.model.moments import microseconds, moment
from rackpulse.model.readings import MICRO
from rackpulse.model.rules import is_node_rule
from rackpulse.processors.rules.cluster.liveness import Pulse
from rackpulse.processors.rules.episodes import Revision


class Orphans:
    def __init__(self, forget_after_days: float) -> None:
        self._forget_after_us = forget_after_days * 86_400 * MICRO
        self._suspects: set[tuple[str, int]] = set()

    def sweep(
        self,
        firing: Iterable[tuple[Alert, bool]],
        pulses: Mapping[str, Pulse],
        unretired: Container[str],
        cluster_alert_ids: set[str],
        now_us: int,
    ) -> list[Revision]:
        """`firing` says of each alert whether it was published. `pulses` must have been read before it."""

        def reason(alert: Alert) -> str | None:
            if not is_node_rule(alert.rule):
                return None if alert.id in cluster_alert_ids else "its rule lost track of it"
            if (pulse := pulses.get(alert.node or "")) is None:  # Its checkpoint is lost, or yet to come.
                is_old = now_us - microseconds(alert.updated_at) > self._forget_after_us
                return "the node is retired" if is_old else None
            if alert.node not in unretired:
                return "the node is retired"
            is_dropped = alert.id not in pulse.alert_ids and pulse.ts_us > microseconds(alert.updated_at)
            return "its rule lost track of it" if is_dropped else None

        found = [(alert, was_published, why) for alert, was_published in firing if (why := reason(alert))]
        # A table is committed before its checkpoint, so an alert must look lost twice.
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
        resolved_at=max(moment(now_us), alert.started_at),
        updated_at=moment(now_us),
        evidence=alert.evidence | {"closed": reason},
    )
