"""Finds the ports that are down or missing, or whose error counters grew during the check."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rackpulse.analysis.checks.formatting import growth, short_list
from rackpulse.fabric_check.rails import Rail, name_of, rdma_ports, testable_ports
from rackpulse.model.catalogue import NIC
from rackpulse.model.checks import CheckFinding, PortErrors
from rackpulse.presentation.formatting import listed
from rackpulse.producers.check_worker.orders import Equipment

_FATAL = (
    "link_downed",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "link_down_events_phy",
    "carrier_changes",
)
_CABLE_ADVICE = "Check its cable, transceiver and switch port, then check it again."


def grown_errors(
    node: str, before: Equipment, after: Equipment, rails: Sequence[Rail]
) -> Iterator[PortErrors]:
    """The error counters that grew on the tested links. One that fell was reset, and is left out."""
    now = {name_of(link): link.reading for link in after.links}
    for link in (rail.links.get(node) for rail in rails):
        if link and (name := name_of(link)) in now and before.boot_id == after.boot_id:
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
            if link and (own := fatal.get((node, name_of(link)))):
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
        if link and (name := name_of(link)) != finding.device:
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
