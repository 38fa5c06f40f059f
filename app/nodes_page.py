"""The nodes, each linked to its page."""

from datetime import UTC, datetime
from urllib.parse import urlencode

import streamlit as st

from rackpulse.analysis.layouts import NO_SAMPLES, SIMULATED
from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.wording import age, size
from rackpulse.app.alerts.cells import alert_links
from rackpulse.app.store import REFRESH_S, opened
from rackpulse.app.tables import Cell, Items, Span, measured, show_table


@st.fragment(run_every=REFRESH_S)
def show_nodes() -> None:
    with opened(["nodes", "alerts"]) as connection:
        nodes = list_nodes(connection)
    if not nodes:
        st.info(NO_SAMPLES)
        return
    if any(node["origin"] == "simulated" for node in nodes):
        st.info(SIMULATED)
    now = datetime.now(UTC)
    rows: list[list[Cell]] = [
        [
            Span(node["node"], link="node?" + urlencode({"node": node["node"]})),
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


if "node" in st.query_params:
    st.switch_page("node_page.py", query_params=st.query_params.to_dict())
st.title("Nodes", anchor=False)
show_nodes()
