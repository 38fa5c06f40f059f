"""The cluster now, or at the end of the chosen range. The parts of the overview share it."""

from datetime import UTC, datetime

import streamlit as st

from rackpulse.analysis.alerts.revisions import firing_at
from rackpulse.analysis.overview import past
from rackpulse.analysis.overview.present import VIEWS, Cluster, present
from rackpulse.app.components.known_nodes import known_nodes
from rackpulse.app.components.period import chosen_period
from rackpulse.app.components.store import REFRESH_S, cached_per_viewer, current_access, opened


@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda cluster: bool(cluster.nodes))
def cluster_now() -> Cluster:
    listed = known_nodes().values()
    with opened(VIEWS, named_in="tick_s") as connection:
        return present(connection, listed, datetime.now(UTC))


def chosen_cluster() -> Cluster:
    now = datetime.now(UTC)
    _, until = chosen_period(now)
    if until and until < now and st.query_params.get("until"):
        return _cluster_at(until.replace(microsecond=0))
    return cluster_now()


@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False)
def _cluster_at(moment: datetime) -> Cluster:
    listed, firing = known_nodes().values(), firing_at(current_access().files().folder, moment)
    with opened(past.VIEWS, past.COLUMNS) as connection:
        return past.past(connection, listed, firing, moment, datetime.now(UTC))
