"""Formats an alert's name, state and times, for both the terminal and the pages."""

from datetime import datetime

from rackpulse.model import Alert
from rackpulse.model.rules import RULES
from rackpulse.presentation.formatting import duration
from rackpulse.presentation.periods import format_time

_SHORT_ID_CHARACTERS = 8


def rule_title(rule: str) -> str:
    """Return a built-in rule's title, or a custom rule's name."""
    return RULES[rule].title if rule in RULES else rule


def short_id(alert: Alert) -> str:
    return alert.id[:_SHORT_ID_CHARACTERS]


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def lasted(alert: Alert, now: datetime) -> str:
    return duration((alert.resolved_at or max(now, alert.started_at)) - alert.started_at)


def period_text(alert: Alert) -> str:
    if alert.resolved_at is None:
        return f"Firing since {format_time(alert.started_at)}"
    return f"From {format_time(alert.started_at)}, resolved after {lasted(alert, alert.resolved_at)}"


def state_text(alert: Alert) -> str:
    return f"{alert.state} (silenced)" if alert.silenced else alert.state
