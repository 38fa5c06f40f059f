"""Alerts in tables, with links to them and to their nodes and jobs."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import streamlit as st

from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import rule_title, with_responses
from rackpulse.analysis.alerts.search import jobs_of, needs_attention
from rackpulse.app.components.links import alert_link, job_link, link
from rackpulse.app.components.tables import Cell, CommaList, Span, Tone, node_span, show_table
from rackpulse.model import Alert
from rackpulse.presentation.layouts import Heading

_MOST_ROWS, _MOST_LINKS = 200, 3


def node_alerts_link(node: str) -> str:
    return link("alerts", on=node, since="30d")


def job_links(alert: Alert) -> list[Span]:
    return [Span(job, link=job_link(job)) for job in jobs_of(alert)]


def alert_links(alerts: Sequence[Alert]) -> list[Span]:
    return truncated(
        [
            Span(rule_title(one.rule), alert_tone(one), with_responses(one.summary, one), alert_link(one))
            for one in alerts
        ]
    )


def alert_tone(alert: Alert) -> Tone:
    if not needs_attention(alert):
        return "faint"
    return "bad" if alert.severity == "critical" else "warn"


def show_alerts(alerts: Sequence[Alert], now: datetime, headings: Sequence[Heading] = layouts.ALERTS) -> None:
    rows = (list(_cells(alert, headings, now)) for alert in alerts[:_MOST_ROWS])
    show_table([heading.title for heading in headings], rows, ends_in_prose=True)
    if alerts[_MOST_ROWS:]:
        st.caption(f"These are the first {_MOST_ROWS} of {len(alerts):,}.")


def _cells(alert: Alert, headings: Sequence[Heading], now: datetime) -> Iterable[Cell]:
    row = layouts.alert_row(alert, now)
    for heading in headings:
        text = heading.text(row) or ""
        match heading.column:
            case "short_id":
                yield Span(text, link=alert_link(alert))
            case "severity":
                yield Span(text, alert_tone(alert))
            case "place" if alert.node:
                yield node_span(alert.node)
            case "named_jobs":
                yield CommaList(truncated(job_links(alert)))
            case "remarks":
                yield Span(text, tip=alert.action)
            case _:
                yield Span(text, "plain" if alert.state == "firing" else "faint")


def truncated(spans: list[Span], count: int = _MOST_LINKS) -> list[Span]:
    """Keep the first `count` spans, and replace the rest with their number."""
    more = len(spans) - count
    return spans[:count] + ([Span(f"{more:,} more", "faint")] if more > 0 else [])
