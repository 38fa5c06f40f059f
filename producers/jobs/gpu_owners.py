"""Works out which job has which GPU, from the scheduler's allocations and from where jobs' processes run."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

from rackpulse.model import GpuInventory, JobUsageReading, MigReading, Sample
from rackpulse.model.gpus.vendors import is_amd, is_whole_gpu
from rackpulse.producers.gpu.backend import DriverGpus
from rackpulse.producers.jobs.scheduler import GpuId, JobSnapshot, mig_alias

GpuOrder = tuple[str | None, ...]  # UUIDs of GPUs or AMD partitions by index, or None for one not read.
_RULED_OUT_S = 24 * 3600


def possible_orders(
    gpus: Sequence[GpuInventory], driver: DriverGpus | None, last_index: int
) -> set[GpuOrder]:
    """Return the orders that the scheduler may use. There are none if it gave an index past the last GPU."""
    if not driver or None in driver.minors.values() or 0 < len(driver.minors) <= last_index:
        return set()
    if not driver.minors:
        by_index = {int(gpu.device): gpu.uuid for gpu in gpus if gpu.device.isdecimal()}
        return {tuple(map(by_index.get, range(max(by_index, default=-1) + 1)))}
    uuids = {gpu.pci: gpu.uuid for gpu in gpus} | driver.aliases
    by_pci = sorted(driver.minors)
    orders = [by_pci, sorted(by_pci, key=lambda pci: driver.minors[pci] or 0)]
    # With two vendors, either's GPUs may come first.
    orders += [
        sorted(order, key=lambda pci: pci in driver.aliases, reverse=is_amd_first)
        for order, is_amd_first in product(orders, (False, True))
    ]
    return {tuple(map(uuids.get, addresses)) for addresses in orders}


def _gpus_at(order: GpuOrder, indexes: Iterable[int]) -> frozenset[str]:
    return frozenset(uuid for index in indexes if index < len(order) and (uuid := order[index]))


class GpuNumbering:
    """Works out which GPU a scheduler means by an index.

    A site may number its GPUs by PCI address or by their files under /dev; Slurm does either, depending on
    gres.conf. The node cannot tell which, except by seeing on which GPUs the jobs' processes run.
    """

    def __init__(self) -> None:
        self._ruled_out_until_s: dict[GpuOrder, float] = {}

    def check(self, orders: set[GpuOrder], indexes: frozenset[int], used: set[str]) -> bool:
        """Rule out for a day each order in which the job would use others' GPUs. Return whether any fits."""
        unfit = [order for order in orders if not used <= _gpus_at(order, indexes)]
        self._ruled_out_until_s |= dict.fromkeys(unfit, time.monotonic() + _RULED_OUT_S)
        return len(unfit) < len(orders)

    def gpus(self, orders: set[GpuOrder], indexes: frozenset[int]) -> frozenset[str] | None:
        """Return the GPUs at these indexes, or None unless the orders that are not ruled out agree."""
        now_s = time.monotonic()
        trusted = (order for order in orders if self._ruled_out_until_s.get(order, -math.inf) < now_s)
        answers = {_gpus_at(order, indexes) for order in trusted}
        return answers.pop() if len(answers) == 1 else None


class _JobGpus(NamedTuple):
    gpus: frozenset[GpuId]
    is_exact: bool  # Whether the job is known to have no other GPUs.


class _Claims:
    """Which jobs have each GPU on one tick."""

    def __init__(self) -> None:
        self._holders: dict[GpuId, list[JobSnapshot]] = defaultdict(list)
        self._disputed: set[GpuId] = set()  # Those that a job uses although it does not have them.

    def add(self, job: JobSnapshot, gpus: frozenset[GpuId]) -> None:
        self._disputed |= job.used_gpus - gpus
        for gpu in gpus:
            self._holders[gpu].append(job)

    def mark(self, sample: Sample, split: set[str], *, knows_all: bool) -> None:
        """Unless all jobs' GPUs are known, `reserved` is set only on GPUs that are fully taken."""
        for gpu in sample.gpu:
            held = sum(uuid == gpu.uuid for uuid, _ in self._holders)
            if knows_all or held >= (gpu.mig_instances or 1):
                gpu.reserved = held
            if gpu.uuid not in split and (usage := self._sole_owner((gpu.uuid, None))):
                gpu.job_id, gpu.run = usage.job_id, usage.run
        for instance in sample.mig:
            if usage := self._sole_owner((instance.uuid, instance.gpu_instance), _devices(instance)):
                instance.job_id, instance.run = usage.job_id, usage.run

    def _sole_owner(self, gpu: GpuId, devices: Sequence[str] = ()) -> JobUsageReading | None:
        if len(self._holders.get(gpu, ())) != 1 or gpu in self._disputed:
            return None
        [job] = self._holders[gpu]
        has_all = len(devices) < 2 or job.allocation.uuids.issuperset(devices)
        return job.reading if has_all and not job.allocation.is_shared else None


