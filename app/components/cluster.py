"""What several pages need to know about the cluster: its nodes, their state and clocks, and its imports."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import streamlit as st

from rackpulse.analysis.alerts.revisions import firing_at
from rackpulse.analysis.clocks import VIEWS as CLOCK_VIEWS
from rackpulse.analysis.clocks import Clocks, compare_clocks, read_all_clocks, read_clocks
from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview import past
from rackpulse.analysis.overview.present import VIEWS, Cluster, present
from rackpulse.analysis.queries import select
from rackpulse.app.components.period import Bounds, chosen_period
from rackpulse.app.components.store import REFRESH_S, cached_per_viewer, current_access, opened
from rackpulse.model.rows import Row

_IMPORTED_JOBS = """SELECT min(started_at) AS first_seen,
        max(coalesce(ended_at, started_at + to_seconds(elapsed_s), started_at)) AS last_seen
    FROM jobs WHERE origin = 'imported' HAVING count(*) > 0"""


def known_nodes() -> dict[str, Row]:
    """Return every node in the store, by name. Every page needs it, so the list is cached."""
    return _read_nodes()[0]


def known_clocks() -> Clocks:
    return _read_nodes()[1]


# An empty list is not cached, so that the first node appears at once.
@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda known: bool(known[0]))
def _read_nodes() -> tuple[dict[str, Row], Clocks]:
    with opened(["nodes", "alerts"]) as connection:
        nodes = list_nodes(connection)
        sampled = (row for row in nodes if row["origin"] != "imported")
        return {row["node"]: row for row in nodes}, compare_clocks(connection, sampled, datetime.now(UTC))


def newest_sample_time(now: datetime) -> datetime | None:
    return current_clocks(now).newest()


def current_clocks(now: datetime) -> Clocks:
    """Read the nodes' clocks. The slower, complete read is needed only when samples have stopped arriving."""
    with opened(CLOCK_VIEWS) as connection:
        clocks = read_clocks(connection, now)
    if (newest := clocks.newest()) and now - newest < timedelta(minutes=1):
        return clocks
    with opened(["nodes", "alerts"]) as connection:
        return read_all_clocks(connection, now)


@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False, validate=lambda cluster: bool(cluster.nodes))
def cluster_now() -> Cluster:
    listed = known_nodes().values()
    with opened(VIEWS, named_in="tick_s") as connection:
        return present(connection, listed, datetime.now(UTC))


def scheduler_states() -> dict[str, Row]:
    return {node["node"]: node["scheduler"] for node in cluster_now().nodes if node["scheduler"]}


def chosen_cluster() -> Cluster:
    """Return the cluster's state at the end of the chosen range, which is usually now."""
    now = datetime.now(UTC)
    _, until = chosen_period(now)
    if until and until < now and st.query_params.get("until"):
        return _cluster_at(until.replace(microsecond=0))
    return cluster_now()


@cached_per_viewer(ttl=REFRESH_S / 2, show_spinner=False)
def _cluster_at(moment: datetime) -> Cluster:
    listed = known_nodes().values()
    with opened(past.VIEWS, past.COLUMNS) as connection:
        firing = firing_at(current_access().files().data, moment)
        return past.past(connection, listed, firing, moment, datetime.now(UTC))


def imported_jobs() -> list[Row]:
    """Return one row with the `first_seen` and `last_seen` of all imported jobs, or no row."""
    with opened(["jobs"]) as connection:
        return select(connection, _IMPORTED_JOBS)


def imported_range(seen: Iterable[Row]) -> Bounds | None:
    """Return the range of whole minutes that covers every row's `first_seen` and `last_seen`."""
    if not (ends := [row[end] for row in seen for end in ("first_seen", "last_seen") if row[end]]):
        return None
    since, until = (end.replace(second=0, microsecond=0) for end in (min(ends), max(ends)))
    return (since, until + timedelta(minutes=1)) if since < datetime.now(UTC) else None
