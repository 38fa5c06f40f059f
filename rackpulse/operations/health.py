"""Whether this node is fit for work. It runs the alert rules on one reading, without a broker or a store."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec.structs import asdict

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings
from rackpulse.model import GpuReading, Sample
from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, JOB_USAGE, SOURCE, Family
from rackpulse.model.gpus.xids import event_columns
from rackpulse.model.readings.base import Reading
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import MICRO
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
from rackpulse.producers.gpu.report import ALL_GPUS
from rackpulse.producers.host.sysfs import read_text
from rackpulse.producers.runtime.health import FAULTS, CollectionError, Health
from rackpulse.producers.runtime.known_hardware import (
    KnownHardware,
    last_repair_s,
    note_repair,
    read_known_hardware,
)
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.system.logs import printable

_TIMEOUT_S = 20
"""NHC ends a check after 30 s, and Slurm after 60."""
JUDGED_SOURCES = ("gpu", "rdma", "netdev", "kernel_log", "filesystem")
_TICK_S = 5
"""The collectors' deadline. Ticks follow each other at once, and not at this interval."""
_CONFIRM_AFTER_S = 10
"""A fault that may be transient, such as a power brake, counts only if it is still there after this long."""
_PAUSE_S = 0.02
_MAX_FAULTS_SHOWN = 3


class Fitness(NamedTuple):
    verdict: Literal["fit", "unfit", "cannot tell"]
    why: str
    may_be_transient: bool = False
    """Whether each of its faults is one that must last for a while before a rule alerts on it."""

    def __str__(self) -> str:
        return printable(f"{self.verdict}: {self.why}")


class Snapshot(NamedTuple):
    """What a few ticks have shown of the node."""

    samples: Sequence[Sample]
    healths: Mapping[str, Health]
    has_gpus: bool
    """Whether the kernel lists any, even if they cannot be read."""

    def latest(self, family: Family) -> list[Reading]:
        by_tick: list[list[Reading]] = [getattr(sample, family.name) for sample in self.samples]
        return next(filter(None, reversed(by_tick)), []) if family.is_slow else by_tick[-1]


def check_health(
    agent: AgentSettings, alerts: AlertSettings, spool_folder: Path | None, repaired_s: float | None = None
) -> Fitness:
    """`repaired_s` is when the node was repaired. It is remembered, so that later checks agree."""
    if spool_folder and GpuPause(spool_folder).is_requested():
        return Fitness("cannot tell", "the GPUs are paused, and reading them would block a reset")
    if spool_folder and repaired_s:
        note_repair(spool_folder, repaired_s)
    excluded = tuple(name for name in agent.exclude_sources if name in JUDGED_SOURCES)
    agent = agent.with_keys(
        kubernetes=False, exclude_sources=excluded, interval=_TICK_S, slow_interval=_TICK_S
    )
    others = [one.name for one in create_collectors(agent) if one.name not in JUDGED_SOURCES]
    agent = agent.with_keys(exclude_sources=(*excluded, *others))

    def check(timeout_s: float) -> Fitness:
        snapshot = asyncio.run(take_snapshot(agent, timeout_s))
        return judge(snapshot, agent.node, alerts, spool_folder, repaired_s)

    confirm_at_s, fitness = time.monotonic() + _CONFIRM_AFTER_S, check(_TIMEOUT_S)
    if fitness.may_be_transient and _uptime_s(agent.root) < alerts.thresholds.boot_s:
        return Fitness("cannot tell", f"it has only just booted, and {fitness.why}")
    if fitness.may_be_transient and (wait_s := confirm_at_s - time.monotonic()) > 0:
        time.sleep(wait_s)
        return check(_TIMEOUT_S - _CONFIRM_AFTER_S)
    return fitness


def _uptime_s(root: Path) -> float:
    with suppress(OSError, ValueError):
        return float(read_text(f"{root}/proc/uptime").partition(" ")[0])
    return math.inf


async def take_snapshot(settings: AgentSettings, timeout_s: float, pause_s: float = _PAUSE_S) -> Snapshot:
    """Sample until every source has answered, and the GPUs have given their slow values too."""
    samples: list[Sample] = []
    deadline_s, ticks_left = time.monotonic() + timeout_s, 2
    async with Sampler(settings) as sampler:
        [gpus] = (one for one in sampler.collectors if isinstance(one, GpuBackend))
        [kernel_log] = (one for one in sampler.collectors if isinstance(one, KernelLogCollector))
        while ticks_left and time.monotonic() < deadline_s:
            await asyncio.sleep(pause_s if samples else 0)
            samples.append(await sampler.sample(wall_clock_us()))
            healths = sampler.health
            is_waiting = len(healths) < len(sampler.collectors) or healths[gpus.name].state == "stalled"
            is_waiting = is_waiting or gpus.awaits_processes or kernel_log.is_catching_up
            ticks_left = 2 if is_waiting else ticks_left - 1
        # A GPU that was lost before we started has not told its UUID, so the collector gives it no row.
        unnamed = set(gpus.lost_devices) - {gpu.device for gpu in samples[-1].gpu}
        samples[-1].gpu += [GpuReading(0, f"GPU {index}", index, state="lost") for index in sorted(unnamed)]
        silent = Health([CollectionError("everything", "stalled", f"no answer in {timeout_s:g} s")])
        healths = {one.name: silent for one in sampler.collectors} | sampler.health
        has_gpus = samples[-1].gpu or healths[gpus.name].state != "absent" or gpus.list_gpus().node_has_gpus
        return Snapshot(samples, healths, bool(has_gpus))


