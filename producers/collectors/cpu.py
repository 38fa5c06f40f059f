"""CPU time, memory, load, pressure and package energy."""

import errno
import os
import re
from functools import partial

from rackpulse.config.agent import AgentSettings
from rackpulse.model import CpuReading
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.host.sysfs import Device, DeviceClass, OpenFiles, parse_count, read_text, sum_counts
from rackpulse.producers.host.system import CLOCK_TICKS_PER_S
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.text import to_text

_TOP_ZONE = re.compile(r"intel-rapl:[0-9a-f]+")  # The kernel numbers zones in hexadecimal.
_FREE_OR_CACHED = {"MemFree", "Buffers", "Cached", "SwapCached", "Slab"}
_MEMORY_LINE = re.compile(
    rf"^(MemTotal|MemAvailable|{'|'.join(_FREE_OR_CACHED)}): +(\d{{1,15}}) kB", re.MULTILINE
)
_OOM_KILLS = re.compile(r"\noom_kill (\d{1,18})\n")
_HEX = re.compile("[0-9a-f]+")
_PRESSURES = {
    "cpu": {b"some": "cpu_some_us"},
    "memory": {b"some": "memory_some_us", b"full": "memory_full_us"},
    "io": {b"some": "io_some_us", b"full": "io_full_us"},
    "irq": {b"full": "irq_full_us"},
}
_PRESSURE_FIX = dict.fromkeys(["cpu", "memory", "io"], "Boot Linux 4.20 or later with psi=1.")


class CpuCollector(ThreadedCollector[CpuReading]):
    name, sample_field = "cpu", "cpu"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._proc = str(settings.root / "proc")
        self._files, self._is_plain_folder = OpenFiles(), not os.path.ismount(self._proc)
        self._power_zones = DeviceClass(settings, "powercap")
        self._first_cpu = Device(settings.root / "sys/devices/system/cpu/cpu0", 0)

    def read(self, guard: Guard) -> Readings[CpuReading]:
        if self._is_plain_folder:
            guard.call("", "the folders", self._files.forget_replaced)
        reading = CpuReading(monotonic_us())
        guard.attempt("CPU time", partial(self._read_times, reading))
        self._read_energy(guard, reading)
        for resource, fields in _PRESSURES.items():
            read = partial(self._read_pressure, resource, fields, reading)
            guard.attempt(f"{resource} pressure", read, if_absent=_PRESSURE_FIX.get(resource, ""))
        guard.attempt("memory", partial(self._read_memory, reading))
        reading.threads_per_core = self._threads_per_core(guard)
        guard.attempt("load", partial(self._read_load, reading))
        guard.attempt("OOM kills", partial(self._read_oom_kills, reading))
        if reading.mem_total_bytes and reading.mem_used_bytes is None:
            guard.report("memory in use", "absent", "the kernel does not give MemAvailable")
        if reading != CpuReading(reading.monotonic_us):
            yield "cpu", reading

    async def close(self) -> None:
        self._files.close()

    def _read_times(self, reading: CpuReading) -> None:
        table = read_text(f"{self._proc}/stat")
        user, nice, system, _, _, irq, softirq, steal = (
            int(ticks) * MICRO // CLOCK_TICKS_PER_S for ticks in table.partition("\n")[0].split()[1:9]
        )
        # Guest time is already inside user and nice.
        reading.busy_us, reading.task_us = user + nice + system + irq + softirq, user + nice + system
        reading.user_us, reading.steal_us = user, steal
        reading.cores = table.count("\ncpu") or None

    def _read_memory(self, reading: CpuReading) -> None:
        # Not through psutil, which guesses a missing MemAvailable and counts some of the slab as cache.
        table = to_text(self._files.read(self._proc, "meminfo"))
        sizes = {name: int(size_kib) * 1024 for name, size_kib in _MEMORY_LINE.findall(table)}
        total = reading.mem_total_bytes = sizes["MemTotal"]
        if "MemAvailable" in sizes:
            reading.mem_used_bytes = total - sizes["MemAvailable"]
        if sizes.keys() >= _FREE_OR_CACHED:
            reading.mem_uncached_bytes = max(total - sum(sizes[name] for name in _FREE_OR_CACHED), 0)

    def _threads_per_core(self, guard: Guard) -> int | None:
        mask = (self._first_cpu.text(guard, "topology/thread_siblings") or "").replace(",", "")
        return (int(mask, 16).bit_count() or None) if _HEX.fullmatch(mask) else None

    def _read_load(self, reading: CpuReading) -> None:
        loads = [round(float(load) * MILLI) for load in self._files.read(self._proc, "loadavg").split()[:3]]
        reading.load1_milli, reading.load5_milli, reading.load15_milli = loads

    def _read_oom_kills(self, reading: CpuReading) -> None:
        if match := _OOM_KILLS.search(read_text(f"{self._proc}/vmstat")):  # Since Linux 4.13.
            reading.oom_kills = int(match[1])

    def _read_pressure(self, resource: str, fields: dict[bytes, str], reading: CpuReading) -> None:
        try:
            table = self._files.read(self._proc, f"pressure/{resource}")
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:  # Some kernels have the files even with psi=0.
                raise FileNotFoundError(errno.ENOENT, resource) from error
            raise
        for line in table.splitlines():
            if field := fields.get(line[:4]):
                setattr(reading, field, parse_count(line.rpartition(b"total=")[2]))

    def _read_energy(self, guard: Guard, reading: CpuReading) -> None:
        # Zones such as intel-rapl:0:0 are parts of a package, and intel-rapl-mmio:0 repeats one.
        zones = [zone for zone in self._power_zones.scan(guard) if _TOP_ZONE.fullmatch(zone.name)]
        if not zones:
            guard.report("package power", "absent", "there is no RAPL counter, as on Arm and in VMs")
        names = [zone.text(guard, "name") for zone in zones]
        packages = [
            zone for zone, name in zip(zones, names, strict=True) if (name or "").startswith("package")
        ]
        energy_uj = sum_counts([zone.count(guard, "energy_uj") for zone in packages])
        ranges_uj = {zone.fixed_count(guard, "max_energy_range_uj") for zone in packages}
        if None in names or energy_uj is None or len(ranges_uj) != 1:
            return  # A sum over only some of the packages would pass for the whole node's.
        if range_uj := ranges_uj.pop():
            # Counters that wrap at the same value add up to one that wraps there too.
            reading.pkg_energy_uj = energy_uj % range_uj
            reading.pkg_energy_range_uj, reading.packages = range_uj, len(packages)
