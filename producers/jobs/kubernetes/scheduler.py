"""Finds the pods on this node, and makes one job of those that belong to one workload."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobUsageReading
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.gpu.backend import DriverGpus, GpuBackend
from rackpulse.producers.host.sysfs import sum_counts
from rackpulse.producers.jobs.cgroups.files import JobCgroup
from rackpulse.producers.jobs.kubernetes import workloads
from rackpulse.producers.jobs.kubernetes.cgroups import PodCgroups, pod_uid
from rackpulse.producers.jobs.kubernetes.local import LocalState, PodGpus
from rackpulse.producers.jobs.kubernetes.objects import Pod
from rackpulse.producers.jobs.scheduler import (
    GpuAllocation,
    GpuHolder,
    GpuHolders,
    GpuId,
    JobFacts,
    JobSnapshot,
    Scheduler,
    mig_alias,
)
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError

_BY_MINOR = re.compile(r"nvidia(\d+)(?:/gi(\d+))?")
"""GKE names a GPU by its file under /dev, and a MIG instance by that and `/giN`."""
_COUNTERS = ("busy_us", "user_us", "cpu_time_us", "oom_kills")
_GAUGES = ("mem_used_bytes", "mem_with_cache_bytes", "mem_peak_bytes")


class PodFacts(JobFacts):
    keeps_used_gpus = False  # A pod may see all GPUs, so having used one does not make it its own.
    why_unnamed = CollectionError(
        "some pods",
        "failed",
        "the API server does not list them on this node",
        "Check that `node` is its name there.",
    )

    def __init__(self, cgroup: JobCgroup, state: LocalState, user_label: str | None) -> None:
        self.pod_uid, self._state, self._user_label = pod_uid(cgroup.name) or "", state, user_label
        self._pod: Pod | None = None
        self.update()

    def update(self) -> None:
        """Parse each version of the pod once. The last one stays after its deletion, while processes end."""
        if (pod := self._state.pods.objects.get(self.pod_uid)) and pod is not self._pod:
            self.workload, self.user = workloads.workload_of(pod), workloads.user_of(pod, self._user_label)
            self.requested_millicores = workloads.requested(pod, "cpu", MILLI)
            self.requested_bytes = workloads.requested(pod, "memory")
            self.may_have_gpus = workloads.may_have_gpus(pod)
            self._pod, self.job_id = pod, self.job_id or self.workload.job_id
            self.has_started = self.are_final = True

    def age_us(self) -> int | None:
        self.update()
        started_at = self._pod and self._pod.status.start_time
        return max(round((time.time() - started_at.timestamp()) * MICRO), 0) if started_at else None

    def is_memory_reserved(self, limit_bytes: int, node_bytes: int) -> bool:
        return False  # A pod reserves its request, not its limit.


class _JobTotals:
    """Sums the readings of one job's pods on this node. An ended pod's counters stay in the sum."""

    def __init__(self, parts: Sequence[JobSnapshot]) -> None:
        oldest = max((part.reading for part in parts), key=lambda reading: reading.age_ms)
        self._cgroup_id, self._began_us = oldest.cgroup_id, oldest.monotonic_us - oldest.age_ms * 1000
        self._latest: dict[int, JobUsageReading] = {}  # By cgroup id.

    def add_up(self, job_id: str, parts: Sequence[JobSnapshot], pods: Sequence[PodFacts]) -> JobUsageReading:
        self._latest |= {part.reading.cgroup_id: part.reading for part in parts}
        now_us = max(part.reading.monotonic_us for part in parts)
        total = JobUsageReading(now_us, job_id, self._cgroup_id, (now_us - self._began_us) // 1000)
        for name in _COUNTERS:
            setattr(total, name, sum_counts([getattr(one, name) for one in self._latest.values()]))
        for name in _GAUGES:
            setattr(total, name, sum_counts([getattr(part.reading, name) for part in parts]))
        total.user, total.workload = pods[0].user, pods[0].workload.kind
        total.requested_millicores = sum(pod.requested_millicores for pod in pods)
        total.cores = math.ceil(total.requested_millicores / MILLI) or None
        total.mem_limit_bytes = sum(pod.requested_bytes for pod in pods) or None
        return total


class _GpuUse(NamedTuple):
    """The GPUs of one job's pods."""

    allocated: set[str]  # UUIDs, from the kubelet.
    has_time_slice: bool
    is_complete: bool  # Whether the kubelet has told the GPUs of every pod that may have any.
    used: frozenset[GpuId]
    unrequested: set[str]  # The UUIDs of the GPUs that it uses although they are not allocated to it.


