"""The list of nodes. It takes all of history to make, so the parts of a page and all viewers share it."""

from pathlib import Path

import streamlit as st

from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.queries import Row
from rackpulse.app.store import REFRESH_S, opened
from rackpulse.model.settings_loading import load_settings


def known_nodes() -> dict[str, Row]:
    """`list_nodes`, by name."""
    return _read(load_settings().data)


@st.cache_resource(ttl=REFRESH_S / 2, show_spinner=False, validate=bool)  # An empty list is not kept.
def _read(store: Path) -> dict[str, Row]:
    with opened(["nodes", "alerts"]) as connection:
        return {row["node"]: row for row in list_nodes(connection)}
