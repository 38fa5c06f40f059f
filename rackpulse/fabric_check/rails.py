"""What is tested against what: a lane has one port, or one interface, of each of its nodes."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_high
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.fabric import LinkRate
from rackpulse.analysis.checks.formatting import short_list
from rackpulse.fabric_check.addresses import Address
from rackpulse.model import NicReading
from rackpulse.presentation.formatting import listed, port_name
from rackpulse.producers.check_worker.orders import Equipment, Link

_WITHOUT_PLAIN_WRITES = ("EFA", "iWARP", "Omni-Path")
_TCP_REACHES_GBPS = 25


class Lane(NamedTuple):
    name: str
    links: dict[str, Link | None]
    """By node."""

    def link_rate(self, expected_gbps: float | None) -> LinkRate | None:
        if expected_gbps:
            return LinkRate(expected_gbps)
        rated = [link for link in self.links.values() if link and link.data_gbps]
        if 2 * len(rated) <= len(self.links):
            return None
        gbps = median_high(link.data_gbps or 0 for link in rated)
        return LinkRate(gbps, rated[0].reading.kind == "rdma" or gbps <= _TCP_REACHES_GBPS)


def name_of(reading: NicReading) -> str:
    return port_name({"device": reading.device, "port": reading.port})


def rdma_ports(equipment: Equipment) -> dict[str, Link]:
    return {name_of(link.reading): link for link in equipment.links if link.reading.kind == "rdma"}


def testable_ports(equipment: Equipment) -> dict[str, Link]:
    return {
        name: link
        for name, link in natsorted(rdma_ports(equipment).items(), lambda entry: entry[0])
        if link.reading.state == "ACTIVE" and link.reading.transport not in _WITHOUT_PLAIN_WRITES
    }


def tcp_lane(addresses: Mapping[str, Address]) -> Lane:
    [(name, _)] = Counter(one.interface for one in addresses.values()).most_common(1)
    return Lane(name, {node: one.link for node, one in addresses.items()})


def rdma_lanes(equipment: Mapping[str, Equipment]) -> list[Lane]:
    """Ports meet their namesakes. A node that lacks a common name gives its next port of that kind."""
    spare = {node: testable_ports(one) for node, one in equipment.items()}
    holders = Counter(name for ports in spare.values() for name in ports)
    common = natsorted(name for name, count in holders.items() if 2 * count > len(equipment))
    richest = max(spare.values(), key=len)
    lanes = [_take(name, spare) for name in common or list(richest)]
    for lane in lanes:
        transport = next(link.reading.transport for link in lane.links.values() if link)
        for node, ports in spare.items():
            alike = [name for name, link in ports.items() if link.reading.transport == transport]
            if alike and node not in lane.links and lane.name not in rdma_ports(equipment[node]):
                lane.links[node] = ports.pop(alike[0])
    lanes += [_take(name, spare) for name in natsorted({name for ports in spare.values() for name in ports})]
    in_order = [
        Lane(lane.name, {node: lane.links[node] for node in equipment if node in lane.links})
        for lane in lanes
    ]
    return natsorted(in_order, lambda lane: lane.name)


def _take(name: str, spare: Mapping[str, dict[str, Link]]) -> Lane:
    return Lane(name, {node: ports.pop(name) for node, ports in spare.items() if name in ports})


def lane_notes(lanes: list[Lane], node_count: int) -> Iterator[str]:
    if alone := [f"{node} {lane.name}" for lane in lanes if len(lane.links) == 1 for node in lane.links]:
        yield f"Not tested, for want of a like port on another node: {listed(alone)}."
    for lane in lanes:
        if 1 < len(lane.links) < node_count:
            yield f"{lane.name} was tested only on {short_list(lane.links)}."
        if others := [
            f"{node} {name}"
            for node, link in lane.links.items()
            if link and (name := name_of(link.reading)) != lane.name
        ]:
            yield f"In the place of {lane.name}: {listed(others)}."
