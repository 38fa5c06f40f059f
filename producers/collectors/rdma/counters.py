"""Finds and reads a port's counters. It goes by which files exist, never by the adapter's name."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rackpulse.model import NicReading
from rackpulse.model.catalogue import NIC
from rackpulse.model.metrics import Counter
from rackpulse.producers.host.sysfs import Device
from rackpulse.producers.runtime.guard import Guard

_BYTES_PER_WORD = 4  # InfiniBand counts data in such words, whatever the number of lanes.
_UINT64_MAX = 2**64 - 1
_NETDEV_ONLY = ("tx_errors", "rx_errors", "carrier_changes")
_STANDARD_NAMES = {"symbol_errors": "symbol_error", "vl15_dropped": "VL15_dropped"}
# Each traffic counter's name under InfiniBand, under EFA and bnxt_re, and under irdma after `ip4` or `ip6`.
_TRAFFIC = {
    "tx_bytes": ("port_xmit_data", "tx_bytes", "OutOctets"),
    "rx_bytes": ("port_rcv_data", "rx_bytes", "InOctets"),
    "tx_packets": ("port_xmit_packets", "tx_pkts", "OutPkts"),
    "rx_packets": ("port_rcv_packets", "rx_pkts", "InPkts"),
}


class CounterFiles(NamedTuple):
    files: tuple[str, ...]  # The count is their sum.
    factor: int = 1
    limit: int | None = None  # The value at which the counter stops.


class PortCounters(NamedTuple):
    by_name: dict[str, CounterFiles]
    files: list[str]  # The files of all the counters.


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


def find_counters(guard: Guard, adapter: Device, port_folder: str) -> PortCounters | None:
    """Return None if there are none, or if a folder hangs: a switch to other files would look like growth."""
    present: set[str] = set()
    for folder in ("counters", "counters_ext", "hw_counters"):
        if (names := adapter.names(guard, f"{port_folder}/{folder}")) is None:
            return None
        present.update(f"{folder}/{name}" for name in names)
    counters = _choose(port_folder, frozenset(present))
    return counters if counters.files else None


@lru_cache  # A node's ports are mostly alike, and seldom change.
def _choose(port_folder: str, present: frozenset[str]) -> PortCounters:
    found = {}
    for name, candidates in _CANDIDATES.items():
        if best := next((one for one in candidates if present.issuperset(one.files)), None):
            found[name] = best._replace(files=tuple(f"{port_folder}/{file}" for file in best.files))
    return PortCounters(found, [file for counter in found.values() for file in counter.files])


def read_counters(guard: Guard, adapter: Device, counters: PortCounters, reading: NicReading) -> None:
    counts = adapter.counts(guard, counters.files, asks_firmware=True)
    saturated = []
    for name, (files, factor, limit) in counters.by_name.items():
        count = counts.get(files[0]) if len(files) == 1 else _total([counts.get(file) for file in files])
        if count is not None:
            setattr(reading, name, count if factor == 1 else min(count * factor, _UINT64_MAX))
            if count == limit:
                saturated.append(name)
    reading.saturated = ",".join(saturated)


def _total(parts: list[int | None]) -> int | None:
    return None if None in parts else min(sum(filter(None, parts)), _UINT64_MAX)
