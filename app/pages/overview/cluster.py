"""The cluster's present, which the parts of the overview and all its viewers share."""

from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from rackpulse.analysis.overview.present import VIEWS, Present, present
from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.app.components.store import REFRESH_S, opened
from rackpulse.config.loading import load_settings


def cluster_now() -> Present:
    return _read(load_settings().data)


@st.cache_resource(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda cluster: bool(cluster.nodes))
def _read(store: Path) -> Present:
    listed = known_nodes().values()
    with opened(VIEWS, named_in="tick_s") as connection:
        return present(connection, listed, datetime.now(UTC))
