"""Which nodes the cluster has, which of them report, and what is firing."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Literal, NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis import scheduler
from rackpulse.analysis.alerts.search import (
    AlertFilter,
    AlertListing,
    filter_alerts,
    firing_alerts,
)
from rackpulse.analysis.clocks import Clocks, aligned, aligned_rows, caught_up_to, compare_clocks
from rackpulse.analysis.history import RAW, Resolution
from rackpulse.analysis.queries import select
from rackpulse.model.liveness import SILENT_AFTER_S_SQL, STALE_AFTER, is_stale, silent_after_s
from rackpulse.model.rows import Row

VIEWS = ("alerts", "cpu_1h", *scheduler.VIEWS)
RETIRED_AFTER = timedelta(days=7)
_TICKS = (
    "SELECT node, arg_max(tick_s, ts) AS tick_s FROM cpu_1h WHERE ts BETWEEN $since AND $until GROUP BY node"
)
_TICK_LOOK_BACK = timedelta(hours=3)
State = Literal["current", "catching up", "stopped", "past", "unsampled"]
"""The last two describe an earlier moment: `past` if any node has samples of it, else `unsampled`."""


class Cluster(NamedTuple):
    as_of: datetime
    """The time of the newest sample, however old, or the earlier moment that was asked for."""
    nodes: list[Row]
    """Rows of `list_nodes`, plus `tick_s`, `is_silent`, `is_delayed`, `seen_at` and what `with_states` adds.

    At an earlier moment they lack `seen_at`.
    """
    firing: AlertListing
    clocks: Clocks
    state: State
    resolution: Resolution = RAW
    """The finest resolution that has not expired at `as_of`."""

    @property
    def is_past(self) -> bool:
        return self.state in ("past", "unsampled")

    @property
    def silent(self) -> list[str]:
        return [node["node"] for node in self.nodes if node["is_silent"]]

    @property
    def powered_down(self) -> list[str]:
        return [node["node"] for node in self.nodes if node["is_powered_down"]]

    @property
    def delayed(self) -> list[str]:
        """The nodes whose samples arrive, but late, as from a backlog."""
        return [node["node"] for node in self.nodes if node["is_delayed"]]

    @property
    def newest_tick_s(self) -> float:
        """The sampling interval of the node that sent the newest sample."""
        return float(max(self.nodes, key=lambda node: node["seen_at"])["tick_s"])

    def has(self, devices: str) -> bool:
        """Whether any node has such devices: `gpus` or `rdma_ports`."""
        return any(node[devices] for node in self.nodes)


def present(connection: DuckDBPyConnection, listed: Iterable[Row], now: datetime) -> Cluster:
    """Return the cluster now, from `list_nodes`. Omit imported nodes, and long silent ones without alerts."""
    known = [node for node in listed if node["origin"] != "imported"]
    clocks = compare_clocks(connection, known, now)
    as_of = clocks.newest() or now
    ticks_s = read_ticks_s(connection, clocks, as_of)
    nodes: list[Row] = []
    for node in known:
        seen_at, tick_s = clocks.seen_at(node["node"]), ticks_s.get(node["node"], 0)
        if node["alerts"] or as_of - seen_at < RETIRED_AFTER:
            is_behind = seen_at < as_of and is_stale(seen_at, tick_s, as_of)
            is_arriving = bool(node["received_at"]) and not is_stale(node["received_at"], tick_s, now)
            states = {"is_silent": is_behind and not is_arriving, "is_delayed": is_behind and is_arriving}
            nodes.append({**node, "seen_at": seen_at, "tick_s": tick_s, **states})
    nodes = scheduler.with_states(connection, nodes, max(as_of, now) + STALE_AFTER)
    firing = filter_alerts(firing_alerts(connection), AlertFilter(), with_silenced=False)
    cluster = Cluster(as_of, nodes, firing, clocks, "current")
    if caught_up_to(clocks):
        return cluster._replace(state="catching up")
    has_stopped = nodes and is_stale(as_of, cluster.newest_tick_s, now)
    return cluster._replace(state="stopped") if has_stopped else cluster


def read_ticks_s(connection: DuckDBPyConnection, clocks: Clocks, as_of: datetime) -> dict[str, float]:
    """Return each node's sampling interval at `as_of`."""
    aheads = [timedelta(), *map(clocks.ahead, clocks.by_node)]
    rows = select(connection, _TICKS, since=as_of - _TICK_LOOK_BACK + min(aheads), until=as_of + max(aheads))
    return {row["node"]: row["tick_s"] for row in rows}


def latest_rows(
    connection: DuckDBPyConnection,
    cluster: Cluster,
    view: str,
    columns: str,
    condition: str = "true",
    within: timedelta | None = None,
) -> list[tuple[Any, ...]]:
    """Aggregate `columns` over the view's rows at `cluster.as_of`, or over those `within` a span before it.

    Without `within`, these are the rows that are not yet stale, or the window that contains that time.
    """
    window_s = cluster.resolution.window_s
    if within:
        reach, reach_sql = within, str(within.total_seconds())
    else:
        longest_tick_s = max((node["tick_s"] for node in cluster.nodes), default=0)
        reach = timedelta(seconds=max(window_s, silent_after_s(longest_tick_s)))
        reach_sql = f"greatest({window_s}, {SILENT_AFTER_S_SQL})"
    # A window that starts at an earlier moment holds only what came after it.
    is_before = "ts < $as_of" if cluster.is_past else "ts <= $as_of"
    query = f"""SELECT {columns} FROM {aligned_rows(view)}
        WHERE {is_before} AND epoch($as_of) - epoch(ts) <= {reach_sql}
            AND origin != 'imported' AND {condition}
        GROUP BY ALL"""
    with aligned(connection, cluster.clocks, cluster.as_of - reach, cluster.as_of):
        return connection.execute(query, {"as_of": cluster.as_of}).fetchall()
