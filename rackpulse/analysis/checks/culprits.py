"""Findings about single nodes and pairs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from natsort import natsorted

from rackpulse.analysis.checks.comparison import Comparison, badness, median_result
from rackpulse.analysis.checks.formatting import distance, figure, short_list
from rackpulse.model.checks import CheckFinding, Measurement
from rackpulse.model.readings import wire_text
from rackpulse.presentation.formatting import counted

_CRITICAL_SHARE = 0.8
_MOST_PAIR_FINDINGS, _MOST_PAIRS_LISTED = 10, 100


def slow_node(comparison: Comparison, node: str) -> CheckFinding:
    test, value, slow = comparison.test, comparison.median_of(node), comparison.slow_results_of(node)
    partners = len(comparison.with_healthy_partners(node))
    share = "all" if len(slow) == partners else f"{len(slow)} of its"
    among, rule = f"with {share} {partners} partners", "check_slow_node"
    action = "Drain it. Check its cable, switch port and PCIe link, then check it again."
    if test == "noise":
        rule, action = "check_noisy_node", "Look for a stray process, an interrupt storm or a hot CPU on it."
        summary = f"{node} is noisy: its efficiency is {_against(comparison, value)}"
    elif not comparison.is_worse(value, comparison.node_limit):
        value = median_result(test, (one.value for one in comparison.turned_slow(slow)))
        now = (
            f"no traffic passes{_why(slow)}"
            if value is None
            else f"its {test} is {_against(comparison, value)}"
        )
        summary = (
            f"{node} went bad{_on(comparison)} during the check: with partners that had done well, {now}"
        )
    elif value is None:
        summary = f"{node} passes no traffic{_on(comparison)} {among}{_why(slow)}"
    else:
        when = among + _direction(comparison, node, slow)
        summary = (
            f"{node} is slow{_on(comparison)} {when}: its median {test} is {_against(comparison, value)}"
        )
    is_critical = value is None or (test == "bandwidth" and value < _CRITICAL_SHARE * (comparison.usual or 0))
    return CheckFinding(
        rule=rule,
        severity="critical" if is_critical else "warning",
        summary=summary,
        action=action,
        test=test,
        node=node,
        device=comparison.device,
        nodes=(node,),
        value=value,
        threshold=comparison.node_limit,
    )


def slow_routes(comparison: Comparison, groups: Sequence[Sequence[Measurement]]) -> Iterator[CheckFinding]:
    """One finding for each group of slow pairs, or one for all if there are many groups."""
    for pairs in [list(chain(*groups))] if len(groups) > _MOST_PAIR_FINDINGS else groups:
        yield _slow_route(comparison, pairs)


def _slow_route(comparison: Comparison, pairs: Sequence[Measurement]) -> CheckFinding:
    test, value = comparison.test, median_result(comparison.test, (one.value for one in pairs))
    nodes = natsorted({node for one in pairs for node in one.nodes})
    if not pairs[1:]:
        who = f"the pair {nodes[0]} and {nodes[1]}"
    elif sides := _sides(pairs):
        who = f"{counted(len(pairs), 'pair')} between {short_list(sides[0])} and {short_list(sides[1])}"
    else:
        who = f"{counted(len(pairs), 'pair')} among {short_list(nodes)}"
    if value is None:
        summary = f"No traffic passes{_on(comparison)} for {who}{_why(pairs)}"
    else:
        summary = f"The {test}{_on(comparison)} of {who} is {_against(comparison, value)}"
    action = "Check the route between them: the switches, and the links that join those."
    if comparison.turned_slow(pairs):
        summary += "; some did well earlier in the run"
        action = "Something they share changed during the check. Look at the switches, and check them again."
    elif all(
        len(comparison.with_healthy_partners(node)) > len(comparison.slow_results_of(node)) for node in nodes
    ):
        summary += "; each does well with others"
    else:
        action = "Check them among more healthy nodes, to tell the nodes from the route."
    worst_first = sorted(pairs, key=lambda one: -badness(test, one.value))[:_MOST_PAIRS_LISTED]
    return CheckFinding(
        rule="check_slow_pair",
        severity="critical" if value is None else "warning",
        summary=summary,
        action=action,
        test=test,
        device=comparison.device,
        nodes=tuple(nodes),
        pairs=tuple(sorted((min(one.nodes), max(one.nodes)) for one in worst_first)),
        value=value,
        threshold=comparison.pair_limit,
    )


def _sides(pairs: Sequence[Measurement]) -> list[set[str]] | None:
    """Two sets of nodes, smaller first, such that every pair spans both, as across a switch's uplinks."""
    partners = defaultdict(set)
    for one in pairs:
        for node in one.nodes:
            partners[node].add(one.partner_of(node))
    sides, reached = [set[str](), set[str]()], {pairs[0].nodes[0]}
    while reached:
        sides = [sides[1], sides[0] | reached]
        reached = set().union(*(partners[node] for node in reached)) - sides[0]
    is_split = sides[0].isdisjoint(sides[1]) and len(sides[0]) + len(sides[1]) == len(partners)
    return sorted(sides, key=lambda side: (len(side), min(side))) if is_split else None


def _on(comparison: Comparison) -> str:
    return f" on {comparison.device}" if comparison.device else ""


def _against(comparison: Comparison, value: float | None) -> str:
    test, usual = comparison.test, comparison.usual or 0
    return f"{figure(test, value or 0)}, {distance(value or 0, usual, f'the usual {figure(test, usual)}')}"


def _why(failures: Sequence[Measurement]) -> str:
    errors = Counter(one.error for one in failures if one.error)
    return f" ({wire_text(errors.most_common(1)[0][0])})" if errors else ""


def _direction(comparison: Comparison, node: str, slow: Sequence[Measurement]) -> str:
    both_ways = [
        (one.sent, one.received) if one.node == node else (one.received, one.sent)
        for one in slow
        if one.sent is not None
    ]
    if not both_ways:
        return ""
    sending, receiving = (
        comparison.is_worse(median_result("bandwidth", way), comparison.node_limit)
        for way in zip(*both_ways, strict=True)
    )
    return "" if sending == receiving else " when it sends" if sending else " when it receives"
