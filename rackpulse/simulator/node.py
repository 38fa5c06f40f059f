"""A simulated node, which sends what a real agent would."""

import random
from collections.abc import Sequence
from itertools import permutations
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rackpulse.model import (
    GpuInventory,
    InferenceReading,
    Inventory,
    Link,
    LogLine,
    NicReading,
    ProcessReading,
    Sample,
    SourceReading,
)
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.gpu.report import lost_gpu, no_answer
from rackpulse.producers.runtime.health import Health
from rackpulse.simulator.allocations import SimulatedAllocation, SimulatedRank, storage_bytes
from rackpulse.simulator.chip import A4000, GB10, H100, L40S, MI300X, T4, GpuModel
from rackpulse.simulator.gpus import SimulatedAmdGpu, SimulatedGpu
from rackpulse.simulator.host import MOUNTS_GIB, Host
from rackpulse.simulator.kernel_log import KernelLog
from rackpulse.simulator.noise import jittered
from rackpulse.simulator.ports import Role, SimulatedPort
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.timeline import Moment, StateTimeline, TimeSpan

Kind = Literal["h100", "l40s", "a4000", "t4", "gb10", "mi300x", "mig", "cpu"]
GPUS: dict[Kind, list[GpuModel]] = {
    "h100": [H100] * 8,
    "l40s": [L40S] * 4,
    "a4000": [A4000] * 4,
    "t4": [T4] * 4,
    "gb10": [GB10],
    "mi300x": [MI300X] * 8,
    "mig": [H100] * 4,
    "cpu": [],
}
_PROGRAMS = {"mig": "vllm", "cpu": "solver"}
_SLOW_TICK_MS = 10_000


class HostState(Struct, frozen=True):
    boot_us: int
    is_silent: bool = False
    is_cut_off: bool = False
    """The agent samples, but cannot deliver."""
    is_nvml_stalled: bool = False
    skew_us: int = 0


