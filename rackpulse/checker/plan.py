"""From what the nodes have, decides how to measure and on which lanes."""

from collections.abc import Mapping
from typing import NamedTuple

from rackpulse.analysis.checks.wording import short_list
from rackpulse.checker.addresses import choose_addresses
from rackpulse.checker.lanes import Lane, lane_notes, rdma_lanes, rdma_ports, tcp_lane, testable_ports
from rackpulse.checker.meters import Meter, PerftestMeter, TcpMeter
from rackpulse.checker.ports import missing_ports, saturation_notes
from rackpulse.checker.workers import Crew
from rackpulse.model.checks import CheckFinding
from rackpulse.model.settings import Settings
from rackpulse.producers.probe.orders import Equipment
from rackpulse.system.errors import RackpulseError


class Plan(NamedTuple):
    meter: Meter
    lanes: list[Lane]
    findings: list[CheckFinding]
    notes: list[str]


async def make_plan(equipment: Mapping[str, Equipment], crew: Crew, settings: Settings) -> Plan:
    """A node that cannot take part is lost."""
    able = [node for node, one in equipment.items() if testable_ports(one) and one.has_perftest]
    is_rdma = settings.check_method == "rdma" or (
        settings.check_method == "auto" and 2 * len(able) >= len(equipment)
    )
    if is_rdma and not able:
        raise RackpulseError(f"RDMA cannot be tested: {_why_no_rdma(equipment) or 'no node has an adapter'}")
    addresses = choose_addresses(equipment, settings.check_network, is_for_load=not is_rdma)
    if not addresses:
        raise RackpulseError(
            f"no node has an {'IPv4 ' * is_rdma}address on {settings.check_network or 'a network'}"
        )
    for node, one in equipment.items():
        if node not in addresses:
            crew.workers[node].lose(
                f"it has no {tcp_lane(addresses).name} that is up and on the others' network"
            )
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
        notes += [*lane_notes(lanes, len(present)), *saturation_notes(lanes)]
        return Plan(
            PerftestMeter(crew, addresses, settings), lanes, list(missing_ports(present, lanes)), notes
        )
    if settings.check_method == "auto" and (reason := _why_no_rdma(equipment)):
        notes.append(f"RDMA was not tested: {reason}.")
    meter, lane = TcpMeter(crew, addresses, settings), tcp_lane(addresses)
    await meter.open()
    return Plan(meter, [lane], [], [*notes, *lane_notes([lane], len(addresses))])


def _why_no_rdma(equipment: Mapping[str, Equipment]) -> str | None:
    """None if there is no RDMA to speak of."""
    if not any(map(rdma_ports, equipment.values())):
        return None
    if idle := [node for node, one in equipment.items() if not testable_ports(one)]:
        return f"there is no active InfiniBand or RoCE port on {short_list(idle)}"
    lacking = [node for node, one in equipment.items() if not one.has_perftest]
    return f"perftest is not installed on {short_list(lacking)}"
