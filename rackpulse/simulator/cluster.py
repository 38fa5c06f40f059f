"""Seeded nodes that go from job to job, and send what a real agent would."""

import random

from rackpulse.model import CpuReading, GpuReading, NicReading, Sample
from rackpulse.model.readings import MICRO, MILLI

_GIB = 2**30
_CORES = 96
_CARDS = 8
_PORT_RATE_MBPS = 400_000
_ENERGY_RANGE_UJ = 262_143_328_850
_IDLE, _POWER_CAP = 0x1, 0x4


class SimulatedNode:
    def __init__(self, name: str, seed: int, boot_us: int, *, cards: int, has_bad_cable: bool) -> None:
        self._name = name
        self._random = random.Random(f"{seed}/{name}")
        self._boot_us = self._previous_us = boot_us
        self._uuids = [f"GPU-simulated-{self._random.getrandbits(64):016x}" for _ in range(cards)]
        self._has_bad_cable = has_bad_cable
        self._load = self._load_average = 0.0
        self._job_left_us = 0
        self._busy_us = self._energy_uj = self._symbol_errors = 0
        self._port_bytes = [0] * max(cards, 1)

    def sample(self, ts_us: int, tick_ms: int) -> Sample:
        elapsed_us, self._previous_us = max(ts_us - self._previous_us, 0), max(ts_us, self._previous_us)
        self._job_left_us -= elapsed_us
        if self._job_left_us <= 0:
            self._job_left_us = self._random.randint(120, 900) * MICRO
            self._load = self._random.choice([0, 0.35, 0.8, 0.97, 0.97])
        clock_us = self._previous_us - self._boot_us
        return Sample(
            node=self._name,
            ts_us=ts_us,
            tick_ms=tick_ms,
            boot_id=f"simulated-{self._boot_us}",
            origin="simulated",
            cpu=[self._cpu(clock_us, elapsed_us)],
            gpu=[self._gpu(clock_us, index) for index in range(len(self._uuids))],
            nic=[self._port(clock_us, elapsed_us, index) for index in range(len(self._port_bytes))],
        )

    def _activity(self) -> float:
        return min(self._load * self._random.gauss(1, 0.03), 1)

    def _cpu(self, clock_us: int, elapsed_us: int) -> CpuReading:
        busy_share = 0.003 + self._activity() * (0.3 if self._uuids else 0.99)
        self._busy_us += round(busy_share * _CORES * elapsed_us)
        self._energy_uj += round((160 + 540 * busy_share) * elapsed_us)
        self._load_average += (busy_share * _CORES - self._load_average) * min(elapsed_us / (60 * MICRO), 1)
        return CpuReading(
            clock_us,
            cores=_CORES,
            busy_us=self._busy_us,
            mem_total_bytes=1024 * _GIB,
            mem_used_bytes=round((20 + 600 * self._load) * _GIB),
            load1_milli=round(self._load_average * MILLI),
            packages=2,
            pkg_energy_uj=self._energy_uj % _ENERGY_RANGE_UJ,
            pkg_energy_range_uj=_ENERGY_RANGE_UJ,
        )

    def _gpu(self, clock_us: int, index: int) -> GpuReading:
        activity = self._activity()
        temp_c = round(29 + index + 38 * activity)
        return GpuReading(
            clock_us,
            self._uuids[index],
            str(index),
            util_pct=round(100 * activity),
            mem_used_bytes=round(76 * self._load * _GIB),
            mem_total_bytes=80 * _GIB,
            temp_c=temp_c,
            mem_temp_c=temp_c + 6,
            power_mw=round((70 + 630 * activity) * MILLI),
            power_limit_mw=700 * MILLI,
            sm_clock_mhz=1980 if activity else 345,
            held_back_bits=_POWER_CAP if activity == 1 else 0 if activity else _IDLE,
            ecc_uncorrected=0,
            pcie_replays=0,
        )

    def _port(self, clock_us: int, elapsed_us: int, index: int) -> NicReading:
        self._port_bytes[index] += round(0.6 * self._activity() * _PORT_RATE_MBPS / 8 * elapsed_us)
        is_bad = self._has_bad_cable and index == 0
        if is_bad and self._random.random() < elapsed_us / (60 * MICRO):
            self._symbol_errors += 1
        return NicReading(
            clock_us,
            "rdma",
            f"mlx5_{index}",
            1,
            state="ACTIVE",
            rate_mbps=_PORT_RATE_MBPS,
            tx_bytes=self._port_bytes[index],
            rx_bytes=self._port_bytes[index],
            symbol_errors=self._symbol_errors if is_bad else 0,
            link_downed=0,
        )


def build_cluster(node_count: int, seed: int, boot_us: int) -> list[SimulatedNode]:
    """Three nodes in four have eight GPUs, and one node has a bad cable."""
    unlucky = random.Random(seed).randrange(node_count)
    return [
        SimulatedNode(
            f"sim{number + 1:03}",
            seed,
            boot_us,
            cards=0 if number % 4 == 3 else _CARDS,
            has_bad_cable=number == unlucky,
        )
        for number in range(node_count)
    ]
