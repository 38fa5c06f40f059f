"""Which nodes the cluster has, which of them report, and what is firing."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import Filter, Listing, select_alerts, sift
from rackpulse.analysis.clocks import Clocks, compare_clocks
from rackpulse.analysis.queries import select
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import is_stale

VIEWS = ("alerts", "cpu_1h")
RETIRED_AFTER = timedelta(days=7)
_TICKS = "SELECT node, arg_max(tick_s, ts) AS tick_s FROM cpu_1h WHERE ts >= $since GROUP BY node"
_LONGEST_TICKS = timedelta(hours=3)


class Present(NamedTuple):
    as_of: datetime
    """The newest sample. If the pipeline stops, this is the cluster as it was last known."""
    nodes: list[Row]
    """From `list_nodes`, with `tick_s`, `is_silent`, `is_delayed`, and `seen_at` by the reader's clock."""
    firing: Listing
    clocks: Clocks

    @property
    def silent(self) -> list[str]:
        return [node["node"] for node in self.nodes if node["is_silent"]]

    @property
    def delayed(self) -> list[str]:
        """The nodes whose samples arrive, but late, as from a backlog."""
        return [node["node"] for node in self.nodes if node["is_delayed"]]

    @property
    def newest_tick_s(self) -> float:
        """Of the node that sent the newest sample."""
        return float(max(self.nodes, key=lambda node: node["seen_at"])["tick_s"])

    def has(self, devices: str) -> bool:
        """`gpus` or `rdma_ports`."""
        return any(node[devices] for node in self.nodes)


def present(connection: DuckDBPyConnection, listed: Iterable[Row], now: datetime) -> Present:
    """Of the nodes that `list_nodes` has `listed`: not the imported, nor the long silent without an alert."""
    known = [node for node in listed if node["origin"] != "imported"]
    clocks = compare_clocks(connection, known, now)
    as_of = clocks.newest() or now
    since = as_of - _LONGEST_TICKS + min([timedelta(), *map(clocks.ahead, clocks.by_node)])
    ticks_s = {row["node"]: row["tick_s"] for row in select(connection, _TICKS, since=since)}
    nodes: list[Row] = []
    for node in known:
        seen_at, tick_s = clocks.seen_at(node["node"]), ticks_s.get(node["node"], 0)
        if node["alerts"] or as_of - seen_at < RETIRED_AFTER:
            is_behind = seen_at < as_of and is_stale(seen_at, tick_s, as_of)
            arrives = bool(node["received_at"]) and not is_stale(node["received_at"], tick_s, now)
            states = {"is_silent": is_behind and not arrives, "is_delayed": is_behind and arrives}
            nodes.append({**node, "seen_at": seen_at, "tick_s": tick_s, **states})
    firing = sift(select_alerts(connection, "state = 'firing'"), Filter(), with_silenced=False)
    return Present(as_of, nodes, firing, clocks)
