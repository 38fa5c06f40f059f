"""Computes the heat map's value for each GPU, port or node of the cluster."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from statistics import fmean
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from natsort import natsort_keygen

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.expiry import EXPIRED
from rackpulse.analysis.history import MINUTES, NEW_ERRORS, RAW, Resolution, new_errors_sql
from rackpulse.analysis.nodes import GROWTH_WITHIN
from rackpulse.analysis.overview.present import Cluster, latest_rows
from rackpulse.model.catalogue import CPU, GPU, NIC, Family
from rackpulse.model.liveness import STALE_AFTER
from rackpulse.presentation.formatting import duration

_LABELS = {CPU: "''", GPU: DEVICES[GPU].label, NIC: DEVICES[NIC].label}
_PERCENT = range(0, 100, 10)
_COUNT = (0, 1, 10, 100, 1000)


class HeatMetric(NamedTuple):
    title: str
    family: Family
    unit: str
    levels: Sequence[float]
    """The lower bound of each colour. They are fixed, so that a colour always means the same."""
    column: str
    whole: str = ""
    """SQL for the total that the column is shown as a percentage of, if any."""

    @property
    def counts_errors(self) -> bool:
        return self.column == NEW_ERRORS

    @property
    def metric(self) -> str:
        """The metric's name on the Explore page."""
        return f"{self.family.name}.{self.column}"

    def view(self, resolution: Resolution) -> str:
        if resolution == RAW:
            return MINUTES.view(self.family) if self.counts_errors else f"_distinct_{self.family.name}"
        return resolution.view(self.family)

    def views(self, resolution: Resolution) -> list[str]:
        return [self.view(resolution), *["gpu_inventory"] * (self.family is GPU)]

    @property
    def columns(self) -> str:
        """Text that names every column that `heat_by_node` reads."""
        values = self.family.error_counters if self.counts_errors else (self.column, self.whole)
        return " ".join(["tick_s origin kind medium", _LABELS[self.family], *values])

    def span(self, resolution: Resolution) -> timedelta | None:
        """Return the time over which errors are summed: at least one window. None for other metrics."""
        return max(GROWTH_WITHIN, timedelta(seconds=resolution.window_s)) if self.counts_errors else None

    def method(self, resolution: Resolution) -> str:
        """Say how the values were computed."""
        if span := self.span(resolution):
            return f"All error counters together, over the last {duration(span)}."
        if resolution == RAW:
            return f"Means over the last {duration(STALE_AFTER)} and two ticks."
        return f"These are {resolution.label}. {EXPIRED}"


HEATS = {
    "gpu_busy": HeatMetric("GPU busy", GPU, "%", _PERCENT, "util_pct"),
    "gpu_sms": HeatMetric("GPU SMs active", GPU, "%", _PERCENT, "sm_active_pct"),
    "gpu_memory": HeatMetric("GPU memory used", GPU, "%", _PERCENT, "mem_used_bytes", "mem_total_bytes"),
    "gpu_power": HeatMetric("GPU power, of its limit", GPU, "%", _PERCENT, "power_w", "power_limit_w"),
    "gpu_temperature": HeatMetric("GPU temperature", GPU, "°C", (0, *range(45, 90, 5)), "temp_c"),
    "gpu_errors": HeatMetric("New GPU errors", GPU, "", _COUNT, NEW_ERRORS),
    "cpu_busy": HeatMetric("Cores busy", CPU, "%", _PERCENT, "busy_cores", "cores"),
    "memory": HeatMetric("RAM in use", CPU, "%", _PERCENT, "mem_used_bytes", "mem_total_bytes"),
    "port_sent": HeatMetric("Port sending, of its rate", NIC, "%", _PERCENT, "tx_mbps", "1000 * rate_gbps"),
    "port_received": HeatMetric(
        "Port receiving, of its rate", NIC, "%", _PERCENT, "rx_mbps", "1000 * rate_gbps"
    ),
    "port_errors": HeatMetric("New port errors", NIC, "", _COUNT, NEW_ERRORS),
}
SUMMARIES: dict[str, Callable[[Sequence[float]], float]] = {"mean": fmean, "highest": max, "lowest": min}
DeviceValues = Mapping[str, float | None]
"""Each device's value by its name, in natural order. None means not measured."""


def heats_of(cluster: Cluster) -> dict[str, HeatMetric]:
    return {name: heat for name, heat in HEATS.items() if heat.family is not GPU or cluster.has("gpus")}


def heat_by_node(
    connection: DuckDBPyConnection, heat: HeatMetric, cluster: Cluster
) -> dict[str, DeviceValues]:
    """Return the values of each reporting node. Ports are RDMA ports, or Ethernet if the cluster has none."""
    if heat.counts_errors:
        value = f"sum({new_errors_sql(heat.family)})"
    else:
        value = f"avg(100 * {heat.column} / nullif({heat.whole}, 0))" if heat.whole else f"avg({heat.column})"
    condition = "true"
    if heat.family is NIC:
        condition = "kind = 'rdma'" if cluster.has("rdma_ports") else "medium = 'ethernet'"
    columns, resolution = f"node, {_LABELS[heat.family]}, {value}::DOUBLE", cluster.resolution
    found = latest_rows(connection, cluster, heat.view(resolution), columns, condition, heat.span(resolution))
    if heat.family is GPU:  # A GPU that has stopped reporting keeps its place.
        gpus = connection.sql(f"SELECT node, {_LABELS[GPU]}, NULL FROM gpu_inventory").fetchall()
        reporting = {node for node, _, _ in found}
        found = [gpu for gpu in gpus if gpu[0] in reporting] + found
    key = natsort_keygen()
    order = {device: key(device) for device in {device for _, device, _ in found}}
    by_node: dict[str, dict[str, float | None]] = defaultdict(dict)
    for node, device, figure in sorted(found, key=lambda row: order[row[1]]):
        by_node[node][device] = figure
    absent = {*cluster.silent, *cluster.powered_down, *cluster.delayed}
    return {node: devices for node, devices in by_node.items() if node not in absent}


def summarised(devices: DeviceValues, summary: str) -> float | None:
    values = [value for value in devices.values() if value is not None]
    return SUMMARIES[summary](values) if values else None


def ranking(by_node: Mapping[str, DeviceValues]) -> list[tuple[str, str, float]]:
    """Return the node, device and value of every measured device, the lowest value first."""
    measured = (
        (node, device, value)
        for node, devices in by_node.items()
        for device, value in devices.items()
        if value is not None
    )
    return sorted(measured, key=lambda one: (one[2], one[0]))
