"""Finds the pods on this node, and makes one job of those that belong to one workload."""

import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobUsageReading
from rackpulse.model.readings import MICRO, MILLI
from rackpulse.producers.gpu.backend import DriverCards, GpuBackend
from rackpulse.producers.jobs.cgroups.files import JobCgroup
from rackpulse.producers.jobs.job import JobSnapshot
from rackpulse.producers.jobs.kubernetes.cgroups import PodCgroups, pod_uid
from rackpulse.producers.jobs.kubernetes.kubelet import HeldGpu
from rackpulse.producers.jobs.kubernetes.local import LocalState
from rackpulse.producers.jobs.kubernetes.objects import Pod
from rackpulse.producers.jobs.kubernetes.workloads import (
    is_job,
    may_have_gpus,
    requested,
    user_of,
    workload_of,
)
from rackpulse.producers.jobs.scheduler import GpuAllocation, GpuHolder, GpuHolders, JobFacts
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError

_BY_MINOR = re.compile(r"nvidia(\d+)(.*)")
"""GKE names a card by its file under /dev, and a MIG instance by that and `/giN`."""
_COUNTERS = ("busy_us", "user_us", "cpu_time_us", "oom_kills")
_GAUGES = ("mem_used_bytes", "mem_with_cache_bytes", "mem_peak_bytes")


class PodFacts(JobFacts):
    keeps_used_gpus = False  # Nothing confines a pod that sees all cards, so one visit proves nothing.
    why_unnamed = CollectionError(
        "some pods",
        "failed",
        "the API server does not list them on this node",
        "Check that `node` is its name there.",
    )

    def __init__(self, cgroup: JobCgroup, state: LocalState) -> None:
        self._uid, self._state = pod_uid(cgroup.name) or "", state
        self._pod: Pod | None = None
        self.update()

    @property
    def pod(self) -> Pod | None:
        """Its last state stays known after its deletion, while its processes are still ending."""
        self._pod = self._state.pods.objects.get(self._uid, self._pod)
        return self._pod

    def update(self) -> None:
        if pod := self.pod:
            self.job_id, self.has_started, self.are_final = workload_of(pod).job_id, True, True

    def age_us(self) -> int:
        started_at = self.pod and self.pod.status.start_time
        self.knows_age = bool(started_at)
        return max(round((time.time() - started_at.timestamp()) * MICRO), 0) if started_at else 0

    def is_memory_reserved(self, limit_bytes: int, node_bytes: int) -> bool:
        return False  # The request is the reservation, and not the limit.

    def explain_missing(self, reading: JobUsageReading, has_cpuset: bool) -> Iterator[CollectionError]:
        yield from ()


class _JobTotals:
    """The counters of one job's pods on this node. A pod's last counts stay in the sum after it has left."""

    def __init__(self, oldest: JobUsageReading) -> None:
        self._cgroup_id, self._began_us = oldest.cgroup_id, oldest.monotonic_us - oldest.age_ms * 1000
        self._latest: dict[int, JobUsageReading] = {}

    def reading_of(self, parts: Sequence[JobUsageReading]) -> JobUsageReading:
        self._latest |= {part.cgroup_id: part for part in parts}
        now_us = max(part.monotonic_us for part in parts)
        sums: dict[str, Any] = {name: _sum(self._latest.values(), name) for name in _COUNTERS}
        sums |= {name: _sum(parts, name) for name in _GAUGES}
        return JobUsageReading(
            now_us, parts[0].job_id, self._cgroup_id, (now_us - self._began_us) // 1000, **sums
        )


