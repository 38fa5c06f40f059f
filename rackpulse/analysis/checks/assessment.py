"""Computes a check's summaries and findings from its measurements, whether measured or imported."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from natsort import natsorted

from rackpulse.analysis.checks.comparison import (
    RETESTS_OF_A_NODE,
    RETESTS_OF_A_ROUTE,
    Comparison,
    compare,
    connected_groups,
)
from rackpulse.analysis.checks.findings import (
    LinkRate,
    comparable_checks,
    slow_fabric,
    slow_node,
    slow_routes,
)
from rackpulse.analysis.checks.formatting import growth, short_list
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import UNITS, Check, CheckFinding, Measurement, NodeFigure, Summary
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.model.rules import SEVERITIES
from rackpulse.presentation.formatting import counted, listed


def assess(
    check: Check,
    limits: CheckThresholds,
    earlier: Sequence[Check] = (),
    links: Mapping[str, LinkRate] = {},
    *,
    compares_noise: bool = True,
) -> Check:
    """Add summaries, figures and findings to the check. `earlier` is newest first, and `links` by device."""
    comparisons = compare(check.measurements, limits, check.source)
    unconfirmed: set[str] = set()
    for comparison in natsorted(comparisons, lambda one: (list(UNITS).index(one.test), one.device or "")):
        if comparison.test == "noise" and not compares_noise:
            comparison.node_limit, comparison.slow_nodes, comparison.slow_pairs = None, set(), []
        link = links.get(comparison.device or "") if comparison.test == "bandwidth" else None
        last, last_summary = next(comparable_checks(check, comparison, earlier), (None, None))
        summary = _summarise(comparison)
        summary.link_gbps = link.gbps if link else None
        if last and last_summary:
            summary.last_check_id, summary.last_usual = last.id, last_summary.usual
        check.summaries.append(summary)
        check.figures += _node_figures(comparison, last)
        if comparison.node_limit is not None:
            for one in comparison.measurements:
                one.is_slow = comparison.is_slow(one)
        check.findings += _confirmed_findings(check, comparison, unconfirmed)
        if check.outline.is_complete and (finding := slow_fabric(check, comparison, link, earlier, limits)):
            check.findings.append(finding)
    _add_port_errors(check)
    check.findings.sort(key=lambda one: -SEVERITIES.index(one.severity))
    check.outline.notes += tuple(_notes(check, comparisons, unconfirmed))
    return check


def _summarise(comparison: Comparison) -> Summary:
    first = comparison.measurements[0]
    measured = [one for one in comparison.measurements if one.value is not None]
    summary = Summary(
        test=first.test,
        device=first.device,
        measured=len(measured),
        failed=len(comparison.measurements) - len(measured),
        usual=comparison.usual,
        node_limit=comparison.node_limit,
        pair_limit=comparison.pair_limit,
        directions=first.directions,
        size_bytes=first.size_bytes,
    )
    if measured:
        lowest, highest = (extreme(measured, key=lambda one: one.value or 0) for extreme in (min, max))
        summary.minimum, summary.minimum_nodes = lowest.value, lowest.nodes
        summary.maximum, summary.maximum_nodes = highest.value, highest.nodes
        summary.mean = fmean(comparison.values)
    return summary


def _node_figures(comparison: Comparison, last: Check | None) -> Iterator[NodeFigure]:
    test, device = comparison.test, comparison.device
    before = {
        one.node: one.value
        for one in (last.figures if last else ())
        if (one.test, one.device) == (test, device)
    }
    for node in natsorted(comparison.by_node):
        value = comparison.median_of(node)
        figure = NodeFigure(test=test, node=node, device=device, value=value, last_value=before.get(node))
        if comparison.measurements[0].peer:
            figure.partners = len(comparison.with_healthy_partners(node))
            figure.slow_partners = len(comparison.slow_results_of(node))
        if node in comparison.slow_nodes:
            figure.is_slow = True
        elif comparison.node_limit is not None and not comparison.is_worse(value, comparison.node_limit):
            figure.is_slow = False
        yield figure


def _confirmed_findings(
    check: Check, comparison: Comparison, unconfirmed: set[str]
) -> Iterator[CheckFinding]:
    """Yield the slow nodes and routes that retests confirm, and add the other slow nodes to `unconfirmed`."""

    def retested(poor: Sequence[Measurement]) -> list[Measurement]:
        """Imported and simulated results cannot be retested, and count as they are."""
        return [one for one in poor if one.attempts > 1 or check.origin != "measured"]

    for node in natsorted(comparison.slow_nodes):
        # Allow one retest fewer, since a partner may be lost before its turn.
        if len(retested(slow := comparison.slow_results_of(node))) >= min(len(slow), RETESTS_OF_A_NODE - 1):
            yield slow_node(comparison, node)
        else:
            unconfirmed.add(node)
    confirmed = []
    for group in connected_groups(comparison.slow_pairs):
        if len(retests := retested(group)) >= RETESTS_OF_A_ROUTE:
            confirmed.append(group)
        else:
            confirmed += connected_groups(retests)
            unconfirmed.update(node for one in group if not retested([one]) for node in one.nodes)
    yield from slow_routes(comparison, confirmed)


def _add_port_errors(check: Check) -> None:
    for finding in check.findings:
        errors = [one for one in check.port_errors if one.node == finding.node]
        if errors and finding.rule == "check_slow_node":
            finding.summary += f". Errors grew during the run: {growth(errors)}"
        finding.summary = wire_text(finding.summary, LONG_TEXT_BYTES)


def _notes(check: Check, comparisons: Sequence[Comparison], unconfirmed: set[str]) -> Iterator[str]:
    if unconfirmed:
        yield f"Results of {short_list(unconfirmed)} look poor, but no retest has confirmed them."
    if passed := [
        "-".join(one.nodes)
        for comparison in comparisons
        for one in comparison.measurements
        if one.attempts > 1 and one.is_slow is False and not comparison.passed_at_first(one)
    ]:
        names = listed(list(dict.fromkeys(passed)), 4)
        yield f"{counted(len(passed), 'poor result')} passed a retest: {names}."
    if len({node for one in check.measurements if one.peer for node in one.nodes}) == 2:
        yield "With two nodes there is no other pair to compare with, so neither node can be blamed."