def judge(
    snapshot: Snapshot,
    node: str,
    alerts: AlertSettings,
    spool_folder: Path | None,
    repaired_s: float | None = None,
) -> Fitness:
    """The node is unfit if a rule finds a critical fault. It is fit only if its hardware could be read."""
    known, unchecked = KnownHardware(), []
    if spool_folder:
        with suppress(OSError):
            known = read_known_hardware(spool_folder, alerts.thresholds.forget_after_s)
        repaired_s = repaired_s or last_repair_s(spool_folder)
        if snapshot.has_gpus and not known.gpus and not alerts.expected:
            unchecked.append(f"missing hardware, since no agent's record can be read in {spool_folder}")
    findings = _findings(snapshot, node, alerts, known, repaired_s)
    if faults := [one for one in findings if one.severity == "critical"]:
        return Fitness("unfit", _in_words(faults, node), may_be_transient=all(one.hold_s for one in faults))
    for source in ("gpu", "rdma"):
        if what := _unreadable(snapshot, source):
            return Fitness("cannot tell", f"the source {source} cannot read {what}")
    for source in JUDGED_SOURCES:
        health = snapshot.healths[source]
        is_needed = source != "kernel_log" or snapshot.latest(GPU)
        if is_needed and (health.state in (*FAULTS, "denied") or (source == "kernel_log" and health.errors)):
            unchecked.append(health.errors[0].subject)
    warnings = [one for one in findings if one.severity == "warning"]
    notes = [f"warning: {_in_words(warnings, node)}"] if warnings else []
    notes += [f"not checked: {listed(unchecked)}"] if unchecked else []
    return Fitness("fit", "; ".join([_what_was_checked(snapshot), *notes]))


def _unreadable(snapshot: Snapshot, source: str) -> CollectionError | str | None:
    """What the source has failed to read, if that leaves too little to judge the node by."""
    health = snapshot.healths[source]
    # On a node with two vendors, the other's GPUs still give rows.
    of_all_gpus = [error for error in health.errors if error.what == ALL_GPUS and error.fix]
    expects_gpus = source == "gpu" and snapshot.has_gpus and health.state != "off"
    lacks_gpus = expects_gpus and (of_all_gpus or not snapshot.latest(GPU))
    has_failed = health.state in ("failed", "denied") and not health.has_values
    if lacks_gpus or has_failed or health.state == "stalled":
        return next(iter(of_all_gpus or health.errors), "the GPUs that the kernel lists")
    return None


def _findings(
    snapshot: Snapshot, node: str, alerts: AlertSettings, known: KnownHardware, repaired_s: float | None
) -> list[Finding]:
    now_us = wall_clock_us()
    state = _remembered(known)
    context = NodeContext(
        node, state, now_us, alerts.thresholds, alerts.expected, is_snapshot=False, is_changed=True
    )
    sources = [one.as_reading(name) for name, one in snapshot.healths.items()]
    for group in BUILT_IN_RULES:
        if group.family not in (CPU, JOB_USAGE):  # Their sources are not read here.
            readings = sources if group.family is SOURCE else snapshot.latest(group.family)
            rows = [_row(group.family, one) for one in readings]
            group.remember(context, rows)
            if group.family is GPU and rows:  # The driver gave rows, so it works, even if a call has failed.
                state.episodes.close(lambda rule, _: rule == "nvml_stalled", now_us, "")
            for rule in group.rules:
                state.episodes.observe(rule.name, rule.judge(context, rows), now_us)
    oldest_us = max(now_us - alerts.thresholds.xid_quiet_s * MICRO, (repaired_s or 0) * MICRO)
    for number, event in enumerate(event for sample in snapshot.samples for event in sample.events):
        if event.ts_us >= oldest_us:
            take_xid(context, event_columns(event) | {"ts": event.ts_us, "id": str(number)})
    return [episode.finding for of_rule in state.episodes.open.values() for episode in of_rule.values()]


def _remembered(known: KnownHardware) -> NodeState:
    """The rules' state for a node on which they have seen this hardware before."""
    state = NodeState(gpu_count=Best(max((peak.value for peak in known.gpus.values()), default=0)))
    for uuid, peak in known.nvlinks.items():
        state.gpus.setdefault(uuid, GpuHistory()).nvlinks = Best(peak.value)
    for uuid, peak in known.pcie_lanes.items():
        state.gpus.setdefault(uuid, GpuHistory()).pcie_lanes = Best(peak.value)
    for name, peak in known.rates_mbps.items():
        device, _, port = name.rpartition(":")
        if port.isdecimal():
            history = PortHistory("rdma", device, int(port), 0, up=Best(1), rate_mbps=Best(peak.value))
            state.ports[f"rdma {device} {port}"] = history
    return state


def _row(family: Family, reading: Reading) -> Row:
    """The reading as a row for the rules.

    One reading shows no growth of a counter. Uncorrected ECC errors are the exception: a reset clears them.
    """
    row = {name: family.if_valid(name, value) for name, value in asdict(reading).items()}
    for name in family.error_counters:
        row[f"{name}_total"] = row[name]
        row[f"{name}_growth"] = row[name] if name == "ecc_uncorrected" else None
    return {"saturated": None, "interval_us": None} | row


def _in_words(findings: Sequence[Finding], node: str) -> str:
    text = "; ".join(one.summary.removeprefix(f"{node} ") for one in findings[:_MAX_FAULTS_SHOWN])
    return f"{text}; and {more} more" if (more := len(findings[_MAX_FAULTS_SHOWN:])) else text


def _what_was_checked(snapshot: Snapshot) -> str:
    last = snapshot.samples[-1]
    counts = {
        "GPU": len(last.gpu),
        "RDMA port": sum(port.kind == "rdma" for port in last.nic),
        "file system": len(snapshot.latest(FILESYSTEM)),
    }
    return f"no fault in {listed([counted(count, noun) for noun, count in counts.items()])}"
