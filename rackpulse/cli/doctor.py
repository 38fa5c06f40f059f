"""What this node's sources measure, what they do not, and the fix."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rackpulse.config.agent import SOURCE_NAMES, AgentSettings
from rackpulse.model import Sample
from rackpulse.model.catalogue import FAMILIES, Family
from rackpulse.model.metrics import Counter, Flags, Gauge, Metric
from rackpulse.producers.runtime.health import FAULTS, Gap, Health
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.system.logs import printable

_LONGEST_WAIT_S = 45
_PAUSE_S = 0.25
_STYLES = {"ok": "green", "denied": "yellow", "failed": "bold red", "stalled": "bold red"}
_SOURCES_OF_FAMILIES = {"mig": "gpu", "gpu_process": "process", "job_usage": "job", "job_perf": "perf"}
_NO_COLUMNS = {
    "kernel_log": "Xids, in events",
    "job": "how many jobs there are, and the cores that they reserve, in cpu",
    "slurm": "jobs' names, limits and final states",
    "inventory": "models, firmware and topology",
    "log_files": "lines, in logs",
}


class Finding(NamedTuple):
    source: str
    state: str
    what: str
    measured: bool
    why: str | None = None
    fix: str | None = None


async def examine(settings: AgentSettings) -> list[Finding]:
    """Run the agent's own sources until each has had its say."""
    samples: list[Sample] = []
    deadline_s = time.monotonic() + _LONGEST_WAIT_S
    async with Sampler(settings) as sampler:
        while len(samples) < 2 or (len(sampler.health) < len(SOURCE_NAMES) and time.monotonic() < deadline_s):
            samples.append(await sampler.sample(time.time_ns() // 1000))
            await asyncio.sleep(_PAUSE_S)
        healths = sampler.health
    silent = Health([Gap("everything", "stalled", f"no answer in {_LONGEST_WAIT_S} s")])
    return [
        finding for name in SOURCE_NAMES for finding in _findings(name, healths.get(name, silent), samples)
    ]


def has_fault(findings: Sequence[Finding]) -> bool:
    return any(finding.state in FAULTS for finding in findings)


def _findings(source: str, health: Health, samples: Sequence[Sample]) -> Iterator[Finding]:
    if health.has_values and source in _NO_COLUMNS:
        yield Finding(source, health.state, _NO_COLUMNS[source], True)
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
            yield Finding(source, health.state, f"{family.name}: {', '.join(columns)}", True)
        if readings and source in ("gpu", "rdma"):
            lacking += [
                _column(name, figures[name])
                for name in figures
                if not given[name] and "(netdev)" not in figures[name].meaning
            ]
    for gap in health.gaps:
        yield Finding(source, health.state, gap.subject, False, gap.why, gap.fix or None)
    if lacking:
        yield Finding(source, health.state, ", ".join(lacking), False, "no device here gives these columns")
    if not health.has_values and not health.gaps:
        yield Finding(source, health.state, "anything", False, "the node has nothing of the kind")


def _source_of(family: Family, reading: object) -> str:
    if family.name == "nic":
        return str(getattr(reading, "kind", ""))
    if family.name == "sensor" and getattr(reading, "device", "") == "bmc":
        return "bmc"
    return _SOURCES_OF_FAMILIES.get(family.name, family.name)


def _column(name: str, metric: Metric) -> str:
    return metric.rate.column if isinstance(metric, Counter) and metric.rate else metric.column or name


def print_findings(findings: Sequence[Finding]) -> None:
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
