"""`job_hang`: a job's ranks wait for each other, and nothing goes on that would end the wait."""

import math
from statistics import median, median_low
from typing import NamedTuple

from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.rules.episodes import Episode, Finding, Verdicts
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.steps import STEP_US, GpuStep

_CLEAR_S = 20
_WARNING_SHARE = 1 / 3
"""The warning comes after this share of `hang_s`."""
_KNOWN_PAUSE_MARGIN = 1.5
"""It also waits for this many times the longest pause that the job has come back from."""
_ALIVE_AFTER_STEPS = 3
_BUSIER_CORES, _BUSIER_FACTOR = 2, 1.25
_ODD_POWER_FACTOR = 1.4


def judge_hang(context: JobContext, episode: Episode | None) -> Verdicts:
    if _can_hang(context, episode):
        waiting = _waiting_gpus(context)
        if _are_blocking_job(waiting, context) and not context.is_exchanging:
            finding = _judge_wait(context, waiting, episode)
            return {context.subject: finding} if finding else {}
        if episode and _are_blocking_job(list(filter(context.is_spinning, context.used_gpus)), context):
            return {}  # A burst of traffic or a missing power reading does not show that work goes on.
    _end_wait(context)
    return {context.subject: None} if context.used_gpus else {}


def _can_hang(context: JobContext, episode: Episode | None) -> bool:
    """False for a server without requests, whose ranks spin too, and for a hung job with a GPU at work."""
    if context.step.is_server and not context.step.has_requests:
        return False
    was_hung = episode is not None and episode.finding.severity == "critical"
    return not (was_hung and any(map(context.is_working, context.used_gpus)))


def _waiting_gpus(context: JobContext) -> list[GpuStep]:
    """A GPU that may read busy while it idles counts only if the job has lost a node, a GPU or a port."""
    waiting = list(filter(context.is_waiting, context.used_gpus))
    certain = [gpu for gpu in waiting if not gpu.may_read_busy_when_idle]
    if certain != waiting and (context.missing_nodes or _lost_gpus(context) or _down_ports(context)):
        return waiting
    return certain


def _judge_wait(context: JobContext, waiting: list[GpuStep], episode: Episode | None) -> Finding | None:
    """A wait is a hang once it has been quiet for long enough. Before that, it may get one warning."""
    quiet_s, excuse = _time_wait(context)
    if quiet_s and quiet_s >= context.limits.hang_s:
        finding = _finding(context, waiting, is_certain=True)
        # The job's time counts as lost from then on. A checkpoint before it does not.
        earlier = episode.finding.evidence if episode else {}
        quiet_since_at = to_datetime(context.state.quiet_since_us or 0).isoformat()
        finding.evidence["quiet_since_at"] = earlier.get("quiet_since_at", quiet_since_at)
        return finding
    return None if episode else _warning(context, waiting, quiet_s, excuse)


def _time_wait(context: JobContext) -> tuple[float, str | None]:
    """Count this step into the wait. Return how long it is known to be quiet, and any `_excuse`."""
    state, began_us, excuse = context.state, context.step.end_us - STEP_US, _excuse(context)
    state.waiting_since_us = state.waiting_since_us or began_us
    state.quiet_since_us = None if excuse else state.quiet_since_us or began_us
    # A node that has died looks late at first. So lateness holds the alert back, but the time counts on.
    if late := [node for node in context.missing_nodes if node in context.sending]:
        excuse = excuse or _no_samples_of(late)
    quiet_s = context.seconds_since(state.quiet_since_us)
    return quiet_s if not excuse and quiet_s > state.io_tick_s else 0, excuse


def _warning(
    context: JobContext, waiting: list[GpuStep], quiet_s: float, excuse: str | None
) -> Finding | None:
    """Warn of a quiet wait that outlasts the job's known pauses, or of any wait that is very long."""
    state, limits = context.state, context.limits
    warn_after_s = max(limits.hang_s * _WARNING_SHARE, state.longest_quiet_s * _KNOWN_PAUSE_MARGIN)
    if quiet_s and quiet_s >= warn_after_s:
        return _finding(context, waiting)
    # A GPU that has never done more, and reports no memory activity, may just be running small kernels.
    can_tell = state.has_worked or all(gpu.mem_util_pct is not None for gpu in waiting)
    if can_tell and context.seconds_since(state.waiting_since_us) >= limits.longest_pause_s:
        return _finding(context, waiting, excuse or "it shows signs of life now and then")
    return None


def _are_blocking_job(gpus: list[GpuStep], context: JobContext) -> bool:
    """Whether these GPUs hold the job up: they are at least half of those in use, or no GPU works."""
    # A rank that hangs at the start may never have run a kernel, but it has opened its GPU.
    has_peers = len(context.state.gpus) > 1 or sum(gpu.has_process for gpu in context.step.gpus) > 1
    if not gpus or not has_peers:
        return False
    used = context.used_gpus
    return 2 * len(gpus) >= len(used) or not any(map(context.is_working, used))


def _end_wait(context: JobContext) -> None:
    """Remember how long the job can pause, so that its next pause of that length raises no warning."""
    state = context.state
    if any(map(context.is_working, context.used_gpus)):
        state.longest_quiet_s = max(state.longest_quiet_s, context.seconds_since(state.quiet_since_us))
    state.waiting_since_us = state.quiet_since_us = None


