"""Alerts in tables, with links to them and to their nodes and jobs."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import streamlit as st

from rackpulse.analysis.alerts import layouts
from rackpulse.analysis.alerts.formatting import rule_title, with_responses
from rackpulse.analysis.alerts.search import jobs_of, needs_attention
from rackpulse.app.components.links import alert_link, job_link, link
from rackpulse.app.components.tables import Cell, CommaList, Span, Tone, node_span, show_rows
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import Heading

_MAX_ROWS, _MAX_LINKS = 200, 3


def node_alerts_link(node: str) -> str:
    return link("alerts", on=node, since="30d")


def job_links(alert: Alert) -> list[Span]:
    return [Span(job, link=job_link(job)) for job in jobs_of(alert)]


def alerts_cell(alerts: Sequence[Alert]) -> CommaList:
    return truncated(
        Span(rule_title(one.rule), alert_tone(one), with_responses(one.summary, one), alert_link(one))
        for one in alerts
    )


def alert_tone(alert: Alert) -> Tone:
    if not needs_attention(alert):
        return "faint"
    return "bad" if alert.severity == "critical" else "warn"


def show_alerts(alerts: Sequence[Alert], now: datetime, headings: Sequence[Heading] = layouts.ALERTS) -> None:
    rows = ({**layouts.alert_row(alert, now), "alert": alert} for alert in alerts[:_MAX_ROWS])
    show_rows(headings, rows, _cell)
    if alerts[_MAX_ROWS:]:
        st.caption(f"These are the first {_MAX_ROWS} of {len(alerts):,}.")


def _cell(heading: Heading, row: Row) -> Cell:
    text, alert = heading.text(row) or "", row["alert"]
    match heading.column:
        case "short_id":
            return Span(text, link=alert_link(alert))
        case "severity":
            return Span(text, alert_tone(alert))
        case "place" if alert.node:
            return node_span(alert.node)
        case "named_jobs":
            return truncated(job_links(alert))
        case "remarks":
            return Span(text, tip=alert.action)
    return Span(text, "plain" if alert.state == "firing" else "faint")


def truncated(spans: Iterable[Span], count: int = _MAX_LINKS) -> CommaList:
    """List the first `count` spans, and then the number of the others."""
    listed = list(spans)
    more = [Span(f"{len(listed) - count:,} more", "faint")] if listed[count:] else []
    return CommaList(listed[:count] + more)