class SimulatedNode:
    def __init__(self, name: str, kind: Kind, seed: int, boot_us: int, queues: Sequence[Queue]) -> None:
        self.name, self._kind, self.queues = name, kind, queues
        self._rng = rng = random.Random(f"{seed}/{name}")
        self.states, self.host, self.kernel_log = StateTimeline(HostState(boot_us)), Host(rng), KernelLog()
        gpu_class = SimulatedAmdGpu if kind == "mi300x" else SimulatedGpu
        self.gpus = [
            gpu_class(rng, index, model, has_mig=kind == "mig") for index, model in enumerate(GPUS[kind])
        ]
        self.ports: list[SimulatedPort] = []
        for _ in range(8 if kind in ("h100", "mi300x") else 1):
            self.add_port("compute")
        self.add_port("storage")
        self.oom_kills: list[tuple[int, str]] = []
        """The time and the job of each planned OOM kill."""
        self._allocations: list[SimulatedAllocation] = []
        self._boot_us = self._sampled_us = boot_us
        self._present = self.gpus
        self._slow_tick: int | None = None
        self._gpu_state = "ok"

    @property
    def devices(self) -> list[SimulatedGpu | SimulatedPort]:
        return [*self.gpus, *self.ports]

    def add_port(self, role: Role) -> None:
        self.ports.append(SimulatedPort(self._rng, len(self.ports), role))

    def sample(self, ts_us: int, tick_ms: int) -> Sample:
        """The sample at the true time `ts_us`. It is dated by the node's clock, which may be wrong."""
        state = self.states.at(ts_us)
        if state.boot_us != self._boot_us:
            self._reboot(state.boot_us)
        tick = TimeSpan(self._sampled_us, max(ts_us, self._sampled_us))
        now = Moment(tick, ts_us + state.skew_us, tick.end_us - self._boot_us)
        self._advance(now)
        allocations, slow_tick_ms = self._allocations, max(tick_ms, _SLOW_TICK_MS)
        ranks = {gpu: rank for one in allocations for gpu, rank in one.work.ranks().items()}
        gpus = [(gpu, ranks.get(gpu.index, SimulatedRank())) for gpu in self._present]
        sample = Sample(
            node=self.name,
            ts_us=now.ts_us,
            tick_ms=tick_ms,
            slow_tick_ms=slow_tick_ms,
            boot_id=f"simulated-{self._boot_us}",
            origin="simulated",
            events=self.kernel_log.read(now),
            cpu=[self.host.cpu(now, allocations)],
            gpu=[gpu.reading(now, rank) for gpu, rank in gpus],
            nic=[*self._port_readings(now, ranks), self.host.interface(now)],
            job_usage=[allocation.reading(now) for allocation in allocations],
        )
        for queue in self.queues:
            if queue.spec.nodes[0] == self.name:
                sample.job_records += queue.new_records(ts_us)
        if state.is_nvml_stalled:
            sample.gpu, gpus = [], []
        if self._slow_tick is None:
            sample.inventory = _take_inventory(self._present, self.ports)
            line = f"INFO Simulating {self.name}: none of this was measured"
            sample.logs.append(LogLine(now.ts_us, "agent", line))
        slow_tick = now.ts_us // (slow_tick_ms * 1000)
        if slow_tick != self._slow_tick:
            self._add_slow_readings(sample, now, gpus)
        if self.gpus:
            health = _gpu_health(sample)
            if slow_tick != self._slow_tick or health.state != self._gpu_state:
                sample.source.append(replace(health.as_reading("gpu"), monotonic_us=now.uptime_us))
            self._gpu_state = health.state
        self._sampled_us, self._slow_tick = tick.end_us, slow_tick
        return sample

    def repair(self) -> None:
        """End the faults that its GPUs and ports have now."""
        for device in self.devices:
            device.states.repair(self._sampled_us)
            device.counters.repair(self._sampled_us)

    def _reboot(self, boot_us: int) -> None:
        self._boot_us = self._sampled_us = boot_us
        self._slow_tick = None
        self.host.boot()
        for device in self.devices:
            device.counters.counts.clear()
        # The driver numbers the GPUs that it finds, so those after a missing one move up.
        self._present = [gpu for gpu in self.gpus if gpu.states.at(boot_us).is_present]
        for number, gpu in enumerate(self._present):
            gpu.facts.device = str(number)

    def _advance(self, now: Moment) -> None:
        before, self._allocations = {one.job.job_id: one for one in self._allocations}, []
        killed = [job_id for at_us, job_id in self.oom_kills if now.tick.has(at_us)]
        for queue in self.queues:
            if work := queue.job_tick(self.name, now.tick):
                allocation = before.get(work.job.job_id) or SimulatedAllocation(self._rng, work.job)
                allocation.advance(now.at_us, work)
                allocation.oom_kills += killed.count(work.job.job_id)
                self._allocations.append(allocation)
        self.host.oom_kills += len(killed)
        self.host.advance(now, self._allocations)

    def _port_readings(self, now: Moment, ranks: dict[int, SimulatedRank]) -> list[NicReading]:
        """Each GPU talks to other nodes through the port of its own number."""
        readings = []
        for index, port in enumerate(self.ports):
            received_bytes = sent_bytes = 0.0
            if port.role == "storage":
                received_bytes, sent_bytes = storage_bytes(self._allocations, now, "lustre", "port")
            elif (rank := ranks.get(index)) and rank.job and len(rank.job.nodes) > 1:
                bytes_per_s = rank.job.profile.rdma_bytes_per_s * rank.mean.traffic
                received_bytes = sent_bytes = bytes_per_s * now.elapsed_s
            elif not self.gpus:  # The messages of MPI.
                busy = sum(one.work.pace for one in self._allocations if len(one.job.nodes) > 1)
                received_bytes = sent_bytes = 5e9 * busy * now.elapsed_s
            readings.append(port.reading(now, received_bytes, sent_bytes))
        return readings

    def _add_slow_readings(
        self, sample: Sample, now: Moment, gpus: Sequence[tuple[SimulatedGpu, SimulatedRank]]
    ) -> None:
        sample.perf, sample.lustre = self.host.sockets(now), [self.host.lustre(now)]
        sample.job_perf = [allocation.core_events(now) for allocation in self._allocations]
        sample.disk, sample.sensor = [self.host.disk(now)], self.host.sensors(now)
        sample.filesystem = [self.host.filesystem(now, mount) for mount in MOUNTS_GIB]
        sample.mig = [instance for gpu, rank in gpus for instance in gpu.instances(now, rank)]
        sample.gpu_process = [process for gpu, rank in gpus for process in gpu.processes(now, rank)]
        sample.process = [ProcessReading(now.uptime_us, 812, "slurmd", "root", 1, 4, 30 * 2**20, "", 0)]
        for allocation in self._allocations:
            on_gpus = [one for one in sample.gpu_process if one.pgid == allocation.job.pgid]
            sample.process.append(
                ProcessReading(
                    now.uptime_us,
                    allocation.job.pgid,
                    _PROGRAMS.get(self._kind, "python3"),
                    allocation.job.profile.user,
                    processes=1 + (len(on_gpus) or allocation.job.profile.cores),
                    busy_millicores=round(allocation.busy_cores * MILLI),
                    resident_bytes=allocation.memory_bytes,
                    gpus=",".join(dict.fromkeys(one.device or "" for one in on_gpus)),
                    gpu_mem_bytes=sum(one.gpu_mem_bytes or 0 for one in on_gpus),
                )
            )
        load = max((one.work.load for one in self._allocations), default=0)
        if load:
            line = f"simulated step {now.uptime_us // MICRO}: loss {2 + self._rng.random() / 10:.4f}"
            sample.logs.append(LogLine(now.ts_us, "/var/log/job.log", line))
        if self._kind == "mig":
            demand = jittered(self._rng, 0.9 * load)
            waiting, running = round(max(demand - 0.75, 0) * 200), round(demand * 64)
            sample.inference = [InferenceReading(now.uptime_us, "chat", waiting, running)]
        sources = ("cpu", "rdma", "job", "perf", "lustre", "process")
        sample.source = [SourceReading(now.uptime_us, source, "ok") for source in sources]


