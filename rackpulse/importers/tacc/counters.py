"""Sums hardware counters, each of which wraps separately, into totals that only grow."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rackpulse.importers.tacc.names import CACHE_AGENT, CORE, MEMORY_CONTROLLER
from rackpulse.importers.tacc.snapshots import Counts, Snapshot
from rackpulse.model import CpuReading, PerfReading
from rackpulse.model.units import MICRO

_ENABLED = 1 << 22
_USUAL_BITS = 48
_MAX_EVENTS_PER_US = 20_000
"""Four instructions in each cycle at 5 GHz."""
_LINE_BYTES = 64

# Events are keyed by their control register's value: umask << 8 | event.
_DOUBLES = {0x01C7: 1, 0x04C7: 2, 0x10C7: 4, 0x40C7: 8}
_SINGLES = {0x02C7: 1, 0x08C7: 4, 0x20C7: 8, 0x80C7: 16}
_CAS = (0x0304, 0x0C04)
_WEIGHTS: dict[str, dict[str, dict[int, int] | dict[str, int]]] = {
    CORE: {
        "cycles": {"cycles": 1},
        "instructions": {"instructions": 1},
        "flops": _DOUBLES | _SINGLES,
        "flops_32b": _SINGLES,
        "fp_instructions_32b": dict.fromkeys(_SINGLES, 1),
        "flops_64b": _DOUBLES,
        "fp_instructions_64b": dict.fromkeys(_DOUBLES, 1),
    },
    MEMORY_CONTROLLER: {
        "dram_bytes": dict.fromkeys(_CAS, _LINE_BYTES),
        "dram_accesses": dict.fromkeys(_CAS, 1),
        "dram_activations": {0x0B01: 1},
    },
    CACHE_AGENT: {"sf_evictions": {0x073D: 1}, "llc_reads": {0x3334: 1}},
}
"""For each type and each field of `PerfReading`, the events that add up to it."""

_MAX_PACKAGE_W = 400
_REGISTER_RANGE_UJ = 2**18 * MICRO
"""2^32 steps of 2^-14 J, which is the coarsest unit that a server has. `W=32` is the width before scaling."""
_NEVER_WRAPS = 2**62


class _Register(NamedTuple):
    type: str
    device: str
    event: int | str


class PerfCounters:
    """Follows one node's hardware counters from sample to sample."""

    def __init__(self) -> None:
        self._ts_us = self._epoch = 0
        self._values: dict[_Register, int] = {}
        self._grown = Counter[_Register]()

    def read(self, snapshot: Snapshot) -> list[PerfReading]:
        values, ranges = {}, {}
        for register, value, bits in _registers(snapshot):
            values[register], ranges[register] = value, 2**bits
        greatest = (snapshot.ts_us - self._ts_us) * _MAX_EVENTS_PER_US
        growth = {one: (value - self._values.get(one, 0)) % ranges[one] for one, value in values.items()}
        # A reset looks like a wrap with an impossible increase, and a long interval can hide a wrap.
        is_plausible = all(growth[one] <= greatest < ranges[one] for one in values)
        if is_plausible and values.keys() == self._values.keys():
            self._grown.update(growth)
        else:
            self._epoch, self._grown = self._epoch + 1, Counter()
        self._ts_us, self._values = snapshot.ts_us, values
        return self._readings(snapshot)

    def _readings(self, snapshot: Snapshot) -> list[PerfReading]:
        devices = defaultdict(set)
        for register in self._values:
            devices[register.type].add(register.device)
        sockets = {0, *(_socket(CACHE_AGENT, device) for device in devices[CACHE_AGENT])}
        readings = {socket: PerfReading(snapshot.ts_us, socket, self._epoch) for socket in sorted(sockets)}
        for type, fields in _WEIGHTS.items():
            for field, weights in fields.items():
                parts = {
                    _Register(type, device, event): weight
                    for device in devices[type]
                    for event, weight in weights.items()
                }
                if parts and parts.keys() <= self._values.keys():
                    totals = Counter[int]()
                    for part, weight in parts.items():
                        totals[_socket(type, part.device)] += weight * self._grown[part]
                    for socket, reading in readings.items():
                        setattr(reading, field, totals[socket] % _NEVER_WRAPS)
        return list(readings.values()) if self._values else []


def _socket(type: str, device: str) -> int:
    """The device's socket. Only a cache agent's name gives it, as in 1/17; all others count as 0."""
    first = device.partition("/")[0]
    return int(first) if type == CACHE_AGENT and first.isdecimal() and len(first) < 3 else 0


def _registers(snapshot: Snapshot) -> Iterator[tuple[_Register, int, int]]:
    """Each counter whose event is known, with its value and its width in bits."""
    for type in _WEIGHTS.keys() & snapshot.rows.keys():
        table, bits = snapshot.table(type), snapshot.bits(type)
        known = {event for weights in _WEIGHTS[type].values() for event in weights}
        # A named counter that is 0 on every device is not being measured.
        counting = {name for counts in table.values() for name, count in counts.items() if count}
        for device, counts in table.items():
            for event, column in [*((name, name) for name in counting & known), *_programmed(counts)]:
                if event in known and column in counts:
                    yield _Register(type, device, event), counts[column], bits[column] or _USUAL_BITS


def _programmed(counts: Counts) -> Iterator[tuple[int | str, str]]:
    for name, control in counts.items():
        if name.startswith("CTL") and control & _ENABLED:
            yield control & 0xFFFF, f"CTR{name[3:]}"


class PackageEnergy:
    """Follows one node's RAPL energy counters. Where they wrap is inferred from their highest value."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        energies_uj = (one for snapshot in snapshots for one in _energies_uj(snapshot).values())
        highest_uj = max(energies_uj, default=0)
        self._least_range_uj = (1 << (highest_uj // MICRO).bit_length()) * MICRO
        self._ts_us = self._total_uj = 0
        self._before_uj: dict[str, int] = {}

    def add_to(self, reading: CpuReading, snapshot: Snapshot) -> None:
        now_uj, before_uj = _energies_uj(snapshot), self._before_uj
        greatest_uj = (snapshot.ts_us - self._ts_us) * _MAX_PACKAGE_W
        self._ts_us, self._before_uj = snapshot.ts_us, now_uj
        if not now_uj:
            return
        growth_uj = [energy_uj - before_uj.get(package, 0) for package, energy_uj in now_uj.items()]
        if "intel_rapl" in snapshot.rows and self._least_range_uj == _REGISTER_RANGE_UJ:
            growth_uj = [one % _REGISTER_RANGE_UJ for one in growth_uj]
        is_comparable = now_uj.keys() == before_uj.keys() and all([*now_uj.values(), *before_uj.values()])
        # If the range stays unset, the pipeline stores no increase for this interval.
        if is_comparable and min(growth_uj) >= 0 and greatest_uj < self._least_range_uj:
            self._total_uj = (self._total_uj + sum(growth_uj)) % _NEVER_WRAPS
            reading.pkg_energy_range_uj = _NEVER_WRAPS
        reading.pkg_energy_uj, reading.packages = self._total_uj, len(now_uj)


def _energies_uj(snapshot: Snapshot) -> dict[str, int]:
    table = snapshot.table("intel_rapl") or snapshot.table("rapl")
    return {package: counts.get("pkg_energy", 0) for package, counts in table.items()}
