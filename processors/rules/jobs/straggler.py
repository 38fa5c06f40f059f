"""A GPU, port or node that stays apart from its peers in a job, which then all wait for it."""

from collections import defaultdict
from itertools import product
from statistics import fmean

from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.jobs.laggards import LOADS, Laggard, find_laggards
from rackpulse.processors.rules.jobs.state import Look, Suspicion
from rackpulse.processors.rules.jobs.steps import STEP_US
from rackpulse.processors.rules.node.ports import CHECK_CABLE

_ACTIONS = {
    "heat": "check the card's fans, heat sink and air or water flow.",
    "power brake": "check its power supplies, their cables and the BMC's log.",
    "power limit": "set the card's power limit as its peers have it (nvidia-smi -pl).",
    "clock": "reset the card's clocks (nvidia-smi -rgc -rac).",
    "link rate": CHECK_CABLE,
    "link errors": CHECK_CABLE,
    "NVLink errors": "reset the GPU, and call the vendor if they return.",
    "PCIe link": "reseat the card and its riser.",
    "unknown": "see whether the fault stays with the node or follows the rank.",
}


def judge_stragglers(look: Look, step_s: float) -> Verdicts:
    """Only working time counts, so a pause neither starts nor ends anything."""
    traffic_mbps = _traffic_mbps(look)
    if not _works_throughout(look, traffic_mbps):
        return {}
    pace, suspicions, start_us = look.state.pace, look.state.suspicions, look.step.end_us - STEP_US
    slowed_pct = None
    if traffic_mbps is not None:
        pace.take(start_us, traffic_mbps, is_usual=not suspicions)
        slowed_pct = pace.slowed_pct()
    if slowed_pct is not None and slowed_pct >= look.limits.straggler_pct:
        start_us = pace.slow_since_us(look.limits.straggler_pct)
    else:
        slowed_pct = None
    by_node = defaultdict(list)
    for laggard in find_laggards(look, slowed_pct):
        by_node[laggard.node].append(laggard)
    for node, laggards in by_node.items():
        finding = _finding(look, laggards, slowed_pct)
        suspicions.setdefault(node, Suspicion(finding, start_us)).take(finding)
    if not suspicions:
        _learn_loads(look)
    verdicts: dict[str, Finding | None] = {}
    for node, suspicion in list(suspicions.items()):
        if node in look.missing_nodes:
            continue
        most_s = max(look.limits.straggler_s, look.limits.resolve_after_s, step_s)
        suspicion.score_s = min(suspicion.score_s + (step_s if node in by_node else -step_s), most_s)
        suspicion.is_firing |= suspicion.score_s >= look.limits.straggler_s
        if suspicion.score_s <= 0:
            verdicts[f"{look.subject} {node}"] = None
            del suspicions[node]
        elif suspicion.is_firing:
            verdicts[f"{look.subject} {node}"] = suspicion.finding
    return verdicts


def _works_throughout(look: Look, traffic_mbps: float | None) -> bool:
    """The steps in which a pause begins and ends are only partly work."""
    state, cards, was_paused = look.state, look.used_cards, look.state.is_paused
    are_in_step = traffic_mbps is None or not look.is_flat(traffic_mbps)
    state.is_paused = len(cards) < 2 or not are_in_step or not all(map(look.is_working, cards))
    if state.is_paused and not was_paused:
        state.pace.take_back()
    return not (state.is_paused or was_paused)


def _traffic_mbps(look: Look) -> float | None:
    rates = [card.nvlink_mbps for card in look.used_cards if card.nvlink_mbps is not None]
    if look.is_flat(max(rates, default=0)) and len(look.state.nodes) > 1:
        if used := [port.mbps or 0 for port in look.step.ports if port.key in look.state.ports]:
            return fmean(used)
        return 0 if rates or look.step.ports else None
    return fmean(rates) if rates else None


def _learn_loads(look: Look) -> None:
    for card, column in product(look.used_cards, LOADS):
        if (value := getattr(card, column)) is not None:
            look.usual(f"{card.key} {column}").learn(value)


def _finding(look: Look, laggards: list[Laggard], slowed_pct: float | None) -> Finding:
    first = laggards[0]
    if len(laggards) > 1:
        how = f"{first.how}, and {len(laggards) - 1} more on that node are apart too"
        first = first._replace(culprit="node", device=None, how=how)
    cause = "no cause shows" if first.cause == "unknown" else f"likely cause: {first.cause}"
    return look.finding(
        "warning",
        f"{f'runs {slowed_pct:.0f}% slower' if slowed_pct else 'has a straggler'}: {first.how}; {cause}",
        f"Restart the job without {first.node}, then {_ACTIONS[first.cause]}",
        node=first.node,
        device=first.device,
        evidence=first.figures
        | {
            "culprit": first.culprit,
            "cause": first.cause,
            "job_slowed_pct": slowed_pct and round(slowed_pct, 1),
        },
        gist=first.cause,
    )
