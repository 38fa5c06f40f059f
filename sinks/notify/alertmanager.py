"""Alertmanager's API v2, which identifies an alert by its labels, and ends one that is not refreshed."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import httpx
import msgspec

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.webhook import Webhook

_FIRES_FOR = timedelta(hours=1)
"""How long an alert fires without a refresh. It is long, so that restarting notify resolves nothing."""
_CLOCK_MARGIN = timedelta(seconds=5)
_PATH = "/api/v2/alerts"
_ALERTS_PER_POST = 64


class Alertmanager(Webhook):
    def address(self, configured: httpx.URL) -> httpx.URL:
        return configured.copy_with(path=configured.path.rstrip("/").removesuffix(_PATH) + _PATH)

    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post:
        alert = message.alert
        if delivered and (alert.state == "resolved" or alert.silenced):
            entries = [self._ended(alert, self._labels(delivered), now)]
        elif delivered and self._labels(delivered) != self._labels(alert):
            entries = [self._firing(alert, now), self._ended(alert, self._labels(delivered), now)]
        else:
            entries = [self._firing(alert, now)]
        return Post(msgspec.json.encode(entries))

    def refresh_posts(self, firing: list[Alert], now: datetime) -> Iterator[Post]:
        for start in range(0, len(firing), _ALERTS_PER_POST):
            some = firing[start : start + _ALERTS_PER_POST]
            yield Post(msgspec.json.encode([self._firing(alert, now) for alert in some]))

    def _firing(self, alert: Alert, now: datetime) -> dict[str, object]:
        return self._entry(alert, self._labels(alert), min(alert.started_at, now), now + _FIRES_FOR)

    def _ended(self, alert: Alert, labels: dict[str, str], now: datetime) -> dict[str, object]:
        # Alertmanager keeps an alert firing if its end is in the future by Alertmanager's own clock.
        ends_at = min(alert.resolved_at or now, now - _CLOCK_MARGIN)
        return self._entry(alert, labels, min(alert.started_at, ends_at), ends_at)

    def _entry(
        self, alert: Alert, labels: dict[str, str], starts_at: datetime, ends_at: datetime
    ) -> dict[str, object]:
        acknowledged = f"{alert.acked_by}: {alert.ack_reason}".removesuffix(": ")
        annotations = {
            "summary": alert.summary,
            "action": alert.action,
            "jobs": ", ".join(alert.jobs),
            "evidence": msgspec.json.encode(alert.evidence).decode(),
            "silenced": "true" if alert.silenced else "",
            "acknowledged": acknowledged if alert.acked_by else "",
            "url": self.site.link(alert=alert.id),
        }
        return {
            "labels": labels,
            "annotations": _non_empty(annotations),
            "startsAt": starts_at,
            "endsAt": ends_at,
            "generatorURL": annotations["url"],
        }

    def _labels(self, alert: Alert) -> dict[str, str]:
        return _non_empty(
            {
                **self.site.labels([alert]),
                "alertname": alert.rule,
                "alert_id": alert.id,  # Without it, the end of one episode could end another.
                "severity": alert.severity,
                "node": alert.node or "",
                "device": alert.device or "",
                "job_id": alert.job_id or "",
                "origin": alert.origin,
            }
        )


def _non_empty(texts: dict[str, str]) -> dict[str, str]:
    return {name: text for name, text in texts.items() if text}
