"""Hardware counters, summed for each socket and for each job's own CPUs."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model.readings import JobPerfReading, PerfReading
from rackpulse.producers.collectors.perf import machine
from rackpulse.producers.collectors.perf.bank import Bank
from rackpulse.producers.collectors.perf.encodings import encoding_for
from rackpulse.producers.collectors.perf.events import CORE_PMU, Encoding
from rackpulse.producers.collectors.perf.kernel import Kernel
from rackpulse.producers.collectors.perf.tally import Tally
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap

JobCpus = Mapping[tuple[str, int], frozenset[int]]
"""By job id and cgroup id, the CPUs that a job has to itself."""
_Readings = dict[Hashable, PerfReading | JobPerfReading]

_EVERYTHING = "hardware counters"
_CLOSE_WAIT_S = 2


class PerfSource:
    def __init__(
        self, settings: AgentSettings, job_cpus: Callable[[], JobCpus], kernel: Kernel | None = None
    ) -> None:
        self._root = settings.root
        self._job_cpus = job_cpus
        self._kernel = kernel or Kernel()
        self._lock = threading.Lock()
        self._is_closed = False
        self._layout: machine.Layout | None = None
        self._sockets: dict[int, frozenset[int]] = {}
        self._banks: list[Bank] = []
        self._lacks: list[Gap] = []
        self._tallies: dict[tuple[Hashable, frozenset[int]], Tally] = {}
        """By socket or job, and by its CPUs: with other CPUs it starts afresh."""

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, PerfReading | JobPerfReading]]:
        # As one call, so that a pass that is abandoned still adds what it took from the counters.
        readings = guard.attempt(_EVERYTHING, self._count)
        if readings is not None:
            for gap in _by_cause([*self._lacks, *(bank.gap for bank in self._banks if bank.gap)]):
                guard.note(gap)
            yield from readings.items()

    def close(self) -> None:
        self._is_closed = True
        if self._lock.acquire(timeout=_CLOSE_WAIT_S):  # A read that hangs keeps its descriptors.
            self._forget()
            self._lock.release()

    def _count(self) -> _Readings:
        with self._lock:
            if self._is_closed:
                return {}
            if (layout := machine.read_layout(self._root)) != self._layout:
                self._plan(layout)
            # Opening is slow, so all of it comes before the moment that the readings are dated by.
            for bank in self._banks:
                bank.open_if_due()
            jobs, read_at_us = dict(self._job_cpus()), monotonic_us()
            for bank in self._banks:
                bank.read()
            return self._add_up(jobs, read_at_us)

    def _add_up(self, jobs: JobCpus, read_at_us: int) -> _Readings:
        self._tallies = {
            owner: self._tallies.get(owner) or Tally() for owner in [*self._sockets.items(), *jobs.items()]
        }
        readings: _Readings = {}
        core_banks = [bank for bank in self._banks if not bank.group.is_uncore]
        for socket, cpus in self._sockets.items():
            if counts := self._tallies[socket, cpus].add(_increases(self._banks, cpus)):
                readings[socket] = PerfReading(read_at_us, socket, **counts)
        for job, cpus in jobs.items():
            if counts := self._tallies[job, cpus].add(_increases(core_banks, cpus)):
                readings[job] = JobPerfReading(read_at_us, job[0], job[1], **counts)
        return readings

    def _plan(self, layout: machine.Layout) -> None:
        self._forget()
        for entry in self._choose_encoding(layout):
            if isinstance(entry, Gap):
                self._lacks.append(entry)
            elif entry.since_linux and machine.read_release(self._root) < entry.since_linux:
                release = ".".join(map(str, entry.since_linux))
                why = f"Linux before {release} counts too few on this processor"
                self._lacks.append(Gap(entry.what, "absent", why, "Boot a later kernel."))
            else:
                self._banks.append(Bank(entry, layout, self._kernel, self._root))
        self._sockets = machine.read_sockets(self._root, layout.cpus) if self._banks else {}
        self._layout = layout

    def _choose_encoding(self, layout: machine.Layout) -> Encoding:
        if not layout.pmus_named(CORE_PMU):
            fix = "In a virtual machine, have the hypervisor pass the processor's PMU through."
            return [Gap(_EVERYTHING, "absent", "this machine offers none, like most virtual machines", fix)]
        if not self._kernel.is_shown_by(self._root):
            why = f"{self._root} does not hold the running kernel's /proc and /sys"
            return [Gap(_EVERYTHING, "absent", why, "Mount the host's /proc and /sys there.")]
        return encoding_for(machine.read_model(self._root))

    def _forget(self) -> None:
        for bank in self._banks:
            bank.close()
        self._layout, self._banks, self._lacks, self._tallies = None, [], [], {}


def _increases(banks: list[Bank], cpus: frozenset[int]) -> dict[str, int]:
    """The fields to which every group that has a part in them has given it."""
    total: Counter[str] = Counter()
    given: set[str] = set()
    missed: set[str] = set()
    for bank in banks:
        part = bank.increases(cpus)
        (missed if part is None else given).update(bank.group.fields)
        total.update(part)
    return {field: total[field] for field in given - missed}


def _by_cause(gaps: list[Gap]) -> list[Gap]:
    """One gap for each cause, since users read them as one line."""
    subjects = defaultdict(list)
    for gap in gaps:
        subjects[replace(gap, what="")].append(gap.what)
    return [replace(cause, what=", ".join(dict.fromkeys(whats))) for cause, whats in subjects.items()]
