"""Slack's incoming webhooks, and those of chats that copy them."""

import html
import re
from datetime import datetime

import msgspec

from rackpulse.model import Alert
from rackpulse.model.rules import gravest
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import Message
from rackpulse.sinks.notify.receiver import Dialect
from rackpulse.system.logs import printable

_LINE_CHARS = 560  # Five lines fit the 3,000 characters of a block.
_BREAK = "\N{ZERO WIDTH SPACE}"


class Slack(Dialect):
    def tell(self, message: Message, told: Alert | None, now: datetime) -> Post | None:
        alert = message.alert
        if alert.silenced or (told and not _matters(told, alert)):
            return None
        text = "\n".join(map(_inert, _lines(alert, is_update=told is not None)))
        body = {
            "blocks": [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}],
            # Mattermost shows this instead, and reads it as Markdown whatever we ask: hence the fence.
            "text": f"```\n{text}\n```",
            "parse": "none",
            "unfurl_links": False,
            "unfurl_media": False,
        }
        return Post(msgspec.json.encode(body))


def _matters(told: Alert, alert: Alert) -> bool:
    return (
        alert.state == "resolved"
        or gravest(told.severity, alert.severity) != told.severity
        or (alert.node, alert.device) != (told.node, told.device)
    )


def _lines(alert: Alert, is_update: bool) -> list[str]:
    is_over = alert.state == "resolved"
    status = "RESOLVED" if is_over else alert.severity.upper()
    notes = ["update"] if is_update and not is_over else []
    notes += [alert.origin] if alert.origin != "measured" else []
    place = " ".join(filter(None, [alert.node, alert.device]))
    jobs = ", ".join(alert.jobs) or alert.job_id
    until = f" until {_clock(alert.resolved_at)}" if alert.resolved_at else ""
    lines = [
        status + (f" ({', '.join(notes)})" if notes else "") + f": {alert.rule}" + (place and f" on {place}"),
        alert.summary,
        f"Action: {alert.action}" if alert.action and not is_over else "",
        f"Jobs: {jobs}" if jobs else "",
        f"Since {_clock(alert.started_at)}{until}; alert {alert.id}",
    ]
    return list(filter(None, lines))


def _clock(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"


def _inert(line: str) -> str:
    """One short line that can mention nobody, link nowhere and not close the fence."""
    line = html.escape(printable(line), quote=False)
    line = line.replace("`", "'").replace("@", f"@{_BREAK}").replace("://", f":{_BREAK}//")
    if len(line) <= _LINE_CHARS:
        return line
    return re.sub(r"&\w*$", "", line[: _LINE_CHARS - 1]) + "…"  # Not in the middle of an escape.
