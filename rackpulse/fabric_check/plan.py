"""From what the nodes have, decides how to measure and on which lanes."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rackpulse.analysis.checks.formatting import short_list
from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.addresses import choose_addresses
from rackpulse.fabric_check.meters import Meter, PerftestMeter, TcpMeter
from rackpulse.fabric_check.ports import missing_ports, saturation_notes
from rackpulse.fabric_check.rails import Lane, lane_notes, rdma_lanes, rdma_ports, tcp_lane, testable_ports
from rackpulse.fabric_check.workers import Crew
from rackpulse.model.checks import CheckFinding
from rackpulse.producers.check_worker.orders import Equipment
from rackpulse.system.errors import RackpulseError


class Plan(NamedTuple):
    meter: Meter
    lanes: list[Lane]
    findings: list[CheckFinding]
    notes: list[str]


async def make_plan(equipment: Mapping[str, Equipment], crew: Crew, settings: CheckSettings) -> Plan:
    """A node that cannot take part is lost."""
    is_rdma = _takes_rdma(equipment, settings.method)
    addresses = choose_addresses(equipment, settings.network, is_for_load=not is_rdma)
    if not addresses:
        kind = "IPv4 address" if is_rdma else "address"
        raise RackpulseError(f"no node has an {kind} of its own on {settings.network or 'a network'}")
    for node, one in equipment.items():
        if node not in addresses:
            crew.workers[node].lose(_why_no_address(node, equipment, tcp_lane(addresses).name))
        elif is_rdma and testable_ports(one) and not one.has_perftest:
            crew.workers[node].lose("perftest is not installed on it")
    present = {node: one for node, one in equipment.items() if crew.is_alive(node)}
    notes = []
    if len({one.network_stack for one in present.values()}) < len(present):
        notes.append(
            "Some workers ran on one host, where traffic crosses no network. Does the launcher use {node}?"
        )
    if is_rdma and present:
        lanes = rdma_lanes(present)
        findings = list(missing_ports(present, lanes))
        _lose_the_untested(present, lanes, findings, crew)
        notes += [*lane_notes(lanes, len(present)), *saturation_notes(lanes)]
        return Plan(PerftestMeter(crew, addresses, settings), lanes, findings, notes)
    if settings.method == "auto" and (reason := _why_no_rdma(equipment)):
        notes.append(f"RDMA was not tested: {reason}.")
    meter, lane = TcpMeter(crew, addresses, settings), tcp_lane(addresses)
    await meter.open()
    return Plan(meter, [lane], [], [*notes, *lane_notes([lane], len(addresses))])


def _takes_rdma(equipment: Mapping[str, Equipment], method: str) -> bool:
    """InfiniBand that is down must not be passed over for a sound Ethernet."""
    fitted = [
        one
        for one in equipment.values()
        if testable_ports(one) or any(link.reading.transport == "InfiniBand" for link in one.links)
    ]
    equipped = [one for one in fitted if one.has_perftest]
    is_rdma = method == "rdma" or (method == "auto" and 2 * len(equipped) >= len(equipment))
    if is_rdma and not any(map(testable_ports, equipped)):
        reason = _why_no_rdma(equipment) or "no node has an adapter"
        raise RackpulseError(f"RDMA cannot be tested: {reason}. --method tcp tests another network")
    return is_rdma


def _lose_the_untested(
    nodes: Collection[str], lanes: Sequence[Lane], findings: Sequence[CheckFinding], crew: Crew
) -> None:
    """A node that is in no pair must not pass for a healthy one."""
    told_of = {one.node for one in findings}
    # If no two can meet, the last node standing is not the one at fault.
    paired = {node for lane in [one for one in lanes if len(one.links) > 1] or lanes for node in lane.links}
    for node in set(nodes) - paired - told_of:
        crew.workers[node].lose("it has no active RDMA port that is like another node's")


def _why_no_address(node: str, equipment: Mapping[str, Equipment], interface: str) -> str:
    own = {text for name, text in equipment[node].addresses if name == interface}
    twins = [
        other
        for other, one in equipment.items()
        if other != node and own & {text for _, text in one.addresses}
    ]
    if twins:
        return f"its {interface} has the same address as {short_list(twins)}"
    return f"it has no {interface} that is up and on the others' network"


def _why_no_rdma(equipment: Mapping[str, Equipment]) -> str | None:
    """None if there is no RDMA to speak of."""
    if not any(map(rdma_ports, equipment.values())):
        return None
    if idle := [node for node, one in equipment.items() if not testable_ports(one)]:
        return f"there is no active InfiniBand or RoCE port on {short_list(idle)}"
    lacking = [node for node, one in equipment.items() if not one.has_perftest]
    return f"perftest is not installed on {short_list(lacking)}"