def _gpu_health(sample: Sample) -> Health:
    lost = [lost_gpu(gpu.device) for gpu in sample.gpu if gpu.state == "lost"]
    return Health(lost, has_values=True) if sample.gpu else Health(no_answer("NVML").errors)


def _path(gpu: GpuInventory) -> str:
    return "XGMI" if is_amd(gpu.uuid) else f"NV{gpu.nvlinks}" if gpu.nvlinks else "NODE"


def _take_inventory(present: Sequence[SimulatedGpu], ports: Sequence[SimulatedPort]) -> Inventory:
    gpus, adapters = [replace(gpu.facts) for gpu in present], [port.facts for port in ports]
    compute_ports = sum(port.role == "compute" for port in ports)
    links = [Link(one.device, "gpu", other.device, _path(one)) for one, other in permutations(gpus, 2)]
    has_nvidia = not all(is_amd(gpu.uuid) for gpu in gpus)
    for gpu_number, gpu in zip((gpu.index for gpu in present), gpus, strict=True):
        nearest = adapters[min(gpu_number, compute_ports - 1)]
        gpu.nearest_adapters, gpu.nearest_path = [nearest.device], "PIX" if gpu.nvlinks else "PXB"
        for adapter in adapters:
            far = "NODE" if adapter.numa_node == gpu.numa_node else "SYS"
            path = gpu.nearest_path if adapter is nearest else far
            links.append(Link(gpu.device, "adapter", adapter.device, path))
    return Inventory(
        product="Simulated server",
        cpu_model="Simulated 48-core processor",
        numa_nodes=2,
        gpu_driver="simulated" if gpus else None,
        imex_state="not installed" if has_nvidia else None,
        imex_channels=0 if has_nvidia else None,
        gpus=gpus,
        adapters=adapters,
        links=links,
    )
