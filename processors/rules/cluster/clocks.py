"""Finds wrong clocks. The nodes and the processor vote on the time, and a clock that disagrees is reported.

A node's clock is measured by the age of its latest sample. A backlog makes samples old too, so the lag of the
node's partition is allowed for. A backlog in the node's own spool cannot be measured, but it grows or
shrinks, so only a difference that stays steady counts.
"""

from collections.abc import Collection, Mapping
from statistics import median_high, median_low
from typing import NamedTuple

import msgspec

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.rules.cluster.liveness import Liveness, TrackedNode
from rackpulse.processors.rules.episodes import Finding, Verdicts

_STEADY_S = 60
"""A difference between clocks counts once it has been steady for this long."""
_JITTER_S = 12
"""Measurements vary by this much, since different flushes store the nodes' latest samples."""
_SHORT_LAG_S, _MAX_LAG_S = 30, 120
"""Beyond the short lag, only a clock that is far off can be measured. Beyond the maximum, no clock can."""
_MEASUREMENT_LASTS_S = 50
_LARGE_OFFSET_S = 300


class Vote(NamedTuple):
    ahead_s: float = 0
    """How far the cluster's time is ahead of ours."""
    backers: int = 0
    """How many nodes' clocks show that time."""
    is_against_us: bool = False
    lag_s: float = 0
    """How long the backers' samples may have waited, which makes their clocks seem that much behind."""


def take_vote(nodes: Collection[TrackedNode], limits: AlertThresholds, now_us: int) -> Vote | None:
    """Measure the clocks of the nodes that have just been seen, and vote. Return None if there are none."""
    if not (measurable := [node for node in nodes if _is_measurable(node, now_us)]):
        return None
    for sample, clock, _, backlog in measurable:
        clock.ahead_s, clock.lag_s = (sample.ts_us - now_us) / MICRO, backlog.lag_s
        clock.is_in_step = -clock.lag_s - limits.clock_skew_s < clock.ahead_s < limits.clock_skew_s
    voters = [
        node.liveness
        for node in nodes
        if node.liveness.ahead_s is not None
        and now_us - node.liveness.seen_us < (_MEASUREMENT_LASTS_S + node.tick_s) * MICRO
    ]
    median_s = _median_ahead_s(voters)
    with_us = [one for one in voters if one.is_in_step]
    against = [
        one
        for one in voters
        if not one.is_in_step and abs((one.ahead_s or 0) - median_s) < limits.clock_skew_s + one.lag_s
    ]
    # Our own clock has a vote too, but cannot win alone, since the job rules go by the nodes' times.
    is_against_us = 2 * len(against) > len(voters) and (len(against) > len(with_us) + 1 or not with_us)
    if not (backers := against if is_against_us else with_us):
        return Vote()
    return Vote(_median_ahead_s(backers), len(backers), is_against_us, median_high(b.lag_s for b in backers))


def node_clock_verdicts(
    nodes: Mapping[str, TrackedNode], vote: Vote, limits: AlertThresholds, now_us: int
) -> Verdicts:
    """Compare each clock that was just measured with the cluster's time."""
    verdicts: dict[str, Finding | None] = {}
    for name, node in nodes.items():
        clock = node.liveness
        if clock.ahead_s is None or not _is_measurable(node, now_us):
            continue
        apart_s = clock.ahead_s - vote.ahead_s
        if clock.is_in_step or abs(apart_s) < limits.clock_skew_s:
            # Call it right only if the lag is too short to hide the error that it had before.
            if clock.lag_s <= max(_SHORT_LAG_S, abs(clock.apart_by_s) - limits.clock_skew_s):
                clock.apart_since_us, verdicts[name] = None, None
            continue
        # The lag of whichever side seems behind may explain the difference.
        lag_s = vote.lag_s if apart_s > 0 else clock.lag_s
        if abs(apart_s) <= lag_s or (lag_s > _SHORT_LAG_S and not vote.backers):
            continue
        jitter_s = max(_JITTER_S, min(max(clock.lag_s, vote.lag_s), _SHORT_LAG_S)) + node.tick_s
        if _track_difference(clock, apart_s, jitter_s, now_us) >= _STEADY_S:
            # If the backers lag, report the difference from our own clock, which their lag does not distort.
            ahead_s = clock.ahead_s if vote.lag_s > _SHORT_LAG_S else apart_s
            verdicts[name] = Finding(
                severity="warning",
                summary=f"{name} has its clock about {_in_words(ahead_s)}",
                action="Check its time service (chronyc tracking). Until then its samples carry wrong times, "
                "and the job rules leave it out.",
                evidence={"ahead_s": round(ahead_s)},
                node=name,
                origin=node.sample.origin,
                gist=str(clock.apart_since_us),  # This changes when the clock is stepped again.
                since_us=clock.apart_since_us,
                clear_s=limits.resolve_after_s,
                forget_s=limits.forget_after_s,
            )
    return verdicts


