"""Formats alerts as text for people, in a chat or by mail. They get only the revisions that are news."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime

from rackpulse.model import Alert
from rackpulse.model.hostlists import fold
from rackpulse.model.rules import most_severe
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.webhook import Webhook


class Readable(Webhook, ABC):
    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post | None:
        alert = message.alert
        if alert.silenced or (delivered and not _is_news(delivered, alert)):
            return None
        lines = _lines(alert, self.site.labels([alert]), is_update=delivered is not None)
        return self.post_of(lines, [self.site.link(alert=alert.id)])

    def digest_of(self, alerts: Sequence[Alert]) -> Post:
        """Return one post for several alerts of the same rule, severity and state."""
        first, nodes = alerts[0], {node for alert in alerts for node in alert.nodes}
        jobs = set.intersection(*({*alert.jobs, alert.job_id or ""} - {""} for alert in alerts))
        shared = self.site.labels(alerts) | {"job": ", ".join(sorted(jobs))}
        shared["device"] = first.device or "" if len({alert.device for alert in alerts}) == 1 else ""
        has_one_action = len({alert.action for alert in alerts}) == 1 and first.state == "firing"
        lines = [
            f"{_status(first, [])}: {len(alerts):,} alerts of {first.rule}{_on_nodes(nodes)}",
            f"All share: {_pairs(shared) or 'no label, device or job'}",
            f"The first: {first.summary}",
            f"Action: {first.action}" if has_one_action and first.action else "",
            f"Since {_format_time(min(alert.started_at for alert in alerts))}",
        ]
        links = [self.site.link(rule=first.rule, state=first.state), self.site.link(alert=first.id)]
        return self.post_of(lines, links)

    @abstractmethod
    def post_of(self, lines: Sequence[str], links: Sequence[str]) -> Post:
        """Build the post. The lines hold untrusted text from nodes, and all but the first may be empty."""


def _on_nodes(nodes: set[str]) -> str:
    names = fold(nodes)
    return f" on {len(nodes):,} nodes: {names}" if len(nodes) > 1 else names and f" on {names}"


def _pairs(values: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items() if value)


def _status(alert: Alert, notes: list[str]) -> str:
    status = "RESOLVED" if alert.state == "resolved" else alert.severity.upper()
    notes += [alert.origin] if alert.origin != "measured" else []
    notes += [f"acknowledged by {alert.acked_by}"] if alert.acked_by and alert.state == "firing" else []
    return status + (f" ({', '.join(notes)})" if notes else "")


def _is_news(delivered: Alert, alert: Alert) -> bool:
    return (
        alert.state == "resolved"
        or delivered.silenced
        or most_severe(delivered.severity, alert.severity) != delivered.severity
        or (alert.node, alert.device, alert.acked_by)
        != (delivered.node, delivered.device, delivered.acked_by)
    )


def _lines(alert: Alert, labels: dict[str, str], is_update: bool) -> list[str]:
    is_over = alert.state == "resolved"
    status = _status(alert, ["update"] if is_update and not is_over else [])
    place = " ".join(filter(None, [alert.node, alert.device, f"({_pairs(labels)})" if labels else ""]))
    jobs = ", ".join(alert.jobs) or alert.job_id
    until = f" until {_format_time(alert.resolved_at)}" if alert.resolved_at else ""
    closed = alert.evidence.get("closed")
    return [
        f"{status}: {alert.rule}" + (place and f" on {place}"),
        alert.summary,
        (f"Closed: {closed}" if closed else "") if is_over else alert.action and f"Action: {alert.action}",
        f"Jobs: {jobs}" if jobs else "",
        f"Since {_format_time(alert.started_at)}{until}; alert {alert.id}",
    ]


def _format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
