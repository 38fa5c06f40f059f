"""Schedules pairs of nodes in rounds, so that no node is in two pairs at once."""

from collections.abc import Iterable, Iterator, Sequence

Pair = tuple[str, str]


def round_count(node_count: int, *, is_quick: bool) -> int:
    """An odd number of nodes needs an extra round, as one rests in each. Quick checks give two partners."""
    if node_count < 2:
        return 0
    is_odd = node_count % 2
    return min(node_count - 1, 2 if is_quick else node_count) + is_odd


def rounds(nodes: Sequence[str], *, is_quick: bool) -> Iterator[list[Pair]]:
    """Each round's pairs, by the circle method of round-robin tournaments. Pairs keep the nodes' order."""
    turning = len(nodes) - 1 + len(nodes) % 2
    for turn in range(round_count(len(nodes), is_quick=is_quick)):
        seats = [
            (turn, turning),
            *(((turn + step) % turning, (turn - step) % turning) for step in range(1, turning // 2 + 1)),
        ]
        yield [(nodes[min(two)], nodes[max(two)]) for two in seats if max(two) < len(nodes)]


def disjoint(pairs: Iterable[Pair], most: int) -> list[Pair]:
    chosen: list[Pair] = []
    busy: set[str] = set()
    for pair in pairs:
        if len(chosen) < most and busy.isdisjoint(pair):
            chosen.append(pair)
            busy.update(pair)
    return chosen