def _excuse(context: JobContext) -> str | None:
    """A sign that the ranks wait for something harmless: a start-up, an evaluation or a checkpoint."""
    step = context.step
    if not context.state.has_worked:
        return "it has not been seen to work yet"
    if working := next(filter(context.is_working, step.gpus), None):
        return f"{working.name} is working"
    moving = [node for node, mbps in step.io_mbps.items() if not context.is_flat(mbps)]
    if moving := moving + [port.node for port in step.ports if not context.is_flat(port.mbps)]:
        return f"{moving[0]} reads or writes data"
    if busiest := _computing_node(context):
        return f"{busiest} is working on its CPUs"
    # If the job kept working while a node was silent, only that node's agent died: it may be checkpointing.
    worked_without = [context.state.done_without.get(node, 0) for node in context.missing_nodes]
    if len(worked_without) > 1 or sum(worked_without) >= _ALIVE_AFTER_STEPS:
        return _no_samples_of(context.missing_nodes)
    return None


def _no_samples_of(nodes: list[str]) -> str:
    return f"there are no current samples of {counted(len(nodes), 'node')}"


def _computing_node(context: JobContext) -> str | None:
    """A node whose CPUs are busier than its peers', or than its own during work.

    A waiting rank keeps one core busy by polling, so one core for each rank is no sign of work.
    """
    if not (cores := {node: busy for node, busy in context.step.busy_cores.items() if busy is not None}):
        return None
    busiest = max(cores, key=cores.__getitem__)
    ranks = sum(gpu.node == busiest for gpu in context.used_gpus)
    in_work = context.usual(f"{busiest} cores")
    usual = max(ranks, min(median_low(cores.values()), in_work.mean if in_work.steps else math.inf))
    return busiest if cores[busiest] > max(usual + _BUSIER_CORES, usual * _BUSIER_FACTOR) else None


def _finding(
    context: JobContext, waiting: list[GpuStep], excuse: str | None = None, *, is_certain: bool = False
) -> Finding:
    culprit, since_us = _find_culprit(context, waiting), context.state.waiting_since_us
    power_w, used = median(gpu.power_w or 0 for gpu in waiting), len(context.state.gpus)
    working_w = median(context.working_state(gpu).power_w.mean for gpu in waiting)
    busy_pct = median(gpu.util_pct or 0 for gpu in waiting)
    facts = (
        f"{len(waiting)} of its {counted(max(used, len(context.step.gpus)), 'GPU')} "
        f"{'reads' if len(waiting) == 1 else 'read'} {busy_pct:.0f}% busy at {power_w:.0f} W"
    )
    differs = culprit.how if culprit else "no single rank stands out"
    facts += f", but {excuse}" if excuse else f", with no traffic; {differs}"
    may_hang = f"has waited for {duration_s(context.seconds_since(since_us))}, and may hang"
    inspect = "Save the ranks' stacks"
    if culprit:
        inspect = f"Look at the rank's stack and the kernel log on {culprit.node}"
    then = ", then" if is_certain else ". If the wait goes on,"
    return context.finding(
        "critical" if is_certain else "warning",
        f"{'hangs' if is_certain else may_hang}: {facts}",
        f"{inspect}{then} restart the job from its last checkpoint.",
        node=culprit and culprit.node,
        device=culprit and culprit.device,
        evidence={
            "gpus_waiting": len(waiting),
            "gpus_used": used,
            "power_w": round(power_w),
            **({"working_power_w": round(working_w)} if working_w else {}),
            **({"differs": culprit.how} if culprit else {}),
            **({"excuse": excuse} if excuse else {}),
        },
        since_us=since_us,
        clear_s=_CLEAR_S,
    )


class Culprit(NamedTuple):
    """The node, GPU or port that a hung job waits for."""

    node: str
    device: str | None
    how: str


def _find_culprit(context: JobContext, waiting: list[GpuStep]) -> Culprit | None:
    """The one thing that differs from the rest. If things on several nodes differ, none is named."""
    if context.missing_nodes:
        node, *others = context.missing_nodes
        return None if others else Culprit(node, None, f"{node} has gone silent")
    suspects = _lost_gpus(context) or _down_ports(context) or _odd_gpus(context, waiting)
    if len({suspect.node for suspect in suspects}) != 1:
        return None
    first, *more = suspects
    return Culprit(first.node, None, f"{first.how}, as do {len(more)} more on that node") if more else first


def _lost_gpus(context: JobContext) -> list[Culprit]:
    present = {gpu.key for gpu in context.step.gpus if not gpu.is_lost}
    return [
        Culprit(node, device, f"{node} GPU {device} gives no readings")
        for key, (node, device) in context.state.gpus.items()
        if key not in present
    ]


def _down_ports(context: JobContext) -> list[Culprit]:
    return [
        Culprit(port.node, port.device, f"{port.name} reads down")
        for port in context.step.ports
        if not port.is_up and port.key in context.state.ports
    ]


def _odd_gpus(context: JobContext, waiting: list[GpuStep]) -> list[Culprit]:
    """Usually most GPUs spin, and the odd one is idle or draws more. But one may also spin alone."""
    odd = {gpu: "sits idle" for gpu in context.used_gpus if gpu.is_idle}
    if len(odd) > len(waiting):
        # Several spinning GPUs may be the healthy ones, which wait for all the idle ones.
        odd = dict.fromkeys(waiting if len(waiting) == 1 else [], "spins while the others sit idle")
    else:
        max_usual_w = median_low(gpu.power_w or 0 for gpu in waiting) * _ODD_POWER_FACTOR
        odd |= {
            gpu: f"draws {gpu.power_w:.0f} W"
            for gpu in context.used_gpus
            if gpu.is_busy and (gpu.power_w or 0) > max_usual_w
        }
    return [Culprit(gpu.node, gpu.device, f"{gpu.name} {how}") for gpu, how in odd.items()]
