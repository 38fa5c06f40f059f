"""Finds the nodes that have stopped sending. Many that stop together make one alert, about an outage."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from natsort import natsorted

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.hostlists import fold
from rackpulse.model.readings.base import Severity
from rackpulse.model.timestamps import to_datetime
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted
from rackpulse.processors.rules.cluster.liveness import Liveness, TrackedNode
from rackpulse.processors.rules.episodes import MAX_NODES_LISTED, Episodes, Finding

_TOGETHER_US = 30 * MICRO
_MAX_ARRIVAL_DELAY_S = 15


def judge_silent_nodes(
    nodes: Mapping[str, TrackedNode],
    powered_down: Collection[str],
    episodes: Episodes,
    limits: AlertThresholds,
    now_us: int,
) -> None:
    nodes = _expected_to_send(nodes, powered_down, episodes, limits, now_us)
    just_seen = {name for name, node in nodes.items() if node.liveness.seen_us == now_us}
    for name in just_seen:
        nodes[name].liveness.outage = None
    alerted = episodes.open.get("node_silent", {}).keys() - just_seen
    quiet = {name: node for name, node in nodes.items() if not node.is_sending and name not in alerted}
    overdue = {name for name, one in quiet.items() if _silent_s(one, now_us) >= limits.silent_s + one.tick_s}
    unalerted = len(nodes) - len(alerted)
    outage_size = min(limits.outage_nodes, max(2, unalerted))
    _assign_outages({name: node.liveness for name, node in quiet.items()}, overdue, outage_size)

    groups: dict[str, dict[str, TrackedNode]] = defaultdict(dict)
    for name, node in nodes.items():
        if node.liveness.outage:
            groups[node.liveness.outage][name] = node
    outages: dict[str, Finding | None] = dict.fromkeys(episodes.open.get("pipeline_outage", ()))
    for outage_id, group in groups.items():
        overdue -= group.keys()
        if len(group) >= outage_size:
            outages[outage_id] = _outage(group, len(group) == unalerted, limits, now_us)
            continue
        for node in group.values():  # The outage is over. Those still missing get a new timeout.
            node.liveness.outage, node.liveness.seen_us = None, now_us
    episodes.observe("pipeline_outage", outages, now_us)

    silent = sorted(overdue | (alerted & nodes.keys()))
    findings = {name: _silent_node(name, nodes[name], limits, now_us) for name in silent}
    episodes.observe("node_silent", dict.fromkeys(just_seen) | findings, now_us)


def _expected_to_send(
    nodes: Mapping[str, TrackedNode],
    powered_down: Collection[str],
    episodes: Episodes,
    limits: AlertThresholds,
    now_us: int,
) -> dict[str, TrackedNode]:
    """Leave out the nodes that the scheduler has switched off, and those that have only just come back."""
    off = set()
    for name, node in nodes.items():
        if name in powered_down:
            node.liveness.powered_down_us = now_us
        if not node.is_sending and 0 <= now_us - node.liveness.powered_down_us <= limits.boot_s * MICRO:
            node.liveness.outage = None
            off.add(name)
    episodes.close(lambda rule, name: rule == "node_silent" and name in off, now_us, "it is powered down")
    return {name: node for name, node in nodes.items() if name not in off}


def _silent_s(node: TrackedNode, now_us: int) -> float:
    """The age of the node's last sample, bounded by our own clock in case the node's is wrong."""
    age_s = (now_us - node.sample.ts_us) / MICRO
    return min(max(age_s, node.unseen_s), node.unseen_s + _MAX_ARRIVAL_DELAY_S)


def _assign_outages(quiet: Mapping[str, Liveness], overdue: set[str], outage_size: int) -> None:
    """Give one outage id to the nodes that fell silent together, if they are enough."""
    for seen_us in sorted({quiet[name].seen_us for name in overdue if not quiet[name].outage}):
        together = [one for one in quiet.values() if abs(one.seen_us - seen_us) <= _TOGETHER_US]
        if len(together) >= outage_size:
            outage_id = min((one.outage for one in together if one.outage), default=str(seen_us))
            for liveness in together:
                liveness.outage = liveness.outage or outage_id


def _severity(nodes: list[TrackedNode], limits: AlertThresholds, now_us: int) -> Severity:
    """A node without jobs may just be rebooting, so its silence is only `info` at first."""
    if any(node.sample.jobs for node in nodes):
        return "critical"
    is_long = any(now_us - node.liveness.seen_us >= limits.reboot_s * MICRO for node in nodes)
    return "warning" if is_long else "info"


def _silent_node(name: str, node: TrackedNode, limits: AlertThresholds, now_us: int) -> Finding:
    ts_us, seen_us = node.sample.ts_us, node.liveness.seen_us
    return Finding(
        severity=_severity([node], limits, now_us),
        summary=f"{name} has sent nothing since {to_datetime(ts_us):%Y-%m-%d %H:%M:%S} UTC",
        action="See whether the node is up, its agent runs, and it can reach Kafka.",
        evidence={"last_sample_at": to_datetime(ts_us).isoformat()},
        node=name,
        jobs=node.sample.jobs,
        origin=node.sample.origin,
        since_us=ts_us if 0 <= seen_us - ts_us < _TOGETHER_US else seen_us,
    )


def _outage(nodes: Mapping[str, TrackedNode], is_all: bool, limits: AlertThresholds, now_us: int) -> Finding:
    names, members = fold(nodes), list(nodes.values())
    listing = names if len(names) <= 200 else f"{names[:200]}..."
    return Finding(
        severity="critical" if is_all else _severity(members, limits, now_us),
        summary=f"{'All ' if is_all else ''}{counted(len(nodes), 'node')} fell silent together: {listing}",
        action="Check Kafka, the processors, and the network and power that these nodes share.",
        evidence={"nodes": natsorted(nodes)[:MAX_NODES_LISTED], "nodes_silent": len(nodes)},
        jobs=tuple(dict.fromkeys(job for node in members for job in node.sample.jobs)),
        origin=members[0].sample.origin,
        since_us=min(node.liveness.seen_us for node in members),
        gist=str(len(nodes).bit_length()),  # A new revision each time that the count doubles or halves.
    )
