"""What a check and its workers tell each other, in lines on the launcher's standard input and output."""

from typing import Literal

import msgspec

from rackpulse.model import NicReading

PROTOCOL = 1
MARK = b"rackpulse-check "
"""Starts each reply, since a login script may print lines of its own."""
HEARTBEAT_S, ORPHANED_AFTER_S = 10, 60
"""A broken connection may never close a worker's input, so an empty line tells it that the run goes on."""

PairTest = Literal["bandwidth", "latency"]


class _Order(msgspec.Struct, tag=True):
    pass


class Survey(_Order):
    """Gives `Equipment`."""

    root: str
    exclude_devices: tuple[str, ...]


class OpenTcp(_Order):
    """Serve those who know the token, until the run ends. Gives the port."""

    address: str
    port: int
    token: str


class MeasureTcp(_Order):
    """Gives the value. For bandwidth, this worker receives."""

    test: PairTest
    address: str
    port: int
    token: str
    seconds: float
    timeout_s: float


class Perftest(_Order):
    """Without `server` it starts one, and gives its port. Otherwise it sends, and gives the value."""

    test: PairTest
    adapter: str
    adapter_port: int
    server: str | None
    port: int
    seconds: float
    timeout_s: float
    options: tuple[str, ...]


class Rest(_Order):
    """End any perftest server. Gives what that complained of, and shows that the worker still answers."""


class MeasureNoise(_Order):
    seconds: float


Order = Survey | OpenTcp | MeasureTcp | Perftest | Rest | MeasureNoise


class Request(msgspec.Struct):
    number: int
    order: Order


class Reply(msgspec.Struct):
    number: int
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


class Link(msgspec.Struct):
    """An RDMA port or a network interface."""

    reading: NicReading
    data_gbps: float | None
    """What the line carries after its coding. None if it is virtual, or unknown."""


class Equipment(msgspec.Struct):
    protocol: int
    boot_id: str
    network_stack: str
    """Workers with the same one reach each other without any network."""
    has_perftest: bool
    links: list[Link]
    addresses: list[tuple[str, str]]
    """An interface that is up, and an address of it with its prefix length."""
