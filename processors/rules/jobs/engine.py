"""Runs the job rules over one step."""

from collections.abc import Collection

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.rules import RULES
from rackpulse.model.units import MICRO
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.jobs.context import JobContext
from rackpulse.processors.rules.jobs.hang import judge_hang
from rackpulse.processors.rules.jobs.idle import judge_idle
from rackpulse.processors.rules.jobs.state import JobState
from rackpulse.processors.rules.jobs.steps import STEP_S, Step
from rackpulse.processors.rules.jobs.straggler import judge_stragglers

_GAP_S = 150
"""After this long without a sample of a job, waits and idle times are counted afresh."""
_MAX_STEP_S = 20
"""The most time that one step counts for, so that a long tick still needs several readings to fire."""
_NEEDLESS_AFTER_STEPS = 18
"""A GPU or port that the job has worked without for this long is no longer counted as one of its own."""
_LEARN_FROM_PCT = 50
"""A GPU that is less busy than this does not show what its kernels draw."""
_ENDED_AFTER_S = 20
_FORGET_AFTER_S = 3600


def judge_jobs(
    step: Step,
    states: dict[str, JobState],
    episodes: Episodes,
    limits: AlertThresholds,
    sending: Collection[str],
) -> None:
    for job in step.jobs:
        subject = f"{job.job_id}/{job.run}"
        if subject not in states and not job.gpus:
            continue
        if job.is_suspended:  # Its idle or spinning GPUs are Slurm's doing.
            if subject in states:
                _drop(subject, states, episodes, step.end_us, "the job is suspended")
            continue
        state = states.setdefault(subject, JobState(job.end_us - STEP_S * MICRO))
        context = JobContext(subject, job, state, limits, sending)
        if (step_s := context.seconds_since(state.seen_us)) > _GAP_S:
            state.waiting_since_us = state.quiet_since_us = None
            state.idle_since_us, step_s = {}, STEP_S
        _remember(context, step.nodes)
        _note_work(context)
        episodes.observe("job_hang", judge_hang(context, episodes.get("job_hang", subject)), step.end_us)
        episodes.observe("job_straggler", judge_stragglers(context, min(step_s, _MAX_STEP_S)), step.end_us)
        episodes.observe("job_idle_gpus", judge_idle(context), step.end_us)
    for subject, state in list(states.items()):
        unseen_s = (step.end_us - state.seen_us) / MICRO
        if unseen_s >= _ENDED_AFTER_S and not step.nodes.isdisjoint(state.nodes):
            _drop(subject, states, episodes, state.seen_us, "the job ended")
        elif abs(unseen_s) > _FORGET_AFTER_S:
            _drop(subject, states, episodes, step.end_us, "the job is no longer reported")


def _remember(context: JobContext, reporting: set[str]) -> None:
    """Update which nodes, GPUs and ports the job uses."""
    state, job = context.state, context.step
    state.seen_us, state.io_tick_s = job.end_us, job.io_tick_s or state.io_tick_s
    # A node that reports without the job has left it, or has been rebooted.
    state.nodes = (state.nodes - reporting) | job.busy_cores.keys()
    state.gpus = {key: place for key, place in state.gpus.items() if place[0] in state.nodes} | {
        gpu.key: (gpu.node, gpu.device) for gpu in job.gpus if gpu.is_busy
    }
    state.ports |= {port.key for port in job.ports if not context.is_flat(port.mbps)}


def _note_work(context: JobContext) -> None:
    """If most GPUs work, learn what work looks like, and which GPUs and ports the job does not need."""
    state, job = context.state, context.step
    working = [gpu for gpu in context.used_gpus if context.is_working(gpu)]
    if 2 * len(working) <= len(context.used_gpus):
        return
    loaded = [gpu for gpu in working if (gpu.util_pct or 0) >= _LEARN_FROM_PCT]
    if 2 * len(loaded) > len(context.used_gpus):
        state.worked_steps += 1
    else:
        state.lightly_worked_steps += 1
    for gpu in loaded:
        if gpu.power_w is not None:
            work = state.working_states[gpu.key] = context.working_state(gpu)
            work.power_w.learn(gpu.power_w)
            work.mem_util_pct.learn(gpu.mem_util_pct or 0)
            work.traffic_mbps.learn((gpu.nvlink_mbps or 0) + context.fabric_mbps[gpu.node])
    for node, cores in job.busy_cores.items():
        context.usual(f"{node} fabric").learn(context.fabric_mbps[node])
        if cores is not None:
            context.usual(f"{node} cores").learn(cores)
    active = {gpu.key for gpu in job.gpus if not gpu.is_lost and gpu.is_busy}
    active |= {port.key for port in job.ports if not context.is_flat(port.mbps)} | job.busy_cores.keys()
    inactive = (state.nodes | state.gpus.keys() | state.ports) - active
    state.done_without = {key: state.done_without.get(key, 0) + 1 for key in sorted(inactive)}
    for key, steps in state.done_without.items():
        if steps >= _NEEDLESS_AFTER_STEPS:
            state.gpus.pop(key, None)
            state.ports.discard(key)


def _drop(subject: str, states: dict[str, JobState], episodes: Episodes, ts_us: int, reason: str) -> None:
    def is_its(rule: str, other: str) -> bool:
        return RULES[rule].scope == "job" and (other == subject or other.startswith(f"{subject} "))

    del states[subject]
    episodes.close(is_its, ts_us, reason)
