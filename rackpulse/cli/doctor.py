"""Reports what each source on this node measures, what it cannot, and how to fix that."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Metric
from rackpulse.producers.runtime.collector import Collector
from rackpulse.producers.runtime.health import FAULTS, CollectionError, Health
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.system.logs import printable

_TIMEOUT_S = 45
_PAUSE_S = 0.25
_STYLES = {"ok": "green", "denied": "yellow", "failed": "bold red", "stalled": "bold red"}
_SOURCES_OF_FAMILIES = {"mig": "gpu", "gpu_process": "process", "job_usage": "job", "job_perf": "perf"}


class SourceCoverage(NamedTuple):
    source: str
    state: str
    what: str
    measured: bool
    why: str | None = None
    fix: str | None = None


async def examine(settings: AgentSettings) -> list[SourceCoverage]:
    """Run the agent's sources until each has reported its health, or the timeout has passed."""
    samples: list[Sample] = []
    deadline_s = time.monotonic() + _TIMEOUT_S
    async with Sampler(settings) as sampler:
        collectors = sampler.collectors
        while len(samples) < 2 or (len(sampler.health) < len(collectors) and time.monotonic() < deadline_s):
            samples.append(await sampler.sample(time.time_ns() // 1000))
            await asyncio.sleep(_PAUSE_S)
        healths = sampler.health
    silent = Health([CollectionError("everything", "stalled", f"no answer in {_TIMEOUT_S} s")])
    return [row for one in collectors for row in _findings(one, healths.get(one.name, silent), samples)]


def has_fault(findings: Sequence[SourceCoverage]) -> bool:
    return any(finding.state in FAULTS for finding in findings)


def _findings(collector: Collector, health: Health, samples: Sequence[Sample]) -> Iterator[SourceCoverage]:
    source = collector.name
    if health.has_values and collector.measures:
        yield SourceCoverage(source, health.state, collector.measures, True)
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
            yield SourceCoverage(source, health.state, f"{family.name}: {', '.join(columns)}", True)
        if readings and source in ("gpu", "rdma"):
            lacking += [
                _column(name, figures[name])
                for name in figures
                if not given[name] and "(netdev)" not in figures[name].meaning
            ]
    for error in health.errors:
        yield SourceCoverage(source, health.state, error.subject, False, error.why, error.fix or None)
    if lacking:
        yield SourceCoverage(
            source, health.state, ", ".join(lacking), False, "no device here gives these columns"
        )
    if not health.has_values and not health.errors:
        yield SourceCoverage(source, health.state, "anything", False, "the node has nothing of the kind")


def _source_of(family: Family, reading: object) -> str:
    if family.name == "nic":
        return str(getattr(reading, "kind", ""))
    if family.name == "sensor" and getattr(reading, "device", "") == "bmc":
        return "bmc"
    return _SOURCES_OF_FAMILIES.get(family.name, family.name)


def _column(name: str, metric: Metric) -> str:
    return metric.rate.column if isinstance(metric, Counter) and metric.rate else metric.column or name


def print_findings(findings: Sequence[SourceCoverage]) -> None:
    console, source = Console(highlight=False), None
    for finding in findings:
        if finding.source != source:
            source = finding.source
            console.print(
                Text.assemble((source, "bold"), ": ", (finding.state, _STYLES.get(finding.state, "dim")))
            )
        text = (
            f"measured: {finding.what}"
            if finding.measured
            else f"not measured: {finding.what}: {finding.why}"
        )
        console.print(Padding(Text(printable(text)), (0, 0, 0, 2), expand=False))
        if finding.fix:
            console.print(Padding(Text(printable(f"fix: {finding.fix}"), "bold"), (0, 0, 0, 4), expand=False))
