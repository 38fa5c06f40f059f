"""CPU time, memory, load and package energy."""

import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from rackpulse.model.readings import MICRO, MILLI, CpuReading
from rackpulse.producers.guard import Guard, monotonic_us
from rackpulse.producers.sysfs import DeviceClass

_TOP_ZONE = re.compile(r"intel-rapl:\d+")


class CpuSource:
    def __init__(self, root: Path) -> None:
        self._proc = root / "proc"
        self._power_zones = DeviceClass(root, "powercap")
        self._kernel_gives_available_memory = False

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, CpuReading]]:
        psutil.PROCFS_PATH = str(self._proc)
        reading = CpuReading(monotonic_us())
        self._fill(guard, "stat", self._read_times, reading)
        self._read_energy(guard, reading)
        self._fill(guard, "meminfo", self._read_memory, reading)
        self._fill(guard, "loadavg", self._read_load, reading)
        if reading != CpuReading(reading.monotonic_us):
            yield "cpu", reading

    def _fill(self, guard: Guard, file: str, read: Callable[[CpuReading], None], reading: CpuReading) -> None:
        # Each file is a device of its own: they do not hang together.
        with suppress(OSError, ValueError, LookupError, TypeError, OverflowError):
            guard.call(str(self._proc / file), "read", read, reading)

    def _read_times(self, reading: CpuReading) -> None:
        times = psutil.cpu_times()
        # Guest time is already inside user and nice.
        reading.busy_us = round((times.user + times.nice + times.system + times.irq + times.softirq) * MICRO)
        reading.steal_us = round(times.steal * MICRO)
        # psutil.cpu_count() and psutil.getloadavg() would ignore the root.
        reading.cores = len(psutil.cpu_times(percpu=True)) or None

    def _read_memory(self, reading: CpuReading) -> None:
        memory = psutil.virtual_memory()
        reading.mem_total_bytes = memory.total
        # Without the kernel's figure psutil guesses, and counts shared memory as free.
        if not self._kernel_gives_available_memory:
            self._kernel_gives_available_memory = b"MemAvailable:" in (self._proc / "meminfo").read_bytes()
        if self._kernel_gives_available_memory:
            reading.mem_used_bytes = memory.total - memory.available

    def _read_load(self, reading: CpuReading) -> None:
        loads = [round(float(load) * MILLI) for load in (self._proc / "loadavg").read_text().split()[:3]]
        reading.load1_milli, reading.load5_milli, reading.load15_milli = loads

    def _read_energy(self, guard: Guard, reading: CpuReading) -> None:
        # Zones such as intel-rapl:0:0 are parts of a package, and intel-rapl-mmio:0 repeats one.
        zones = [zone for zone in self._power_zones.scan(guard) if _TOP_ZONE.fullmatch(zone.name)]
        names = [zone.text(guard, "name") for zone in zones]
        packages = [
            zone for zone, name in zip(zones, names, strict=True) if (name or "").startswith("package")
        ]
        energies_uj = [zone.count(guard, "energy_uj") for zone in packages]
        ranges_uj = {zone.count(guard, "max_energy_range_uj") for zone in packages}
        if None in names or None in energies_uj or len(ranges_uj) != 1:
            return  # Some of the packages are not the node's power.
        if range_uj := ranges_uj.pop():
            # Counters that wrap at the same value add up to one that wraps there too.
            reading.pkg_energy_uj = sum(filter(None, energies_uj)) % range_uj
            reading.pkg_energy_range_uj, reading.packages = range_uj, len(packages)
