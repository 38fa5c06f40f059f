"""What the ports themselves say: those that are down, and the errors that grew during the run."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rackpulse.analysis.checks.formatting import growth, short_list
from rackpulse.fabric_check.rails import Lane, name_of, rdma_ports, testable_ports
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
_MENDING = "Check its cable, transceiver and switch port, then check it again."


def grown_errors(
    node: str, before: Equipment, after: Equipment, lanes: Sequence[Lane]
) -> Iterator[PortErrors]:
    """On the links that were tested. A counter that fell was reset, so its growth is unknown."""
    now = {name_of(link.reading): link.reading for link in after.links}
    for link in (lane.links.get(node) for lane in lanes):
        if link and (name := name_of(link.reading)) in now and before.boot_id == after.boot_id:
            for counter in NIC.error_counters:
                first, last = getattr(link.reading, counter), getattr(now[name], counter)
                if first is not None and last is not None and 0 < last - first < 2**62:
                    yield PortErrors(node=node, device=name, counter=counter, increase=last - first)


def saturation_notes(lanes: Sequence[Lane]) -> Iterator[str]:
    nodes = defaultdict(set)
    for lane in lanes:
        for node, link in lane.links.items():
            for counter in link.reading.saturated.split(",") if link else ():
                if counter in NIC.error_counters:
                    nodes[counter].add(node)
    for counter, names in nodes.items():
        yield f"{counter} is full on {short_list(names)}, and hides new errors. `perfquery -R` clears it."


def broken_links(errors: Sequence[PortErrors], lanes: Sequence[Lane]) -> Iterator[CheckFinding]:
    """However fast a link was, it must not fall over under load."""
    fatal = defaultdict(list)
    for one in errors:
        if one.counter in _FATAL:
            fatal[one.node, one.device].append(one)
    for lane in lanes:
        for node, link in lane.links.items():
            if link and (own := fatal.get((node, name_of(link.reading)))):
                yield _bad_port(node, lane, f"A link of {node} failed during the run: {growth(own)}")


def missing_ports(equipment: Mapping[str, Equipment], lanes: Sequence[Lane]) -> Iterator[CheckFinding]:
    """Unused ports are often down, and nodes may differ in kind. So only what most nodes have is missed."""
    for lane in lanes:
        lacking = [node for node in equipment if node not in lane.links]
        for node in lacking:
            port = rdma_ports(equipment[node]).get(lane.name)
            if port and (len(lacking) <= len(lane.links) or not testable_ports(equipment[node])):
                state = listed(list(filter(None, [port.reading.state, port.reading.phys_state])))
                summary = f"{lane.name} of {node} is {state or 'unreadable'}, but active on other nodes"
                yield _bad_port(node, lane, summary)
            elif not port and len(lacking) <= max(1, len(equipment) // 4) < len(lane.links):
                summary = f"{node} has no {lane.name}, which the other nodes have"
                yield _bad_port(
                    node, lane, summary, "Look for the adapter with lspci, and in the kernel log."
                )


def name_stand_ins(findings: Sequence[CheckFinding], lanes: Sequence[Lane]) -> None:
    """A finding goes by its lane, but the operator has to pull the right cable."""
    links = {lane.name: lane.links for lane in lanes}
    for finding in findings:
        link = links.get(finding.device or "", {}).get(finding.node or "")
        if link and (name := name_of(link.reading)) != finding.device:
            finding.action = f"On {finding.node}, that port is {name}. {finding.action}"


def _bad_port(node: str, lane: Lane, summary: str, action: str = _MENDING) -> CheckFinding:
    return CheckFinding(
        rule="check_bad_port",
        severity="critical",
        summary=summary,
        action=action,
        node=node,
        device=lane.name,
        nodes=(node,),
    )
