"""Finds wrong clocks by a vote among the nodes and the processor.

A backlog in a node's spool also brings old samples, but it shrinks or grows, while a wrong clock is steady.
"""

from collections.abc import Collection, Mapping
from statistics import median_high, median_low
from typing import NamedTuple

import msgspec

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.readings import MICRO
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.rules.cluster.liveness import Heard, Hearing
from rackpulse.processors.rules.episodes import Episodes, Finding

_STEADY_S = 60
_JITTER_S = 12
"""Nodes' latest samples are stored by different flushes."""
_SHORT_LAG_S, _LONGEST_LAG_S = 30, 120
"""Beyond a short lag, a sample's age can show only that a clock is far off. Beyond the longest, nothing."""
_VOTE_LASTS_S = 50
_LARGE_OFFSET_US = 300 * MICRO


class Correction(msgspec.Struct):
    """What the cluster's rules add to the processor's clock, once the nodes have outvoted it."""

    offset_us: int = 0
    apart_since_us: int | None = None
    """Since when the nodes have been `apart_by_s` ahead of the corrected clock."""
    apart_by_s: float = 0
    last_us: int = 0
    """The corrected time when it was last asked for."""

    def apply(self, clock_us: int) -> int:
        """A large offset is dropped without a vote if the clock has come back, or is another processor's."""
        is_needless = abs(clock_us - self.last_us) < abs(clock_us + self.offset_us - self.last_us)
        if is_needless and abs(self.offset_us) > _LARGE_OFFSET_US:
            self.offset_us = 0
        self.last_us = clock_us + self.offset_us
        return self.last_us


class Vote(NamedTuple):
    ahead_s: float = 0
    """How far the cluster's time is ahead of ours."""
    backers: int = 0
    """The nodes whose clocks show that time."""
    is_against_us: bool = False
    lag_s: float = 0
    """Their samples may have waited so long, which makes their clocks look that much behind."""


def take_vote(nodes: Collection[Heard], limits: AlertThresholds, now_us: int) -> Vote | None:
    """None if no node's clock could be read in this round."""
    if not (fresh := [one for one in nodes if _is_readable(one, now_us)]):
        return None
    for one in fresh:
        hearing = one.hearing
        hearing.ahead_s, hearing.lag_s = (one.pulse.ts_us - now_us) / MICRO, one.backlog.lag_s
        hearing.is_in_step = -hearing.lag_s - limits.clock_skew_s < hearing.ahead_s < limits.clock_skew_s
    voters = [
        (one.hearing.ahead_s, one.hearing)
        for one in nodes
        if one.hearing.ahead_s is not None
        and now_us - one.hearing.heard_us < (_VOTE_LASTS_S + one.allowance_s) * MICRO
    ]
    usual_s = _median_s([ahead_s for ahead_s, _ in voters])
    with_us = [(ahead_s, one) for ahead_s, one in voters if one.is_in_step]
    against = [
        (ahead_s, one)
        for ahead_s, one in voters
        if not one.is_in_step and abs(ahead_s - usual_s) < limits.clock_skew_s + one.lag_s
    ]
    # Our own clock has a vote too, but not against every node: the job rules go by the nodes' times.
    is_against_us = 2 * len(against) > len(voters) and (len(against) > len(with_us) + 1 or not with_us)
    if not (backers := against if is_against_us else with_us):
        return Vote()
    lag_s = median_high(one.lag_s for _, one in backers)
    return Vote(_median_s([ahead_s for ahead_s, _ in backers]), len(backers), is_against_us, lag_s)


