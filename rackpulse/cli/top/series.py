"""Each device's recent rows, lined up with the node's ticks, and notes on the problems in them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from natsort import natsorted

from rackpulse.analysis.recent import RecentRows
from rackpulse.model.catalogue import GPU, NIC, SOURCE, Family
from rackpulse.model.gpus.xids import event_name, explained
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import ALARMING_SOURCE_STATES, duration, gpu_faults, port_name

_QUIET_MBPS = 1
MAX_THROTTLE_TEXT = len("application clocks")
"""Longer lists of throttle reasons go into a note, so that each GPU takes one line."""


class DeviceHistory:
    def __init__(self, family: Family, recent: RecentRows, rows: list[Row]) -> None:
        self.last = rows[-1]
        self._by_age = {round((recent.ts - row["ts"]).total_seconds() / recent.tick_s): row for row in rows}
        self.name = (
            f"GPU {self.last['device']}" if family is GPU else port_name(self.last) if family is NIC else ""
        )
        growth = {name: sum(row[name] or 0 for row in rows) for name in family.error_counters}
        self.new_errors = {name: count for name, count in growth.items() if count > 0}

    @property
    def is_reporting(self) -> bool:
        return 0 in self._by_age

    def current(self, column: str) -> Any:
        """The column's current value, or None if the device missed the latest tick."""
        return self.last[column] if self.is_reporting else None

    def history(self, column: str, length: int) -> list[float | None]:
        """The column's values on the latest ticks, oldest first, with None for missed ticks."""
        return [row[column] if (row := self._by_age.get(age)) else None for age in reversed(range(length))]

    def peak_mbps(self) -> float:
        return max(
            float(row[column] or 0) for row in self._by_age.values() for column in ("tx_mbps", "rx_mbps")
        )


def device_histories(family: Family, recent: RecentRows) -> Iterator[DeviceHistory]:
    by_device: dict[tuple[object, ...], list[Row]] = {}
    for row in recent.rows[family]:
        by_device.setdefault(tuple(row[key] for key in family.device_keys), []).append(row)
    return (DeviceHistory(family, recent, rows) for rows in by_device.values())


def gpus(recent: RecentRows) -> list[DeviceHistory]:
    """The node's GPUs. If two have had the same index, only the more recent one is included."""
    oldest_first = sorted(device_histories(GPU, recent), key=lambda gpu: gpu.last["ts"])
    by_name = {gpu.name: gpu for gpu in oldest_first}
    return natsorted(by_name.values(), key=lambda gpu: gpu.name)


def ports(recent: RecentRows) -> list[DeviceHistory]:
    """The RDMA ports, sorted by interface name, then other interfaces with traffic or errors."""
    everything = natsorted(
        device_histories(NIC, recent), key=lambda one: (one.last["netdev"] or one.name, one.name)
    )
    rdma = [one for one in everything if one.last["kind"] == "rdma"]

    def is_worth_a_row(interface: DeviceHistory) -> bool:
        if interface.name == "lo" or not interface.is_reporting:
            return False
        if interface.new_errors or interface.peak_mbps() >= _QUIET_MBPS:
            return True
        return not rdma and (interface.last["state"] == "up" or interface.peak_mbps() > 0)

    interfaces = [one for one in everything if one.last["kind"] != "rdma"]
    return rdma + [one for one in interfaces if is_worth_a_row(one)] or interfaces


class Note(NamedTuple):
    is_serious: bool
    subjects: list[str]
    text: str


def find_notes(
    recent: RecentRows, gpus: Sequence[DeviceHistory], ports: Sequence[DeviceHistory]
) -> list[Note]:
    """The notes, serious ones first. Devices with the same problem share one note."""
    subjects = defaultdict(list)
    for is_serious, subject, text in _problems(recent, gpus, ports):
        subjects[is_serious, text].append(subject)
    notes = (Note(is_serious, names, text) for (is_serious, text), names in subjects.items())
    return sorted(notes, key=lambda note: not note.is_serious)


def _problems(
    recent: RecentRows, gpus: Sequence[DeviceHistory], ports: Sequence[DeviceHistory]
) -> Iterator[tuple[bool, str, str]]:
    """For each problem: whether it is serious, what it is about, and its text."""
    for gpu in gpus:
        if faults := gpu_faults(gpu.last, [peer.last for peer in gpus]):
            yield True, gpu.name, "; ".join(faults)
    for port in ports:
        if not port.is_reporting and port.last["kind"] == "rdma":
            yield True, port.name, f"no readings since {port.last['ts']:%H:%M:%S}"
    for source in device_histories(SOURCE, recent):
        if source.last["state"] in ALARMING_SOURCE_STATES:
            yield True, f"{source.last['source']} source", source.last["reason"]
    for gpu in gpus:
        if len(reasons := gpu.current("held_back") or "") > MAX_THROTTLE_TEXT:
            yield True, gpu.name, f"held back by {reasons}"
    first_ts = min((rows[0]["ts"] for rows in recent.rows.values() if rows), default=recent.ts)
    for device in [*gpus, *ports]:
        if growth := ", ".join(f"{name} +{count}" for name, count in device.new_errors.items()):
            yield False, device.name, f"{growth} in the last {duration(recent.ts - first_ts)}"
    for xid in {(xid["device"], xid["kind"], xid["code"]): explained(xid) for xid in recent.xids}.values():
        subject = "switch" if xid["kind"] == "sxid" else "GPU"
        text = f"{event_name(xid)} at {xid['ts']:%H:%M:%S}. {xid['meaning']}"
        yield xid["severity"] != "info", f"{subject} {xid['device'] or '?'}", text
    for port in ports:
        for counter in port.last["saturated"]:
            yield False, port.name, f"{counter} is stuck at its limit"
