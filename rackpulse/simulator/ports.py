"""A simulated RDMA port."""

import random

from rackpulse.model import AdapterInventory, NicReading
from rackpulse.model.readings import MICRO
from rackpulse.simulator.workload import Moment, jittered


class Port:
    def __init__(self, chance: random.Random, index: int, *, is_for_storage: bool) -> None:
        self._chance, self._index, self._is_for_storage = chance, index, is_for_storage
        self.facts = AdapterInventory(
            f"mlx5_{index}", "mlx5_core", "Simulated ConnectX-7", numa_node=index // 4 % 2
        )
        self.has_bad_cable = False
        self._old_errors = chance.choice([0, 0, 0, 0, 3])
        self._tx_bytes = self._rx_bytes = self._symbol_errors = 0

    def reading(self, now: Moment) -> NicReading:
        rate_mbps = 200_000 if self._is_for_storage else 400_000
        line_bytes = rate_mbps / 8 * now.elapsed_us
        sent = received = 0.6 * now.load * (0.7 if self.has_bad_cable else 1)
        if self._is_for_storage:
            sent, received = 0.3 * (now.share.load - now.load), 0.02 * now.load
        self._tx_bytes += round(jittered(self._chance, sent) * line_bytes)
        self._rx_bytes += round(jittered(self._chance, received) * line_bytes)
        if self.has_bad_cable and self._chance.random() < now.elapsed_us / (15 * MICRO):
            self._symbol_errors += 1
        return NicReading(
            now.clock_us,
            "rdma",
            self.facts.device,
            1,
            state="ACTIVE",
            rate_mbps=rate_mbps,
            tx_bytes=self._tx_bytes,
            rx_bytes=self._rx_bytes,
            tx_packets=self._tx_bytes // 4096,
            rx_packets=self._rx_bytes // 4096,
            symbol_errors=self._symbol_errors,
            link_downed=0,
            link_error_recovery=0,
            port_rcv_errors=0,
            port_xmit_discards=self._old_errors,
            port_xmit_wait=self._tx_bytes // 10**9,
            phys_state="LinkUp",
            transport="RoCE" if self._is_for_storage else "InfiniBand",
            netdev="eth0" if self._is_for_storage else f"ib{self._index}",
            fabric_id="ip:192.0.2.0/24" if self._is_for_storage else "ib:fe80::/sm1",
            fabric="storage" if self._is_for_storage else "compute",
        )
