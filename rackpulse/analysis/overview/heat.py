"""One present figure for each GPU, port or node of the cluster."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from statistics import fmean
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsort_keygen

from rackpulse.analysis.expiry import EXPIRED
from rackpulse.analysis.history import NEW_ERRORS, RAW, Resolution, new_errors_sql
from rackpulse.analysis.nodes import GROWTH_WITHIN
from rackpulse.analysis.overview.present import Cluster, latest_rows
from rackpulse.model.catalogue import CPU, GPU, NIC, Family
from rackpulse.model.liveness import STALE_AFTER
from rackpulse.presentation.formatting import duration

_PERCENT = range(0, 100, 10)
_COUNT = (0, 1, 10, 100, 1000)
_DEVICES = {
    CPU: "''",
    GPU: "'GPU ' || coalesce(device, uuid)",
    NIC: "concat_ws(':', device, nullif(port, 1))",
}


class Heat(NamedTuple):
    title: str
    family: Family
    unit: str
    levels: Sequence[float]
    """Where each colour begins. They are fixed, so that a colour means the same on every day."""
    column: str
    whole: str = ""
    """SQL for what the column is a percentage of."""

    @property
    def counts_errors(self) -> bool:
        return self.column == NEW_ERRORS

    @property
    def metric(self) -> str:
        """Its name in Explore."""
        return f"{self.family.name}.{self.column}"

    def view(self, resolution: Resolution) -> str:
        if resolution == RAW:
            return f"{self.family.name}_1m" if self.counts_errors else f"_distinct_{self.family.name}"
        return self.family.name + resolution.view_suffix

    def views(self, resolution: Resolution) -> list[str]:
        return [self.view(resolution), *["gpu_inventory"] * (self.family is GPU)]

    @property
    def columns(self) -> str:
        """Names all that `heat_by_node` reads."""
        values = self.family.error_counters if self.counts_errors else (self.column, self.whole)
        return " ".join(["tick_s origin kind medium", _DEVICES[self.family], *values])

    def span(self, resolution: Resolution) -> timedelta | None:
        """Over which errors are summed. An hour's window cannot be cut shorter."""
        return max(GROWTH_WITHIN, timedelta(seconds=resolution.window_s)) if self.counts_errors else None

    def method(self, resolution: Resolution) -> str:
        if span := self.span(resolution):
            return f"All error counters together, over the last {duration(span)}."
        if resolution == RAW:
            return f"Means over the last {duration(STALE_AFTER)} and two ticks."
        return f"These are {resolution.label}. {EXPIRED}"


HEATS = {
    "gpu_busy": Heat("GPU busy", GPU, "%", _PERCENT, "util_pct"),
    "gpu_sms": Heat("GPU SMs active", GPU, "%", _PERCENT, "sm_active_pct"),
    "gpu_memory": Heat("GPU memory used", GPU, "%", _PERCENT, "mem_used_bytes", "mem_total_bytes"),
    "gpu_power": Heat("GPU power, of its limit", GPU, "%", _PERCENT, "power_w", "power_limit_w"),
    "gpu_temperature": Heat("GPU temperature", GPU, "°C", (0, *range(45, 90, 5)), "temp_c"),
    "gpu_errors": Heat("New GPU errors", GPU, "", _COUNT, NEW_ERRORS),
    "cpu_busy": Heat("Cores busy", CPU, "%", _PERCENT, "busy_cores", "cores"),
    "memory": Heat("RAM in use", CPU, "%", _PERCENT, "mem_used_bytes", "mem_total_bytes"),
    "port_sent": Heat("Port sending, of its rate", NIC, "%", _PERCENT, "tx_mbps", "1000 * rate_gbps"),
    "port_received": Heat("Port receiving, of its rate", NIC, "%", _PERCENT, "rx_mbps", "1000 * rate_gbps"),
    "port_errors": Heat("New port errors", NIC, "", _COUNT, NEW_ERRORS),
}
SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {"mean": fmean, "highest": max, "lowest": min}
Devices = Mapping[str, float | None]
"""By name, in natural order. None was not measured."""


def heats_of(cluster: Cluster) -> dict[str, Heat]:
    return {name: heat for name, heat in HEATS.items() if heat.family is not GPU or cluster.has("gpus")}


def heat_by_node(connection: DuckDBPyConnection, heat: Heat, cluster: Cluster) -> dict[str, Devices]:
    """Of the nodes that report such devices. Ports are RDMA's, or in a cluster without any, Ethernet's."""
    if heat.counts_errors:
        value = f"sum({new_errors_sql(heat.family)})"
    else:
        value = f"avg(100 * {heat.column} / nullif({heat.whole}, 0))" if heat.whole else f"avg({heat.column})"
    condition = "true"
    if heat.family is NIC:
        condition = "kind = 'rdma'" if cluster.has("rdma_ports") else "medium = 'ethernet'"
    columns, resolution = f"node, {_DEVICES[heat.family]}, {value}::DOUBLE", cluster.resolution
    found = latest_rows(connection, cluster, heat.view(resolution), columns, condition, heat.span(resolution))
    if heat.family is GPU:  # A card that has stopped reporting keeps its place.
        cards = connection.sql(f"SELECT node, {_DEVICES[GPU]}, NULL FROM gpu_inventory").fetchall()
        reporting = {node for node, _, _ in found}
        found = [card for card in cards if card[0] in reporting] + found
    key = natsort_keygen()
    order = {device: key(device) for device in {device for _, device, _ in found}}
    by_node: dict[str, dict[str, float | None]] = defaultdict(dict)
    for node, device, figure in sorted(found, key=lambda row: order[row[1]]):
        by_node[node][device] = figure
    return {node: by_node[node] for node in by_node.keys() - {*cluster.silent, *cluster.delayed}}


def summarised(devices: Devices, summary: str) -> float | None:
    values = [value for value in devices.values() if value is not None]
    return SUMMARIES[summary](values) if values else None


def ranking(by_node: Mapping[str, Devices]) -> list[tuple[str, str, float]]:
    """Node, device and value of all that were measured, the lowest first."""
    measured = (
        (node, device, value)
        for node, devices in by_node.items()
        for device, value in devices.items()
        if value is not None
    )
    return sorted(measured, key=lambda one: (one[2], one[0]))