class KubernetesScheduler:
    """Implements `Scheduler`."""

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
        self._settings, self._state, self._gpus = settings, state, gpus
        self._cgroups = PodCgroups(settings.root)
        self._totals: dict[str, _JobTotals] = {}
        self._daemon_uids: set[str | None] = set()

    def find_jobs(self) -> list[JobCgroup] | None:
        self._state.start()
        if (cgroups := self._cgroups.find()) is None:
            return None
        pods, uids = self._state.pods.objects, [pod_uid(one.name) for one in cgroups]
        self._daemon_uids = {
            uid for uid in uids if uid in self._daemon_uids or (uid in pods and not is_job(pods[uid]))
        }
        return [one for one, uid in zip(cgroups, uids, strict=True) if uid not in self._daemon_uids]

    def is_reserved(self, cgroup: JobCgroup) -> bool:
        """Under CRI-O a pod has no process while it pulls its image or waits to restart."""
        pod = self._state.pods.objects.get(pod_uid(cgroup.name) or "")
        return bool(pod and not pod.has_ended)

    def facts_of(self, cgroup: JobCgroup) -> JobFacts:
        return PodFacts(cgroup, self._state)

    def join(
        self, guard: Guard, parts: Sequence[JobSnapshot], driver: DriverCards | None
    ) -> list[JobSnapshot]:
        by_job, pods = defaultdict(list), defaultdict[str, dict[str, Pod]](dict)
        for part in parts:
            if isinstance(part.facts, PodFacts) and (pod := part.facts.pod):
                by_job[part.reading.job_id].append(part)
                pods[part.reading.job_id][pod.metadata.uid] = pod
        self._totals = {
            job_id: self._totals.get(job_id)
            or _JobTotals(max((one.reading for one in its), key=lambda one: one.age_ms))
            for job_id, its in by_job.items()
        }
        holdings = self._state.holdings
        held = {
            job_id: {self._with_uuid(gpu, driver) for uid in its for gpu in holdings.get(uid, ())}
            for job_id, its in pods.items()
        }
        used = {
            job_id: frozenset().union(*(part.used_gpus for part in its)) for job_id, its in by_job.items()
        }
        is_known = {
            job_id: all(uid in holdings or not may_have_gpus(pod) for uid, pod in its.items())
            for job_id, its in pods.items()
        }
        own = {job_id: {gpu.id for gpu in gpus} for job_id, gpus in held.items()}
        unrequested = {
            job_id: {uuid for uuid, instance in used[job_id] if instance is None and is_known[job_id]}
            - own[job_id]
            for job_id in by_job
        }
        holders = Counter(uuid for uuids in own.values() for uuid in uuids)
        users = holders + Counter(uuid for uuids in unrequested.values() for uuid in uuids)
        jobs = []
        for job_id, its in by_job.items():
            if unrequested[job_id]:
                guard.report(
                    "GPUs' requests", "failed", "it uses a GPU that it has not requested", device=job_id
                )
            uuids = frozenset(own[job_id] | unrequested[job_id])
            is_shared = any(gpu.is_shared or holders[gpu.id] > 1 for gpu in held[job_id])
            is_shared |= any(users[uuid] > 1 for uuid in unrequested[job_id])
            allocation = GpuAllocation(frozenset(range(len(uuids))), uuids, is_known[job_id], is_shared)
            reading = self._totals[job_id].reading_of([part.reading for part in its])
            jobs.append(
                JobSnapshot(self._with_requests(reading, pods[job_id]), None, allocation, used[job_id])
            )
        return jobs

    def gpu_holders(self, driver: DriverCards | None) -> GpuHolders:
        holders, pods = defaultdict(set), self._state.pods.objects
        for uid, gpus in self._state.holdings.items():
            if (pod := pods.get(uid)) and not pod.has_ended:
                for gpu in gpus:
                    holder = GpuHolder(pod.metadata.namespace, pod.metadata.name, gpu.container)
                    holders[self._with_uuid(gpu, driver).id].add(holder)
        return holders

    def _with_requests(self, reading: JobUsageReading, pods: Mapping[str, Pod]) -> JobUsageReading:
        first = next(iter(pods.values()))
        reading.user, reading.workload = (
            user_of(first, self._settings.kubernetes_user_label),
            workload_of(first).kind,
        )
        reading.requested_millicores = sum(requested(pod, "cpu", MILLI) for pod in pods.values())
        reading.cores = math.ceil(reading.requested_millicores / MILLI) or None
        reading.mem_limit_bytes = sum(requested(pod, "memory") for pod in pods.values()) or None
        return reading

    def _with_uuid(self, gpu: HeldGpu, driver: DriverCards | None) -> HeldGpu:
        if driver and (named := _BY_MINOR.fullmatch(gpu.id)):
            for card in self._gpus.inventory.gpus:
                if driver.minors.get(card.pci or "") == int(named[1]):
                    return HeldGpu(f"MIG-{card.uuid}{named[2]}" if named[2] else card.uuid, gpu.is_shared)
        return HeldGpu(driver.aliases.get(gpu.id, gpu.id) if driver else gpu.id, gpu.is_shared)


def _sum(readings: Iterable[JobUsageReading], name: str) -> int | None:
    values = [getattr(one, name) for one in readings]
    return None if None in values else sum(values)
