"""What the peers spend on storing one rack's samples, and the room that these take there and here."""

from pathlib import Path
from typing import NamedTuple

from benchmarks.costs.loading import HOUR_S, OUR_FOLDER, load, recent_hour_s
from benchmarks.costs.peers import Peer, Prometheus, VictoriaMetrics, require, version_of
from benchmarks.costs.remote_write import request
from benchmarks.costs.workload import RACK_NODES
from benchmarks.pages.build import with_progress
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.table import list_files


class Intake(NamedTuple):
    values_per_cpu_s: float
    """From the first request until all is visible to queries. Start-up and the last merge are free."""
    bytes_per_value: float
    """Of the samples alone. The index would weigh less in a longer run."""
    bytes_per_value_with_index: float


class PeerFigures(NamedTuple):
    version: str
    live: Intake
    batched: Intake


class Figures(NamedTuple):
    ticks_s: range
    values: int
    victoria_metrics: PeerFigures
    prometheus: PeerFigures
    our_bytes_per_value: float
    """Of every table's current Parquet files, whole. Delta's logs, which expire, are left out."""
    our_bytes_by_table: dict[str, int]


def measure(folder: Path, nodes: int = RACK_NODES, ticks: int = 1200) -> Figures:
    """The stores stay in `folder`, for `queries.measure_raw`."""
    require(VictoriaMetrics.program, Prometheus.program)
    start_s = recent_hour_s() - HOUR_S
    ticks_s = range(start_s, start_s + ticks)
    # Requests are made beforehand, so that no peer's idling is counted against it.
    live: list[bytes] = []
    batched: list[bytes] = []
    values = 0
    for by_node in load(folder / OUR_FOLDER, nodes, ticks_s):
        live += (request([points]) for tick in zip(*by_node, strict=True) for points in tick)
        batched += map(request, by_node)
        values += sum(len(points) for of_node in by_node for points in of_node)

    def intake(kind: type[Peer], traffic: str, requests: list[bytes]) -> Intake:
        with kind(folder / f"{kind.program}-{traffic}") as peer:
            before_s = peer.cpu_s()
            peer.write(with_progress(requests, f"Writing to {kind.program}, {traffic}"))
            peer.flush()
            cpu_s = peer.cpu_s() - before_s
            size = peer.compact()
            peer.check_count(values, ticks_s)
        return Intake(values / cpu_s, size.samples_bytes / values, sum(size) / values)

    victoria_metrics, prometheus = (
        PeerFigures(version_of(kind.program), intake(kind, "live", live), intake(kind, "batched", batched))
        for kind in (VictoriaMetrics, Prometheus)
    )
    by_table = {
        name: sum(file.size_bytes for file in list_files(table.snapshot))
        for name, table in Store(folder / OUR_FOLDER).open_tables().items()
    }
    return Figures(ticks_s, values, victoria_metrics, prometheus, sum(by_table.values()) / values, by_table)
