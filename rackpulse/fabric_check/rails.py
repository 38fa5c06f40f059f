"""Groups ports into rails. A rail has one port or interface of each node, and is tested on its own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_high
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.findings import LinkRate
from rackpulse.analysis.checks.formatting import short_list
from rackpulse.fabric_check.addresses import Address
from rackpulse.presentation.formatting import listed, port_name
from rackpulse.producers.check_worker.orders import Equipment, NetworkPort

_WITHOUT_PLAIN_WRITES = ("EFA", "iWARP", "Omni-Path")
_TCP_REACHES_GBPS = 25


class Rail(NamedTuple):
    name: str
    links: dict[str, NetworkPort | None]
    """By node."""

    def link_rate(self, expected_gbps: float | None) -> LinkRate | None:
        if expected_gbps:
            return LinkRate(expected_gbps)
        rated = [link for link in self.links.values() if link and link.data_gbps]
        if 2 * len(rated) <= len(self.links):
            return None
        gbps = median_high(link.data_gbps or 0 for link in rated)
        return LinkRate(gbps, rated[0].reading.kind == "rdma" or gbps <= _TCP_REACHES_GBPS)


def name_of(link: NetworkPort) -> str:
    return port_name({"device": link.reading.device, "port": link.reading.port})


def rdma_ports(equipment: Equipment) -> dict[str, NetworkPort]:
    return {name_of(link): link for link in equipment.links if link.reading.kind == "rdma"}


def testable_ports(equipment: Equipment) -> dict[str, NetworkPort]:
    return {
        name: link
        for name, link in natsorted(rdma_ports(equipment).items(), lambda entry: entry[0])
        if link.reading.state == "ACTIVE" and link.reading.transport not in _WITHOUT_PLAIN_WRITES
    }


def tcp_rail(addresses: Mapping[str, Address]) -> Rail:
    [(name, _)] = Counter(one.interface for one in addresses.values()).most_common(1)
    return Rail(name, {node: one.link for node, one in addresses.items()})


def rdma_rails(equipment: Mapping[str, Equipment]) -> list[Rail]:
    """Ports of one name form a rail. A node without that name adds its next port of the same transport."""
    spare = {node: testable_ports(one) for node, one in equipment.items()}
    holders = Counter(name for ports in spare.values() for name in ports)
    common = natsorted(name for name, count in holders.items() if 2 * count > len(equipment))
    richest = max(spare.values(), key=len)
    rails = [_take(name, spare) for name in common or list(richest)]
    for rail in rails:
        transport = next(link.reading.transport for link in rail.links.values() if link)
        for node, ports in spare.items():
            alike = [name for name, link in ports.items() if link.reading.transport == transport]
            if alike and node not in rail.links and rail.name not in rdma_ports(equipment[node]):
                rail.links[node] = ports.pop(alike[0])
    rails += [_take(name, spare) for name in natsorted({name for ports in spare.values() for name in ports})]
    in_order = [
        Rail(rail.name, {node: rail.links[node] for node in equipment if node in rail.links})
        for rail in rails
    ]
    return natsorted(in_order, lambda rail: rail.name)


def _take(name: str, spare: Mapping[str, dict[str, NetworkPort]]) -> Rail:
    return Rail(name, {node: ports.pop(name) for node, ports in spare.items() if name in ports})


def rail_notes(rails: list[Rail], node_count: int) -> Iterator[str]:
    if alone := [f"{node} {rail.name}" for rail in rails if len(rail.links) == 1 for node in rail.links]:
        yield f"Not tested, because no other node has a matching port: {listed(alone)}."
    for rail in rails:
        if 1 < len(rail.links) < node_count:
            yield f"{rail.name} was tested only on {short_list(rail.links)}."
        names = {node: name_of(link) for node, link in rail.links.items() if link}
        if others := [f"{node} {name}" for node, name in names.items() if name != rail.name]:
            yield f"Tested instead of {rail.name}: {listed(others)}."
