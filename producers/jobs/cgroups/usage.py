"""Reads a job's CPU time, memory and OOM kills. The totals include the cgroups below the job's."""

from abc import ABC, abstractmethod
from functools import partial

from rackpulse.model import JobUsageReading
from rackpulse.model.units import MICRO
from rackpulse.producers.host.sysfs import OpenFiles, parse_ranges
from rackpulse.producers.host.system import CLOCK_TICKS_PER_S
from rackpulse.producers.jobs.cgroups.files import JobCgroup, entry, has_process, number, read, reread, walk

_V1_UNLIMITED_BYTES = 2**62


class CgroupUsage(ABC):
    def __init__(self, cgroup: JobCgroup, files: OpenFiles) -> None:
        self._cgroup, self._files = cgroup, files

    @abstractmethod
    def fill(self, reading: JobUsageReading, node_oom_kills: int | None) -> None: ...

    @abstractmethod
    def cpus(self) -> frozenset[int] | None:
        """Return the CPUs that the job is confined to, or None if it has no cpuset of its own."""


class UsageV2(CgroupUsage):
    def fill(self, reading: JobUsageReading, node_oom_kills: int | None) -> None:
        text = partial(reread, self._files, self._cgroup.folder)
        cpu = text("cpu.stat")
        reading.busy_us = reading.cpu_time_us = entry(cpu, "usage_usec")
        reading.user_us = entry(cpu, "user_usec")
        reading.mem_used_bytes = _without_cache(text("memory.stat"), "anon", "shmem")
        reading.mem_with_cache_bytes = number(text("memory.current"))
        reading.mem_peak_bytes = number(text("memory.peak"))
        reading.mem_limit_bytes = number(text("memory.max"))
        reading.oom_kills = entry(text("memory.events"), "oom_kill")

    def cpus(self) -> frozenset[int] | None:
        folder = self._cgroup.folder
        # This is read first, since the scheduler may set it at any moment. Until then it is empty.
        is_set = bool(read(f"{folder}/cpuset.cpus").strip())
        cpus = frozenset(parse_ranges(read(f"{folder}/cpuset.cpus.effective")))
        inherited = frozenset(parse_ranges(read(f"{folder}/../cpuset.cpus.effective")))
        return cpus if cpus and (is_set or cpus < inherited) else None


class UsageV1(CgroupUsage):
    def __init__(self, cgroup: JobCgroup, files: OpenFiles) -> None:
        super().__init__(cgroup, files)
        # By cgroup, even those that are gone: v1 counts a kill only in the victim's own cgroup.
        self._oom_kills: dict[str, int] = {}
        self._counted_at: int | None = None

    def fill(self, reading: JobUsageReading, node_oom_kills: int | None) -> None:
        cpu, memory = self._cgroup.under("cpuacct"), self._cgroup.under("memory")
        text = partial(reread, self._files)
        if (busy_ns := number(text(cpu, "cpuacct.usage"))) is not None:
            reading.busy_us = reading.cpu_time_us = busy_ns // 1000
        if (user_ticks := entry(text(cpu, "cpuacct.stat"), "user")) is not None:
            reading.user_us = user_ticks * MICRO // CLOCK_TICKS_PER_S
        reading.mem_used_bytes = _without_cache(text(memory, "memory.stat"), "total_rss", "total_shmem")
        reading.mem_with_cache_bytes = number(text(memory, "memory.usage_in_bytes"))
        reading.mem_peak_bytes = number(text(memory, "memory.max_usage_in_bytes"))
        limit_bytes = number(text(memory, "memory.limit_in_bytes"))
        reading.mem_limit_bytes = limit_bytes if limit_bytes and limit_bytes < _V1_UNLIMITED_BYTES else None
        reading.oom_kills = self._count_oom_kills(memory, node_oom_kills)

    def cpus(self) -> frozenset[int] | None:
        # A new cpuset starts as a copy of its parent's, and gets no process until it has been narrowed.
        folder = self._cgroup.under("cpuset")
        is_set = any(map(has_process, walk(folder)))
        return (frozenset(parse_ranges(read(f"{folder}/cpuset.cpus"))) or None) if is_set else None

    def _count_oom_kills(self, folder: str, node_oom_kills: int | None) -> int | None:
        """Each task has a cgroup, so they are walked only after a kill somewhere on the node."""
        if not self._oom_kills or node_oom_kills is None or node_oom_kills != self._counted_at:
            for cgroup in walk(folder):
                kills = entry(read(f"{cgroup}/memory.oom_control"), "oom_kill")
                if kills is None and cgroup == folder:
                    break  # Linux before 4.13 does not count them.
                if kills or cgroup == folder:
                    self._oom_kills[cgroup] = kills or 0
            self._counted_at = node_oom_kills
        return sum(self._oom_kills.values()) if self._oom_kills else None


def _without_cache(table: str, private: str, shared: str) -> int | None:
    private_bytes = entry(table, private)
    return None if private_bytes is None else private_bytes + (entry(table, shared) or 0)
