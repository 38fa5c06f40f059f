"""The `job` source: reads every job in its thread, and then marks the rest of the sample with them."""

import os
import threading
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Inventory, Sample
from rackpulse.producers.gpu.nvidia.driver import Driver, read_driver
from rackpulse.producers.gpu.nvidia.report import Holders
from rackpulse.producers.host.namespaces import is_in_container
from rackpulse.producers.host.users import UserNames
from rackpulse.producers.jobs.cgroups.files import entry, number, read
from rackpulse.producers.jobs.cgroups.occupancy import Occupancy
from rackpulse.producers.jobs.cgroups.tasks import Processes
from rackpulse.producers.jobs.gpus import GpuOwners
from rackpulse.producers.jobs.job import Job, Look, Node
from rackpulse.producers.jobs.pace import Pace
from rackpulse.producers.jobs.slurm.layout import Layout, Place
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap

_NO_SLURM = Gap(
    "jobs",
    "absent",
    "there is no cgroup of Slurm's",
    "If slurmd runs here, set ProctrackType=proctrack/cgroup in slurm.conf.",
)
_HIDDEN = Gap(
    "jobs", "denied", "their processes are outside the agent's container", "Share the host's PID namespace."
)
_UNSURE = Gap(
    "some jobs' unused GPUs",
    "absent",
    "nothing on the node tells for sure which they are",
    "Add the Prolog in docs/reference/sources.md, and have Slurm name GPUs by UUID.",
)


class Census(NamedTuple):
    """One pass over the node's jobs."""

    began_us: int
    looks: list[Look]
    is_complete: bool


class JobSource:
    """`read` runs in a thread, beside the other methods. What it shares with `mark` and `exclusive_cpus` has
    one writer, which replaces it whole. `close` also changes the jobs, so those have a lock.
    """

    def __init__(self, settings: AgentSettings, boot_id: str = "") -> None:
        root, mount = settings.root, settings.root / "sys/fs/cgroup"
        boot_number = zlib.crc32(boot_id.encode()) % 2**20
        self._node = Node(root, UserNames(root), os.path.ismount(mount), boot_number)
        self._is_in_container = is_in_container()
        self._layout = Layout(str(mount))
        self._processes = Processes(f"{root}/proc")
        self._occupancies: dict[Place, Occupancy] = {}
        self._jobs: dict[Place, Job] = {}
        self._jobs_lock = threading.Lock()
        self._is_closed = False
        self._pace = Pace()
        self._memory_bytes: int | None = None
        self._driver: Driver | None = None
        self._gpu_owners = GpuOwners()
        self._holders = self._placed_holders = Holders()
        self._confined: dict[tuple[str, int], frozenset[int]] = {}

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, Census]]:
        began_us = monotonic_us()
        listing = guard.attempt("the list of jobs", self._list)
        if isinstance(listing, Gap):
            guard.note(listing)
        if not isinstance(listing, list):
            return
        jobs = self._follow(listing)
        if self._pace.is_due(is_eager=False):
            self._memory_bytes = guard.attempt("the node's memory", self._read_memory) or self._memory_bytes
            read_cards = partial(read_driver, self._node.root, self._driver)
            self._driver = guard.attempt("the driver's cards", read_cards) or self._driver
        self._place_holders(guard, jobs)
        is_v1 = any(place.controller for place in listing)
        oom_kills = guard.attempt("OOM kills", self._read_oom_kills) if is_v1 else None
        looks = [job.look(guard, self._memory_bytes, oom_kills) for job in jobs.values()]
        if self._gpu_owners.is_unsure:
            guard.note(_UNSURE)
        yield "jobs", Census(began_us, list(filter(None, looks)), None not in looks)

    def mark(
        self, sample: Sample, census: Census | None, tick_us: int, inventory: Inventory, holders: Holders
    ) -> None:
        """Add the jobs to a sample that has everything else, and whose reading began at `tick_us`."""
        if holders.processes:
            self._holders = holders
        if not census:
            self._confined = {}
            return
        # A pass that is left over from an earlier tick cannot vouch for this one.
        looks, is_complete = census.looks, census.is_complete and census.began_us >= tick_us
        sample.job_usage = [look.reading for look in looks]
        self._gpu_owners.mark(sample, looks, inventory.gpus, self._driver, is_complete=is_complete)
        cpus = {(look.reading.job_id, look.reading.cgroup_id): look.cpus for look in looks if look.cpus}
        # A job that is not confined may run on anybody's CPUs.
        self._confined = cpus if census.is_complete and len(cpus) == len(looks) else {}
        if is_complete:
            for cpu in sample.cpu:
                cpu.jobs, cpu.reserved_cores = len(looks), _reserved_cores(looks, cpu.cores)

    def exclusive_cpus(self) -> Mapping[tuple[str, int], frozenset[int]]:
        """By job id and cgroup id, the CPUs of each job that shares none of them with another."""
        confined = self._confined
        jobs_on = Counter(cpu for cpus in confined.values() for cpu in cpus)
        return {job: cpus for job, cpus in confined.items() if all(jobs_on[cpu] == 1 for cpu in cpus)}

    def close(self) -> None:
        self._is_closed = True
        self._follow([])

    def _follow(self, places: list[Place]) -> dict[Place, Job]:
        """The jobs in these places. All others are closed."""
        with self._jobs_lock:
            before, wanted = self._jobs, [] if self._is_closed else places
            self._jobs = {place: before.get(place) or Job(place, self._node) for place in wanted}
            for place in before.keys() - self._jobs.keys():
                before[place].close()
            return self._jobs

    def _list(self) -> list[Place] | Gap:
        if (places := self._layout.places()) is None:
            return _NO_SLURM
        known = self._occupancies
        self._occupancies = known = {place: known.get(place) or Occupancy(place.folder) for place in places}
        running = [place for place in places if known[place].is_occupied()]
        # Version 1 does not list the processes of other namespaces, so all jobs would seem to have ended.
        is_blind = self._is_in_container and self._node.has_real_cgroups and not running
        return _HIDDEN if is_blind and any(place.controller for place in places) else running

    def _place_holders(self, guard: Guard, jobs: Mapping[Place, Job]) -> None:
        holders = self._holders
        if holders is self._placed_holders:
            return
        by_name = {place.name: job for place, job in jobs.items()}
        for holder in holders.processes:
            with suppress(OSError):
                names = guard.call("", "GPU processes' cgroups", self._processes.cgroup_names, holder.pid)
                for name in by_name.keys() & (names or ()):
                    by_name[name].used |= {(holder.uuid, holder.gpu_instance)}
        self._placed_holders = holders

    def _read_memory(self) -> int | None:
        table = read(f"{self._node.root}/proc/meminfo")
        total_kib = number(table.partition("MemTotal:")[2].partition("kB")[0])
        return total_kib and total_kib * 1024

    def _read_oom_kills(self) -> int | None:
        return entry(read(f"{self._node.root}/proc/vmstat"), "oom_kill")


def _reserved_cores(looks: list[Look], node_cores: int | None) -> int | None:
    if not all(look.reading.cores for look in looks):
        return None
    confined = frozenset[int]().union(*(look.cpus for look in looks if look.cpus))
    total = len(confined) + sum(look.reading.cores or 0 for look in looks if not look.cpus)
    return min(total, node_cores or total)  # Jobs that are not confined may have been given the same ones.
