"""The cluster as it was at an earlier moment."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from duckdb import DuckDBPyConnection

from rackpulse.analysis import expiry, scheduler
from rackpulse.analysis.alerts.search import AlertFilter, alerts_by_node, filter_alerts
from rackpulse.analysis.clocks import Clock, Clocks, reported_skew
from rackpulse.analysis.history import RAW, RESOLUTIONS
from rackpulse.analysis.overview.present import RETIRED_AFTER, Cluster, latest_rows, read_ticks_s
from rackpulse.model import Alert
from rackpulse.model.catalogue import CPU, GPU, NIC
from rackpulse.model.rows import Row

_FAMILIES = (CPU, GPU, NIC)
VIEWS = (*scheduler.VIEWS, *(tier.view(family) for family in _FAMILIES for tier in RESOLUTIONS))
COLUMNS = "tick_s origin samples"
"""Text that names every column that is read from `VIEWS`."""


def past(
    connection: DuckDBPyConnection,
    listed: Iterable[Row],
    firing: Sequence[Alert],
    moment: datetime,
    now: datetime,
) -> Cluster:
    """Return the cluster at `moment`. `listed` is from `list_nodes`, and `firing` from `firing_at`."""
    alerts = alerts_by_node(firing)
    skews = {alert.node: reported_skew(alert) for alert in firing if alert.rule == "clock_skew"}
    known = [node for node in listed if node["origin"] != "imported"]
    skew_of = {node["node"]: skews.get(node["node"], timedelta()) for node in known}
    clocks = Clocks({name: Clock(moment + skew, None, skew) for name, skew in skew_of.items()}, moment)
    ticks_s = read_ticks_s(connection, clocks, moment)
    nodes: list[Row] = [
        {**node, "alerts": alerts[node["node"]], "tick_s": ticks_s.get(node["node"], 0), "is_delayed": False}
        for node in known
        if node["first_seen"] - skew_of[node["node"]] <= moment
        and (alerts[node["node"]] or moment - node["last_seen"] < RETIRED_AFTER)
    ]
    last_minute = expiry.ReadPeriod(moment - timedelta(minutes=1), moment, now)
    resolution = expiry.finest_kept(connection, [CPU], RAW, last_minute)
    cluster = Cluster(
        moment, nodes, filter_alerts(firing, AlertFilter(), with_silenced=False), clocks, "past", resolution
    )
    reporting = {
        name
        for family in _FAMILIES
        for name, _ in latest_rows(connection, cluster, resolution.view(family), "node, count(*)")
    }
    # If no node has samples, the pipeline may have been down, so no node is called silent.
    nodes = [{**node, "is_silent": bool(reporting) and node["node"] not in reporting} for node in nodes]
    nodes = scheduler.with_states(connection, nodes, moment)
    return cluster._replace(nodes=nodes, state="past" if reporting else "unsampled")
