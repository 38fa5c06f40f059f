"""Hardware counters, summed for each socket, and for each job over the CPUs that it has to itself."""

import secrets
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import JobPerfReading, PerfReading, Sample
from rackpulse.producers.collectors.perf import machine
from rackpulse.producers.collectors.perf.encodings import CORE_PMU, Encoding, encoding_for
from rackpulse.producers.collectors.perf.groups import CountedGroup
from rackpulse.producers.collectors.perf.kernel import Kernel
from rackpulse.producers.jobs.collector import JobCpus
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import monotonic_us

_Counts = tuple[list[PerfReading], list[JobPerfReading]]

_EVERYTHING = "hardware counters"
_CLOSE_WAIT_S = 2
_MODULUS = 2**62


class RunningTotals:
    """Adds up the increases of successive intervals into counters, which is what processors expect."""

    def __init__(self) -> None:
        self._epoch = secrets.randbits(48)
        self._totals: dict[str, int] = {}
        self._interrupted: set[str] = set()

    def add(self, increases: Mapping[str, int]) -> dict[str, int]:
        """Return the epoch and these fields' totals. A field starts at 0, without its first interval."""
        totals = {
            field: self._totals[field] + increase if field in self._totals else 0
            for field, increase in increases.items()
        }
        # After a missed interval the epoch changes, or processors would spread the growth over it too.
        if self._interrupted & totals.keys() or any(total >= _MODULUS for total in totals.values()):
            self._epoch += 1
            self._interrupted.clear()
        else:
            self._interrupted |= self._totals.keys() - totals.keys()
        self._totals = {field: total % _MODULUS for field, total in totals.items()}
        return {"epoch": self._epoch, **self._totals} if totals else {}


class PerfCollector(ThreadedCollector[_Counts]):
    name, is_slow = "perf", True

    def __init__(
        self, settings: AgentSettings, job_cpus: Callable[[], JobCpus], kernel: Kernel | None = None
    ) -> None:
        super().__init__(settings)
        self._root = settings.root
        self._job_cpus = job_cpus
        self._kernel = kernel or Kernel()
        self._lock = threading.Lock()
        self._is_closed = False
        self._topology: machine.Topology | None = None
        self._sockets: dict[int, frozenset[int]] = {}
        self._groups: list[CountedGroup] = []
        self._unsupported: list[CollectionError] = []
        # By socket or job, and by its CPUs: with other CPUs the totals start again.
        self._totals: dict[tuple[Hashable, frozenset[int]], RunningTotals] = {}

    def read(self, guard: Guard) -> Readings[_Counts]:
        # It is all one call, so that an abandoned read still adds what it took from the counters.
        if counts := guard.attempt(_EVERYTHING, self._count):
            guard.errors += _by_cause([*self._unsupported, *(one.error for one in self._groups if one.error)])
            if any(counts):
                yield "counts", counts

    def add(self, sample: Sample, readings: list[_Counts]) -> None:
        if readings:
            sample.perf, sample.job_perf = readings[0]

    async def close(self) -> None:
        self._is_closed = True
        if self._lock.acquire(timeout=_CLOSE_WAIT_S):  # A read that hangs keeps its descriptors.
            self._close_groups()
            self._lock.release()

    def _count(self) -> _Counts:
        with self._lock:
            if self._is_closed:
                return [], []
            if (topology := machine.read_topology(self._root)) != self._topology:
                self._plan(topology)
            # Opening is slow, so it is all done before the readings' time is taken.
            for counted in self._groups:
                counted.open_if_due()
            jobs, read_at_us = dict(self._job_cpus()), monotonic_us()
            for counted in self._groups:
                counted.read()
            return self._add_up(jobs, read_at_us)

    def _add_up(self, jobs: JobCpus, read_at_us: int) -> _Counts:
        self._totals = {
            owner: self._totals.get(owner) or RunningTotals()
            for owner in [*self._sockets.items(), *jobs.items()]
        }
        of_sockets, of_jobs = [], []
        core_groups = [counted for counted in self._groups if not counted.group.is_uncore]
        for socket, cpus in self._sockets.items():
            if counts := self._totals[socket, cpus].add(_increases(self._groups, cpus)):
                of_sockets.append(PerfReading(read_at_us, socket, **counts))
        for job, cpus in jobs.items():
            if counts := self._totals[job, cpus].add(_increases(core_groups, cpus)):
                of_jobs.append(JobPerfReading(read_at_us, job[0], job[1], **counts))
        return of_sockets, of_jobs

    def _plan(self, topology: machine.Topology) -> None:
        self._close_groups()
        for entry in self._choose_encoding(topology):
            if isinstance(entry, CollectionError):
                self._unsupported.append(entry)
            elif entry.since_linux and machine.read_release(self._root) < entry.since_linux:
                release = ".".join(map(str, entry.since_linux))
                why = f"Linux before {release} undercounts it on this processor"
                self._unsupported.append(CollectionError(entry.what, "absent", why, "Boot a later kernel."))
            else:
                self._groups.append(CountedGroup(entry, topology, self._kernel, self._root))
        self._sockets = machine.read_sockets(self._root, topology.cpus) if self._groups else {}
        self._topology = topology

    def _choose_encoding(self, topology: machine.Topology) -> Encoding:
        if not topology.pmus_named(CORE_PMU):
            why = "this machine offers none, like most virtual machines"
            fix = "In a virtual machine, have the hypervisor pass the processor's PMU through."
            return [CollectionError(_EVERYTHING, "absent", why, fix)]
        if not self._kernel.is_mounted_at(self._root):
            why = f"{self._root} does not hold the running kernel's /proc and /sys"
            return [CollectionError(_EVERYTHING, "absent", why, "Mount the host's /proc and /sys there.")]
        return encoding_for(machine.read_model(self._root))

    def _close_groups(self) -> None:
        for counted in self._groups:
            counted.close()
        self._topology, self._groups, self._unsupported, self._totals = None, [], [], {}


def _increases(groups: list[CountedGroup], cpus: frozenset[int]) -> dict[str, int]:
    """Sum the groups' increases by field. A field is left out if any of its groups is missing."""
    total: Counter[str] = Counter()
    given: set[str] = set()
    missed: set[str] = set()
    for counted in groups:
        part = counted.increases(cpus)
        (missed if part is None else given).update(counted.group.fields)
        total.update(part)
    return {field: total[field] for field in given - missed}


def _by_cause(errors: list[CollectionError]) -> list[CollectionError]:
    """Merge the errors that have the same cause, so that users read each cause once."""
    subjects = defaultdict(list)
    for error in errors:
        subjects[replace(error, what="")].append(error.what)
    return [replace(cause, what=", ".join(dict.fromkeys(whats))) for cause, whats in subjects.items()]
