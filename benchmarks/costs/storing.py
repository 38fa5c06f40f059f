"""The CPU time that the peers spend on storing one rack's samples."""

from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.costs.loading import HOUR_S, by_node, recent_hour_s, sent_messages, series_by_node
from benchmarks.costs.peers import Peer, Prometheus, VictoriaMetrics, require, version_of
from benchmarks.costs.remote_write import requests
from benchmarks.costs.series import Series
from benchmarks.costs.workload import RACK_NODES
from benchmarks.pages.build import with_progress
from rackpulse.model.units import MILLI

_REQUEST_S = {"live": 1, "batched": 60}
_WARM_UP_S = 60
"""Not counted, because in a run this short the peers' indexing of new series would weigh too much."""


class Intake(NamedTuple):
    peer: str
    """Its name and version."""
    traffic: str
    values: int
    cpu_s: float
    """From the end of the warm-up until all is visible to queries. The last merge is free."""


def measure(folder: Path, nodes: int = RACK_NODES, ticks: int = 120) -> list[Intake]:
    require(VictoriaMetrics.program, Prometheus.program)
    start_s = recent_hour_s() - HOUR_S
    ticks_s = range(start_s - _WARM_UP_S, start_s + ticks)
    series = list(series_by_node(by_node(chain.from_iterable(sent_messages(nodes, ticks_s)))))
    times_ms = np.concatenate([one.times_ms for of_node in series for one in of_node])
    values = int(np.sum(times_ms >= start_s * MILLI))

    def cpu_s(peer: Peer, by_start: dict[int, list[bytes]]) -> float:
        peer.write(body for second in by_start if second < start_s for body in by_start[second])
        peer.flush()
        before_s = peer.cpu_s()
        for second in with_progress([one for one in by_start if one >= start_s], f"Feeding {peer.program}"):
            peer.write(by_start[second])
        peer.flush()
        spent_s = peer.cpu_s() - before_s
        peer.check_count(len(times_ms), ticks_s)
        return spent_s

    intakes = []
    for traffic, span_s in _REQUEST_S.items():
        # Requests are made beforehand, so that no peer's idling is counted against it.
        by_start = _requests_by_start(series, span_s)
        for kind in (VictoriaMetrics, Prometheus):
            with kind(folder / f"{kind.program}-{traffic}") as peer:
                name = f"{kind.__name__} {version_of(kind.program)}"
                intakes.append(Intake(name, traffic, values, cpu_s(peer, by_start)))
    return intakes


def _requests_by_start(series: list[list[Series]], span_s: int) -> dict[int, list[bytes]]:
    """Each node sends a request of its own in each `span_s`."""
    by_start = defaultdict(list)
    for of_node in series:
        for start_s, body in requests(of_node, span_s).items():
            by_start[start_s].append(body)
    return dict(sorted(by_start.items()))
