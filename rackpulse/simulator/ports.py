"""A simulated RDMA port."""

import random
from typing import Literal

from msgspec import Struct

from rackpulse.model import AdapterInventory, NicReading
from rackpulse.model.catalogue import NIC
from rackpulse.model.metrics import Counter
from rackpulse.simulator.timeline import HOUR_S, CounterSet, Moment, StateTimeline, TimeSpan

Role = Literal["compute", "storage", "unused"]
_ERRORS = ("symbol_errors", "link_downed", "link_error_recovery", "port_rcv_errors", "port_xmit_discards")
_BITS = {name: counter.bits for name, counter in NIC.of_kind(Counter).items() if counter.bits}
LIMITS = {name: 2 ** _BITS[name] - 1 for name in (*_ERRORS, "port_xmit_wait")}
"""The value at which each of these counters saturates."""
_MANAGEMENT_BYTES_PER_S = 300


class PortState(Struct, frozen=True):
    rate_mbps: int
    is_up: bool


class SimulatedPort:
    def __init__(self, rng: random.Random, index: int, role: Role) -> None:
        self._rng, self._index, self.role = rng, index, role
        self.facts = AdapterInventory(
            f"mlx5_{index}", "mlx5_core", "Simulated ConnectX-7", numa_node=index // 4 % 2
        )
        self.states = StateTimeline(PortState(400_000 if role == "compute" else 200_000, role != "unused"))
        self.counters = CounterSet(rng)
        self.counters.counts["port_xmit_discards"] = rng.choice([0, 0, 0, 0, 3])

    def add_old_errors(self) -> None:
        """Start with high error counters, and add a harmless error now and then."""
        self.counters.counts.update({name: self._rng.randrange(LIMITS[name] // 2) for name in _ERRORS})
        self.counters.counts["port_xmit_wait"] = self._rng.choice([0, LIMITS["port_xmit_wait"]])
        self.counters.grow(TimeSpan(0), symbol_errors=4 / HOUR_S)

    def reading(self, now: Moment, received_bytes: float, sent_bytes: float) -> NicReading:
        """Call it on every tick, with the bytes that the jobs moved since the previous one."""
        state, counts = self.states.at(now.at_us), self.counters.counts
        self.counters.advance(now.tick)
        if state.is_up:
            line_bytes = state.rate_mbps / 8 * now.elapsed_us
            for name, wanted_bytes in (("rx_bytes", received_bytes), ("tx_bytes", sent_bytes)):
                moved_bytes = min(wanted_bytes * self._rng.gauss(1, 0.02), line_bytes)
                counts[name] += round(moved_bytes + _MANAGEMENT_BYTES_PER_S * now.elapsed_s)
            counts["port_xmit_wait"] += round(sent_bytes / 10**7 * self._rng.random())
        is_compute = self.role == "compute"
        reading = NicReading(
            now.uptime_us,
            "rdma",
            self.facts.device,
            1,
            state="ACTIVE" if state.is_up else "DOWN",
            tx_bytes=counts["tx_bytes"],
            rx_bytes=counts["rx_bytes"],
            tx_packets=counts["tx_bytes"] // 4096,
            rx_packets=counts["rx_bytes"] // 4096,
            phys_state="LinkUp" if state.is_up else "Disabled" if self.role == "unused" else "Polling",
            transport="InfiniBand" if is_compute else "RoCE",
            netdev=f"ib{self._index}" if is_compute else f"eth{int(self.role == 'unused')}",
        )
        for name, limit in LIMITS.items():
            if (count := counts[name]) >= limit:
                count, reading.saturated = limit, f"{reading.saturated},{name}".lstrip(",")
            setattr(reading, name, count)
        if state.is_up:
            reading.rate_mbps, reading.fabric = state.rate_mbps, self.role
            reading.fabric_id = "ib:fe80::/sm1" if is_compute else "ip:192.0.2.0/24"
        return reading
