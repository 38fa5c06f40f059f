"""Runs the job rules over one step."""

from collections.abc import Collection

from rackpulse.model.alert_settings import AlertThresholds
from rackpulse.model.readings import MICRO
from rackpulse.model.rules import RULES
from rackpulse.processors.rules.episodes import Episodes
from rackpulse.processors.rules.jobs.hang import judge_hang
from rackpulse.processors.rules.jobs.idle import judge_idle
from rackpulse.processors.rules.jobs.state import IDLE_PCT, JobState, Look
from rackpulse.processors.rules.jobs.steps import STEP_S, Step
from rackpulse.processors.rules.jobs.straggler import judge_stragglers

_GAP_S = 150
"""After so long without a sample of a job, what came before counts towards no hold."""
_ENDED_AFTER_S = 20
_FORGET_AFTER_S = 3600


def judge_jobs(
    step: Step,
    states: dict[str, JobState],
    episodes: Episodes,
    limits: AlertThresholds,
    unaligned: Collection[str],
) -> None:
    for job in step.jobs:
        subject = f"{job.job_id}/{job.run}"
        if subject not in states and not job.cards:
            continue
        state = states.setdefault(subject, JobState(job.end_us - STEP_S * MICRO))
        look = Look(subject, job, state, limits, unaligned)
        if (step_s := look.seconds_since(state.seen_us)) > _GAP_S:
            state.waiting_since_us = state.quiet_since_us = None
            state.idle_since_us, step_s = {}, STEP_S
        _remember(look, step.nodes)
        episodes.observe("job_hang", judge_hang(look, bool(episodes.get("job_hang", subject))), step.end_us)
        episodes.observe("job_straggler", judge_stragglers(look, step_s), step.end_us)
        episodes.observe("job_idle_gpus", judge_idle(look), step.end_us)
    for subject, state in list(states.items()):
        unseen_s = (step.end_us - state.seen_us) / MICRO
        if unseen_s >= _ENDED_AFTER_S and not step.nodes.isdisjoint(state.nodes):
            _drop(subject, states, episodes, state.seen_us, "the job ended")
        elif abs(unseen_s) > _FORGET_AFTER_S:
            _drop(subject, states, episodes, step.end_us, "the job is no longer reported")


def _remember(look: Look, reporting: set[str]) -> None:
    state, job = look.state, look.step
    state.seen_us = job.end_us
    # A node that reports without the job has left it, or has been rebooted.
    state.nodes = (state.nodes - reporting) | job.busy_cores.keys()
    state.cards = {key: place for key, place in state.cards.items() if place[0] in state.nodes} | {
        card.key: (card.node, card.device) for card in job.cards if (card.util_pct or 0) >= IDLE_PCT
    }
    state.ports |= {port.key for port in job.ports if not look.is_flat(port.mbps)}


def _drop(subject: str, states: dict[str, JobState], episodes: Episodes, ts_us: int, reason: str) -> None:
    def is_its(rule: str, other: str) -> bool:
        return RULES[rule].scope == "job" and (other == subject or other.startswith(f"{subject} "))

    del states[subject]
    episodes.close(is_its, ts_us, reason)
