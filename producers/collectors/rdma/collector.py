"""Reads each RDMA port's state and traffic on every tick, and what seldom changes less often."""

import re
from typing import Any

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.producers.collectors.rdma.counters import PortCounters, find_counters
from rackpulse.producers.collectors.rdma.ethtool import read_wire_counters
from rackpulse.producers.collectors.rdma.fabric import identify_port
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import SettlingTimer, Timer, monotonic_us

_LONGEST_SLOW_INTERVAL_S = 10  # Whatever the settings say, since an alert may wait this long.
_IDENTIFY_EVERY_S = 60
_STATE = re.compile(r"\d+: (\w+)")
_RATE = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec")


class RdmaCollector(ThreadedCollector[NicReading]):
    name, sample_field = "rdma", "nic"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._adapters = DeviceClass(settings, "infiniband")
        self._ports: dict[Device, dict[int, _Port]] = {}
        # Half a tick less, so that a tick that comes a moment early is not passed over.
        period_s = min(settings.slow_interval, _LONGEST_SLOW_INTERVAL_S) - settings.interval / 2
        self._slow_timer, self._is_slow_read_due = Timer(period_s), True

    def read(self, guard: Guard) -> Readings[NicReading]:
        self._is_slow_read_due |= self._slow_timer.take_turn()
        self._ports = {adapter: self._ports.get(adapter, {}) for adapter in self._adapters.scan(guard)}
        for adapter, ports in list(self._ports.items()):
            # An adapter's ports never change, but they may appear a moment after it.
            if not ports or self._is_slow_read_due:
                ports = self._ports[adapter] = {
                    number: ports.get(number) or _Port(self.settings, adapter, number)
                    for number in map(parse_count, adapter.names(guard, "ports") or ())
                    if number is not None
                }
            for number, port in ports.items():
                yield (adapter.name, number), port.read(guard, self._is_slow_read_due)
        self._is_slow_read_due = False  # Only now, so that a read which hangs is repeated whole.
        if not any(self._ports.values()):
            fix = "If the node has an adapter, load its driver."
            guard.report("RDMA ports", "absent", "the kernel lists none, or all are excluded", fix)


class _Port:
    def __init__(self, settings: AgentSettings, adapter: Device, number: int) -> None:
        self._settings, self._adapter, self._number = settings, adapter, number
        self._folder = f"ports/{number}"
        self._counters = PortCounters(adapter, {})
        self._identity: dict[str, Any] = {}
        self._identity_timer = SettlingTimer(_IDENTIFY_EVERY_S)
        self._slow_errors: list[CollectionError] = []
        self._last: NicReading | None = None

    def read(self, guard: Guard, is_slow_tick: bool) -> NicReading:
        adapter, last = self._adapter, self._last
        match = _STATE.match(adapter.text(guard, f"{self._folder}/state") or "")
        state = match[1] if match else None
        if last and state == last.state and not is_slow_tick:
            guard.errors += self._slow_errors
            reading = replace(last, monotonic_us=monotonic_us())
        else:
            reading, is_slow_tick = self._read_slow_values(guard, state), True
        self._counters.read(guard, reading, is_slow_tick)
        # An InfiniBand link has to go down or fail to change its rate. A bond of Ethernet links does not.
        is_rate_steady = reading.rate_mbps and reading.transport == "InfiniBand" and self._counters.idle
        if state not in (None, "DOWN") and not is_rate_steady:  # A port that is down shows a placeholder.
            rate = _RATE.match(adapter.text(guard, f"{self._folder}/rate") or "")
            reading.rate_mbps = (round(float(rate[1]) * 1000) or None) if rate else None
        if reading.tx_bytes is None:
            guard.report("traffic", "absent", "the port gives no byte counts", device=adapter.name)
        if reading.link_downed is None:
            guard.report("link errors", "absent", "the port gives no standard counters", device=adapter.name)
        if reading.saturated:
            why = f"stopped at the limit: {reading.saturated.replace(',', ', ')}"
            fix = "Clear them with `perfquery -R`."
            guard.report("growth in some counters", "absent", why, fix, adapter.name)
        self._last = reading
        return reading

    def _read_slow_values(self, guard: Guard, state: str | None) -> NicReading:
        adapter, is_active, earlier = self._adapter, state == "ACTIVE", len(guard.errors)
        if self._identity_timer.is_due or not (is_active and self._last and self._last.state == state):
            counters = find_counters(guard, adapter, self._folder)
            if counters and counters != self._counters.by_name:
                self._counters = PortCounters(adapter, counters)
            self._identity = identify_port(guard, self._settings, adapter, self._number, is_active=is_active)
            is_whole = counters and len(guard.errors) == earlier
            self._identity_timer.record((counters, self._identity) if is_whole else None)
        values = self._identity
        if values["transport"] == "RoCE" and values["netdev"]:
            values = values | read_wire_counters(guard, self._settings.root, values["netdev"])
        self._slow_errors = guard.errors[earlier:]
        return NicReading(monotonic_us(), "rdma", adapter.name, self._number, state=state, **values)