class GpuOwners:
    def __init__(self) -> None:
        self._numbering = GpuNumbering()
        self._instances: list[MigReading] = []  # Kept, since they are read only on slow ticks.
        self.is_unsure = False  # Whether some job's GPUs could not be identified on the last tick.

    def mark(
        self,
        sample: Sample,
        jobs: Sequence[JobSnapshot],
        listed: Sequence[GpuInventory],
        driver: DriverGpus | None,
        *,
        is_complete: bool,
    ) -> None:
        """Set the job and `reserved` of the sample's GPUs and MIG instances, and each job's count of GPUs."""
        split = {gpu.uuid for gpu in sample.gpu if gpu.mig_instances is not None}
        self._instances = sample.mig or [one for one in self._instances if one.uuid in split]
        split |= {one.uuid for one in self._instances}
        gpus: dict[str, GpuId] = {gpu.uuid: (gpu.uuid, None) for gpu in listed if gpu.uuid not in split}
        gpus |= {uuid: (one.uuid, one.gpu_instance) for one in self._instances for uuid in _devices(one)}
        jobs = [self._with_mig_uuids(job) for job in jobs]
        # Slurm's releases count MIG devices in different orders, which shifts the whole GPUs' indexes too.
        has_mig = not all(map(is_amd, split))
        has_mig |= any(uuid.startswith("MIG-") for job in jobs for uuid in job.allocation.uuids)
        last_index = max((index for job in jobs for index in job.allocation.indexes), default=0)
        orders = possible_orders(listed, driver, last_index) if listed and not has_mig else set()

        # Every job's evidence on the numbering is taken before any job's indexes are looked up.
        strays = [self._is_stray(job, gpus, orders) for job in jobs]
        claims, is_unsure = _Claims(), False
        for job, is_stray in zip(jobs, strays, strict=True):
            own = _JobGpus(frozenset(), False) if is_stray else self._gpus_of(job, gpus, orders)
            claims.add(job, own.gpus)
            job.reading.gpus = _count_gpus(job, own, len(gpus), driver, is_stray)
            is_unsure |= bool(gpus) and not own.is_exact
        self.is_unsure = is_unsure  # Set once, since another thread reads it.
        claims.mark(sample, split, knows_all=is_complete and not is_unsure and (bool(gpus) or not jobs))

    def _with_mig_uuids(self, job: JobSnapshot) -> JobSnapshot:
        """Replace each `mig_alias` in the job's allocation with the UUID that it stands for."""
        if not any("/gi" in name for name in job.allocation.uuids):
            return job
        known = {
            mig_alias(mig.uuid, mig.gpu_instance): uuid for mig in self._instances for uuid in _devices(mig)
        }
        uuids = frozenset(known.get(name, name) for name in job.allocation.uuids)
        return job._replace(allocation=job.allocation._replace(uuids=uuids))

    def _is_stray(self, job: JobSnapshot, gpus: dict[str, GpuId], orders: set[GpuOrder]) -> bool:
        """Whether the job runs on a GPU that was not allocated to it."""
        allocation = job.allocation
        if not allocation.is_complete or not job.used_gpus:
            return False
        if len(allocation.uuids) == len(allocation.indexes):
            own = {gpus.get(uuid) for uuid in allocation.uuids}
            return None not in own and not job.used_gpus <= own
        if len(job.used_gpus) > len(allocation.indexes):
            return True  # No numbering can explain that, so none is ruled out.
        names = {gpu: name for name, gpu in gpus.items()}
        used = {names.get(gpu, gpu[0]) for gpu in job.used_gpus}
        return bool(orders) and not self._numbering.check(orders, allocation.indexes, used)

    def _gpus_of(self, job: JobSnapshot, gpus: dict[str, GpuId], orders: set[GpuOrder]) -> _JobGpus:
        allocation = job.allocation
        names: frozenset[str] | None = allocation.uuids
        if len(allocation.uuids) < len(allocation.indexes):
            names = self._numbering.gpus(orders, allocation.indexes)
        found = job.used_gpus | {gpus[name] for name in names or allocation.uuids if name in gpus}
        # An unknown GPU is one that the settings exclude, but an unknown part of one may be on any GPU.
        is_identified = names is not None and all(name in gpus or is_whole_gpu(name) for name in names)
        has_all = bool(gpus) and found.issuperset(gpus.values())
        has_its_own = allocation.is_complete and (is_identified or len(found) == len(allocation.indexes))
        return _JobGpus(found, has_all or has_its_own)


def _count_gpus(
    job: JobSnapshot, own: _JobGpus, total: int, driver: DriverGpus | None, is_stray: bool
) -> int | None:
    """Return None if the job shares its GPUs, or may have some that are not known."""
    allocation = job.allocation
    if allocation.is_shared or (is_stray and len(job.used_gpus) > len(allocation.indexes)):
        return None
    if allocation.is_complete:
        return len(allocation.indexes)
    if not driver:
        return None
    listed_gpus = {pci.partition(".")[0] for pci in driver.minors}
    if own.is_exact and len(listed_gpus) <= len({uuid for uuid, _ in own.gpus}):
        return total  # It has all of the node's GPUs.
    return None if driver.node_has_gpus or total or allocation.indexes else 0


def _devices(instance: MigReading) -> list[str]:
    return instance.mig_uuids.split(",") if instance.mig_uuids else []
