"""The list of nodes. It takes all of history to make, so the parts of a page and all viewers share it."""

from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from rackpulse.analysis.clocks import Clocks, compare_clocks
from rackpulse.analysis.nodes import list_nodes
from rackpulse.app.components.store import REFRESH_S, opened
from rackpulse.config.loading import load_settings
from rackpulse.model.rows import Row


def known_nodes() -> dict[str, Row]:
    """`list_nodes`, by name."""
    return _read(load_settings().data)[0]


def known_clocks() -> Clocks:
    return _read(load_settings().data)[1]


# An empty list is not kept.
@st.cache_resource(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda known: bool(known[0]))
def _read(store: Path) -> tuple[dict[str, Row], Clocks]:
    with opened(["nodes", "alerts"]) as connection:
        nodes = list_nodes(connection)
        sampled = (row for row in nodes if row["origin"] != "imported")
        return {row["node"]: row for row in nodes}, compare_clocks(connection, sampled, datetime.now(UTC))
