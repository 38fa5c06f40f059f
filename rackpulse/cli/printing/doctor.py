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
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Metric
from rackpulse.operations.health import Snapshot, judge, take_snapshot
from rackpulse.presentation.formatting import counted, size
from rackpulse.producers.collectors.registry import create_collectors
from rackpulse.producers.runtime.collector import Collector
from rackpulse.producers.runtime.health import FAULTS
from rackpulse.producers.verify.comparison import ValueComparison, compare
from rackpulse.producers.verify.cost import TICKS, measure_cost
from rackpulse.stream.spool.folders import find_spool_of_agent
from rackpulse.system.logs import printable

_TIMEOUT_S = 45
_PAUSE_S = 0.25
_STYLES = {"ok": "green", "denied": "yellow", "failed": "bold red", "stalled": "bold red"}
_STYLES |= {"fit": "green", "cannot tell": "yellow", "unfit": "bold red"}
_SOURCES_OF_FAMILIES = {"mig": "gpu", "gpu_process": "process", "job_usage": "job", "job_perf": "perf"}


class _Coverage(NamedTuple):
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
    rows = [row for collector in create_collectors(agent) for row in _coverage(collector, snapshot)]
    # A source is `ok` if it can be read, even if it shows a fault. So the node's health has a row of its own.
    verdict, why, _ = judge(snapshot, agent.node, settings.alerts, find_spool_of_agent(settings))
    rows.append(_Coverage("health", verdict, why, verdict != "cannot tell"))
    if settings.format == "table":
        _print_by_source(rows)
    else:
        print_rows(_Coverage._fields, rows, settings.format)
    return not any(row.state in FAULTS for row in rows)


def _coverage(collector: Collector, snapshot: Snapshot) -> Iterator[_Coverage]:
    source, health = collector.name, snapshot.healths[collector.name]
    row = partial(_Coverage, source, health.state)
    if health.has_values and collector.measures:
        yield row(collector.measures, True)
    lacking = []
    for family in FAMILIES:
        of_family = (one for sample in snapshot.samples for one in getattr(sample, family.name))
        if not (readings := [one for one in of_family if _source_of(family, one) == source]):
            continue
        measured = []
        for name, metric in family.metrics.items():
            if not isinstance(metric, Gauge | Counter | Flags):
                continue
            if any(getattr(one, name) is not None for one in readings):
                measured.append(_column(name, metric))
            elif source in ("gpu", "rdma") and "(netdev)" not in metric.meaning:
                lacking.append(_column(name, metric))
        if measured:
            yield row(f"{family.name}: {', '.join(measured)}", True)
    for error in health.errors:
        yield row(error.subject, False, error.why, error.fix or None)
    if lacking:
        yield row(", ".join(lacking), False, "no device here gives these columns")
    if not health.has_values and not health.errors:
        yield row("anything", False, "it found no such device on this node")


def _source_of(family: Family, reading: object) -> str:
    if family.name == "nic":
        return str(getattr(reading, "kind", ""))
    if family.name == "sensor" and getattr(reading, "device", "") == "bmc":
        return "bmc"
    return _SOURCES_OF_FAMILIES.get(family.name, family.name)


def _column(name: str, metric: Metric) -> str:
    return metric.rate.column if isinstance(metric, Counter) and metric.rate else metric.column or name


def _print_by_source(rows: Sequence[_Coverage]) -> None:
    for (source, state), of_source in groupby(rows, lambda row: (row.source, row.state)):
        _print_heading(source, state, _STYLES.get(state, "dim"))
        for row in of_source:
            if source == "health":
                say(row.what, indent=2)
            else:
                say(
                    f"measured: {row.what}" if row.measured else f"not measured: {row.what}: {row.why}",
                    indent=2,
                )
            if row.fix:
                say(f"fix: {row.fix}", "bold", indent=4)


def print_verification(settings: Settings) -> bool:
    """Print the comparison and the cost, and return whether all readings agree."""
    progress = Console(stderr=True)
    with progress.status("Comparing"):
        rows = asyncio.run(compare(settings.agent))
    if settings.format == "table":
        for tool, of_tool in groupby(rows, key=lambda row: row.tool):
            _print_comparison(tool, list(of_tool))
    with progress.status(f"Measuring the cost for {TICKS} s"):
        cost = asyncio.run(measure_cost(settings.agent))
    if settings.format == "table":
        used = f"{cost.cpu_pct:.1f}% of a core and {size(cost.memory_bytes)} of memory"
        _print_heading("cost", f"{used}, to read every second; sending comes on top", "")
    else:
        costs = [
            ("cost", None, None, name, round(value, 1), None, None) for name, value in cost._asdict().items()
        ]
        print_rows(ValueComparison._fields, [*rows, *costs], settings.format)
    return all(row.state != "differs" for row in rows)


def _print_comparison(tool: str, rows: Sequence[ValueComparison]) -> None:
    if rows[0].state == "not checked":
        _print_heading(tool, f"not checked: {rows[0].why}", "dim")
        return
    others = [row for row in rows if row.state != "agrees"]
    style = "bold red" if any(row.state == "differs" for row in others) else "green"
    _print_heading(tool, f"agrees on {len(rows) - len(others):,} of {counted(len(rows), 'figure')}", style)
    for row in others:
        subject = " of ".join(filter(None, [row.column, row.device])) or "all"
        ours = "" if row.ours is None else f"we read {row.ours}, and "
        say(f"{row.state}: {subject}: {row.why or f'{ours}it gives {row.theirs}'}", indent=2)


def _print_heading(name: str, result: str, style: str) -> None:
    show(Text.assemble((name, "bold"), ": ", (printable(result), style)))
