"""What processors cost behind Kafka: at the pace of the clock, and with a backlog."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from rich.console import Console
from rich.progress import track

from benchmarks.costs import workload
from benchmarks.costs.load import Agents, on_time
from benchmarks.costs.site import PARTITIONS, Site, cpu_s, peak_bytes
from rackpulse.model import Sample


class Cost(NamedTuple):
    values: int
    processors_s: list[float]
    """CPU time from the moment when they had their partitions."""
    broker_s: float
    peak_bytes: int
    """Of the largest processor."""
    partitions: list[int]

    @property
    def values_per_cpu_s(self) -> float:
        return self.values / sum(self.processors_s)

    @property
    def values_per_cpu_s_with_broker(self) -> float:
        return self.values / (sum(self.processors_s) + self.broker_s)


class Live(NamedTuple):
    cost: Cost
    lags_s: list[float]
    """The age of the last tick whose messages were stored: its mean in each fifth of the run."""


def tracked(start_s: int, count: int, title: str) -> Iterator[list[Sample]]:
    ticks = islice(workload.ticks(start_s), count)
    yield from track(ticks, title, count, console=Console(stderr=True), transient=True, refresh_per_second=1)


def measure_live(folder: Path, nodes: int, seconds: int, processors: int = 1) -> Live:
    with Site(folder) as site, Agents(site.port, nodes, PARTITIONS) as agents:
        site.start_broker()
        site.start_processors(processors)
        before_s, start_s, lags_s, sent = _spent_s(site), int(time.time()) + 2, [], []
        for number, rack in enumerate(on_time(tracked(start_s, seconds, f"{nodes:,} nodes, live"))):
            agents.send_tick(rack, is_last=number == seconds - 1)
            sent.append(agents.messages)
            lags_s.append(time.time() - start_s - bisect_left(sent, site.stored_messages()))
        fifth = len(lags_s) // 5
        return Live(
            _cost(site, agents, before_s), [mean(lags_s[n * fifth : (n + 1) * fifth]) for n in range(5)]
        )


def measure_backlog(folder: Path, nodes: int, ticks: int) -> Cost:
    with Site(folder) as site, Agents(site.port, nodes, PARTITIONS) as agents:
        site.start_broker()
        broker_s = cpu_s(site.broker)
        racks = tracked(int(time.time()) - ticks, ticks, f"{nodes:,} nodes, a backlog of {ticks:,} s")
        for number, rack in enumerate(racks):
            agents.send_tick(rack, is_last=number == ticks - 1)
        site.start_processors(1)
        return _cost(site, agents, [broker_s, *_spent_s(site)[1:]])


def _spent_s(site: Site) -> list[float]:
    return [cpu_s(one) for one in (site.broker, *site.processors)]


def _cost(site: Site, agents: Agents, before_s: list[float]) -> Cost:
    site.wait_until_stored(agents.messages)
    broker_s, *processors_s = (now - then for now, then in zip(_spent_s(site), before_s, strict=True))
    site.check_rows(agents.samples)
    largest = max(map(peak_bytes, site.processors))
    return Cost(agents.values, processors_s, broker_s, largest, site.owned_partitions())
