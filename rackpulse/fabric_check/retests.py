"""What has to be measured, or measured again, before anyone is named."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from rackpulse.analysis.checks.comparison import (
    PROOFS_OF_A_NODE,
    PROOFS_OF_A_ROUTE,
    Comparison,
    with_one_cause,
)
from rackpulse.fabric_check.rounds import Pair
from rackpulse.model.checks import Measurement

_ATTEMPTS = 3
_LEAST_PARTNERS, _WITNESSES, _MOST_PARTNERS = 2, 3, 8
_PROOFS_OF_A_DEAD_FABRIC = 2


def to_retest(comparison: Comparison, alive: Sequence[str]) -> list[Measurement]:
    """Enough of the slow pairs to prove each fault. If those pass, the next ones are due."""
    living = set(alive)

    def most_tried(poor: Sequence[Measurement], count: int) -> list[Measurement]:
        return sorted((one for one in poor if living.issuperset(one.nodes)), key=lambda one: -one.attempts)[
            :count
        ]

    due = most_tried(comparison.turned_slow(comparison.measurements), len(comparison.measurements))
    for group in with_one_cause(comparison.slow_pairs):
        due += most_tried(group, PROOFS_OF_A_ROUTE)
    for node in sorted(comparison.slow_nodes):
        due += most_tried(comparison.slow_of(node), PROOFS_OF_A_NODE)
    if comparison.usual is None:
        due += most_tried(comparison.measurements, _PROOFS_OF_A_DEAD_FABRIC)
    return [one for one in due if one.attempts < _ATTEMPTS]


def controls(comparison: Comparison, alive: Sequence[str]) -> Iterator[Measurement]:
    """A node's good results may be from before it went bad. So each end of a slow pair repeats one."""
    poor = [*comparison.slow_pairs, *comparison.turned_slow(comparison.measurements)]
    involved, living = {node for one in poor for node in one.nodes}, set(alive)
    for node in sorted(involved & living):
        own = comparison.by_node[node]
        turned = len(comparison.turned_slow(own))
        if turned < 2 and sum(map(comparison.was_sound, own)) == turned:
            sound = [
                one
                for one in own
                if one.attempts == 1
                and living.issuperset(one.nodes)
                and not comparison.misses(one.value, comparison.node_limit)
            ]
            yield from sorted(sound, key=lambda one: one.partner_of(node) in involved)[:1]


def further_pairs(comparison: Comparison, alive: Sequence[str]) -> Iterator[Pair]:
    """After quick rounds a suspect has too few partners to be told from them, and so has a lost node's."""
    suspects = comparison.suspects.union(comparison.trailing(), *(one.nodes for one in comparison.slow_pairs))
    partners = {node: {one.partner_of(node) for one in comparison.by_node.get(node, ())} for node in alive}
    # A sound node that met many suspects would look like one.
    taint = {node: (node in suspects, len(partners[node] & suspects)) for node in alive}
    places = {node: place for place, node in enumerate(alive)}
    for node, place in places.items():
        own = partners[node]
        lacks_witnesses = node in suspects and len(own - suspects) < _WITNESSES and len(own) < _MOST_PARTNERS
        if lacks_witnesses or len(own) < _LEAST_PARTNERS:
            strangers = (one for one in chain(alive[place + 1 :], alive[:place]) if one not in own)
            if other := min(strangers, key=taint.__getitem__, default=None):
                yield (node, other) if place < places[other] else (other, node)
    # Neighbours by name tend to share a switch. If they do well together, the fault is behind it.
    for node, other in pairwise(node for node in alive if node in comparison.suspects):
        if other not in partners[node] and not comparison.slow_nodes.isdisjoint([node, other]):
            yield node, other
