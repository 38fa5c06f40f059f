"""Nodes that have stopped sending. Many at once are one outage."""

from collections import defaultdict
from collections.abc import Mapping

from natsort import natsorted

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.moments import moment
from rackpulse.model.readings import MICRO
from rackpulse.model.readings.base import Severity
from rackpulse.presentation.formatting import counted
from rackpulse.presentation.hostlists import fold
from rackpulse.processors.rules.cluster.liveness import Heard
from rackpulse.processors.rules.episodes import MOST_NODES_LISTED, Episodes, Finding

_TOGETHER_US = 30 * MICRO


def judge_silence(
    nodes: Mapping[str, Heard], episodes: Episodes, limits: AlertThresholds, now_us: int
) -> None:
    back = {node for node, one in nodes.items() if one.hearing.heard_us == now_us}
    for node in back:
        nodes[node].hearing.outage = None
    alone = episodes.open.get("node_silent", {}).keys() - back
    quiet = {node: one for node, one in nodes.items() if not one.is_sending and node not in alone}
    due = {node for node, one in quiet.items() if _silent_s(one, now_us) >= limits.silent_s + one.allowance_s}
    least = min(limits.outage_nodes, max(2, len(nodes) - len(alone)))
    _gather(quiet, due, least)
    groups: dict[str, dict[str, Heard]] = defaultdict(dict)
    for node, one in nodes.items():
        if one.hearing.outage:
            groups[one.hearing.outage][node] = one
    out = {node for group in groups.values() for node in group}
    outages: dict[str, Finding | None] = dict.fromkeys(episodes.open.get("pipeline_outage", ()))
    for name, group in groups.items():
        if len(group) >= least:
            outages[name] = _outage(group, len(group) == len(nodes) - len(alone), limits, now_us)
            continue
        for one in group.values():  # Those that stay away get a little longer, and then alerts of their own.
            one.hearing.outage, one.hearing.heard_us = None, now_us
    episodes.observe("pipeline_outage", outages, now_us)
    silent = {
        node: _silent(node, nodes[node], limits, now_us) for node in (due - out) | (alone & nodes.keys())
    }
    episodes.observe("node_silent", dict.fromkeys(back) | dict(sorted(silent.items())), now_us)


def _silent_s(node: Heard, now_us: int) -> float:
    """A sample is a few seconds old when it is heard. Its own time is trusted only so far."""
    age_s = (now_us - node.pulse.ts_us) / MICRO
    return min(max(age_s, node.unheard_s), node.unheard_s + 15)


def _gather(quiet: Mapping[str, Heard], due: set[str], least: int) -> None:
    """Put the nodes in an outage that fell silent together with enough others."""
    times_us = {node: one.hearing.heard_us for node, one in quiet.items()}
    for heard_us in sorted({times_us[node] for node in due if not quiet[node].hearing.outage}):
        together = [node for node, other_us in times_us.items() if abs(other_us - heard_us) <= _TOGETHER_US]
        if len(together) >= least:
            hearings = [quiet[node].hearing for node in together]
            name = min((one.outage for one in hearings if one.outage), default=str(heard_us))
            for hearing in hearings:
                hearing.outage = hearing.outage or name


def _severity(nodes: list[Heard], limits: AlertThresholds, now_us: int) -> Severity:
    """A node without jobs may just be rebooting."""
    if any(node.pulse.jobs for node in nodes):
        return "critical"
    is_long = any(now_us - node.hearing.heard_us >= limits.reboot_s * MICRO for node in nodes)
    return "warning" if is_long else "info"


def _silent(name: str, node: Heard, limits: AlertThresholds, now_us: int) -> Finding:
    last_at = moment(node.pulse.ts_us)
    return Finding(
        severity=_severity([node], limits, now_us),
        summary=f"{name} has sent nothing since {last_at:%Y-%m-%d %H:%M:%S} UTC",
        action="See whether the node is up, its agent runs, and it can reach Kafka.",
        evidence={"last_sample_at": last_at.isoformat()},
        node=name,
        jobs=node.pulse.jobs,
        origin=node.pulse.origin,
        since_us=min(node.pulse.ts_us, node.hearing.heard_us) if _is_recent(node) else node.hearing.heard_us,
    )


def _is_recent(node: Heard) -> bool:
    return node.hearing.heard_us - node.pulse.ts_us < _TOGETHER_US


def _outage(nodes: Mapping[str, Heard], is_all: bool, limits: AlertThresholds, now_us: int) -> Finding:
    names, members = fold(nodes), list(nodes.values())
    listing = names if len(names) <= 200 else f"{names[:200]}..."
    return Finding(
        severity="critical" if is_all else _severity(members, limits, now_us),
        summary=f"{'All ' if is_all else ''}{counted(len(nodes), 'node')} fell silent together: {listing}",
        action="Check Kafka, the processors, and the network and power that these nodes share.",
        evidence={"nodes": natsorted(nodes)[:MOST_NODES_LISTED], "nodes_silent": len(nodes)},
        jobs=tuple(dict.fromkeys(job for node in members for job in node.pulse.jobs)),
        origin=members[0].pulse.origin,
        since_us=min(node.hearing.heard_us for node in members),
        gist=str(len(nodes).bit_length()),
    )
