"""The demo's past fabric checks. The first node gets slower from run to run, and the last run names it."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from rackpulse.analysis.checks.assessment import assess
from rackpulse.analysis.checks.findings import LinkRate
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Check, Measurement, Outline, PortErrors
from rackpulse.model.units import DAY_US, MICRO
from rackpulse.simulator.cluster import WORN_ERRORS_PER_S, DemoCluster

MAX_NODES = 24
"""The number of pairs grows with the square of this, and the demo has to start quickly."""
LOSSES = (0, 0.003, 0.008, 0.014, 0.021, 0.12)
"""The share of its bandwidth that the first node lacks in each run."""
PAIR_LOSS = 0.4
_LINK_GBPS, _USUAL_GBPS, _USUAL_US, _USUAL_EFFICIENCY = 400, 388, 1.65, 0.985
_LEAF_NODES, _SPINE_US = 8, 0.45
_MIN_FOR_A_NODE, _MIN_FOR_BOTH = 3, 5
"""With fewer nodes, the faulty ones would set the median."""
_ROUND_S = 12
_METHOD = "simulated ib_write_bw and ib_write_lat on each compute adapter"


def past_checks(cluster: DemoCluster, seed: int, until_us: int) -> list[Check]:
    """One check a day, oldest first. The last one ends at `until_us`."""
    simulator = _CheckSimulator(cluster, random.Random(f"{seed}/checks"))
    links = dict.fromkeys(simulator.nodes_of, LinkRate(_LINK_GBPS))
    checks: list[Check] = []
    for days_ago, loss in zip(reversed(range(len(LOSSES))), LOSSES, strict=True):
        check = simulator.run(until_us - days_ago * DAY_US, loss, is_last=not days_ago)
        checks.append(assess(check, CheckThresholds(), checks[::-1], links))
    return checks


class _CheckSimulator:
    def __init__(self, cluster: DemoCluster, rng: random.Random) -> None:
        self._rng, self._worn_device = rng, cluster.worn_device
        self._nodes = [node.name for node in cluster.nodes[:MAX_NODES]]
        self.nodes_of: dict[str, list[str]] = defaultdict(list)
        for node in cluster.nodes[:MAX_NODES]:
            for port in node.ports:
                if port.role == "compute":
                    self.nodes_of[port.facts.device].append(node.name)
        is_common = len(self.nodes_of.get(self._worn_device, ())) >= _MIN_FOR_BOTH
        self._slow_device = self._worn_device if is_common else next(iter(self.nodes_of))
        first, *others = self.nodes_of[self._slow_device]
        self._slow_node = first if len(others) + 1 >= _MIN_FOR_A_NODE else None
        self._slow_pair = set(rng.sample(others, 2)) if len(others) + 1 >= _MIN_FOR_BOTH else set()

    def run(self, ended_us: int, loss: float, *, is_last: bool) -> Check:
        count = len(self._nodes)
        rounds = count - 1 + count % 2 if count > 1 else 0
        length_s = (rounds + 1) * _ROUND_S
        ts_us = ended_us - length_s * MICRO
        check = Check(
            id=f"{self._rng.getrandbits(48):012x}",
            source="perftest",
            origin="simulated",
            outline=Outline(
                ts_us=ts_us, ended_us=ended_us, nodes=tuple(self._nodes), method=_METHOD, rounds=rounds
            ),
        )
        for device, nodes in self.nodes_of.items():
            for pair in combinations(nodes, 2):
                check.add(self._pair(ts_us, device, pair, loss, is_last=is_last))
        for node in self._nodes:
            efficiency = min(self._rng.gauss(_USUAL_EFFICIENCY, 0.004), 1)
            check.add([Measurement(ts_us=ts_us, test="noise", node=node, value=round(efficiency, 4))])
        if is_last and (errors := round(length_s * WORN_ERRORS_PER_S)):
            place = {"node": self._nodes[0], "device": self._worn_device}
            check.add([PortErrors(**place, counter="symbol_errors", increase=errors)])
        return check

    def _pair(
        self, ts_us: int, device: str, pair: Sequence[str], loss: float, *, is_last: bool
    ) -> Iterator[Measurement]:
        node, peer = pair
        if device == self._slow_device and is_last and set(pair) == self._slow_pair:
            loss = PAIR_LOSS
        elif device != self._slow_device or node != self._slow_node:
            loss = 0
        first, sent, received = (
            round(_USUAL_GBPS * (1 - loss) * self._rng.gauss(1, 0.002), 2) for _ in range(3)
        )
        bandwidth = Measurement(ts_us=ts_us, test="bandwidth", node=node, peer=peer, device=device)
        bandwidth.value, bandwidth.sent, bandwidth.received = min(sent, received), sent, received
        if is_last and loss:
            bandwidth.attempts, bandwidth.first_value = 3, first
        yield bandwidth
        leaves = {self._nodes.index(name) // _LEAF_NODES for name in pair}
        latency_us = (_USUAL_US + _SPINE_US * (len(leaves) - 1)) * self._rng.gauss(1, 0.015)
        yield Measurement(
            ts_us=ts_us, test="latency", node=node, peer=peer, device=device, value=round(latency_us, 3)
        )
