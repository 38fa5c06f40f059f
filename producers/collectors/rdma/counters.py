"""Finds and reads a port's counters. It goes by which files exist, never by the adapter's name."""

from collections.abc import Iterator
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from rackpulse.model import NicReading
from rackpulse.model.catalogue import NIC
from rackpulse.model.metrics import Counter
from rackpulse.model.readings.nic import UP_STATES
from rackpulse.model.units import MICRO
from rackpulse.producers.host.sysfs import UINT64_MAX, Device, sum_counts
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.timer import monotonic_us

_BYTES_PER_WORD = 4  # InfiniBand counts data in such words, whatever the number of lanes.
_NETDEV_ONLY = ("tx_errors", "rx_errors", "carrier_changes")
_STANDARD_NAMES = {"symbol_errors": "symbol_error", "vl15_dropped": "VL15_dropped"}
# Each traffic counter's name under InfiniBand, under EFA and bnxt_re, and under irdma after `ip4` or `ip6`.
_TRAFFIC = {
    "tx_bytes": ("port_xmit_data", "tx_bytes", "OutOctets"),
    "rx_bytes": ("port_rcv_data", "rx_bytes", "InOctets"),
    "tx_packets": ("port_xmit_packets", "tx_pkts", "OutPkts"),
    "rx_packets": ("port_rcv_packets", "rx_pkts", "InPkts"),
}
# A failing link shows first in one of these. Overruns and bursts of physical errors count as bad packets too.
_EARLY_SIGNS = ("symbol_errors", "port_rcv_errors", "link_downed")
_early_signs_of = attrgetter(*_EARLY_SIGNS)
_WATCH_S = 300  # Longer than the minute over which the rules add up the other counters.


class CounterFiles(NamedTuple):
    files: tuple[str, ...]  # The count is their sum.
    factor: int = 1
    limit: int | None = None  # The value at which the counter stops.


def _candidates(name: str, counter: Counter) -> Iterator[CounterFiles]:
    """Yield the places where the counter may be, the best first."""
    limit = 2**counter.bits - 1 if counter.bits else None
    if name in _TRAFFIC:
        standard, own, by_ip_version = _TRAFFIC[name]
        factor = _BYTES_PER_WORD if counter.unit == "B" else 1
        yield CounterFiles((f"hw_counters/{own}",))
        yield CounterFiles((f"hw_counters/ip4{by_ip_version}", f"hw_counters/ip6{by_ip_version}"))
        yield CounterFiles((f"counters_ext/{standard}_64",), factor)  # Old kernels' 64-bit counters.
        yield CounterFiles((f"counters/{standard}",), factor, limit)
    elif limit:
        yield CounterFiles((f"counters/{_STANDARD_NAMES.get(name, name)}",), limit=limit)
    elif name not in _NETDEV_ONLY:
        yield CounterFiles((f"hw_counters/{name}",))


_CANDIDATES = {name: list(_candidates(name, counter)) for name, counter in NIC.of_kind(Counter).items()}


def find_counters(guard: Guard, adapter: Device, port_folder: str) -> dict[str, CounterFiles]:
    """Find nothing if a folder hangs, since switching to other files would look like a jump in the counts."""
    present: set[str] = set()
    for folder in ("counters", "counters_ext", "hw_counters"):
        if (names := adapter.names(guard, f"{port_folder}/{folder}")) is None:
            return {}
        present.update(f"{folder}/{name}" for name in names)
    return _choose(port_folder, frozenset(present))


@lru_cache  # A node's ports are mostly alike, and seldom change.
def _choose(port_folder: str, present: frozenset[str]) -> dict[str, CounterFiles]:
    found = {}
    for name, candidates in _CANDIDATES.items():
        if best := next((one for one in candidates if present.issuperset(one.files)), None):
            found[name] = best._replace(files=tuple(f"{port_folder}/{file}" for file in best.files))
    return found


class PortCounters:
    """Reads a port's counters. Each read is a firmware command, so idle ones are read only on slow ticks.

    Traffic and the early signs of a failing link are never idle. Nor is a counter that has recently changed,
    nor any counter of a port that shows an early sign or is not up.
    """

    def __init__(self, adapter: Device, counters: dict[str, CounterFiles]) -> None:
        self._adapter, self.by_name = adapter, counters
        self._watched, self.idle = counters, dict[str, CounterFiles]()
        self._last_full: NicReading | None = None  # The last reading for which every counter was read.
        self._watch_until_s: dict[str, float] = {}

    def read(self, guard: Guard, reading: NicReading, is_slow_tick: bool) -> None:
        """Unless it is a slow tick, the reading must come with the idle counters' last values."""
        saturated = self._read(guard, self._watched, reading)
        has_new_sign = not self._last_full or _early_signs_of(reading) != _early_signs_of(self._last_full)
        if is_slow_tick or has_new_sign:
            saturated += self._read(guard, self.idle, reading)
            saturated.sort(key=list(self.by_name).index)
            self._choose_idle(reading, saturated)
        reading.saturated = ",".join(saturated)

    def _read(self, guard: Guard, counters: dict[str, CounterFiles], reading: NicReading) -> list[str]:
        """Set these counters in the reading, and return the names of those that are saturated."""
        all_files = [file for counter in counters.values() for file in counter.files]
        counts = self._adapter.counts(guard, all_files, asks_firmware=True)
        saturated = []
        for name, (files, factor, limit) in counters.items():
            count = counts.get(files[0]) if len(files) == 1 else sum_counts([*map(counts.get, files)])
            if count and count == limit:
                saturated.append(name)
            setattr(reading, name, count if factor == 1 or not count else min(count * factor, UINT64_MAX))
        return saturated

    def _choose_idle(self, reading: NicReading, saturated: list[str]) -> None:
        before, self._last_full = self._last_full, reading
        if not before:
            return
        now_s, idle = monotonic_us() / MICRO, {}
        for name, counter in self.by_name.items():
            if (count := getattr(reading, name)) != getattr(before, name):
                self._watch_until_s[name] = now_s + _WATCH_S
            elif count is not None and name not in saturated and now_s >= self._watch_until_s.get(name, 0):
                idle[name] = counter
        # The rules ignore what a port counts while it is down, so none of that may show once it is up again.
        is_calm = reading.state in UP_STATES and all(name in idle for name in _EARLY_SIGNS)
        self.idle = {name: idle[name] for name in idle if is_calm and name not in (*_TRAFFIC, *_EARLY_SIGNS)}
        self._watched = {name: counter for name, counter in self.by_name.items() if name not in self.idle}
