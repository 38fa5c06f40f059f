"""Follows one job for as long as it has a cgroup on this node."""

import os
from functools import partial

from rackpulse.model import JobUsageReading
from rackpulse.producers.host.sysfs import OpenFiles
from rackpulse.producers.host.system import UserNames
from rackpulse.producers.jobs.cgroups.files import RECHECK_S, SETUP_S, JobCgroup
from rackpulse.producers.jobs.cgroups.usage import UsageV1, UsageV2
from rackpulse.producers.jobs.scheduler import GpuId, JobFacts, JobSnapshot
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError, explain_error
from rackpulse.producers.runtime.timer import Timer, monotonic_us

_PROCESSES_DENIED = CollectionError(
    "jobs' runs and unused GPUs",
    "denied",
    "the agent may not read their processes",
    "Run the agent as root, or with CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH.",
)


class JobTracker:
    def __init__(self, cgroup: JobCgroup, facts: JobFacts, users: UserNames, boot_hash: int) -> None:
        self._facts, self._users = facts, users
        self._label = f"job {cgroup.job_id or cgroup.name}"
        # Inode numbers start again at each boot, and a reboot is a common cause of a requeue.
        self._cgroup_id = boot_hash << 32 | cgroup.inode % 2**32
        self.files = OpenFiles()
        self._is_copy = not os.path.ismount(cgroup.mount)
        self._usage = (UsageV1 if cgroup.controller else UsageV2)(cgroup, self.files)
        self._timer = Timer(RECHECK_S)
        self._began_us = monotonic_us()
        self._knows_start = self._had_cpu_time = False
        self._cpus: frozenset[int] | None = None
        self._user: str | None = None
        self._failure: CollectionError | None = None
        self.used_gpus: frozenset[GpuId] = frozenset()  # Where its processes have ever been seen.

    def snapshot(
        self, guard: Guard, node_bytes: int | None, node_oom_kills: int | None
    ) -> JobSnapshot | None:
        """Return None if the job cannot be read, or its id is unknown."""
        facts, is_new = self._facts, self._timer.age_s < SETUP_S
        if self._timer.take_turn() or (is_new and not facts.are_final):
            self._update_facts(guard)
        if self._failure:
            guard.errors.append(self._failure)
        if not facts.job_id:
            if not is_new:
                guard.errors.append(facts.why_unnamed)
            return None
        reading = guard.attempt("usage", partial(self._read, facts.job_id, node_oom_kills), self._label)
        # The job's cgroups are being removed. Without CPU time of its own, it would be given the node's.
        if not reading or (self._had_cpu_time and reading.cpu_time_us is None):
            return None
        self._had_cpu_time = reading.cpu_time_us is not None
        limit_bytes = reading.mem_limit_bytes
        if not limit_bytes or (node_bytes and not facts.is_memory_reserved(limit_bytes, node_bytes)):
            reading.mem_limit_bytes = None
        if facts.has_started or not is_new:
            guard.errors += facts.explain_missing(reading, bool(self._cpus))
        return JobSnapshot(reading, self._cpus, facts.gpus, self.used_gpus, facts)

    def forget_past_gpus(self) -> None:
        if not self._facts.keeps_used_gpus:
            self.used_gpus = frozenset()

    def _update_facts(self, guard: Guard) -> None:
        # One call covers all its processes: if one hangs, as on a dead file system, the others would too.
        try:
            guard.call(self._label, "processes", self._read_processes)
            self._failure = None
        except PermissionError:
            self._failure = _PROCESSES_DENIED
        except (OSError, ValueError) as error:
            self._failure = explain_error(error, "processes", self._label)
        # The cpuset is read second, so that the job's own count of cores is never known before the kernel's.
        self._cpus = self._cpus or guard.attempt("cores", self._usage.cpus, self._label)
        if self._facts.uid is not None:
            self._user = self._users.of(guard, self._facts.uid)

    def _read_processes(self) -> None:
        if not self._knows_start and (age_us := self._facts.age_us()) is not None:
            self._began_us, self._knows_start = min(self._began_us, monotonic_us() - age_us), True
        if not self._facts.are_final:
            self._facts.update()

    def _read(self, job_id: str, node_oom_kills: int | None) -> JobUsageReading:
        if self._is_copy:
            self.files.forget_replaced()
        now_us = monotonic_us()
        reading = JobUsageReading(now_us, job_id, self._cgroup_id, (now_us - self._began_us) // 1000)
        reading.run, reading.user = self._facts.run, self._user
        reading.cores = len(self._cpus) if self._cpus else self._facts.cores
        self._usage.fill(reading, node_oom_kills)
        return reading
