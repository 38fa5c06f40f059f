"""The overview: what is broken, how busy the cluster is, and what is being wasted."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import efficiency_layouts
from rackpulse.analysis.jobs.layouts import job_row, waste_tables
from rackpulse.analysis.overview.waste import VIEWS, top_waste
from rackpulse.app.auth.viewer import current_viewer
from rackpulse.app.components.cluster import cluster_now
from rackpulse.app.components.controls import choose_segment, read_choice
from rackpulse.app.components.links import link
from rackpulse.app.components.notices import show_scope
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.jobs.cells import show_linked_rows
from rackpulse.app.pages.overview.headline import show_headline
from rackpulse.app.pages.overview.heat import show_heat
from rackpulse.app.pages.overview.own import show_own_overview
from rackpulse.app.settings import job_thresholds
from rackpulse.presentation.periods import format_period


@live(every_s=60)
def show_waste() -> None:
    """Show the users and jobs that left the most unused in the chosen period."""
    now, cluster = datetime.now(UTC), cluster_now()
    since, until = chosen_bounds(now)
    title, choice = st.container(), st.container(horizontal=True, vertical_alignment="center")
    if cluster.has("gpus"):
        with choice:
            show = efficiency_layouts.RANKED_BY.__getitem__
            ranking = choose_segment("Rank by", "sort", ["gpus", "cores"], show, label_visibility="collapsed")
    else:
        ranking = read_choice("sort", ["cores"])
    with opened(VIEWS) as connection:
        waste = top_waste(connection, since, min(until, now), ranking, job_thresholds())
    if not cluster.nodes and not waste.jobs:
        return
    title.subheader("Reserved and unused", anchor=False)
    period = {"since": since, "until": until if until != now else None}
    with choice:
        show_line(
            Span(efficiency_layouts.unused_amounts(waste.cluster), "strong"),
            efficiency_layouts.hung_line(waste.cluster) or "",
            Span(f"{format_period(since, until)}.", "faint"),
            Span("All users", link=link("efficiency", by="user", sort=ranking, **period)),
            "·",
            Span("All jobs", link=link("jobs", sort=ranking, **period)),
        )
    if waste.cluster["nodes"] and waste.cluster["reserved_nodes"] is None:
        st.info("Waste is what jobs reserve and do not use, and no agent finds jobs: see `rackpulse doctor`.")
    elif not waste.users and not waste.jobs:
        st.info("No job is known to have left anything unused in this period.")
    of_users, of_jobs = waste_tables(ranking)
    with st.container(horizontal=True, gap="large", key="waste"):
        if waste.users:
            show_linked_rows(of_users, waste.users, sort=ranking, **period)
        if waste.jobs:
            show_linked_rows(of_jobs, map(job_row, waste.jobs))
    if waste.other_users:
        st.caption(efficiency_layouts.other_users_line(waste.other_users, ranking))


if "node" in st.query_params:  # Such a link is meant for the node page.
    st.switch_page("node/page.py", query_params=st.query_params.to_dict())
st.title("Overview", anchor=False)
show_scope()
if current_viewer().scope:
    show_own_overview()
else:
    show_headline()
    show_heat()
    show_waste()
