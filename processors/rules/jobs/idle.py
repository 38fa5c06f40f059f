"""`job_idle_gpus`: a job has reserved GPUs, and leaves them idle."""

from natsort import natsorted

from rackpulse.presentation.formatting import counted, duration_s, listed
from rackpulse.processors.rules.episodes import Verdicts
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.steps import STEP_US

_MAX_LISTED = 256


def judge_idle(context: JobContext) -> Verdicts:
    state = context.state
    known = [gpu for gpu in context.step.gpus if gpu.util_pct is not None and not gpu.is_lost]
    if not known or state.waiting_since_us:  # `job_hang` reports an idle rank that others wait for.
        return {}
    for gpu in known:
        if gpu.is_idle:
            state.idle_since_us.setdefault(gpu.key, context.step.end_us - STEP_US)
        else:
            state.idle_since_us.pop(gpu.key, None)
    since_us = state.idle_since_us
    idle = [gpu for gpu in known if gpu.key in since_us]
    idle = [gpu for gpu in idle if context.seconds_since(since_us[gpu.key]) >= context.limits.idle_gpus_s]
    if not idle:
        return {} if context.missing_nodes else {context.subject: None}
    starts_us, reserved = [since_us[gpu.key] for gpu in idle], len(context.step.gpus)
    names, idle_s = natsorted(gpu.name for gpu in idle), context.seconds_since(max(starts_us))
    what = f"has left {len(idle)} of its {counted(reserved, 'GPU')} idle for {duration_s(idle_s)}"
    action = "Start one rank for each GPU, or ask for fewer GPUs."
    finding = context.finding(
        "warning",
        f"{what}: {listed(names, 4)}",
        "Ask its user whether it still needs them." if len(idle) == reserved else action,
        node=idle[0].node if len({gpu.node for gpu in idle}) == 1 else None,
        device=idle[0].device if len(idle) == 1 else None,
        evidence={"gpus": names[:_MAX_LISTED], "gpus_idle": len(idle), "gpus_reserved": reserved},
        since_us=min(starts_us),
        gist=str(len(idle)),
        clear_s=context.limits.resolve_after_s,
    )
    return {context.subject: finding}