class ClockCorrection(msgspec.Struct):
    """What the cluster rules add to the processor's clock, once the nodes have outvoted it."""

    offset_us: int = 0
    apart_since_us: int | None = None
    """Since when the nodes have been `apart_by_s` ahead of the corrected clock."""
    apart_by_s: float = 0
    last_us: int = 0
    """The corrected time at the last call to `apply`."""

    def apply(self, clock_us: int) -> int:
        """Return the corrected time.

        A large offset is dropped without a vote if the clock is nearer to the last corrected time without
        it. That happens once the clock has been set, or when another processor has become the leader.
        """
        is_needless = abs(clock_us - self.last_us) < abs(clock_us + self.offset_us - self.last_us)
        if is_needless and abs(self.offset_us) > _LARGE_OFFSET_S * MICRO:
            self.offset_us = 0
        self.last_us = clock_us + self.offset_us
        return self.last_us

    def follow(self, vote: Vote, limits: AlertThresholds, now_us: int) -> int:
        """Follow nodes that outvote us steadily, or our own clock once it is right. Return the step in µs."""
        has_lag = vote.lag_s > _SHORT_LAG_S
        # This margin is narrower than that for a wrong clock, so that a clock near the limit does not flap.
        is_own_clock_right = abs(vote.ahead_s + self.offset_us / MICRO) < limits.clock_skew_s * 2 / 3
        if self.offset_us and vote.backers and is_own_clock_right and not has_lag:
            return self._step(-self.offset_us)
        if not vote.is_against_us:
            self.apart_since_us = None
        elif not has_lag or abs(vote.ahead_s) >= _LARGE_OFFSET_S:  # A lag would distort a smaller offset.
            steady_s = _track_difference(self, vote.ahead_s, max(_SHORT_LAG_S, vote.lag_s), now_us)
            # Spools that drain slowly seem steady too, but only until their growing lag passes the maximum.
            if steady_s >= _STEADY_S + (_MAX_LAG_S if has_lag else 0):
                return self._step(round(vote.ahead_s * MICRO))
        return 0

    def _step(self, step_us: int) -> int:
        self.offset_us += step_us
        self.last_us += step_us
        self.apart_since_us = None
        return step_us

    def finding(self, vote: Vote, limits: AlertThresholds) -> Finding | None:
        if not (ahead_s := -self.offset_us / MICRO):
            return None
        return Finding(
            severity="warning",
            summary=f"The processor has its clock about {_in_words(ahead_s)}, "
            f"going by {counted(vote.backers, 'node')}",
            action="Check the time service (chronyc tracking) where the owner of partition 0 runs, and on "
            "the nodes. Meanwhile the rules go by the nodes' time.",
            evidence={"ahead_s": round(ahead_s)},
            clear_s=limits.resolve_after_s,
        )


def _is_measurable(node: TrackedNode, now_us: int) -> bool:
    return node.liveness.seen_us == now_us and node.backlog.lag_s <= _MAX_LAG_S


def _track_difference(
    clock: Liveness | ClockCorrection, apart_s: float, jitter_s: float, now_us: int
) -> float:
    """Return for how many seconds the clock has differed by `apart_s`, give or take `jitter_s`."""
    since_us = clock.apart_since_us
    if since_us is None or since_us > now_us or abs(apart_s - clock.apart_by_s) > jitter_s:
        since_us, clock.apart_by_s = now_us, apart_s
    clock.apart_since_us = since_us
    return (now_us - since_us) / MICRO


def _median_ahead_s(clocks: list[Liveness]) -> float:
    """With two clocks in the middle, this takes the one nearer to ours."""
    ahead_s = [clock.ahead_s or 0 for clock in clocks]
    return min(median_low(ahead_s), median_high(ahead_s), key=abs)


def _in_words(ahead_s: float) -> str:
    return f"{duration_s(ahead_s)} {'ahead' if ahead_s > 0 else 'behind'}"
