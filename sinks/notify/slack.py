"""Slack's incoming webhooks, which Mattermost and other chat servers accept too."""

import html
import re
from datetime import datetime

import msgspec

from rackpulse.model import Alert
from rackpulse.model.rules import most_severe
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.webhook import Webhook
from rackpulse.system.logs import printable

_LINE_CHARS = 560  # Five lines fit the 3,000 characters of a block.
_BREAK = "\N{ZERO WIDTH SPACE}"


class Slack(Webhook):
    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post | None:
        alert = message.alert
        if alert.silenced or (delivered and not _is_news(delivered, alert)):
            return None
        text = "\n".join(map(_escape, _lines(alert, is_update=delivered is not None)))
        body = {
            "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}],
            # Mattermost shows this instead of the blocks, always as Markdown, so it is in a code fence.
            "text": f"```\n{text}\n```",
            "parse": "none",
            "unfurl_links": False,
            "unfurl_media": False,
        }
        return Post(msgspec.json.encode(body))


def _is_news(delivered: Alert, alert: Alert) -> bool:
    return (
        alert.state == "resolved"
        or most_severe(delivered.severity, alert.severity) != delivered.severity
        or (alert.node, alert.device) != (delivered.node, delivered.device)
    )


def _lines(alert: Alert, is_update: bool) -> list[str]:
    is_over = alert.state == "resolved"
    status = "RESOLVED" if is_over else alert.severity.upper()
    notes = ["update"] if is_update and not is_over else []
    notes += [alert.origin] if alert.origin != "measured" else []
    place = " ".join(filter(None, [alert.node, alert.device]))
    jobs = ", ".join(alert.jobs) or alert.job_id
    until = f" until {_format_time(alert.resolved_at)}" if alert.resolved_at else ""
    lines = [
        status + (f" ({', '.join(notes)})" if notes else "") + f": {alert.rule}" + (place and f" on {place}"),
        alert.summary,
        f"Action: {alert.action}" if alert.action and not is_over else "",
        f"Jobs: {jobs}" if jobs else "",
        f"Since {_format_time(alert.started_at)}{until}; alert {alert.id}",
    ]
    return list(filter(None, lines))


def _format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def _escape(line: str) -> str:
    """Shorten and escape a line, so that it cannot mention a user, form a link or close the code fence."""
    line = html.escape(printable(line), quote=False)
    line = line.replace("`", "'").replace("@", f"@{_BREAK}").replace("://", f":{_BREAK}//")
    if len(line) <= _LINE_CHARS:
        return line
    return re.sub(r"&\w*$", "", line[: _LINE_CHARS - 1]) + "…"  # Do not cut an HTML entity in half.
