"""`job_straggler`: one GPU, port or node keeps lagging behind its peers, so the whole job waits for it."""

from collections import defaultdict
from itertools import product
from statistics import fmean

from rackpulse.model.gpus.vendors import is_amd
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.laggards import LOADS, Laggard, find_laggards
from rackpulse.processors.rules.jobs.state import Suspicion
from rackpulse.processors.rules.jobs.steps import STEP_US
from rackpulse.processors.rules.node.ports import CHECK_CABLE

_ACTIONS = {
    "heat": "check the GPU's fans, heat sink and air or water flow.",
    "power brake": "check its power supplies, their cables and the BMC's log.",
    "power limit": "set the GPU's power limit as its peers have it (nvidia-smi -pl).",
    "clock": "reset the GPU's clocks (nvidia-smi -rgc -rac).",
    "link rate": CHECK_CABLE,
    "link errors": CHECK_CABLE,
    "NVLink errors": "reset the GPU, and call the vendor if they return.",
    "XGMI link errors": "reset the GPU, and call the vendor if they return.",
    "PCIe link": "reseat the card and its riser.",
    "unknown": "see whether the fault stays with the node or follows the rank.",
}
_AMD_ACTIONS = _ACTIONS | {
    "power limit": "set the GPU's power limit as its peers have it (amd-smi set --power-cap).",
    "clock": "reset the GPU's clocks (amd-smi reset --clocks).",
}


def judge_stragglers(context: JobContext, step_s: float) -> Verdicts:
    """Only working time counts, so a checkpoint or another pause neither fires nor resolves an alert."""
    traffic_mbps = _traffic_mbps(context)
    if not _works_throughout(context, traffic_mbps):
        return {}
    pace, suspicions, start_us = context.state.pace, context.state.suspicions, context.step.end_us - STEP_US
    slowed_pct = None
    if traffic_mbps is not None:
        pace.add_step(start_us, traffic_mbps, is_usual=not suspicions)
        slowed_pct = pace.slowed_pct()
    if slowed_pct is not None and slowed_pct >= context.limits.straggler_pct:
        start_us = pace.slow_since_us(context.limits.straggler_pct)
    else:
        slowed_pct = None
    by_node = defaultdict(list)
    for laggard in find_laggards(context, slowed_pct):
        by_node[laggard.node].append(laggard)
    for node, laggards in by_node.items():
        finding = _finding(context, laggards, slowed_pct)
        suspicions.setdefault(node, Suspicion(finding, start_us)).add_finding(finding)
    if not suspicions:
        _learn_loads(context)
    verdicts: dict[str, Finding | None] = {}
    for node, suspicion in list(suspicions.items()):
        if node in context.missing_nodes:
            continue
        max_score_s = max(context.limits.straggler_s, context.limits.resolve_after_s, step_s)
        suspicion.score_s = min(suspicion.score_s + (step_s if node in by_node else -step_s), max_score_s)
        suspicion.is_firing |= suspicion.score_s >= context.limits.straggler_s
        if suspicion.score_s <= 0:
            verdicts[f"{context.subject} {node}"] = None
            del suspicions[node]
        elif suspicion.is_firing:
            verdicts[f"{context.subject} {node}"] = suspicion.finding
    return verdicts


def _works_throughout(context: JobContext, traffic_mbps: float | None) -> bool:
    """Whether all ranks worked for the whole step. The first and the last step of a pause do not count."""
    state, gpus, was_paused = context.state, context.used_gpus, context.state.is_paused
    are_in_step = traffic_mbps is None or not context.is_flat(traffic_mbps)
    state.is_paused = len(gpus) < 2 or not are_in_step or not all(map(context.is_working, gpus))
    if state.is_paused and not was_paused:
        state.pace.drop_last_step()
    return not (state.is_paused or was_paused)


def _traffic_mbps(context: JobContext) -> float | None:
    """The mean traffic of the GPUs' links, or of the ports if those links carry none. None if unknown."""
    rates = [gpu.nvlink_mbps for gpu in context.used_gpus if gpu.nvlink_mbps is not None]
    if context.is_flat(max(rates, default=0)) and len(context.state.nodes) > 1:
        if used := [port.mbps or 0 for port in context.step.ports if port.key in context.state.ports]:
            return fmean(used)
        return 0 if rates or context.step.ports else None
    return fmean(rates) if rates else None


def _learn_loads(context: JobContext) -> None:
    if context.median_clock_mhz:
        context.usual("clock").learn(context.median_clock_mhz)
    for gpu, column in product(context.used_gpus, LOADS):
        if (value := getattr(gpu, column)) is not None:
            context.usual(f"{gpu.key} {column}").learn(value)


def _finding(context: JobContext, laggards: list[Laggard], slowed_pct: float | None) -> Finding:
    first = laggards[0]
    gpus = (gpu for gpu in context.used_gpus if (gpu.node, gpu.device) == (first.node, first.device))
    actions = _AMD_ACTIONS if any(is_amd(gpu.uuid) for gpu in gpus) else _ACTIONS
    if len(laggards) > 1:
        how = f"{first.how}, and {len(laggards) - 1} more on that node lag too"
        first = first._replace(culprit="node", device=None, how=how)
    cause = "no cause was found" if first.cause == "unknown" else f"likely cause: {first.cause}"
    effect = f"runs {slowed_pct:.0f}% slower" if slowed_pct else "has a straggler"
    evidence = first.figures | {"culprit": first.culprit, "cause": first.cause}
    return context.finding(
        "warning",
        f"{effect}: {first.how}; {cause}",
        f"Restart the job without {first.node}, then {actions[first.cause]}",
        node=first.node,
        device=first.device,
        evidence=evidence | {"job_slowed_pct": slowed_pct and round(slowed_pct, 1)},
        gist=first.cause,
    )
