"""Groups ports into rails, and finds the ports that are down or had errors during the check.

A rail has one port or interface of each node, and is tested on its own.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from natsort import natsorted

from rackpulse.analysis.checks.findings import LinkRate
from rackpulse.analysis.checks.formatting import growth, short_list
from rackpulse.fabric_check.addresses import Address
from rackpulse.model.catalogue import NIC
from rackpulse.model.checks import CheckFinding, PortErrors
from rackpulse.presentation.formatting import listed, port_name
from rackpulse.producers.check_worker.orders import Equipment, NetworkPort

_WITHOUT_PLAIN_WRITES = ("EFA", "iWARP", "Omni-Path")
_TCP_REACHES_GBPS = 25
_FATAL = (
    "link_downed",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "link_down_events_phy",
    "carrier_changes",
)
_CABLE_ADVICE = "Check its cable, transceiver and switch port, then check it again."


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


def _name_of(link: NetworkPort) -> str:
    return port_name({"device": link.reading.device, "port": link.reading.port})


def rdma_ports(equipment: Equipment) -> dict[str, NetworkPort]:
    return {_name_of(link): link for link in equipment.links if link.reading.kind == "rdma"}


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
        names = {node: _name_of(link) for node, link in rail.links.items() if link}
        if others := [f"{node} {name}" for node, name in names.items() if name != rail.name]:
            yield f"Tested instead of {rail.name}: {listed(others)}."


def grown_errors(
    node: str, before: Equipment, after: Equipment, rails: Sequence[Rail]
) -> Iterator[PortErrors]:
    """The error counters that grew on the tested links. One that fell was reset, and is left out."""
    now = {_name_of(link): link.reading for link in after.links}
    for link in (rail.links.get(node) for rail in rails):
        if link and (name := _name_of(link)) in now and before.boot_id == after.boot_id:
            for counter in NIC.error_counters:
                first, last = getattr(link.reading, counter), getattr(now[name], counter)
                if first is not None and last is not None and 0 < last - first < 2**62:
                    yield PortErrors(node=node, device=name, counter=counter, increase=last - first)


def saturation_notes(rails: Sequence[Rail]) -> Iterator[str]:
    nodes = defaultdict(set)
    for rail in rails:
        for node, link in rail.links.items():
            for counter in link.reading.saturated.split(",") if link else ():
                if counter in NIC.error_counters:
                    nodes[counter].add(node)
    for counter, names in nodes.items():
        yield f"{counter} is full on {short_list(names)}, and hides new errors. `perfquery -R` clears it."


def broken_links(errors: Sequence[PortErrors], rails: Sequence[Rail]) -> Iterator[CheckFinding]:
    """Findings for links that failed under load, however fast they were."""
    fatal = defaultdict(list)
    for one in errors:
        if one.counter in _FATAL:
            fatal[one.node, one.device].append(one)
    for rail in rails:
        for node, link in rail.links.items():
            if link and (own := fatal.get((node, _name_of(link)))):
                yield _bad_port(node, rail, f"A link of {node} failed during the run: {growth(own)}")


def missing_ports(equipment: Mapping[str, Equipment], rails: Sequence[Rail]) -> Iterator[CheckFinding]:
    """Findings for ports that are down or absent where most nodes have them. Unused ports are often down."""
    for rail in rails:
        lacking = [node for node in equipment if node not in rail.links]
        for node in lacking:
            port = rdma_ports(equipment[node]).get(rail.name)
            if port and (len(lacking) <= len(rail.links) or not testable_ports(equipment[node])):
                state = listed(list(filter(None, [port.reading.state, port.reading.phys_state])))
                summary = f"{rail.name} of {node} is {state or 'unreadable'}, but active on other nodes"
                yield _bad_port(node, rail, summary)
            elif not port and len(lacking) <= max(1, len(equipment) // 4) < len(rail.links):
                summary = f"{node} has no {rail.name}, which the other nodes have"
                action = "Look for the adapter with lspci, and in the kernel log."
                yield _bad_port(node, rail, summary, action)


def name_substitute_ports(findings: Sequence[CheckFinding], rails: Sequence[Rail]) -> None:
    """Add a port's own name to findings where it differs from the rail's, so the right cable is pulled."""
    links = {rail.name: rail.links for rail in rails}
    for finding in findings:
        link = links.get(finding.device or "", {}).get(finding.node or "")
        if link and (name := _name_of(link)) != finding.device:
            finding.action = f"On {finding.node}, that port is {name}. {finding.action}"


def _bad_port(node: str, rail: Rail, summary: str, action: str = _CABLE_ADVICE) -> CheckFinding:
    return CheckFinding(
        rule="check_bad_port",
        severity="critical",
        summary=summary,
        action=action,
        node=node,
        device=rail.name,
        nodes=(node,),
    )
