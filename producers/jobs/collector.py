"""Reads what each job uses, and marks the node's CPU and GPU readings with the jobs that have them."""

import math
import os
import re
import threading
import zlib
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.model.units import MILLI
from rackpulse.producers.gpu.backend import DriverGpus, GpuBackend, GpuProcesses
from rackpulse.producers.host.system import UserNames, is_in_container, read_boot_id
from rackpulse.producers.jobs.cgroups.files import RECHECK_S, JobCgroup, ProcessFinder, entry, number, read
from rackpulse.producers.jobs.gpu_owners import GpuOwners
from rackpulse.producers.jobs.job import JobTracker
from rackpulse.producers.jobs.scheduler import GpuHolders, JobSnapshot, Scheduler
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.timer import Timer, monotonic_us

JobCpus = Mapping[tuple[str, int], frozenset[int]]  # Each job's CPUs, by its job id and cgroup id.


class NodeJobs(NamedTuple):
    """The result of one read of the node's jobs."""

    began_us: int
    jobs: list[JobSnapshot]
    is_complete: bool


class JobCollector(ThreadedCollector[NodeJobs]):
    """`read` runs in a thread, so each value that it shares has one writer, which replaces it whole."""

    name, measures = "job", "how many jobs there are, and the cores that they reserve, in cpu"

    def __init__(self, settings: AgentSettings, scheduler: Scheduler, gpus: GpuBackend) -> None:
        super().__init__(settings)
        self._scheduler, self._gpus, self._proc = scheduler, gpus, f"{settings.root}/proc"
        self._users = UserNames(settings.root)
        self._boot_hash = zlib.crc32(read_boot_id(settings.root).encode()) % 2**20
        self._cannot_see_host = is_in_container() and os.path.ismount(settings.root / "sys/fs/cgroup")
        self._finders: dict[JobCgroup, ProcessFinder] = {}
        self._trackers: dict[JobCgroup, JobTracker] = {}
        self._trackers_lock = threading.Lock()  # Both `read` and `close` change them.
        self._is_closed = False
        self._timer = Timer(RECHECK_S)
        self._tick_began_us = 0
        self._memory_bytes: int | None = None
        self._driver: DriverGpus | None = None
        self._gpu_owners = GpuOwners()
        self._gpu_processes = self._matched_gpu_processes = GpuProcesses()
        self._cpusets: JobCpus = {}

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        self._tick_began_us = monotonic_us()
        await super().collect(is_slow_tick, queue)

    def read(self, guard: Guard) -> Readings[NodeJobs]:
        began_us = monotonic_us()
        if (cgroups := guard.attempt("the list of jobs", partial(self._find_running, guard))) is None:
            return
        trackers = self._track(cgroups)
        if self._timer.take_turn():
            self._memory_bytes = guard.attempt("the node's memory", self._read_memory) or self._memory_bytes
            self._driver = guard.attempt("the driver's GPUs", self._gpus.list_gpus) or self._driver
        self._match_gpu_processes(guard, trackers)
        oom_kills = None
        if any(cgroup.controller for cgroup in cgroups):  # Only cgroup v1 needs the node's count.
            oom_kills = guard.attempt("OOM kills", lambda: entry(read(f"{self._proc}/vmstat"), "oom_kill"))
        jobs = [tracker.snapshot(guard, self._memory_bytes, oom_kills) for tracker in trackers.values()]
        if self._gpu_owners.is_unsure:
            guard.errors.append(self._scheduler.why_gpus_unknown)
        joined = self._scheduler.join(guard, list(filter(None, jobs)), self._driver)
        yield "jobs", NodeJobs(began_us, joined, None not in jobs)

    def add(self, sample: Sample, readings: list[NodeJobs]) -> None:
        if self._gpus.processes.readings or self._gpus.processes.is_complete:
            self._gpu_processes = self._gpus.processes
        if not readings:
            self._cpusets = {}
            return
        began_us, jobs, has_all = readings[0]
        # A read that is left over from an earlier tick may lack a job that has started since.
        is_complete = has_all and began_us >= self._tick_began_us
        sample.job_usage = [job.reading for job in jobs]
        self._gpu_owners.mark(sample, jobs, self._gpus.inventory.gpus, self._driver, is_complete=is_complete)
        cpusets = {(job.reading.job_id, job.reading.cgroup_id): job.cpus for job in jobs if job.cpus}
        # A job without a cpuset may run on any other job's CPUs.
        self._cpusets = cpusets if has_all and len(cpusets) == len(jobs) else {}
        if is_complete:
            for cpu in sample.cpu:
                cpu.jobs, cpu.reserved_cores = len(jobs), _reserved_cores(jobs, cpu.cores)

    def exclusive_cpus(self) -> JobCpus:
        """Return the CPUs of each job that shares none of them with another job."""
        cpusets = self._cpusets
        jobs_on = Counter(cpu for cpus in cpusets.values() for cpu in cpus)
        return {job: cpus for job, cpus in cpusets.items() if all(jobs_on[cpu] == 1 for cpu in cpus)}

    def gpu_holders(self) -> GpuHolders | None:
        return self._scheduler.gpu_holders(self._driver)

    async def close(self) -> None:
        self._is_closed = True
        self._track([])

    def _track(self, cgroups: list[JobCgroup]) -> dict[JobCgroup, JobTracker]:
        """Return a tracker for each of these cgroups, and close the trackers of all others."""
        with self._trackers_lock:
            before, facts_of = self._trackers, self._scheduler.facts_of
            self._trackers = {
                one: before.get(one) or JobTracker(one, facts_of(one), self._users, self._boot_hash)
                for one in ([] if self._is_closed else cgroups)
            }
            for ended in before.keys() - self._trackers.keys():
                before[ended].files.close()
            return self._trackers

    def _find_running(self, guard: Guard) -> list[JobCgroup] | None:
        if (cgroups := self._scheduler.find_jobs()) is None:
            guard.errors.append(self._scheduler.why_absent)
            return None
        finders = self._finders = {one: self._finders.get(one) or ProcessFinder(one) for one in cgroups}
        running = [one for one in cgroups if self._scheduler.is_reserved(one) or finders[one].finds_any()]
        # Cgroup v1 does not list the processes of other PID namespaces, so all jobs would seem to have ended.
        if self._cannot_see_host and not running and any(cgroup.controller for cgroup in cgroups):
            why = "their processes are outside the agent's container"
            guard.report("jobs", "denied", why, "Share the host's PID namespace.")
            return None
        return running

    def _match_gpu_processes(self, guard: Guard, trackers: Mapping[JobCgroup, JobTracker]) -> None:
        """Record which GPUs each job uses, going by the cgroup of each process on a GPU."""
        processes = self._gpu_processes
        if processes is self._matched_gpu_processes:
            return
        by_name = {cgroup.name: tracker for cgroup, tracker in trackers.items()}
        for tracker in trackers.values():
            tracker.forget_past_gpus()
        for process in processes.readings:
            with suppress(OSError):
                paths = guard.call("", "GPU processes' cgroups", read, f"{self._proc}/{process.pid}/cgroup")
                for name in by_name.keys() & re.split("[/\n]", paths or ""):
                    by_name[name].used_gpus |= {(process.uuid, process.gpu_instance)}
        self._matched_gpu_processes = processes

    def _read_memory(self) -> int | None:
        total_kib = number(read(f"{self._proc}/meminfo").partition("MemTotal:")[2].partition("kB")[0])
        return total_kib and total_kib * 1024


def _reserved_cores(jobs: list[JobSnapshot], node_cores: int | None) -> int | None:
    if requests := [job.reading.requested_millicores for job in jobs if job.reading.workload]:
        return math.ceil(sum(filter(None, requests)) / MILLI)
    if not all(job.reading.cores for job in jobs):
        return None
    in_cpusets = frozenset[int]().union(*(job.cpus for job in jobs if job.cpus))
    total = len(in_cpusets) + sum(job.reading.cores or 0 for job in jobs if not job.cpus)
    return min(total, node_cores or total)  # Jobs without a cpuset may have been given the same cores.
