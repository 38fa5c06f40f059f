"""`job_idle_gpus`: a job has reserved GPUs, and leaves them idle."""

from natsort import natsorted

from rackpulse.presentation.formatting import counted, duration_s, listed
from rackpulse.processors.rules.episodes import Verdicts
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.steps import STEP_US

_MAX_LISTED = 256


def judge_idle(context: JobContext) -> Verdicts:
    state = context.state
    known = [card for card in context.step.cards if card.util_pct is not None and not card.is_lost]
    if not known or state.waiting_since_us:  # `job_hang` reports an idle rank that others wait for.
        return {}
    for card in known:
        if card.is_idle:
            state.idle_since_us.setdefault(card.key, context.step.end_us - STEP_US)
        else:
            state.idle_since_us.pop(card.key, None)
    since_us = state.idle_since_us
    idle = [card for card in known if card.key in since_us]
    idle = [card for card in idle if context.seconds_since(since_us[card.key]) >= context.limits.idle_gpus_s]
    if not idle:
        return {} if context.missing_nodes else {context.subject: None}
    starts_us, reserved = [since_us[card.key] for card in idle], len(context.step.cards)
    names, idle_s = natsorted(card.name for card in idle), context.seconds_since(max(starts_us))
    what = f"has left {len(idle)} of its {counted(reserved, 'GPU')} idle for {duration_s(idle_s)}"
    action = "Start one rank for each GPU, or ask for fewer GPUs."
    finding = context.finding(
        "warning",
        f"{what}: {listed(names, 4)}",
        "Ask its user whether it still needs them." if len(idle) == reserved else action,
        node=idle[0].node if len({card.node for card in idle}) == 1 else None,
        device=idle[0].device if len(idle) == 1 else None,
        evidence={"gpus": names[:_MAX_LISTED], "gpus_idle": len(idle), "gpus_reserved": reserved},
        since_us=min(starts_us),
        gist=str(len(idle)),
        clear_s=context.limits.resolve_after_s,
    )
    return {context.subject: finding}
