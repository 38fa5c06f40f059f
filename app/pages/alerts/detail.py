"""One alert: what to do, the metrics around it, its evidence and its history."""

from collections.abc import Iterator
from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.alerts import layouts, search
from rackpulse.analysis.alerts.formatting import evidence_lines, rule_title, sentence, short_id, state_text
from rackpulse.analysis.alerts.revisions import alert_revisions
from rackpulse.app.components.action_forms import show_alert_controls
from rackpulse.app.components.links import link
from rackpulse.app.components.node_status import show_status
from rackpulse.app.components.store import current_access, live, opened
from rackpulse.app.components.tables import (
    Cell,
    CommaList,
    Span,
    node_span,
    show_line,
    show_links,
    show_pairs,
    show_title,
    stopping_on_error,
)
from rackpulse.app.pages.alerts.cells import alert_tone, job_links, show_alerts, truncated
from rackpulse.app.pages.alerts.charts import show_incident
from rackpulse.app.pages.tab_title import set_tab_title
from rackpulse.model import Alert
from rackpulse.model.rules import USERS_MISTAKES

_MAX_NODES = 16


@live()
def show_alert(prefix: str) -> None:
    show_line(Span("All alerts", link="alerts"))
    now, is_operator = datetime.now(UTC), not current_access().viewer.scope
    with stopping_on_error("This alert cannot be shown.", st.warning):
        with opened(search.VIEWS) as connection:
            alert = search.find_alert(connection, prefix)
            nearby = search.related_alerts(connection, alert)
        revisions = alert_revisions(current_access().files().data, alert.id) if is_operator else []
    show_title(title := rule_title(alert.rule) + (f" on {alert.node}" if alert.node else ""))
    set_tab_title(title, short_id(alert), "Alerts")
    with st.container(border=True, gap="xsmall"):
        state = Span(f"{alert.severity}, {state_text(alert)}", alert_tone(alert))
        show_line(state, "·", sentence(alert.summary))
        if alert.action:
            is_for_viewer = is_operator or alert.rule in USERS_MISTAKES
            show_line(Span("What to do:" if is_for_viewer else "For operators:", "faint"), alert.action)
        if check_id := alert.evidence.get("check_id"):
            _show_check_links(alert, str(check_id))
    if is_operator:
        show_alert_controls(alert)
        show_status(alert.node, alert.id)
    if alert.origin == "simulated":
        st.info("This alert is about a simulated node: none of its figures was measured.")
    charts = st.container()  # The charts are at the top, but are drawn last because they are slow.
    facts, evidence = st.columns(2, gap="large")
    with facts:
        st.subheader("Facts", anchor=False)
        show_pairs([*_places(alert), *layouts.facts(alert, now)])
    if lines := list(evidence_lines(alert.evidence)):
        with evidence:
            st.subheader("Evidence", anchor=False)
            show_pairs(lines)
    if nearby:
        st.subheader("At the same time, on this node or job", anchor=False)
        show_alerts(nearby, now)
    if revisions:
        st.subheader("History", anchor=False)
        show_alerts(revisions, now, layouts.REVISIONS)
    with charts:
        show_incident(alert, now)


def _show_check_links(alert: Alert, check_id: str) -> None:
    test = alert.evidence.get("test")
    has_matrix = test in ("bandwidth", "latency")
    matrix = link("fabric", check=check_id, **({"test": test, "device": alert.device} if has_matrix else {}))
    trend = Span("The node's trend", link=link("fabric", node=alert.node, device=alert.device))
    show_links(Span(f"Check {check_id} on the fabric page", link=matrix), trend if alert.node else None)


def _places(alert: Alert) -> Iterator[tuple[str, Cell]]:
    if alert.node:
        yield "Node", node_span(alert.node)
    elif alert.nodes:
        yield "Nodes", truncated(map(node_span, alert.nodes), _MAX_NODES)
    if alert.device:
        yield "Device", alert.device
    if jobs := job_links(alert):
        yield "Jobs", CommaList(jobs)
