"""Everything about one node."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.backlog import is_delayed
from rackpulse.analysis.jobs import search
from rackpulse.analysis.nodes import STATE_VIEWS, node_state
from rackpulse.app.components.address import change_address, control_key
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.known_nodes import known_clocks, known_nodes
from rackpulse.app.components.links import link
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, show_line, show_title
from rackpulse.app.pages.node import fabric, gpus, host, overview, software, trouble
from rackpulse.app.pages.node.choice import asked_node, first_tab
from rackpulse.app.pages.node.history import show_history
from rackpulse.app.pages.node.logs import show_logs


def choose_node(names: list[str], asked: str) -> str | None:
    chosen = asked if asked in names else None
    key = control_key("node", chosen, lambda name: change_address(node=name))
    st.selectbox("Node", names, names.index(chosen) if chosen else None, key=key, width=320)
    return chosen


@live()
def wait_for_other_nodes(names: list[str]) -> None:
    if list(known_nodes()) != names:
        st.rerun()


@live()
def show_state(node: str) -> None:
    summary, clocks = known_nodes()[node], known_clocks()
    is_late = summary["origin"] == "imported" or is_delayed(clocks, node)
    with opened(STATE_VIEWS) as connection:
        state = node_state(
            connection, node, summary["last_seen"], datetime.now(UTC), clocks.ahead(node), is_late
        )
    overview.show_headline(summary, state, clocks)
    trouble.show_trouble(node, state)
    gpus.show_cards(state)
    fabric.show_fabric(node, state)
    gpus.show_nvlink(state)
    software.show_jobs(state)
    software.show_processes(state)
    host.show_host(state)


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
    wait_for_other_nodes(names)
else:
    show_title(chosen)
    overview.show_origin(known_nodes()[chosen])
    tabs = {"now": show_state, "history": show_history, "logs": show_logs}
    tab = choose_segment(
        "Show", "tab", list(tabs), default=first_tab(known_nodes()[chosen]), label_visibility="collapsed"
    )
    tabs[tab](chosen)
