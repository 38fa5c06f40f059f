"""The reports of `doctor`: what this node's sources measure, and how that compares with other tools."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from rackpulse.cli.printing.rows import print_rows
from rackpulse.cli.printing.terminal import say, show
from rackpulse.config.settings import Settings
from rackpulse.model import Sample
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Metric
from rackpulse.operations.health import judge, take_snapshot
from rackpulse.presentation.formatting import counted, size
from rackpulse.producers.collectors.registry import create_collectors
from rackpulse.producers.runtime.collector import Collector
from rackpulse.producers.runtime.health import FAULTS, Health
from rackpulse.producers.verify.comparison import ValueComparison, compare
from rackpulse.producers.verify.cost import TICKS, measure_cost
from rackpulse.stream.spool.folders import find_spool_of_agent
from rackpulse.system.logs import printable

_TIMEOUT_S = 45
_PAUSE_S = 0.25
_STYLES = {"ok": "green", "denied": "yellow", "failed": "bold red", "stalled": "bold red"}
_STYLES |= {"fit": "green", "cannot tell": "yellow", "unfit": "bold red"}
_SOURCES_OF_FAMILIES = {"mig": "gpu", "gpu_process": "process", "job_usage": "job", "job_perf": "perf"}


class SourceCoverage(NamedTuple):
    source: str
    state: str
    what: str
    measured: bool
    why: str | None = None
    fix: str | None = None


def print_coverage(settings: Settings) -> bool:
    """Print what each source measures, and return whether none has failed or hangs."""
    agent = settings.agent.with_keys(interval=2.0)
    snapshot = asyncio.run(take_snapshot(agent, _TIMEOUT_S, _PAUSE_S))
    findings = [
        row
        for one in create_collectors(agent)
        for row in _findings(one, snapshot.healths[one.name], snapshot.samples)
    ]
    # A source is `ok` if it can be read, whatever it reads.
    verdict, why, _ = judge(snapshot, agent.node, settings.alerts, find_spool_of_agent(settings))
    findings.append(SourceCoverage("health", verdict, why, verdict != "cannot tell"))
    if settings.format == "table":
        _print_findings(findings)
    else:
        print_rows(SourceCoverage._fields, findings, settings.format)
    return not any(finding.state in FAULTS for finding in findings)


def _findings(collector: Collector, health: Health, samples: Sequence[Sample]) -> Iterator[SourceCoverage]:
    source = collector.name
    finding = partial(SourceCoverage, source, health.state)
    if health.has_values and collector.measures:
        yield finding(collector.measures, True)
    lacking = []
    for family in FAMILIES:
        readings = [
            one
            for sample in samples
            for one in getattr(sample, family.name)
            if _source_of(family, one) == source
        ]
        figures = {
            name: one for name, one in family.metrics.items() if isinstance(one, Gauge | Counter | Flags)
        }
        given = {name: any(getattr(one, name) is not None for one in readings) for name in figures}
        if readings and (columns := [_column(name, figures[name]) for name in figures if given[name]]):
            yield finding(f"{family.name}: {', '.join(columns)}", True)
        if readings and source in ("gpu", "rdma"):
            lacking += [
                _column(name, figures[name])
                for name in figures
                if not given[name] and "(netdev)" not in figures[name].meaning
            ]
    for error in health.errors:
        yield finding(error.subject, False, error.why, error.fix or None)
    if lacking:
        yield finding(", ".join(lacking), False, "no device here gives these columns")
    if not health.has_values and not health.errors:
        yield finding("anything", False, "the node has nothing of the kind")


def _source_of(family: Family, reading: object) -> str:
    if family.name == "nic":
        return str(getattr(reading, "kind", ""))
    if family.name == "sensor" and getattr(reading, "device", "") == "bmc":
        return "bmc"
    return _SOURCES_OF_FAMILIES.get(family.name, family.name)


def _column(name: str, metric: Metric) -> str:
    return metric.rate.column if isinstance(metric, Counter) and metric.rate else metric.column or name


def _print_findings(findings: Sequence[SourceCoverage]) -> None:
    for (source, state), of_source in groupby(findings, lambda one: (one.source, one.state)):
        show(Text.assemble((source, "bold"), ": ", (state, _STYLES.get(state, "dim"))))
        for finding in of_source:
            if source == "health":
                say(finding.what, indent=2)
            elif finding.measured:
                say(f"measured: {finding.what}", indent=2)
            else:
                say(f"not measured: {finding.what}: {finding.why}", indent=2)
            if finding.fix:
                say(f"fix: {finding.fix}", "bold", indent=4)


def print_verification(settings: Settings) -> bool:
    """Print the comparison and the cost, and return whether all readings agree."""
    console, progress = Console(highlight=False, soft_wrap=True), Console(stderr=True)
    with progress.status("Comparing"):
        rows = asyncio.run(compare(settings.agent))
    if settings.format == "table":
        for tool, its in groupby(rows, key=lambda row: row.tool):
            console.print(*_comparison_lines(tool, list(its)), sep="\n")
    with progress.status(f"Measuring the cost for {TICKS} s"):
        cost = asyncio.run(measure_cost(settings.agent))
    if settings.format == "table":
        told = f"{cost.cpu_pct:.1f}% of a core and {size(cost.memory_bytes)} of memory, to read every second"
        console.print(Text.assemble(("cost", "bold"), f": {told}; sending comes on top"))
    else:
        costs = [
            ("cost", None, None, name, round(value, 1), None, None) for name, value in cost._asdict().items()
        ]
        print_rows(ValueComparison._fields, [*rows, *costs], settings.format)
    return all(row.state != "differs" for row in rows)


def _comparison_lines(tool: str, rows: Sequence[ValueComparison]) -> Iterator[Text]:
    if rows[0].state == "not checked":
        yield Text.assemble((tool, "bold"), ": ", (printable(f"not checked: {rows[0].why}"), "dim"))
        return
    agreeing = sum(row.state == "agrees" for row in rows)
    style = "bold red" if any(row.state == "differs" for row in rows) else "green"
    yield Text.assemble(
        (tool, "bold"), ": ", (f"agrees on {agreeing:,} of {counted(len(rows), 'figure')}", style)
    )
    for row in rows:
        if row.state != "agrees":
            subject = " of ".join(filter(None, [row.column, row.device])) or "all"
            ours = "" if row.ours is None else f"we read {row.ours}, and "
            yield Text(printable(f"  {row.state}: {subject}: {row.why or f'{ours}it gives {row.theirs}'}"))
