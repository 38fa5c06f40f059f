"""Converts one node's HPCPerfStats samples, from any number of files, into rackpulse samples."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rackpulse.importers.contents import Track
from rackpulse.importers.tacc import readings
from rackpulse.importers.tacc.counters import PackageEnergy, PerfCounters
from rackpulse.importers.tacc.snapshots import Snapshot
from rackpulse.model import JobUsageReading, Sample
from rackpulse.model.units import MICRO, MILLI

_LONGEST_IDLE_STEP_US = 5400 * MICRO
"""Older monitors sample an idle node once an hour."""


class LoggedAllocation(NamedTuple):
    """A job's time on a node."""

    cgroup_id: int
    began_us: int
    is_open: bool = True
    """Whether the job was in the node's last sample."""


class NewSegment(NamedTuple):
    """Consecutive new samples, with no stored rows between them."""

    snapshots: list[Snapshot]
    allocations: Mapping[str, LoggedAllocation]
    """By job id, the last allocation that the store has before these samples."""


def node_samples(node: str, segments: Sequence[NewSegment], track: Track) -> Iterator[Sample]:
    everything = [snapshot for segment in segments for snapshot in segment.snapshots]
    profiled = readings.profiled_gpus(everything)
    energy, counters = PackageEnergy(everything), PerfCounters()
    for segment in segments:
        allocations = _allocations(segment)
        before: Sample | None = None
        for snapshot in track(segment.snapshots, len(segment.snapshots), f"Spooling {node}"):
            sample = Sample(
                node=node,
                ts_us=snapshot.ts_us,
                tick_ms=snapshot.tick_ms,
                slow_tick_ms=snapshot.tick_ms,
                boot_id=uuid.uuid4().hex,
                origin="imported",
                cpu=[readings.cpu(snapshot)],
                gpu=list(readings.gpus(snapshot, profiled)),
                nic=[*readings.interfaces(snapshot), *readings.ports(snapshot)],
                disk=list(readings.disks(snapshot)),
                lustre=list(readings.lustre(snapshot)),
                perf=counters.read(snapshot),
            )
            energy.add_to(sample.cpu[0], snapshot)
            # Counters are compared only within a boot id.
            if before and _follows(before, sample, snapshot):
                sample.boot_id = before.boot_id
            _reserve(sample, next(allocations))
            yield (before := sample)


def _follows(before: Sample, sample: Sample, snapshot: Snapshot) -> bool:
    """Whether no file is missing between them, and the node has neither booted nor changed its CPUs."""
    step_us, [was], [now] = sample.ts_us - before.ts_us, before.cpu, sample.cpu
    has_booted = snapshot.uptime_s is not None and (snapshot.uptime_s + 1) * MICRO < step_us
    is_soon = step_us <= max(_LONGEST_IDLE_STEP_US, 2.5 * sample.tick_ms * MILLI)
    return is_soon and not has_booted and was.cores == now.cores and (was.busy_us or 0) <= (now.busy_us or 0)


def _allocations(segment: NewSegment) -> Iterator[dict[str, LoggedAllocation]]:
    """For each snapshot in turn, the allocations of its jobs."""
    latest, ended = dict(segment.allocations), set[str]()
    present = {job_id for job_id, allocation in latest.items() if allocation.is_open}
    for snapshot in segment.snapshots:
        for job_id in snapshot.jobs:
            # A restarted monitor repeats `%begin` for a running job, so only one after `%end` is a new run.
            if job_id not in present or (job_id in snapshot.begun and job_id in ended):
                cgroup_id = snapshot.ts_us // MILLI if job_id in latest else 0
                latest[job_id] = LoggedAllocation(cgroup_id, snapshot.ts_us)
                ended.discard(job_id)
        present = set(snapshot.jobs)
        ended.update(snapshot.ended)
        yield {job_id: latest[job_id] for job_id in snapshot.jobs}


def _reserve(sample: Sample, allocations: dict[str, LoggedAllocation]) -> None:
    """Set the sample's reservations. A lone job gets the whole node; the shares of several are unknown."""
    [cpu], is_shared = sample.cpu, len(allocations) > 1
    cpu.jobs, cpu.reserved_cores = len(allocations), None if is_shared else cpu.cores if allocations else 0
    for gpu in [] if is_shared else sample.gpu:
        gpu.job_id, gpu.reserved = next(iter(allocations), None), len(allocations)
    sample.job_usage = [
        JobUsageReading(
            sample.ts_us,
            job_id,
            allocation.cgroup_id,
            sample.ts_us // MILLI - allocation.began_us // MILLI,
            cores=cpu.reserved_cores,
            gpus=None if is_shared else len(sample.gpu) or None,
        )
        for job_id, allocation in allocations.items()
    ]
