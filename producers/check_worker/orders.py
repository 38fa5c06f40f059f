"""The messages between a check and its workers: JSON lines on the launcher's standard input and output."""

from typing import Literal

import msgspec

from rackpulse.model import NicReading

PROTOCOL = 1
MARK = b"rackpulse-check "  # Starts each reply, since a login script may print lines too.
# A broken connection may never close a worker's input, so the check sends an empty line now and then.
HEARTBEAT_S, ORPHANED_AFTER_S = 10, 60

PairTest = Literal["bandwidth", "latency"]


class _Order(msgspec.Struct, tag=True):
    pass


class Survey(_Order):
    """Describe the node's network. The result is an `Equipment`."""

    root: str
    exclude_devices: tuple[str, ...]


class OpenTcp(_Order):
    """Serve clients that know the token, until the run ends. The result is the port."""

    address: str
    port: int
    token: str


class MeasureTcp(_Order):
    """Measure against another worker's TCP server. For bandwidth, this worker is the receiver."""

    test: PairTest
    address: str
    port: int
    token: str
    seconds: float
    timeout_s: float


class Perftest(_Order):
    """Without `server`, start a perftest server and return its port. With it, measure as the client."""

    test: PairTest
    adapter: str
    adapter_port: int
    server: str | None
    port: int
    seconds: float
    timeout_s: float
    options: tuple[str, ...]


class StopServer(_Order, tag="Rest"):  # The tag is part of the protocol.
    """End any perftest server, and return its error output. The reply also shows that the worker is alive."""


class MeasureNoise(_Order):
    seconds: float


Order = Survey | OpenTcp | MeasureTcp | Perftest | StopServer | MeasureNoise


class Request(msgspec.Struct):
    number: int
    order: Order


class Reply(msgspec.Struct):
    number: int
    result: msgspec.Raw = msgspec.Raw(b"null")
    error: str | None = None


class NetworkPort(msgspec.Struct):
    """An RDMA port or a network interface."""

    reading: NicReading
    data_gbps: float | None  # The rate after line coding. None if it is virtual or unknown.


class Equipment(msgspec.Struct):
    protocol: int
    boot_id: str
    network_stack: str  # Workers that share it reach each other without using any network.
    has_perftest: bool
    links: list[NetworkPort]
    addresses: list[tuple[str, str]]  # Each interface that is up, with an address and its prefix length.
