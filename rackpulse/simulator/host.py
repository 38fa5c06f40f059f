"""A simulated node's processors, memory, disk, Lustre client and sensors."""

import math
import random
from collections.abc import Sequence

from rackpulse.model import (
    CpuReading,
    DiskReading,
    FilesystemReading,
    LustreReading,
    NicReading,
    PerfReading,
    SensorReading,
)
from rackpulse.model.units import MICRO, MILLI, MINUTE_US
from rackpulse.simulator.allocations import SimulatedAllocation, core_counts, storage_bytes
from rackpulse.simulator.timeline import NEVER_US, Moment, TimeSpan
from rackpulse.simulator.workload import GIB

CORES, _SOCKETS = 96, 2
MOUNTS_GIB = {"/": 400, "/scratch": 7000}
_SYSTEM_CORES = 0.3
_SYSTEM_BYTES_PER_S = 50_000
_ENERGY_RANGE_UJ = 262_143_328_850


class Host:
    def __init__(self, rng: random.Random) -> None:
        self._used_shares = {"/": 0.2, "/scratch": rng.uniform(0.1, 0.8)}
        self.fillings = dict.fromkeys(MOUNTS_GIB, TimeSpan(NEVER_US - 1))
        """By mount, the span in which it fills up."""
        self._inlet_c = rng.uniform(19, 24)
        self.boot()

    def boot(self) -> None:
        self._loads = dict.fromkeys((1, 5, 15), 0.0)
        self._busy_us = self._energy_uj = self._read_bytes = self._written_bytes = self._sent_bytes = 0
        self._lustre_read_bytes = self._lustre_written_bytes = 0
        self._jobs_busy_us = self._metadata_ops = 0.0
        self.busy_cores, self.oom_kills = 0.0, 0

    def advance(self, now: Moment, allocations: Sequence[SimulatedAllocation]) -> None:
        self.busy_cores = _SYSTEM_CORES + sum(allocation.busy_cores for allocation in allocations)
        self._busy_us += round(self.busy_cores * now.elapsed_us)
        self._energy_uj += round((160 + 540 * self.busy_cores / CORES) * now.elapsed_us)
        read_bytes, written_bytes = storage_bytes(allocations, now, "disk")
        system_bytes = round(_SYSTEM_BYTES_PER_S * now.elapsed_s)
        self._read_bytes += read_bytes
        self._written_bytes += written_bytes + system_bytes
        self._sent_bytes += system_bytes
        read_bytes, written_bytes = storage_bytes(allocations, now, "lustre")
        self._lustre_read_bytes += read_bytes
        self._lustre_written_bytes += written_bytes
        for allocation in allocations:
            self._jobs_busy_us += allocation.busy_cores * now.elapsed_us
            self._metadata_ops += allocation.metadata_ops_per_s * now.elapsed_s
        for minutes, load in self._loads.items():
            weight = -math.expm1(-now.elapsed_us / (minutes * MINUTE_US))
            self._loads[minutes] += (self.busy_cores - load) * weight

    def cpu(self, now: Moment, allocations: Sequence[SimulatedAllocation]) -> CpuReading:
        memory_bytes = 20 * GIB + sum(allocation.memory_bytes for allocation in allocations)
        return CpuReading(
            now.uptime_us,
            cores=CORES,
            busy_us=self._busy_us,
            mem_total_bytes=1024 * GIB,
            mem_used_bytes=memory_bytes,
            load1_milli=round(self._loads[1] * MILLI),
            load5_milli=round(self._loads[5] * MILLI),
            load15_milli=round(self._loads[15] * MILLI),
            packages=_SOCKETS,
            pkg_energy_uj=self._energy_uj % _ENERGY_RANGE_UJ,
            pkg_energy_range_uj=_ENERGY_RANGE_UJ,
            cpu_some_us=self._busy_us // 5000,
            memory_some_us=0,
            io_some_us=self._written_bytes // 5000,
            task_us=self._busy_us,
            user_us=self._busy_us * 19 // 20,
            mem_uncached_bytes=memory_bytes,
            jobs=len(allocations),
            threads_per_core=1,
            reserved_cores=sum(allocation.job.profile.cores for allocation in allocations),
            oom_kills=self.oom_kills,
        )

    def sockets(self, now: Moment) -> list[PerfReading]:
        busy_us = round(self._jobs_busy_us / _SOCKETS)
        accesses = 30 * busy_us
        return [
            PerfReading(
                now.uptime_us,
                socket,
                dram_bytes=64 * accesses,
                dram_accesses=accesses,
                dram_activations=accesses * 3 // 10,
                sf_evictions=(2 + socket) * busy_us,
                llc_reads=40 * busy_us,
                **core_counts(busy_us),
            )
            for socket in range(_SOCKETS)
        ]

    def lustre(self, now: Moment) -> LustreReading:
        calls = round(self._metadata_ops)
        transfers = (self._lustre_read_bytes + self._lustre_written_bytes) // 2**20
        return LustreReading(
            now.uptime_us,
            "scratch",
            read_bytes=self._lustre_read_bytes,
            written_bytes=self._lustre_written_bytes,
            metadata_ops=calls,
            opens_and_closes=calls // 2,
            mdc_requests=calls // 3,
            mdc_wait_us=calls // 3 * 410,
            osc_requests=transfers,
            osc_wait_us=transfers * 5200,
        )

    def interface(self, now: Moment) -> NicReading:
        return NicReading(
            now.uptime_us,
            "netdev",
            "eno1",
            state="up",
            tx_bytes=self._sent_bytes,
            rx_bytes=2 * self._sent_bytes,
            medium="ethernet",
        )

    def disk(self, now: Moment) -> DiskReading:
        return DiskReading(now.uptime_us, "nvme0n1", self._read_bytes, self._written_bytes)

    def filesystem(self, now: Moment, mount: str) -> FilesystemReading:
        usual, filling, size_bytes = self._used_shares[mount], self.fillings[mount], MOUNTS_GIB[mount] * GIB
        filled = TimeSpan(0, now.at_us).overlap_us(filling) / MICRO / filling.length_s
        used_bytes = round(size_bytes * (usual + (1 - usual) * filled))
        return FilesystemReading(now.uptime_us, mount, "xfs", size_bytes, used_bytes, size_bytes - used_bytes)

    def sensors(self, now: Moment) -> list[SensorReading]:
        inlet_c = self._inlet_c + math.sin(now.uptime_us / (1500 * MICRO))
        package_c = 38 + 40 * self.busy_cores / CORES
        return [
            SensorReading(now.uptime_us, "bmc", "7.1/04h", "Inlet Temp", "inlet", round(inlet_c) * MILLI),
            SensorReading(
                now.uptime_us, "coretemp@coretemp.0", "temp1", "Package id 0", "cpu", round(package_c) * MILLI
            ),
        ]
