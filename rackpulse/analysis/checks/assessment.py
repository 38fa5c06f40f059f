"""From a check's measurements to its figures and findings, whoever measured them."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from natsort import natsorted

from rackpulse.analysis.checks.comparison import Comparison, compare
from rackpulse.analysis.checks.culprits import slow_node, slow_pairs
from rackpulse.analysis.checks.fabric import LinkRate, like_runs, slow_fabric
from rackpulse.analysis.checks.wording import growth, short_list
from rackpulse.analysis.wording import counted, listed
from rackpulse.model.checks import UNITS, Check, CheckFinding, Measurement, NodeFigure, Summary
from rackpulse.model.readings.base import PROSE_BYTES, wire_text
from rackpulse.model.rules import SEVERITIES
from rackpulse.model.settings import CheckThresholds


def assess(
    check: Check,
    limits: CheckThresholds,
    earlier: Sequence[Check] = (),
    links: Mapping[str, LinkRate] = {},
    *,
    compares_noise: bool = True,
) -> Check:
    """Fill in the check, and give it back. `earlier` runs come latest first, and `links` go by device."""
    comparisons = compare(check.measurements, limits, check.source)
    doubted: set[str] = set()
    for comparison in natsorted(comparisons, lambda one: (list(UNITS).index(one.test), one.device or "")):
        if comparison.test == "noise" and not compares_noise:
            comparison.node_limit, comparison.slow_nodes, comparison.slow_pairs = None, set(), []
        link = links.get(comparison.device or "") if comparison.test == "bandwidth" else None
        last, last_summary = next(like_runs(check, comparison, earlier), (None, None))
        summary = _summarise(comparison)
        summary.link_gbps = link.gbps if link else None
        if last and last_summary:
            summary.last_check_id, summary.last_usual = last.id, last_summary.usual
        check.summaries.append(summary)
        check.figures += _node_figures(comparison, last)
        if comparison.node_limit is not None:
            for one in comparison.measurements:
                one.is_slow = comparison.is_slow(one)
        check.findings += _culprits(check, comparison, doubted)
        if check.outline.is_complete and (finding := slow_fabric(check, comparison, link, earlier, limits)):
            check.findings.append(finding)
    _add_errors(check)
    check.findings.sort(key=lambda one: -SEVERITIES.index(one.severity))
    check.outline.notes += tuple(_notes(check, doubted))
    return check


def _summarise(comparison: Comparison) -> Summary:
    first, measured = (
        comparison.measurements[0],
        [one for one in comparison.measurements if one.value is not None],
    )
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
            figure.partners = len(comparison.with_sound_partners(node))
            figure.slow_partners = len(comparison.slow_of(node))
        if node in comparison.slow_nodes:
            figure.is_slow = True
        elif comparison.node_limit is not None and not comparison.misses(value, comparison.node_limit):
            figure.is_slow = False
        yield figure


def _culprits(check: Check, comparison: Comparison, doubted: set[str]) -> Iterator[CheckFinding]:
    """What we measured ourselves counts only after a retest. The rest goes into `doubted`."""

    def is_confirmed(one: Measurement) -> bool:
        return one.attempts > 1 or check.origin != "measured"

    for node in natsorted(comparison.slow_nodes):
        if any(map(is_confirmed, comparison.slow_of(node))):
            yield slow_node(comparison, node)
        else:
            doubted.add(node)
    yield from slow_pairs(comparison, list(filter(is_confirmed, comparison.slow_pairs)))
    doubted.update(node for one in comparison.slow_pairs if not is_confirmed(one) for node in one.nodes)


def _add_errors(check: Check) -> None:
    for finding in check.findings:
        errors = [one for one in check.port_errors if one.node == finding.node]
        if errors and finding.rule == "check_slow_node":
            finding.summary += f". Errors grew during the run: {growth(errors)}"
        finding.summary = wire_text(finding.summary, PROSE_BYTES)


def _notes(check: Check, doubted: set[str]) -> Iterator[str]:
    if doubted:
        yield f"Results of {short_list(doubted)} look poor, but were not retested, so they are no finding."
    if passed := [
        "-".join(one.nodes) for one in check.measurements if one.attempts > 1 and one.is_slow is False
    ]:
        names = listed(list(dict.fromkeys(passed)), 4)
        yield f"{counted(len(passed), 'poor result')} passed a retest: {names}."
    if len({node for one in check.measurements if one.peer for node in one.nodes}) == 2:
        yield "With two nodes there is no other pair to compare with, and neither can be told from the other."
