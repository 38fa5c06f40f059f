"""Chooses which pairs to test: first in rounds, then again before a node or a route is blamed."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise

from rackpulse.analysis.checks.comparison import (
    RETESTS_OF_A_NODE,
    RETESTS_OF_A_ROUTE,
    Comparison,
    connected_groups,
)
from rackpulse.model.checks import Measurement

Pair = tuple[str, str]

_ATTEMPTS = 3
_MIN_PARTNERS, _HEALTHY_PARTNERS, _MAX_PARTNERS = 2, 3, 8
_RETESTS_OF_A_DEAD_FABRIC = 2


def round_count(node_count: int, *, is_quick: bool) -> int:
    """An odd number of nodes needs an extra round, as one rests in each. Quick checks give two partners."""
    if node_count < 2:
        return 0
    is_odd = node_count % 2
    return min(node_count - 1, 2 if is_quick else node_count) + is_odd


def rounds(nodes: Sequence[str], *, is_quick: bool) -> Iterator[list[Pair]]:
    """Each round's disjoint pairs, by the circle method of tournaments. Pairs keep the nodes' order."""
    turning = len(nodes) - 1 + len(nodes) % 2
    for turn in range(round_count(len(nodes), is_quick=is_quick)):
        facing = [((turn + step) % turning, (turn - step) % turning) for step in range(1, turning // 2 + 1)]
        seats = [(turn, turning), *facing]
        yield [(nodes[min(two)], nodes[max(two)]) for two in seats if max(two) < len(nodes)]


def disjoint(pairs: Iterable[Pair], most: int) -> list[Pair]:
    chosen: list[Pair] = []
    busy: set[str] = set()
    for pair in pairs:
        if len(chosen) < most and busy.isdisjoint(pair):
            chosen.append(pair)
            busy.update(pair)
    return chosen


def to_retest(comparison: Comparison, alive: Sequence[str]) -> list[Measurement]:
    """Enough slow pairs to confirm each fault. If they pass, the next call returns others."""
    living = set(alive)

    def most_tried(poor: Sequence[Measurement], count: int) -> list[Measurement]:
        testable = [one for one in poor if living.issuperset(one.nodes)]
        return sorted(testable, key=lambda one: -one.attempts)[:count]

    due = most_tried(comparison.turned_slow(comparison.measurements), len(comparison.measurements))
    for group in connected_groups(comparison.slow_pairs):
        due += most_tried(group, RETESTS_OF_A_ROUTE)
    for node in sorted(comparison.slow_nodes):
        due += most_tried(comparison.slow_results_of(node), RETESTS_OF_A_NODE)
    if comparison.usual is None:
        due += most_tried(comparison.measurements, _RETESTS_OF_A_DEAD_FABRIC)
    return [one for one in due if one.attempts < _ATTEMPTS]


def controls(comparison: Comparison, alive: Sequence[str]) -> Iterator[Measurement]:
    """One good pair to repeat for each node of a slow pair, in case the node has since gone bad."""
    poor = [*comparison.slow_pairs, *comparison.turned_slow(comparison.measurements)]
    involved, living = {node for one in poor for node in one.nodes}, set(alive)
    for node in sorted(involved & living):
        own = comparison.by_node[node]
        turned = len(comparison.turned_slow(own))
        if turned < 2 and sum(map(comparison.passed_at_first, own)) == turned:
            healthy = [
                one
                for one in own
                if one.attempts == 1
                and living.issuperset(one.nodes)
                and not comparison.is_worse(one.value, comparison.node_limit)
            ]
            yield from sorted(healthy, key=lambda one: one.partner_of(node) in involved)[:1]


def further_pairs(comparison: Comparison, alive: Sequence[str]) -> Iterator[Pair]:
    """New pairs for nodes with too few partners to judge, as after quick rounds or a partner's loss."""
    suspects = comparison.suspects.union(comparison.trailing(), *(one.nodes for one in comparison.slow_pairs))
    partners = {node: {one.partner_of(node) for one in comparison.by_node.get(node, ())} for node in alive}
    # Prefer partners that met few suspects, or a healthy node would start to look like one.
    suspicion = {node: (node in suspects, len(partners[node] & suspects)) for node in alive}
    places = {node: place for place, node in enumerate(alive)}
    for node, place in places.items():
        own = partners[node]
        has_few_healthy = len(own - suspects) < _HEALTHY_PARTNERS
        lacks_healthy_partners = node in suspects and has_few_healthy and len(own) < _MAX_PARTNERS
        if lacks_healthy_partners or len(own) < _MIN_PARTNERS:
            not_met = (one for one in chain(alive[place + 1 :], alive[:place]) if one not in own)
            if other := min(not_met, key=suspicion.__getitem__, default=None):
                yield (node, other) if place < places[other] else (other, node)
    # Neighbours by name tend to share a switch. If they do well together, the fault is behind it.
    for node, other in pairwise(node for node in alive if node in comparison.suspects):
        if other not in partners[node] and not comparison.slow_nodes.isdisjoint([node, other]):
            yield node, other
