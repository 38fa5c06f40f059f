"""What we need from a scheduler: where its jobs' cgroups are, whose they are, and how to drain a node."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

from rackpulse.model import JobUsageReading, NodeStateRecord
from rackpulse.model.readings.base import Origin
from rackpulse.producers.gpu.backend import DriverGpus
from rackpulse.producers.jobs.cgroups.files import JobCgroup
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import CollectionError

GpuId = tuple[str, int | None]  # A GPU's UUID, and under MIG one of its GPU instances.


class GpuAllocation(NamedTuple):
    """The GPUs that the scheduler has given a job on this node."""

    indexes: frozenset[int] = frozenset()  # In the scheduler's own numbering.
    uuids: frozenset[str] = frozenset()  # Empty or partial, unless the scheduler names GPUs by UUID.
    is_complete: bool = False  # Otherwise the job may have more.
    is_shared: bool = False  # Whether the job has only a part of each.


class GpuHolder(NamedTuple):
    namespace: str
    pod: str
    container: str


GpuHolders = Mapping[str, set[GpuHolder]]  # By the UUID of a GPU or a MIG device.


def mig_alias(gpu_uuid: str, gpu_instance: int | str) -> str:
    """The stand-in for a MIG device's UUID, for a scheduler that knows only the instance's number."""
    return f"MIG-{gpu_uuid}/gi{gpu_instance}"


class JobFacts(ABC):
    """What stays the same while a job is on the node. Each fact is unknown until the job reveals it."""

    why_unnamed: CollectionError  # Reported if `job_id` stays unknown.
    job_id: str | None = None
    uid: int | None = None
    run: int | None = None  # How often the job has been requeued.
    cores: int | None = None  # Used if the job has no cpuset.
    gpus = GpuAllocation()
    keeps_used_gpus = True  # Whether a GPU that it has once run on stays its own.
    has_started = False  # Whether a task has been seen, so that the job's cgroups are fully set up.
    are_final = False  # Whether `update` has nothing more to find.

    @abstractmethod
    def update(self) -> None:
        """Look for the facts that are still unknown. This may block."""

    @abstractmethod
    def age_us(self) -> int | None:
        """How long the job has been on the node, or None if that is not known yet. This may block."""

    @abstractmethod
    def is_memory_reserved(self, limit_bytes: int, node_bytes: int) -> bool:
        """Whether the cgroup's memory limit is what the job asked for, rather than a default."""

    def explain_missing(self, reading: JobUsageReading, has_cpuset: bool) -> Iterable[CollectionError]:
        """Name the scheduler's settings that keep values out of the reading."""
        return ()


class JobSnapshot(NamedTuple):
    """One job, or one of its cgroups, on one tick."""

    reading: JobUsageReading
    cpus: frozenset[int] | None
    allocation: GpuAllocation
    used_gpus: frozenset[GpuId]
    facts: JobFacts | None = None


class Scheduler(ABC):
    """The defaults suit a batch scheduler, whose jobs have one cgroup on a node."""

    why_absent: CollectionError  # Reported if `find_jobs` returns None.
    why_gpus_unknown: CollectionError  # Reported while some job's GPUs cannot be identified.

    @abstractmethod
    def find_jobs(self) -> list[JobCgroup] | None:
        """Return the cgroups of the jobs on this node, or None if the scheduler does not run here."""

    @abstractmethod
    def facts_of(self, cgroup: JobCgroup) -> JobFacts: ...

    def is_reserved(self, cgroup: JobCgroup) -> bool:
        """Whether a job without a process still holds its resources. An ended job may leave its cgroup."""
        return False

    def join(self, guard: Guard, parts: list[JobSnapshot], driver: DriverGpus | None) -> list[JobSnapshot]:
        """Make one snapshot of each job from those of its cgroups."""
        return parts

    def gpu_holders(self, driver: DriverGpus | None) -> GpuHolders | None:
        """Return the containers that hold each GPU, or None if jobs are not pods. This does not block."""
        return None


class NodeControl(Protocol):
    """The scheduler's controller. Its methods block, and every failure is an `OSError`."""

    origin: Origin  # Only alerts of this origin may drain its nodes, so a simulation drains no real one.

    def read_states(self) -> dict[str, NodeStateRecord]:
        """Return each node's state by its name."""

    def drain(self, node: str, reason: str) -> None:
        """Keep new jobs off the node, and let the running ones finish. This replaces any earlier reason."""

    def undrain(self, node: str) -> None: ...
