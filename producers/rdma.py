"""The ports of RDMA adapters."""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path

from rackpulse.model import NicReading
from rackpulse.model.catalogue import NIC
from rackpulse.model.metrics import Counter
from rackpulse.producers.guard import Guard, monotonic_us
from rackpulse.producers.sysfs import Device, DeviceClass, list_folder, parse_count

_LIMITS = {name: 2**counter.bits - 1 for name, counter in NIC.of_kind(Counter).items() if counter.bits}
_TRAFFIC_FILES = {
    "tx_bytes": "port_xmit_data",
    "rx_bytes": "port_rcv_data",
    "tx_packets": "port_xmit_packets",
    "rx_packets": "port_rcv_packets",
}
# Every other counter has its file's name.
_FILES = {name: name for name in _LIMITS} | _TRAFFIC_FILES | {"symbol_errors": "symbol_error"}
_BYTES_PER_WORD = 4  # Whatever the number of lanes.
_STATE = re.compile(r"\d+: (\w+)")
_RATE = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec")


class RdmaSource:
    def __init__(self, root: Path) -> None:
        self._adapters = DeviceClass(root, "infiniband")

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, NicReading]]:
        for adapter in self._adapters.scan(guard):
            for name in sorted(list_folder(guard, adapter.folder / "ports") or ()):
                if (port := parse_count(name)) is not None:
                    yield (adapter.name, port), _read_port(guard, adapter, port)


def _read_port(guard: Guard, adapter: Device, port: int) -> NicReading:
    folder = f"ports/{port}"
    reading = NicReading(monotonic_us(), "rdma", adapter.name, port)
    saturated = []
    for name, file in _FILES.items():
        # Old kernels keep 64-bit traffic counters apart from the 32-bit ones.
        wide = f"{folder}/counters_ext/{file}_64"
        is_wide = name in _TRAFFIC_FILES and adapter.has(guard, wide)
        count = adapter.count(guard, wide if is_wide else f"{folder}/counters/{file}", asks_firmware=True)
        if count == _LIMITS[name] and not is_wide:
            saturated.append(name)
        if count is not None and name.endswith("_bytes"):
            count = min(count * _BYTES_PER_WORD, 2**64 - 1)
        setattr(reading, name, count)
    reading.saturated = ",".join(saturated)
    if state := _STATE.match(adapter.text(guard, f"{folder}/state") or ""):
        reading.state = state[1]
    # A port that is down shows a placeholder rate.
    if reading.state not in (None, "DOWN") and (
        rate := _RATE.match(adapter.text(guard, f"{folder}/rate") or "")
    ):
        reading.rate_mbps = round(float(rate[1]) * 1000) or None
    return reading