class KubernetesScheduler(Scheduler):
    why_absent = CollectionError(
        "jobs",
        "absent",
        "there is no cgroup of the kubelet's",
        "In a container, mount the host's /sys under --root.",
    )
    why_gpus_unknown = CollectionError(
        "some pods' GPUs",
        "absent",
        "the kubelet does not name them",
        "See what the source `kubernetes` reports.",
    )

    def __init__(self, settings: AgentSettings, state: LocalState, gpus: GpuBackend) -> None:
        self._user_label, self._state, self._gpus = settings.kubernetes_user_label, state, gpus
        self._cgroups = PodCgroups(settings.root)
        self._totals: dict[str, _JobTotals] = {}
        self._daemon_uids: set[str | None] = set()

    def find_jobs(self) -> list[JobCgroup] | None:
        self._state.start()
        if (cgroups := self._cgroups.find()) is None:
            return None
        pods, uids = self._state.pods.objects, [pod_uid(one.name) for one in cgroups]
        self._daemon_uids = {
            uid
            for uid in uids
            if uid in self._daemon_uids or (uid in pods and not workloads.is_job(pods[uid]))
        }
        return [one for one, uid in zip(cgroups, uids, strict=True) if uid not in self._daemon_uids]

    def is_reserved(self, cgroup: JobCgroup) -> bool:
        """Under CRI-O a pod has no process while it pulls its image or waits to restart."""
        pod = self._state.pods.objects.get(pod_uid(cgroup.name) or "")
        return bool(pod and not pod.has_ended)

    def facts_of(self, cgroup: JobCgroup) -> JobFacts:
        return PodFacts(cgroup, self._state, self._user_label)

    def join(self, guard: Guard, parts: list[JobSnapshot], driver: DriverGpus | None) -> list[JobSnapshot]:
        by_job = defaultdict(list)
        for part in parts:
            by_job[part.reading.job_id].append(part)
        self._totals = {job_id: self._totals.get(job_id) or _JobTotals(by_job[job_id]) for job_id in by_job}
        pods, pod_gpus = {job_id: _current_pods(by_job[job_id]) for job_id in by_job}, self._state.pod_gpus
        uses = {job_id: self._gpu_use(by_job[job_id], pods[job_id], pod_gpus, driver) for job_id in by_job}
        jobs = []
        for job_id, allocation in _allocations(uses).items():
            if uses[job_id].unrequested:
                why = "it uses a GPU that it has not requested"
                guard.report("GPUs' requests", "failed", why, device=job_id)
            reading = self._totals[job_id].add_up(job_id, by_job[job_id], pods[job_id])
            jobs.append(JobSnapshot(reading, None, allocation, uses[job_id].used))
        return jobs

    def gpu_holders(self, driver: DriverGpus | None) -> GpuHolders:
        holders, pods = defaultdict(set), self._state.pods.objects
        for uid, gpus in self._state.pod_gpus.items():
            if (pod := pods.get(uid)) and not pod.has_ended:
                for gpu in gpus:
                    holder = GpuHolder(pod.metadata.namespace, pod.metadata.name, gpu.container)
                    holders[self._uuid_of(gpu.id, driver)].add(holder)
        return holders

    def _gpu_use(
        self, parts: list[JobSnapshot], pods: list[PodFacts], pod_gpus: PodGpus, driver: DriverGpus | None
    ) -> _GpuUse:
        gpus = [gpu for pod in pods for gpu in pod_gpus.get(pod.pod_uid, ())]
        allocated = {self._uuid_of(gpu.id, driver) for gpu in gpus}
        is_complete = all(pod.pod_uid in pod_gpus or not pod.may_have_gpus for pod in pods)
        used = frozenset[GpuId]().union(*(part.used_gpus for part in parts))
        unrequested = {uuid for uuid, instance in used if instance is None and is_complete} - allocated
        return _GpuUse(allocated, any(gpu.is_shared for gpu in gpus), is_complete, used, unrequested)

    def _uuid_of(self, name: str, driver: DriverGpus | None) -> str:
        """Translate a device plugin's name for a GPU. A name that is not known is returned as it is."""
        if not driver:
            return name
        if by_minor := _BY_MINOR.fullmatch(name):
            for gpu in self._gpus.inventory.gpus:
                if driver.minors.get(gpu.pci or "") == int(by_minor[1]):
                    return mig_alias(gpu.uuid, by_minor[2]) if by_minor[2] else gpu.uuid
        return driver.aliases.get(name, name)


def _current_pods(parts: Sequence[JobSnapshot]) -> list[PodFacts]:
    """Return each pod once, although it may have several cgroups."""
    pods = {part.facts.pod_uid: part.facts for part in parts if isinstance(part.facts, PodFacts)}
    for pod in pods.values():
        pod.update()
    return list(pods.values())


def _allocations(uses: dict[str, _GpuUse]) -> dict[str, GpuAllocation]:
    """A GPU that a job uses without a request counts as that job's, and as shared if another has it too."""
    holders = Counter(uuid for use in uses.values() for uuid in use.allocated)
    users = holders + Counter(uuid for use in uses.values() for uuid in use.unrequested)
    allocations = {}
    for job_id, use in uses.items():
        uuids = frozenset(use.allocated | use.unrequested)
        is_shared = use.has_time_slice or any(holders[uuid] > 1 for uuid in use.allocated)
        is_shared |= any(users[uuid] > 1 for uuid in use.unrequested)
        allocations[job_id] = GpuAllocation(frozenset(range(len(uuids))), uuids, use.is_complete, is_shared)
    return allocations
