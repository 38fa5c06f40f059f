"""Which node the page shows, and which of its tabs."""

import streamlit as st

from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.model.rows import Row


def asked_node() -> str:
    return st.query_params.get("node") or next(iter(known_nodes()), "")


def first_tab(node: Row) -> str:
    """Imported samples say nothing of the present. Imported events are on the first tab, though."""
    has_samples = node["cores"] or node["gpus"] or node["rdma_ports"]
    return "history" if node["origin"] == "imported" and has_samples else "now"
