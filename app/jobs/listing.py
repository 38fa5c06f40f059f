"""The list of jobs, with its filters."""

from itertools import islice

import streamlit as st

from rackpulse.analysis import layouts
from rackpulse.analysis.jobs.alerted import KINDS
from rackpulse.analysis.jobs.search import ANY_FINDING, ORDERS, VIEWS, Filter, choices, find_jobs
from rackpulse.app.jobs.cells import show_rows
from rackpulse.app.jobs.controls import Asked, choose, choose_range, parsed
from rackpulse.app.store import REFRESH_S, opened
from rackpulse.model.settings import load_settings

_MOST_ROWS = 200


def show_jobs() -> None:
    st.title("Jobs", anchor=False)
    with opened(VIEWS) as connection:
        known = choices(connection)
    with st.container(horizontal=True):
        exact = {name: choose(name.capitalize(), name, values) for name, values in known.items()}
        finding = choose("Finding", "finding", [ANY_FINDING, *KINDS], lambda kind: KINDS.get(kind, kind))
        name, node = (
            st.text_input(label, key=key, bind="query-params", width=140).strip()
            for label, key in [("Name has", "name"), ("On node", "on")]
        )
    with st.container(horizontal=True):
        order = st.segmented_control(
            "Order",
            list(ORDERS),
            default="newest",
            format_func=lambda order: (
                order if order == "newest" else f"most unused {layouts.RANKED_BY[order]}"
            ),
            required=True,
            key="sort",
            bind="query-params",
        )
        asked = choose_range("all")
        if job_id := st.text_input("Go to job", placeholder="id", width=140).strip():
            st.query_params.from_dict({"job": job_id})
            st.rerun()
    _show_list(Filter(name=name, node=node, finding=finding)._replace(**exact), asked, order)  # type: ignore[arg-type]


@st.fragment(run_every=REFRESH_S)
def _show_list(wanted: Filter, asked: Asked, order: str) -> None:
    since, until = parsed(asked)
    wanted = wanted._replace(since=since, until=until)
    with opened(VIEWS) as connection:
        jobs = list(
            islice(find_jobs(connection, wanted, load_settings().job_thresholds, order), _MOST_ROWS + 1)
        )
    if not jobs:
        st.info(layouts.NO_MATCH if any(wanted) else layouts.NO_JOBS)
        return
    if any(job.row["origin"] == "simulated" for job in jobs):
        st.info(layouts.SIMULATED)
    show_rows(layouts.JOBS, map(layouts.listed, jobs[:_MOST_ROWS]))
    more = (
        f"These are the first {_MOST_ROWS}; narrow the filters to see others. " if jobs[_MOST_ROWS:] else ""
    )
    st.caption(f"{more}Efficiency is what a job used over what it reserved.")
