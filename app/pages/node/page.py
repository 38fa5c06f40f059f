"""The page of one node, with its tabs Now, History and Logs."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.clocks import is_delayed
from rackpulse.analysis.jobs import search
from rackpulse.analysis.nodes import SNAPSHOT_VIEWS, node_snapshot
from rackpulse.app.components.action_forms import show_node_controls
from rackpulse.app.components.cluster import known_clocks, known_nodes
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.links import link
from rackpulse.app.components.node_status import show_status
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line, show_title
from rackpulse.app.components.url import change_url, control_key
from rackpulse.app.pages.node import gpus, host, ports
from rackpulse.app.pages.node.history import show_history
from rackpulse.app.pages.node.logs import show_logs
from rackpulse.app.pages.node.summary import show_problems, show_summary
from rackpulse.app.pages.routes import asked_node, first_tab
from rackpulse.app.settings import node_labels
from rackpulse.config.labels import labels_of

ORIGIN_NOTICES = {
    "simulated": "This node is simulated: none of its figures was measured.",
    "imported": "This node's latest figures were imported from a file.",
}


def choose_node(names: list[str], asked: str) -> str | None:
    chosen = asked if asked in names else None
    key = control_key("node", chosen, lambda name: change_url(node=name))
    st.selectbox("Node", names, names.index(chosen) if chosen else None, key=key, width=320)
    return chosen


@live()
def rerun_on_new_nodes(names: list[str]) -> None:
    """Draw the page again when the list of nodes changes."""
    if list(known_nodes()) != names:
        st.rerun()


@live()
def show_state(node: str) -> None:
    summary, clocks = known_nodes()[node], known_clocks()
    is_late = summary["origin"] == "imported" or is_delayed(clocks, node)
    with opened(SNAPSHOT_VIEWS) as connection:
        state = node_snapshot(
            connection, node, summary["last_seen"], datetime.now(UTC), clocks.ahead(node), is_late
        )
    show_summary(summary, state, clocks)
    show_problems(node, state)
    gpus.show_gpus(state)
    ports.show_fabric(node, state)
    gpus.show_topology(state)
    host.show_node_jobs(node, state)
    host.show_processes(state)
    host.show_host(state)


@live()
def show_controls(node: str) -> None:
    summary = known_nodes()[node]
    show_node_controls(node, summary["origin"], summary["alerts"])


def explain_absence(node: str) -> None:
    with opened(search.VIEWS) as connection:
        has_jobs = node in search.nodes_of_jobs(connection)
    if has_jobs:
        st.info("The store has no samples of this node. It knows only that jobs ran on it.")
        show_line(Span(f"All jobs that had {node}", link=link("jobs", on=node)))
    else:
        st.warning(
            "The store has no node of this name. It has never been seen, or its agent goes by another name."
        )
        st.text(node)


names, asked = list(known_nodes()), asked_node()
if not names or (chosen := choose_node(names, asked)) is None:
    st.title("Node", anchor=False)
    if asked:
        explain_absence(asked)
    rerun_on_new_nodes(names)
else:
    show_title(chosen)
    summary = known_nodes()[chosen]
    if notice := ORIGIN_NOTICES.get(summary["origin"]):
        st.info(notice)
    if labels := labels_of(node_labels(), chosen):
        show_line(Span(" · ".join(f"{name} {value}" for name, value in labels.items()), "faint"))
    show_controls(chosen)
    show_status(chosen)
    tabs = {"now": show_state, "history": show_history, "logs": show_logs}
    tab = choose_segment("Show", "tab", list(tabs), default=first_tab(summary), label_visibility="collapsed")
    tabs[tab](chosen)
