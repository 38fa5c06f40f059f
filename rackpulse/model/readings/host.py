"""Processors, memory, disks and temperatures."""

from functools import partial
from typing import Annotated

from rackpulse.model.metrics import Ceiling, Counter, Epoch, Gauge, Key, Rate, Text
from rackpulse.model.readings.base import (
    DEGREES_C,
    Int,
    Name,
    Reading,
    Str,
    cpu_time,
    errors,
    flag,
    size,
    time_spent,
)
from rackpulse.model.units import MICRO, MILLI

_cpu_time = partial(cpu_time, ceiling=Ceiling("cores", per_us=2))  # Twice the cores.
_wait = partial(Counter, "Time that those waited for an answer", unit="s", per=MICRO)
_MILLIDEGREES_C = (DEGREES_C[0] * MILLI, DEGREES_C[1] * MILLI)


class CpuReading(Reading):
    cores: Annotated[Int, Gauge("Logical CPUs online", unit="cores")] = None
    busy_us: Annotated[
        Int,
        _cpu_time(
            "busy_s",
            "CPU time in user, nice, system and interrupt modes",
            rate=Rate("busy_cores", "Cores kept busy; waiting for I/O and steal are not busy", "cores"),
        ),
    ] = None
    steal_us: Annotated[
        Int,
        _cpu_time(
            "steal_s",
            "CPU time that the hypervisor gave to others",
            rate=Rate("steal_cores", "Cores lost to the hypervisor", "cores"),
        ),
    ] = None
    mem_total_bytes: Annotated[Int, size("Memory installed")] = None
    mem_used_bytes: Annotated[Int, size("Memory in use: total less available")] = None
    load1_milli: Annotated[Int, Gauge("Load average over 1 minute", column="load1", per=MILLI)] = None
    load5_milli: Annotated[Int, Gauge("Load average over 5 minutes", column="load5", per=MILLI)] = None
    load15_milli: Annotated[Int, Gauge("Load average over 15 minutes", column="load15", per=MILLI)] = None
    packages: Annotated[Int, Gauge("CPU packages that have an energy counter")] = None
    pkg_energy_uj: Annotated[
        Int,
        Counter(
            "Energy used by all CPU packages (RAPL)",
            unit="J",
            column="pkg_energy_j",
            per=MICRO,
            rate=Rate("pkg_power_w", "Power drawn by all CPU packages", "W"),
            wraps_at="pkg_energy_range_uj",
            ceiling=Ceiling("packages", per_us=1000),  # 1 kW a package
        ),
    ] = None
    pkg_energy_range_uj: Int = None
    cpu_some_us: Annotated[Int, time_spent("cpu_pressure", "in which some task waited for a CPU")] = None
    memory_some_us: Annotated[Int, time_spent("memory_pressure", "in which some task waited for memory")] = (
        None
    )
    memory_full_us: Annotated[Int, time_spent("memory_stall", "in which all tasks waited for memory")] = None
    io_some_us: Annotated[Int, time_spent("io_pressure", "in which some task waited for I/O")] = None
    io_full_us: Annotated[Int, time_spent("io_stall", "in which all tasks waited for I/O")] = None
    irq_full_us: Annotated[Int, time_spent("irq_stall", "that tasks lost to interrupts")] = None
    task_us: Annotated[Int, _cpu_time("task_s", "CPU time in user, nice and system modes")] = None
    user_us: Annotated[Int, _cpu_time("user_s", "CPU time in user mode")] = None
    mem_uncached_bytes: Annotated[
        Int, size("Memory that is neither free, nor page cache, nor the kernel's slab")
    ] = None
    jobs: Annotated[Int, Gauge("Slurm jobs on the node; NULL without Slurm")] = None
    reserved_cores: Annotated[
        Int, Gauge("Logical CPUs that jobs have reserved; NULL if unknown", unit="cores", valid=(0, 2**16))
    ] = None
    threads_per_core: Annotated[Int, Gauge("Logical CPUs in each physical core", valid=(1, 64))] = None
    oom_kills: Annotated[
        Int, errors("Processes that the kernel killed for lack of memory, in jobs or not")
    ] = None


def _transfer(verb: str, rate_column: str) -> Counter:
    return Counter(f"Bytes {verb}", unit="B", rate=Rate(rate_column, f"Bytes {verb} a second", "B/s", MICRO))


class DiskReading(Reading):
    device: Annotated[Name, Key("A whole disk. Partitions and volumes would repeat its traffic")]
    read_bytes: Annotated[Int, _transfer("read", "read_bytes_per_s")] = None
    written_bytes: Annotated[Int, _transfer("written", "written_bytes_per_s")] = None
    reads: Annotated[Int, Counter("Reads completed")] = None
    writes: Annotated[Int, Counter("Writes completed")] = None
    busy_us: Annotated[Int, time_spent("busy", "with a request in flight")] = None


METADATA_OPERATIONS = (
    *("open", "close", "mmap", "fsync", "setattr", "truncate", "flock", "getattr", "statfs"),
    *("alloc_inode", "setxattr", "listxattr", "removexattr", "readdir", "create", "lookup"),
    *("link", "unlink", "symlink", "mkdir", "rmdir", "mknod", "rename"),
)
"""The lines of a client's llite `stats` whose counts add up to `metadata_ops`, as in TACC's `max_mds`."""


class LustreReading(Reading):
    filesystem: Annotated[Name, Key("The Lustre file system's name. Its mounts on the node are summed")]
    epoch: Annotated[Int, Epoch("Changes whenever the counts cannot be compared with earlier ones")] = None
    read_bytes: Annotated[Int, _transfer("read", "read_bytes_per_s")] = None
    written_bytes: Annotated[Int, _transfer("written", "written_bytes_per_s")] = None
    metadata_ops: Annotated[Int, Counter("Calls such as open, stat and unlink, also if a cache answers")] = (
        None
    )
    opens_and_closes: Annotated[Int, Counter("Calls of open and close")] = None
    mdc_requests: Annotated[Int, Counter("Requests to metadata servers, pings included")] = None
    mdc_wait_us: Annotated[Int, _wait(column="mdc_wait_s")] = None
    osc_requests: Annotated[Int, Counter("Requests to storage servers, pings included")] = None
    osc_wait_us: Annotated[Int, _wait(column="osc_wait_s")] = None


class FilesystemReading(Reading):
    mount: Annotated[Name, Key("Where the file system is mounted")]
    type: Annotated[Str, Text("Such as `ext4`")] = None
    total_bytes: Annotated[Int, size("Size")] = None
    used_bytes: Annotated[Int, size("Space in use")] = None
    free_bytes: Annotated[Int, size("Space left for users; root's reserve is in neither figure")] = None
    total_inodes: Annotated[Int, Gauge("Files that it can hold")] = None
    used_inodes: Annotated[Int, Gauge("Files that it holds")] = None
    read_only: Annotated[Int, flag("1 if it is mounted read-only")] = None


class SensorReading(Reading):
    device: Annotated[Name, Key("The chip, as its driver and its place; or `bmc`")]
    sensor: Annotated[Name, Key("The sensor within the chip")]
    label: Annotated[Str, Text("The hardware's name for the sensor")] = None
    role: Annotated[Str, Text("`inlet`, `cpu` or `other`, going by the label and the driver")] = None
    temp_mc: Annotated[
        Int, Gauge("Temperature", unit="°C", column="temp_c", per=MILLI, valid=_MILLIDEGREES_C)
    ] = None
