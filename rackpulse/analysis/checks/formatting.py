"""A check's figures in words, the same in the terminal, on the page and in alerts."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from natsort import natsorted

from rackpulse.model.checks import LOOPBACK, UNITS, Check, CheckFinding, PortErrors, Summary, Test
from rackpulse.model.hostlists import fold
from rackpulse.model.timestamps import to_datetime
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted, duration_s, shortened
from rackpulse.presentation.periods import format_time

_TITLES: dict[Test, str] = {
    "bandwidth": "Bandwidth",
    "latency": "Latency",
    "noise": "Noise efficiency",
    "collective": "Bus bandwidth",
}


def figure(test: Test, value: float) -> str:
    if test == "noise":
        return f"{value:.3f}"
    value, unit = (value * 1000, "Mb/s") if test == "bandwidth" and value < 1 else (value, UNITS[test])
    return f"{value:,.{3 if value < 10 else 2}f} {unit}"


def distance(value: float, reference: float, name: str) -> str:
    """How far a value is from a reference, such as `4.9% below the average`."""
    if not reference:
        return f"against 0 for {name}"
    change_pct = 100 * (value - reference) / reference
    if abs(change_pct) < 0.05:
        return f"the same as {name}"
    return f"{abs(change_pct):,.1f}% {'below' if change_pct < 0 else 'above'} {name}"


def short_list(nodes: Iterable[str], most_characters: int = 200) -> str:
    names = set(nodes)
    shown = shortened(fold(names), most_characters)
    return f"{shown} ({len(names):,} in all)" if shown.endswith("…") else shown


def title(test: Test, device: str | None = None) -> str:
    return _TITLES[test] + (f" on {device}" if device else "")


def growth(errors: Iterable[PortErrors]) -> str:
    return ", ".join(f"{one.device} {one.counter} +{one.increase:,}" for one in errors)


def growth_by_node(check: Check) -> Iterator[tuple[str, str]]:
    by_node = groupby(natsorted(check.port_errors, lambda one: one.node), lambda one: one.node)
    return ((node, growth(errors)) for node, errors in by_node)


def outline_lines(check: Check) -> Iterator[tuple[str, str]]:
    outline = check.outline
    if outline.nodes:
        yield "Examined nodes", f"{fold(outline.nodes)} ({len(outline.nodes):,})"
    yield "Method", outline.method
    facts = [format_time(to_datetime(outline.ts_us))]
    if outline.ended_us > outline.ts_us:
        facts.append(f"for {duration_s((outline.ended_us - outline.ts_us) / MICRO)}")
    if outline.rounds is not None:
        facts.append(counted(outline.rounds, "round") + (" (quick)" if outline.is_quick else ""))
    if not outline.is_complete:
        facts.append("interrupted")
    if check.origin != "measured":
        facts.append(check.origin)
    yield "Run", ", ".join(facts)


def summary_lines(summary: Summary, check: Check) -> Iterator[tuple[str, str]]:
    def shown_value(value: float) -> str:
        if not summary.given_per_unit:
            return figure(summary.test, value)
        given = f"{value * summary.given_per_unit:,.2f}".rstrip("0").rstrip(".")
        return f"{figure(summary.test, value)} ({given} {summary.given_unit})"

    def extreme(value: float, nodes: tuple[str, ...]) -> str:
        apart = distance(value, summary.mean, "the average") if summary.mean is not None else ""
        return "  ".join(filter(None, [shown_value(value), ", ".join(nodes), apart and f"({apart})"]))

    kind = ", both directions together" if summary.directions == 2 else ""
    kind += f", with messages of {summary.size_bytes:,} B" if summary.size_bytes else ""
    if summary.measured == 1 and summary.mean is not None:
        yield "Result", shown_value(summary.mean) + kind
    else:
        if summary.minimum is not None:
            yield "Minimum", extreme(summary.minimum, summary.minimum_nodes)
        if summary.maximum is not None:
            yield "Maximum", extreme(summary.maximum, summary.maximum_nodes)
        if summary.mean is not None:
            noun = "node" if summary.test == "noise" else "pair" if summary.minimum_nodes[1:] else "result"
            over = f" over {counted(summary.measured, noun)}" if summary.measured else ""
            yield "Average", shown_value(summary.mean) + over + kind
    if summary.failed:
        yield "Failed", f"{summary.failed:,}"
    yield from _comparison_lines(summary, check)


def _comparison_lines(summary: Summary, check: Check) -> Iterator[tuple[str, str]]:
    test, usual = summary.test, summary.usual
    if usual is not None and summary.node_limit is not None:
        side = "above" if test == "latency" else "below"
        pair = f", a pair {side} {figure(test, summary.pair_limit)}" if summary.pair_limit is not None else ""
        node = f"a node is {'noisy' if test == 'noise' else 'slow'} {side} {figure(test, summary.node_limit)}"
        yield "Usual", f"{figure(test, usual)}; {node}{pair}"
    if usual is not None and summary.link_gbps:
        share = usual / summary.link_gbps
        yield "Link", f"{figure(test, summary.link_gbps)}, of which the usual is {share:.0%}"
    if usual is not None and summary.last_usual is not None:
        then, now = figure(test, summary.last_usual), distance(usual, summary.last_usual, "that")
        yield "Last run", f"{then} in {summary.last_check_id}; the usual is now {now}"
    own = [one for one in check.findings if (one.test, one.device) == (test, summary.device)]
    if poor := natsorted(one.node for one in own if one.rule == "check_slow_node" and one.node):
        names = ",".join(poor) if len(poor) <= 8 else fold(poor)
        yield "Poor nodes", f"{names}: slow with all or most others"


def verdict(check: Check) -> str:
    """The check's result in a few words. An interrupted or imported check never calls the nodes healthy."""
    if check.findings:
        return counted(len(check.findings), "finding")
    if not check.outline.is_complete:
        return "Interrupted; no finding so far"
    of_traffic = [one for one in check.summaries if one.test != "noise"]
    if any(one.device == LOOPBACK for one in of_traffic):
        return "No finding, but no network was tested"
    if not any(one.measured != 1 or one.link_gbps or one.last_usual for one in of_traffic):
        return "No finding, but there was nothing to compare with"
    return "No finding" if check.origin == "imported" else "Healthy: no finding"


def since_last(finding: CheckFinding, check: Check) -> str | None:
    """A sentence on how the finding's node did in the previous check."""
    for one in check.figures:
        is_same = (one.node, one.test, one.device) == (finding.node, finding.test, finding.device)
        if is_same and one.last_value is not None:
            return f"In the last run it had {figure(one.test, one.last_value)}."
    return None
