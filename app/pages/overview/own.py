"""The overview of a user or an account's lead: the cluster's totals, and their own alerts and jobs."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import efficiency, efficiency_layouts
from rackpulse.analysis.alerts import search as alert_search
from rackpulse.analysis.jobs import layouts, search
from rackpulse.app.components.links import link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line, show_links, show_stats
from rackpulse.app.pages.alerts.cells import show_alerts
from rackpulse.app.pages.jobs.cells import show_linked_rows
from rackpulse.app.pages.overview.headline import usage_stats
from rackpulse.app.settings import job_thresholds
from rackpulse.presentation.layouts import SIMULATED

_MAX_ROWS = 10
_COLUMNS = ("label", "name", "state", "cpu_efficiency_pct", "gpu_efficiency_pct", "remarks")
_HEADINGS = [heading for heading in layouts.JOBS if heading.column in _COLUMNS]
"""Only as many columns as fit on a phone."""


@live(every_s=30)
def show_own_overview() -> None:
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    wanted = search.JobFilter(since=since, until=until)
    with opened([*efficiency.VIEWS, *search.VIEWS]) as connection:
        latest_period = efficiency.choose_period(connection, None, None, now)
        latest = efficiency.report(connection, latest_period, "cluster")
        alerts = alert_search.by_urgency(alert_search.alerts_within(connection, since, until))
        jobs = list(search.find_jobs(connection, wanted, job_thresholds(), most=_MAX_ROWS))

    if latest.cluster["nodes"]:
        st.subheader("The cluster", anchor=False)
        period = Span(f"{efficiency_layouts.period_line(latest.period, now)}.", "faint")
        show_line(period, Span(SIMULATED, "good") if latest.cluster["origin"] == "simulated" else "")
        show_stats(usage_stats(latest.cluster))
    st.subheader("Your latest jobs", anchor=False)
    if jobs:
        show_linked_rows(_HEADINGS, map(layouts.job_row, jobs))
        to_efficiency = Span("Their efficiency", link=link("efficiency", since=since, until=until))
        show_links(Span("All jobs", link="jobs"), to_efficiency)
    else:
        st.info("None of your jobs ran in this period.")
    if alerts:
        st.subheader("Alerts that touched your jobs", anchor=False)
        show_alerts(alerts[:_MAX_ROWS], now)
    if alerts[_MAX_ROWS:]:
        show_line(Span(f"All {len(alerts):,} alerts", link=link("alerts", silenced="true")))
