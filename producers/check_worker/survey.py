"""The node's ports and addresses, read as the agent reads them."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil

from rackpulse.config.agent import AgentSettings
from rackpulse.model import NicReading
from rackpulse.model.readings import MILLI
from rackpulse.producers.check_worker import perftest
from rackpulse.producers.check_worker.orders import PROTOCOL, Equipment, Link
from rackpulse.producers.collectors.netdev import NetdevSource
from rackpulse.producers.collectors.rdma.source import RdmaSource
from rackpulse.producers.runtime.guard import GuardedSource
from rackpulse.system.text import file_text

_WAIT_S = 8
_BOOT_ID = "proc/sys/kernel/random/boot_id"
_DATA_SHARES = {"SDR": 0.8, "DDR": 0.8, "QDR": 0.8, "FDR": 64 / 66}
"""Newer InfiniBand speeds, and Ethernet's, are named by what they carry."""


class Surveyor:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._sources = [GuardedSource(kind(settings), _WAIT_S) for kind in (RdmaSource, NetdevSource)]

    def survey(self) -> Equipment:
        for source in self._sources:
            source.start()
        readings = [reading for source in self._sources for reading in source.harvest(_WAIT_S)]
        own_boot = Path("/", _BOOT_ID)
        boot = file if (file := self._settings.root / _BOOT_ID).exists() else own_boot
        return Equipment(
            protocol=PROTOCOL,
            boot_id=file_text(boot).strip(),
            network_stack=f"{file_text(own_boot).strip()} {os.readlink('/proc/self/ns/net')}",
            has_perftest=perftest.is_installed(),
            links=[Link(reading, self._data_gbps(reading)) for reading in readings],
            addresses=list(self._addresses()),
        )

    def _data_gbps(self, reading: NicReading) -> float | None:
        if not reading.rate_mbps or reading.medium in ("virtual", "loopback"):
            return None
        share = 1.0
        if reading.transport == "InfiniBand":
            file = self._settings.root / f"sys/class/infiniband/{reading.device}/ports/{reading.port}/rate"
            speed = file_text(file).strip().removesuffix(")").rpartition(" ")[2]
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
