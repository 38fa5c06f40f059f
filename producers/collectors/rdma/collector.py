"""Reads each RDMA port's counters on every tick, and what seldom changes once in each slow interval."""

import math
import re
import time

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.producers.collectors.rdma.counters import PortCounters, find_counters, read_counters
from rackpulse.producers.collectors.rdma.ethtool import read_wire_counters
from rackpulse.producers.collectors.rdma.fabric import identify_port
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import monotonic_us

_STATE = re.compile(r"\d+: (\w+)")
_RATE = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec")


class RdmaCollector(ThreadedCollector[NicReading]):
    name, sample_field = "rdma", "nic"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._adapters = DeviceClass(settings, "infiniband")
        self._ports: dict[Device, dict[int, _Port]] = {}

    def read(self, guard: Guard) -> Readings[NicReading]:
        self._ports = {adapter: self._ports.get(adapter, {}) for adapter in self._adapters.scan(guard)}
        for adapter, ports in list(self._ports.items()):
            # An adapter's ports never change, but they may appear a moment after it.
            if not ports or any(port.is_due for port in ports.values()):
                ports = self._ports[adapter] = {
                    number: ports.get(number) or _Port(self.settings, adapter, number)
                    for number in map(parse_count, adapter.names(guard, "ports") or ())
                    if number is not None
                }
            for number, port in ports.items():
                yield (adapter.name, number), port.read(guard)
        if not any(self._ports.values()):
            fix = "If the node has an adapter, load its driver."
            guard.report("RDMA ports", "absent", "the kernel lists none, or all are excluded", fix)


class _Port:
    def __init__(self, settings: AgentSettings, adapter: Device, number: int) -> None:
        self._settings, self._adapter, self._number = settings, adapter, number
        self._folder = f"ports/{number}"
        self._counters = PortCounters({}, [])
        self._slow_values: dict[str, str | int | None] = {}
        self._slow_errors: list[CollectionError] = []
        self._state: str | None = None
        self._due_s = -math.inf

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def read(self, guard: Guard) -> NicReading:
        adapter = self._adapter
        match = _STATE.match(adapter.text(guard, f"{self._folder}/state") or "")
        state = match[1] if match else None
        if state != self._state or self.is_due:
            self._read_slow_values(guard, state)
        else:
            guard.errors += self._slow_errors
        reading = NicReading(monotonic_us(), "rdma", adapter.name, self._number, state=state)
        read_counters(guard, adapter, self._counters, reading)
        for name, value in self._slow_values.items():
            setattr(reading, name, value)
        # A port that is down shows a placeholder rate.
        is_up = state not in (None, "DOWN")
        if is_up and (rate := _RATE.match(adapter.text(guard, f"{self._folder}/rate") or "")):
            reading.rate_mbps = round(float(rate[1]) * 1000) or None
        if reading.tx_bytes is None:
            guard.report("traffic", "absent", "the port gives no byte counts", device=adapter.name)
        if reading.link_downed is None:
            guard.report("link errors", "absent", "the port gives no standard counters", device=adapter.name)
        if reading.saturated:
            why = f"stopped at the limit: {reading.saturated.replace(',', ', ')}"
            fix = "Clear them with `perfquery -R`."
            guard.report("growth in some counters", "absent", why, fix, adapter.name)
        return reading

    def _read_slow_values(self, guard: Guard, state: str | None) -> None:
        earlier = len(guard.errors)
        self._counters = find_counters(guard, self._adapter, self._folder) or self._counters
        is_active = state == "ACTIVE"
        identity = identify_port(guard, self._settings, self._adapter, self._number, is_active=is_active)
        wire = {}
        if identity.transport == "RoCE" and identity.netdev:
            wire = read_wire_counters(guard, self._settings.root, identity.netdev)
        self._slow_values, self._slow_errors = identity._asdict() | wire, guard.errors[earlier:]
        self._state, self._due_s = state, time.monotonic() + self._settings.slow_interval
