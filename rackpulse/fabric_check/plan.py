"""Decides from the nodes' equipment which method to use and which rails to test."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rackpulse.analysis.checks.formatting import short_list
from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.addresses import choose_addresses
from rackpulse.fabric_check.meters import Meter, PerftestMeter, TcpMeter
from rackpulse.fabric_check.port_faults import missing_ports, saturation_notes
from rackpulse.fabric_check.rails import Rail, rail_notes, rdma_ports, rdma_rails, tcp_rail, testable_ports
from rackpulse.fabric_check.workers import WorkerPool
from rackpulse.model.checks import CheckFinding
from rackpulse.producers.check_worker.orders import Equipment
from rackpulse.system.errors import RackpulseError


class Plan(NamedTuple):
    meter: Meter
    rails: list[Rail]
    findings: list[CheckFinding]
    notes: list[str]


async def make_plan(equipment: Mapping[str, Equipment], pool: WorkerPool, settings: CheckSettings) -> Plan:
    """Plan the check. The workers of nodes that cannot take part are marked as lost."""
    is_rdma = _uses_rdma(equipment, settings.method)
    addresses = choose_addresses(equipment, settings.network, is_for_load=not is_rdma)
    if not addresses:
        kind = "IPv4 address" if is_rdma else "address"
        raise RackpulseError(f"no node has an {kind} of its own on {settings.network or 'a network'}")
    for node, one in equipment.items():
        if node not in addresses:
            pool.workers[node].lose(_why_no_address(node, equipment, tcp_rail(addresses).name))
        elif is_rdma and testable_ports(one) and not one.has_perftest:
            pool.workers[node].lose("perftest is not installed on it")
    present = {node: one for node, one in equipment.items() if pool.is_alive(node)}
    notes = []
    if len({one.network_stack for one in present.values()}) < len(present):
        notes.append(
            "Some workers ran on one host, where traffic crosses no network. Does the launcher use {node}?"
        )
    if is_rdma and present:
        rails = rdma_rails(present)
        findings = list(missing_ports(present, rails))
        _lose_untested(present, rails, findings, pool)
        notes += [*rail_notes(rails, len(present)), *saturation_notes(rails)]
        return Plan(PerftestMeter(pool, addresses, settings), rails, findings, notes)
    if settings.method == "auto" and (reason := _why_no_rdma(equipment)):
        notes.append(f"RDMA was not tested: {reason}.")
    meter, rail = TcpMeter(pool, addresses, settings), tcp_rail(addresses)
    await meter.open()
    return Plan(meter, [rail], [], [*notes, *rail_notes([rail], len(addresses))])


def _uses_rdma(equipment: Mapping[str, Equipment], method: str) -> bool:
    """Whether to test RDMA. InfiniBand that is down is an error, not a reason to test Ethernet instead."""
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


def _lose_untested(
    nodes: Collection[str], rails: Sequence[Rail], findings: Sequence[CheckFinding], pool: WorkerPool
) -> None:
    """Mark the nodes that are in no pair as lost, so that they are not reported as healthy."""
    reported = {one.node for one in findings}
    # If no rail has two nodes, the one node that has a port is not at fault.
    paired = {node for rail in [one for one in rails if len(one.links) > 1] or rails for node in rail.links}
    for node in set(nodes) - paired - reported:
        pool.workers[node].lose("it has no active RDMA port that matches another node's")


def _why_no_address(node: str, equipment: Mapping[str, Equipment], interface: str) -> str:
    own = {text for name, text in equipment[node].addresses if name == interface}
    holders = [other for other, one in equipment.items() if own & {text for _, text in one.addresses}]
    if twins := set(holders) - {node}:
        return f"its {interface} has the same address as {short_list(twins)}"
    return f"it has no {interface} that is up and on the others' network"


def _why_no_rdma(equipment: Mapping[str, Equipment]) -> str | None:
    """Why RDMA cannot be tested, or None if no node has an RDMA port."""
    if not any(map(rdma_ports, equipment.values())):
        return None
    if idle := [node for node, one in equipment.items() if not testable_ports(one)]:
        return f"there is no active InfiniBand or RoCE port on {short_list(idle)}"
    lacking = [node for node, one in equipment.items() if not one.has_perftest]
    return f"perftest is not installed on {short_list(lacking)}"
