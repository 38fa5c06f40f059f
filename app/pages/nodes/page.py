"""The list of nodes, each linked to its page."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.app.components.cluster import cluster_now, known_clocks, known_nodes, scheduler_states
from rackpulse.app.components.controls import node_filter
from rackpulse.app.components.node_status import state_cell
from rackpulse.app.components.store import live
from rackpulse.app.components.tables import Cell, Span, measured, node_span, show_table
from rackpulse.app.pages.alerts.cells import alerts_cell
from rackpulse.model.jobs.node_states import OUT_OF_SERVICE
from rackpulse.presentation.formatting import age, clock_skew, counted, size
from rackpulse.presentation.layouts import SIMULATED


@live()
def show_nodes() -> None:
    nodes = known_nodes().values()
    if not nodes:
        return
    if any(node["origin"] == "simulated" for node in nodes):
        st.info(SIMULATED)
    now, is_chosen, clocks = datetime.now(UTC), node_filter(known_nodes()), known_clocks()
    silent, states = set(cluster_now().silent), scheduler_states()
    troubled = silent | {name for name, state in states.items() if state["state"] in OUT_OF_SERVICE}
    troubled |= {node["node"] for node in nodes if node["alerts"] or clocks.skew(node["node"])}

    def last_seen(name: str, ts: datetime) -> Cell:
        seen = Span(age(ts - clocks.ahead(name), now), "warn" if name in silent else "plain")
        return [seen, Span(clock_skew(skew), "warn")] if (skew := clocks.skew(name)) else seen

    chosen = [node for node in nodes if is_chosen(node["node"])]
    chosen.sort(key=lambda node: node["node"] not in troubled)
    rows: list[list[Cell]] = [
        [
            node_span(node["node"]),
            last_seen(node["node"], node["last_seen"]),
            *([state_cell(states.get(node["node"]))] if states else []),
            measured(node["cores"]),
            measured(node["mem_total_bytes"], size),
            str(node["gpus"]),
            str(node["rdma_ports"]),
            alerts_cell(node["alerts"])
            if node["alerts"]
            else Span("not judged" if node["origin"] == "imported" else "none", "faint"),
            node["origin"],
        ]
        for node in chosen
    ]
    headings = ["Node", "Last seen", *(["Scheduler"] if states else []), "Cores", "RAM", "GPUs", "RDMA ports"]
    show_table([*headings, "Firing alerts", "Origin"], rows)
    st.caption(
        f"{len(chosen):,} of {counted(len(nodes), 'node')}. "
        "Those that are silent or out of service, or have alerts or a wrong clock, come first."
    )


st.title("Nodes", anchor=False)
show_nodes()
