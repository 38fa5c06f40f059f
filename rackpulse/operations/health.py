"""Whether this node is fit for work. It runs the alert rules on one reading, without a broker or a store."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings
from rackpulse.model import Sample
from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, JOB_USAGE, SOURCE, Family
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Reading
from rackpulse.model.rows import Row
from rackpulse.model.xids import event_columns
from rackpulse.presentation.formatting import counted, listed
from rackpulse.processors.rules.episodes import Finding
from rackpulse.processors.rules.node.built_in import BUILT_IN_RULES
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.state import Best, GpuHistory, NodeState, PortHistory
from rackpulse.processors.rules.node.xids import take_xid
from rackpulse.producers.collectors.kernel_log import KernelLogCollector
from rackpulse.producers.collectors.registry import create_collectors
from rackpulse.producers.gpu.backend import GpuBackend
from rackpulse.producers.gpu.pause import GpuPause
from rackpulse.producers.runtime.health import FAULTS, CollectionError, Health
from rackpulse.producers.runtime.known_hardware import KnownHardware, read_known_hardware
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.system.logs import printable

TIMEOUT_S = 20
"""NHC ends a check after 30 s, and Slurm after 60."""
_SOURCES = ("gpu", "rdma", "netdev", "kernel_log", "filesystem")
_TICK_S = 5
"""No tick is waited for, so this only sets the collectors' deadline."""
_PAUSE_S = 0.02
_MOST_FAULTS = 3


class Fitness(NamedTuple):
    verdict: Literal["fit", "unfit", "cannot tell"]
    why: str

    def __str__(self) -> str:
        return printable(f"{self.verdict}: {self.why}")


class Look(NamedTuple):
    """What a few ticks have shown of the node."""

    samples: Sequence[Sample]
    healths: Mapping[str, Health]
    has_gpus: bool
    """Whether the kernel lists any, even if they cannot be read."""

    def latest(self, family: Family) -> list[Reading]:
        by_tick: list[list[Reading]] = [getattr(sample, family.name) for sample in self.samples]
        return next(filter(None, reversed(by_tick)), []) if family.is_slow else by_tick[-1]


def check_health(
    agent: AgentSettings, alerts: AlertSettings, spool_folder: Path | None, xids_within_s: float | None = None
) -> Fitness:
    if spool_folder and GpuPause(spool_folder).is_requested():
        return Fitness("cannot tell", "the GPUs are paused, and reading them would block a reset")
    others = [one.name for one in create_collectors(agent) if one.name not in _SOURCES]
    settings = agent.with_keys(
        exclude_sources=(*agent.exclude_sources, *others), interval=_TICK_S, slow_interval=_TICK_S
    )
    return judge(asyncio.run(look_at_node(settings)), agent.node, alerts, spool_folder, xids_within_s)