def judge_clocks(
    nodes: Mapping[str, Heard], vote: Vote, episodes: Episodes, limits: AlertThresholds, now_us: int
) -> None:
    verdicts: dict[str, Finding | None] = {}
    for node, one in nodes.items():
        if one.hearing.ahead_s is None or not _is_readable(one, now_us):
            continue
        hearing = one.hearing
        apart_s = one.hearing.ahead_s - vote.ahead_s
        # Clocks that agree can seem as far apart as the samples of the one that seems behind have waited.
        lag_s = vote.lag_s if apart_s > 0 else hearing.lag_s
        if hearing.is_in_step or abs(apart_s) < limits.clock_skew_s:
            # A longer lag could hide an error of the size that the clock had.
            if hearing.lag_s <= max(_SHORT_LAG_S, abs(hearing.apart_by_s) - limits.clock_skew_s):
                hearing.apart_since_us, verdicts[node] = None, None
            continue
        if abs(apart_s) <= lag_s or (lag_s > _SHORT_LAG_S and not vote.backers):
            continue
        jitter_s = max(_JITTER_S, min(hearing.lag_s, _SHORT_LAG_S), min(vote.lag_s, _SHORT_LAG_S))
        if _is_steady(hearing, apart_s, jitter_s + one.allowance_s, _STEADY_S, now_us):
            if vote.lag_s > _SHORT_LAG_S:  # The others' lag would be added to the figure.
                apart_s = one.hearing.ahead_s
            verdicts[node] = Finding(
                severity="warning",
                summary=f"{node} has its clock about {_in_words(apart_s)}",
                action="Check its time service (chronyc tracking). Until then its samples carry wrong times, "
                "and the job rules leave it out.",
                evidence={"ahead_s": round(apart_s)},
                node=node,
                origin=one.pulse.origin,
                gist=str(one.hearing.apart_since_us),  # It changes when the clock is stepped again.
                since_us=one.hearing.apart_since_us,
                clear_s=limits.resolve_after_s,
                forget_s=limits.forget_after_days * 86_400,
            )
    episodes.observe("clock_skew", verdicts, now_us)


def correct(correction: Correction, vote: Vote, limits: AlertThresholds, now_us: int) -> int:
    """Follow nodes that outvote us steadily, or our own clock as soon as it is right. Gives the step."""
    # The margin is narrower than that for a wrong clock, so that one near the limit does not flap.
    is_right = abs(vote.ahead_s + correction.offset_us / MICRO) < limits.clock_skew_s * 2 / 3
    has_lag = vote.lag_s > _SHORT_LAG_S
    # Spools that drain slowly look steady too, but only until their growing lag has passed the longest.
    steady_s = _STEADY_S + (_LONGEST_LAG_S if has_lag else 0)
    if correction.offset_us and vote.backers and is_right and not has_lag:
        step_us = -correction.offset_us
    elif not vote.is_against_us:
        correction.apart_since_us = None
        return 0
    elif has_lag and abs(vote.ahead_s) < _LARGE_OFFSET_US / MICRO:  # The lag would be much of the figure.
        return 0
    elif _is_steady(correction, vote.ahead_s, max(_SHORT_LAG_S, vote.lag_s), steady_s, now_us):
        step_us = round(vote.ahead_s * MICRO)
    else:
        return 0
    correction.offset_us, correction.apart_since_us = correction.offset_us + step_us, None
    correction.last_us += step_us
    return step_us


def own_clock_finding(correction: Correction, vote: Vote, limits: AlertThresholds) -> Finding | None:
    if not (ahead_s := -correction.offset_us / MICRO):
        return None
    return Finding(
        severity="warning",
        summary=f"The processor has its clock about {_in_words(ahead_s)}, "
        f"going by {counted(vote.backers, 'node')}",
        action="Check the time service (chronyc tracking) where the owner of partition 0 runs, and on the "
        "nodes. Meanwhile the rules go by the nodes' time.",
        evidence={"ahead_s": round(ahead_s)},
        clear_s=limits.resolve_after_s,
    )


def _is_readable(node: Heard, now_us: int) -> bool:
    return node.hearing.heard_us == now_us and node.backlog.lag_s <= _LONGEST_LAG_S


def _is_steady(
    clock: Hearing | Correction, apart_s: float, jitter_s: float, steady_s: float, now_us: int
) -> bool:
    since_us = clock.apart_since_us
    if since_us is None or since_us > now_us or abs(apart_s - clock.apart_by_s) > jitter_s:
        since_us, clock.apart_by_s = now_us, apart_s
    clock.apart_since_us = since_us
    return now_us - since_us >= steady_s * MICRO


def _median_s(offsets_s: list[float]) -> float:
    """Of two in the middle, the one nearer to our clock."""
    return min(median_low(offsets_s), median_high(offsets_s), key=abs)


def _in_words(ahead_s: float) -> str:
    return f"{duration_s(ahead_s)} {'ahead' if ahead_s > 0 else 'behind'}"
