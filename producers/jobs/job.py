"""One stay of a job on the node."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rackpulse.model import JobUsageReading
from rackpulse.producers.host.users import UserNames
from rackpulse.producers.jobs.cgroups.accounts import AccountsV1, AccountsV2
from rackpulse.producers.jobs.cgroups.files import OpenFiles
from rackpulse.producers.jobs.pace import Pace
from rackpulse.producers.jobs.slurm.facts import Facts
from rackpulse.producers.jobs.slurm.grant import Grant
from rackpulse.producers.jobs.slurm.layout import Place
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap, gap_from

Slot = tuple[str, int | None]
"""A card's UUID, and under MIG one of its GPU instances."""

_MIB = 2**20
_CLOSED = Gap(
    "jobs' runs and unused GPUs",
    "denied",
    "their processes are closed to the agent",
    "Run the agent as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.",
)


class Node(NamedTuple):
    """What all jobs' readings share."""

    root: Path
    users: UserNames
    has_real_cgroups: bool
    boot_number: int


class Look(NamedTuple):
    """A job on one tick."""

    reading: JobUsageReading
    cpus: frozenset[int] | None
    grant: Grant
    used: frozenset[Slot]


class Job:
    def __init__(self, place: Place, node: Node) -> None:
        self._node = node
        self._label = place.name.replace("_", " ") if place.job_id else f"job {place.name}"
        # Inodes start anew at each boot, and a reboot is just what requeues a job.
        self._cgroup_id = node.boot_number << 32 | place.inode % 2**32
        self._files = OpenFiles(node.has_real_cgroups)
        self._accounts = (AccountsV1 if place.controller else AccountsV2)(place, self._files)
        self._facts = Facts(place, node.root)
        self._pace = Pace()
        self._began_us = monotonic_us()
        self._is_dated = self._had_cpu_time = False
        self._cpus: frozenset[int] | None = None
        self._user: str | None = None
        self._failure: Gap | None = None
        self.used: frozenset[Slot] = frozenset()
        """Where NVML has ever shown its processes."""

    def look(self, guard: Guard, node_memory_bytes: int | None, node_oom_kills: int | None) -> Look | None:
        """None if it cannot be read or named."""
        facts = self._facts
        if self._pace.is_due(is_eager=not facts.are_final):
            self._learn(guard)
        if self._failure:
            guard.note(self._failure)
        if not facts.job_id:
            if not self._pace.is_early:
                fix = "Let the agent see root's processes, or set CgroupJobIdPaths=yes in cgroup.conf."
                guard.note(Gap("some jobs", "denied", "no slurmstepd's title gives their id", fix))
            return None
        reading = guard.attempt("usage", partial(self._read, facts.job_id, node_oom_kills), self._label)
        # Slurm is taking its cgroups down. Without CPU time of its own, it would be given the node's.
        if not reading or (self._had_cpu_time and reading.cpu_time_us is None):
            return None
        self._had_cpu_time = reading.cpu_time_us is not None
        if not self._is_reservation(reading.mem_limit_bytes, node_memory_bytes):
            reading.mem_limit_bytes = None
        if facts.has_environment or not self._pace.is_early:
            guard.gaps += self._gaps(reading)
        return Look(reading, self._cpus, facts.grant, self.used)

    def close(self) -> None:
        self._files.close()

    def _learn(self, guard: Guard) -> None:
        # One call for all its processes: where one hangs, as on a dead file system, the others would too.
        try:
            guard.call(self._label, "processes", self._ask_processes)
            self._failure = None
        except PermissionError:
            self._failure = _CLOSED
        except (OSError, ValueError) as error:
            self._failure = gap_from(error, "processes", self._label)
        # After the processes, so that the job's word on its cores cannot come before the kernel's.
        self._cpus = self._cpus or guard.attempt("cores", self._accounts.cpus, self._label)
        if self._facts.uid is not None:
            self._user = self._node.users.of(guard, self._facts.uid)

    def _ask_processes(self) -> None:
        if not self._is_dated:
            age_us, self._is_dated = self._facts.age_us(), True
            self._began_us = min(self._began_us, monotonic_us() - age_us)
        if not self._facts.are_final:
            self._facts.learn()

    def _read(self, job_id: str, node_oom_kills: int | None) -> JobUsageReading:
        now_us = monotonic_us()
        reading = JobUsageReading(now_us, job_id, self._cgroup_id, (now_us - self._began_us) // 1000)
        reading.run, reading.user = self._facts.run, self._user
        reading.cores = len(self._cpus) if self._cpus else self._facts.cores
        self._accounts.fill(reading, node_oom_kills)
        return reading

    def _is_reservation(self, limit_bytes: int | None, node_bytes: int | None) -> bool:
        """A job that reserves no memory is limited to `RealMemory`, which is all or most of the node's."""
        if not limit_bytes or not node_bytes:
            return bool(limit_bytes)
        return limit_bytes <= (node_bytes - _MIB if self._facts.asked_for_memory else node_bytes // 2)

    def _gaps(self, reading: JobUsageReading) -> Iterator[Gap]:
        if not self._cpus:
            fix = "Set TaskPlugin=task/cgroup in slurm.conf and ConstrainCores=yes in cgroup.conf."
            yield Gap("cores, except on a job's first node", "absent", "jobs are not confined to theirs", fix)
        if reading.busy_us is None or reading.mem_used_bytes is None:
            fix = "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf."
            yield Gap("jobs' CPU time or memory", "absent", "Slurm makes no cgroup for it", fix)
        if not self._facts.has_extern_step:
            fix = "Set PrologFlags=Contain in slurm.conf."
            yield Gap("jobs while they run nothing here", "absent", "they have no cgroup then", fix)
