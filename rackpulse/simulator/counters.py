"""A simulated node's hardware counters and Lustre client."""

from collections.abc import Iterable, Sequence

from rackpulse.model import LustreReading, PerfReading
from rackpulse.simulator.allocations import SimulatedAllocation, core_counts
from rackpulse.simulator.shares import JobTick, storage_bytes
from rackpulse.simulator.timeline import Moment

_SOCKETS = 2


class Counters:
    def __init__(self) -> None:
        self._busy_us = self._metadata_ops = 0.0
        self._read_bytes = self._written_bytes = 0

    def advance(
        self, now: Moment, allocations: Iterable[SimulatedAllocation], shares: Sequence[JobTick]
    ) -> None:
        read_bytes, written_bytes = storage_bytes(shares, now.elapsed_us, "lustre")
        self._read_bytes += read_bytes
        self._written_bytes += written_bytes
        for allocation in allocations:
            self._busy_us += allocation.busy_cores * now.elapsed_us
            self._metadata_ops += allocation.metadata_ops_per_s * now.elapsed_s

    def sockets(self, now: Moment) -> list[PerfReading]:
        busy_us = round(self._busy_us / _SOCKETS)
        accesses = 30 * busy_us
        return [
            PerfReading(
                now.clock_us,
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
        calls, transfers = round(self._metadata_ops), (self._read_bytes + self._written_bytes) // 2**20
        return LustreReading(
            now.clock_us,
            "scratch",
            read_bytes=self._read_bytes,
            written_bytes=self._written_bytes,
            metadata_ops=calls,
            opens_and_closes=calls // 2,
            mdc_requests=calls // 3,
            mdc_wait_us=calls // 3 * 410,
            osc_requests=transfers,
            osc_wait_us=transfers * 5200,
        )
