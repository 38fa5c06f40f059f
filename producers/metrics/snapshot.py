"""Gathers, tick by tick, all that a scrape shows. A snapshot never changes, so any thread may read it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from rackpulse.model import GpuReading, Inventory, MigReading, NicReading, Sample
from rackpulse.model.catalogue import GPU
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.gpus.xids import SAME_XID_US
from rackpulse.model.readings.base import Reading
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import MICRO
from rackpulse.producers.gpu.backend import GpuBackend
from rackpulse.producers.jobs.collector import JobCollector
from rackpulse.producers.jobs.scheduler import GpuHolders
from rackpulse.producers.runtime.health import Health
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.producers.runtime.timer import monotonic_us

R = TypeVar("R", bound=Reading)
_GRACE_US = 5 * MICRO
"""How long a late device keeps its reading. A gap of one scrape would reset a Prometheus rule's `for`."""


class XidTally(NamedTuple):
    times: int
    counted_at_us: int
    last_at_us: int


class Snapshot(NamedTuple):
    node: str
    taken_us: int  # By the monotonic clock.
    gpus: Sequence[GpuReading]
    instances: Sequence[MigReading]
    ports: Sequence[NicReading]
    inventory: Inventory
    lost_devices: Sequence[str]
    expected_gpus: int | None
    nvlink_bytes_per_s: Mapping[str, float | None]
    xids: Mapping[str, Mapping[int, XidTally]]
    """Those since the agent started, by the GPU's UUID and the code. A GPU's latest code comes last."""
    amd_faults_us: Mapping[tuple[str, str], int]
    """When each of amdgpu's faults last came since the agent started, by the GPU's UUID and the kind."""
    holders: GpuHolders | None  # None unless the jobs are pods.
    health: Mapping[str, Health]


class SnapshotTaker:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._started_us = sampler, wall_clock_us()
        [self._backend] = (one for one in sampler.collectors if isinstance(one, GpuBackend))
        [self._jobs] = (one for one in sampler.collectors if isinstance(one, JobCollector))
        self._gpus: dict[str, GpuReading] = {}
        self._instances: list[MigReading] = []
        self._ports: dict[tuple[str, int | None], NicReading] = {}
        self._nvlink_rates: dict[str, float | None] = {}
        self._xids: dict[str, dict[int, XidTally]] = {}
        self._amd_faults_us: dict[tuple[str, str], int] = {}
        self._energies_mj: dict[str, tuple[int, int]] = {}
        self._jobs_read_us = 0

    def take(self, sample: Sample, expected_gpus: int | None = None) -> Snapshot:
        """Call it once for each sample, before the next is read."""
        rates = {gpu.uuid: _nvlink_rate(self._gpus.get(gpu.uuid), gpu) for gpu in sample.gpu}
        self._gpus = {gpu.uuid: gpu for gpu in [*_recent(self._gpus.values()), *self._with_jobs(sample)]}
        self._nvlink_rates = {uuid: rates.get(uuid, self._nvlink_rates.get(uuid)) for uuid in self._gpus}
        self._instances = sample.mig or _recent(self._instances, 2 * sample.slow_tick_ms * 1000)
        ports = [*_recent(self._ports.values()), *(one for one in sample.nic if one.kind == "rdma")]
        self._ports = {(port.device, port.port): port for port in ports}
        self._count_faults(sample)
        return Snapshot(
            node=sample.node,
            taken_us=monotonic_us(),
            gpus=[self._with_steady_energy(gpu) for gpu in self._gpus.values()],
            instances=self._instances,
            ports=list(self._ports.values()),
            inventory=self._backend.inventory,
            lost_devices=list(self._backend.lost_devices),
            expected_gpus=expected_gpus,
            nvlink_bytes_per_s=self._nvlink_rates,
            xids=self._xids,
            amd_faults_us=self._amd_faults_us,
            holders=self._jobs.gpu_holders(),
            health=self._sampler.health,
        )

    def _with_jobs(self, sample: Sample) -> list[GpuReading]:
        """If the read of the jobs has missed this tick, the GPUs keep their jobs, and so their series."""
        if sample.job_usage or any(gpu.reserved is not None for gpu in sample.gpu):
            self._jobs_read_us = monotonic_us()
        elif monotonic_us() - self._jobs_read_us <= _GRACE_US:
            return [replace(gpu, job_id=self._gpus.get(gpu.uuid, gpu).job_id) for gpu in sample.gpu]
        return sample.gpu

    def _with_steady_energy(self, gpu: GpuReading) -> GpuReading:
        """An AMD GPU's total may start again from any value, which Prometheus would take for a spike."""
        if gpu.energy_mj is None or not is_amd(gpu.uuid):
            return gpu
        last_mj, total_mj = self._energies_mj.get(gpu.uuid, (gpu.energy_mj, 0))
        total_mj += max(gpu.energy_mj - last_mj, 0)
        self._energies_mj[gpu.uuid] = gpu.energy_mj, total_mj
        return replace(gpu, energy_mj=total_mj)

    def _count_faults(self, sample: Sample) -> None:
        """The kernel log's history is left out, or each restart would raise alerts for repaired GPUs."""
        for event in sorted(sample.events, key=lambda event: event.ts_us):
            if event.kind.startswith("amdgpu") and event.ts_us >= self._started_us:
                self._amd_faults_us = self._amd_faults_us | {(event.uuid or "", event.kind): event.ts_us}
            if event.kind == "xid" and event.uuid and event.code and event.ts_us >= self._started_us:
                tallies = dict(self._xids.get(event.uuid, {}))
                times, counted_at_us, _ = tallies.pop(event.code, (0, 0, 0))
                # NVML and the kernel log both report it, and the driver often repeats itself.
                if abs(event.ts_us - counted_at_us) > SAME_XID_US:
                    times, counted_at_us = times + 1, event.ts_us
                tallies[event.code] = XidTally(times, counted_at_us, event.ts_us)
                self._xids = self._xids | {event.uuid: tallies}


def _recent(readings: Iterable[R], period_us: int = 0) -> list[R]:
    oldest_us = monotonic_us() - period_us - _GRACE_US
    return [reading for reading in readings if reading.monotonic_us >= oldest_us]


def _nvlink_rate(before: GpuReading | None, now: GpuReading) -> float | None:
    """Return the bytes a second in both directions, or None if a counter is missing or has restarted."""
    if not before or now.monotonic_us <= before.monotonic_us:
        return None
    moved_bytes = 0
    for name in ("nvlink_tx_bytes", "nvlink_rx_bytes"):
        first, last = (GPU.if_valid(name, getattr(one, name)) for one in (before, now))
        if first is None or last is None or last < first:
            return None
        moved_bytes += last - first
    return moved_bytes * MICRO / (now.monotonic_us - before.monotonic_us)
