"""Each device's recent rows, lined up with the node's ticks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from natsort import natsorted

from rackpulse.analysis.recent import RecentRows
from rackpulse.model.catalogue import GPU, NIC, Family
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import port_name

_QUIET_MBPS = 1


class DeviceHistory:
    def __init__(self, family: Family, recent: RecentRows, rows: list[Row]) -> None:
        self.last = rows[-1]
        self._by_age = {round((recent.ts - row["ts"]).total_seconds() / recent.tick_s): row for row in rows}
        self.name = (
            f"GPU {self.last['device']}" if family is GPU else port_name(self.last) if family is NIC else ""
        )
        self.fresh_errors = +Counter(
            {name: sum(row[name] or 0 for row in rows) for name in family.error_counters}
        )

    @property
    def is_reporting(self) -> bool:
        return 0 in self._by_age

    def now(self, column: str) -> Any:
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


def cards(recent: RecentRows) -> list[DeviceHistory]:
    """The node's GPUs. If two have had the same index, only the more recent one is included."""
    by_name = {
        card.name: card for card in sorted(device_histories(GPU, recent), key=lambda card: card.last["ts"])
    }
    return natsorted(by_name.values(), key=lambda card: card.name)


def ports(recent: RecentRows) -> list[DeviceHistory]:
    """The RDMA ports, sorted by interface name, then other interfaces with traffic or errors."""
    everything = natsorted(
        device_histories(NIC, recent), key=lambda one: (one.last["netdev"] or one.name, one.name)
    )
    rdma = [one for one in everything if one.last["kind"] == "rdma"]

    def is_worth_a_row(interface: DeviceHistory) -> bool:
        if interface.name == "lo" or not interface.is_reporting:
            return False
        if interface.fresh_errors or interface.peak_mbps() >= _QUIET_MBPS:
            return True
        return not rdma and (interface.last["state"] == "up" or interface.peak_mbps() > 0)

    interfaces = [one for one in everything if one.last["kind"] != "rdma"]
    return rdma + [one for one in interfaces if is_worth_a_row(one)] or interfaces
