"""Alerts in words, the same in the terminal and on the pages."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from rackpulse.analysis.hostlists import fold
from rackpulse.analysis.periods import shown
from rackpulse.analysis.wording import amount, duration
from rackpulse.model import Alert
from rackpulse.model.rules import RULES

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
        return f"Firing since {shown(alert.started_at)}"
    return f"From {shown(alert.started_at)}, resolved after {lasted(alert, alert.resolved_at)}"


def standing(alert: Alert) -> str:
    return f"{alert.state} (silenced)" if alert.silenced else alert.state


def evidence_lines(evidence: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A name and a value each, with the names of nested ones joined by dots."""
    for name, value in evidence.items():
        if isinstance(value, dict) and value:
            yield from evidence_lines(value, f"{prefix}{name}.")
        elif name != "closed":  # It is among the facts.
            is_nodes = name == "nodes" and isinstance(value, list)
            yield prefix + name, fold(map(str, value)) if is_nodes else _plain(value)


def _plain(value: object) -> str:
    match value:
        case None:
            return "unknown"
        case bool():
            return "yes" if value else "no"
        case float():
            return amount(value)
        case list():
            return ", ".join(map(_plain, value)) or "none"
        case dict():
            return f"({', '.join(f'{name} {_plain(one)}' for name, one in value.items())})"
    return str(value)
