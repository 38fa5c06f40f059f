"""A check's findings about slow nodes, slow routes and a slow fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.comparison import Comparison, badness, median_result
from rackpulse.analysis.checks.formatting import distance, figure, short_list, title
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Check, CheckFinding, Measurement, Summary, Test
from rackpulse.model.readings.base import wire_text
from rackpulse.model.units import DAY_US
from rackpulse.presentation.formatting import counted

_CRITICAL_SHARE = 0.8
"""A node with less than this share of the usual bandwidth is a critical finding."""
_MAX_PAIR_FINDINGS, _MAX_PAIRS_LISTED = 10, 100
_BASELINE_MAX_AGE_US = 7 * DAY_US
_SHARED_CAUSES = "Look for what they share: the switches, PCIe settings, the MTU, firmware, or other traffic."


class LinkRate(NamedTuple):
    gbps: float
    is_reachable: bool = True
    """False if the test cannot fill the link, as with TCP on a fast one."""


def slow_node(comparison: Comparison, node: str) -> CheckFinding:
    test, value, slow = comparison.test, comparison.median_of(node), comparison.slow_results_of(node)
    partners = len(comparison.with_healthy_partners(node))
    share = "all" if len(slow) == partners else f"{len(slow)} of its"
    among, rule = f"with {share} {partners} partners", "check_slow_node"
    action = "Drain it. Check its cable, switch port and PCIe link, then check it again."
    on = _on_device(comparison)
    if test == "noise":
        rule, action = "check_noisy_node", "Look for a stray process, an interrupt storm or a hot CPU on it."
        summary = f"{node} is noisy: its efficiency is {_against_usual(comparison, value)}"
    elif not comparison.is_worse(value, comparison.node_limit):
        value = median_result(test, (one.value for one in comparison.turned_slow(slow)))
        now = f"its {test} is {_against_usual(comparison, value)}"
        if value is None:
            now = f"no traffic passes{_commonest_error(slow)}"
        summary = f"{node} went bad{on} during the check: with partners that had done well, {now}"
    elif value is None:
        summary = f"{node} passes no traffic{on} {among}{_commonest_error(slow)}"
    else:
        when = among + _direction(comparison, node, slow)
        summary = f"{node} is slow{on} {when}: its median {test} is {_against_usual(comparison, value)}"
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


def slow_routes(comparison: Comparison, groups: Sequence[Sequence[Measurement]]) -> list[CheckFinding]:
    """One finding for each group of slow pairs, or one for all if there are many groups."""
    if len(groups) > _MAX_PAIR_FINDINGS:
        groups = [list(chain(*groups))]
    return [_slow_route(comparison, pairs) for pairs in groups]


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
        summary = f"No traffic passes{_on_device(comparison)} for {who}{_commonest_error(pairs)}"
    else:
        summary = f"The {test}{_on_device(comparison)} of {who} is {_against_usual(comparison, value)}"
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
    worst_first = sorted(pairs, key=lambda one: -badness(test, one.value))[:_MAX_PAIRS_LISTED]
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


def _on_device(comparison: Comparison) -> str:
    return f" on {comparison.device}" if comparison.device else ""


def _against_usual(comparison: Comparison, value: float | None) -> str:
    test, usual = comparison.test, comparison.usual or 0
    return f"{figure(test, value or 0)}, {distance(value or 0, usual, f'the usual {figure(test, usual)}')}"


def _commonest_error(failures: Sequence[Measurement]) -> str:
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


def comparable_checks(
    check: Check, comparison: Comparison, earlier: Sequence[Check]
) -> Iterator[tuple[Check, Summary]]:
    """The earlier checks that ran the same test in the same way, on at least half of these nodes."""
    for run in earlier:
        shared = comparison.by_node.keys() & set(run.outline.nodes)
        if run.source == check.source and 2 * len(shared) >= len(comparison.by_node):
            for summary in run.summaries:
                if (summary.test, summary.device) == (comparison.test, comparison.device) and summary.usual:
                    yield run, summary


def slow_fabric(
    check: Check,
    comparison: Comparison,
    link: LinkRate | None,
    earlier: Sequence[Check],
    limits: CheckThresholds,
) -> CheckFinding | None:
    """A finding if the fabric is slow for most nodes, which comparing nodes cannot reveal."""
    test, usual = comparison.test, comparison.usual
    subject = f"{title(test, comparison.device)} among {short_list(comparison.by_node)}"

    def finding(summary: str, action: str, threshold: float | None) -> CheckFinding:
        return CheckFinding(
            rule="check_slow_fabric",
            severity="critical" if usual is None else "warning",
            summary=summary,
            action=action,
            test=test,
            device=comparison.device,
            nodes=tuple(natsorted(comparison.by_node)),
            value=usual,
            threshold=threshold,
        )

    if test not in ("bandwidth", "latency") or not comparison.measurements[0].peer:
        return None
    baseline_id, baseline = _baseline(check, comparison, earlier)
    baseline_limit = _limit_from_baseline(test, baseline, check.source, limits) if baseline else None
    link_limit = link.gbps * limits.link_pct / 100 if link and link.is_reachable else None
    if usual is None:
        summary = f"{subject} could be measured for no pair{_commonest_error(comparison.measurements)}"
        action = "Look for a firewall, or ports that are on different fabrics."
        return finding(summary, action, link_limit or baseline_limit)
    is_usually = f"{subject} is usually {figure(test, usual)}"
    if link and comparison.is_worse(usual, link_limit):
        share = f"only {usual / link.gbps:.0%} of the links' {figure(test, link.gbps)}"
        return finding(f"{is_usually}, {share}", _SHARED_CAUSES, link_limit)
    if comparison.is_worse(usual, baseline_limit):
        change = distance(usual, baseline, f"the {figure(test, baseline)} of check {baseline_id}")
        return finding(f"{is_usually}, {change}", f"Ask what has changed. {_SHARED_CAUSES}", baseline_limit)
    if ahead := comparison.far_ahead():
        reached = median_result(test, (one.value for one in ahead)) or 0
        who = counted(len(ahead), "pair") if ahead[1:] else f"{ahead[0].node} and {ahead[0].peer}"
        if behind := comparison.left_behind():
            rest = f"{short_list(behind)} never come near"
            action = "Most nodes may be slow: check them among healthy ones."
        else:
            rest = "every node is in one of those fast pairs"
            action = "The links between switches are slow, or too few. If that is by design, raise ahead_pct."
        summary = f"{is_usually}, but {who} reach {figure(test, reached)}; {rest}"
        return finding(summary, action, (usual + reached) / 2)
    return None


def _limit_from_baseline(test: Test, baseline: float, source: str, limits: CheckThresholds) -> float:
    if test == "bandwidth":
        return baseline * (1 - limits.since_last_pct / 100)
    slack_us = limits.tcp_latency_slack_us if source == "tcp" else 0
    return baseline * (1 + limits.pair_latency_pct / 100) + slack_us


def _baseline(check: Check, comparison: Comparison, earlier: Sequence[Check]) -> tuple[str, float]:
    """The id and usual value of the check to compare with.

    It is the last recent one that found no slow fabric, or else the last of all, so that repeating a check
    does not clear a fault.
    """
    runs = list(comparable_checks(check, comparison, earlier))
    place = ("check_slow_fabric", comparison.test, comparison.device)
    healthy = [
        (run, summary)
        for run, summary in runs
        if check.outline.ts_us - run.outline.ts_us <= _BASELINE_MAX_AGE_US
        and not any((one.rule, one.test, one.device) == place for one in run.findings)
    ]
    return next(((run.id, summary.usual or 0) for run, summary in healthy or runs), ("", 0))
