"""Findings about a fabric that is slow for most nodes, which comparing nodes cannot reveal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.comparison import Comparison, median_result
from rackpulse.analysis.checks.formatting import distance, figure, short_list, title
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Check, CheckFinding, Summary, Test
from rackpulse.model.readings import MICRO, wire_text
from rackpulse.presentation.formatting import counted

_BASELINE_MAX_AGE_US = 7 * 86_400 * MICRO
_SHARED_CAUSES = "Look for what they share: the switches, PCIe settings, the MTU, firmware, or other traffic."


class LinkRate(NamedTuple):
    gbps: float
    is_reachable: bool = True
    """False if the test cannot fill the link, as with TCP on a fast one."""


def comparable_checks(
    check: Check, comparison: Comparison, earlier: Sequence[Check]
) -> Iterator[tuple[Check, Summary]]:
    """The earlier checks that ran the same test in the same way, on at least half of these nodes."""
    for run in earlier:
        shared = comparison.by_node.keys() & set(run.outline.nodes)
        if run.source == check.source and 2 * len(shared) >= len(comparison.by_node) and shared:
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
    test, usual = comparison.test, comparison.usual
    subject = f"{title(test, comparison.device)} among {short_list(comparison.by_node)}"

    def finding(
        summary: str,
        action: str,
        threshold: float | None = None,
        severity: Literal["warning", "critical"] = "warning",
    ) -> CheckFinding:
        return CheckFinding(
            rule="check_slow_fabric",
            severity=severity,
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
    run_id, then = _baseline(check, comparison, earlier)
    last_limit = _limit_since(test, then, check.source, limits) if then else None
    link_limit = link.gbps * limits.link_pct / 100 if link and link.is_reachable else None
    if usual is None:
        [(error, _)] = Counter(one.error for one in comparison.measurements).most_common(1)
        summary = f"{subject} could be measured for no pair ({wire_text(str(error))})"
        action = "Look for a firewall, or ports that are on different fabrics."
        return finding(summary, action, link_limit or last_limit, "critical")
    is_usually = f"{subject} is usually {figure(test, usual)}"
    if link and comparison.is_worse(usual, link_limit):
        share = f"only {usual / link.gbps:.0%} of the links' {figure(test, link.gbps)}"
        return finding(f"{is_usually}, {share}", _SHARED_CAUSES, link_limit)
    if comparison.is_worse(usual, last_limit):
        change = distance(usual, then, f"the {figure(test, then)} of check {run_id}")
        return finding(f"{is_usually}, {change}", f"Ask what has changed. {_SHARED_CAUSES}", last_limit)
    if ahead := comparison.far_ahead():
        reached = median_result(test, (one.value for one in ahead)) or 0
        who = (
            f"{counted(len(ahead), 'pair')} reach"
            if ahead[1:]
            else f"{ahead[0].node} and {ahead[0].peer} reach"
        )
        behind = comparison.left_behind()
        rest = f"{short_list(behind)} never come near" if behind else "each node is in one of those"
        action = (
            "Most nodes may be slow: check them among healthy ones."
            if behind
            else "The links between switches are slow, or too few. If that is by design, raise ahead_pct."
        )
        return finding(
            f"{is_usually}, but {who} {figure(test, reached)}; {rest}", action, (usual + reached) / 2
        )
    return None


def _limit_since(test: Test, then: float, source: str, limits: CheckThresholds) -> float:
    if test == "bandwidth":
        return then * (1 - limits.since_last_pct / 100)
    return then * (1 + limits.pair_latency_pct / 100) + (
        limits.tcp_latency_slack_us if source == "tcp" else 0
    )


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
