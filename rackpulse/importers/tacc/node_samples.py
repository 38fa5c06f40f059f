"""Turns one node's HPCPerfStats samples, from any number of files, into ours."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rackpulse.importers.contents import Track
from rackpulse.importers.tacc import readings as tacc_readings
from rackpulse.importers.tacc.counters import PackageEnergy, PerfCounters
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import JobUsageReading, Sample
from rackpulse.model.readings import MICRO, MILLI

_LONGEST_IDLE_STEP_US = 5400 * MICRO
"""Older monitors sample an idle node once an hour."""


class Stay(NamedTuple):
    """A job's time on a node."""

    cgroup_id: int
    began_us: int
    is_open: bool = True
    """It was there in the node's last sample."""


class Stretch(NamedTuple):
    """Samples between which the store has nothing."""

    snapshots: list[Snapshot]
    stays: Mapping[str, Stay]
    """By job, the last one that the store has before them."""


def node_samples(node: str, stretches: Sequence[Stretch], track: Track) -> Iterator[Sample]:
    everything = [snapshot for stretch in stretches for snapshot in stretch.snapshots]
    profiled = tacc_readings.profiled_gpus(everything)
    energy, counters = PackageEnergy(everything), PerfCounters()
    for stretch in stretches:
        jobs, before = _Jobs(stretch.stays), None
        for snapshot in track(stretch.snapshots, len(stretch.snapshots), f"Spooling {node}"):
            cpu = tacc_readings.cpu(snapshot)
            energy.add_to(cpu, snapshot)
            sample = Sample(
                node=node,
                ts_us=snapshot.ts_us,
                tick_ms=snapshot.tick_ms,
                slow_tick_ms=snapshot.tick_ms,
                boot_id="",
                origin="imported",
                cpu=[cpu],
                gpu=list(tacc_readings.gpus(snapshot, profiled)),
                nic=[*tacc_readings.interfaces(snapshot), *tacc_readings.ports(snapshot)],
                disk=list(tacc_readings.disks(snapshot)),
                lustre=list(tacc_readings.lustre(snapshot)),
                perf=counters.read(snapshot),
            )
            # Counters are compared only within a boot id.
            sample.boot_id = (
                before.boot_id if before and _follows(before, sample, snapshot) else uuid.uuid4().hex
            )
            _reserve(sample, jobs.follow(snapshot))
            yield (before := sample)


def _follows(before: Sample, sample: Sample, snapshot: Snapshot) -> bool:
    """Whether no file is missing between them, and the node has neither booted nor changed its CPUs."""
    step_us, [was], [now] = sample.ts_us - before.ts_us, before.cpu, sample.cpu
    has_booted = snapshot.uptime_s is not None and (snapshot.uptime_s + 1) * MICRO < step_us
    is_soon = step_us <= max(_LONGEST_IDLE_STEP_US, 2.5 * sample.tick_ms * MILLI)
    return is_soon and not has_booted and was.cores == now.cores and (was.busy_us or 0) <= (now.busy_us or 0)


class _Jobs:
    def __init__(self, stays: Mapping[str, Stay]) -> None:
        self._stays = dict(stays)
        self._present = {job_id for job_id, stay in stays.items() if stay.is_open}
        self._ended: set[str] = set()

    def follow(self, snapshot: Snapshot) -> dict[str, Stay]:
        for job_id in snapshot.jobs:
            # A monitor that restarts marks the begin of the running job again, but has not marked its end.
            if job_id not in self._present or (job_id in snapshot.begun and job_id in self._ended):
                cgroup_id = snapshot.ts_us // MILLI if job_id in self._stays else 0
                self._stays[job_id] = Stay(cgroup_id, snapshot.ts_us)
                self._ended.discard(job_id)
        self._present = set(snapshot.jobs)
        self._ended.update(snapshot.ended)
        return {job_id: self._stays[job_id] for job_id in snapshot.jobs}


def _reserve(sample: Sample, stays: dict[str, Stay]) -> None:
    """A job that is alone is taken to have the whole node. The files do not say how several share one."""
    [cpu], is_shared = sample.cpu, len(stays) > 1
    cpu.jobs, cpu.reserved_cores = len(stays), None if is_shared else cpu.cores if stays else 0
    for card in [] if is_shared else sample.gpu:
        card.job_id, card.reserved = next(iter(stays), None), len(stays)
    sample.job_usage = [
        JobUsageReading(
            sample.ts_us,
            job_id,
            stay.cgroup_id,
            sample.ts_us // MILLI - stay.began_us // MILLI,
            cores=cpu.reserved_cores,
            gpus=None if is_shared else len(sample.gpu) or None,
        )
        for job_id, stay in stays.items()
    ]
