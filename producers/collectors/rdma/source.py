"""Reads each port on each tick, and looks again at its files and its place when it is due."""

import math
import re
import time
from collections.abc import Hashable, Iterator

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.producers.collectors.rdma.counters import PortCounters, find_counters, read_counters
from rackpulse.producers.collectors.rdma.ethtool import read_wire_counters
from rackpulse.producers.collectors.rdma.place import find_place
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap

_STATE = re.compile(r"\d+: (\w+)")
_RATE = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec")


class RdmaSource:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._adapters = DeviceClass(settings, "infiniband")
        self._ports: dict[Device, dict[int, _Port]] = {}

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, NicReading]]:
        self._ports = {adapter: self._ports.get(adapter, {}) for adapter in self._adapters.scan(guard)}
        for adapter, ports in list(self._ports.items()):
            # An adapter keeps its ports, but they may come a moment after it.
            if not ports or any(port.is_due for port in ports.values()):
                ports = self._ports[adapter] = {
                    number: ports.get(number) or _Port(self._settings, adapter, number)
                    for number in map(parse_count, adapter.names(guard, "ports") or ())
                    if number is not None
                }
            for number, port in ports.items():
                yield (adapter.name, number), port.read(guard)
        if not any(self._ports.values()):
            fix = "If the node has an adapter, load its driver."
            guard.note(Gap("RDMA ports", "absent", "the kernel lists none that is not excluded", fix))


class _Port:
    def __init__(self, settings: AgentSettings, adapter: Device, number: int) -> None:
        self._settings, self._adapter, self._number = settings, adapter, number
        self._folder = f"ports/{number}"
        self._counters = PortCounters({}, [])
        self._slow_values: dict[str, str | int | None] = {}
        self._slow_gaps: list[Gap] = []
        self._state: str | None = None
        self._due_s = -math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def read(self, guard: Guard) -> NicReading:
        adapter = self._adapter
        state = (
            match[1] if (match := _STATE.match(adapter.text(guard, f"{self._folder}/state") or "")) else None
        )
        if state != self._state or self.is_due:
            self._look_again(guard, state)
        else:
            guard.gaps += self._slow_gaps
        reading = NicReading(monotonic_us(), "rdma", adapter.name, self._number, state=state)
        read_counters(guard, adapter, self._counters, reading)
        for name, value in self._slow_values.items():
            setattr(reading, name, value)
        # A port that is down shows a placeholder rate.
        if state not in (None, "DOWN") and (
            rate := _RATE.match(adapter.text(guard, f"{self._folder}/rate") or "")
        ):
            reading.rate_mbps = round(float(rate[1]) * 1000) or None
        if reading.tx_bytes is None:
            guard.note(Gap("traffic", "absent", "the port gives no byte counts", device=adapter.name))
        if reading.link_downed is None:
            guard.note(
                Gap("link errors", "absent", "the port gives no standard counters", device=adapter.name)
            )
        if reading.saturated:
            why = f"stopped at the limit: {reading.saturated.replace(',', ', ')}"
            guard.note(
                Gap("growth in some counters", "absent", why, "Clear them with `perfquery -R`.", adapter.name)
            )
        return reading

    def _look_again(self, guard: Guard, state: str | None) -> None:
        gaps_before = len(guard.gaps)
        self._counters = find_counters(guard, self._adapter, self._folder) or self._counters
        place = find_place(guard, self._settings, self._adapter, self._number, is_active=state == "ACTIVE")
        wire = {}
        if place.transport == "RoCE" and place.netdev:
            wire = read_wire_counters(guard, self._settings.root, place.netdev)
        self._slow_values, self._slow_gaps = place._asdict() | wire, guard.gaps[gaps_before:]
        self._state, self._due_s = state, time.monotonic() + self._settings.slow_interval
