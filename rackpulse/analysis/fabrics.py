"""Summarises the ports of each fabric."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.ports import Port, Trouble


class Traffic(NamedTuple):
    mbps: float | None
    unmeasured_ports: int
    """The number of ports that may carry traffic, but are missing from the sum."""


class Fabric(NamedTuple):
    name: str | None
    """None for the group of unused ports."""
    transports: list[str]
    subnets: list[str]
    nodes: set[str]
    ports: int
    ports_up: int
    ports_unknown: int
    """The number of ports without a recent state, which count as neither up nor down."""
    rates_gbps: Counter[float]
    sent: Traffic
    received: Traffic
    troubles: Counter[Trouble]
    """Each port is counted once, under its most severe trouble."""


def list_fabrics(ports: Iterable[Port]) -> list[Fabric]:
    """Return the fabrics, the largest first and the unused ports last."""
    groups = defaultdict(list)
    for port in ports:
        groups[port.fabric].append(port)
    fabrics = [_sum_up(name, own) for name, own in groups.items()]
    return natsorted(fabrics, lambda one: (one.name is None, -one.ports, one.name or ""))


def _sum_up(name: str | None, ports: Sequence[Port]) -> Fabric:
    return Fabric(
        name,
        transports=sorted({port.transport for port in ports if port.transport}),
        subnets=natsorted({port.fabric_id for port in ports if port.fabric_id}),
        nodes={port.node for port in ports},
        ports=len(ports),
        ports_up=sum(port.is_up for port in ports),
        ports_unknown=sum(port.state is None for port in ports),
        rates_gbps=Counter(rate for port in ports if (rate := port.rate_gbps)),
        sent=_traffic(ports, "tx_mbps"),
        received=_traffic(ports, "rx_mbps"),
        troubles=Counter(port.troubles[0] for port in ports if port.troubles),
    )


def _traffic(ports: Sequence[Port], column: str) -> Traffic:
    rates = [(port, port.latest[column] if port.latest else None) for port in ports]
    known = [rate for _, rate in rates if rate is not None]
    unmeasured = sum(rate is None and (port.is_up or not port.state) for port, rate in rates)
    return Traffic(sum(known) if known else None, unmeasured)
