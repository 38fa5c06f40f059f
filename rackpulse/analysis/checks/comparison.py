"""Tells a slow node from a slow pair, among the measurements of one test on one device."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import median, median_low

from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Measurement, Test

_SIGMAS_PER_MAD = 1.4826  # Turns a median absolute deviation into a normal distribution's sigma.
_NODE_SIGMAS, _PAIR_SIGMAS = 2, 4
_MIN_PARTNERS = 2
_HEALTHY_LATENCY_SPREAD = 3
"""In a healthy fabric, latency differs by up to this factor between the nearest and the farthest nodes."""
RETESTS_OF_A_NODE, RETESTS_OF_A_ROUTE = 3, 20
"""How many slow pairs must stay slow in retests before the rest are believed."""


def badness(test: Test, value: float | None) -> float:
    """A sort key that grows as a result gets worse. A failure is the worst."""
    if value is None:
        return math.inf
    return value if test == "latency" else -value


def median_result(test: Test, values: Iterable[float | None]) -> float | None:
    """The median, taking the better of two middle values. None stands for a failed measurement."""
    found = median_low([badness(test, value) for value in values] or [math.inf])
    return None if found == math.inf else abs(found)


class Comparison:
    """Finds the usual result of one test on one device, the limits around it, and who is beyond them."""

    def __init__(self, measurements: Sequence[Measurement], limits: CheckThresholds, source: str) -> None:
        self.measurements = measurements
        self.test, self.device = measurements[0].test, measurements[0].device
        self._limits, self._is_tcp = limits, source == "tcp"
        self.by_node: dict[str, list[Measurement]] = defaultdict(list)
        for one in measurements:
            for node in one.nodes:
                self.by_node[node].append(one)
        self.values = [one.value for one in measurements if one.value is not None]
        medians = [self._median(own) for own in self.by_node.values()]
        self.usual = median_result(self.test, [one for one in medians if one is not None] or self.values)
        self.node_limit, self.pair_limit = self._find_limits()
        self.suspects: set[str] = set()
        """The nodes that are slow with most partners. Those that are to blame for it are `slow_nodes`."""
        self.slow_nodes: set[str] = set()
        self.slow_pairs: list[Measurement] = []
        """The slow pairs that no slow node explains."""
        if self.node_limit is not None:
            self.suspects = {node for node, own in self.by_node.items() if self._is_mostly_slow(own)}
            self.slow_nodes = set(filter(self._is_to_blame, self.suspects))
            self.slow_pairs = [
                one for one in measurements if self.slow_nodes.isdisjoint(one.nodes) and self.is_slow(one)
            ]

    def is_slow(self, one: Measurement) -> bool:
        is_of_node = not one.peer or not self.slow_nodes.isdisjoint(one.nodes)
        return self.is_worse(one.value, self.node_limit if is_of_node else self.pair_limit)

    def is_worse(self, value: float | None, limit: float | None) -> bool:
        return value is None or badness(self.test, value) > badness(self.test, limit)

    def passed_at_first(self, one: Measurement) -> bool:
        """Whether this pair was retested although its first result was good."""
        return one.attempts > 1 and not self.is_worse(one.first_value, self.node_limit)

    def turned_slow(self, measurements: Iterable[Measurement]) -> list[Measurement]:
        return [
            one
            for one in measurements
            if self.passed_at_first(one) and self.is_worse(one.value, self.pair_limit)
        ]

    def with_healthy_partners(self, node: str) -> list[Measurement]:
        return [one for one in self.by_node[node] if one.partner_of(node) not in self.slow_nodes]

    def slow_results_of(self, node: str) -> list[Measurement]:
        return [one for one in self.with_healthy_partners(node) if self.is_worse(one.value, self.node_limit)]

    def median_of(self, node: str) -> float | None:
        return self._median(self.with_healthy_partners(node) or self.by_node[node])

    def far_ahead(self) -> list[Measurement]:
        """Pairs far better than the usual. If most pairs are slow, only these few reveal it."""
        if self.usual is None or self.pair_limit is None:
            return []
        if self.test == "latency":
            limit = (self.usual - self._tcp_slack()) / _HEALTHY_LATENCY_SPREAD
        else:
            margin = self.usual * self._limits.ahead_pct / 100 + self._tcp_slack()
            limit = self.usual + max(margin, _PAIR_SIGMAS * self._sigma(of_worse_half=True))
        return [one for one in self.measurements if not self.is_worse(one.value, limit)]

    def left_behind(self) -> set[str]:
        """If some pairs are far better than the usual, the nodes that are in none of them."""
        ahead = self.far_ahead()
        return set(self.by_node).difference(*(one.nodes for one in ahead)) if ahead else set()

    def trailing(self) -> set[str]:
        """Nodes well below the best one. When each node has few partners, they can drag the usual down."""
        if self.test != "bandwidth":
            return self.left_behind()
        medians = {node: self._median(own) or 0 for node, own in self.by_node.items()}
        least = max(medians.values()) * (1 - self._limits.pair_bandwidth_pct / 100) - self._tcp_slack()
        return {node for node, value in medians.items() if value < least}

    def _median(self, measurements: Iterable[Measurement]) -> float | None:
        return median_result(self.test, (one.value for one in measurements))

    def _tcp_slack(self) -> float:
        slack = {
            "bandwidth": (self.usual or 0) * self._limits.tcp_bandwidth_slack_pct / 100,
            "latency": self._limits.tcp_latency_slack_us,
        }
        return slack.get(self.test, 0) if self._is_tcp else 0

    def _sigma(self, *, of_worse_half: bool) -> float:
        """Estimate the standard deviation from half of the values. The outliers are in the other half."""
        usual = self.usual or 0
        half = [one for one in self.values if one == usual or self.is_worse(one, usual) == of_worse_half]
        return _SIGMAS_PER_MAD * median(abs(value - usual) for value in half)

    def _find_limits(self) -> tuple[float | None, float | None]:
        usual, limits = self.usual, self._limits
        if usual is None or len(self.by_node) <= _MIN_PARTNERS or self.test == "collective":
            return None, None
        sigma = self._sigma(of_worse_half=False)

        def limit(margin_pct: float, sigmas: int) -> float:
            margin = max(usual * margin_pct / 100 + self._tcp_slack(), sigmas * sigma)
            return usual + margin if self.test == "latency" else max(0.0, usual - margin)

        if self.test == "noise":  # A node's single figure scatters as much as a pair's.
            return limit(limits.noise_pct, _PAIR_SIGMAS), None
        node_pct, pair_pct = limits.node_bandwidth_pct, limits.pair_bandwidth_pct
        if self.test == "latency":
            node_pct, pair_pct = limits.node_latency_pct, limits.pair_latency_pct
        return limit(node_pct, _NODE_SIGMAS), limit(pair_pct, _PAIR_SIGMAS)

    def _is_mostly_slow(self, own: Sequence[Measurement]) -> bool:
        """Whether most of a node's results are slow, or several turned slow during the check."""
        slow = [one for one in own if self.is_worse(one.value, self.node_limit)]
        if len(slow) < (1 if self.test == "noise" else _MIN_PARTNERS):
            return False
        return 2 * len(slow) > len(own) or len(self.turned_slow(slow)) >= _MIN_PARTNERS

    def _is_to_blame(self, suspect: str) -> bool:
        """Whether a suspect is slow with partners that are not suspects.

        Two suspects that are fast with each other are taken to be behind one slow switch, and are not blamed.
        """
        clearly_healthy = ((self.usual or 0) + (self.node_limit or 0)) / 2
        with_others = []
        for one in self.by_node[suspect]:
            if one.partner_of(suspect) not in self.suspects:
                with_others.append(one)
            elif not self.is_worse(one.value, clearly_healthy):
                return False
        return self._is_mostly_slow(with_others)


def connected_groups(pairs: Sequence[Measurement]) -> list[list[Measurement]]:
    """Group the pairs that share a node, directly or through other pairs, as likely to have one cause."""
    groups: dict[str, set[str]] = {}
    for one in pairs:
        smaller, larger = sorted((groups.setdefault(node, {node}) for node in one.nodes), key=len)
        if smaller is not larger:
            larger |= smaller
            groups |= dict.fromkeys(smaller, larger)
    by_group = defaultdict(list)
    for one in pairs:
        by_group[id(groups[one.nodes[0]])].append(one)
    return list(by_group.values())


def compare(measurements: Iterable[Measurement], limits: CheckThresholds, source: str) -> list[Comparison]:
    """One comparison for each test and device. Latency uses the smallest message size, others the largest."""
    groups = defaultdict(list)
    for one in measurements:
        groups[one.test, one.device].append(one)
    comparisons = []
    for (test, _), group in groups.items():
        size_bytes = (min if test == "latency" else max)(one.size_bytes or 0 for one in group)
        of_that_size = [one for one in group if (one.size_bytes or 0) == size_bytes]
        comparisons.append(Comparison(of_that_size, limits, source))
    return comparisons
