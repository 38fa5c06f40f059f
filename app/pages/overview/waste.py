"""The users and jobs that left the most reserved resources unused in the chosen period."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import efficiency_layouts
from rackpulse.analysis.jobs import layouts
from rackpulse.analysis.overview.waste import VIEWS, top_waste
from rackpulse.app.components.cluster import cluster_now
from rackpulse.app.components.controls import choose_segment, read_choice
from rackpulse.app.components.links import link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line
from rackpulse.app.pages.jobs.cells import show_rows
from rackpulse.config.loading import load_settings
from rackpulse.presentation.periods import format_period

_REFRESH_S = 60


@live(_REFRESH_S)
def show_waste() -> None:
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
        waste = top_waste(connection, since, min(until, now), ranking, load_settings().job_thresholds)
    if not cluster.nodes and not waste.jobs:
        return
    title.subheader("Reserved and unused", anchor=False)
    period = {"since": since, "until": until if until != now else None}
    with choice:
        show_line(
            Span(efficiency_layouts.unused_amounts(waste.cluster), "strong"),
            *filter(None, [efficiency_layouts.hung_line(waste.cluster)]),
            Span(f"{format_period(since, until)}.", "faint"),
            Span("All users", link=link("efficiency", by="user", sort=ranking, **period)),
            "·",
            Span("All jobs", link=link("jobs", sort=ranking, **period)),
        )
    if waste.cluster["nodes"] and waste.cluster["reserved_nodes"] is None:
        st.info(
            "Waste is what jobs reserve and do not use, and no agent finds Slurm: see `rackpulse doctor`."
        )
    elif not waste.users and not waste.jobs:
        st.info("No job is known to have left any unused in this period.")
    of_users, of_jobs = layouts.waste_tables(ranking)
    with st.container(horizontal=True, gap="large", key="waste"):
        if waste.users:
            show_rows(of_users, waste.users, sort=ranking, **period)
        if waste.jobs:
            show_rows(of_jobs, map(layouts.listed, waste.jobs))
    if waste.other_users:
        st.caption(efficiency_layouts.other_users_line(waste.other_users, ranking))
