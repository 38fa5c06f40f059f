"""Traffic and link state of network interfaces. RDMA traffic bypasses these counters."""

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.model.readings.base import wire_text
from rackpulse.producers.host.sysfs import Device, DeviceClass, parse_count, read_text
from rackpulse.producers.runtime.collector import ThreadedCollector
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us

# Each counter's name, both under statistics/ and in the reading, and its column in /proc/net/dev.
_COUNTERS = {"rx_bytes": 0, "rx_packets": 1, "rx_errors": 2, "tx_bytes": 8, "tx_packets": 9, "tx_errors": 10}
_FILES = [f"statistics/{name}" for name in _COUNTERS]
_UNKNOWN_SPEEDS = (0, 65535, 2**32 - 1)
_MEDIA = {1: "ethernet", 32: "infiniband", 772: "loopback"}  # By the kernel's ARPHRD number.


class NetdevCollector(ThreadedCollector[NicReading]):
    name, sample_field = "netdev", "nic"

    def __init__(self, settings: AgentSettings) -> None:
        super().__init__(settings)
        self._interfaces = DeviceClass(settings, "net")

    def read(self, guard: Guard) -> Readings[NicReading]:
        interfaces = self._interfaces.scan(guard)
        # sysfs is preferred: in a container, even the host's /proc shows the container's interfaces.
        has_statistics = any(interface.has(guard, "statistics") for interface in interfaces)
        from_proc = {} if has_statistics else self._read_proc(guard)
        for interface in interfaces:
            reading = from_proc.pop(interface.name, None) or self._read_statistics(guard, interface)
            self._read_link(guard, interface, reading)
            yield interface.name, reading
        yield from from_proc.items()

    def _read_statistics(self, guard: Guard, interface: Device) -> NicReading:
        reading = NicReading(monotonic_us(), "netdev", interface.name)
        counts = interface.counts(guard, _FILES)
        for name, file in zip(_COUNTERS, _FILES, strict=True):
            setattr(reading, name, counts.get(file))
        return reading

    def _read_link(self, guard: Guard, interface: Device, reading: NicReading) -> None:
        reading.ifindex = interface.fixed_count(guard, "ifindex")
        reading.medium = _medium(guard, interface)
        reading.state = interface.text(guard, "operstate") or None
        reading.carrier_changes = interface.count(guard, "carrier_changes")
        if reading.state in ("up", "unknown"):
            speed_mbps = interface.count(guard, "speed")
            reading.rate_mbps = None if speed_mbps in _UNKNOWN_SPEEDS else speed_mbps

    def _read_proc(self, guard: Guard) -> dict[str, NicReading]:
        read_at_us = monotonic_us()
        table = guard.attempt("interfaces' counters", lambda: read_text(self.settings.root / "proc/net/dev"))
        readings = {}
        for line in (table or "").splitlines()[2:]:
            name, _, rest = line.strip().rpartition(":")
            if name and not self.settings.excludes(name) and len(columns := rest.split()) >= 16:
                name = wire_text(name)
                readings[name] = NicReading(read_at_us, "netdev", name)
                for counter, column in _COUNTERS.items():
                    setattr(readings[name], counter, parse_count(columns[column]))
        return readings


def _medium(guard: Guard, interface: Device) -> str | None:
    if (number := interface.fixed_count(guard, "type")) is None:
        return None
    medium = _MEDIA.get(number, "virtual")
    # Bonds, VLANs, bridges and veths have no hardware, and repeat the traffic of those that do.
    return "virtual" if medium == "ethernet" and not interface.has(guard, "device") else medium
