"""Slack's incoming webhooks, which Mattermost and other chat servers accept too."""

import html
import re
from collections.abc import Sequence
from datetime import datetime

import msgspec

from rackpulse.model import Alert
from rackpulse.model.hostlists import fold
from rackpulse.model.rules import most_severe
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.webhook import Webhook
from rackpulse.system.logs import printable

_LINE_CHARS = 560  # Five lines fit the 3,000 characters of a block.
_BREAK = "\N{ZERO WIDTH SPACE}"


class Slack(Webhook):
    takes_digests = True

    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post | None:
        alert = message.alert
        if alert.silenced or (delivered and not _is_news(delivered, alert)):
            return None
        lines = _lines(alert, self.site.labels([alert]), is_update=delivered is not None)
        return _post(lines, [self.site.link(alert=alert.id)])

    def digest_of(self, alerts: Sequence[Alert]) -> Post:
        first, nodes = alerts[0], {node for alert in alerts for node in alert.nodes}
        jobs = set.intersection(*({*alert.jobs, alert.job_id or ""} - {""} for alert in alerts))
        shared = self.site.labels(alerts) | {"job": ", ".join(sorted(jobs))}
        shared["device"] = first.device or "" if len({alert.device for alert in alerts}) == 1 else ""
        has_one_action = len({alert.action for alert in alerts}) == 1 and first.state == "firing"
        lines = [
            f"{_status(first, [])}: {len(alerts):,} alerts of {first.rule}" + _on(len(nodes), fold(nodes)),
            f"All share: {_pairs(shared) or 'no label, device or job'}",
            f"The first: {first.summary}",
            f"Action: {first.action}" if has_one_action and first.action else "",
            f"Since {_format_time(min(alert.started_at for alert in alerts))}",
        ]
        return _post(
            lines, [self.site.link(rule=first.rule, state=first.state), self.site.link(alert=first.id)]
        )


def _post(lines: Sequence[str], links: Sequence[str]) -> Post:
    """The links are ours, and hold no text from a node. Everything else is escaped."""
    text = "\n".join(map(_escape, filter(None, lines)))
    linked = "\n".join(f"<{html.escape(link, quote=False)}>" for link in links)
    body = {
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": linked, "verbatim": True}},
        ],
        # Mattermost shows this instead of the blocks, always as Markdown, so it is in a code fence.
        "text": "\n".join(["```", text, "```", *links]),
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
    }
    return Post(msgspec.json.encode(body))


def _on(count: int, names: str) -> str:
    return f" on {count:,} nodes: {names}" if count > 1 else names and f" on {names}"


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


def _escape(line: str) -> str:
    """Shorten and escape a line, so that it cannot mention a user, form a link or close the code fence."""
    line = html.escape(printable(line), quote=False)
    line = line.replace("`", "'").replace("@", f"@{_BREAK}").replace("://", f":{_BREAK}//")
    if len(line) <= _LINE_CHARS:
        return line
    return re.sub(r"&\w*$", "", line[: _LINE_CHARS - 1]) + "…"  # Do not cut an HTML entity in half.
