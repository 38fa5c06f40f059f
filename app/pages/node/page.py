"""Everything about one node."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.nodes import STATE_VIEWS, node_state
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.known_nodes import known_clocks, known_nodes
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import show_title
from rackpulse.app.pages.node import fabric, gpus, host, overview, software, trouble
from rackpulse.app.pages.node.history import show_history
from rackpulse.app.pages.node.logs import show_logs


def choose_node(names: list[str], asked: str) -> str | None:
    # Binding the widget to the URL would quietly show another node for a link to an unknown one.
    st.session_state["chosen_node"] = asked if asked in names else None
    return st.selectbox(
        "Node",
        names,
        index=None,
        key="chosen_node",
        on_change=lambda: st.query_params.update(node=st.session_state.chosen_node or names[0]),
        width=320,
    )


@live()
def wait_for_other_nodes(names: list[str]) -> None:
    if list(known_nodes()) != names:
        st.rerun()


@live()
def show_state(node: str) -> None:
    summary, clocks = known_nodes()[node], known_clocks()
    with opened(STATE_VIEWS) as connection:
        state = node_state(connection, node, summary["last_seen"], datetime.now(UTC), clocks.ahead(node))
    overview.show_headline(summary, state, clocks)
    trouble.show_trouble(node, state)
    gpus.show_cards(state)
    fabric.show_fabric(node, state)
    gpus.show_nvlink(state)
    software.show_jobs(state)
    software.show_processes(state)
    host.show_host(state)


names = list(known_nodes())
asked = st.query_params.get("node", names[0] if names else "")
if not names:
    st.title("Node", anchor=False)
    wait_for_other_nodes(names)
elif (chosen := choose_node(names, asked)) is None:
    st.warning(
        "The store has no node of this name. It has never been seen, or its agent goes by another name."
    )
    st.text(asked)
    wait_for_other_nodes(names)
else:
    show_title(chosen)
    overview.show_origin(known_nodes()[chosen])
    tabs = {"now": show_state, "history": show_history, "logs": show_logs}
    tab = choose_segment("Show", "tab", list(tabs), label_visibility="collapsed")
    tabs[tab](chosen)
