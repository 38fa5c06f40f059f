"""Lists the node's ports and addresses, using the agent's collectors."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.model.units import MILLI
from rackpulse.producers.check_worker import perftest
from rackpulse.producers.check_worker.orders import PROTOCOL, Equipment, NetworkPort
from rackpulse.producers.collectors.netdev import NetdevCollector
from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from rackpulse.producers.host.sysfs import read_text
from rackpulse.producers.host.system import read_boot_id
from rackpulse.producers.runtime.guard import GuardedReader

_WAIT_S = 8
# The share of the signalling rate that is data. Newer speeds, and Ethernet's, are named by their data rate.
_DATA_SHARES = {"SDR": 0.8, "DDR": 0.8, "QDR": 0.8, "FDR": 64 / 66}


class Surveyor:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        # Each survey has to read every counter, however soon it follows the last.
        collectors = RdmaCollector(replace(settings, slow_interval=0)), NetdevCollector(settings)
        self._readers = [GuardedReader(collector.read, _WAIT_S) for collector in collectors]

    def survey(self) -> Equipment:
        for reader in self._readers:
            reader.start()
        readings = [reading for reader in self._readers for reading in reader.take(_WAIT_S)]
        return Equipment(
            protocol=PROTOCOL,
            boot_id=read_boot_id(self._settings.root),
            network_stack=f"{read_boot_id(Path('/'))} {os.readlink('/proc/self/ns/net')}",
            has_perftest=perftest.is_installed(),
            links=[NetworkPort(reading, self._data_gbps(reading)) for reading in readings],
            addresses=list(self._addresses()),
        )

    def _data_gbps(self, reading: NicReading) -> float | None:
        if not reading.rate_mbps or reading.medium in ("virtual", "loopback"):
            return None
        share = 1.0
        if reading.transport == "InfiniBand":
            file = self._settings.root / f"sys/class/infiniband/{reading.device}/ports/{reading.port}/rate"
            speed = read_text(file).strip().removesuffix(")").rpartition(" ")[2]
            share = _DATA_SHARES.get(speed, share)
        return reading.rate_mbps / MILLI * share

    def _addresses(self) -> Iterator[tuple[str, str]]:
        states = psutil.net_if_stats()
        for label, entries in psutil.net_if_addrs().items():
            interface = label.partition(":")[0]
            if interface in states and states[interface].isup and not self._settings.excludes(interface):
                for entry in entries:
                    if entry.family in (socket.AF_INET, socket.AF_INET6) and entry.netmask:
                        with suppress(ValueError):
                            yield interface, f"{entry.address}/{int(ip_address(entry.netmask)).bit_count()}"
