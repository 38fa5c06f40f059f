"""What has to be measured, or measured again, before anyone is named."""

from collections.abc import Iterator, Sequence
from itertools import chain

from rackpulse.analysis.checks.comparison import Comparison
from rackpulse.checker.rounds import Pair
from rackpulse.model.checks import Measurement

ATTEMPTS = 3
_PROOFS_OF_A_SLOW_NODE = 3
_PARTNERS_OF_A_SUSPECT, _PARTNERS_OF_ANY_NODE = 4, 2
_PROOFS_OF_A_DEAD_FABRIC = 2


def to_retest(comparison: Comparison, alive: Sequence[str]) -> list[Measurement]:
    """Each slow pair, but only a few pairs of a slow node. If those pass, its next ones are due."""
    living = set(alive)

    def most_tried(poor: Sequence[Measurement], count: int) -> list[Measurement]:
        return sorted((one for one in poor if living.issuperset(one.nodes)), key=lambda one: -one.attempts)[
            :count
        ]

    due = most_tried(comparison.slow_pairs, len(comparison.slow_pairs))
    for node in sorted(comparison.slow_nodes):
        due += most_tried(comparison.slow_of(node), _PROOFS_OF_A_SLOW_NODE)
    if comparison.usual is None:
        due += most_tried(comparison.measurements, _PROOFS_OF_A_DEAD_FABRIC)
    return [one for one in due if one.attempts < ATTEMPTS]


def further_pairs(comparison: Comparison, alive: Sequence[str]) -> Iterator[Pair]:
    """After quick rounds a suspect has too few partners to be told from them, and so has a lost node's."""
    suspects = comparison.slow_nodes.union(
        comparison.left_behind(), *(one.nodes for one in comparison.slow_pairs)
    )
    partners = {node: {one.partner_of(node) for one in comparison.by_node.get(node, ())} for node in alive}
    # A sound node that met many suspects would look like one.
    taint = {node: (node in suspects, len(partners[node] & suspects)) for node in alive}
    places = {node: place for place, node in enumerate(alive)}
    for node, place in places.items():
        if len(partners[node]) < (_PARTNERS_OF_A_SUSPECT if node in suspects else _PARTNERS_OF_ANY_NODE):
            strangers = (
                other for other in chain(alive[place + 1 :], alive[:place]) if other not in partners[node]
            )
            if other := min(strangers, key=taint.__getitem__, default=None):
                yield (node, other) if place < places[other] else (other, node)
