"""The list of jobs with its filters, or one job if the URL names it."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis import efficiency_layouts, scheduler
from rackpulse.analysis.jobs import layouts, search
from rackpulse.analysis.jobs.alerted import KINDS
from rackpulse.app.components.cluster import known_nodes
from rackpulse.app.components.controls import choose_filter, choose_segment, node_field, text_field
from rackpulse.app.components.notices import show_scope
from rackpulse.app.components.period import chosen_period
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.url import change_url, control_key
from rackpulse.app.pages.jobs.cells import show_linked_rows
from rackpulse.app.pages.jobs.detail import show_job
from rackpulse.app.settings import job_thresholds
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.layouts import SIMULATED

_MAX_ROWS = 200


def show_jobs() -> None:
    st.title("Jobs", anchor=False)
    show_scope()
    is_by_node = bool(st.query_params.get("on"))
    with opened(search.VIEWS) as connection:
        known = search.choices(connection)
        nodes = {*known_nodes(), *search.nodes_of_jobs(connection)} if is_by_node else set()
    with st.container(horizontal=True):
        exact = {name: choose_filter(name.capitalize(), name, values) for name, values in known.items()}
        finding = choose_filter(
            "Finding", "finding", [search.ANY_FINDING, *KINDS], lambda kind: KINDS.get(kind, kind)
        )
        name = text_field("Name has", "name", width=140)
        node = node_field(nodes)
    with st.container(horizontal=True):
        order = choose_segment("Order", "sort", list(search.ORDERS), _order_title)
        go_to = control_key("job", "", lambda job_id: change_url(job=job_id.strip()))
        st.text_input("Go to job", key=go_to, placeholder="id", width=140)
    if node is not None:
        _show_list(search.JobFilter(name=name, node=node, finding=finding)._replace(**exact), order)  # type: ignore[arg-type]


def _order_title(order: str) -> str:
    return order if order == "newest" else f"most unused {efficiency_layouts.RANKED_BY[order]}"


@live()
def _show_list(wanted: search.JobFilter, order: str) -> None:
    since, until = chosen_period(datetime.now(UTC))
    wanted = wanted._replace(since=since, until=until)
    with opened([*search.VIEWS, "pending_jobs"]) as connection:
        owner = {"user": wanted.user, "account": wanted.account, "partition": wanted.partition}
        is_about_runs = any(wanted._replace(user=None, account=None, partition=None, since=None))
        pending = [] if is_about_runs else scheduler.pending_jobs(connection, **owner)
        jobs = list(search.find_jobs(connection, wanted, job_thresholds(), order, _MAX_ROWS + 1))
    if pending:
        with st.expander(f"{counted(len(pending), 'job')} waiting"):
            show_linked_rows(scheduler.PENDING, pending[:_MAX_ROWS])
            if pending[_MAX_ROWS:]:
                st.caption(f"These are the oldest {_MAX_ROWS}. The view `pending_jobs` has them all.")
    if not jobs:
        st.info(layouts.NO_MATCH if any(wanted) else layouts.NO_JOBS)
        return
    if any(job.row["origin"] == "simulated" for job in jobs):
        st.info(SIMULATED)
    show_linked_rows(layouts.jobs_table(order), map(layouts.job_row, jobs[:_MAX_ROWS]))
    more = f"These are the first {_MAX_ROWS}; narrow the filters to see others. "
    st.caption(f"{more if jobs[_MAX_ROWS:] else ''}Efficiency is what a job used over what it reserved.")


if job_id := st.query_params.get("job"):
    show_job(job_id, st.query_params.get("run"))
else:
    show_jobs()
