"""The Efficiency page: what is reserved, how much of it is used, and who leaves the most unused."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import efficiency_layouts
from rackpulse.analysis.efficiency import (
    RANKINGS,
    VIEWS,
    Grouping,
    Report,
    choose_period,
    groupings_for,
    report_for,
)
from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.charts import ranking_chart
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.notices import show_scope
from rackpulse.app.components.period import chosen_period
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Stat, in_two_columns, show_line, show_stats
from rackpulse.app.pages.jobs.cells import show_linked_rows
from rackpulse.presentation.formatting import amount, percent
from rackpulse.presentation.layouts import SIMULATED, UNKNOWN

MAX_BARS, MAX_ROWS = 10, 500
HEADLINES = [
    ("CPU efficiency, by cores", "cpu_efficiency_pct", percent),
    ("CPU efficiency, mean of nodes", "mean_cpu_efficiency_pct", percent),
    ("GPU efficiency", "gpu_efficiency_pct", percent),
    ("Unused core-hours", "unused_core_hours", amount),
    ("Unused GPU-hours", "unused_gpu_hours", amount),
    ("Unused kWh", "unused_kwh", amount),
]


def show_rankings(found: Report, by: Grouping) -> None:
    for column, (unit, label) in in_two_columns([("gpu", "GPU-hours"), ("core", "core-hours")]):
        unused, used = f"unused_{unit}_hours", f"used_{unit}_hours"
        worst = sorted((row for row in found.rows if row[unused]), key=lambda row: -row[unused])[:MAX_BARS]
        if bars := {row[by] or UNKNOWN: (row[unused], row[used]) for row in worst}:
            column.markdown(f"**Most unused {label}**")
            column.altair_chart(ranking_chart(bars, label), width="stretch")


@live(every_s=30)
def show_report(by: Grouping, ranking: str) -> None:
    now, scope = datetime.now(UTC), current_viewer().scope
    since, until = chosen_period(now)
    with opened(VIEWS) as connection:
        found = report_for(connection, scope, choose_period(connection, since, until, now), by, ranking)
    if found.period.is_latest and not found.cluster["nodes"]:
        return
    st.caption(efficiency_layouts.period_line(found.period, now))
    if found.cluster["origin"] == "simulated":
        st.info(SIMULATED)
    if found.cluster["nodes"]:
        if scope:
            st.subheader("The whole cluster", anchor=False)
        show_stats(
            Stat(label, None if found.cluster[name] is None else show(found.cluster[name]))
            for label, name, show in HEADLINES
        )
    with st.container(gap=None):
        for line in efficiency_layouts.cluster_lines(found.cluster):
            show_line(line)
    if scope:
        st.subheader("Your jobs", anchor=False)
    if not (scope and found.rows) and (note := efficiency_layouts.table_note(found, by)):
        st.info(note)
    show_rankings(found, by)
    period = {"since": found.period.since} if found.period.is_latest else {}
    for title, headings, rows in efficiency_layouts.efficiency_tables(found, by):
        st.subheader(title, anchor=False)
        show_linked_rows(headings, rows[:MAX_ROWS], **period)
        if rows[MAX_ROWS:]:
            st.caption(f"These are the first {MAX_ROWS}; `rackpulse efficiency` lists all.")
    st.caption(
        "Efficiency is used over reserved, so an unreserved node has none, and above 100% is possible. "
        "Time in a hang counts as unused, and time in suspension as not reserved. "
        "Each MIG instance counts as a GPU. Unused kWh is the share of measured GPU and processor energy "
        "that falls on what was reserved and unused."
    )


st.title("Efficiency", anchor=False)
show_scope()
with st.container(horizontal=True):
    groupings = [one for one in groupings_for(current_viewer().scope) if one != "cluster"]
    by = choose_segment("By", "by", groupings)
    ranking = choose_segment("Rank by", "sort", list(RANKINGS), efficiency_layouts.RANKED_BY.__getitem__)
show_report(by, ranking)
