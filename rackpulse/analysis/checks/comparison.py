"""Tells a slow node from a slow pair, among the measurements of one test on one device."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from statistics import median, median_low

from rackpulse.model.checks import Measurement, Test
from rackpulse.model.settings import CheckThresholds

_DEVIATIONS_PER_MEDIAN_DISTANCE = 1.4826  # In a normal distribution.
_NODE_DEVIATIONS, _PAIR_DEVIATIONS = 2, 4
_LEAST_PARTNERS = 2
_FAR_AHEAD = 1.5


def badness(test: Test, value: float | None) -> float:
    """Grows as a result gets worse."""
    if value is None:
        return math.inf
    return value if test == "latency" else -value


def middle(test: Test, values: Iterable[float | None]) -> float | None:
    """The median, or the better of two. So it is bad only if more than half are. None is a failure."""
    found = median_low([badness(test, value) for value in values] or [math.inf])
    return None if found == math.inf else abs(found)


class Comparison:
    def __init__(self, measurements: Sequence[Measurement], limits: CheckThresholds, source: str) -> None:
        self.measurements = measurements
        self.test, self.device = measurements[0].test, measurements[0].device
        self.by_node: dict[str, list[Measurement]] = defaultdict(list)
        for one in measurements:
            for node in one.nodes:
                self.by_node[node].append(one)
        self.values = [one.value for one in measurements if one.value is not None]
        medians = [self._middle(own) for own in self.by_node.values()]
        self.usual = middle(self.test, [one for one in medians if one is not None] or self.values)
        self.node_limit, self.pair_limit = self._limits(limits, is_tcp=source == "tcp")
        self.slow_nodes: set[str] = set()
        self.slow_pairs: list[Measurement] = []
        """Those that no slow node explains."""
        if self.node_limit is not None:
            self._name_slow_nodes()
            self.slow_pairs = [
                one for one in measurements if self.slow_nodes.isdisjoint(one.nodes) and self.is_slow(one)
            ]

    def is_slow(self, one: Measurement) -> bool:
        is_of_node = not one.peer or not self.slow_nodes.isdisjoint(one.nodes)
        return self.misses(one.value, self.node_limit if is_of_node else self.pair_limit)

    def misses(self, value: float | None, limit: float | None) -> bool:
        return value is None or badness(self.test, value) > badness(self.test, limit)

    def with_sound_partners(self, node: str) -> list[Measurement]:
        return [one for one in self.by_node[node] if one.partner_of(node) not in self.slow_nodes]

    def slow_of(self, node: str) -> list[Measurement]:
        return [one for one in self.with_sound_partners(node) if self.misses(one.value, self.node_limit)]

    def median_of(self, node: str) -> float | None:
        return self._middle(self.with_sound_partners(node) or self.by_node[node])

    def last_failures(self, node: str) -> list[Measurement]:
        """Those since the node last passed any traffic, latest first."""
        latest_first = sorted(self.with_sound_partners(node), key=lambda one: -one.ts_us)
        return list(takewhile(lambda one: one.value is None, latest_first))

    def left_behind(self) -> set[str]:
        """If most nodes are slow, so is the usual. Then some pairs are far ahead, and these are in none."""
        if self.test != "bandwidth" or self.usual is None:
            return set()
        ahead = [one.nodes for one in self.measurements if (one.value or 0) > _FAR_AHEAD * self.usual]
        return set(self.by_node).difference(*ahead) if ahead else set()

    def _middle(self, measurements: Iterable[Measurement]) -> float | None:
        return middle(self.test, (one.value for one in measurements))

    def _limits(self, limits: CheckThresholds, *, is_tcp: bool) -> tuple[float | None, float | None]:
        usual = self.usual
        if usual is None or len(self.by_node) <= _LEAST_PARTNERS or self.test == "collective":
            return None, None
        # Only the better half tells the scatter, since faults are in the other.
        distances = [abs(value - usual) for value in self.values if not self.misses(value, usual)]
        deviation = _DEVIATIONS_PER_MEDIAN_DISTANCE * median(distances)
        node_pct, pair_pct, tcp_slack = {
            "bandwidth": (
                limits.node_bandwidth_pct,
                limits.pair_bandwidth_pct,
                usual * limits.tcp_bandwidth_slack_pct / 100,
            ),
            "latency": (limits.node_latency_pct, limits.pair_latency_pct, limits.tcp_latency_slack_us),
            "noise": (limits.noise_pct, limits.noise_pct, 0),
        }[self.test]

        def limit(margin_pct: float, deviations: int) -> float:
            margin = max(usual * margin_pct / 100 + (tcp_slack if is_tcp else 0), deviations * deviation)
            return usual + margin if self.test == "latency" else max(0.0, usual - margin)

        if self.test == "noise":  # One figure a node scatters as a pair's does.
            return limit(node_pct, _PAIR_DEVIATIONS), None
        return limit(node_pct, _NODE_DEVIATIONS), limit(pair_pct, _PAIR_DEVIATIONS)

    def _name_slow_nodes(self) -> None:
        """The clearest case first. Its pairs then count against none of its partners."""
        suspects = {node: guilt for node in sorted(self.by_node) if (guilt := self._guilt(node))}
        while suspects:
            worst = max(suspects, key=suspects.__getitem__)
            del suspects[worst]
            self.slow_nodes.add(worst)
            for partner in suspects.keys() & {one.partner_of(worst) for one in self.by_node[worst]}:
                if guilt := self._guilt(partner):
                    suspects[partner] = guilt
                else:
                    del suspects[partner]

    def _guilt(self, node: str) -> tuple[float, int, float] | None:
        """None unless it is slow with most of its partners, or stopped passing traffic in mid-run."""
        own, slow = self.with_sound_partners(node), self.slow_of(node)
        is_alone = self.test == "noise"
        if len(slow) < (1 if is_alone else _LEAST_PARTNERS):
            return None
        if 2 * len(slow) <= len(own) and len(self.last_failures(node)) < _LEAST_PARTNERS:
            return None
        return len(slow) / len(own), len(slow), badness(self.test, self._middle(own))


def compare(measurements: Iterable[Measurement], limits: CheckThresholds, source: str) -> list[Comparison]:
    """One for each test and device. Of several sizes, the smallest tells latency and the largest the rest."""
    groups = defaultdict(list)
    for one in measurements:
        groups[one.test, one.device].append(one)
    comparisons = []
    for (test, _), group in groups.items():
        size_bytes = (min if test == "latency" else max)(one.size_bytes or 0 for one in group)
        comparisons.append(
            Comparison([one for one in group if (one.size_bytes or 0) == size_bytes], limits, source)
        )
    return comparisons
