"""The nodes, each linked to its page."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.layouts import SIMULATED
from rackpulse.analysis.wording import age, size
from rackpulse.app.alerts.cells import alert_links
from rackpulse.app.known_nodes import known_nodes
from rackpulse.app.store import live
from rackpulse.app.tables import Cell, Items, Span, measured, node_span, show_table


@live()
def show_nodes() -> None:
    nodes = known_nodes().values()
    if not nodes:
        return
    if any(node["origin"] == "simulated" for node in nodes):
        st.info(SIMULATED)
    now = datetime.now(UTC)
    rows: list[list[Cell]] = [
        [
            node_span(node["node"]),
            age(node["last_seen"], now),
            measured(node["cores"]),
            measured(node["mem_total_bytes"], size),
            str(node["gpus"]),
            str(node["rdma_ports"]),
            Items(alert_links(node["alerts"])) if node["alerts"] else Span("none", "faint"),
            node["origin"],
        ]
        for node in nodes
    ]
    show_table(["Node", "Last seen", "Cores", "RAM", "GPUs", "RDMA ports", "Firing alerts", "Origin"], rows)


st.title("Nodes", anchor=False)
show_nodes()