async def look_at_node(
    settings: AgentSettings, timeout_s: float = TIMEOUT_S, pause_s: float = _PAUSE_S
) -> Look:
    """Sample until every source has answered, and the cards have given the values that are read seldom."""
    samples: list[Sample] = []
    deadline_s, ticks_left = time.monotonic() + timeout_s, 2
    async with Sampler(settings) as sampler:
        [gpus] = (one for one in sampler.collectors if isinstance(one, GpuBackend))
        [kernel_log] = (one for one in sampler.collectors if isinstance(one, KernelLogCollector))
        while ticks_left and time.monotonic() < deadline_s:
            await asyncio.sleep(pause_s if samples else 0)
            samples.append(await sampler.sample(time.time_ns() // 1000))
            healths = sampler.health
            is_waiting = len(healths) < len(sampler.collectors) or healths[gpus.name].state == "stalled"
            ticks_left = (
                2 if is_waiting or gpus.awaits_processes or kernel_log.is_catching_up else ticks_left - 1
            )
        silent = Health([CollectionError("everything", "stalled", f"no answer in {timeout_s:g} s")])
        healths = {one.name: silent for one in sampler.collectors} | sampler.health
        return Look(
            samples,
            healths,
            bool(samples[-1].gpu) or healths[gpus.name].state != "absent" or gpus.list_cards().node_has_gpus,
        )


def judge(
    look: Look,
    node: str,
    alerts: AlertSettings,
    spool_folder: Path | None,
    xids_within_s: float | None = None,
) -> Fitness:
    """The node is unfit if a rule finds a critical fault. It is fit only if its hardware could be read."""
    known, unchecked = KnownHardware(), []
    try:
        if spool_folder:
            known = read_known_hardware(spool_folder, alerts.thresholds.forget_after_days * 86_400)
    except OSError:
        unchecked.append(f"the hardware that the agent has seen before, in {spool_folder}")
    findings = _findings(look, node, alerts, known, xids_within_s)
    faults, warnings = (
        [one for one in findings if one.severity == level] for level in ("critical", "warning")
    )
    if faults:
        return Fitness("unfit", _in_words(faults, node))
    for source in ("gpu", "rdma"):
        health = look.healths[source]
        is_blind = source == "gpu" and look.has_gpus and not look.latest(GPU) and health.state != "off"
        if is_blind or (health.state in (*FAULTS, "denied") and not health.has_values):
            return Fitness("cannot tell", f"the source {source} cannot read {health.errors[0]}")
    for source in _SOURCES:
        health = look.healths[source]
        is_needed = source != "kernel_log" or look.latest(GPU)
        if is_needed and (health.state in (*FAULTS, "denied") or (source == "kernel_log" and health.errors)):
            unchecked.append(health.errors[0].subject)
    notes = [f"warning: {_in_words(warnings, node)}"] if warnings else []
    notes += [f"not checked: {listed(unchecked)}"] if unchecked else []
    return Fitness("fit", "; ".join([_what_was_checked(look), *notes]))


def _findings(
    look: Look, node: str, alerts: AlertSettings, known: KnownHardware, xids_within_s: float | None
) -> list[Finding]:
    now_us = time.time_ns() // 1000
    state = _remembered(known)
    context = NodeContext(
        node, state, now_us, alerts.thresholds, alerts.expected, is_snapshot=True, is_changed=True
    )
    readings: dict[Family, list[Reading]] = {
        SOURCE: [one.as_reading(name) for name, one in look.healths.items()]
    }
    for group in BUILT_IN_RULES:
        if group.family not in (CPU, JOB_USAGE):  # Their rules are about jobs.
            rows = [
                _row(group.family, one) for one in readings.get(group.family) or look.latest(group.family)
            ]
            group.remember(context, rows)
            if (
                group.family is GPU and rows
            ):  # Without it, a card that fails one call would look like a dead NVML.
                state.episodes.close(lambda rule, _: rule == "nvml_stalled", now_us, "")
            for rule in group.rules:
                state.episodes.observe(rule.name, rule.judge(context, rows), now_us)
    within_s = alerts.thresholds.xid_quiet_s if xids_within_s is None else xids_within_s
    for number, event in enumerate(event for sample in look.samples for event in sample.events):
        if event.ts_us >= now_us - within_s * MICRO:
            take_xid(context, event_columns(event) | {"ts": event.ts_us, "id": str(number)})
    return [episode.finding for of_rule in state.episodes.open.values() for episode in of_rule.values()]


def _remembered(known: KnownHardware) -> NodeState:
    state = NodeState(card_count=Best(max((peak.value for peak in known.gpus.values()), default=0)))
    for uuid, peak in known.nvlinks.items():
        state.cards.setdefault(uuid, GpuHistory()).nvlinks = Best(peak.value)
    for uuid, peak in known.pcie_lanes.items():
        state.cards.setdefault(uuid, GpuHistory()).pcie_lanes = Best(peak.value)
    for name, peak in known.rates_mbps.items():
        device, _, port = name.rpartition(":")
        if port.isdecimal():
            history = PortHistory("rdma", device, int(port), 0, up=Best(1), rate_mbps=Best(peak.value))
            state.ports[f"rdma {device} {port}"] = history
    return state


def _row(family: Family, reading: Reading) -> Row:
    """Shape a reading as a processor does. One reading shows no growth, except since the last reset."""
    row = asdict(reading)
    for name, value in row.items():
        least, greatest = family.valid_range(name)
        if isinstance(value, int) and not least <= value <= greatest:
            row[name] = None
    for name in family.error_counters:
        row |= {
            f"{name}_total": row[name],
            f"{name}_growth": row[name] if name == "ecc_uncorrected" else None,
        }
    return {"saturated": None, "interval_us": None} | row


def _in_words(findings: Sequence[Finding], node: str) -> str:
    told = [one.summary.removeprefix(f"{node} ") for one in findings[:_MOST_FAULTS]]
    return "; ".join(told + ([f"and {len(findings) - len(told)} more"] if findings[len(told) :] else []))


def _what_was_checked(look: Look) -> str:
    last = look.samples[-1]
    counts = {
        "GPU": len(last.gpu),
        "RDMA port": sum(port.kind == "rdma" for port in last.nic),
        "file system": len(look.latest(FILESYSTEM)),
    }
    return f"no fault in {listed([counted(count, noun) for noun, count in counts.items()])}"
