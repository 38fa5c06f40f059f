"""The list of alerts and of the nodes with the most faults, or one alert if the URL names it."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

import streamlit as st

from rackpulse.analysis import action_layouts
from rackpulse.analysis.alerts import layouts, search
from rackpulse.analysis.alerts.failing import VIEWS as FAILING_VIEWS
from rackpulse.analysis.alerts.failing import failing_nodes
from rackpulse.analysis.alerts.formatting import rule_title
from rackpulse.analysis.alerts.search import AlertFilter
from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.action_forms import breaker_forms, show_forms, unsilence_forms
from rackpulse.app.components.cluster import known_nodes, newest_sample_time
from rackpulse.app.components.controls import choose_filter, node_field, text_field, toggle
from rackpulse.app.components.node_status import show_actions
from rackpulse.app.components.notices import show_scope
from rackpulse.app.components.period import chosen_period
from rackpulse.app.components.store import current_access, live, opened
from rackpulse.app.components.tables import Cell, Span, node_span, show_line, show_rows, show_table
from rackpulse.app.pages.alerts.cells import node_alerts_link, show_alerts
from rackpulse.app.pages.alerts.detail import show_alert
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES, SEVERITIES
from rackpulse.presentation.formatting import age, counted
from rackpulse.sinks.views.incidents import ONE_INCIDENT_MIN

_FAILING_DAYS, _MAX_FAILING = 30, 10
_ABOUT = (
    f"Processors apply {len(RULES)} rules to GPUs, ports, hosts and jobs, beside any of your own. "
    "`rackpulse alerts --backtest` tries them on stored samples, and `rackpulse demo` shows faults unfolding."
)


def show_listing() -> None:
    st.title("Alerts", anchor=False)
    show_scope()
    with opened(search.VIEWS) as connection:
        rules, alerted = search.rule_names(connection), search.alerted_nodes(connection)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        chosen: dict[str, Any] = {
            "state": choose_filter("State", "state", ["firing", "resolved"]),
            "severity": choose_filter("At least", "severity", SEVERITIES[::-1]),
            "rule": choose_filter("Rule", "rule", rules),
        }
        chosen["node"] = node_field({*known_nodes(), *alerted})
        chosen["job"] = text_field("Job", "job", placeholder="id", width=130)
        with_silenced = toggle("Silenced too", "silenced")
    if chosen["severity"] not in (None, *SEVERITIES):
        st.error(f"The severity must be one of {', '.join(SEVERITIES)}.")
    elif chosen["node"] is not None:
        _show_found(AlertFilter(**chosen), with_silenced)


@live()
def _show_found(wanted: AlertFilter, with_silenced: bool) -> None:
    now = datetime.now(UTC)
    since, until = chosen_period(now)
    is_operator = not current_viewer().scope
    with opened([*search.VIEWS, *(FAILING_VIEWS if is_operator else ())]) as connection:
        alerts = search.alerts_within(connection, since, until)
        first = now - timedelta(days=_FAILING_DAYS)
        failing = failing_nodes(connection, first, _MAX_FAILING) if is_operator else []
    listing = search.filter_alerts(alerts, wanted, with_silenced=with_silenced)
    if listing.alerts:
        if any(alert.origin == "simulated" for alert in listing.alerts):
            st.info(layouts.SIMULATED)
        hint = Span("An id leads to its charts, evidence and action.", "faint")
        show_line(f"{layouts.count_by_state(listing)}.", hint)
        show_alerts(listing.alerts, now)
    elif any(wanted):
        st.info("No alert matches in this period.")
    elif not is_operator:
        st.info("No alert touched these jobs in this period.")
    else:
        out_of_date = layouts.why_out_of_date(newest_sample_time(now), now)
        (st.info if out_of_date or listing.hidden else st.success)("No alerts in this period.")
        st.caption(_ABOUT)
    if listing.hidden:
        st.caption(f"Left out: {counted(listing.hidden, 'silenced alert')}.")
    if is_operator:
        _show_silences_and_actions(now)
    if failing:
        st.subheader("Nodes with the most faults", anchor=False)
        show_table(["Node", "Faults", "Last", "Alerts by rule"], (_failing_row(row, now) for row in failing))
        st.caption(
            f"Over the last {_FAILING_DAYS} days, whatever the filters. Alerts that start within "
            f"{ONE_INCIDENT_MIN} minutes of the one before are one fault. Hangs, users' mistakes, "
            "rules of your own, and what is only `info` do not count. Silenced alerts do."
        )


def _show_silences_and_actions(now: datetime) -> None:
    actions = current_access().actions()
    if actions.breaker_trip:
        show_line(Span(action_layouts.breaker_text(actions.breaker_trip), "bad"))
    if silences := actions.silences(now):
        st.subheader("Silences", anchor=False)
        show_rows(action_layouts.SILENCES, map(action_layouts.silence_row, silences))
    show_forms([*unsilence_forms(silences), *breaker_forms()], "measured")
    if actions.all:
        with st.expander("Who did what, and what the automatic drain decided"):
            show_actions(actions.all)


def _failing_row(row: Row, now: datetime) -> list[Cell]:
    by_rule = Counter[str](row["by_rule"])
    return [
        node_span(row["node"]),
        Span(f"{row['faults']:,}", link=node_alerts_link(row["node"])),
        Span(age(row["last_at"], now)),
        ", ".join(f"{rule_title(rule)} ({count:,})" for rule, count in by_rule.most_common()),
    ]


if prefix := st.query_params.get("alert"):
    show_alert(prefix)
else:
    show_listing()
