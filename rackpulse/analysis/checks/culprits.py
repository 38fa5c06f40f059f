"""Findings about single nodes and pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence

from natsort import natsorted

from rackpulse.analysis.checks.comparison import Comparison, badness, middle
from rackpulse.analysis.checks.wording import distance, figure, short_list
from rackpulse.analysis.wording import counted
from rackpulse.model.checks import CheckFinding, Measurement
from rackpulse.model.readings import wire_text

_CRITICAL_SHARE = 0.8
_MOST_PAIR_FINDINGS, _MOST_PAIRS_LISTED = 10, 100


def slow_node(comparison: Comparison, node: str) -> CheckFinding:
    test, value, usual = comparison.test, comparison.median_of(node), comparison.usual or 0
    slow, failures = comparison.slow_of(node), comparison.last_failures(node)
    partners = len(comparison.with_sound_partners(node))
    among = f"all {partners}" if len(slow) == partners else f"{len(slow)} of its {partners}"
    rule, action = (
        "check_slow_node",
        "Drain it. Check its cable, switch port and PCIe link, then check it again.",
    )
    is_cut_off = test != "noise" and (value is None or not comparison.misses(value, comparison.node_limit))
    if test == "noise":
        rule, action = "check_noisy_node", "Look for a stray process, an interrupt storm or a hot CPU on it."
        summary = f"{node} is noisy: its efficiency is {_against(comparison, value)}"
    elif is_cut_off and 2 <= len(failures) < partners:
        how = f"it failed with its last {len(failures)} partners{_why(failures)}"
        summary = f"{node} stopped passing traffic{_on(comparison)} in mid-run: {how}"
    elif is_cut_off:
        summary = f"{node} passes no traffic{_on(comparison)} with {among} partners{_why(slow)}"
    else:
        when = f"with {among} partners{_direction(comparison, node, slow)}"
        summary = (
            f"{node} is slow{_on(comparison)} {when}: its median {test} is {_against(comparison, value)}"
        )
    is_grave = is_cut_off or (test == "bandwidth" and (value or 0) < _CRITICAL_SHARE * usual)
    return CheckFinding(
        rule=rule,
        severity="critical" if is_grave else "warning",
        summary=summary,
        action=action,
        test=test,
        node=node,
        device=comparison.device,
        nodes=(node,),
        value=None if is_cut_off else value,
        threshold=comparison.node_limit,
    )


def slow_pairs(comparison: Comparison, pairs: Sequence[Measurement]) -> Iterator[CheckFinding]:
    """Pairs that share a node are one finding, and so are a great many: they have one cause."""
    groups: list[tuple[str | None, Sequence[Measurement]]] = []
    rest = pairs
    while rest and len(groups) < _MOST_PAIR_FINDINGS:
        [(hub, count)] = Counter(node for one in rest for node in one.nodes).most_common(1)
        groups.append((hub if count > 1 else None, [one for one in rest if hub in one.nodes]))
        rest = [one for one in rest if hub not in one.nodes]
    for shared, group in [(None, pairs)] if rest else groups:
        yield _of_pairs(comparison, shared, group)


def _of_pairs(comparison: Comparison, hub: str | None, pairs: Sequence[Measurement]) -> CheckFinding:
    test, value = comparison.test, middle(comparison.test, (one.value for one in pairs))
    nodes = natsorted({node for one in pairs for node in one.nodes})
    if hub:
        partners = len(comparison.with_sound_partners(hub))
        who = f"{hub} with {short_list(set(nodes) - {hub})} ({len(pairs)} of its {partners} partners)"
    elif pairs[1:]:
        who = f"{counted(len(pairs), 'pair')} among {short_list(nodes)}"
    else:
        who = f"the pair {nodes[0]} and {nodes[1]}"
    if value is None:
        summary = f"No traffic passes{_on(comparison)} for {who}{_why(pairs)}"
    else:
        summary = f"The {test}{_on(comparison)} of {who} is {_against(comparison, value)}"
    is_isolated = all(
        len(comparison.with_sound_partners(node)) > len(comparison.slow_of(node)) for node in nodes
    )
    worst_first = sorted(pairs, key=lambda one: -badness(test, one.value))[:_MOST_PAIRS_LISTED]
    return CheckFinding(
        rule="check_slow_pair",
        severity="critical" if value is None else "warning",
        summary=summary + ("; each does well with others" if is_isolated else ""),
        action="Check the route between them: the switches, and the links that join those."
        if is_isolated
        else "Check them with more partners, to tell the nodes from the route.",
        test=test,
        device=comparison.device,
        nodes=tuple(nodes),
        pairs=tuple(sorted((min(one.nodes), max(one.nodes)) for one in worst_first)),
        value=value,
        threshold=comparison.pair_limit,
    )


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
        comparison.misses(middle("bandwidth", way), comparison.node_limit)
        for way in zip(*both_ways, strict=True)
    )
    return "" if sending == receiving else " when it sends" if sending else " when it receives"
