"""Alerts in words, the same in the terminal and on the pages."""

from datetime import datetime

from rackpulse.model import Alert
from rackpulse.model.rules import RULES
from rackpulse.presentation.formatting import duration
from rackpulse.presentation.periods import format_time

_SHORT_ID_CHARACTERS = 8


def rule_title(rule: str) -> str:
    """A user's own rule goes by its name."""
    return RULES[rule].title if rule in RULES else rule


def short_id(alert: Alert) -> str:
    return alert.id[:_SHORT_ID_CHARACTERS]


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def lasted(alert: Alert, now: datetime) -> str:
    return duration((alert.resolved_at or max(now, alert.started_at)) - alert.started_at)


def when(alert: Alert) -> str:
    if alert.resolved_at is None:
        return f"Firing since {format_time(alert.started_at)}"
    return f"From {format_time(alert.started_at)}, resolved after {lasted(alert, alert.resolved_at)}"


def standing(alert: Alert) -> str:
    return f"{alert.state} (silenced)" if alert.silenced else alert.state
